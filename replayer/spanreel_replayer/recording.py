"""A recording in memory."""

import json
from collections import defaultdict
from collections.abc import Container, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from spanreel_exporter.lines import mend_types
from spanreel_exporter.pages import Pages, Row
from spanreel_exporter.schema import LINE_COLUMNS
from spanreel_exporter.tracefile import SPAN_COLUMNS, read_rows, read_spans, span_from_row
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.canonical import Route, llm_route
from spanreel_instrumentation.dialects import DIALECTS, Dialect
from spanreel_instrumentation.errors import TraceFileError
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.payloads import response_of
from spanreel_instrumentation.span import CALL_CATEGORIES, Attributes, Span, payload_digest
from spanreel_replayer.bulk import in_bulk

_ID, _PARENT, _START, _END, _ATTRIBUTES, _PAYLOADS = map(
    list(LINE_COLUMNS).index, ("span_id", "parent_span_id", "start_ns", "end_ns", "attributes", "payloads")
)
_KEYS = (attr.STEP, attr.SCOPE_SPAN_ID, attr.TOOL_NAME, attr.REQUEST_MODEL, attr.DIALECT, attr.URL)
_KEY_COLUMNS = f"""span_id, parent_span_id, step, scope_span_id, tool_name, request_model,
    attributes ->> '$."{attr.DIALECT}"', attributes ->> '$."{attr.URL}"',
    payloads ->> if(category = 'tool', '$."{attr.TOOL_ARGUMENTS}"', '$."{attr.REQUEST_BODY}"')"""
_LARGE_FILE_BYTES = 512 << 10


class Recorded:
    """One span of a recording. A database's row is parsed only as far as it is needed."""

    span_id: str
    parent_span_id: str | None
    step: int | None
    scope_span_id: str | None
    tool_name: str | None
    model: str | None
    dialect_name: str | None
    url: str | None
    content: str | None
    """The request's body, or the tool's arguments."""
    position = -1
    is_ready = False
    plain_reply: Response | None = None
    """Once ready: a whole, successful reply that is served as it is stored. It is shared."""

    def __init__(self, stored: Span | Row) -> None:
        self._stored = stored
        self.category: str | None = self.attributes.get(attr.CATEGORY)
        self.source_name: str | None = self.attributes.get(attr.SOURCE)
        self.request_hash: str | None = self.attributes.get(attr.REQUEST_HASH)
        self._read_keys()

    def set_keys(self, *keys: Any) -> None:
        """In the order of `_KEY_COLUMNS`."""
        self.span_id, self.parent_span_id, self.step, self.scope_span_id, self.tool_name = keys[:5]
        self.model, self.dialect_name, self.url, self.content = keys[5:]

    def _read_keys(self) -> None:
        row, get = self._stored, self.attributes.get
        ids = (row.span_id, row.parent_span_id) if isinstance(row, Span) else (row[_ID], row[_PARENT])
        content = get(attr.TOOL_ARGUMENTS if self.category == "tool" else attr.REQUEST_BODY)
        self.set_keys(*ids, *map(get, _KEYS), content)

    @cached_property
    def attributes(self) -> Attributes:
        row = self._stored
        return row.attributes if isinstance(row, Span) else _attributes_in(row)

    @cached_property
    def is_intact(self) -> bool:
        """False if a length limit cut the payload, or someone edited it."""
        attributes = self.attributes
        return attr.DIGEST not in attributes or attributes[attr.DIGEST] == payload_digest(attributes)

    @property
    def duration_ms(self) -> float:
        row = self._stored
        own = row.duration_ms if isinstance(row, Span) else ((row[_END] or 0) - (row[_START] or 0)) / 1e6
        return float(self.attributes.get(attr.RECORDED_DURATION, own))

    @property
    def dialect(self) -> Dialect | None:
        return DIALECTS.get(self.dialect_name or "")

    def make_ready(self) -> None:
        """Done for many calls in a row, this takes a third of the time that it takes amid an SDK's work."""
        if self.is_ready:
            return
        attributes = self.attributes
        if attr.RESPONSE_BODY in attributes and self.is_intact:
            reply = response_of(attributes)
            reply.headers = reply.headers_to_serve()
            if reply.status == 200 and not reply.failure and attr.REDACTIONS not in attributes:
                self.plain_reply = reply
        self.is_ready = True

    @property
    def span(self) -> Span:
        if not isinstance(self._stored, Span):
            self._stored = span_from_row(self._stored)
        return self._stored

    @property
    def route(self) -> Route:
        if self.category == "tool":
            return "tool", self.tool_name or ""
        if self.category == "http":
            return "http", self.attributes.get(attr.HTTP_METHOD, "")
        dialect = self.dialect
        return llm_route(dialect, self.url or "") if dialect else ("llm",)

    @property
    def label(self) -> str:
        known = None if self.category == "http" else self.tool_name or self.model
        return str(known or label_of(self.span))


class _LargeFile(Pages):
    @cached_property
    def entries(self) -> dict[int, Recorded]:
        return {row[0]: _Paged(self, *row) for row in self.index("category, source, request_hash")}

    @in_bulk()
    def read_keys(self) -> None:
        for number, *keys in self.index(_KEY_COLUMNS):
            self.entries[number].set_keys(*keys)


