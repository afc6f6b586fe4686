"""Scrubs percent-encoded text: a URL, or a form."""

import os
import re
from collections.abc import Callable
from urllib.parse import quote, unquote, unquote_plus

from spanreel_instrumentation import secret_names
from spanreel_instrumentation.framing import apply_edits
from spanreel_instrumentation.scrubbing import Scrubber
from spanreel_instrumentation.secrets import PLACEHOLDER, REDACTED, SECRET_PREFIX
from spanreel_instrumentation.splice import text_edits

_USERINFO = re.compile(r"(?<=://)[^/?#]+(?=@)")
_PARAMETER = re.compile(r"(?<![^?&#])([^?&#=]++)=([^&#]+)")
_TOKEN_LIKE = re.compile(r"(?=.*[\dA-Z])[\w=-]{16,}")


class UrlScrubber:
    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber

    def url(self, url: str) -> str:
        if "@" in url and (userinfo := _USERINFO.search(url)):
            self._scrubber.learn(unquote(userinfo[0].rpartition(":")[2]))
            url = apply_edits(url, [(*userinfo.span(), REDACTED)])
        if "=" in url:
            url = _PARAMETER.sub(self._remembered_parameter, url)
        if "%" in url:
            url = re.sub(r"[^/?&=#]+", lambda part: self._quoted(part[0], unquote), url)
        return self._scrubber.text(url)

    def _quoted(self, quoted: str, decode: Callable[[str], str]) -> str:
        """Scrubs percent-encoded text, and keeps its spelling if it is clean."""
        text = decode(quoted)
        scrubbed = self._scrubber.text(text)
        return quoted if scrubbed == text else quote(scrubbed, safe="", errors="replace")

    def _remembered_parameter(self, parameter: re.Match[str]) -> str:
        """Should a reply's link repeat it, replay puts it back as it is spelled here."""
        clean = self._query_parameter(parameter)
        if clean != parameter[0] and PLACEHOLDER.search(clean) and SECRET_PREFIX not in clean:
            self._scrubber.remember(clean, parameter[0])
        return clean

    def _query_parameter(self, parameter: re.Match[str]) -> str:
        """What may also pick a record, as `key=alpha` may, has to stay distinct from other values."""
        name, value = unquote_plus(parameter[1]), unquote(parameter[2])
        is_credential = secret_names.is_credential_name(name)
        if value.startswith(REDACTED):  # a replayed reply may have handed it out
            was_removed = value.startswith(SECRET_PREFIX) and (is_credential or name == "key")
            return f"{parameter[1]}={REDACTED}" if was_removed else parameter[0]
        is_data = secret_names.may_be_data(name, value)
        if not is_data and (
            is_credential or (secret_names.is_key_name(name) and _TOKEN_LIKE.fullmatch(value))
        ):
            if not secret_names.is_per_request(name):
                self._scrubber.learn(value)
            if is_credential or name == "key" or value in os.environ.values():
                return f"{parameter[1]}={REDACTED}"
        elif not (is_data or name == "key" or self._scrubber.names_parameter(name)):
            return f"{parameter[1]}={self._quoted(parameter[2], unquote_plus)}"
        if "+" in parameter[2]:  # so that replay can put it back where a reply has it with spaces
            self._scrubber.placeholder("field", unquote_plus(parameter[2]))
        return f"{parameter[1]}={self._scrubber.placeholder('field', value)}"

    def form(self, form: str) -> str:
        def field(parameter: re.Match[str]) -> str:
            name, value = unquote_plus(parameter[1]), unquote_plus(parameter[2])
            if secret_names.may_be_data(name, value):
                return f"{parameter[1]}={self._scrubber.placeholder('field', value)}"
            if secret_names.is_credential_name(name) or (name == "code" and "grant_type=" in form):
                name = "access_token"
            nesting = re.findall(r"[^][]+", name) if self._scrubber.names_parameter(name) else ()
            edits = text_edits(value, self._scrubber.find_in_http_body, (*nesting, name))
            if not edits:
                return parameter[0]
            return f"{parameter[1]}={quote(apply_edits(value, edits), safe='', errors='replace')}"

        return _PARAMETER.sub(field, form)
