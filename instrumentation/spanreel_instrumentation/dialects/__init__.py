"""Wire APIs as pure functions to and from the neutral model, and the look-up from a request to its API."""

import re
from functools import lru_cache
from urllib.parse import unquote

from spanreel_instrumentation.dialects import embeddings
from spanreel_instrumentation.dialects.anthropic import Anthropic, BedrockAnthropic
from spanreel_instrumentation.dialects.base import Dialect, ErrorKind, WritingDialect
from spanreel_instrumentation.dialects.bedrock_converse import BedrockConverse
from spanreel_instrumentation.dialects.cohere import Cohere
from spanreel_instrumentation.dialects.gemini import Gemini
from spanreel_instrumentation.dialects.gemini_interactions import GeminiInteractions
from spanreel_instrumentation.dialects.ollama import OllamaChat, OllamaGenerate
from spanreel_instrumentation.dialects.openai_chat import OpenAIChat, OpenAICompletions
from spanreel_instrumentation.dialects.openai_responses import OpenAIResponses

__all__ = ["DIALECTS", "Dialect", "ErrorKind", "WritingDialect", "find_dialect", "is_model_url"]

DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect
    for dialect in (
        OpenAIChat(),
        OpenAIResponses(),
        OpenAICompletions(),
        Anthropic(),
        Gemini(),
        GeminiInteractions(),
        OllamaChat(),
        OllamaGenerate(),
        Cohere(),
        BedrockConverse(),
        BedrockAnthropic(),
        embeddings.OllamaEmbeddings(),
        embeddings.OpenAIEmbeddings(),
        embeddings.GeminiEmbeddings(),
        embeddings.CohereEmbeddings(),
        embeddings.BedrockEmbeddings(),
    )
}


def find_dialect(method: str, url: str, body: bytes) -> Dialect | None:
    """The path picks the dialect, and the body's keys confirm it: any service may have an `/api/chat`."""
    if method == "POST":
        for dialect, keys in _candidates(url):
            if -1 not in map(body.find, keys):  # quicker than `in`, which first tries to read a number
                return dialect
    return None


def is_model_url(url: str) -> bool:
    return bool(_candidates(url))


@lru_cache(maxsize=1024)
def _candidates(url: str) -> list[tuple[Dialect, list[bytes]]]:
    path = unquote(re.split("[?#]", url)[0]).rstrip("/")
    return [
        (dialect, [f'"{key}"'.encode() for key in shape.split()])
        for dialect in DIALECTS.values()
        if re.search(f"(?:{dialect.path})$", path)
        for shape in dialect.shapes
    ]
