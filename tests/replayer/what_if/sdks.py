"""One question through each real SDK, sync or async, plain or streamed, and what the application sees."""

import asyncio
import inspect
import json
import ssl
from dataclasses import dataclass, field

import anthropic
import groq
import httpx
import httpx2
import ollama
import openai
import pytest
from google import genai
from mistralai.client import Mistral
from mistralai.client.utils import BackoffStrategy, RetryConfig

NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates for each client is slow
KEY = "key-of-the-application"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Looks outside.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]


@dataclass
class Seen:
    text: str = ""
    calls: list = field(default_factory=list)
    """The name and the arguments, which are text where the SDK leaves them unparsed and they don't parse."""
    refusal: str = field(default="", compare=False)
    reason: str = field(default="", compare=False)
    pieces: int = field(default=0, compare=False)


def parsed(arguments):
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


@dataclass
class Asker:
    url: str
    is_async: bool = False
    stream: bool = False
    retries: int = 0

    def __call__(self, question="Weather?", system="Be brief."):
        self.seen = Seen()
        if self.is_async:
            asyncio.run(self._ask_async(question, system))
        else:
            with self.client() as client:
                result = self.send(client, question, system)
                for piece in result if self.stream else [result]:
                    self._take(piece)
        self.seen.calls = [(name, parsed(arguments)) for name, arguments in self.seen.calls]
        return self.seen

    async def _ask_async(self, question, system):
        async with self.client() as client:
            result = self.send(client, question, system)
            result = await result if inspect.isawaitable(result) else result
            if not self.stream:
                self._take(result)
                return
            async for piece in result:
                self._take(piece)

    def _take(self, piece):
        self.seen.pieces += 1
        self.read(piece, self.seen)

    def stainless(self, sync_kind, async_kind, library, path=""):
        http = (library.AsyncClient if self.is_async else library.Client)(verify=NO_TRUST)
        kind = async_kind if self.is_async else sync_kind
        return kind(base_url=self.url + path, api_key=KEY, max_retries=self.retries, http_client=http)


def messages(question, system):
    return [{"role": "system", "content": system}, {"role": "user", "content": question}]


class Chat(Asker):
    def client(self):
        return self.stainless(openai.OpenAI, openai.AsyncOpenAI, httpx2, "/v1")

    def send(self, client, *said):
        usage = {"stream_options": {"include_usage": True}} if self.stream and type(self) is Chat else {}
        return client.chat.completions.create(
            model="gpt-4o-mini", messages=messages(*said), tools=TOOLS, stream=self.stream, **usage
        )

    def read(self, piece, seen):
        for choice in piece.choices:
            message = choice.delta if self.stream else choice.message
            seen.text += message.content or ""
            seen.refusal += getattr(message, "refusal", None) or ""
            seen.calls += [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]


class Responses(Chat):
    def send(self, client, question, system):
        tools = [{"type": "function", **FUNCTION}]
        return client.responses.create(
            model="gpt-4o-mini", instructions=system, input=question, tools=tools, stream=self.stream
        )

    def read(self, piece, seen):
        if self.stream and piece.type != "response.completed":
            return
        response = piece.response if self.stream else piece
        seen.text = response.output_text
        for item in response.output:
            if item.type == "function_call":
                seen.calls.append((item.name, item.arguments))
            else:
                seen.refusal += getattr(item.content[0], "refusal", "")


class Groq(Chat):
    def client(self):
        return self.stainless(groq.Groq, groq.AsyncGroq, httpx)


class MistralChat(Chat):
    def client(self):
        backoff = RetryConfig("backoff", BackoffStrategy(500, 1000, 1.5, 60_000), True)
        return Mistral(
            server_url=self.url,
            api_key=KEY,
            client=httpx2.Client(verify=NO_TRUST),
            async_client=httpx2.AsyncClient(verify=NO_TRUST),
            retry_config=backoff if self.retries else None,
        )

    def send(self, client, *said):
        method = ("stream" if self.stream else "complete") + "_async" * self.is_async
        return getattr(client.chat, method)(model="mistral-small", messages=messages(*said), tools=TOOLS)

    def read(self, piece, seen):
        super().read(piece.data if self.stream else piece, seen)


