"""Which session a call belongs to."""

from typing import TYPE_CHECKING

from spanreel_instrumentation import hooks
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.tracing import current_scope

if TYPE_CHECKING:
    from spanreel_replayer.director import Director

opened: list["Director"] = []
inherited: list["Director"] = []
"""The session of the process that started this one, if any."""


def possible_sessions() -> list["Director"]:
    """The innermost in this context; failing that, all that are open in the process."""
    scope = current_scope.get()
    while scope:
        if scope.session and scope.session.is_open:
            return [scope.session]  # type: ignore[list-item]
        scope = scope.scope
    return opened[:] or inherited[-1:]


def current_session() -> "Director | None":
    if (scope := current_scope.get()) and scope.session and scope.session.is_open:
        return scope.session  # type: ignore[return-value]
    sessions = possible_sessions()
    if len(sessions) > 1:
        raise SpanreelError(
            f"{len(sessions)} sessions are open, and this call is in a thread or task that belongs to none "
            "of them, so it was not sent. Start it inside a session, a thread with "
            "`contextvars.copy_context().run`, or give it a session of its own."
        )
    return sessions[0] if sessions else None


hooks.current_session = current_session
