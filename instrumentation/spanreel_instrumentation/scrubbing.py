"""Decides which parts of one value are replaced, given where in a document it stands."""

import base64
import re
import string
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from urllib.parse import quote, unquote, unquote_plus

from spanreel_instrumentation import environment, field_roles, private_keys, secrets
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.framing import apply_edits
from spanreel_instrumentation.locks import fork_safe_lock
from spanreel_instrumentation.records import named_fields
from spanreel_instrumentation.secrets import FIELD_PREFIX, PLACEHOLDER, REDACTED
from spanreel_instrumentation.splice import (
    IN_A_KEY,
    NAME,
    NUMBER,
    Edit,
    Finder,
    Path,
    apart_from,
    joined_edits,
    needle,
    text_edits,
)

_MAX_CREDENTIALS = 24
_MAX_ORIGINALS = 4096

_EMAIL_DOMAIN = re.compile(
    r"(?:@|%40)(?:[^\W_][\w\u2011-]{0,62}\.){1,8}"
    r"(?!(?:png|jpe?g|gif|webp|svg)\b)[A-Za-z]{2,24}(?![A-Za-z])"
)
# The second is for a name like josé. Scripts that put no space before an address are left out.
_EMAIL_USER_REVERSED = re.compile(r"[\w.%+'-]{0,63}\w|[\w\xc0-\u052f.%+'-]{0,63}[\w\xc0-\u052f]", re.A)
# A model that repeats a number often sets typographic hyphens or spaces in it.
_GAPS = " -\xa0\u2009\u202f\u2010\u2011\u2013"
_CARD = re.compile(
    r"(?<![\w-])(?<!\d\.)(?=[2-6])"
    r"(?:\d{14,19}|\d{4}([" + re.escape(_GAPS) + r"])(?:\d{6}\1\d{4,5}|\d{4}\1\d{4}\1\d{4}))(?!\w|[.-]\d)",
    re.A,
)
_IN_A_CARD = (string.digits + _GAPS + r"\uaAfF%+").encode()  # the last are those of an escaped gap
_DIGITS = bytes(ord("0" if byte in _IN_A_CARD else "x") for byte in range(256))
_BLOB_LENGTH = 80
_BASE64_ALPHABETS = [string.ascii_letters + string.digits + marks for marks in ("+/", "-_")]
_BASE64 = re.compile(r"[\w+/=-]+", re.A)
_SEALED_FIELD = re.compile(r"(?i)signature$|^encrypted|^redacted_?content")
_SCHEMA_PROSE = frozenset({"description", "default", "examples", "enum", "const"})
_PROTOCOL_FIELDS = frozenset({"type", "role", "model", "object", NAME})
# What `typed_values` needs to rebuild a tool's result, and which says nothing of its content.
_TYPE_FIELDS = frozenset(
    {"$type", "$factory", "$maxlen", "$declared", "$dtype", "$shape", "__pydantic_fields_set__"}
)
# In prose, there is no telling where a link ends.
_LINK = re.compile(r"""(?:\A|(?<=['"<]))(?:https?://|/)[^\s'"<>{}`\\]++(?=\Z|['">])""")
_QUERY_PARAMETER = re.compile(r"[?&]([^?&#=]++)=([^&#]+)")
_lock = fork_safe_lock()


