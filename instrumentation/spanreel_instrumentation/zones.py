"""A time's zone, so that it comes back printing as it did: a tool's result often goes into a prompt."""

from datetime import time, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo


class _RecordedZone(tzinfo):
    """Stands for a zone of pytz, dateutil or the like, at the offset that it had."""

    def __init__(self, offset: timedelta, name: str | None, shown: str) -> None:
        self._offset, self._name, self._shown = offset, name, shown

    def __getinitargs__(self) -> tuple[Any, ...]:
        return self._offset, self._name, self._shown

    def __repr__(self) -> str:
        return self._shown

    def utcoffset(self, _: Any) -> timedelta:
        return self._offset

    def tzname(self, _: Any) -> str | None:
        return self._name

    def dst(self, _: Any) -> timedelta:
        return timedelta()


def zone_texts(moment: Any) -> list[str | None] | None:
    """None if its offset or its zone's key says it all."""
    zone = getattr(moment, "tzinfo", None)
    if zone is None or hasattr(zone, "key") or type(zone).__name__ == "TzInfo":
        return None
    return [moment.tzname(), repr(zone)]


def in_named_zone(moment: Any, key: str) -> Any:
    """Converting would move a time that the clocks skipped in spring."""
    local = moment.replace(tzinfo=ZoneInfo(key))
    if isinstance(moment, time) or local.utcoffset() == moment.utcoffset():
        return local
    later = local.replace(fold=1)
    return later if later.utcoffset() == moment.utcoffset() else moment.astimezone(local.tzinfo)


def in_recorded_zone(moment: Any, name: str | None, shown: str) -> Any:
    if (offset := moment.utcoffset()) is None:
        return moment
    zones = timezone(offset), timezone(offset, name or ""), _RecordedZone(offset, name, shown)
    return moment.replace(tzinfo=next(zone for zone in zones if repr(zone) == shown))
