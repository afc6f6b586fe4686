"""Unpacks and parses other programs' files, within limits that a small file can't get around."""

import gzip
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import yaml

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.inputs import MAX_DEPTH

MAX_RECORD_BYTES = 256 << 20
"""Of what is held at once: a cassette, its unpacked bodies, a JSON document or line, a protobuf span."""
MAX_EXPANSION = 500
"""How many times its own size packing or repetition may make input, once that passes `_HARMLESS_BYTES`."""
GZIP_MAGIC = b"\x1f\x8b"
PIECE_BYTES = 1 << 16
_HARMLESS_BYTES = 32 << 20
_NODE_BYTES = 4  # what a value takes in JSON beyond its own text


def check_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise SpanreelError(f"It is larger than {MAX_RECORD_BYTES >> 20} MiB, the limit for one record.")


def read_whole(stream: BinaryIO, start: bytes = b"") -> bytes:
    """In pieces, as one read would reserve the whole limit for the smallest file."""
    data = io.BytesIO()
    data.write(start)
    while piece := stream.read(PIECE_BYTES):
        data.write(piece)
        check_size(data.tell())
    return data.getvalue()


def check_expansion(size: int, stored_size: int, cause: str) -> None:
    if size > max(_HARMLESS_BYTES, MAX_EXPANSION * stored_size):
        raise SpanreelError(f"{cause} it more than {MAX_EXPANSION} times its size, which is the limit.")


class _Unpacked(io.RawIOBase):
    def __init__(self, packed: BinaryIO) -> None:
        self._packed, self._file = packed, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[:PIECE_BYTES])
        check_expansion(self._file.tell(), self._packed.tell(), "Unpacking makes")
        return count


def gunzip(packed: BinaryIO) -> io.BufferedReader:
    return io.BufferedReader(_Unpacked(packed), PIECE_BYTES)


@contextmanager
def unpacked(path: Path) -> Iterator[io.BufferedReader]:
    with path.open("rb", PIECE_BYTES) as file:
        assert isinstance(file, io.BufferedReader)
        yield gunzip(file) if file.peek(2).startswith(GZIP_MAGIC) else file


class _SpelledNumber(float):
    """Where text is wanted, it reads as it was written: 19.90, not 19.9."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


def _spelled_number(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> float:
    number = _SpelledNumber(loader.construct_yaml_float(node))
    number.spelling = node.value
    return number


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads plain scalars only where YAML 1.1 (vcrpy) and 1.2 (cassetter) agree, so `no` is text."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {}


for _tag, _pattern in {
    "null": "null|Null|NULL|~|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": r"-?(?:0|[1-9][0-9]*)",
    "float": r"-?[0-9]+\.[0-9]*(?:[eE][-+][0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor("tag:yaml.org,2002:float", _spelled_number)
_Loader.add_constructor("!binary", _Loader.construct_yaml_binary)  # Ruby's spelling
_Loader.add_constructor("tag:yaml.org,2002:python/unicode", _Loader.construct_yaml_str)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_yaml_seq)


def _file_or_iterator(loader: yaml.SafeLoader, node: yaml.MappingNode) -> Any:
    """vcrpy pickles a body that was streamed. Only its bytes are read."""
    match loader.construct_mapping(node, deep=True):
        case {"state": [bytes(content), *_]}:
            return content
        case {"args": [list(pieces)]} if all(isinstance(piece, bytes | str) for piece in pieces):
            return b"".join(piece if isinstance(piece, bytes) else piece.encode() for piece in pieces)
    raise ValueError("a streamed body holds no bytes")


_Loader.add_constructor("tag:yaml.org,2002:python/object/new:_io.BytesIO", _file_or_iterator)
_Loader.add_constructor("tag:yaml.org,2002:python/object/apply:builtins.iter", _file_or_iterator)


def load_yaml(data: bytes) -> Any:
    """Builds nothing but plain values."""
    try:
        _measure(data)
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SpanreelError(f"Not valid YAML{line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise SpanreelError(f"Not valid YAML in UTF-8: {str(error).splitlines()[0]}.") from None
    except ValueError as error:  # a value that doesn't suit its tag
        raise SpanreelError(f"Not valid YAML: {error}.") from None


def _measure(data: bytes) -> None:
    """Goes first, because the C loader has no limit on depth and overflows the stack."""
    size = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + _NODE_BYTES
            size += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += _NODE_BYTES
            if len(opened) > MAX_DEPTH:
                raise SpanreelError(f"It is nested more than {MAX_DEPTH} deep, which is the limit.")
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
            check_expansion(size, len(data), "YAML aliases make")
            check_size(size)