class _Paged(Recorded):
    """One of a large file. Whoever looks at the keys of one that is not fetched will look at them all."""

    def __init__(
        self,
        file: _LargeFile,
        number: int,
        category: str | None,
        source: str | None,
        request_hash: str | None,
    ) -> None:
        self._file, self._number = file, number
        self.category, self.source_name, self.request_hash = category, source, request_hash

    @cached_property
    def _stored(self) -> Span | Row:  # type: ignore[override]
        return self._file.row(self._number)

    def make_ready(self) -> None:
        if not self.is_ready:
            super().make_ready()
            self._read_keys()

    def __getattr__(self, name: str) -> Any:
        if name not in Recorded.__annotations__:
            raise AttributeError(name)
        self._file.read_keys()
        return vars(self)[name]


def _attributes_in(row: Row) -> Attributes:
    try:
        return mend_types(from_json(row[_ATTRIBUTES]) | from_json(row[_PAYLOADS] or "{}"))
    except (ValueError, TypeError, AttributeError):
        return span_from_row(row).attributes  # which names the damage


def label_of(span: Span) -> str:
    attributes = span.attributes
    if span.category == "http":
        return http_label(attributes.get(attr.HTTP_METHOD, ""), attributes.get(attr.URL, ""))
    return str(attributes.get(attr.TOOL_NAME) or attributes.get(attr.REQUEST_MODEL) or span.name)


def http_label(method: str, url: str) -> str:
    return f"{method} {url.partition('?')[0]}"


class Recording:
    def __init__(self, path: Path | None) -> None:
        self.entries = _read(path) if path else []
        self.calls = self._calls()
        for position, entry in enumerate(self.calls):
            entry.position = position

    def _calls(self) -> list[Recorded]:
        """Where two tools traced one call, the fuller span stands for it."""
        calls = [entry for entry in self.entries if entry.category in CALL_CATEGORIES]
        if not any(entry.source_name for entry in calls):
            return calls
        from spanreel_replayer.reconstruct import duplicates

        twice = duplicates(entry.span for entry in calls)
        return [entry for entry in calls if entry.span_id not in twice]

    @cached_property
    def _by_id(self) -> dict[str, Recorded]:
        return {entry.span_id: entry for entry in self.entries}

    def _ancestors(self, entry: Recorded) -> Iterator[Recorded]:
        for _ in self.entries:  # bounded, since a damaged file may hold a loop
            outer = self._by_id.get(entry.parent_span_id or "") or self._by_id.get(entry.scope_span_id or "")
            if outer is None:
                return
            yield (entry := outer)

    @cached_property
    def inside(self) -> dict[str, list[Recorded]]:
        """For each tool's span id, the calls that were made while it ran."""
        found = defaultdict(list)
        for entry in self.calls:
            for outer in self._ancestors(entry):
                if outer.category == "tool":
                    found[outer.span_id].append(entry)
        return dict(found)

    @cached_property
    def foreign_tools(self) -> dict[str | None, list[Recorded]]:
        """By name, the tool runs that another tracer recorded."""
        found = defaultdict(list)
        for entry in self.calls:
            if entry.category == "tool" and entry.source_name:
                found[entry.tool_name].append(entry)
        return dict(found)

    def is_optional(self, entry: Recorded, claims: Container[int]) -> bool:
        """Another tracer's record of a function that has not shown itself to be a `@spanreel.tool`."""
        if entry.category != "tool" or not entry.source_name:
            return False
        return not any(other.position in claims for other in self.foreign_tools[entry.tool_name])

    @cached_property
    def session(self) -> Span | None:
        return next((entry.span for entry in self.entries if entry.category == "session"), None)

    @property
    def start_ns(self) -> int | None:
        return (self.session or self.entries[0].span).start_ns if self.entries else None

    @property
    def clock_ns(self) -> int | None:
        """What the recorded run's clock showed when it began."""
        return (self.session and self.session.attributes.get(attr.RUN_CLOCK)) or self.start_ns

    @property
    def spans(self) -> list[Span]:
        return [entry.span for entry in self.entries]

    def first_input(self) -> list[Any]:
        """The input that the outermost agent or step noted, as a list of one, or of none."""
        groups = (entry.attributes for entry in self.entries if entry.category in ("agent", "step"))
        return next(([json.loads(noted[attr.INPUT])] for noted in groups if attr.INPUT in noted), [])


@in_bulk()
def _read(path: Path) -> list[Recorded]:
    if path.suffix == ".duckdb" and path.is_file() and path.stat().st_size > _LARGE_FILE_BYTES:
        return list(_LargeFile(path).entries.values())
    stored = read_rows(path, SPAN_COLUMNS) if path.suffix == ".duckdb" else read_spans(path)
    entries = [Recorded(each) for each in stored]
    try:
        for entry in entries:
            entry.make_ready()
    except ValueError as error:
        raise TraceFileError(f"{path} holds a damaged span: {error}") from None
    return entries
