"""Credentials that pass between services are stored nowhere, and the flow still replays."""

import base64
import json
import os
import subprocess
import sys
from itertools import cycle
from pathlib import Path

import httpx
import pytest

import spanreel
from spanreel_instrumentation import field_roles
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Response
from tests.support.secrets import KEY, OTHER_KEY, SHAPED, stored_text


def test_a_token_from_plain_http_is_scrubbed_and_the_flow_still_replays(chat, workdir):
    chat.other = lambda request: json_response({"access_token": KEY} if "login" in request.url else {"ok": 1})

    def agent():
        with httpx.Client(base_url=chat.url, verify=False) as client:
            token = client.post("/login", data={"client_secret": OTHER_KEY}).json()["access_token"]
            return client.get("/me", headers={"authorization": f"Bearer {token}"}).text

    for session in (chat.record(allow_hosts=[]), chat.replay(allow_hosts=[])):
        with session:
            assert json.loads(agent()) == {"ok": 1}
    assert "credential0" not in stored_text(workdir)


def test_a_key_that_comes_in_base64_is_stored_nowhere_and_the_flow_still_replays(chat, workdir):
    encoded = base64.b64encode(f"{KEY}\n".encode()).decode()
    chat.other = lambda request: json_response({"payload": {"data": encoded}})
    for session in (chat.record(allow_hosts=[]), chat.replay(allow_hosts=[])):
        with session:
            reply = httpx.get(f"{chat.url}/v1/projects/p/secrets/model/versions/1:access", verify=False)
            key = base64.b64decode(reply.json()["payload"]["data"]).decode().strip()
            chat.ask(client=chat.new_client(api_key=key))
    assert encoded not in stored_text(workdir)


def test_a_key_from_a_vault_is_stored_nowhere_and_the_flow_still_replays(chat, workdir):
    chat.other = lambda request: json_response({"value": KEY})
    for session in (chat.record(allow_hosts=[]), chat.replay(allow_hosts=[])):
        with session:
            key = httpx.get(f"{chat.url}/secrets/model", verify=False).json()["value"]
            chat.ask(client=chat.new_client(api_key=key))
    assert "credential0" not in stored_text(workdir)


def test_a_recording_from_before_a_field_was_known_as_a_secret_still_matches(chat, workdir, monkeypatch):
    chat.other = lambda request: json_response({})

    def register(secret):
        httpx.post(f"{chat.url}/hooks", json={"signing_secret": secret}, verify=False)
        chat.ask(f"It is signed with {secret}.")

    with monkeypatch.context() as earlier:
        earlier.setattr(field_roles, "is_named_a_credential", lambda *_: False)
        with chat.record(allow_hosts=[]):
            register(unknown := "an0earlier0release0missed0this")
    assert unknown in stored_text(workdir)
    with chat.replay(allow_hosts=[]) as run:
        register(unknown)
    assert run.report.replayed == 2


@pytest.mark.parametrize(
    "query",
    [
        f"X-Amz-Credential=AKIA{'A1' * 8}%2F20261201%2Fs3&X-Amz-Signature={KEY * 2}",
        f"sp=r&sig=a%2B{KEY}%3D",
        f"after=7&access_token={KEY}",
        f"alt=media&key={SHAPED}",
        "user=credential0%40example.com",
    ],
)
def test_a_link_from_a_reply_is_scrubbed_and_can_be_followed_in_replay(chat, workdir, query):
    link = f"{chat.url}/picture?{query}"
    chat.other = lambda request: json_response({"link": link} if "draw" in request.url else {"ok": 1})
    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[], redact=["email"]):
            given = httpx.post(f"{chat.url}/draw", verify=False).json()["link"]
            assert httpx.get(given, verify=False).json() == {"ok": 1}
    assert "credential0" not in stored_text(workdir)