class Scrubber:
    def __init__(self, patterns: Sequence[str], keys: Sequence[str]) -> None:
        self.keys = frozenset(key.lower() for key in keys)
        self.has_rules = bool(patterns or keys)
        """Whether the user has given any."""
        self.originals: dict[str, str] = {}
        self._email, self._card = "email" in patterns, "card" in patterns
        self._patterns = [_compiled(pattern) for pattern in patterns if pattern not in ("email", "card")]
        self._key_needles = [needle(key).lower() for key in keys]
        self._environment: tuple[object, ...] = ()
        self._in_environment: set[str] = set()
        self._learned: dict[str, None] = {}
        self._needles: set[bytes] = set()
        self._pupil: Scrubber | None = None
        self.credentials: set[str] = set()
        """Replaced, never changed, so that other threads can read it and callers can tell that it is new."""

    def refresh(self) -> None:
        """Call before each piece of work, so that no credential is forgotten in the middle of one."""
        values = environment.all_values()
        if values != self._environment or len(self._learned) > _MAX_CREDENTIALS:
            with _lock:
                self._in_environment = environment.credentials()
                self._learned = dict.fromkeys(list(self._learned)[-_MAX_CREDENTIALS:])
                self._index_credentials()
                self._environment = values  # last, or another thread could go on without them

    def learn(self, credential: str) -> None:
        """From now on this value is scrubbed wherever it appears."""
        if len(credential) >= secrets.MIN_CREDENTIAL_LENGTH and REDACTED not in credential:
            with _lock:
                self._learned[credential] = self._learned.pop(credential, None)
                if credential not in self.credentials:
                    self._index_credentials()
            if pupil := self._pupil:
                pupil.learn(credential)

    def teach(self, pupil: "Scrubber") -> None:
        """The credentials so far, and from now on. It replaces an earlier pupil."""
        self._pupil = None if pupil is self else pupil
        with _lock:
            known = list(self._learned)
        for credential in known:
            pupil.learn(credential)

    def _index_credentials(self) -> None:
        values = self._in_environment | set(self._learned)
        values = {value for value in values if len(value) >= secrets.MIN_CREDENTIAL_LENGTH}
        self._needles = set(map(needle, values))
        self.credentials = values | {quote(value, safe="", errors="replace") for value in values}

    def placeholder(self, kind: str, value: str) -> str:
        if kind == "email" and "@" not in value:
            value = unquote(value)  # or a link would not match the request that follows it
        self.remember(placeholder := secrets.placeholder(kind, value), value)
        return placeholder

    def remember(self, scrubbed: str, original: str) -> None:
        with _lock:
            self.originals[scrubbed] = original
            if len(self.originals) > _MAX_ORIGINALS:
                del self.originals[next(iter(self.originals))]

    def may_change(self, data: bytes) -> bool:
        """Never false for data in which `find` has something to replace, even if it is JSON-escaped."""
        for part in self._needles:
            if data.find(part) >= 0:
                return True
        if self._patterns or secrets.may_hold_secret(data):
            return True
        if self._email and (b"@" in data or b"u0040" in data or b"%40" in data):
            return True
        if self._card and b"0" * 14 in data.translate(_DIGITS):
            return True
        return bool(self.keys) and any(map(data.lower().__contains__, self._key_needles))

    def may_change_text(self, text: str) -> bool:
        return self.may_change(text.encode(errors="replace"))

    def text(self, text: str, find: Finder | None = None) -> str:
        if not self.may_change_text(text):
            return text
        edits = text_edits(text, find or self.find)
        return apply_edits(text, edits) if edits else text

    def find_in_llm_body(self, text: str, path: Path) -> list[Edit]:
        """Spares what the SDK and the provider need intact: schemas, counts and the protocol's own fields."""
        parent, field = ("", "", *path)[-2:]
        in_schema = field_roles.is_in_schema(path)
        if field_roles.is_tool_data(path) and not in_schema:
            return self.find(text, path)
        if field == NUMBER:
            return [] if in_schema else self._field_edits(text, path)
        if field_roles.is_for_a_remote_tool(path):
            return self._credential_edits(text)
        if parent in field_roles.CREDENTIAL_HOLDERS:
            return self.find(text, path)
        if in_schema or field in _PROTOCOL_FIELDS:
            own = self._own(text) if field in _SCHEMA_PROSE else ()
            return self._edits(text, self._secrets(text), own)
        return self.find(text, () if field_roles.is_the_protocols_label(path) else path)

    def find_in_sdk_arguments(self, text: str, path: Path) -> list[Edit]:
        """As in a model call's body, which here may have `extra_headers`, or be as Python prints it."""
        if path:
            return self.find_in_llm_body(text, tuple(re.sub(r"^\w+_headers$", "headers", n) for n in path))
        return [
            (field.start, field.end, field.quote + new + field.quote)
            for field in named_fields(text, field_roles.PRINTED_HOLDERS)
            if field_roles.is_for_a_remote_tool(tuple(name for name in field.path if name != "properties"))
            for _, _, new in self._credential_edits(field.value)
        ]

    def find_in_http_body(self, text: str, path: Path) -> list[Edit]:
        return (
            self._credential_edits(text)
            if field_roles.is_named_a_credential(text, path)
            else self.find(text, path)
        )

    def find_in_vault_body(self, text: str, path: Path) -> list[Edit]:
        """At an endpoint for secrets, a `value` is one. Google's and Kubernetes's come in base64."""
        is_secret = path[-1:] == ("value",) and not text.startswith(("http://", "https://"))
        edits = self._credential_edits(text) if is_secret else self.find_in_http_body(text, path)
        if not edits and (path[-2:] == ("payload", "data") or path[-2:-1] == ("data",)):
            with suppress(ValueError):  # not base64, or not text
                return self._encoded_value_edits(text)
        return edits

    def _encoded_value_edits(self, encoded: str) -> list[Edit]:
        value = base64.b64decode(encoded, altchars="-_", validate=True).decode().strip()
        edits = text_edits(value, self.find_in_vault_body, ("value",))
        return edits and [(0, len(encoded), base64.b64encode(apply_edits(value, edits).encode()).decode())]

    def find_credentials(self, text: str, path: Path) -> list[Edit]:
        return self._edits(text)

    def find(self, text: str, path: Path) -> list[Edit]:
        if self.keys and (edits := self._field_edits(text, path)):
            return edits
        field = path[-1] if path else ""
        if "\0" in text and not path:  # binary data, where a pattern would match by chance
            return self._edits(text, self._secrets(text))
        if field == IN_A_KEY:
            return self._edits(text, ((*line, "secret") for line in private_keys.lines(text, 0, len(text))))
        if _SEALED_FIELD.search(field) and len(text) > 24 and _BASE64.fullmatch(text):
            return self._edits(text)
        edits = self._text_edits(text)
        return self._with_links(text, edits) if self.has_rules and "=" in text else edits

    def names_parameter(self, name: str) -> bool:
        """Also where it is nested, as in `person[ssn]`."""
        return not self.keys.isdisjoint((lower := name.lower(), *re.split(r"[][]+", lower)))

    def _with_links(self, text: str, edits: list[Edit]) -> list[Edit]:
        """A link, as to the next page, gets the placeholders of the request that follows it."""
        links = (_QUERY_PARAMETER.finditer(text, *link.span()) for link in _LINK.finditer(text))
        found = []
        for parameter in chain.from_iterable(links):
            if REDACTED in (quoted := parameter[2]):
                continue
            if self.names_parameter(unquote_plus(parameter[1])):
                found.append((*parameter.span(2), self.placeholder("field", unquote(quoted))))
            elif (value := unquote_plus(quoted)) != quoted and (inner := self._text_edits(value)):
                clean = quote(apply_edits(value, inner), safe="", errors="replace")
                found.append((*parameter.span(2), clean))
        return joined_edits(edits, found)

    def _text_edits(self, text: str) -> list[Edit]:
        findings = self._secrets(text), self._presets(text), self._own(text)
        if not (self.keys and (fields := self._fields_in(text))):
            return self._edits(text, *findings)
        edits = self._edits(text, *findings, ((*place, "field") for place in fields))
        return [
            (start, end, fields.get((start, end), new) if new.startswith(FIELD_PREFIX) else new)
            for start, end, new in edits
        ]

    def _fields_in(self, text: str) -> dict[tuple[int, int], str]:
        """Where the text quotes a record with a named field, and what to put there."""
        return {
            (field.start, field.end): field.quote + new + field.quote
            for field in named_fields(text, self.keys)
            for _, _, new in self._field_edits(field.value, field.path)
        }

    def _credential_edits(self, text: str) -> list[Edit]:
        if not text or REDACTED in text:
            return []
        if len(self._learned) < 2 * _MAX_CREDENTIALS:  # a body may list thousands
            self.learn(text)
        return [(0, len(text), self.placeholder("secret", text))]

    def _field_edits(self, text: str, path: Path) -> list[Edit]:
        named = any(name.lower() in self.keys for name in path)
        if not named or not text or path[-1] == NAME or PLACEHOLDER.fullmatch(text):
            return []
        if "properties" in path[:-2] and path[-1] in ("type", "title", "description", "format", "$ref"):
            return []  # a schema that is quoted in a prompt or a result
        if path[0].startswith("$") and not _TYPE_FIELDS.isdisjoint(path):
            return []
        return [(0, len(text), self.placeholder("field", text))]

    def _secrets(self, text: str) -> Iterator[Edit]:
        return ((start, end, "secret") for start, end in secrets.find_secrets(text))

    def _own(self, text: str) -> Iterator[Edit]:
        return (
            (*match.span(), "pattern") for own in self._patterns for match in own.finditer(text) if match[0]
        )

    def _presets(self, text: str) -> Iterator[Edit]:
        # Found from the @ outwards: a regex that began with the user name would be tried at every letter.
        for domain in _EMAIL_DOMAIN.finditer(text) if self._email else ():
            at = domain.start()
            before = re.sub(r"\\[nrt]", "  ", text[max(at - 64, 0) : at])
            if user := _EMAIL_USER_REVERSED.match(before[::-1]):
                yield at - user.end(), domain.end(), "email"
        for number in _CARD.finditer(text) if self._card else ():
            if _passes_luhn(number[0]):
                yield *number.span(), "card"

    def _edits(self, text: str, *findings: Iterator[Edit] | tuple[()]) -> list[Edit]:
        """Joins overlapping findings, each a span and a kind, and drops those that are chance."""
        found = [finding for each in findings for finding in each if not _in_base64(text, *finding)]
        for credential in self.credentials:
            if credential in text:
                found += [(*match.span(), "secret") for match in re.finditer(re.escape(credential), text)]
        if not found:
            return []
        taken = [match.span() for match in PLACEHOLDER.finditer(text)]
        merged: list[Edit] = []
        for start, end, kind in sorted(
            apart_from(found, taken), key=lambda f: (f[0], -f[1], f[2] != "secret")
        ):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
            else:
                merged.append((start, end, kind))
        return [(start, end, self.placeholder(kind, text[start:end])) for start, end, kind in merged]


def _in_base64(text: str, start: int, end: int, kind: str) -> bool:
    """A long key is itself such a run, so one at its start, or just after an escape, does not count.

    Nor does one in a run that follows a dot, which is the path of an address.
    """
    if text.startswith(secrets.UNMISTAKABLE_PREFIXES, start):
        return False
    before, after = text[max(start - _BLOB_LENGTH, 0) : start], text[end : end + _BLOB_LENGTH]
    for alphabet in _BASE64_ALPHABETS:
        leading = len(before) - len(outside := before.rstrip(alphabet))
        around = leading + len(after) - len(after.lstrip(alphabet))
        inside = leading > 5 and not outside.endswith(".") if kind == "secret" else around > 0
        if inside and around + end - start >= _BLOB_LENGTH and not text[start:end].strip(alphabet):
            return True
    return False


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise SpanreelError(
            f"redact: {pattern!r} is not 'email', 'card' or a valid regex ({error})."
        ) from None
