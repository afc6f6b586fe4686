"""The spans of a recording, each read only as far as replay needs it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from spanreel_exporter.mending import mend_all, mended
from spanreel_exporter.pages import Pages, Row
from spanreel_exporter.tracefile import SPAN_COLUMNS, read_mended, span_from_row
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.aliases import aliases_of
from spanreel_instrumentation.canonical import Route, llm_route
from spanreel_instrumentation.describe import as_model_call
from spanreel_instrumentation.dialects import DIALECTS, Dialect, is_model_url
from spanreel_instrumentation.errors import TraceFileError
from spanreel_instrumentation.exchange import PlainReply, raw_headers
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.payloads import request_headers, response_of
from spanreel_instrumentation.span import Attributes, Span, payload_digest
from spanreel_replayer.bulk import in_bulk
from spanreel_replayer.headers import parameter_names, picked

_REPLAY_COLUMNS = "span_id, parent_span_id, start_ns, end_ns, attributes, payloads"
_KEY_COLUMNS = f"""span_id, parent_span_id, step, scope_span_id, tool_name, request_model,
    try_cast(attributes ->> '$."{attr.CALLER}"' AS BIGINT),
    attributes ->> '$."{attr.DIALECT}"', attributes ->> '$."{attr.URL}"',
    payloads ->> if(category = 'tool', '$."{attr.TOOL_ARGUMENTS}"', '$."{attr.REQUEST_BODY}"')"""
_LARGE_FILE_BYTES = 512 << 10


class Times(NamedTuple):
    start_ns: int
    end_ns: int


class Recorded:
    """One span of a recording."""

    category: str | None
    source_name: str | None
    request_hash: str | None
    error_type: str | None
    span_id: str
    parent_span_id: str | None
    step: int | None
    scope_span_id: str | None
    tool_name: str | None
    model: str | None
    caller: int | None
    dialect_name: str | None
    url: str | None
    content: str | None
    """The request's body, or the tool's arguments."""
    attributes: Attributes
    own_duration_ms: float
    position = -1
    is_ready = False
    plain_reply: PlainReply | None = None
    """Once ready: a successful reply that is served as it is stored."""
    asks_for_tools = False
    _header_parameters: dict[str, str] | None = None
    """Once ready, if the request's headers were stored."""

    def __init__(self, span: Span) -> None:
        self.span, self.attributes = span, span.attributes
        self._take(span.span_id, span.parent_span_id, span.duration_ms, span.attributes)

    def _take(
        self, span_id: str, parent_span_id: str | None, duration_ms: float, attributes: Attributes
    ) -> None:
        get = attributes.get
        self.span_id, self.parent_span_id, self.own_duration_ms = span_id, parent_span_id, duration_ms
        self.category, self.source_name = get(attr.CATEGORY), get(attr.SOURCE)
        self.request_hash, self.dialect_name = get(attr.REQUEST_HASH), get(attr.DIALECT)
        self.error_type = get(attr.ERROR_TYPE)
        self.step, self.scope_span_id = get(attr.STEP), get(attr.SCOPE_SPAN_ID)
        self.tool_name, self.model, self.url = get(attr.TOOL_NAME), get(attr.REQUEST_MODEL), get(attr.URL)
        self.caller = caller if isinstance(caller := get(attr.CALLER), int) else None
        self.content = get(attr.TOOL_ARGUMENTS if self.category == "tool" else attr.REQUEST_BODY)

    @cached_property
    def is_intact(self) -> bool:
        return _is_intact(self.attributes)

    @property
    def duration_ms(self) -> float:
        return float(self.attributes.get(attr.RECORDED_DURATION, self.own_duration_ms))

    @cached_property
    def times(self) -> Times:
        """When it was really made. A branch's copy of a call took no time, and raced with none."""
        if isinstance(start_ns := self.attributes.get(attr.RECORDED_START), int):
            return Times(start_ns, start_ns + round(self.duration_ms * 1e6))
        return Times(self.span.start_ns, self.span.end_ns)

    @property
    def was_overridden(self) -> bool:
        """Another model answered than the stored request asks for. An older recording has no mark."""
        if attr.OVERRIDDEN in self.attributes:
            return True
        if not (self.model and self.content and (dialect := self.dialect)):
            return False
        return f'"{self.model}"' not in self.content and dialect.model_in_url(self.url or "") != self.model

    @property
    def aliases(self) -> dict[str, str]:
        """Of a call from another run than the rest: the rest's volatile value for each of its own."""
        return aliases_of(self.attributes)

    @property
    def dialect(self) -> Dialect | None:
        return DIALECTS.get(self.dialect_name or "")

    def make_ready(self) -> None:
        """Done for many calls in a row, this takes a third of the time that it takes amid an SDK's work."""
        if not self.is_ready:
            self._prepare(self.attributes)

    def _prepare(self, attributes: Attributes) -> None:
        if attr.RESPONSE_BODY in attributes:
            self.is_intact = _is_intact(attributes)
            if self.is_intact:
                self.plain_reply = _plain_reply(attributes)
                self.asks_for_tools = bool(attributes.get(attr.TOOL_NAMES))
        if names := parameter_names(self.dialect):
            sent = request_headers(attributes)
            self._header_parameters = picked(sent, names) if sent else None
        self.is_ready = True

    def header_changes(
        self, headers: Mapping[str, str], dialect: Dialect | None
    ) -> list[tuple[str, str, str]]:
        """The name, old and new value of each header that is a parameter, and differs in `headers`."""
        if not (names := parameter_names(dialect)):
            return []
        self.make_ready()
        if (old := self._header_parameters) is None:
            return []
        new = picked(headers, names)
        # Only a cassette's calls take no time, and its headers are often filtered.
        known = old | new if self.own_duration_ms else old
        return [(n, old.get(n, ""), new.get(n, "")) for n in known if old.get(n) != new.get(n)]

    @property
    def route(self) -> Route:
        if self.category == "tool":
            return "tool", self.tool_name or ""
        if self.category == "http":
            return "http", self.attributes.get(attr.HTTP_METHOD, "")
        return _llm_route(self.dialect_name, self.url)

    @property
    def label(self) -> str:
        known = None if self.category == "http" else self.tool_name or self.model
        return str(known or label_of(self.span))


