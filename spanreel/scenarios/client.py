"""Calls a model for the built-in loop and the judge: a dialect writes the request, and the seams see it."""

import json
import os
import time
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from spanreel.scenarios.model import Model
from spanreel_instrumentation.dialects import DIALECTS, WritingDialect
from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.model import Prompt, Reply, text_part
from spanreel_instrumentation.providers import provider_at, provider_named
from spanreel_replayer.override import auth_headers_of, base_url_of

if TYPE_CHECKING:
    import httpx2

REFUSALS = (401, 403, 404)
"""Statuses that say the key or the model is wrong, so that every run would fail."""
_PAUSES_S = (0.5, 2.0)
_LONGEST_PAUSE_S = 30
_CONNECT_TIMEOUT_S = 10
_LISTS = {"ollama_chat": "/api/tags", "openai_chat": "/models", "anthropic": "/v1/models"}


class ProviderError(Exception):
    """A model call failed, and so does its run."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@cache
def _http() -> "httpx2.Client":
    import httpx2

    return httpx2.Client(limits=httpx2.Limits(max_connections=None))


class ModelClient:
    def __init__(self, model: Model) -> None:
        self.model, self.provider = model, provider_named(model.provider or "ollama")
        self.base_url = _checked(base_url_of(self.provider, model.base_url))
        speaks_openai = self.provider.name == "ollama" and self.base_url.endswith("/v1")
        dialect = DIALECTS["openai_chat" if speaks_openai else self.provider.dialect]
        assert isinstance(dialect, WritingDialect)
        self._dialect = dialect

    @property
    def providers(self) -> dict[str, str]:
        """The session option that names this provider on its spans, at a host that is not known."""
        return {} if provider_at(self.base_url) else {urlsplit(self._shown).netloc: self.provider.name}

    def _headers(self) -> dict[str, str]:
        if (variable := self.model.api_key_env) is None:
            return auth_headers_of(self.provider, self.base_url)
        if not os.environ.get(variable):
            raise SpanreelError(f"Set {variable}, which the scenario names as api_key_env.")
        return self.provider.auth_headers(os.environ[variable])

    def complete(self, prompt: Prompt) -> Reply:
        """Tries again after a rate limit, a server's error or a lost connection."""
        for pause_s in (*_PAUSES_S, None):
            try:
                response = self._send(prompt)
            except ProviderError:
                if pause_s is None:
                    raise
                time.sleep(pause_s)
                continue
            if pause_s is None or not (response.status == 429 or (response.status or 0) >= 500):
                break
            asked = response.header("retry-after")
            time.sleep(min(int(asked), _LONGEST_PAUSE_S) if asked.isdecimal() else pause_s)
        return self._read(response)

    def _send(self, prompt: Prompt) -> Response:
        import httpx2

        settings = self.model.model_dump(
            include={"temperature", "top_p", "max_tokens", "seed"}, exclude_none=True
        )
        prompt.model, prompt.parameters = self.model.model, settings | prompt.parameters
        request = self._dialect.write_request(prompt, self.base_url)
        timeout = httpx2.Timeout(self.model.timeout, connect=_CONNECT_TIMEOUT_S)
        headers = request.headers | self._headers()
        try:
            answer = _http().post(request.url, content=request.body, headers=headers, timeout=timeout)
        except httpx2.RequestError as error:
            raise ProviderError(f"{type(error).__name__}: {error}") from None
        return Response(answer.status_code, answer.headers.multi_items(), [answer.content])

    def _read(self, response: Response) -> Reply:
        try:
            reply = self._dialect.read_response(response)
        except Exception:  # the body may be in any shape
            reply = Reply()
        if reply.error_type or not reply.messages:
            reason = reply.error_message or f"the reply is not that of the {self._dialect.name} API"
            raise ProviderError(f"HTTP {response.status}: {reason}", response.status)
        return reply

    def check(self) -> None:
        """Raises if the server can't be reached or lacks the model. A model that it lists costs no call."""
        names = self._listed_models()
        if names is None or {self.model.model, f"{self.model.model}:latest"} & set(names):
            return
        probe = Prompt(messages=[{"role": "user", "parts": [text_part("Hi")]}], parameters={"max_tokens": 1})
        try:  # lists leave out aliases, so only the server can say
            self._read(self._send(probe))
        except ProviderError as error:
            if error.status in REFUSALS or (error.status == 400 and str(self.model.model) in str(error)):
                names = [name.removesuffix(":latest") for name in names]
                hint = (
                    did_you_mean(str(self.model.model), names)
                    or f" It has: {', '.join(names[:10]) or 'none'}."
                )
                raise SpanreelError(
                    f"The server at {self._shown} has no model {self.model.model!r} ({error}).{hint}"
                ) from None

    def _listed_models(self) -> list[str] | None:
        import httpx2

        url = self.base_url + _LISTS.get(self._dialect.name, "/v1beta/models")
        try:
            answer = _http().get(url, headers=self._headers(), timeout=_CONNECT_TIMEOUT_S)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            start = " Start it with `ollama serve`," if self.provider.name == "ollama" else " Start it,"
            raise SpanreelError(
                f"Can't reach {self.provider.name} at {self._shown} ({error}).{start} or set base_url."
            ) from None
        except httpx2.RequestError:
            return None
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            body = json.loads(answer.content)
            listed = body["data"] if "data" in body else body["models"]
            return [(model.get("id") or model["name"]).removeprefix("models/") for model in listed or ()]
        return None

    @property
    def _shown(self) -> str:
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _checked(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_http and url.isprintable() and " " not in url:
            return url.rstrip("/")
    raise SpanreelError(f"The base_url {url!r} is no http or https address.")
