"""How calls are captured: a session's settings, or the process's own."""

import json
import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from opentelemetry import trace

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.ids import HostIds
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.options import Options, load_options
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.sinks import SCOPE_NAME
from spanreel_instrumentation.span import Attributes

Made = TypeVar("Made")
_MOST_PROVIDERS = 16
_CAPTURE_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Settings:
    def __init__(self, options: Options, tracer_provider: Any = None, meter_provider: Any = None) -> None:
        self.options = options
        self.redactor = Redactor(options.redact, options.redact_keys)
        self.tracer_provider = tracer_provider
        self.meter_provider = meter_provider
        self._resource: tuple[Any, Attributes] | None = None
        self._was_silent = False

    def adopt_providers(self, other: "Settings") -> None:
        self.tracer_provider = other.tracer_provider or self.tracer_provider
        self.meter_provider = other.meter_provider or self.meter_provider
        self._was_silent = False

    @cached_property
    def withheld_from_host(self) -> frozenset[str]:
        if self.options.payloads == "export":
            return frozenset()
        exports_messages = os.environ.get(_CAPTURE_CONTENT, "").lower() in (
            "true",
            "span_only",
            "span_and_event",
        )
        return attr.PAYLOADS - attr.MESSAGE_CONTENT if exports_messages else attr.PAYLOADS

    def resource_attributes(self, resource: Any) -> Attributes:
        """Scrubbed once, not for every span."""
        if self._resource is None or self._resource[0] is not resource:
            named = {attr.SERVICE_NAME: name} if (name := os.environ.get("OTEL_SERVICE_NAME")) else {}
            plain = json.dumps(dict(resource.attributes) if resource else named, default=str)
            self._resource = resource, json.loads(self.redactor.json_text(plain))
        return self._resource[1]

    @property
    def provider(self) -> trace.TracerProvider:
        return self.tracer_provider or trace.get_tracer_provider()

    def tracer(self) -> trace.Tracer | None:
        """None when no provider listens, which saves making an SDK span."""
        if self._was_silent and getattr(trace, "_TRACER_PROVIDER", True) is None:
            return None  # asking again would search the environment, for every call
        tracer = _tracer_of(self.provider)
        self._was_silent = tracer is None
        return tracer


def once_per_provider(make: Callable[[Any], Made]) -> Callable[[Any], Made]:
    """A cache by identity, as a provider may be unhashable. Logfire's are."""
    made: dict[int, tuple[Any, Made]] = {}

    def get(provider: Any) -> Made:
        if (found := made.get(id(provider))) is None:
            if len(made) >= _MOST_PROVIDERS:  # a test suite may make one for each test, full of its spans
                made.clear()
            found = made[id(provider)] = provider, make(provider)  # held, so that its id stays its own
        return found[1]

    return get


@once_per_provider
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer | None:
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    tracer: Any = provider.get_tracer(SCOPE_NAME)
    # After `random.seed`, ids would repeat, and a store keeps only one span for each.
    if type(getattr(tracer, "id_generator", None)).__name__ == "RandomIdGenerator":
        tracer.id_generator = HostIds()
    return tracer  # type: ignore[no-any-return]


instrumented: dict[Callable[[str], bool], Settings] = {}
"""For each instrumentor that is on: which providers it covers, and its settings."""
_found: dict[str, Settings | None] = {}
_latest: Settings | None = None


def cover(covers: Callable[[str], bool], settings: Settings | None) -> None:
    """Switches an instrumentor on, or with None off."""
    global _found, _latest
    if settings:
        instrumented[covers] = settings
    else:
        del instrumented[covers]
    all_on = list(instrumented.copy().values())
    _latest = joined = _joined(all_on) if all_on else None
    if joined:
        for each in reversed(all_on):  # a tool may return a key that only a provider's header showed
            each.redactor.teach(joined.redactor)
    _found = {}  # not cleared: another thread may be about to add an outdated answer


def _joined(all_on: list[Settings]) -> Settings:
    """The latest, but with every gateway that any names, and storing no more than the strictest does."""
    latest, options = all_on[-1], [each.options for each in all_on]
    joined = latest.options.model_copy(
        update={
            "providers": {host: name for each in options for host, name in each.providers.items()},
            "redact": tuple(dict.fromkeys(rule for each in options for rule in each.redact)),
            "redact_keys": tuple(dict.fromkeys(key for each in options for key in each.redact_keys)),
            "payloads": min((each.payloads for each in options), key=("none", "local", "export").index),
        }
    )
    is_same = joined == latest.options
    return latest if is_same else Settings(joined, latest.tracer_provider, latest.meter_provider)


def settings_for(provider: str) -> Settings | None:
    if provider not in (found := _found):
        found[provider] = next((own for covers, own in instrumented.copy().items() if covers(provider)), None)
    return found[provider]


def process_settings() -> Settings:
    """For spans that belong to no provider and no session."""
    return _latest or _default_settings()


@cache
def _default_settings() -> Settings:
    return Settings(load_options())
