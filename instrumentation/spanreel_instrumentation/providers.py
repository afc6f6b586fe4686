"""Who serves a request. A new OpenAI-compatible provider is one row of `PROVIDERS`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from spanreel_instrumentation.errors import SpanreelError, did_you_mean

if TYPE_CHECKING:
    from spanreel_instrumentation.dialects.base import Dialect

_OLLAMA_PORT = 11434
_OTHER_ENDPOINTS = {
    "openai": r"/v1/(rerank|moderations|responses/input_tokens"
    r"|audio/(speech|transcriptions|translations)|images/(generations|edits|variations))",
    "anthropic": r"/v1/messages/count_tokens",
    "aws.bedrock": r"/model/.+/(invoke|invoke-with-response-stream|count-tokens)",
}
"""Paths that have no dialect, but that only a model server has, whatever its host and the client."""


@dataclass(frozen=True, slots=True)
class Provider:
    name: str
    """The convention's `gen_ai.provider.name`, where it has one."""
    hosts: tuple[str, ...]
    """Patterns, with `*`."""
    key_variables: tuple[str, ...]
    base_url: str | None
    """What `dialect` takes to write a request. None where each account or region has its own."""
    price_id: str | None
    """The provider's id in genai-prices."""
    dialect: str = "openai_chat"
    user_agents: tuple[str, ...] = ()
    """Lower-case prefixes of the user agents of its own SDKs."""
    key_header: str = "authorization"

    def auth_headers(self, key: str) -> dict[str, str]:
        headers = {self.key_header: f"Bearer {key}" if self.key_header == "authorization" else key}
        if self.dialect == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        return headers


def _hosted(
    name: str,
    base_url: str,
    key_variables: str,
    price_id: str | None,
    *other_hosts: str,
    dialect: str = "openai_chat",
    user_agents: tuple[str, ...] = (),
    key_header: str = "authorization",
) -> Provider:
    hosts = (urlsplit(base_url).netloc, *other_hosts)
    return Provider(
        name, hosts, tuple(key_variables.split()), base_url, price_id, dialect, user_agents, key_header
    )


