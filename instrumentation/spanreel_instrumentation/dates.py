"""Moments and durations as people type them."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from spanreel_instrumentation.errors import SpanreelError, SpanreelWarning

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DURATION = re.compile(
    r"\s*(\d+\.?\d*|\.\d+)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)\s*"
)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DAYS_BACK = {"today": 0, "yesterday": 1}
_DAY_FORMS = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")

_WEEKDAY = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:day|sday|nesday|rsday|urday)?"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}[.]?"
_DAY, _YEAR = "[0-9]{1,2}(?:st|nd|rd|th)?", "20[0-9]{2}"
_TIME = (
    "[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.][0-9]+)?)?(?: ?[AP]M)?(?: ?[+-][0-9]{2}:?[0-9]{2}| [A-Z]{2,3}T)?"
)
_DATE = (
    f"[0-9]{{4}}[-/][0-9]{{2}}[-/][0-9]{{2}}|[0-9]{{1,2}}[-/.][0-9]{{1,2}}[-/.]{_YEAR}"
    f"|{_MONTH} +{_DAY},? (?:{_TIME} )?{_YEAR}|{_DAY} (?:of )?{_MONTH},? {_YEAR}"
)
WRITTEN_DATE = f"(?:{_WEEKDAY},? )?(?:{_DATE})(?:(?:T|,? | at ){_TIME})?(?:,? [(]?{_WEEKDAY}[)]?)?"
"""Finds a whole date, in Python, DuckDB and Spark. A weekday or a time alone may well be an instruction.

It has no word boundaries, as in JSON text a line starts right after the letter n.
"""


def parse_time(value: str | date, *, end_of_day: bool = False) -> datetime:
    """Reads a date, a time or an age such as `7d`. Without a zone it is UTC.

    A day with no time means its start, or with `end_of_day` the start of the next.
    """
    try:
        moment, zone = _read(" ".join(value.split())) if isinstance(value, str) else (value, UTC)
        if not isinstance(moment, datetime):
            moment = datetime.combine(moment + timedelta(days=end_of_day), time())
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
    except (ValueError, KeyError, OverflowError, OSError):
        raise SpanreelError(
            f"Can't read {str(value)[:60]!r} as a time. Write it like 2026-12-01, 2026-12-01 14:30, "
            "2026-12-01T14:30+02:00, 2026-12-01 14:30 Europe/Paris, yesterday or 7d."
        ) from None


def seconds_in(text: str) -> float | None:
    """For a duration such as `7d` or `90 minutes`."""
    found = _DURATION.fullmatch(text.lower())
    return float(found[1]) * _SECONDS[found[2][0]] if found else None


def to_ns(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def from_ns(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def _read(text: str) -> tuple[date, tzinfo]:
    now = datetime.now(UTC)
    if text.lower() == "now":
        return now, UTC
    if text.lower() in _DAYS_BACK:
        return now.date() - timedelta(days=_DAYS_BACK[text.lower()]), UTC
    if (age := seconds_in(text.lower().removeprefix("-").removesuffix(" ago"))) is not None:
        if re.search(r"\d ?M\b", text):
            warnings.warn(
                f"{text} is read as minutes. Write months in days, such as 90d.", SpanreelWarning, 1
            )
        return now - timedelta(seconds=age), UTC
    zone: tzinfo = UTC
    if named := re.fullmatch(r"(.*\d) ?(?:(?i:utc|gmt|z)|([A-Z][A-Za-z_/-]{2,}))", text):
        text, zone = named[1], ZoneInfo(named[2]) if named[2] else UTC
    elif offset := re.fullmatch(r"(\d{4}-\d\d-\d\d) ?(?:UTC|GMT)?([+-]\d\d:?\d\d)", text):
        text, zone = offset[1], datetime.strptime(offset[2], "%z").tzinfo or UTC
    if text.isdecimal() and len(text) != len("YYYYMMDD"):  # or 202612 would be the 2nd of January
        raise ValueError(text)
    for form in _DAY_FORMS:
        with suppress(ValueError):
            return datetime.strptime(text.replace(",", ""), form).date(), zone
    text = re.sub(r" ?(?:UTC|GMT)?(?=[+-]\d\d(:?\d\d)?$)", "", text.replace("/", "-"))
    return datetime.fromisoformat(re.sub(r"(?<=[ T])(?=\d:)", "0", text)), zone
