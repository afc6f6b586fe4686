"""Takes secrets and personal data out of exchanges, tool values and spans."""

import base64
import json
import re
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import payloads, secrets
from spanreel_instrumentation.aliases import aliases_of, with_aliases
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.field_roles import may_hold_credential_field
from spanreel_instrumentation.framing import apply_edits, form_parts, is_line_stream, rechunk
from spanreel_instrumentation.scrubbing import Scrubber
from spanreel_instrumentation.secrets import (
    PLACEHOLDER,
    REDACTED,
    SECRET_PLACEHOLDER,
    count_placeholders,
    suspects,
)
from spanreel_instrumentation.span import Attributes, Span, payload_digest
from spanreel_instrumentation.splice import Finder, searchable, splice, text_edits, with_chunks
from spanreel_instrumentation.urls import UrlScrubber

__all__ = ["PLACEHOLDER", "SECRET_PLACEHOLDER", "Redactor", "count_placeholders", "suspects"]

_LLM_PATH = re.compile(
    r"(?:/(?:chat|completions|messages|responses|embed(?:dings)?|generate|count_tokens|converse|invoke)(?:-[a-z-]+)?"
    r"|/v1\w*(?:/projects/[^?]+)?/interactions|:\w*(?:Content|Predict|Tokens))/?(?:\?|$)"
)
_VAULT_PATH = re.compile(r"[^?]*/(?:(?:client_)?secrets|credentials)(?:[/?]|$)")
_SESSION_COOKIE = re.compile(r"(?i)(?:sess|sid|token|auth|jwt)[\w-]{0,20}=([^;\s]+)")
_FILE_NAME = re.compile(rb'; filename="([^"\r\n]*)"')
_URL_HEADERS = frozenset({"location", "content-location", "referer", "operation-location"})
_HEADER_ATTRIBUTE = re.compile(r"(?:^|[._])headers?\.(.+)")
_QUOTED_HEADER = re.compile(r"""["']([\w-]+)["']: ?\[?["']((?>[^"'\\]|\\.)*+)""")
_CREDENTIAL_HINT = re.compile(
    r"""["'](?:auth(?:oriz|entic|Conf|_conf)|api_?[kK]|aws_se|azure_ad|env|\w*headers["'])"""
)
_HEADER_LINE = re.compile(r"^([\w-]+): (.*)", re.M)
_EXCHANGE = frozenset(
    {attr.URL, attr.REQUEST_HEADERS, attr.REQUEST_BODY, attr.RESPONSE_HEADERS, attr.RESPONSE_BODY}
)
_MESSAGES = (attr.INPUT_MESSAGES, attr.OUTPUT_MESSAGES, attr.SYSTEM_INSTRUCTIONS)
_URL_ENDINGS = ("url", "url.full", "url.query", "uri", "http.target", "api_base", "endpoint")
_NOT_CONTENT = frozenset(
    {attr.DIGEST, attr.RUN_DIGEST, attr.PARENT_DIGEST, attr.REQUEST_HASH, attr.RUN_ID, attr.SCOPE_SPAN_ID}
    | {attr.COVERED_BY, attr.CATEGORY, attr.DIALECT, attr.CHUNK_SIZES, attr.CHUNK_TIMES}
)
_value = itemgetter(1)