_TABLE = (
    _hosted(
        "openai", "https://api.openai.com/v1", "OPENAI_API_KEY", "openai", "*.api.openai.com",
        user_agents=("openai/", "asyncopenai/"),
    ),
    _hosted(
        "anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "anthropic",
        dialect="anthropic", user_agents=("anthropic/", "asyncanthropic/"), key_header="x-api-key",
    ),
    _hosted(
        "gcp.gemini", "https://generativelanguage.googleapis.com", "GEMINI_API_KEY GOOGLE_API_KEY", "google",
        dialect="gemini", user_agents=("google-genai-sdk/", "genai-py/"), key_header="x-goog-api-key",
    ),
    Provider(
        "gcp.vertex_ai",
        ("aiplatform.googleapis.com", "*-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"),
        ("GOOGLE_API_KEY",), "https://aiplatform.googleapis.com/v1/publishers/google", "google",
        "gemini", ("anthropicvertex/", "asyncanthropicvertex/"), "x-goog-api-key",
    ),
    Provider(
        "azure.ai.openai",
        ("*.openai.azure.com", "*.openai.azure.us", "*.services.ai.azure.com",
         "*.cognitiveservices.azure.com"),
        ("AZURE_OPENAI_API_KEY",), None, "azure",
        user_agents=("azureopenai/", "asyncazureopenai/"), key_header="api-key",
    ),
    Provider(
        "aws.bedrock",
        ("bedrock-runtime.*.amazonaws.com", "bedrock-runtime-fips.*.amazonaws.com",
         "*.bedrock-runtime.*.vpce.amazonaws.com", "bedrock-mantle.*.api.aws"),
        ("AWS_BEARER_TOKEN_BEDROCK",), None, "aws",
        user_agents=("anthropicbedrock", "asyncanthropicbedrock"),
    ),
    Provider(
        "ollama", ("ollama.com",), ("OLLAMA_API_KEY",), f"http://localhost:{_OLLAMA_PORT}", None,
        "ollama_chat", ("ollama-python/",),
    ),
    _hosted(
        "groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", "groq", user_agents=("groq/", "asyncgroq/")
    ),
    _hosted(
        "mistral_ai", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral", "codestral.mistral.ai",
        "api.*.mistral.ai", user_agents=("mistral-client-python/",),
    ),
    _hosted(
        "cohere", "https://api.cohere.ai/compatibility/v1", "CO_API_KEY COHERE_API_KEY", "cohere",
        "api.cohere.com", user_agents=("cohere/",),
    ),
    _hosted("deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY", "deepseek"),
    _hosted("x_ai", "https://api.x.ai/v1", "XAI_API_KEY", "x-ai", "*.api.x.ai"),
    _hosted("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
    _hosted("perplexity", "https://api.perplexity.ai", "PERPLEXITY_API_KEY", "perplexity"),
    _hosted("together", "https://api.together.xyz/v1", "TOGETHER_API_KEY", "together", "api.together.ai"),
    _hosted("cerebras", "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", "cerebras"),
    _hosted("huggingface", "https://router.huggingface.co/v1", "HF_TOKEN", None),
    _hosted("zai", "https://api.z.ai/api/paas/v4", "ZAI_API_KEY", "zai"),
    _hosted("fireworks", "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY", "fireworks"),
    _hosted("moonshot_ai", "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", "moonshotai", "api.moonshot.cn"),
)  # fmt: skip
PROVIDERS: dict[str, Provider] = {provider.name: provider for provider in _TABLE}
_ALIASES = {
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "vertex_ai": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "mistralai": "mistral_ai",
    "azure": "azure.ai.openai",
    "azure_openai": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "xai": "x_ai",
    "moonshot": "moonshot_ai",
}


def provider_named(name: str) -> Provider:
    """Takes the convention's name or an everyday one."""
    word = name.strip().lower().replace("-", "_")
    if provider := PROVIDERS.get(_ALIASES.get(word, word)):
        return provider
    hint = did_you_mean(word, [*PROVIDERS, *_ALIASES]) or f" Known providers: {', '.join(PROVIDERS)}."
    raise SpanreelError(f"Unknown provider {name!r}.{hint}")


@lru_cache(maxsize=1024)
def address_of(url: str) -> tuple[str, int | None]:
    """The host and port. What is wrong with a URL is for the client to say."""
    host, port = "", None
    with suppress(ValueError):
        parts = urlsplit(url)
        host = (parts.hostname or "").rstrip(".")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    return host, port


@lru_cache(maxsize=1024)
def provider_at(url: str) -> Provider | None:
    """The provider whose API is at this URL's host."""
    host, port = address_of(url)
    if port == _OLLAMA_PORT:
        return PROVIDERS["ollama"]
    return next((row for row in _TABLE if any(fnmatchcase(host, pattern) for pattern in row.hosts)), None)


@lru_cache(maxsize=256)
def _provider_of_sdk(user_agent: str) -> Provider | None:
    return next((row for row in _TABLE if user_agent.lower().startswith(row.user_agents)), None)


@lru_cache(maxsize=256)
def _provider_of_path(url: str) -> str | None:
    return next((name for name, path in _OTHER_ENDPOINTS.items() if re.search(f"{path}$", url)), None)


def provider_name(
    url: str, user_agent: str, dialect: "Dialect | None", custom: Mapping[str, str]
) -> str | None:
    """None when nothing says that this is provider traffic. `custom` maps a host, or host:port, to a name."""
    if custom:
        host, port = address_of(url)
        names = {address.lower(): name for address, name in custom.items()}
        if name := names.get(f"{host}:{port}") or names.get(host):
            return _ALIASES.get(name, name)
    vertex = PROVIDERS["gcp.vertex_ai"] if "/publishers/" in url and dialect else None  # one SDK serves both
    if provider := provider_at(url) or vertex or _provider_of_sdk(user_agent):
        return provider.name
    return dialect.provider if dialect else _provider_of_path(url.partition("?")[0])


CHARGE_IN_USD = ("openrouter", "perplexity", "x_ai")
"""Their replies state a charge. It goes by the host that served, and has fees that no count shows."""
STANDARD_TIER = "standard"
_AS_STANDARD = frozenset({"", "default", "auto", "on_demand", "unspecified"})


def tier_named(name: str) -> str:
    """One spelling for each service tier."""
    name = name.lower()
    return STANDARD_TIER if name in _AS_STANDARD else name.removeprefix("on_demand_")  # Vertex AI's
