"""Each SDK's own wait before a retry is skipped, against a scripted server on loopback."""

import inspect
import pickle
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import spanreel
from spanreel_replayer import clock, sleeping

ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def busy_server():
    class Busy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            server.requests += 1
            self.send_response(429 if server.requests == 1 else 400)
            self.send_header("retry-after", "25")
            self.send_header("content-length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Busy) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


def ask_openai(url, is_async):
    from openai import AsyncOpenAI, OpenAI

    return (AsyncOpenAI if is_async else OpenAI)(base_url=url, api_key="k").chat.completions.create(**ASK)


def ask_anthropic(url, is_async):
    from anthropic import Anthropic, AsyncAnthropic

    return (AsyncAnthropic if is_async else Anthropic)(base_url=url, api_key="k").messages.create(
        **ASK, max_tokens=1
    )


def ask_groq(url, is_async):
    from groq import AsyncGroq, Groq

    return (AsyncGroq if is_async else Groq)(base_url=url, api_key="k").chat.completions.create(**ASK)


def ask_cohere(url, is_async):
    from cohere import AsyncClientV2, ClientV2

    client = (AsyncClientV2 if is_async else ClientV2)(base_url=url, api_key="k")
    return client.chat(**ASK, request_options={"max_retries": 1})


def ask_mistral(url, is_async):
    from mistralai.client import Mistral
    from mistralai.client.utils import BackoffStrategy, RetryConfig

    retries = RetryConfig("backoff", BackoffStrategy(25_000, 25_000, 1, 60_000), False)
    chat = Mistral(server_url=url, api_key="k", retry_config=retries).chat
    return (chat.complete_async if is_async else chat.complete)(**ASK)


def ask_gemini(url, is_async):
    from google.genai import Client

    options = {"base_url": url, "retry_options": {"attempts": 2, "initial_delay": 25}}
    client = Client(api_key="k", vertexai=False, http_options=options)

    async def ask():
        async with client.aio as aio:
            await aio.models.generate_content(model="m", contents="Hi")

    return ask() if is_async else client.models.generate_content(model="m", contents="Hi")


def ask_bedrock(url, is_async):
    import boto3

    session = boto3.Session("dummy", "dummy", region_name="us-east-1")
    return session.client("bedrock-runtime", endpoint_url=url).converse(modelId="m")


BOTH_WAYS = (ask_openai, ask_anthropic, ask_groq, ask_cohere, ask_mistral, ask_gemini)


@pytest.mark.parametrize(
    ("ask", "is_async"), [*((ask, way) for ask in BOTH_WAYS for way in (False, True)), (ask_bedrock, False)]
)
async def test_the_wait_before_a_retry_is_skipped(ask, is_async, busy_server):
    with clock.skip_backoff(), pytest.raises(Exception, match=r"400"):
        clock.expect_backoff()
        try:
            if inspect.isawaitable(reply := ask(f"http://127.0.0.1:{busy_server.server_port}", is_async)):
                await reply
        finally:
            skipped = sleeping._backing_off.get() is None
    assert skipped
    assert busy_server.requests == 2


def test_a_sleep_that_the_script_imported_can_still_be_sent_to_a_worker(monkeypatch):
    monkeypatch.setattr(script := sys.modules["__main__"], "sleep", before := time.sleep, raising=False)
    with spanreel.session("run", "replay"):
        assert pickle.loads(pickle.dumps(script.sleep)) is time.sleep
    assert script.sleep is before
