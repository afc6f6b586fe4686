"""Attributes of the wrong type, or none, as any OTLP sender or collector may leave them."""

from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

import spanreel
from spanreel_exporter.mending import mend_all
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from tests.analytics.test_billed_usage import chat

NAMES = sorted(
    {value for name, value in vars(attr).items() if name.isupper() and isinstance(value, str)}
    | set(attr.RARE_COUNTS.values())
)
GROUPS = 7
PATH = Path("run.duckdb")


@spanreel.tool
def count(item):
    return 17


def agent():
    (path, asked), reply = chat()
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply)))
    with spanreel.agent("clerk", input="How many?"):
        client.post(f"http://127.0.0.1:9{path}", json=asked | {"model": "gpt-4o"})
        count("lamp")
        client.get("http://127.0.0.1:9/stock")


@pytest.mark.parametrize(
    ("name", "given", "read"),
    [
        (attr.ERROR_TYPE, 429, "429"),
        (attr.REQUEST_MODEL, ["a"], '["a"]'),
        (attr.INPUT_TOKENS, "12", 12),
        (attr.INPUT_TOKENS, 12.0, 12),
        (attr.TIME_TO_FIRST_CHUNK, "0.5", 0.5),
        (attr.FINISH_REASONS, "stop", ["stop"]),
        (attr.HTTP_STATUS, 200.0, 200.0),
        *((attr.INPUT_TOKENS, junk, None) for junk in ("many", "inf", [1], None)),
        (attr.PROVIDER, None, None),
    ],
)
def test_a_value_is_converted_or_missing(name, given, read):
    mend_all(attributes := {name: given, "other": 1})
    assert repr(attributes.get(name)) == repr(read)


@pytest.mark.filterwarnings("ignore::spanreel.SpanreelWarning")
@pytest.mark.parametrize("odd", [["a"], "x", 1.5, None], ids=repr)
@pytest.mark.parametrize("group", range(GROUPS))
def test_no_command_ends_in_a_traceback(group, odd, cli):
    """A few attributes at a time, as one that is missing may hide another."""
    with spanreel.session(PATH, "record", allow_hosts=[]):
        agent()
    spans = read_spans(PATH)
    for span in spans[1:]:
        span.attributes |= dict.fromkeys(set(NAMES[group::GROUPS]) - {attr.DRAFT}, odd)
    write_spans(PATH, spans)
    Path("rules.yaml").write_text("expectations: [{tool_called: count}, {latency_under: 10s}]")
    for command in (["show"], ["list"], ["verify"], ["scenario", "check", "-s", "rules.yaml"]):
        result = cli(*command, PATH)
        assert result.code in (0, 1) or result.err.startswith("Error: ")
    with suppress(spanreel.SpanreelError, spanreel.ReplayMismatch), spanreel.session(PATH, allow_hosts=[]):
        agent()
