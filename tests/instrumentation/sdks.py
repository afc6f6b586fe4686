"""One question with a tool on offer, through each provider's own SDK. Each returns all that the SDK gave."""

import inspect
import json
import ssl
import sys
from contextlib import asynccontextmanager

from spanreel_instrumentation.dialects import find_dialect
from spanreel_instrumentation.exchange import Request
from tests.instrumentation.replies import REPLY

NO_TRUST = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates for each client is slow
KEY = "dummy-key-0f9e8d7c6b5a"
MESSAGES = [{"role": "user", "content": "Weather?"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Today's weather.", "parameters": SCHEMA}
CHAT = {"model": "m", "messages": MESSAGES, "tools": [{"type": "function", "function": FUNCTION}]}
CLAUDE = {"max_tokens": 9, "messages": MESSAGES, "tools": [{"name": "weather", "input_schema": SCHEMA}]}


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def items(stream):
    stream = await done(stream)
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)


async def everything(result, stream):
    values = await items(result) if stream else [await done(result)]
    return [
        (type(value), value.model_dump(exclude={"sdk_http_response"}, warnings=False)) for value in values
    ]


def client_of(sdk, name, is_async=False, **settings):
    """For the SDKs that are built like openai's."""
    prefix = "Async" if is_async else ""
    http_client = getattr(sdk, f"Default{prefix}HttpxClient")(verify=NO_TRUST)
    return getattr(sdk, prefix + name)(**{"max_retries": 0, "http_client": http_client} | settings)


def openai_client(url, is_async=False, **settings):
    import openai

    return client_of(openai, "OpenAI", is_async, base_url=f"{url}/v1", api_key=KEY, **settings)


def in_memory_openai(base_url, is_async=False, reply=None):
    """Nothing leaves the process: a mock transport gives `reply`, or else the scripted answer."""
    import openai

    kind = openai.DefaultAsyncHttpxClient if is_async else openai.DefaultHttpxClient
    libraries = (base.__module__.partition(".")[0] for base in kind.__mro__)
    httpx = sys.modules[next(name for name in libraries if name.startswith("httpx"))]

    def answer(sent):
        request = Request(sent.method, str(sent.url), {}, sent.content)
        given = reply or find_dialect(request.method, request.url, request.body).write_response(
            REPLY, request
        )
        return httpx.Response(
            200, headers=given.headers, content=given.body if is_async else iter(given.chunks)
        )

    http_client = kind(transport=httpx.MockTransport(answer))
    return client_of(openai, "OpenAI", is_async, base_url=base_url, api_key=KEY, http_client=http_client)


def anthropic_client(url, is_async=False, **settings):
    import anthropic

    return client_of(anthropic, "Anthropic", is_async, base_url=url, api_key=KEY, **settings)


def ollama_client(url, is_async=False):
    import ollama

    return (ollama.AsyncClient if is_async else ollama.Client)(url, verify=NO_TRUST)


def gemini_client(url, vertexai=False):
    from google import genai

    trust = {"verify": NO_TRUST}
    options = {"base_url": url, "client_args": trust, "async_client_args": {**trust, "ssl": NO_TRUST}}
    return genai.Client(api_key=KEY, vertexai=vertexai, http_options=options)


def bedrock_settings(url, config_class):
    keys = {"aws_access_key_id": "DUMMYKEYID", "aws_secret_access_key": KEY}
    where = {"service_name": "bedrock-runtime", "region_name": "us-east-1", "endpoint_url": url}
    return {**where, **keys, "config": config_class(retries={"total_max_attempts": 1})}


def bedrock_client(url):
    import boto3
    from botocore.config import Config

    return boto3.client(**bedrock_settings(url, Config))


async def chat(client, stream):
    usage = {"stream_options": {"include_usage": True}} if stream else {}
    return await everything(client.chat.completions.create(**CHAT, stream=stream, **usage), stream)


async def openai_chat(url, is_async, stream):
    return await chat(openai_client(url, is_async), stream)


async def openai_over_aiohttp(url, _, stream):
    import openai

    async with openai_client(url, True, http_client=openai.DefaultAioHttpClient(verify=NO_TRUST)) as client:
        return await chat(client, stream)


async def openai_responses(url, is_async, stream):
    tools = [{"type": "function", **FUNCTION}]
    api = openai_client(url, is_async).responses
    return await everything(api.create(model="m", input="Weather?", tools=tools, stream=stream), stream)


async def azure(url, is_async, stream):
    import openai

    settings = {"azure_endpoint": url, "api_key": KEY, "api_version": "2024-10-21"}
    return await chat(client_of(openai, "AzureOpenAI", is_async, **settings), stream)


async def anthropic_messages(url, is_async, stream):
    api = anthropic_client(url, is_async).messages
    return await everything(api.create(model="m", **CLAUDE, stream=stream), stream)


async def anthropic_on_vertex(url, is_async, stream):
    import anthropic

    settings = {"base_url": url, "access_token": KEY, "region": "global", "project_id": "p"}
    api = client_of(anthropic, "AnthropicVertex", is_async, **settings).messages
    return await everything(api.create(model="m", **CLAUDE, stream=stream), stream)


async def anthropic_on_bedrock(url, is_async, stream):
    import anthropic

    keys = {"aws_access_key": "DUMMYKEYID", "aws_secret_key": KEY, "aws_region": "us-east-1"}
    api = client_of(anthropic, "AnthropicBedrock", is_async, base_url=url, **keys).messages
    return await everything(api.create(model="m", **CLAUDE, stream=stream), stream)


async def gemini(url, is_async, stream, vertexai=False):
    client = gemini_client(url, vertexai)
    models = client.aio.models if is_async else client.models
    ask = models.generate_content_stream if stream else models.generate_content
    async with client.aio:
        config = {"tools": [{"function_declarations": [FUNCTION]}]}
        return await everything(ask(model="m", contents="Weather?", config=config), stream)


async def gemini_interactions(url, is_async, stream):
    client = gemini_client(url)
    create = (client.aio if is_async else client).interactions.create
    async with client.aio:
        tools = [{"type": "function", **FUNCTION}]
        return await everything(create(model="m", input="Weather?", tools=tools, stream=stream), stream)


async def vertex(url, is_async, stream):
    return await gemini(url, is_async, stream, vertexai=True)


async def groq_chat(url, is_async, stream):
    import groq

    api = client_of(groq, "Groq", is_async, base_url=url, api_key=KEY).chat.completions
    return await everything(api.create(**CHAT, stream=stream), stream)


def mistral_client(url):
    import httpx2
    from mistralai.client import Mistral

    clients = {"client": httpx2.Client(verify=NO_TRUST), "async_client": httpx2.AsyncClient(verify=NO_TRUST)}
    return Mistral(server_url=url, api_key=KEY, **clients)


async def mistral(url, is_async, stream):
    sdk = mistral_client(url)
    method = ("stream" if stream else "complete") + ("_async" if is_async else "")
    return await everything(getattr(sdk.chat, method)(**CHAT), stream)


async def ollama_chat(url, is_async, stream):
    return await everything(ollama_client(url, is_async).chat(**CHAT, stream=stream), stream)


async def cohere_chat(url, is_async, stream):
    import cohere
    import httpx

    sdk, http = (cohere.AsyncClientV2, httpx.AsyncClient) if is_async else (cohere.ClientV2, httpx.Client)
    client = sdk(KEY, base_url=url, httpx_client=http(verify=NO_TRUST))
    return await everything((client.chat_stream if stream else client.chat)(**CHAT), stream)


@asynccontextmanager
async def bedrock(url, is_async):
    if not is_async:
        yield bedrock_client(url)
        return
    from aiobotocore.config import AioConfig
    from aiobotocore.session import get_session

    async with get_session().create_client(**bedrock_settings(url, AioConfig)) as client:
        yield client


async def bedrock_converse(url, is_async, stream):
    async with bedrock(url, is_async) as client:
        reply = await done(
            (client.converse_stream if stream else client.converse)(
                modelId="m",
                messages=[{"role": "user", "content": [{"text": "Weather?"}]}],
                toolConfig={"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]},
            )
        )
        return await items(reply["stream"]) if stream else [reply["output"], reply["usage"]]


async def bedrock_invoke(url, is_async, stream):
    asked = json.dumps({"anthropic_version": "bedrock-2023-05-31", **CLAUDE})
    async with bedrock(url, is_async) as client:
        invoke = client.invoke_model_with_response_stream if stream else client.invoke_model
        body = (await done(invoke(modelId="m", body=asked)))["body"]
        return await items(body) if stream else json.loads(await done(body.read()))
