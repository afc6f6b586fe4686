"""The clock that a session's options ask for."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime, timedelta, timezone

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import timing
from spanreel_instrumentation.locks import fork_safe_lock
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Attributes, Span
from spanreel_replayer import clock

_ZONE_NAME = re.compile(r"[A-Za-z0-9+-]{3,6}")  # what TZ takes
_zones: dict[object, str | None] = {}
"""The process's own under None, and then each session's. Sessions may end in any order."""
_zone_lock = fork_safe_lock()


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


def zone_at(time_ns: int) -> Attributes:
    local = time.localtime(time_ns // 10**9)
    return {attr.RUN_UTC_OFFSET: local.tm_gmtoff, attr.RUN_ZONE_NAME: local.tm_zone}


@contextmanager
def recorded_zone(session: Span | None) -> Iterator[None]:
    """Today's date depends on the zone, and CI's is seldom the one that the recording was made in."""
    offset_s = session.attributes.get(attr.RUN_UTC_OFFSET) if session else None
    if session is None or offset_s is None or not hasattr(time, "tzset"):
        yield
        return
    name = _ZONE_NAME.fullmatch(str(session.attributes.get(attr.RUN_ZONE_NAME, "")))
    with ExitStack() as undo:
        with _zone_lock:
            here = zone_at(session.start_ns)
            if (
                _zones
                or offset_s != here[attr.RUN_UTC_OFFSET]
                or (name and name[0] != here[attr.RUN_ZONE_NAME])
            ):
                _zones.setdefault(None, os.environ.get("TZ"))
                # POSIX counts hours west of Greenwich.
                west = str(timezone(timedelta(seconds=-offset_s))).removeprefix("UTC")
                _zones[undo] = f"<{name[0] if name else 'REC'}>{west or 0}"
                undo.callback(_leave_zone, undo)
                _use_latest_zone()
        yield


def _leave_zone(holder: object) -> None:
    with _zone_lock:
        del _zones[holder]
        _use_latest_zone()
        if len(_zones) == 1:
            _zones.clear()


def _use_latest_zone() -> None:
    if (zone := next(reversed(_zones.values()))) is None:
        os.environ.pop("TZ", None)
    else:
        os.environ["TZ"] = zone
    time.tzset()
