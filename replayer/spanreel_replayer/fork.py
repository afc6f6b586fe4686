"""Which calls of a replay run live: those past a fork, or those of a kind."""

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.tracing import OpenSpan
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.recorded import Recorded
from spanreel_replayer.recording import Recording


def is_fork(options: Options) -> bool:
    return options.fork_at_step is not None or options.fork_at_tool is not None


def fork_step(options: Options, recording: Recording) -> int:
    """The first step that may run live."""
    steps, tool = recording.steps, options.fork_at_tool
    if tool is None:
        step, count = options.fork_at_step or 0, max(steps.values(), default=-1) + 1
        if step > count:
            raise SpanreelError(f"Can't fork at step {step}: the recording has {count} steps, from 0.")
        return step
    if options.fork_at_step is not None:
        raise SpanreelError("Give fork_at_step or fork_at_tool, not both.")
    firsts = {entry.tool_name: step for entry, step in reversed(steps.items()) if entry.tool_name}
    if tool not in firsts:
        hint = did_you_mean(tool, firsts) or " Tools are recorded by @spanreel.tool."
        raise SpanreelError(f"Can't fork at tool {tool!r}: the recording has no run of it.{hint}")
    return firsts[tool]


class Fork:
    """Call it while holding the ledger."""

    def __init__(self, options: Options, recording: Recording, ledger: Ledger) -> None:
        self.step = fork_step(options, recording)
        self._kinds, self._recording, self._ledger = set(options.live), recording, ledger
        self._steps = recording.steps
        self._owes_every_call = not (options.faults or options.allow_unused)
        later = (entry.position for entry, step in self._steps.items() if step >= self.step)
        self._is_all_live = not (self.step or options.fork_at_tool)
        self._first_live = 0 if self._is_all_live else min(later, default=len(recording.calls))

    @property
    def all_past(self) -> set[Recorded]:
        """The recorded calls that will go live whatever their kind."""
        if self._kinds:
            return set()
        past = self._recording.calls[self._first_live :]
        return {entry for entry in past if self._steps.get(entry, self.step) >= self.step}

    def sends(self, call: OpenSpan, entry: Recorded | None, caller: int | None) -> bool:
        """Whether this call goes live, which is then noted. `entry` is the recorded call that matches."""
        step, tool = call.attributes.get(attr.STEP), call.attributes.get(attr.TOOL_NAME)
        if entry is None and tool and self._awaits(tool, caller):
            return False
        if entry is None and call.attributes.get(attr.ATTEMPT):
            step = None  # a new try of a call that failed before the fork comes at the latest step
        if not self.is_live(call.category, step, call.scope, entry):
            return False
        self._ledger.count(f"live {call.category}")
        self._ledger.count(f"live caller {caller}")
        if tool:
            self._ledger.count(f"live tool {call.span_id}")
        return True

    def is_live(
        self, category: str, step: int | None, scope: OpenSpan | None, entry: Recorded | None = None
    ) -> bool:
        """`entry` is the recorded call that matches. It decides, as parallel calls start in any order."""
        counters = self._ledger.counters
        if scope and any(counters.get(f"live tool {outer.span_id}") for outer in scope.scopes()):
            step = self.step
        elif entry in self._steps and entry.position not in self._ledger.claims:
            step = self._steps[entry]
        elif step is None and entry and entry.position not in self._ledger.claims:
            step = self.step if entry.position >= self._first_live else -1
        elif step is None:  # other plain HTTP goes with the latest step
            step = self.step if self._is_all_live else counters["steps"] - 1
        if step < self.step:
            return False
        if not self._kinds:
            return True
        if category == "llm":
            return "llm" in self._kinds
        return "tools" in self._kinds and (category == "tool" or bool(scope and scope.is_in_tool))

    def falls_inside(self, tool: Recorded) -> bool:
        """Such a tool has to run, or the fork would never be reached."""
        inner = self._recording.inside.get(tool.span_id, ())
        return not self._kinds and any(self._steps.get(entry, -1) >= self.step for entry in inner)

    def expects(self, entry: Recorded) -> bool:
        """Whether a replay still has to ask for this recorded call."""
        if entry.category == "llm" and self._kinds == {"tools"}:
            return True
        return self._steps.get(entry, self.step) < self.step and not self.falls_inside(entry)

    def _awaits(self, tool: str, caller: int | None) -> bool:
        """Then this caller's run of it that matches nothing is the awaited one, changed, however late."""
        if not self._owes_every_call or self._ledger.counters.get(f"live caller {caller}"):
            return False
        earlier = self._recording.calls[: self._first_live]
        own = (entry for entry in earlier if (entry.tool_name, entry.caller) == (tool, caller))
        return any(entry.position not in self._ledger.claims and self.expects(entry) for entry in own)

    def marks(self, parent: str, digest: str) -> dict[str, object]:
        return {attr.PARENT_RECORDING: parent, attr.PARENT_DIGEST: digest, attr.FORK_STEP: self.step}
