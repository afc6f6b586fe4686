"""Finds named fields in records that stand inside other text, as JSON or as Python prints them."""

import json
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from spanreel_instrumentation.splice import Path

_CHARACTER = r"(?>(?!(?P=quote))[^\\\n]|\\.)"
_NAME = re.compile(
    rf"""(?<!\\)(?P<quote>["'])(?P<name>{_CHARACTER}{{1,200}}+)(?P=quote)\s{{0,8}}+:\s*+"""
    r"|(?<![^\s(])(?P<keyword>\w++)="
)
_TOKEN = re.compile(
    # Values that are one string in JSON, and in a replayed record.
    r"(?:Decimal|UUID|IPv[46]Address)\('(?P<wrapped>[\w.:+-]++)'\)"
    r"|<[\w.]++: '?(?P<enum>[^'\\<>\n]++)'?>"
    r"|np\.\w++\((?P<numpy>-?[\d.]++)\)"
    r"|datetime\.date(?:time)?\((?P<moment>\d{1,6}+(?>, \d{1,6}+){2,6}+)"
    r"(?P<utc>, tzinfo=(?:datetime\.timezone\.utc|TzInfo\(0\)))?\)"
    # A string that is cut short ends with its line.
    rf"""|b?(?P<quote>["'])(?P<string>{_CHARACTER}*+)(?P<closed>(?P=quote))?(?P<colon>\s{{0,8}}+:)?"""
    r"|(?P<number>-?\d++(?>\.\d++)?+(?>[eE][-+]?\d++)?+)(?!\w|[.-]\d)"
    r"|[\w.]*+(?P<opens>[([{])|(?P<closes>[])}])|[\w.-]++"
)
_ESCAPE = re.compile(r'\\U00([0-9a-f]{6})|\\.|"')
_AS_JSON = {r"\'": "'", r"\x": r"\u00", '"': r"\""}


class Field(NamedTuple):
    start: int
    end: int
    value: str
    """Unescaped, so that it gets the placeholder that it has in a JSON document."""
    path: Path
    quote: str
    """To put around its replacement, which must read as it does when a replayed record is printed."""


def named_fields(text: str, names: Collection[str]) -> Iterator[Field]:
    """Each string and number under one of `names`, which are in lower case."""
    position, outer = 0, Path()
    while found := _NAME.search(text, position):
        position, name = found.end(), _unescaped(found["name"] or found["keyword"])
        if name == "properties":
            outer = (name,)
        if name.lower() not in names:
            continue
        path, quote = (*outer, name), found["quote"] or "'"
        for token in _value_tokens(text, position):
            position = token.end()
            if value := token["number"] or token["wrapped"] or token["numpy"] or token["enum"] or _iso(token):
                yield Field(*token.span(), value, path, quote)
            elif token["colon"] and token.start() > found.end():
                path = (*outer, name, token["string"])
            elif token["string"]:
                yield _string_field(token, path, quote)


def _value_tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    """One token, or all up to the bracket that closes it."""
    depth, token = 0, _TOKEN.match(text, start)
    while token:
        yield token
        depth += bool(token["opens"]) - bool(token["closes"])
        token = _TOKEN.search(text, token.end()) if depth > 0 else None


def _iso(token: re.Match[str]) -> str | None:
    """A date or a time, as a tool's result stores it."""
    if not token["moment"]:
        return None
    numbers = token["moment"].split(", ")
    text = "{:0>4}-{:0>2}-{:0>2}".format(*numbers)
    if len(numbers) > 3:
        text += "T{:0>2}:{:0>2}:{:0>2}".format(*numbers[3:], 0, 0)  # Python leaves out seconds that are 0
    if len(numbers) > 6:
        text += f".{numbers[6]:0>6}"
    return f"{text}Z" if token["utc"] else text


def _string_field(token: re.Match[str], path: Path, usual_quote: str) -> Field:
    (start, end), value = token.span("string"), _unescaped(token["string"])
    if token["closed"] == '"' != usual_quote and "'" in value:  # repr's choice, for this value alone
        return Field(start - 1, end + 1, value, path, usual_quote)
    return Field(start, end, value, path, "")


def _unescaped(raw: str) -> str:
    if "\\" not in raw:
        return raw
    try:
        return str(json.loads(f'"{_ESCAPE.sub(_as_json, raw)}"', strict=False))
    except ValueError:
        return raw


def _as_json(escape: re.Match[str]) -> str:
    return json.dumps(chr(int(escape[1], 16)))[1:-1] if escape[1] else _AS_JSON.get(escape[0], escape[0])
