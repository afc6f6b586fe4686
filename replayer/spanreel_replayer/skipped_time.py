"""Where sleeps are skipped, has a replayed tool move the clocks as far as it did when it ran."""

from weakref import WeakKeyDictionary

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_replayer import sleeping
from spanreel_replayer.recorded import Recorded

_at_start: WeakKeyDictionary[ToolRun, int] = WeakKeyDictionary()


def _is_skipped(run: ToolRun) -> bool:
    """A generator's time includes its consumer's, which sleeps in replay too."""
    return sleeping.would_skip(run.tool.function) and not run.tool.is_generator


def note_start(run: ToolRun) -> None:
    if _is_skipped(run):
        _at_start[run] = sleeping.skipped_ns()


def note_end(run: ToolRun) -> None:
    if (before := _at_start.pop(run, None)) is not None and sleeping.skipped_ns() > before:
        run.attributes[attr.SKIPPED] = sleeping.skipped_ns() - before


def recorded_s(run: ToolRun, entry: Recorded) -> float:
    skipped = entry.attributes.get(attr.SKIPPED)
    return skipped / 1e9 if type(skipped) is int and 0 < skipped < 2**63 and _is_skipped(run) else 0
