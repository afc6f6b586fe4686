"""Reads the small files that a user names. A wrong path or an endless pipe must not fill the memory."""

import re
from pathlib import Path
from typing import Any, BinaryIO

from spanreel_instrumentation.errors import SpanreelError

MAX_TEXT_BYTES = 4 << 20
MAX_DEPTH = 200
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?>[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_DEEP_KEY = rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}){{{MAX_DEPTH}}}"


def read_small(source: Path | BinaryIO, kind: str) -> bytes:
    """`source` is a file or standard input, and `kind` says what it holds, such as "a scenario"."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            name, data = str(source), file.read(MAX_TEXT_BYTES + 1)
    else:
        name, data = "Standard input", source.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise SpanreelError(f"{name} is larger than {MAX_TEXT_BYTES >> 20} MiB, the limit for {kind}.")
    return data


def parse_toml(data: bytes) -> dict[str, Any]:
    """Raises ValueError."""
    import tomllib

    text = data.decode("utf-8-sig")
    if re.search(_DEEP_KEY, text):  # tomllib's memory grows with the square of a dotted key's length
        raise ValueError(f"A key is nested more than {MAX_DEPTH} deep, which is the limit.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None


def names_a_function(value: object) -> bool:
    """For an option that may also be a path. One letter before the colon is a drive."""
    return bool(re.fullmatch(r"[\w.]{2,}:[\w.]+", str(value)))