@lru_cache(maxsize=1024)
def _llm_route(dialect_name: str | None, url: str | None) -> Route:
    dialect = DIALECTS.get(dialect_name or "")
    return llm_route(dialect, url or "") if dialect else ("llm",)


def _is_intact(attributes: Attributes) -> bool:
    """False if a length limit cut the payload, or someone edited it."""
    return attr.DIGEST not in attributes or attributes[attr.DIGEST] == payload_digest(attributes)


def _plain_reply(attributes: Attributes) -> PlainReply | None:
    reply = response_of(attributes)
    if reply.status != 200 or reply.failure or attr.REDACTIONS in attributes:
        return None
    return raw_headers(reply.headers_to_serve()), tuple(reply.chunks)


class _Database(Pages):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.entries: dict[int, _InDatabase] = {}

    def read_whole(self) -> list[Recorded]:
        for number, *values in self.index(_REPLAY_COLUMNS):
            self.entries[number] = entry = _InDatabase(self, number)
            entry.parse(values)
        return list(self.entries.values())

    def read_index(self) -> list[Recorded]:
        for row in self.index("category, source, request_hash, error_type"):
            self.entries[row[0]] = entry = _InDatabase(self, row[0])
            _, entry.category, entry.source_name, entry.request_hash, entry.error_type = row
        return list(self.entries.values())

    @in_bulk()
    def read_keys(self) -> None:
        for number, *keys in self.index(_KEY_COLUMNS):
            self.entries[number].set_keys(*keys)


class _InDatabase(Recorded):
    """Fetches what it lacks. Whoever looks at the keys of one that is not parsed will look at them all."""

    _is_parsed = False
    _row: Row | None = None

    def __init__(self, file: _Database, number: int) -> None:
        self._file, self._number = file, number

    def set_keys(self, *keys: Any) -> None:
        """In the order of `_KEY_COLUMNS`."""
        self.span_id, self.parent_span_id, self.step, self.scope_span_id, self.tool_name = keys[:5]
        self.model, self.caller, self.dialect_name, self.url, self.content = keys[5:]

    def parse(self, values: Sequence[Any]) -> None:
        """In the order of `_REPLAY_COLUMNS`."""
        self.attributes = self._read(values)
        self._is_parsed, self._row = True, None

    def _read(self, values: Sequence[Any]) -> Attributes:
        span_id, parent_span_id, start_ns, end_ns, plain, payloads = values[:6]
        try:
            attributes: Attributes = from_json(plain)
            attributes |= from_json(payloads or "{}")
            mend_all(attributes)
        except (ValueError, TypeError, AttributeError):
            attributes = self.span.attributes  # which names the damage
        self._take(span_id, parent_span_id, ((end_ns or 0) - (start_ns or 0)) / 1e6, attributes)
        return attributes

    def make_ready(self) -> None:
        if self.is_ready or self._is_parsed:
            super().make_ready()
            return
        row = self._file.take(self._number, _REPLAY_COLUMNS)
        self._prepare(attributes := self._read(row))
        if self.plain_reply:  # it is served without them, and thousands would keep the garbage collector busy
            self._row = row
        else:
            self.attributes, self._is_parsed = attributes, True

    def __getattr__(self, name: str) -> Any:
        if name == "span":
            self.span = mended(span_from_row(self._file.take(self._number, SPAN_COLUMNS)))
        elif name in ("attributes", "own_duration_ms"):
            self.parse(self._row or self._file.take(self._number, _REPLAY_COLUMNS))
        elif name in Recorded.__annotations__:
            self._file.read_keys()
        return object.__getattribute__(self, name)


def label_of(span: Span) -> str:
    attributes = span.attributes
    if span.category == "http":
        return http_label(attributes.get(attr.HTTP_METHOD, ""), attributes.get(attr.URL, ""))
    return str(attributes.get(attr.TOOL_NAME) or attributes.get(attr.REQUEST_MODEL) or span.name)


def http_label(method: str, url: str) -> str:
    return f"{method} {url.partition('?')[0]}"


def _up_to_date(entry: Recorded) -> Recorded:
    span = as_model_call(entry.span) if is_model_url(entry.url or "") else None
    return Recorded(span) if span else entry


@in_bulk()
def read_recorded(path: Path) -> list[Recorded]:
    is_large = False
    if path.suffix != ".duckdb":
        entries = list(map(Recorded, read_mended(path)))
    else:
        is_large = (file := _Database(path)).size > _LARGE_FILE_BYTES
        entries = file.read_index() if is_large else file.read_whole()
    try:
        entries = [_up_to_date(entry) if entry.category == "http" else entry for entry in entries]
        for entry in () if is_large else entries:
            entry.make_ready()
    except ValueError as error:
        raise TraceFileError(f"{path} holds a damaged span: {error}") from None
    return entries
