"""Runs that can't be judged by what they said. `tool_not_called` and its like would pass on them."""

from collections.abc import Sequence

from spanreel.scenarios.runs import Run
from spanreel_instrumentation.wording import plural


def why_unreadable(run: Run) -> str | None:
    if run.lacks_payloads:
        return (
            f"These expectations read a run's payloads, and run {run.id} was stored without them, "
            "or they were cut."
        )
    if run.unread_urls and not (run.has_noted_answer or run.whole.response or run.whole.calls):
        return (
            f"{unread_replies(run)}, so there is nothing to check in run {run.id}. "
            "Note the answer on spanreel.agent()."
        )
    return None


def unread_replies(run: Run) -> str:
    return f"Spanreel can't read what the model answered to {', '.join(run.unread_urls)}"


def first_of(reasons: Sequence[str]) -> str:
    first, *others = reasons
    return f"{first} {plural(len(others), 'other run')} can't be judged either." if others else first
