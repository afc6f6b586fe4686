"""Undoes a body's content encoding piece by piece, so that the caller can stop at its limit."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from functools import partial
from importlib import import_module

from spanreel_instrumentation.errors import SpanreelError, needs_extra

_PIECE_BYTES = 1 << 16


def _gzip_pieces(packed: bytes) -> Iterator[bytes]:
    return iter(partial(gzip.open(io.BytesIO(packed)).read, _PIECE_BYTES), b"")


def _zstd_pieces(packed: bytes) -> Iterator[bytes]:
    with needs_extra("compression"):
        zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    return iter(partial(zstd.open(io.BytesIO(packed)).read, _PIECE_BYTES), b"")


def _deflate_pieces(packed: bytes) -> Iterator[bytes]:
    inflater, stream = zlib.decompressobj(), io.BytesIO(packed)
    while not inflater.eof:
        if not (piece := stream.read(1024)):  # deflate grows a thousandfold at most
            raise EOFError("it ends early.")
        yield inflater.decompress(piece)


def _brotli_pieces(packed: bytes) -> Iterator[bytes]:
    with needs_extra("compression"):
        import brotli
    decoder = brotli.Decompressor()
    if not hasattr(decoder, "can_accept_more_data"):  # an older one can't limit its output
        raise SpanreelError("Spanreel needs brotli 1.2 or newer to unpack its body.")
    while piece := decoder.process(packed, output_buffer_limit=_PIECE_BYTES):
        packed = b""
        yield piece
    if not decoder.is_finished():
        raise EOFError("it ends early.")


UNPACKERS = {"gzip": _gzip_pieces, "zstd": _zstd_pieces, "deflate": _deflate_pieces, "br": _brotli_pieces}
"""By content encoding. A damaged body raises whatever its library does."""
