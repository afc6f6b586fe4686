"""Scrubs an HTTP exchange: its URL, headers and bodies."""

import base64
import re
from collections import deque
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter

from spanreel_instrumentation import secret_names
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.field_roles import may_hold_credential_field
from spanreel_instrumentation.framing import apply_edits, form_parts, is_line_stream, rechunk
from spanreel_instrumentation.scrubbing import Scrubber
from spanreel_instrumentation.secrets import (
    REDACTED,
    SECRET_PLACEHOLDER,
)
from spanreel_instrumentation.splice import Finder, searchable, splice, text_edits, under, with_chunks
from spanreel_instrumentation.urls import UrlScrubber

_LLM_PATH = re.compile(
    r"(?:/(?:chat|completions|messages|responses|embed(?:dings)?|generate|count_tokens|converse|invoke)(?:-[a-z-]+)?"
    r"|/v1\w*(?:/projects/[^?]+)?/interactions|:\w*(?:Content|Predict|Tokens))/?(?:\?|$)"
)
_VAULT_PATH = re.compile(r"[^?]*/(?:(?:client_)?secrets|credentials)(?:[/?]|$)")
_SESSION_COOKIE = re.compile(r"(?i)(?:sess|sid|token|auth|jwt)[\w-]{0,20}=([^;\s]+)")
_FILE_NAME = re.compile(rb'; filename="([^"\r\n]*)"')
_KEYS_VERSION = re.compile(r"(?<=key)-?v?\d$")
_URL_HEADERS = frozenset({"location", "content-location", "referer", "operation-location"})
_value = itemgetter(1)


