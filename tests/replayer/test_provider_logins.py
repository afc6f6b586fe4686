"""Anthropic's profiles and both SDKs' workload identity. The token servers are scripted, on loopback."""

import json
import time
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
from anthropic.lib import credentials

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.dialects.framing import json_response
from tests.instrumentation.sdks import client_of, done

pytestmark = pytest.mark.filterwarnings("error::spanreel.SpanreelWarning")
HELLO = [{"role": "user", "content": "hello"}]
TOKENS = {"access_token": "new-access-0123456789", "refresh_token": "new-refresh-0123456789"}
SAVED = Path("credentials/default.json")


@pytest.fixture
def server(monkeypatch, tmp_path):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    grant = json_response({**TOKENS, "expires_in": 3600, "token_type": "Bearer"})
    with ScriptedProvider(other=lambda request: grant) as running:
        yield running


def session(mode):
    return spanreel.session("run.jsonl", mode, allow_hosts=[])


def log_in(expires_in):
    login = {"access_token": "old-access-0123456789", "refresh_token": "old-refresh-0123456789"}
    files = {
        Path("configs/default.json"): {"authentication": {"type": "user_oauth", "client_id": "cli"}},
        SAVED: {"type": "oauth_token", "expires_at": int(time.time()) + expires_in, **login},
    }
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(content))
        path.chmod(0o600)


def claude(server, is_async=False, **login):
    client = client_of(anthropic, "Anthropic", is_async, base_url=server.url, max_retries=0, **login)
    return lambda: done(client.messages.create(model="m", max_tokens=9, messages=HELLO))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("expires_in", [-60, 3600], ids=["refreshed while recording", "fresh then"])
async def test_replay_neither_refreshes_a_profile_nor_writes_to_it(server, is_async, expires_in):
    log_in(expires_in)
    with session("record") as run:
        await claude(server, is_async)()
    assert [call.category for call in run.calls] == ["llm"]
    log_in(-60)
    ask, saved, sent = claude(server, is_async), SAVED.read_text(), len(server.requests)
    with session("replay"):
        await ask()
    assert (SAVED.read_text(), len(server.requests)) == (saved, sent)
    await ask()
    assert server.requests[-1].headers["authorization"] == f"Bearer {TOKENS['access_token']}"


def federated_claude(server, is_async):
    login = credentials.WorkloadIdentityCredentials(
        identity_token_provider=lambda: f"jwt-{time.time_ns()}", federation_rule_id="r", organization_id="o"
    )
    return claude(server, is_async, credentials=login)


def federated_gpt(server, is_async):
    provider = {"token_type": "jwt", "get_token": lambda: f"jwt-{time.time_ns()}"}
    identity = {"identity_provider_id": "i", "service_account_id": "s", "provider": provider}
    client = client_of(openai, "OpenAI", is_async, base_url=f"{server.url}/v1", workload_identity=identity)
    client._workload_identity_auth.token_exchange_url = f"{server.url}/oauth/token"
    return lambda: done(client.chat.completions.create(model="m", messages=HELLO))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("client", [federated_claude, federated_gpt])
async def test_replay_does_not_depend_on_which_test_exchanged_the_token(server, client, is_async):
    ask = client(server, is_async)
    await ask()
    with session("record"):
        await ask()
    sent = len(server.requests)
    with session("replay"):
        await client(server, is_async)()
    assert len(server.requests) == sent == 3


def test_a_grant_in_an_extracted_trace_need_not_be_asked_for(chat):
    with chat.record() as run:
        transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=TOKENS))
        for url in ("https://api.anthropic.com/v1/oauth/token", "https://auth.openai.com/oauth/token"):
            httpx2.Client(transport=transport).post(url)
    assert len(run.calls) == 2
    with chat.replay() as run:
        pass
    assert not run.report.calls
