import pytest

from spanreel_instrumentation.dialects import DIALECTS, WritingDialect
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.providers import PROVIDERS, provider_at, provider_name, provider_named
from tests.support.data import WIRE_FILES, conversations, needs_data


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("https://API.openai.com:443/v1/files", "openai"),
        ("https://europe-west4-aiplatform.googleapis.com/v1", "gcp.vertex_ai"),
        ("https://bedrock-runtime.eu-west-1.amazonaws.com/model", "aws.bedrock"),
        ("https://api.eu.mistral.ai/v1/models", "mistral_ai"),
        ("http://gpu-box:11434/api/tags", "ollama"),
        ("https://huggingface.co/org/model", None),
        ("https://storage.googleapis.com/bucket", None),
        ("https://s3.amazonaws.com/bucket", None),
        ("https://api.openai.com.example.org/v1", None),
        ("http://host:port/", None),
    ],
)
def test_hosts(url, name):
    assert provider_at(url) == PROVIDERS.get(name)


def test_the_users_table_then_host_then_user_agent_then_dialect():
    chat, deepseek, local = DIALECTS["openai_chat"], "https://api.deepseek.com/x", "http://localhost:8000/x"
    assert provider_name(deepseek, "Groq/Python 1", chat, {"api.deepseek.com": "mine"}) == "mine"
    assert provider_name(local, "", None, {"localhost": "a", "localhost:8000": "vllm"}) == "vllm"
    assert provider_name(deepseek, "Groq/Python 1", chat, {}) == "deepseek"
    assert provider_name(local, "Groq/Python 1", chat, {}) == "groq"
    assert provider_name(local, "curl/8", chat, {}) == "openai"
    assert provider_name(local, "curl/8", None, {}) is None


def test_names():
    assert provider_named("Gemini") is PROVIDERS["gcp.gemini"]
    with pytest.raises(SpanreelError, match="Did you mean 'anthropic'"):
        provider_named("antropic")


def test_auth_headers():
    assert PROVIDERS["groq"].auth_headers("k") == {"authorization": "Bearer k"}
    assert PROVIDERS["anthropic"].auth_headers("k") == {"x-api-key": "k", "anthropic-version": "2023-06-01"}


def test_each_row_can_be_written_to():
    for provider in PROVIDERS.values():
        assert isinstance(DIALECTS[provider.dialect], WritingDialect)
        assert provider.base_url is None or provider_at(provider.base_url) is provider


@needs_data
@pytest.mark.parametrize("wire_file", WIRE_FILES)
def test_real_hosts_are_known(wire_file):
    urls = {exchange["request"]["url"] for each in conversations(wire_file) for exchange in each["exchanges"]}
    assert [url for url in urls if not provider_at(url) and "//localhost" not in url] == []
