"""Scrubs a span's attributes, each as what its name says that it holds."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import secret_names
from spanreel_instrumentation.exchange_scrubbing import ExchangeScrubber, named_headers
from spanreel_instrumentation.framing import apply_edits
from spanreel_instrumentation.scrubbing import Scrubber
from spanreel_instrumentation.secrets import (
    REDACTED,
)
from spanreel_instrumentation.span import Attributes
from spanreel_instrumentation.splice import text_edits, under

_HEADER_ATTRIBUTE = re.compile(r"(?:^|[._])headers?\.(.+)")
_QUOTED_HEADER = re.compile(r"""["']([\w-]+)["']: ?\[?["']((?>[^"'\\]|\\.)*+)""")
_CREDENTIAL_HINT = re.compile(
    r"""["'](?:auth(?:oriz|entic|Conf|_conf)|api_?[kK]|aws_se|azure_ad|env|\w*headers["'])"""
)
_HEADER_LINE = re.compile(r"^([\w-]+): (.*)", re.M)
_MESSAGES = (attr.INPUT_MESSAGES, attr.OUTPUT_MESSAGES, attr.SYSTEM_INSTRUCTIONS)
_URL_ENDINGS = ("url", "url.full", "url.query", "uri", "http.target", "api_base", "endpoint")
_NOT_CONTENT = frozenset(
    {attr.DIGEST, attr.RUN_DIGEST, attr.PARENT_DIGEST, attr.REQUEST_HASH, attr.RUN_ID, attr.SCOPE_SPAN_ID}
    | {attr.COVERED_BY, attr.CATEGORY, attr.DIALECT, attr.CHUNK_SIZES, attr.CHUNK_TIMES}
)


class AttributeScrubber:
    def __init__(self, scrubber: Scrubber, exchanges: ExchangeScrubber) -> None:
        self._scrubber, self._keys, self._exchanges = scrubber, scrubber.keys, exchanges

    def by_name(self, attributes: Attributes, names: tuple[str, ...], requests: list[str]) -> Attributes:
        found = {name: self._attribute(name, attributes[name]) for name in _credential_attributes(names)}
        for name in requests:
            if isinstance(text := attributes[name], str) and _CREDENTIAL_HINT.search(text):
                find = self._scrubber.find_in_sdk_arguments
                is_tools = name.endswith(("json_schema", attr.TOOL_DEFINITIONS))
                found[name] = apply_edits(text, text_edits(text, under("tools", find) if is_tools else find))
        return found

    def json_text(self, text: str) -> str:
        """The brackets make a lone string or number a document."""
        return self._scrubber.text(f"[{text}]")[1:-1] if self._scrubber.may_change_text(text) else text

    def annotation(self, annotation: dict[str, Any]) -> dict[str, Any]:
        """An event or a link."""
        content = {name: value for name, value in annotation.items() if name in ("name", "attributes")}
        return annotation | self.attributes(content)

    def attributes(self, attributes: Attributes, skip: Collection[str] = ()) -> Attributes:
        if not (skip or self._may_change_any(attributes)):
            return dict(attributes)
        # Credentials go first, so that their values are known when the other attributes are read.
        order = sorted(attributes, key=lambda name: _secret_attribute(name, self._keys) is None)
        scrubbed = dict(attributes)
        for name in order:
            if name not in skip and name not in _NOT_CONTENT:
                scrubbed[name] = self._attribute(name, attributes[name])
        return scrubbed

    def _may_change_any(self, attributes: Attributes) -> bool:
        """One look at all the text, which mostly saves looking at each value."""
        if _has_telling_name(tuple(attributes), self._keys):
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
            inner = self.attributes({f"{prefix}{key}": item for key, item in value.items()})
            return dict(zip(value, inner.values(), strict=True))
        if isinstance(value, list | tuple):
            return type(value)(self._attribute(name, item) for item in value)
        if isinstance(value, bytes):
            return self._exchanges.body([value], "", "", is_reply=True)[0]
        header = _secret_attribute(name, self._keys)
        if header == "" and value not in (None, "") and not str(value).startswith(REDACTED):
            return self._scrubber.placeholder("field", str(value))
        if not isinstance(value, str):
            return value
        if header:
            return self._exchanges.header(header, value)
        if name.endswith("headers"):
            return self._header_text(value)
        if name.endswith(_URL_ENDINGS):
            return self._exchanges.urls.url(value)
        if name in (attr.TOOL_ARGUMENTS, attr.TOOL_RESULT) and self._scrubber.may_change_text(value):
            with suppress(ValueError):
                json.loads(value)
                return self.json_text(value)
        if name == attr.TOOL_DEFINITIONS or name.endswith(("json_schema", ".parameters")):
            return self._scrubber.text(value, under("tools", self._scrubber.find_in_llm_body))
        return self._scrubber.text(value, self._scrubber.find_in_llm_body if name in _MESSAGES else None)

    def _header_text(self, text: str) -> str:
        """Headers as other tools store them: JSON, a Python dict's repr, or `name: value` lines."""

        def scrubbed(header: re.Match[str]) -> str:
            name, value = header.groups()
            return header[0].removesuffix(value) + str(self._attribute(f"headers.{name}", value))

        return self._scrubber.text(
            (_QUOTED_HEADER if text.startswith(("{", "[")) else _HEADER_LINE).sub(scrubbed, text)
        )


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
        return spelled if named_headers((spelled,), keys) else None
    field = name.rpartition(".")[2]
    if secret_names.is_credential_field(field):
        return field
    own = name.startswith(("gen_ai.", "spanreel.", "service.", "error."))
    return "" if name.lower() in keys or (field.lower() in keys and not own) else None
