"""What makes two requests the same, whatever their spelling."""

import json
from functools import lru_cache
from urllib.parse import parse_qs, unquote, urlsplit

from spanreel_instrumentation.dialects.base import Dialect
from spanreel_instrumentation.exchange import Request
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.span import json_writer, sha256_hex

Route = tuple[str, ...]
"""The part of a call that is not its content. It starts with the category."""

canonical_text = json_writer(sort_keys=True)
AGENTS_SDK_KEY = "agents-sdk:"


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


parse_json = json.JSONDecoder(parse_float=_number).decode
"""Reads 1.0 as 1."""


@lru_cache(maxsize=1024)
def llm_route(dialect: Dialect, url: str) -> Route:
    return "llm", dialect.name, dialect.model_in_url(url) or "", dialect.framing_in_url(url)


def route_of(request: Request, dialect: Dialect | None) -> Route:
    return llm_route(dialect, request.url) if dialect else ("http", request.method)


def http_form(request: Request, to_provider: bool) -> Json:
    """Plain HTTP is its URL and body. A provider may move to another base URL, as for its LLM calls."""
    url = urlsplit(request.url)
    query = parse_qs(url.query, keep_blank_values=True, errors="backslashreplace")
    if to_provider:
        query.pop("api-version", None)
    host = url.netloc.rpartition("@")[2].removesuffix(":443" if url.scheme == "https" else ":80")
    origin = "" if to_provider else f"{url.scheme}://{host}"
    return {"url": origin + (url.path or "/"), "query": query, "body": body_form(request)}


def body_form(request: Request) -> Json:
    content_type = request.headers.get("content-type", "")
    if content_type.startswith("multipart/") and (parts := _multipart_form(content_type, request.body)):
        return parts
    try:
        return parse_json(request.body.decode())
    except (ValueError, RecursionError):
        text = _text_or_hash(request.body)
    is_form = content_type.startswith("application/x-www-form-urlencoded") and "=" in text
    return parse_qs(text, keep_blank_values=True, errors="backslashreplace") if is_form else text


def _multipart_form(content_type: str, body: bytes) -> Json:
    """By its parts, since the boundary is random."""
    from email import policy
    from email.parser import BytesParser

    message = BytesParser(policy=policy.HTTP).parsebytes(
        f"content-type: {content_type}\r\n\r\n".encode() + body
    )
    return [
        {
            "disposition": unquote(str(part.get("content-disposition", ""))),
            "content": _text_or_hash(
                content if isinstance(content := part.get_payload(decode=True), bytes) else b""
            ),
        }
        for part in message.walk()
        if not part.is_multipart()
    ]


def _text_or_hash(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return f"{len(content)} bytes, sha256 {sha256_hex(content)}"


def without_generated_cache_key(fields: Json) -> Json:
    """The OpenAI Agents SDK makes a random one for each run. It only picks the server."""
    if isinstance(fields, dict) and str(fields.get("prompt_cache_key", "")).startswith(AGENTS_SDK_KEY):
        return {name: value for name, value in fields.items() if name != "prompt_cache_key"}
    return fields


def request_hash(route: Route, form: Json) -> str:
    text = " ".join(route) + canonical_text(without_generated_cache_key(form))
    return "v1:" + sha256_hex(text.encode("utf-8", "surrogatepass"))[:32]