class Redactor:
    """`patterns` are regexes, "email" or "card". `keys` name headers, parameters and fields."""

    def __init__(self, patterns: Sequence[str] = (), keys: Sequence[str] = ()) -> None:
        self._scrubber = Scrubber(patterns, keys)
        self._urls = UrlScrubber(self._scrubber)
        self.patterns, self.keys = frozenset(patterns), self._scrubber.keys
        self._last_head: tuple[object, str, dict[str, str]] = None, "", {}
        self.in_headers: deque[str] = deque(maxlen=64)
        """The latest values of headers that can only be credentials. It is never stored."""

    def learn(self, credential: str) -> None:
        self._scrubber.learn(credential)

    def teach(self, pupil: "Redactor") -> None:
        self._scrubber.teach(pupil._scrubber)

    def learn_secrets(self, originals: Mapping[str, str]) -> None:
        """Those among another redactor's."""
        for placeholder, value in originals.items():
            if SECRET_PLACEHOLDER.fullmatch(placeholder):
                self.learn(value)

    @property
    def originals(self) -> Mapping[str, str]:
        """The value behind each of the latest placeholders. It is never stored."""
        return self._scrubber.originals

    def known_values(self) -> dict[str, str]:
        """`originals`, and the credentials that this run holds but may not have sent."""
        self._scrubber.refresh()
        held = {secrets.placeholder("secret", value): value for value in self._scrubber.credentials}
        return held | self._scrubber.originals

    def request(self, request: Request) -> Request:
        return self._with_clean_body(self._with_clean_head(request), request.url)

    def exchange(self, request: Request, response: Response) -> tuple[Request, Response]:
        clean, headers, failure = self._with_clean_head(request), response.headers, response.failure
        by_name = dict(headers)
        if named := _named_headers(tuple(by_name), self.keys):
            headers = [
                (name, self._reply_header(name, value) if name in named else value) for name, value in headers
            ]
            timed = response.chunks, response.chunk_times_ms
            response = Response(response.status, headers, *timed, failure, response.reason)
        if response.reason:
            response = replace(response, reason=self._scrubber.text(response.reason))
        values = "\n".join(map(_value, headers))
        if not failure and _is_llm_url(request.url) and self._is_plainly_clean(request, values, response):
            return clean, response
        clean = self._with_clean_body(clean, request.url)
        if self._scrubber.may_change_text(values):
            headers = [(name, self._scrubber.text(value)) for name, value in headers]
        if failure:
            failure = replace(failure, message=self._scrubber.text(failure.message))
        chunks = self._body(response.chunks, request.url, by_name.get("content-type", ""), is_reply=True)
        scrubbed = replace(response, headers=headers, failure=failure)
        return clean, with_chunks(scrubbed, chunks)

    def _is_plainly_clean(self, request: Request, header_values: str, response: Response) -> bool:
        """One look at the usual exchange, of two JSON objects, takes half as long as one at each part."""
        asked, reply = request.body, response.body
        if asked[:1] != b"{" or reply[:1] != b"{" or is_line_stream(asked) or is_line_stream(reply):
            return False
        whole = b"\n".join((asked, reply, header_values.encode(errors="replace")))
        return not (self._scrubber.may_change(whole) or may_hold_credential_field(whole, llm=True))

    def _with_clean_body(self, request: Request, url: str) -> Request:
        headers = request.headers
        [body] = self._body([request.body], url, headers.get("content-type", ""), is_reply=False)
        if body is not request.body and "content-length" in headers:
            headers["content-length"] = str(len(body))
        return Request(request.method, request.url, headers, body)

    def text(self, text: str) -> str:
        self._scrubber.refresh()
        return self._scrubber.text(text)

    def json_text(self, text: str) -> str:
        self._scrubber.refresh()
        return self._json(text)

    def attributes(self, attributes: Attributes) -> Attributes:
        self._scrubber.refresh()
        return self._attributes(attributes)

    def span(self, span: Span) -> Span:
        """Scrubs a span from any source. Returns the same span if it holds nothing to scrub."""
        self._scrubber.refresh()
        attributes = span.attributes
        if attr.REQUEST_HEADERS in attributes and attr.URL in attributes and attr.HTTP_METHOD in attributes:
            attributes = self._attributes(self._stored_exchange(attributes), skip=_EXCHANGE)
        else:
            attributes = self._attributes(attributes)
        if attr.ALIASES in attributes:
            attributes = with_aliases(attributes, aliases_of(attributes))
        if attributes != span.attributes and attributes.get(attr.DIGEST) == payload_digest(span.attributes):
            attributes[attr.DIGEST] = payload_digest(attributes)
        scrubbed: dict[str, Any] = {
            "name": self._scrubber.text(span.name),
            "attributes": attributes,
            "status_message": span.status_message and self._scrubber.text(span.status_message),
            "events": list(map(self._annotation, span.events)),
            "links": list(map(self._annotation, span.links)),
            "resource": self._attributes(span.resource),
        }
        is_clean = list(scrubbed.values()) == [getattr(span, name) for name in scrubbed]
        return span if is_clean else replace(span, **scrubbed)

    def by_name(self, attributes: Attributes, names: tuple[str, ...], requests: list[str]) -> Attributes:
        """Scrubs the headers and credentials among `names`, and those in `requests` to a model."""
        found = {name: self._attribute(name, attributes[name]) for name in _credential_attributes(names)}
        for name in requests:
            if isinstance(text := attributes[name], str) and _CREDENTIAL_HINT.search(text):
                find = self._scrubber.find_in_sdk_arguments
                is_tools = name.endswith(("json_schema", attr.TOOL_DEFINITIONS))
                found[name] = apply_edits(text, text_edits(text, _under("tools", find) if is_tools else find))
        return found

    def _json(self, text: str) -> str:
        """The brackets make a lone string or number a document."""
        return self._scrubber.text(f"[{text}]")[1:-1] if self._scrubber.may_change_text(text) else text

    def _with_clean_head(self, request: Request) -> Request:
        """The URL and headers are mostly those of the call before, but for the length."""
        self._scrubber.refresh()
        headers = request.headers.copy()
        headers.pop("content-length", None)
        last, url, changed = self._last_head
        if last != (request.url, headers, self._scrubber.credentials):
            named = _named_headers(tuple(headers), self.keys)
            changed = {name: self._header(name, headers[name]) for name in named}
            changed |= {
                n: self._json_header(v) for n, v in headers.items() if v[:1] == "{" and n not in named
            }
            url = self._urls.url(request.url)
            if self._scrubber.may_change_text("\n".join((clean := headers | changed).values())):
                changed = {name: self._scrubber.text(value) for name, value in clean.items()}
            self._last_head = (request.url, headers, self._scrubber.credentials), url, changed
        return Request(request.method, url, request.headers | changed, request.body)

    def _header(self, name: str, value: str) -> str:
        if name in _URL_HEADERS and name not in self.keys:
            return self._urls.url(value)
        for credential in _credentials_in(name, value):
            self.learn(credential)
            is_new = credential in self._scrubber.credentials and credential not in self.in_headers
            if is_new and _is_for_credentials_alone(name):
                self.in_headers.append(credential)
        if name == "set-cookie":
            cookie, semicolon, attributes = value.partition(";")
            return f"{cookie[: cookie.find('=') + 1]}{REDACTED}{semicolon}{attributes}"
        return REDACTED

    def _json_header(self, value: str) -> str:
        """A gateway's settings, which may hold the keys of the providers behind it."""
        return apply_edits(value, text_edits(value, self._scrubber.find_in_http_body))

    def _reply_header(self, name: str, value: str) -> str:
        """A token keeps its placeholder, as it may be sent on in a body, like a CSRF cookie's in a form."""
        clean = self._header(name, value)
        for credential in () if name in self.keys else _credentials_in(name, value)[:1]:
            if SECRET_PLACEHOLDER.fullmatch(token := self._scrubber.text(credential)):
                return re.sub(f"^([^=]*=)?{REDACTED}(?=;|$)", rf"\g<1>{token}", clean)
        return clean

    def _body(self, chunks: list[bytes], url: str, content_type: str, *, is_reply: bool) -> list[bytes]:
        scrubber, body, llm = self._scrubber, b"".join(chunks), _is_llm_url(url)
        if "x-www-form-urlencoded" in content_type and body[:1] not in b"[{":
            form = self._scrubber.text(self._urls.form(body.decode(errors="surrogateescape")))
            scrubbed = form.encode(errors="surrogateescape")
            return chunks if scrubbed == body else rechunk(chunks, body, [(0, len(body), scrubbed)])
        find: Finder = scrubber.find_in_llm_body if llm else scrubber.find_in_http_body
        may_change = may_hold_credential_field(body, llm=llm)
        if not llm and _VAULT_PATH.match(url):
            find, may_change = scrubber.find_in_vault_body, True
        if not (may_change or any(map(scrubber.may_change, searchable(body)))):
            return chunks
        if content_type.startswith("multipart/") and body.startswith(b"--"):
            return self._multipart(chunks, body)
        known, deltas = scrubber.credentials, is_reply and (llm or not body.startswith(b"{"))
        chunks = splice(chunks, find, deltas=None if deltas and not llm else deltas)
        # A field may have revealed a credential that stands earlier, and records may be deltas after all.
        if scrubber.credentials is not known or (is_reply and not deltas):
            chunks = splice(chunks, scrubber.find_credentials)
        return chunks

    def _multipart(self, chunks: list[bytes], body: bytes) -> list[bytes]:
        edits, head_start = [], 0
        for name, part in form_parts(body):
            for file in _FILE_NAME.finditer(body, head_start, part.start):
                clean = self._scrubber.text(file[1].decode(errors="surrogateescape"))
                if (file_name := clean.encode(errors="surrogateescape")) != file[1]:
                    edits.append((*file.span(1), file_name))
            head_start = part.end
            find: Finder = self._scrubber.find_in_http_body
            if b"\0" not in part.document:
                find = _under(name, find)
            [scrubbed] = splice([part.document], find, deltas=False)
            if scrubbed is not part.document:
                edits.append((part.start, part.end, scrubbed))
        return rechunk(chunks, body, edits) if edits else chunks

    def _stored_exchange(self, attributes: Attributes) -> Attributes:
        stored = payloads.request_of(attributes), payloads.response_of(attributes)
        scrubbed = self.exchange(*stored)
        if scrubbed == stored:
            return attributes
        before, after = payloads.exchange_attributes(*stored), payloads.exchange_attributes(*scrubbed)
        kept = {name: value for name, value in attributes.items() if name in after or name not in before}
        if count := count_placeholders(after[attr.REQUEST_BODY] + after.get(attr.RESPONSE_BODY, "")):
            kept[attr.REDACTIONS] = count  # replay restores values only where this is set
        return kept | {name: value for name, value in after.items() if value != before.get(name)}

    def _annotation(self, annotation: dict[str, Any]) -> dict[str, Any]:
        """An event or a link."""
        content = {name: value for name, value in annotation.items() if name in ("name", "attributes")}
        return annotation | self._attributes(content)

    def _attributes(self, attributes: Attributes, skip: Collection[str] = ()) -> Attributes:
        if not (skip or self._may_change_any(attributes)):
            return dict(attributes)
        # Credentials go first, so that their values are known when the other attributes are read.
        order = sorted(attributes, key=lambda name: _secret_attribute(name, self.keys) is None)
        scrubbed = dict(attributes)
        for name in order:
            if name not in skip and name not in _NOT_CONTENT:
                scrubbed[name] = self._attribute(name, attributes[name])
        return scrubbed

    def _may_change_any(self, attributes: Attributes) -> bool:
        """One look at all the text, which mostly saves looking at each value."""
        if _has_telling_name(tuple(attributes), self.keys):
            return True
        texts: list[str] = []
        for name, value in attributes.items():
            if isinstance(value, str):
                texts += [value] * (name not in _NOT_CONTENT)
            elif isinstance(value, list) and all(isinstance(item, str) for item in value):
                texts += value
            elif not isinstance(value, int | float):
                return True
        return self._scrubber.may_change_text("\n".join(texts))

    def _attribute(self, name: str, value: Any) -> Any:
        if isinstance(value, dict):
            prefix = "headers." if name.endswith("headers") else ""
            inner = self._attributes({f"{prefix}{key}": item for key, item in value.items()})
            return dict(zip(value, inner.values(), strict=True))
        if isinstance(value, list | tuple):
            return type(value)(self._attribute(name, item) for item in value)
        if isinstance(value, bytes):
            return self._body([value], "", "", is_reply=True)[0]
        header = _secret_attribute(name, self.keys)
        if header == "" and value not in (None, "") and not str(value).startswith(REDACTED):
            return self._scrubber.placeholder("field", str(value))
        if not isinstance(value, str):
            return value
        if header:
            return self._header(header, value)
        if name.endswith("headers"):
            return self._header_text(value)
        if name.endswith(_URL_ENDINGS):
            return self._urls.url(value)
        if name in (attr.TOOL_ARGUMENTS, attr.TOOL_RESULT) and self._scrubber.may_change_text(value):
            with suppress(ValueError):
                json.loads(value)
                return self._json(value)
        if name == attr.TOOL_DEFINITIONS or name.endswith(("json_schema", ".parameters")):
            return self._scrubber.text(value, _under("tools", self._scrubber.find_in_llm_body))
        return self._scrubber.text(value, self._scrubber.find_in_llm_body if name in _MESSAGES else None)

    def _header_text(self, text: str) -> str:
        """Headers as other tools store them: JSON, a Python dict's repr, or `name: value` lines."""

        def scrubbed(header: re.Match[str]) -> str:
            name, value = header.groups()
            return header[0].removesuffix(value) + str(self._attribute(f"headers.{name}", value))

        return self._scrubber.text(
            (_QUOTED_HEADER if text.startswith(("{", "[")) else _HEADER_LINE).sub(scrubbed, text)
        )