class ExchangeScrubber:
    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber, self._keys = scrubber, scrubber.keys
        self.urls = UrlScrubber(scrubber)
        self._last_head: tuple[object, str, dict[str, str]] = None, "", {}
        self.in_headers: deque[str] = deque(maxlen=64)
        """The latest values of headers that can only be credentials. It is never stored."""
        self.records_keys: deque[str] = deque(maxlen=64)
        """Those of headers such as `x-partition-key`, which are scrubbed as credentials but are data."""

    def request(self, request: Request) -> Request:
        return self._with_clean_body(self._with_clean_head(request), request.url)

    def exchange(self, request: Request, response: Response) -> tuple[Request, Response]:
        clean, headers, failure = self._with_clean_head(request), response.headers, response.failure
        by_name = dict(headers)
        if named := named_headers(tuple(by_name), self._keys):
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
        chunks = self.body(response.chunks, request.url, by_name.get("content-type", ""), is_reply=True)
        scrubbed = replace(response, headers=headers, failure=failure)
        return clean, with_chunks(scrubbed, chunks)

    def _is_plainly_clean(self, request: Request, header_values: str, response: Response) -> bool:
        """One look at the usual exchange, of two JSON objects, takes half as long as one at each part."""
        asked, reply = request.body, response.body
        if asked[:1] != b"{" or reply[:1] != b"{" or is_line_stream(asked) or is_line_stream(reply):
            return False
        whole = b"\n".join((asked, reply, header_values.encode(errors="replace")))
        return not self._may_change(whole, llm=True)

    def _may_change(self, data: bytes, *, llm: bool) -> bool:
        return may_hold_credential_field(data, llm=llm) or self._scrubber.may_change(data)

    def _with_clean_body(self, request: Request, url: str) -> Request:
        headers = request.headers
        [body] = self.body([request.body], url, headers.get("content-type", ""), is_reply=False)
        if body is not request.body and "content-length" in headers:
            headers["content-length"] = str(len(body))
        return Request(request.method, request.url, headers, body)

    def _with_clean_head(self, request: Request) -> Request:
        """The URL and headers are mostly those of the call before, but for the length."""
        self._scrubber.refresh()
        headers = request.headers.copy()
        headers.pop("content-length", None)
        last, url, changed = self._last_head
        if last != (request.url, headers, self._scrubber.credentials):
            named = named_headers(tuple(headers), self._keys)
            changed = {name: self.header(name, headers[name]) for name in named}
            changed |= {
                n: self._json_header(v) for n, v in headers.items() if v[:1] == "{" and n not in named
            }
            url = self.urls.url(request.url)
            if self._scrubber.may_change_text("\n".join((clean := headers | changed).values())):
                changed = {name: self._scrubber.text(value) for name, value in clean.items()}
            self._last_head = (request.url, headers, self._scrubber.credentials), url, changed
        return Request(request.method, url, request.headers | changed, request.body)

    def header(self, name: str, value: str) -> str:
        if name in _URL_HEADERS and name not in self._keys:
            return self.urls.url(value)
        for credential in _credentials_in(name, value):
            self._scrubber.learn(credential)
            is_new = credential in self._scrubber.credentials and credential not in self.in_headers
            if is_new and _is_for_credentials_alone(name):
                self.in_headers.append(credential)
            elif is_new and secret_names.is_a_records_key(name) and credential not in self.records_keys:
                self.records_keys.append(credential)
        if name == "set-cookie":
            cookie, semicolon, attributes = value.partition(";")
            return f"{cookie[: cookie.find('=') + 1]}{REDACTED}{semicolon}{attributes}"
        return REDACTED

    def _json_header(self, value: str) -> str:
        """A gateway's settings, which may hold the keys of the providers behind it."""
        return apply_edits(value, text_edits(value, self._scrubber.find_in_http_body))

    def _reply_header(self, name: str, value: str) -> str:
        """A token keeps its placeholder, as it may be sent on in a body, like a CSRF cookie's in a form."""
        clean = self.header(name, value)
        for credential in () if name in self._keys else _credentials_in(name, value)[:1]:
            if SECRET_PLACEHOLDER.fullmatch(token := self._scrubber.text(credential)):
                return re.sub(f"^([^=]*=)?{REDACTED}(?=;|$)", rf"\g<1>{token}", clean)
        return clean

    def body(self, chunks: list[bytes], url: str, content_type: str, *, is_reply: bool) -> list[bytes]:
        scrubber, body, llm = self._scrubber, b"".join(chunks), _is_llm_url(url)
        if "x-www-form-urlencoded" in content_type and body[:1] not in b"[{":
            form = self._scrubber.text(self.urls.form(body.decode(errors="surrogateescape")))
            scrubbed = form.encode(errors="surrogateescape")
            return chunks if scrubbed == body else rechunk(chunks, body, [(0, len(body), scrubbed)])
        find: Finder = scrubber.find_in_llm_body if llm else scrubber.find_in_http_body
        if not llm and _VAULT_PATH.match(url):
            find = scrubber.find_in_vault_body
        elif not any(self._may_change(each, llm=llm) for each in searchable(body)):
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
                find = under(name, find)
            [scrubbed] = splice([part.document], find, deltas=False)
            if scrubbed is not part.document:
                edits.append((part.start, part.end, scrubbed))
        return rechunk(chunks, body, edits) if edits else chunks


@lru_cache(maxsize=256)
def _is_llm_url(url: str) -> bool:
    return bool(_LLM_PATH.search(url))


@lru_cache(maxsize=256)
def named_headers(names: tuple[str, ...], keys: frozenset[str]) -> frozenset[str]:
    """Those that are scrubbed for their name."""
    tests = (secret_names.is_credential_name, secret_names.is_key_name, secret_names.is_account_header)
    listed = keys | _URL_HEADERS | {"cookie", "set-cookie"}
    return frozenset(
        name
        for name in names
        if name.lower() in listed or any(test(_KEYS_VERSION.sub("", name)) for test in tests)
    )


def _is_for_credentials_alone(header: str) -> bool:
    """A partition's key is data too, and a CSRF token is looked for in a page by its shape."""
    is_named_so = secret_names.is_credential_name(_KEYS_VERSION.sub("", header))
    return header == "cookie" or (is_named_so and "srf" not in header)


@lru_cache(maxsize=64)
def _credentials_in(name: str, value: str) -> list[str]:
    if name.endswith("cookie"):
        return _SESSION_COOKIE.findall(value)
    if secret_names.is_account_header(name) or secret_names.is_per_request(name):
        return []
    scheme, _, credential = value.strip().partition(" ")
    if scheme.startswith("AWS4-"):
        return re.findall(r"Credential=(\w+)", credential)
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(credential).decode().partition(":")
            return [credential, password or user]
    return [credential.strip() if credential and scheme.isalpha() else value.strip()]
