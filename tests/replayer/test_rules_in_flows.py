"""What `redact` and `redact_keys` name is stored nowhere, and the flow still replays."""

import json
from urllib.parse import parse_qsl, quote, urlsplit

import httpx
import pytest

import spanreel
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Response
from tests.support.secrets import stored_text

VALUES = [
    ({"redact": ["card"]}, ["4111111111111111", "5555555555554444"]),
    ({"redact": [r"\bACCT-\d{8}\b"]}, ["ACCT-00421337", "ACCT-00999999"]),
    ({"redact": ["email"]}, ["ann@example.com", "bob@example.org"]),
    ({"redact_keys": ["who"]}, ["078-05-1120", "219-09-9999"]),
]


def events(documents):
    chunks = [f"data: {json.dumps(document)}\n\n".encode() for document in documents]
    return Response(200, [("content-type", "text/event-stream")], chunks)


def recorded_and_replayed(chat, work, **options):
    results = []
    for session in (chat.record, chat.replay):
        with session(allow_hosts=[], **options), httpx.Client(base_url=chat.url, verify=False) as client:
            results.append(work(client))
    return results


@pytest.mark.parametrize(("rules", "values"), VALUES)
def test_tool_calls_that_each_come_whole_in_a_stream(chat, workdir, rules, values):
    calls = [{"functionCall": {"name": "look", "args": {"who": value}}} for value in values]
    chat.script = lambda _: events({"candidates": [{"content": {"parts": [call]}}]} for call in calls)
    asked = {"contents": [{"parts": [{"text": json.dumps([{"who": value} for value in values])}]}]}
    url = "/v1beta/models/m:streamGenerateContent?alt=sse"
    live, replayed = recorded_and_replayed(chat, lambda client: client.post(url, json=asked).text, **rules)
    assert replayed == live
    assert [value in live and value not in stored_text(workdir) for value in values] == [True, True]


@pytest.mark.parametrize(("rules", "values"), VALUES)
def test_records_in_a_plain_stream(chat, workdir, rules, values):
    chat.other = lambda _: events(records)
    records = [{"who": value} for value in values]
    live, replayed = recorded_and_replayed(chat, lambda client: client.post("/f", json=records).text, **rules)
    assert replayed == live
    assert not [value for value in values if value in stored_text(workdir)]


def test_a_plain_stream_may_hold_records_and_pieces_of_a_text(chat, workdir):
    chat.other = lambda _: events({"text": text} for text in ("ACCT-00", "421337 and ACCT-00999999", "next"))
    recorded_and_replayed(chat, lambda client: client.get("/f"), redact=[r"ACCT-\d{8}\b"])
    assert "421337" not in stored_text(workdir)
    assert "00999999" not in stored_text(workdir)


@pytest.mark.parametrize(
    ("rules", "name", "value", "part"),
    [
        ({"redact_keys": ["ssn"]}, "ssn", "078-05-1120", "05-1120"),
        ({"redact_keys": ["ssn"]}, "filter[ssn]", "078-05-1120", "05-1120"),
        ({"redact_keys": ["name"]}, "name", "Annabel Lee", "Annabel"),
        ({"redact_keys": ["phone"]}, "phone", "+4915112345678", "15112345678"),
        ({"redact_keys": ["q"]}, "q", "C++ a%20b & more", "more"),
        ({"redact": ["email"]}, "to", "annabel+x@example.com", "annabel"),
        ({"redact": ["card"]}, "q", "4111 1111 1111 1111", "4111+1111"),
        ({"redact": [r"ACCT\W\d{8}"]}, "q", "ACCT/00421337", "00421337"),
    ],
)
def test_a_link_to_the_next_page_repeats_the_query(chat, workdir, rules, name, value, part):
    def serve(request):
        reply = json_response({"next": (link := f"{request.url}&page=2")})
        reply.headers.append(("link", f'<{link}>; rel="next"'))
        return reply

    def work(client):
        first = client.get("/people", params={name: value})
        client.get(link := first.json()["next"]), client.get(first.links["next"]["url"])
        chat.ask(f"More is at {link!r}.")
        return dict(parse_qsl(urlsplit(link).query))[name]

    chat.other = serve
    assert recorded_and_replayed(chat, work, **rules) == [value, value]
    assert part not in stored_text(workdir)


def test_a_named_parameter_with_a_space_comes_back_in_a_reply(chat):
    chat.other = lambda request: json_response(dict(parse_qsl(urlsplit(request.url).query)))
    results = recorded_and_replayed(chat, lambda c: c.get("/p?name=Ann+Lee").json(), redact_keys=["name"])
    assert results == [{"name": "Ann Lee"}] * 2


