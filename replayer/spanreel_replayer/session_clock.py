"""The clock that a session's options ask for."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta, timezone

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import timing
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Span
from spanreel_replayer import clock


def session_clock(options: Options, frozen_at: str | datetime | None) -> AbstractContextManager[object]:
    if frozen_at:
        return clock.freeze_time(frozen_at, skip_sleep=options.skip_sleep is not False)
    return clock.skip_sleep() if options.skip_sleep else nullcontext()


def set_clock_ns() -> int | None:
    """What the application's clock shows, if a test has set it to another time."""
    shown_ns = time.time_ns()
    return shown_ns if abs(shown_ns - timing.now_ns()) > 10**9 else None


def moment_of(time_ns: int) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time_ns // 1000)


def utc_offset_s(time_ns: int) -> int:
    return time.localtime(time_ns // 10**9).tm_gmtoff


@contextmanager
def recorded_zone(session: Span | None) -> Iterator[None]:
    """Today's date depends on the zone, and CI's is seldom the one that the recording was made in."""
    offset_s = session.attributes.get(attr.RUN_UTC_OFFSET) if session else None
    if session is None or offset_s in (None, utc_offset_s(session.start_ns)) or not hasattr(time, "tzset"):
        yield
        return
    before = os.environ.get("TZ")
    # POSIX counts hours west of Greenwich.
    os.environ["TZ"] = "REC" + str(timezone(timedelta(seconds=-offset_s))).removeprefix("UTC").rjust(1, "0")
    time.tzset()
    try:
        yield
    finally:
        del os.environ["TZ"]
        if before is not None:
            os.environ["TZ"] = before
        time.tzset()
