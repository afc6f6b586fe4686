"""Azure OpenAI with Microsoft Entra ID. The metadata server is a scripted one on loopback."""

import time

import openai
import pytest
from azure import identity
from azure.core.credentials import AccessTokenInfo
from azure.core.exceptions import ClientAuthenticationError
from azure.identity import aio

from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.dialects.framing import json_response
from tests.instrumentation.sdks import client_of, done

MODELS = "https://cognitiveservices.azure.com/.default"
HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(autouse=True)
def metadata_server(monkeypatch):
    token = {"access_token": "the-real-token", "expires_on": int(time.time()) + 7200, "expires_in": 7200}
    with ScriptedProvider(other=lambda request: json_response({**token, "resource": "any"})) as server:
        monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", server.url)
        monkeypatch.setenv("PATH", "")  # so that no `az` is found
        yield server


@pytest.mark.parametrize("library", [identity, aio], ids=["sync", "async"])
@pytest.mark.parametrize("kind", ["DefaultAzureCredential", "AzureCliCredential"])
async def test_replay_needs_no_login(chat, metadata_server, library, kind):
    async def ask(**login):
        where = {"azure_endpoint": chat.url, "api_version": "2024-10-21"}
        client = client_of(openai, "AzureOpenAI", library is aio, **where, **login)
        reply = await done(client.chat.completions.create(model="m", messages=HELLO))
        return reply.choices[0].message.content

    with chat.record():
        await ask(azure_ad_token="dummy")
    credential = getattr(library, kind)()
    tokens = library.get_bearer_token_provider(credential, MODELS)
    with chat.replay(allow_hosts=[]):
        assert await ask(azure_ad_token_provider=tokens) == "echo: hello"
        assert "placeholder" in (await done(credential.get_token("https://ai.azure.com/.default"))).token
    assert (len(chat.provider.requests), metadata_server.requests) == (1, [])


@pytest.mark.filterwarnings("error::spanreel.SpanreelWarning")
@pytest.mark.parametrize("is_in_the_cloud", [True, False])
def test_a_login_made_while_recording_is_not_missed_in_replay(chat, monkeypatch, is_in_the_cloud):
    def ask():
        tokens = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), MODELS)
        client = openai.AzureOpenAI(azure_endpoint=chat.url, api_version="1", azure_ad_token_provider=tokens)
        return client.chat.completions.create(model="m", messages=HELLO).choices[0].message.content

    if not is_in_the_cloud:
        with ScriptedProvider() as gone:
            monkeypatch.setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", gone.url)
        token = AccessTokenInfo("from-az", int(time.time()) + 7200)
        monkeypatch.setattr(identity.AzureCliCredential, "get_token_info", lambda *_, **__: token)
    with chat.record(allow_hosts=[]) as run:
        ask()
    assert (run.calls[0].category, run.calls[0].status_code) == ("http", 200 if is_in_the_cloud else None)
    with chat.replay(allow_hosts=[]) as run:
        assert ask() == "echo: hello"
    assert [call.outcome for call in run.report.calls] == ["replayed"]  # the launcher fails on a missing one


def test_the_placeholder_does_not_outlast_the_session(chat):
    tokens = identity.get_bearer_token_provider(identity.DefaultAzureCredential(), MODELS)
    with chat.replay(allow_hosts=[]):
        assert "placeholder" in tokens()
    assert tokens() == "the-real-token"


def test_other_services_get_no_placeholder(chat):
    with chat.replay(allow_hosts=[]), pytest.raises(ClientAuthenticationError):
        identity.AzureCliCredential().get_token("https://vault.azure.net/.default")


def test_a_metadata_server_that_replay_may_reach_is_asked(chat):
    with chat.replay():
        assert identity.DefaultAzureCredential().get_token(MODELS).token == "the-real-token"


def test_an_older_azure_identity(chat, monkeypatch):
    monkeypatch.delattr(identity.AzureCliCredential, "get_token_info")
    with chat.replay(allow_hosts=[]):
        assert "placeholder" in identity.get_bearer_token_provider(identity.AzureCliCredential(), MODELS)()