def test_a_token_in_a_path_is_stored_nowhere_and_a_dummy_replays(chat, workdir):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json={"ok": True}))
    for session, token in (chat.record(), f"123456789:{KEY}"), (chat.replay(), "dummy"):
        with session as run, httpx.Client(transport=transport) as client:
            client.post(f"https://api.telegram.org/bot{token}/sendMessage", json={"text": "Hi"})
    assert run.report.replayed == 1
    assert "credential0" not in stored_text(workdir)


def test_a_key_from_any_variable_leaves_a_tools_arguments_and_its_placeholder_replays(
    chat, workdir, monkeypatch
):
    @spanreel.tool
    def rate(currency, key):
        return 1.1

    monkeypatch.setenv("RATES_API_KEY", KEY)
    with chat.record():
        rate("EUR", os.environ["RATES_API_KEY"])
    assert "credential0" not in stored_text(workdir)
    monkeypatch.delenv("RATES_API_KEY")
    assert "placeholder_keys" in chat.miss(lambda: rate("EUR", None))
    assert "placeholder_keys" not in chat.miss(lambda: rate("GBP", None))
    with chat.replay(placeholder_keys=["RATES_API_KEY"]) as run:
        rate("EUR", os.environ["RATES_API_KEY"])
    assert run.report.replayed == 1


LOGIN = """
import httpx
session_id = httpx.post(f"{url}/login", verify=False).json()["sessionId"]
httpx.post(f"{url}/check", json={"id": session_id}, verify=False)
httpx.get(f"{url}/me", headers={"authorization": f"Bearer {session_id}"}, verify=False)
"""


@pytest.mark.parametrize("in_child", [False, True])
def test_a_token_that_only_a_later_header_shows_to_be_one_is_not_saved(chat, workdir, in_child):
    chat.other = lambda request: json_response({"sessionId": KEY} if "login" in request.url else {})
    program = f"url = {chat.url!r}{LOGIN}"
    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[]) as run:
            subprocess.run([sys.executable, "-c", program], check=True) if in_child else exec(program)
    assert run.report.replayed == 3
    assert "credential0" not in stored_text(workdir)


@pytest.mark.parametrize("header", ["x-api-key", "x-api-key-v2"])
def test_nor_is_a_key_that_a_service_handed_out(chat, workdir, header):
    chat.other = lambda request: json_response({"issued": KEY} if "signup" in request.url else {})
    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[]):
            key = httpx.post(f"{chat.url}/signup", verify=False).json()["issued"]
            httpx.get(f"{chat.url}/me", headers={header: key}, verify=False)
    assert "credential0" not in stored_text(workdir)


def test_nor_is_a_key_that_a_tool_fetched_or_an_agent_was_given(chat, workdir):
    @spanreel.tool
    def load_key():
        return Path(KEY)  # whose type is stored too

    for mode in (chat.record, chat.replay):
        with mode() as run, spanreel.agent("support", input={"key": OTHER_KEY}):
            for key in (str(load_key()), OTHER_KEY):
                chat.ask(client=chat.new_client(api_key=key))
    assert run.report.replayed == 3
    assert "credential0" not in stored_text(workdir)


@pytest.mark.parametrize(("header", "is_sent_first"), [("x-partition-key", False), ("x-api-key", True)])
def test_a_value_that_replay_needs_is_not_scrubbed_afterwards(chat, header, is_sent_first):
    chat.other = lambda request: json_response({"id": KEY})
    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[]):
            made = httpx.post(f"{chat.url}/orders", json=[KEY] * is_sent_first, verify=False).json()
            httpx.get(f"{chat.url}/orders", headers={header: made["id"]}, verify=False)
        assert made == {"id": KEY}


