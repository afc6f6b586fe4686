"""`@spanreel.cached`: a tool whose results are reused outside any session too."""

import inspect
import json
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, overload

from spanreel_exporter.files import taking_turns
from spanreel_exporter.recordings import recording_path
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import hooks, timing, values
from spanreel_instrumentation.canonical import canonical_text, parse_json
from spanreel_instrumentation.errors import ReplayMismatch, SpanreelWarning, logger
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.secrets import PLACEHOLDER
from spanreel_instrumentation.settings import Settings, process_settings
from spanreel_instrumentation.span import Attributes, Span, payload_digest, to_json, without
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_instrumentation.tools import Function, Tool
from spanreel_replayer import ambient, cache_keys, saving

_OF_THE_FIRST_CALLER = frozenset({attr.AGENT_NAME, attr.SCOPE_SPAN_ID, attr.RECORDING, attr.TOOL_CALL_ID})
_STATE = "(state)"
_Index = dict[str, list[Span]]
"""The latest first. Every other span is there too, under its id, so that saving loses none."""


@overload
def cached(name: Function, /) -> Function: ...
@overload
def cached(
    name: str | None = None, *, ttl: float | str | None = None, version: str | None = None, **options: Any
) -> Callable[[Function], Function]: ...
def cached(
    name: Any = None, *, ttl: float | str | None = None, version: str | None = None, **options: Any
) -> Any:
    """Runs a function once for each set of arguments, and keeps its results in the recording `name`.

    A new `version` or a passed `ttl` runs it again. Inside a session it is an ordinary tool.
    """
    if callable(name) or isinstance(name, classmethod):
        return cached()(name)
    arguments = {**options, "ttl": ttl}
    load_options(arguments)

    def decorate(function: Any) -> Any:
        if isinstance(function, partial):
            return partial(decorate(function.func), *function.args, **function.keywords)
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        if not hasattr(function, "__name__"):  # a callable object
            function = function.__call__
        return _Cached(function, name, version, arguments).wrapper()

    return decorate


