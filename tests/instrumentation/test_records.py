"""`redact_keys` finds a field in a record that stands inside other text."""

import json
from dataclasses import make_dataclass
from datetime import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import create_model

from spanreel_instrumentation.exchange import Request
from spanreel_instrumentation.redaction import PLACEHOLDER, Redactor
from tests.instrumentation.test_redaction import KEY, URL, places, seeded
from tests.support.streams import FRAMINGS, cut, stream, streamed_text

NAMES = ["pin", "contraseña"]
FORMS = {
    "repr": str,
    "fenced": lambda record: f"It's this:\n```json\n{json.dumps(record, indent=2)}\n```",
    "compact": lambda record: "Found " + json.dumps(record, ensure_ascii=False, separators=(",", ":")),
    "dataclass": lambda record: repr(make_dataclass("Account", record)(**record)),
    "pydantic": lambda record: str(create_model("Account", **dict.fromkeys(record, object))(**record)),
}
texts = st.text("a1 '\"\\\n\x07:,)]}é😀\U000e0001")
leaves = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | texts
names = st.sampled_from(["a", "PIN", "contraseña"])
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=6)


def scrubbed(text, *patterns):
    return Redactor(patterns, NAMES).text(text)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@settings(seeded, max_examples=100)
@given(st.dictionaries(names, values))
@example({"a": "it's", "PIN": "O'Brien", "contraseña": [1234, {"a": 'say "hi"'}]})
def test_a_printed_record_reads_like_the_scrubbed_record_printed(form, record):
    """A replayed tool returns the scrubbed record, so the next request matches only then."""
    replayed = json.loads(Redactor(keys=NAMES).json_text(json.dumps(record)))
    assert scrubbed(form(record)) == form(replayed) == scrubbed(form(replayed))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (str({"pin": time(19, 30), "n": 3}), "{'pin': datetime.time('#', '#'), 'n': 3}"),
        (str({"body": json.dumps({"pin": "12"})}), """{'body': '{"pin": "#"}'}"""),
        ('Cut short: {"pin": "12', 'Cut short: {"pin": "#'),
        ('<user pin="12" n="3">', '<user pin="#" n="3">'),
        ('It has "pin": 1234. And 5.', 'It has "pin": "#". And 5.'),
        (f"Use pin='{KEY}' or {KEY}", "Use pin='#' or #"),
    ],
)
def test_other_spellings(text, expected):
    assert PLACEHOLDER.sub("#", scrubbed(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        'Ask for the "pin", then say "done": 1',
        "spin=3 pin = 4 pin=unknown pin=12-34 /a?pin=5",
        'Follow {"properties": {"pin": {"title": "Pin", "type": "string"}}}',
    ],
)
def test_other_text_and_quoted_schemas_stay(text):
    assert scrubbed(text) == text


def test_a_pattern_that_overlaps_a_field_loses_nothing():
    assert PLACEHOLDER.sub("#", scrubbed("Ann pin='12 34' Lee", r"Ann.*12")) == "#' Lee"


@pytest.mark.parametrize("framing", FRAMINGS)
@seeded
@given(places, places)
def test_a_record_split_across_a_stream(framing, deltas, cuts):
    text = FORMS["fenced"]({"contraseña": "078-05-1120", "pin": 1234, "n": 5})
    response = stream(framing, cut(text, deltas), cuts)
    _, clean = Redactor(keys=NAMES).exchange(Request("POST", URL), response)
    expected = FORMS["fenced"]({"contraseña": "#", "pin": "#", "n": 5})
    assert PLACEHOLDER.sub("#", streamed_text(framing, clean.body)) == expected
