"""JSON-RPC over HTTP. With no host allowed, loopback is remote."""

import json

import httpx
import pytest

from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Response

TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "a=1", "baggage": "user=7"}


def rpc(**fields):
    return {"jsonrpc": "2.0", **fields}


def messages_for(asked):
    token = asked.get("params", {}).get("_meta", {}).get("progressToken")
    progress = rpc(method="notifications/progress", params={"progressToken": token, "progress": 1})
    return [progress, rpc(id=asked["id"], result={"id": 1, "text": '{"id": 1}'})]


def serve(request):
    messages = messages_for(json.loads(request.body))
    if not request.url.endswith("stream"):
        return json_response(messages[-1])
    events = [f"event: message\r\ndata: {json.dumps(each)}\r\n\r\n".encode() for each in messages]
    return Response(200, [("content-type", "text/event-stream")], events)


@pytest.fixture
def post(chat):
    chat.other = serve
    return lambda body, path="plain": httpx.post(f"{chat.url}/{path}", json=body, verify=False)


@pytest.mark.parametrize(("old", "new"), [(1, 1), (1, 250), (0, 1), ("1", "2"), ("a", 'é"b')])
def test_the_reply_gets_the_new_ids_and_nothing_else_changes(chat, post, old, new):
    before, after = (rpc(id=id, method="m", params={"_meta": {"progressToken": id}}) for id in (old, new))
    with chat.record(allow_hosts=[]):
        post(before), post(before, "stream")
    with chat.replay(allow_hosts=[]):
        assert post(after).json() == messages_for(after)[-1]
        lines = post(after, "stream").text.splitlines()
    assert [json.loads(line[5:]) for line in lines if line.startswith("data:")] == messages_for(after)


@pytest.mark.parametrize("params", [None, {}, {"_meta": {}}, {"_meta": TRACE | {"baggage": "user=8"}}])
def test_trace_context_may_differ_or_be_missing(chat, post, params):
    with chat.record(allow_hosts=[]):
        recorded = post(rpc(id=1, method="m", params={"_meta": TRACE})).json()
    with chat.replay(allow_hosts=[]):
        assert post(rpc(id=1, method="m") | ({} if params is None else {"params": params})).json() == recorded


@pytest.mark.parametrize(
    ("recorded", "change"),
    [
        (rpc(id=1, method="m"), {"method": "n"}),
        (rpc(id=1, method="m"), {"id": "1"}),
        (rpc(id=1, method="m", params={"id": 1}), {"params": {"id": 2}}),
        (rpc(id=1, method="m", params={"_meta": {"tenant": "a"}}), {"params": {"_meta": {"tenant": "b"}}}),
        (rpc(id=1, result="an answer to the server"), {"id": 2}),
        ({"id": 1, "method": "not JSON-RPC"}, {"id": 2}),
    ],
)
def test_any_other_change_misses(chat, post, recorded, change):
    with chat.record(allow_hosts=[]):
        post(recorded)
    assert "changed" in chat.miss(lambda: post(recorded | change), allow_hosts=[])


@pytest.mark.parametrize("options", [{"ignore_fields": ["metadata.run"]}, {"match_parameters": False}])
def test_an_id_that_happens_to_be_a_later_calls_does_not_take_its_answer(chat, post, options):
    states = iter(expected := ["queued", "running", "done"])
    chat.other = lambda request: json_response(rpc(id=json.loads(request.body)["id"], result=next(states)))
    for session, first in ((chat.record, 1), (chat.replay, 3)):
        with session(allow_hosts=[], **options):
            assert [post(rpc(id=first + n, method="status")).json()["result"] for n in range(3)] == expected


def test_calls_that_differ_only_in_an_ignored_field_keep_their_own_answers(chat, post):
    chat.other = lambda request: json_response(rpc(id=1, result=json.loads(request.body)["params"]["ref"]))
    for session, refs in ((chat.record, "ab"), (chat.replay, "ba")):
        with session(allow_hosts=[], ignore_fields=["params.ref"]):
            for id, ref in enumerate(refs):
                assert post(rpc(id=id, method="m", params={"ref": ref})).json()["result"] == ref
