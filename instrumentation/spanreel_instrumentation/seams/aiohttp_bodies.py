"""What stands in for an aiohttp response's `content`, over a live body or a served one."""

import asyncio
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

from spanreel_instrumentation.call import Call
from spanreel_instrumentation.exchange import Failure
from spanreel_instrumentation.seams.driver import Playback, run_sync

Piece = tuple[bytes, bool]
"""Data, and whether it ends an HTTP chunk. The end of the body has neither."""
_END = b"", False
_LARGEST_JOINED = 1 << 20


class LiveBody:
    def __init__(
        self, source: Any, call: Call, failure_of: Callable[[BaseException], Failure], is_chunked: bool
    ) -> None:
        self._source, self._call, self._failure_of = source, call, failure_of
        self._is_chunked, self._is_amid_a_chunk = is_chunked, False
        self.line_limit = source.get_read_buffer_limits()[0]

    @property
    def is_at_hand(self) -> bool:
        return not self._source.exception() and bool(self._source._buffer or self._source.is_eof())

    async def next_piece(self, minds_chunks: bool) -> Piece:
        """After a cancelled read, the application may read on."""
        call = self._call
        call.interruption = None
        try:
            data, is_last = await self._source.readchunk()
        except Exception as error:
            call.finish(self._failure_of(error))
            raise
        except BaseException as error:
            call.interruption = self._failure_of(error)
            raise
        chunks = call.response.chunks
        if self._is_amid_a_chunk and chunks and len(chunks[-1]) < _LARGEST_JOINED and not call.ended:
            chunks[-1] += data  # so that replay ends a chunk where the server did
        else:
            call.receive(data)
        self._is_amid_a_chunk = minds_chunks and self._is_chunked and not is_last
        if (data, is_last) == _END:
            call.finish()
        return data, is_last

    def close(self, *error: Any, **cause: Any) -> None:
        call, source = self._call, self._source
        if call.is_unread_error and source.is_eof() and not source.exception():
            call.receive(source.read_nowait())
            call.finish()
        call.abandon()
        if error:
            source.set_exception(*error, **cause)


class ServedBody:
    line_limit = 1 << 30

    def __init__(self, playback: Playback) -> None:
        self._chunks, self.is_at_hand = aiter(playback), playback.is_at_hand

    async def next_piece(self, minds_chunks: bool) -> Piece:
        __tracebackhide__ = True
        chunk = await anext(self._chunks, None)
        return _END if chunk is None else (chunk, True)

    def close(self, *error: Any, **cause: Any) -> None:
        pass


def reader_of(body: LiveBody | ServedBody) -> Any:
    return _reader_class()(body)


@cache
def _reader_class() -> Any:
    import aiohttp

    no_flow_control: Any = SimpleNamespace(
        pause_reading=lambda: None, resume_reading=lambda **_: None, _reading_paused=False
    )

    class PullingReader(aiohttp.StreamReader):
        """Fetches the next piece where aiohttp's own reader would wait for the connection, or look."""

        def __init__(self, body: LiveBody | ServedBody) -> None:
            super().__init__(no_flow_control, body.line_limit, loop=asyncio.get_running_loop())
            self._body = body

        async def _wait(self, func_name: str) -> None:
            __tracebackhide__ = True
            try:
                data, is_last = await self._body.next_piece(func_name == "readchunk")
            except BaseException as error:
                if isinstance(error, Exception):
                    super().set_exception(error)
                elif isinstance(self._body, ServedBody):  # a later read must not seem to reach the end
                    super().set_exception(aiohttp.ClientConnectionError("Cancelled"))
                raise
            if (data, is_last) == _END:
                self.feed_eof()
                return
            self.begin_http_chunk_receiving()
            self.feed_data(data)
            if is_last:
                self.end_http_chunk_receiving()

        def _catch_up(self, *, wholly: bool) -> None:
            while (
                self._body.is_at_hand and not (self._eof or self._exception) and (wholly or not self._buffer)
            ):
                run_sync(self._wait("read_nowait"))

        def at_eof(self) -> bool:
            self._catch_up(wholly=False)
            return super().at_eof()

        def is_eof(self) -> bool:
            self._catch_up(wholly=True)
            return super().is_eof()

        def read_nowait(self, n: int = -1) -> bytes:
            self._catch_up(wholly=True)
            return super().read_nowait(n)

        async def wait_eof(self) -> None:
            while not self._eof:
                await self._wait("wait_eof")

        def set_exception(self, *args: Any, **kwargs: Any) -> None:
            """How the response says that it was closed."""
            super().set_exception(*args, **kwargs)
            self._body.close(*args, **kwargs)

        def __del__(self) -> None:
            self._body.close()

    return PullingReader
