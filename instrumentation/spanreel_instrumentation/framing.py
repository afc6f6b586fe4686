"""Where the documents of a body lie, and how to put edited ones back in the same chunks."""

import base64
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import AnyStr

_AWS_OVERHEAD = 16  # two lengths and two checksums
_SSE_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:data:|event:|id:|retry:|:)")
_OBJECT_START = re.compile(rb"\s*\{")
_LINE = re.compile(rb"(?:(?:\A\xef\xbb\xbf)?data: ?)?([^\r\n]*)")
_WRAPPED = re.compile(rb'"bytes": ?"((?>[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)"')
_PART_NAME = re.compile(rb'; name="([^"]*)"')
_STRUCTURE = re.compile(rb'"[^"\\]*+(?>\\.[^"\\]*+)*+"|[][{}]')


@dataclass(slots=True)
class Frame:
    """A stretch of the body that holds one document."""

    start: int
    end: int
    document: bytes

    def holding(self, document: bytes) -> bytes:
        return document


@dataclass(slots=True)
class _AwsFrame(Frame):
    headers: bytes
    wrapper: re.Match[bytes] | None
    """InvokeModel wraps each of the model's events in base64."""
    damage: int
    """How its checksum is off. A message that the SDK refused must still be refused after an edit."""

    def holding(self, document: bytes) -> bytes:
        if wrapper := self.wrapper:
            before, after = wrapper.string[: wrapper.start(1)], wrapper.string[wrapper.end(1) :]
            document = before + base64.b64encode(document) + after
        prelude = struct.pack(">II", _AWS_OVERHEAD + len(self.headers) + len(document), len(self.headers))
        return _with_crc(_with_crc(prelude) + self.headers + document, self.damage)


def is_line_stream(body: bytes) -> bool:
    """Server-sent events or newline-delimited JSON."""
    if not body.startswith(b"{"):
        return bool(_SSE_START.match(body))
    end = body.find(b"\n")
    return end > 0 and body.endswith((b"}", b"}\r"), 0, end) and bool(_OBJECT_START.match(body, end))


def is_aws_stream(body: bytes) -> bool:
    return body[:1] == b"\0" and len(body) >= 12 and not _damage(body[:12])


def is_array_stream(body: bytes) -> bool:
    """Gemini's stream without `alt=sse`. The items of any other array are unrelated texts."""
    return body[:1] == b"[" and b'"candidates"' in body[:200]


def frames_of(body: bytes) -> Sequence[Frame]:
    if is_aws_stream(body):
        return _aws_frames(body)
    if is_line_stream(body):
        return [Frame(*line.span(1), line[1]) for line in _LINE.finditer(body) if line[1]]
    if is_array_stream(body):
        return _array_frames(body)
    return [Frame(0, len(body), body)]


def form_parts(body: bytes) -> Iterator[tuple[str, Frame]]:
    """The fields of multipart form data, by name."""
    boundary = b"\r\n" + body[: body.find(b"\r\n")]
    start = len(boundary)
    while (end := body.find(boundary, start)) >= 0:
        if (content := body.find(b"\r\n\r\n", start, end) + 4) >= 4:
            name = _PART_NAME.search(body, start, content)
            yield name[1].decode(errors="replace") if name else "", Frame(content, end, body[content:end])
        start = end + len(boundary)


def _array_frames(body: bytes) -> list[Frame]:
    cuts, depth = [0], 0
    for token in _STRUCTURE.finditer(body):
        if token[0] in b"[{":
            depth += 1
            if depth == 2:
                cuts.append(token.start())
        elif token[0] in b"]}":
            depth -= 1
    return [Frame(start, end, body[start:end]) for start, end in pairwise([*cuts, len(body)])]


def _aws_messages(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The headers and the payload of each whole message. botocore's parser does not say where one lies."""
    start = 0
    while start + _AWS_OVERHEAD <= len(body):
        size, headers_size = struct.unpack_from(">II", body, start)
        payload_start, end = start + 12 + headers_size, start + size
        if not payload_start + 4 <= end <= len(body):
            return
        if _damage(body[start:end]) and not is_aws_stream(body[end : end + 12]):
            return  # its length is wrong, and a cut there would hide a secret that lies across it
        yield body[start + 12 : payload_start], body[payload_start : end - 4]
        start = end


def _aws_frames(body: bytes) -> list[Frame]:
    frames: list[Frame] = []
    start = 0
    for headers, payload in _aws_messages(body):
        end = start + _AWS_OVERHEAD + len(headers) + len(payload)
        wrapper = _WRAPPED.search(payload) if payload.startswith((b'{"bytes"', b'{"p"')) else None
        document = base64.b64decode(wrapper[1]) if wrapper else payload
        frames.append(_AwsFrame(start, end, document, headers, wrapper, _damage(body[start:end])))
        start = end
    return [*frames, Frame(start, len(body), body[start:])]


def _damage(data: bytes) -> int:
    return zlib.crc32(data[:-4]) ^ int.from_bytes(data[-4:])


def _with_crc(data: bytes, damage: int = 0) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data) ^ damage)


def apply_edits(text: AnyStr, edits: Sequence[tuple[int, int, AnyStr]]) -> AnyStr:
    """Edits are in order and do not overlap."""
    pieces: list[AnyStr] = []
    position = 0
    for start, end, new in edits:
        pieces += (text[position:start], new)
        position = end
    pieces.append(text[position:])
    return text[:0].join(pieces)


def rechunk(chunks: list[bytes], body: bytes, edits: Sequence[tuple[int, int, bytes]]) -> list[bytes]:
    """The edited body in as many chunks, each cut staying with the bytes that follow it."""
    edited = apply_edits(body, edits)
    cuts, growth, passed = [0], 0, 0
    for cut in accumulate(map(len, chunks)):
        while passed < len(edits) and edits[passed][1] <= cut:
            start, end, new = edits[passed]
            growth += len(new) - (end - start)
            passed += 1
        if passed < len(edits):
            start, _, new = edits[passed]
            cut = min(cut, start + len(new))
        cuts.append(cut + growth)
    return [edited[start:end] for start, end in pairwise(cuts)]
