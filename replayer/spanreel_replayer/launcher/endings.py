"""How a run ended, and whether a replay ended the same way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import CALL_CATEGORIES, Span


@dataclass
class Ending:
    exit_code: int | None = None
    """None for a run that no launcher saw, such as a request to a service."""
    error: str | None = None
    """The class of the exception that left the outermost agent, or else the program."""
    failed: bool = False

    def __str__(self) -> str:
        if self.exit_code is None:
            return self.error or ("an error" if self.failed else "no error")
        return f"exit status {self.exit_code}" + (f" ({self.error})" if self.error else "")

    @property
    def is_comparable(self) -> bool:
        """A trace may say that a request failed, and not how."""
        return self.exit_code is not None or self.error is not None or not self.failed

    def is_repeated_by(self, new: "Ending") -> bool:
        if self.exit_code is not None:
            return (self.exit_code, self.error) == (new.exit_code, new.error)
        return not self.is_comparable or (self.failed, self.error) == (new.failed, new.error)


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
    failed = [span for span in outermost if span.status == "error"]
    return Ending(exit_code, next(filter(None, map(_exception, failed)), None), bool(failed or exit_code))


def _exception(span: Span) -> str | None:
    names = [
        event["attributes"].get("exception.type") for event in span.events if event["name"] == "exception"
    ]
    name = str(next(filter(None, names), span.attributes.get(attr.ERROR_TYPE, ""))).rpartition(".")[2]
    return name if name.isidentifier() and name != "_OTHER" else None  # error.type may be an HTTP status


def answers_in(spans: Sequence[Span]) -> Counter[str]:
    """Of each outermost agent. One further in may not have run, if a tool around it was replayed."""
    answers, inside = Counter[str](), set[str | None]()
    for span in sorted(spans, key=lambda span: span.start_ns):
        is_inside = span.attributes.get(attr.SCOPE_SPAN_ID) in inside
        if span.category == "agent" and not is_inside and attr.ANSWER in span.attributes:
            answers[span.attributes[attr.ANSWER]] += 1
        if is_inside or span.category in ("agent", "tool"):
            inside.add(span.span_id)
    return answers
