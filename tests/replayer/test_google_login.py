"""Vertex AI with Google's default credentials. No metadata server is ever asked."""

import json
from pathlib import Path

import anthropic
import google.auth
import pytest
from google import genai
from google.auth.compute_engine import _metadata
from google.auth.transport.requests import Request
from google.oauth2.credentials import Credentials

import spanreel
from spanreel.scripted import ScriptedProvider


@pytest.fixture(autouse=True)
def no_login(monkeypatch, tmp_path):
    monkeypatch.delenv("GCE_METADATA_HOST", raising=False)
    monkeypatch.setattr("google.auth.compute_engine._metadata.is_on_gce", lambda *_, **__: False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)


def gemini(url, credentials=None):
    options = {"base_url": url}
    client = genai.Client(
        vertexai=True, project="shop", location="europe-west1", credentials=credentials, http_options=options
    )
    return lambda: client.models.generate_content(model="m", contents="hello").text


def claude(url, credentials=None):
    client = anthropic.AnthropicVertex(
        project_id="shop", region="europe-west1", credentials=credentials, base_url=f"{url}/v1"
    )
    messages = [{"role": "user", "content": "hello"}]
    return lambda: client.messages.create(model="m", max_tokens=9, messages=messages).content[0].text


@pytest.mark.parametrize("client", [gemini, claude])
def test_replay_needs_no_login_and_its_placeholder_never_goes_live(chat, client):
    with chat.record():
        client(chat.url, Credentials("dummy"))()
    ask = client(chat.url)
    with chat.replay():
        assert ask() == "echo: hello"
    with pytest.raises(spanreel.SpanreelError, match="GOOGLE_APPLICATION_CREDENTIALS"), chat.record("live"):
        ask()
    assert len(chat.provider.requests) == 1
    with pytest.raises(google.auth.exceptions.DefaultCredentialsError):
        google.auth.default()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["application_default_credentials.json", "named.json"])
def test_a_login_that_the_machine_has_is_used(chat, name, monkeypatch):
    login = {"type": "authorized_user", "client_id": "mine", "client_secret": "x", "refresh_token": "x"}
    Path(name).write_text(json.dumps(login))
    monkeypatch.setattr("google.auth._cloud_sdk.get_project_id", lambda: "shop")  # it would run gcloud
    if name == "named.json":
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", name)
    with chat.replay():
        assert google.auth.default()[0].client_id == "mine"


def test_so_is_a_metadata_server_that_replay_may_reach(chat, monkeypatch):
    monkeypatch.setenv("GCE_METADATA_HOST", chat.url.removeprefix("http://"))
    with chat.replay(), pytest.raises(google.auth.exceptions.DefaultCredentialsError):
        google.auth.default()


@pytest.mark.filterwarnings("error::spanreel.SpanreelWarning")
def test_a_metadata_server_that_failed_while_recording_is_not_missed_in_replay(chat):
    with ScriptedProvider() as gone:
        url = gone.url
    with chat.record(allow_hosts=[]) as run:
        with pytest.raises(google.auth.exceptions.TransportError):
            _metadata.get(Request(), "project/project-id", f"{url}/computeMetadata/v1/", retry_count=1)
        gemini(chat.url, Credentials("dummy"))()
    assert [call.status_code for call in run.calls] == [None, 200]
    with chat.replay(allow_hosts=[]):
        assert gemini(chat.url)() == "echo: hello"