@pytest.mark.parametrize(
    "sent",
    [
        {"files": {"a": ("a.txt", b"\0"), "b": ("annabel@example.com.txt", b"hello")}},
        {"data": {"person[ssn]": "annabel"}},
    ],
)
def test_a_file_name_and_a_nested_form_field(chat, workdir, sent):
    chat.other = lambda _: json_response({})
    recorded_and_replayed(chat, lambda c: c.post("/p", **sent), redact=["email"], redact_keys=["ssn"])
    assert "annabel" not in stored_text(workdir)


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"name": "annabel"}},
        {"prompt": {"id": "p", "variables": {"name": "annabel"}}},
        {"tools": [{"type": "file_search", "filters": {"type": "eq", "value": "annabel@example.com"}}]},
        {"tools": [{"type": "web_search", "user_location": {"type": "approximate", "city": "annabel"}}]},
        {"tools": [{"type": "mcp", "server_url": "https://mcp.test/annabel@example.com/"}]},
    ],
)
def test_data_beside_a_requests_labels_and_schemas(chat, workdir, fields):
    schema = {"properties": {"filters": {"properties": {"city": {"enum": ["Kept Town"]}}}}}
    tools = [*fields.get("tools", ()), {"type": "function", "name": "kept_name", "parameters": schema}]
    asked = {"model": "m", "input": "Hello", **fields, "tools": tools}
    rules = {"redact": ["email"], "redact_keys": ["name", "city"]}
    recorded_and_replayed(chat, lambda client: client.post("/v1/responses", json=asked), **rules)
    stored = stored_text(workdir)
    assert ("annabel" in stored, "Kept Town" in stored, "kept_name" in stored) == (False, True, True)


def test_an_override_that_was_made_from_a_stored_prompt_sends_the_real_value(chat):
    with chat.record(redact=["email"]) as run:
        chat.ask(system="Be kind. Ask ann@example.com.")
    stored = run.calls[0].request["messages"][0]["content"]
    assert "ann@" not in stored
    with spanreel.session("run", live=["llm"], redact=["email"], override={"system": stored[9:]}):
        chat.ask(system="Be kind. Ask ann@example.com.")
    assert json.loads(chat.provider.requests[-1].body)["messages"][0]["content"] == "Ask ann@example.com."


def test_links_in_a_stream_are_no_pieces_of_one_link(chat):
    chat.other = lambda _: events({"next": link} for link in ("/p?ssn=111-11-1111", "/about", "/help"))
    _, replayed = recorded_and_replayed(chat, lambda client: client.get("/f").text, redact_keys=["ssn"])
    assert ("111-11" in replayed, "/about" in replayed, "/help" in replayed) == (False, True, True)


@pytest.mark.parametrize("text", ["See **https://a.test/?ssn=1**,paid!", "fetch('/u?ssn=${n}')"])
def test_prose_and_templates_are_not_taken_for_a_links_value(chat, text):
    chat.script = lambda prompt: text
    assert recorded_and_replayed(chat, lambda _: chat.ask(), redact_keys=["ssn"]) == [text, text]


def test_a_value_that_was_scrubbed_in_part_still_matches_once_a_key_names_it(chat):
    with chat.record(redact=["email"]):
        chat.ask(metadata={"name": "Ann <ann@example.com>"})
    rules = {"redact": ["email"], "redact_keys": ["name"]}
    with chat.replay(**rules):
        chat.ask(metadata={"name": "Ann <ann@example.com>"})
    assert "changed" in chat.miss(lambda: chat.ask(metadata={"name": "Bob <ann@example.com>"}), **rules)


@pytest.mark.parametrize(
    ("value", "rules"),
    [
        ("Smith & Sons #1", {"redact_keys": ["customer"]}),
        ("+4915112345678", {"redact": [r"\+\d{13}"]}),
        ("ann+x@example.com", {"redact": ["email"]}),
    ],
)
def test_a_value_that_was_sent_in_a_body_comes_back_encoded_in_a_link(chat, value, rules):
    chat.other = lambda _: json_response({"next": f"/items?customer={quote(value, safe='')}&page=2"})

    def work(client):
        link = client.post("/search", json={"customer": value}).json()["next"]
        return client.get(link).url.params["customer"]

    assert recorded_and_replayed(chat, work, **rules) == [value, value]


def test_a_streamed_text_that_is_only_a_link_is_read_whole(chat, workdir):
    chat.other = lambda _: events({"text": piece} for piece in ("/patients", "/smith"))
    recorded_and_replayed(chat, lambda client: client.get("/f"), redact=[r"/patients/\w+"])
    assert "smith" not in stored_text(workdir)
