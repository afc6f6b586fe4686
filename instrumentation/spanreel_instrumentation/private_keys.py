"""Finds a private key in text: as its file has it, or listed with line numbers, quotes or a diff's marks."""

import re
from collections.abc import Iterator

_BEGIN = r"-BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-{5}"
_AS_IN_ITS_FILE = re.compile(rf"{_BEGIN}(?>\s|\\n)*+((?>(?>\s|\\n)*+[A-Za-z0-9+/=]{{4,}}+)++)")
_GAP = r"(?:(?!-{5}).){0,160}?"
_HAS_A_CAPITAL = r"(?=[a-z0-9+/]{0,63}[A-Z])"  # unlike a checksum or a word
_FULL_LINE = rf"(?<![A-Za-z0-9+/]){_HAS_A_CAPITAL}[A-Za-z0-9+/]{{62,78}}+(?![\w+/.])"
_LISTING = re.compile(rf"{_BEGIN}((?>{_GAP}{_FULL_LINE})++(?:{_GAP}-{{5,9}}END)?)", re.S)
_LINE = re.compile(rf"(?<!\\){_HAS_A_CAPITAL}[A-Za-z0-9+/]{{14,}}={{0,2}}")
_LINE_ALONE = re.compile(rf"[\d\s:|>-]{{0,12}}{_LINE.pattern}\s*")


def may_be_in(data: bytes) -> bool:
    return ord("K") in data and data.find(b"PRIVATE KEY") >= 0


def find(text: str) -> Iterator[tuple[int, int]]:
    """The places may overlap."""
    if "PRIVATE KEY" in text:
        yield from (key.span(1) for key in _AS_IN_ITS_FILE.finditer(text))
        for listing in listings(text):
            yield from lines(text, *listing)


def listings(text: str) -> list[tuple[int, int]]:
    """From after each BEGIN line to the END line, or to where the text is cut off."""
    return [found.span(1) for found in _LISTING.finditer(text)] if "PRIVATE KEY" in text else []


def lines(text: str, start: int, end: int) -> list[tuple[int, int]]:
    return [line.span() for line in _LINE.finditer(text, start, end)]


def is_one_line(text: str) -> bool:
    return bool(_LINE_ALONE.fullmatch(text))
