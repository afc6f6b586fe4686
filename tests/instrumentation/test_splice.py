import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spanreel_instrumentation.dialects import find_dialect
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.splice import replace_in_response
from tests.instrumentation.dialects.helpers import aws_event, sse
from tests.support import data
from tests.support.streams import FRAMINGS, cut, stream, streamed_text

OLD, NEW = "3f2c9a1e-77b0-4c1d", 'né "w"\\\n/😀'
places = st.lists(st.integers(0, 5000), max_size=12)
prose = st.text('xyz "\\\n/é😀:,', max_size=12)


def replaced(body, replacements):
    return replace_in_response(Response(200, chunks=[body]), replacements).body


@pytest.mark.parametrize("framing", FRAMINGS)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(prose, prose, places, places, st.booleans(), st.sampled_from([(OLD, NEW), (NEW, OLD)]))
def test_a_value_is_replaced_however_it_is_split(framing, before, after, deltas, cuts, ascii_only, pair):
    text = f"{before}{pair[0]}{after}{pair[0]}."
    response = stream(framing, cut(text, deltas), cuts, ascii_only)
    result = replace_in_response(response, dict([pair]))
    assert streamed_text(framing, result.body) == text.replace(*pair)
    assert len(result.chunks) == len(response.chunks)
    assert result.chunk_times_ms == response.chunk_times_ms
    assert result.header("content-length") == str(len(result.body))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(prose, places, st.booleans(), st.sampled_from([(OLD, NEW), (NEW, OLD)]))
def test_streamed_tool_arguments_stay_valid(before, deltas, ascii_only, pair):
    arguments = json.dumps({"a": [before + pair[0], 1]}, ensure_ascii=ascii_only)
    result = replace_in_response(stream("sse", cut(arguments, deltas)), dict([pair]))
    assert json.loads(streamed_text("sse", result.body)) == {"a": [before + pair[1], 1]}


def test_other_bytes_stay_and_a_swap_works():
    body = b'{ "a" :"caf\\u00e9 \\/ left",\n"right":[1.50,"right\\ud83d\\ude00left"]}'
    expected = b'{ "a" :"caf\\u00e9 \\/ right",\n"left":[1.50,"left\\ud83d\\ude00right"]}'
    assert replaced(body, {"left": "right", "right": "left"}) == expected


@pytest.mark.parametrize(
    "body", [b"see OLD \xff", b'[1] says "OLD"', b'{"cut": "OLD', b"data: OLD\n\n", b'{"a"}} OLD']
)
def test_text_that_is_not_whole_json(body):
    assert replaced(body, {"OLD": "NEW"}) == body.replace(b"OLD", b"NEW")


def test_a_number_is_replaced_only_whole():
    body = b'{"at": 1700, "id": 17001, "x": 0.1700, "text": "1700 or 21700"}'
    assert (
        replaced(body, {"1700": "1800"}) == b'{"at": 1800, "id": 17001, "x": 0.1700, "text": "1800 or 21700"}'
    )


def test_interleaved_tool_calls_are_separate_texts():
    def events(*pieces):
        return sse(*({"calls": [{"arguments": text, "index": n % 2}]} for n, text in enumerate(pieces)))

    body = events(OLD[:4], "other", OLD[4:], "text")
    assert replaced(body, {OLD: "new"}) == events("new", "other", "", "text")


def test_an_event_keeps_its_own_chunk():
    chunks = [sse({"text": text}) for text in ("a " + OLD[:5], OLD[5:], " b")]
    result = replace_in_response(Response(200, chunks=chunks), {OLD: "n" * 50})
    assert result.chunks == [sse({"text": text}) for text in ("a " + "n" * 50, "", " b")]


def test_repeated_fields_and_list_items_are_not_joined():
    for body in (sse(*[{"tier": "abc"}] * 3), b'[{"text": "abc"}, {"text": "abd"}, "cab"]'):
        assert replaced(body, {"cab": "X"}) == body.replace(b'"cab"', b'"X"')


def test_a_reply_without_the_value_is_returned_as_it_is():
    response = stream("sse", ["a", "b"])
    assert replace_in_response(response, {OLD: NEW, "": "x"}) is response


def last_text(dialect, response):
    return [part["content"] for part in dialect.read_response(response).parts if part["type"] == "text"][-1]


@data.needs_data
@pytest.mark.parametrize("wire_file", data.WIRE_FILES)
def test_text_is_replaced_in_real_replies(wire_file):
    for conversation in data.conversations(wire_file):
        for exchange in conversation["exchanges"]:
            request, response = data.request_of(exchange), data.response_of(exchange)
            dialect = find_dialect(request.method, request.url, request.body)
            if not dialect or not exchange["expect"]["text"]:
                continue
            text = last_text(dialect, response)
            old = text[-28:-2]
            # A value lies within one JSON string, and is no part of a number.
            if len(text) >= 30 and text.lstrip()[0] not in "[{" and not old.isdigit():
                result = replace_in_response(response, {old: NEW})
                assert last_text(dialect, result) == text.replace(old, NEW), conversation["id"]


@pytest.mark.parametrize("escape", [rb"\ud83d\udeu0", rb"\ud8xy\ude00", rb"\U00e9", rb"\ud83d\Ude00"])
def test_a_broken_escape_stays_and_the_value_after_it_is_replaced(escape):
    assert replaced(b'{"a":"%b old"}' % escape, {"old": "new"}) == b'{"a":"%b new"}' % escape


def test_a_value_split_across_events_is_found_after_a_byte_order_mark():
    mark = "\ufeff".encode()
    body = replaced(mark + sse({"text": "ol"}, {"text": "d."}), {"old": "new"})
    assert body == mark + sse({"text": "new"}, {"text": "."})


def test_a_value_is_found_across_the_end_that_a_damaged_aws_message_claims():
    damaged = aws_event("chunk", {"text": "a"}).replace(b'"a"', b'"%b"' % OLD.encode())
    assert replaced(damaged, {OLD: "new"}) == damaged.replace(OLD.encode(), b"new")


def test_an_edit_does_not_mend_a_wrong_checksum():
    damaged, sound = aws_event("chunk", {"text": "old"})[:-4] + bytes(4), aws_event("chunk", {"n": 1})
    edited, mended = replaced(damaged + sound, {"old": "new"}), aws_event("chunk", {"text": "new"})
    assert edited.startswith(mended[:-4]) and edited.endswith(sound)
    assert edited != mended + sound


def test_the_aws_messages_after_one_with_a_wrong_checksum_are_still_edited():
    old, new = (
        aws_event("chunk", {"bytes": base64.b64encode(b'{"text":"%b"}' % text).decode()})
        for text in (b"old", b"new")
    )
    damaged = aws_event("chunk", {"n": 1})[:-4] + bytes(4)
    assert replaced(damaged + old, {"old": "new"}) == damaged + new