class Anthropic(Asker):
    def client(self):
        return self.stainless(anthropic.Anthropic, anthropic.AsyncAnthropic, httpx2)

    def send(self, client, question, system):
        return client.messages.create(
            model="claude-haiku-4-5",
            max_tokens=99,
            system=system,
            messages=messages(question, system)[1:],
            tools=[{"name": "weather", "description": FUNCTION["description"], "input_schema": SCHEMA}],
            stream=self.stream,
        )

    def read(self, piece, seen):
        delta = getattr(piece, "delta", piece)
        if details := getattr(delta, "stop_details", None):
            seen.refusal = details.explanation
        for block in getattr(piece, "content", None) or [getattr(piece, "content_block", delta)]:
            seen.text += getattr(block, "text", "")
            if getattr(block, "type", "") == "tool_use":
                seen.calls.append([block.name, "" if self.stream else block.input])
            elif hasattr(block, "partial_json"):
                seen.calls[-1][1] += block.partial_json


class Gemini(Asker):
    """Async calls go through aiohttp."""

    def client(self):
        trust = {"verify": NO_TRUST}
        options = {
            "base_url": self.url,
            "client_args": trust,
            "async_client_args": {**trust, "ssl": NO_TRUST},
        }
        options["retry_options"] = {"attempts": self.retries + 1}
        self._kept_open = client = genai.Client(api_key=KEY, vertexai=False, http_options=options)
        return client.aio if self.is_async else client

    def send(self, client, question, system):
        ask = client.models.generate_content_stream if self.stream else client.models.generate_content
        config = {"system_instruction": system, "tools": [{"function_declarations": [FUNCTION]}]}
        return ask(model="gemini-2.5-flash", contents=question, config=config)

    def read(self, piece, seen):
        seen.reason = getattr(piece.candidates[0].finish_reason, "value", "")
        for part in piece.parts or ():
            seen.text += part.text or ""
            seen.calls += [(call.name, call.args) for call in [part.function_call] if call]


class Interactions(Gemini):
    def send(self, client, question, system):
        return client.interactions.create(
            model="gemini-2.5-flash",
            system_instruction=system,
            input=question,
            tools=[{"type": "function", **FUNCTION}],
            stream=self.stream,
        )

    def read(self, piece, seen):
        if error := getattr(piece, "error", None):
            seen.reason, seen.refusal = error.code, error.message
        for step in getattr(piece, "steps", None) or [getattr(piece, "step", None)]:
            if step and step.type == "function_call":
                seen.calls.append([step.name, "" if self.stream else step.arguments])
        delta = getattr(piece, "delta", None)
        seen.text += getattr(delta, "text", None) or getattr(piece, "output_text", None) or ""
        if hasattr(delta, "arguments"):
            seen.calls[-1][1] += delta.arguments


class Ollama(Asker):
    def client(self):
        kind = ollama.AsyncClient if self.is_async else ollama.Client
        return kind(self.url, verify=NO_TRUST, headers={"authorization": f"Bearer {KEY}"})

    def send(self, client, *said):
        return client.chat("llama3", messages(*said), tools=TOOLS, stream=self.stream)

    def read(self, piece, seen):
        seen.text += piece.message.content
        seen.calls += [
            (call.function.name, call.function.arguments) for call in piece.message.tool_calls or ()
        ]


SDKS = [Chat, Responses, Anthropic, Gemini, Interactions, Groq, MistralChat, Ollama]
FORMS = {
    "sync": (False, False),
    "stream": (False, True),
    "async": (True, False),
    "async-stream": (True, True),
}
every_sdk = pytest.mark.parametrize("sdk", SDKS)
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
