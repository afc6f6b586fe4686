"""The spans of a recording, each read only as far as replay needs it."""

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
from spanreel_instrumentation.span import Attributes, Span, payload_digest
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


@in_bulk()
def read_recorded(path: Path) -> list[Recorded]:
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
