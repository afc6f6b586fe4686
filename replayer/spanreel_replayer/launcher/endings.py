"""How a run ended, and whether a replay ended the same way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import CALL_CATEGORIES, Span


@dataclass
class Ending:
    exit_code: int | None = None
    """None for a run that no launcher saw, such as a request to a service."""
    error: str | None = None
    """The class of the exception that left the outermost agent, or else the program."""
    failed: bool = False
    crash: str | None = None
    """The class of an exception that the program's own hook reported. None if nothing looked for one."""
    other_errors: list[str] = field(default_factory=list)
    """Sorted, of the outermost agents after the first."""
    all_errors: list[str] | None = field(default=None, compare=False)
    """Sorted, of every outermost agent, request and program. An older report has none."""
    went_on: bool = field(default=False, compare=False)
    """Whether a trace shows that its first agent was not the end, as when the agent's error was caught."""

    def __str__(self) -> str:
        if self.exit_code is None:
            return self.error or ("an error" if self.failed else "no error")
        named = self.error or self.crash, *self.other_errors, *(self.all_errors or ())
        errors = ", ".join(dict.fromkeys(filter(None, named)))
        return f"exit status {self.exit_code}" + (f" ({errors})" if errors else "")

    @property
    def is_comparable(self) -> bool:
        """A trace may say that a request failed, and not how."""
        return self.exit_code is not None or self.error is not None or not self.failed

    def once_fixed(self) -> "Ending":
        """Errors that were caught beside the failure may stay. With no failure, they were the fault."""
        return Ending(all_errors=self.all_errors if self.failed else [])

    def is_repeated_by(self, new: "Ending") -> bool:
        if self.exit_code is not None:
            is_same = (self.exit_code, self.error, self.other_errors) == (
                new.exit_code,
                new.error,
                new.other_errors,
            )
            return is_same and self.crash in (None, new.crash)
        if (self.error, new.exit_code, new.failed) == ("SystemExit", 0, False):  # see `_failed`
            return True
        errors = (new.all_errors or []) if self.went_on else new.other_errors
        is_all_known = self.all_errors is None or set(errors) <= set(self.all_errors)
        return not self.is_comparable or (
            is_all_known and (self.failed, self.error) == (new.failed, new.error)
        )


def ending_of(spans: Sequence[Span]) -> Ending:
    """`spans` are in start order."""
    session = next((span for span in spans if span.category == "session"), None)
    exit_code = session.attributes.get(attr.RUN_EXIT_CODE) if session else None
    outermost = [span for span in spans if span.category == "agent"][:1] + ([session] if session else [])
    if exit_code is None:
        ids = {span.span_id for span in spans}
        roots = [span for span in spans if span.parent_span_id not in ids]
        outermost += [span for span in roots if span.category not in CALL_CATEGORIES]
        # Around bare calls, nothing saw whether the application caught the last one's error.
        is_bare = all(span is session and attr.RUN_MODE not in span.attributes for span in outermost)
        if is_bare and [span.status for span in roots if span is not session][-1:] == ["error"]:
            return Ending(failed=True)
    failed = _failed(outermost, exit_code)
    ending = Ending(exit_code, next(filter(None, map(_exception, failed)), None), bool(failed or exit_code))
    later_agents = _outermost_agents(spans)[1:]
    others = sorted(filter(None, map(_exception, _failed(later_agents, exit_code))))
    ending.all_errors = sorted({*others, *filter(None, map(_exception, failed))})
    if session and exit_code is not None:
        ending.crash, ending.other_errors = session.attributes.get(attr.RUN_CRASH), others
    else:
        requests = (span for span in outermost if span.category is None)
        ending.went_on = bool(later_agents) or any(span.status != "error" for span in requests)
    return ending


def _failed(spans: list[Span], exit_code: int | None) -> list[Span]:
    """An older recording marks an agent that `sys.exit(0)` left."""
    failed = [span for span in spans if span.status == "error"]
    return [span for span in failed if not (exit_code == 0 and _exception(span) == "SystemExit")]


def _exception(span: Span) -> str | None:
    names = [
        event["attributes"].get("exception.type") for event in span.events if event["name"] == "exception"
    ]
    name = str(next(filter(None, names), span.attributes.get(attr.ERROR_TYPE, ""))).rpartition(".")[2]
    return name if name.isidentifier() and name != "_OTHER" else None  # error.type may be an HTTP status


def answers_in(spans: Sequence[Span]) -> Counter[str]:
    noted = (span.attributes for span in _outermost_agents(spans))
    return Counter(notes[attr.ANSWER] for notes in noted if attr.ANSWER in notes)


def _outermost_agents(spans: Sequence[Span]) -> list[Span]:
    """One further in may not have run, if a tool around it was replayed."""
    agents, inside = [], set[str | None]()
    for span in sorted(spans, key=lambda span: span.start_ns):
        is_inside = span.attributes.get(attr.SCOPE_SPAN_ID) in inside
        if span.category == "agent" and not is_inside:
            agents.append(span)
        if is_inside or span.category in ("agent", "tool"):
            inside.add(span.span_id)
    return agents
