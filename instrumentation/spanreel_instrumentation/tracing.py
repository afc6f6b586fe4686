"""A span in progress. It ends as two: the host pipeline's, and a full twin with the same ids."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from opentelemetry import context, trace

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import timing
from spanreel_instrumentation.errors import internal_fault
from spanreel_instrumentation.hooks import Interceptor
from spanreel_instrumentation.ids import new_id
from spanreel_instrumentation.settings import Settings
from spanreel_instrumentation.sinks import SCOPE_NAME, sinks
from spanreel_instrumentation.span import Attributes, Span, call_name, without

current_scope: ContextVar["OpenSpan | None"] = ContextVar("spanreel_scope", default=None)
"""The innermost session, agent, step or tool."""

_SCOPE = {"name": SCOPE_NAME}
_HOST_KINDS = {"client": trace.SpanKind.CLIENT, "internal": trace.SpanKind.INTERNAL}


def _hex_ids(ids: trace.SpanContext) -> tuple[str, str]:
    return ids.trace_id.to_bytes(16).hex(), ids.span_id.to_bytes(8).hex()


class OpenSpan:
    # A call has more attributes than Python keeps compact by itself, and a session holds every call.
    __slots__ = (
        *("name", "category", "kind", "settings", "session", "scope", "attributes", "events"),
        *("trace_id", "span_id", "parent_span_id", "start_ns", "end_ns", "counter_ns"),
        *("host", "covering", "sampled", "_host_has", "_resource", "_outer", "_host_token"),
        *("ended", "is_stored", "_details", "_described", "_span", "__weakref__"),
    )
    span_id: str

    def __init__(
        self,
        name: str,
        category: str,
        settings: Settings,
        session: Interceptor | None,
        attributes: Attributes,
        *,
        for_host: bool = True,
    ) -> None:
        self.name, self.category, self.settings, self.session = name, category, settings, session
        self.kind = "client" if category in ("llm", "http") else "internal"
        self.attributes = attributes
        self.events: list[dict[str, Any]] = []
        self.ended, self.sampled = False, True
        self.is_stored = True
        """False once it has ended with neither a session nor a sink to take it."""
        self.host: trace.Span | None = None
        self.covering: Any = None
        self._resource: Any = None
        self._details: Callable[[], Attributes] = dict
        self._described: Attributes | None = None
        self._span: Span | None = None
        self.scope = scope = session.scope() if session else current_scope.get()
        if scope and attr.AGENT_NAME in scope.attributes:
            attributes.setdefault(attr.AGENT_NAME, scope.attributes[attr.AGENT_NAME])
        self.restart_clock()
        self.parent_span_id: str | None = scope.span_id if scope else None
        self.trace_id: str = scope.trace_id if scope else ""
        if tracer := settings.tracer():
            self._join_host(tracer, for_host)
        if not self.host:
            self.trace_id, self.span_id = self.trace_id or new_id(128), new_id(64)

    def _join_host(self, tracer: trace.Tracer, for_host: bool) -> None:
        current = context.get_current()  # given to the SDK, which would look it up several times
        parent = trace.get_current_span(current)
        holder = tracer if hasattr(tracer, "resource") else self.settings.provider  # Logfire's has none
        self._resource = getattr(holder, "resource", None)
        if (outer := parent.get_span_context()).is_valid:
            self.trace_id, self.parent_span_id = _hex_ids(outer)
            self.sampled = outer.trace_flags.sampled
            if self.category == "llm" and _is_inference(parent):
                self.covering = parent
                self.attributes[attr.COVERED_BY] = self.parent_span_id
                is_exported = self.settings.options.payloads == "export"
                for_host = is_exported or _goes_elsewhere(parent, tracer) or _is_answered(parent)
        if for_host:
            host = tracer.start_span(
                self.name,
                context=current,
                kind=_HOST_KINDS[self.kind],
                attributes=self.attributes,
                start_time=self.start_ns,
            )
            # A tracer that is switched off hands back the parent's ids.
            if (ids := host.get_span_context()).is_valid and ids.span_id != outer.span_id:
                self.host, self.sampled = host, ids.trace_flags.sampled
                self._host_has = self.attributes.copy()
                self.trace_id, self.span_id = _hex_ids(ids)

    @property
    def is_faulted(self) -> bool:
        fault = self.attributes.get(attr.FAULT) or self.attributes.get(attr.FAULT_ON_LIVE)
        return fault not in (None, "latency_jitter")

    @property
    def is_replayed(self) -> bool:
        return attr.REPLAYED in self.attributes

    def restart_clock(self) -> None:
        self.start_ns = self.end_ns = self.session.clock.now_ns() if self.session else timing.now_ns()
        self.counter_ns = timing.counter_ns()

    def scopes(self) -> Iterator["OpenSpan"]:
        """This span and those around it, innermost first."""
        scope: OpenSpan | None = self
        while scope:
            yield scope
            scope = scope.scope

    @property
    def is_in_tool(self) -> bool:
        """A tool's own span is too."""
        return any(each.category == "tool" for each in self.scopes())

    def __enter__(self) -> "OpenSpan":
        """Makes this the parent of what starts inside the block. It may be entered again afterwards."""
        self._make_current(self, self.host)
        return self

    def _make_current(self, scope: "OpenSpan | None", host: trace.Span | None) -> None:
        self._outer = current_scope.get()
        current_scope.set(scope)
        self._host_token = context.attach(trace.set_span_in_context(host)) if host else None

    def __exit__(self, *_: object) -> None:
        current_scope.set(self._outer)  # not by token: a fixture may end in another context than it began
        if self._host_token:
            context.detach(self._host_token)

    def end(self, details: Callable[[], Attributes] = dict) -> None:
        """`details` gives the remaining attributes, scrubbed. It is called only if someone looks.

        It must not hold this span: in a cycle, the payloads would stay until the garbage collector runs.
        """
        if self.ended:
            return
        self.ended, self._details = True, details
        self.end_ns = self.start_ns + timing.counter_ns() - self.counter_ns
        try:
            if self.session:
                self.session.collect(self)
            if sinks and self.sampled and self.category != "session":
                span = self._for_sinks()
                for sink in list(sinks):
                    sink.store(span, self.settings.redactor)
            elif not self.session:
                self.is_stored = False
            if self.host and self.host.is_recording():
                self._fill_host(self.host)
            if self.covering and self.session:
                self._mark_covering()
        except Exception:
            internal_fault("storing a span")
        finally:
            if self.host:
                self.host.end(self.end_ns)

    def backdate(self, start_ns: int, end_ns: int, details: Callable[[], Attributes]) -> None:
        """Ends a span that is made after the fact. No one is told."""
        self.ended, self._details, self.start_ns, self.end_ns = True, details, start_ns, end_ns

    def discard(self, error: BaseException) -> None:
        """For a call that was stopped before it began. Only the host, which saw it start, hears of it."""
        self.ended = True
        if self.host:
            self.host.set_attributes({attr.ERROR_TYPE: type(error).__name__, attr.UNSENT: True})
            self.host.set_status(trace.StatusCode.ERROR)
            self.host.end()

    @property
    def is_described(self) -> bool:
        return self._described is not None

    @property
    def described(self) -> Attributes:
        """All of Spanreel's own attributes, once the span has ended."""
        if self._described is None:
            described = self._with_own(self._describe())
            self._described = self._described or described  # another thread may have been first
        return self._described

    @property
    def span(self) -> Span:
        if self._span is None:
            span = self._build(self.described)
            self._span = self._span or span
        return self._span

    def _describe(self) -> Attributes:
        return self._details()

    @property
    def draft(self) -> Span:
        """Enough to rebuild `span` from, should the process die."""
        return self.span

    def _with_own(self, details: Attributes) -> Attributes:
        if self.is_replayed and (self.host or self.covering):  # whose additions are not the recorded run's
            details = {name: value for name, value in details.items() if name.startswith(attr.OWN_PREFIXES)}
        attributes = {**details, **self.attributes, attr.CATEGORY: self.category}
        if self.scope:
            attributes[attr.SCOPE_SPAN_ID] = self.scope.span_id
        if self.session:
            root = self.session.root.attributes
            attributes[attr.RUN_ID], attributes[attr.RECORDING] = root[attr.RUN_ID], root[attr.RECORDING]
        return attributes if self.settings.options.payloads != "none" else without(attributes, attr.PAYLOADS)

    def _build(self, attributes: Attributes) -> Span:
        if (self.host or self.covering) and (added := self._added_by_host(attributes)):
            attributes = attributes | added
        return Span(
            *(self.trace_id, self.span_id, self.parent_span_id, self.name, self.start_ns, self.end_ns),
            attributes,
            kind=self.kind,
            events=self.events,
            resource=self.settings.resource_attributes(self._resource),
            scope=_SCOPE,
        ).named()

    def _added_by_host(self, own: Attributes) -> Attributes:
        """The host's processors may have added attributes, such as a user's id."""
        given = getattr(self.host, "attributes", None) or {}
        if not self.host:
            given = _added_to_an_sdks(self.covering)
        added = {
            name: value for name in given if name not in own and not isinstance(value := given[name], bytes)
        }
        added = added and self.settings.redactor.attributes(added)
        return without(added, attr.PAYLOADS) if self.settings.options.payloads == "none" else added

    @property
    def _may_predate_the_rules(self) -> bool:
        return self.is_replayed and self.settings.redactor.has_rules

    def _for_sinks(self) -> Span:
        return self.settings.redactor.span(self.span) if self._may_predate_the_rules else self.span

    def _for_host(self) -> tuple[Attributes, frozenset[str]]:
        """And the names to withhold."""
        attributes = self.described
        if self._may_predate_the_rules:
            attributes = self.settings.redactor.span(replace(self.span, attributes=attributes)).attributes
        return attributes, self.settings.withheld_from_host

    def _mark_covering(self) -> None:
        """It may be all that the host's exporters get. Of several attempts, the last one counts."""
        if self.covering.is_recording() and (self.is_replayed or attr.REPLAYED in self.covering.attributes):
            self.covering.set_attribute(attr.REPLAYED, self.is_replayed)

    def _fill_host(self, host: trace.Span) -> None:
        (described, withheld), has = self._for_host(), self._host_has
        if name := call_name(described):
            host.update_name(name)
        if attr.ERROR_TYPE in described:
            host.set_status(trace.StatusCode.ERROR)
        news = {}
        for name, value in described.items():  # the SDK is slow to take an attribute that it has
            if name not in withheld and (name not in has or has[name] != value):
                news[name] = value
        host.set_attributes(news)


def _is_inference(span: trace.Span) -> bool:
    attributes = getattr(span, "attributes", None) or {}
    return bool(attributes) and (
        attributes.get(attr.OPERATION) in attr.INFERENCE_OPERATIONS
        or attributes.get("openinference.span.kind") in ("LLM", "EMBEDDING")
        or "llm.request.type" in attributes
    )


def _is_answered(span: Any) -> bool:
    """It then tells of an earlier call. LiteLLM writes each onto the application's own span."""
    return attr.OUTPUT_TOKENS in span.attributes


def _goes_elsewhere(span: trace.Span, tracer: trace.Tracer) -> bool:
    """Whether it is of another provider, whose exporters are not this tracer's."""
    theirs, ours = getattr(span, "_span_processor", None), getattr(tracer, "span_processor", None)
    return bool(theirs and ours) and theirs is not ours


def _added_to_an_sdks(span: Any) -> Attributes:
    """The anthropic SDK traces by default. Another tool's span may hold content under any name."""
    if getattr(getattr(span, "instrumentation_scope", None), "name", None) != "com.anthropic.sdk.python":
        return {}
    sdks = (*attr.OWN_PREFIXES, "anthropic.")
    return {name: value for name, value in span.attributes.items() if not name.startswith(sdks)}
