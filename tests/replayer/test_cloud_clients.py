"""The clients that Anthropic's and OpenAI's SDKs have for other clouds, over a mock transport."""

from functools import partial
from pathlib import Path

import anthropic
import httpx
import httpx2
import openai
import pytest
from google.oauth2.credentials import Credentials

import spanreel

SECRET = "dummy-secret-0123456789abcdef"
AWS = {"aws_access_key": "dummy", "aws_secret_key": SECRET, "aws_session_token": SECRET}
REPLY = {"id": "1", "content": [], "output": [], "usage": {"input_tokens": 7, "output_tokens": 1}}


def ask(name, **settings):
    sdk = anthropic if "Anthropic" in name else openai
    if not hasattr(sdk, name):
        pytest.skip(f"this version of the SDK has no {name}")
    library = httpx2 if issubclass(sdk.DefaultHttpxClient, httpx2.Client) else httpx
    transport = library.MockTransport(lambda request: library.Response(200, json=REPLY))
    client = getattr(sdk, name)(http_client=library.Client(transport=transport), **settings)
    if sdk is openai:
        return client.responses.create(model="m", input="Hi")
    return client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": "Hi"}])


@pytest.mark.parametrize(
    ("call", "login", "provider"),
    [
        (partial(ask, "AnthropicAWS", aws_region="us-east-1", workspace_id="w"), AWS, "anthropic"),
        (partial(ask, "AnthropicBedrockMantle", aws_region="us-east-1"), AWS, "aws.bedrock"),
        (
            partial(ask, "AnthropicGoogleCloud", project="p", location="global", workspace_id="w"),
            {"credentials": Credentials(SECRET)},
            "anthropic",
        ),
        (partial(ask, "BedrockOpenAI", aws_region="us-east-1"), {"api_key": SECRET}, "aws.bedrock"),
    ],
    ids=lambda value: value.args[0] if isinstance(value, partial) else "",
)
def test_it_is_recorded_without_its_secret_and_replays_with_no_login(call, login, provider, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(Path.cwd()))
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    with spanreel.session("run.jsonl", "record") as run:
        call(**login)
    assert [(each.provider, each.input_tokens) for each in run.calls] == [(provider, 7)]
    assert SECRET not in Path("run.jsonl").read_text()
    with spanreel.session("run.jsonl", "replay"):
        assert call().usage.input_tokens == 7