def _under(name: str, find: Finder) -> Finder:
    """Treats a whole document as the value of a field."""
    return lambda text, path: find(text, (name, *path))


@lru_cache(maxsize=256)
def _is_llm_url(url: str) -> bool:
    return bool(_LLM_PATH.search(url))


@lru_cache(maxsize=256)
def _named_headers(names: tuple[str, ...], keys: frozenset[str]) -> frozenset[str]:
    """Those that are scrubbed for their name."""
    tests = (secrets.is_credential_name, secrets.is_key_name, secrets.is_account_header)
    listed = keys | _URL_HEADERS | {"cookie", "set-cookie"}
    return frozenset(name for name in names if name.lower() in listed or any(test(name) for test in tests))


def _is_for_credentials_alone(header: str) -> bool:
    """A partition's key is data too, and a CSRF token is looked for in a page by its shape."""
    return header == "cookie" or (secrets.is_credential_name(header) and "srf" not in header)


@lru_cache(maxsize=256)
def _has_telling_name(names: tuple[str, ...], keys: frozenset[str]) -> bool:
    endings = ("headers", *_URL_ENDINGS)
    return any(name.endswith(endings) or _secret_attribute(name, keys) is not None for name in names)


@lru_cache(maxsize=256)
def _credential_attributes(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.endswith("headers") or _secret_attribute(name, frozenset())]


@lru_cache(maxsize=2048)
def _secret_attribute(name: str, keys: frozenset[str]) -> str | None:
    """The header or credential that an attribute holds, "" if one of `keys` names it, and otherwise None."""
    if header := _HEADER_ATTRIBUTE.search(name):
        spelled = header[1].lower().replace("_", "-")
        return spelled if _named_headers((spelled,), keys) else None
    field = name.rpartition(".")[2]
    if secrets.is_credential_field(field):
        return field
    own = name.startswith(("gen_ai.", "spanreel.", "service.", "error."))
    return "" if name.lower() in keys or (field.lower() in keys and not own) else None


@lru_cache(maxsize=64)
def _credentials_in(name: str, value: str) -> list[str]:
    if name.endswith("cookie"):
        return _SESSION_COOKIE.findall(value)
    if secrets.is_account_header(name) or secrets.is_per_request(name):
        return []
    scheme, _, credential = value.strip().partition(" ")
    if scheme.startswith("AWS4-"):
        return re.findall(r"Credential=(\w+)", credential)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(credential).decode().partition(":")
            return [credential, password or user]
    return [credential.strip() if credential and scheme.isalpha() else value.strip()]