@pytest.mark.parametrize("where", ["params", "data", "json"])
@pytest.mark.parametrize("name", ["token", "sellToken"])
@pytest.mark.parametrize(("coin", "other"), [("ETH", "usdc"), ("0x" + "a1" * 20, "0x" + "b2" * 20)])
def test_another_coin_is_a_mismatch_and_a_dummy_for_a_real_token_is_not(chat, where, name, coin, other):
    def quote(value):
        httpx.post(f"{chat.url}/quote", **{where: {name: value}}, verify=False)

    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[]):
            quote(coin)
    assert name in chat.miss(lambda: quote(other), allow_hosts=[])
    if where != "json":
        for mode, token in (chat.record, KEY), (chat.replay, "dummy"):
            with mode(allow_hosts=[]) as run:
                quote(token)
        assert run.report.replayed == 1


@pytest.mark.parametrize("where", ["params", "data"])
@pytest.mark.parametrize(
    ("name", "value", "other"),
    [
        *(("appid", "730", "570"), ("instrument_token", "408065", "738561")),
        *(("token", "1INCH", "C98"), ("include_credentials", "true", "false")),
    ],
)
def test_a_short_value_under_a_credentials_name_has_to_match(chat, where, name, value, other):
    def fetch(value, coin="ETH"):
        httpx.post(f"{chat.url}/quote", **{where: {name: value, "sellToken": coin}}, verify=False)

    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[]):
            fetch(value)
    assert name in chat.miss(lambda: fetch(other), allow_hosts=[])
    for mode, sent in (chat.record, KEY), (chat.replay, value):
        with mode(allow_hosts=[]):
            fetch(sent)
    assert "sellToken" in chat.miss(lambda: fetch(value, "BTC"), allow_hosts=[])


@pytest.mark.parametrize(
    ("template", "header"),
    [
        ("org_01EHZNVPK3SFK441A1RGBFSHR%d", "x-note"),
        ("sk-BLUE-COTTON-SHIRT-SIZE-%d", "x-note"),
        ("customer-00000000012%d", "x-partition-key"),
    ],
)
def test_an_id_that_is_scrubbed_to_be_safe_has_to_match(chat, workdir, monkeypatch, template, header):
    def ask(number):
        return chat.ask(f"About {template % number}", extra_headers={header: template % number})

    for mode in (chat.record, chat.replay):
        with mode():
            assert ask(1).endswith(template % 1)
    assert template % 1 not in stored_text(workdir)
    assert "looks like an id" in chat.miss(lambda: ask(2))
    with chat.replay(volatile=[template.replace("%d", r"\d")]):
        assert ask(2).endswith(template % 2)
    monkeypatch.setenv("SHOP", template % 2)
    with chat.replay():
        ask(2)


def test_another_records_key_is_a_mismatch_unless_it_came_from_a_variable(chat, workdir, monkeypatch):
    chat.other = lambda request: json_response({"id": KEY})

    def fetch(value):
        return httpx.get(f"{chat.url}/rows", params={"rowKey": value}, verify=False).json()

    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[]):
            assert fetch(KEY) == {"id": KEY}
    assert "credential0" not in stored_text(workdir)
    assert "rowKey" in chat.miss(lambda: fetch(OTHER_KEY), allow_hosts=[])
    monkeypatch.setenv("ROWS", KEY)
    for mode, key in (chat.record, KEY), (chat.replay, OTHER_KEY):
        with mode(allow_hosts=[]):
            fetch(key)


@pytest.mark.parametrize(("header", "form"), [("set-cookie", "csrftoken={}; Path=/"), ("x-csrf-token", "{}")])
def test_a_token_from_a_replys_header_can_be_sent_on_in_a_form(chat, workdir, header, form):
    tokens = cycle([KEY, OTHER_KEY])
    chat.other = lambda request: Response(200, [(header, form.format(next(tokens)))], [b""])
    for mode in (chat.record, chat.replay):
        with mode(allow_hosts=[]) as run:
            reply = httpx.get(f"{chat.url}/form", verify=False)
            for _ in range(2):
                token = reply.cookies.get("csrftoken") or reply.headers[header]
                reply = httpx.post(f"{chat.url}/form", data={"csrfmiddlewaretoken": token}, verify=False)
    assert run.report.replayed == 3
    assert "credential0" not in stored_text(workdir)
