"""The real openai SDK against a scripted provider, with a replay that checks that nothing reached it."""

import ssl
from contextlib import contextmanager

import httpx2
import openai
import pytest

import spanreel
from spanreel.scripted import ScriptedProvider, echo
from spanreel_instrumentation.dialects.framing import json_response

_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them takes longer than a test


class Chat:
    """Set `script` to change the provider's answers. Other paths answer with a count of requests."""

    def __init__(self):
        self.script = echo
        self.other = lambda request: json_response({"seen": len(self.provider.requests)})
        self.provider = ScriptedProvider(lambda prompt: self.script(prompt), other=lambda r: self.other(r))
        self.url = self.provider.start().url
        self.client = self.new_client()

    def new_client(self, kind=openai.OpenAI, **settings):
        http = (httpx2.AsyncClient if kind is openai.AsyncOpenAI else httpx2.Client)(verify=_NO_CERTIFICATES)
        usual = {"api_key": "dummy", "base_url": f"{self.url}/v1", "max_retries": 0, "http_client": http}
        return kind(**usual | settings)

    def answer_with(self, *answers):
        waiting = list(answers)
        self.script = lambda prompt: waiting.pop(0)

    def create(self, text="hello", system=None, client=None, **parameters):
        messages = [{"role": "system", "content": system}] * bool(system) + [
            {"role": "user", "content": text}
        ]
        body = {"model": "gpt-4o-mini", "messages": messages} | parameters
        return (client or self.client).chat.completions.create(**body)

    def ask(self, text="hello", **parameters):
        return self.create(text, **parameters).choices[0].message.content

    def record(self, name="run", **options):
        return spanreel.session(name, "record", **{"recording_format": "jsonl"} | options)

    @contextmanager
    def replay(self, name="run", mode="replay", **options):
        before = len(self.provider.requests)
        try:
            with spanreel.session(name, mode, **options) as run:
                yield run
        finally:
            assert len(self.provider.requests) == before, "a request reached the server in replay"

    def miss(self, action, **options):
        """The message of the mismatch that replaying `action` ends in."""
        with pytest.raises(spanreel.ReplayMismatch) as raised, self.replay(**options):
            action()
        return str(raised.value)


@pytest.fixture
def chat():
    chat = Chat()
    yield chat
    chat.provider.stop()