class _Cached(Tool):
    def __init__(
        self, function: Callable[..., Any], recording: str | None, version: str | None, options: Attributes
    ) -> None:
        super().__init__(function, function.__name__)
        self._recording = recording or re.sub("[<>]", "", f"{function.__module__}.{function.__qualname__}")
        self._version, self._options = version, options
        self._traits = [] if recording else cache_keys.traits_of(function)

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = super().arguments(args, kwargs)
        if self._version:
            named["(version)"] = self._version
        # A session tells two objects apart by the order of their calls. A cache has only their state.
        objects = {key: each for key, each in self.by_name(args, kwargs).items() if values.has_no_repr(each)}
        if objects and not hooks.current_session():
            named[_STATE] = cache_keys.state_hash(objects)
        return named

    def keeper(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "_Shelf":
        options, given = ambient.runner.options(self._options), self.by_name(args, kwargs)
        parts = cache_keys.parts_of(given)
        if options.mode != "passthrough" and (unreadable := cache_keys.unreadable_in(parts)):
            problem = f"{self.name} can't be cached, as its argument {unreadable!r} holds an iterator."
            if options.mode == "replay":
                raise ReplayMismatch(f"{problem}\nFix: give it a list.")
            warnings.warn(f"{problem} Give it a list.", SpanreelWarning, stacklevel=4)
            options = options.model_copy(update={"mode": "passthrough"})
        traced = process_settings()
        settings = Settings(options, traced.tracer_provider, traced.meter_provider)
        return _Shelf(self._recording, settings, self._hashes(given, parts))

    def _hashes(self, given: dict[str, Any], parts: cache_keys.Parts) -> dict[str, str]:
        traits = [*self._traits, *cache_keys.traits_in(parts)]
        owner = given.get("self")
        if inspect.ismethod(self.function):
            traits += cache_keys.data_of(owner := self.function.__self__)
        elif "self" in given and not values.has_no_repr(given["self"]):  # or else the state has it
            traits += cache_keys.data_of(given["self"])
        found = {
            attr.CACHE_VARIANT: traits,
            attr.CACHE_HELD: cache_keys.held_by(owner, parts),
            attr.CACHE_HIDDEN: list(cache_keys.hidden_in(parts)),
        }
        return {name: cache_keys.short_hash(canonical_text(it)) if it else "" for name, it in found.items()}


class _Shelf:
    def __init__(self, name: str, settings: Settings, hashes: dict[str, str]) -> None:
        self.settings, self._name, self._options = settings, name, settings.options
        self._hashes = hashes
        self._path = recording_path(name, self._options)
        self._results = _results_in(self._path.absolute())
        self.keeps_tools = self._options.mode != "passthrough"
        if ambient.runner.on_cache:
            ambient.runner.on_cache(self._path)
        ambient.log_use(self._path)

    def plan_tool(self, run: ToolRun) -> Attributes | None:
        __tracebackhide__ = True
        mode, ttl = self._options.mode, self._options.ttl
        run.attributes |= self._hashes
        if mode in ("record", "passthrough"):
            return None
        span = self._results.answer_to(run)
        is_stale = span and ttl is not None and timing.now_ns() - span.start_ns > ttl * 1e9
        if span and not is_stale:
            run.attributes |= {attr.REPLAYED: True, attr.RECORDED_SPAN_ID: span.span_id}
            self._mind_doubts(run.tool.name, span.attributes)
            return without(span.attributes, _OF_THE_FIRST_CALLER)
        if mode == "replay":
            why = "its result is stale" if is_stale else "no recording exists for these arguments"
            if not span and self._results.alike(run):
                why = "it was cached with another class, object or enclosed value"
            raise ReplayMismatch(
                f'{run.tool.name} can\'t be replayed from {self._path}: {why}.\nFix: run it with mode="auto".'
            )
        return None

    def _mind_doubts(self, function: str, stored: Attributes) -> None:
        if changed := stored.get(attr.TOOL_CHANGED):
            _log_once(f"{changed!r} changed while {function} ran. Its cached result skips that change.")
        if stored.get(attr.CACHE_HIDDEN) not in (None, self._hashes[attr.CACHE_HIDDEN]):
            _log_once(
                f"{function} was cached with another secret or private attribute in its arguments. "
                "If the result depends on that, make it an argument of its own, as plain data."
            )

    def as_traced(self, span: Span) -> Span:
        traced, found = process_settings(), span.attributes
        if _STATE in found.get(attr.TOOL_ARGUMENTS, ""):  # which a session that replays the trace won't have
            (arguments := json.loads(found[attr.TOOL_ARGUMENTS])).pop(_STATE, None)
            found = found | {attr.TOOL_ARGUMENTS: to_json(arguments)}
            span = replace(span, attributes=found | {attr.DIGEST: payload_digest(found)})
        return span.without_payloads() if traced.options.payloads == "none" else traced.redactor.span(span)

    def keep(self, run: ToolRun) -> None:
        """A failure is not kept: the next call tries again."""
        span = run.span
        if (
            not self.keeps_tools
            or run.failed
            or not span.attributes[attr.COMPLETE]
            or attr.TOOL_RESULT not in span.attributes
        ):
            return
        # What the host's processors and resource add is no part of a result, and this file is committed.
        own = replace(span, attributes=run.described | {attr.RECORDING: self._name}, resource={})
        self._results.add(run, own)


@lru_cache(maxsize=256)
def _log_once(doubt: str) -> None:
    """No error and no miss, as the cause may be just a counter, an id or another API key."""
    logger.warning(doubt)


class _Results:
    """One file's results, read again only when another process has changed it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: tuple[object, _Index] = None, {}

    def alike(self, run: ToolRun) -> list[Span]:
        return self._index().get(_key(run.tool.name, run.arguments_text), [])

    def answer_to(self, run: ToolRun) -> Span | None:
        """A result that was stored without one of the hashes stands for any."""
        hashes = [(name, run.attributes[name]) for name in (attr.CACHE_VARIANT, attr.CACHE_HELD)]
        for span in self.alike(run):
            is_other = any(span.attributes.get(name, each) != each for name, each in hashes)
            if not (is_other or run.classes.changes(span.attributes)):
                return span
        return None

    def add(self, run: ToolRun, span: Span) -> None:
        with taking_turns(self._path):
            outdated, key = self.answer_to(run), _key_of(span)
            index = self._index().copy()
            for old in _unscrubbed_twins(run, key, index):
                del index[old]
            index[key] = [span, *(each for each in index.get(key, ()) if each is not outdated)]
            saving.save(self._path, [each for spans in index.values() for each in spans])
            self._known = self._version(), index

    def _index(self) -> _Index:
        known_version, index = self._known
        if (version := self._version()) != known_version:
            index = {}
            for span in reversed(read_spans(self._path)) if version else ():
                index.setdefault(_key_of(span), []).append(span)
            self._known = version, index
        return index

    def _version(self) -> tuple[int, int, int] | None:
        with suppress(FileNotFoundError):
            status = self._path.stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None


_results_in = lru_cache(maxsize=32)(_Results)


def _key(tool: str, arguments: str) -> str:
    return tool + canonical_text(parse_json(arguments))


def _key_of(span: Span) -> str:
    found = span.attributes
    is_usable = attr.TOOL_RESULT in found and found.get(attr.DIGEST) == payload_digest(found)
    return _key(found[attr.TOOL_NAME], found[attr.TOOL_ARGUMENTS]) if is_usable else span.span_id


def _unscrubbed_twins(run: ToolRun, key: str, index: _Index) -> list[str]:
    """The keys of this call from before the rule that now scrubs its arguments."""
    if not PLACEHOLDER.search(key):
        return []
    name, scrub = run.tool.name, run.settings.redactor.json_text
    others = (old for old in index if old.startswith(name + "{") and old != key)
    return [old for old in others if _key(name, scrub(old.removeprefix(name))) == key]
