"""`@spanreel.cached`: a tool whose results are reused outside any session too."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from spanreel_exporter.recordings import recording_path
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import hooks, timing, values
from spanreel_instrumentation.argument_classes import changed_classes
from spanreel_instrumentation.canonical import canonical_text, parse_json
from spanreel_instrumentation.errors import ReplayMismatch
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.settings import Settings
from spanreel_instrumentation.span import Attributes, Span, payload_digest, sha256_hex
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_instrumentation.tools import Function, Tool
from spanreel_replayer import ambient, saving

_Index = dict[str, list[Span]]
"""The latest first. Every other span is there too, under its id, so that saving loses none."""


def cached(
    name: str | None = None, *, ttl: float | str | None = None, version: str | None = None, **options: Any
) -> Callable[[Function], Function]:
    """Runs a function once for each set of arguments, and keeps its results in the recording `name`.

    A new `version` or a passed `ttl` runs it again. Inside a session it is an ordinary tool.
    """
    if inspect.isfunction(name):
        return cached()(name)
    arguments = {**options, "ttl": ttl}
    load_options(arguments)

    def decorate(function: Function) -> Function:
        recording = name or re.sub("[<>]", "", f"{function.__module__}.{function.__qualname__}")
        return cast(Function, _Cached(function, recording, version, arguments).wrapper())

    return decorate


class _Cached(Tool):
    def __init__(
        self, function: Callable[..., Any], recording: str, version: str | None, options: Attributes
    ) -> None:
        super().__init__(function, function.__name__)
        self._recording, self._version, self._options = recording, version, options

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = super().arguments(args, kwargs)
        if self._version:
            named["(version)"] = self._version
        # A session tells two objects apart by the order of their calls. A cache has only their state.
        given = self.by_name(args, kwargs).items()
        objects = {key: each for key, each in given if values.has_no_repr(each)}
        if objects and not hooks.current_session():
            state = canonical_text(
                {key: values.plain(values.state_of(each)) for key, each in objects.items()}
            )
            for each in objects.values():
                state += "".join(map(canonical_text, values.arrays_held_by(each)))
            named["(state)"] = sha256_hex(state.encode("utf-8", "surrogatepass"))[:16]
        return named

    def keeper(self) -> "_Shelf":
        return _Shelf(self._recording, Settings(ambient.runner.options(self._options)))


class _Shelf:
    def __init__(self, name: str, settings: Settings) -> None:
        self.settings, self._name, self._options = settings, name, settings.options
        self._path = recording_path(name, self._options)
        self._results = _results_in(self._path.absolute())
        self.keeps_tools = self._options.mode != "passthrough"
        if ambient.runner.on_cache:
            ambient.runner.on_cache(self._path)

    def plan_tool(self, run: ToolRun) -> Attributes | None:
        __tracebackhide__ = True
        mode, ttl = self._options.mode, self._options.ttl
        if mode in ("record", "passthrough"):
            return None
        span = self._results.answer_to(run)
        is_stale = span and ttl is not None and timing.now_ns() - span.start_ns > ttl * 1e9
        if span and not is_stale:
            run.attributes |= {attr.REPLAYED: True, attr.RECORDED_SPAN_ID: span.span_id}
            return span.attributes
        if mode == "replay":
            why = "its result is stale" if is_stale else "no recording exists for these arguments"
            raise ReplayMismatch(
                f'{run.tool.name} can\'t be replayed from {self._path}: {why}.\nFix: run it with mode="auto".'
            )
        return None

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
        span.attributes[attr.RECORDING] = self._name
        self._results.add(run, span)


class _Results:
    """One file's results, read again only when another process has changed it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: tuple[object, _Index] = None, {}

    def answer_to(self, run: ToolRun) -> Span | None:
        alike = self._index().get(_key(run.tool.name, run.arguments_text), ())
        return next((span for span in alike if not changed_classes(span.attributes, run.classes)), None)

    def add(self, run: ToolRun, span: Span) -> None:
        with saving.lock_for(self._path):
            outdated, key = self.answer_to(run), _key_of(span)
            index = self._index().copy()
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
