"""Where sleeps are skipped, moves the clocks as the sleeps did that a replay can't repeat.

Those are a replayed tool's, and a back-off of random length.
"""

from weakref import WeakKeyDictionary

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.call import Call
from spanreel_instrumentation.tool_runs import ToolRun
from spanreel_replayer import sleeping
from spanreel_replayer.recorded import Recorded


class SkippedTime:
    def __init__(self) -> None:
        self._before_session = sleeping.skipped_ns()
        self._before_tool: WeakKeyDictionary[ToolRun, int] = WeakKeyDictionary()

    def _so_far(self) -> int:
        return sleeping.skipped_ns() - self._before_session

    def note_start(self, call: Call | ToolRun) -> None:
        if isinstance(call, ToolRun):
            self._before_tool[call] = self._so_far()
        if call.attributes.get(attr.ATTEMPT) and self._so_far() > 0:
            call.attributes[attr.SKIPPED] = self._so_far()

    def note_end(self, run: ToolRun) -> None:
        if self._so_far() > self._before_tool.pop(run, self._so_far()):
            run.attributes[attr.SKIPPED] = self._so_far()

    def restore(self, call: Call | ToolRun, entry: Recorded) -> None:
        """Only a retry takes the clocks back: tools that ran together may now end in another order."""
        skipped = entry.attributes.get(attr.SKIPPED)
        if type(skipped) is int and (skipped > self._so_far() or call.attributes.get(attr.ATTEMPT)):
            sleeping.skip_to(self._before_session + skipped)
