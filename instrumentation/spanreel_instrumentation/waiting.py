"""Waits in real time. They don't sleep, since a session may skip sleeps."""

import threading
from collections.abc import Generator
from contextlib import closing

import anyio

Pauses = Generator[float, None, None]
"""Seconds to wait, each worked out once the one before is over."""
CANCELLATIONS = ("CancelledError", "Cancelled")
"""As `error.type` has asyncio's and trio's."""
_CANCEL_WAIT_S = 30


def wait_out(pauses: Pauses | None) -> None:
    if pauses:
        with closing(pauses):
            for seconds in pauses:
                threading.Event().wait(seconds)


async def await_out(pauses: Pauses | None) -> None:
    if pauses:
        with closing(pauses):
            for seconds in pauses:
                await _await_seconds(seconds)


async def await_cancellation(recorded_s: float) -> None:
    """The recorded run was cancelled here, as by its own timeout. Lets this one be too."""
    await _await_seconds(recorded_s + _CANCEL_WAIT_S)


async def _await_seconds(seconds: float) -> None:
    with anyio.move_on_after(seconds):
        await anyio.Event().wait()
