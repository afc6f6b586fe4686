"""Format version 1: one table, `spans`, and the same spans as JSON Lines."""

import json

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import ForeignFile, TraceFileError

FORMAT_VERSION = 1
FORMAT_KEY = "spanreel_format"
FORMAT_MARK = json.dumps({FORMAT_KEY: FORMAT_VERSION})
"""The comment on the table, and the first line of a text file."""
TIERS_MARK = json.dumps({FORMAT_KEY: FORMAT_VERSION, "service_tiers": True})
"""The comment instead, once the table has a call outside the standard tier."""

# What a line holds. Nothing else is needed to rebuild the span.
LINE_COLUMNS = {
    "trace_id": "VARCHAR",
    "span_id": "VARCHAR",
    "parent_span_id": "VARCHAR",
    "name": "VARCHAR",
    "kind": "VARCHAR",
    "start_ns": "BIGINT",
    "end_ns": "BIGINT",
    "status": "VARCHAR",
    "status_message": "VARCHAR",
    "attributes": "JSON",
    "payloads": "JSON",  # the attributes that hold content, apart so that reports never read them
    "events": "JSON",
    "links": "JSON",
    "resource": "JSON",
    "scope": "JSON",
}

# Copies of the attributes that reports use, which are 14 times as fast to read as JSON.
TYPED_COLUMNS = {
    "category": (attr.CATEGORY, "VARCHAR"),
    "source": (attr.SOURCE, "VARCHAR"),
    "recording": (attr.RECORDING, "VARCHAR"),
    "session_id": (attr.RUN_ID, "VARCHAR"),
    "scope_span_id": (attr.SCOPE_SPAN_ID, "VARCHAR"),
    "covered_by": (attr.COVERED_BY, "VARCHAR"),
    "agent": (attr.AGENT_NAME, "VARCHAR"),
    "step": (attr.STEP, "INTEGER"),
    "attempt": (attr.ATTEMPT, "INTEGER"),
    "provider": (attr.PROVIDER, "VARCHAR"),
    "operation": (attr.OPERATION, "VARCHAR"),
    "request_model": (attr.REQUEST_MODEL, "VARCHAR"),
    "response_model": (attr.RESPONSE_MODEL, "VARCHAR"),
    "input_tokens": (attr.INPUT_TOKENS, "BIGINT"),
    "output_tokens": (attr.OUTPUT_TOKENS, "BIGINT"),
    "cache_read_tokens": (attr.CACHE_READ_TOKENS, "BIGINT"),
    "cache_write_tokens": (attr.CACHE_WRITE_TOKENS, "BIGINT"),
    "reasoning_tokens": (attr.REASONING_TOKENS, "BIGINT"),
    **{f"{kind}_count": (name, "BIGINT") for kind, name in attr.RARE_COUNTS.items()},
    "first_chunk_s": (attr.TIME_TO_FIRST_CHUNK, "DOUBLE"),
    "finish_reasons": (attr.FINISH_REASONS, "VARCHAR[]"),
    "tool_names": (attr.TOOL_NAMES, "VARCHAR[]"),
    "tool_name": (attr.TOOL_NAME, "VARCHAR"),
    "status_code": (attr.HTTP_STATUS, "INTEGER"),
    "error_type": (attr.ERROR_TYPE, "VARCHAR"),
    "streamed": (attr.STREAM, "BOOLEAN"),
    "complete": (attr.COMPLETE, "BOOLEAN"),
    "refused": (attr.REFUSED, "BOOLEAN"),
    "replayed": (attr.REPLAYED, "BOOLEAN"),
    "fault": (attr.FAULT, "VARCHAR"),
    "request_hash": (attr.REQUEST_HASH, "VARCHAR"),
    "digest": (attr.DIGEST, "VARCHAR"),
}

COLUMNS = {
    **LINE_COLUMNS,
    **{column: sql_type for column, (_, sql_type) in TYPED_COLUMNS.items()},
    "service": "VARCHAR",
    "payload_bytes": "BIGINT",
}

NAMES_A_TIER = f"contains(attributes, '{attr.TIER}')"

EVENTS_SIZE = "coalesce(length(CAST(events AS STRING)), 0)"
FULLEST_FIRST = f"payload_bytes DESC, end_ns DESC, {EVENTS_SIZE} DESC"
"""Of two rows for one span, the first in this order is kept."""


def quote(text: object) -> str:
    """A SQL string literal."""
    return "'" + str(text).replace("'", "''") + "'"


def tier_sql(may_have_one: bool) -> str:
    """The column `service_tier`. Format 1 has no typed copy of it, so it is read only where it may be."""
    tier = f"""CASE WHEN {NAMES_A_TIER} THEN attributes ->> '$."{attr.TIER}"' END"""
    return f"{tier if may_have_one else 'CAST(NULL AS VARCHAR)'} AS service_tier"


def rows_sql(lines: str) -> str:
    """A query for all of COLUMNS, from a relation that has LINE_COLUMNS."""
    shape = {name: ["VARCHAR"] if kind.endswith("[]") else kind for name, kind in TYPED_COLUMNS.values()}
    typed = ", ".join(f'typed."{name}" AS {column}' for column, (name, _) in TYPED_COLUMNS.items())
    return f"""
        SELECT {", ".join(LINE_COLUMNS)}, {typed},
            resource ->> '$."{attr.SERVICE_NAME}"' AS service,
            coalesce(strlen(payloads), 0) AS payload_bytes
        FROM (SELECT *, json_transform(attributes, {quote(json.dumps(shape))}) AS typed FROM {lines})
        WHERE span_id IS NOT NULL"""


def check_format(mark: str | bytes | None, path: object) -> None:
    try:
        version = int(json.loads(mark or "")[FORMAT_KEY])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise ForeignFile(
            f"{path} is not a Spanreel trace file. For other tools' traces, use `spanreel import`."
        ) from None
    if version > FORMAT_VERSION:
        raise TraceFileError(
            f"{path} has format version {version}, and this Spanreel reads up to {FORMAT_VERSION}. "
            "Upgrade Spanreel."
        )
