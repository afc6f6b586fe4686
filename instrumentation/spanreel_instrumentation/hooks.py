"""What the instrumentation offers a replayer: a say in each call, and its span."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from spanreel_instrumentation.exchange import PlainReply, Request, Response
from spanreel_instrumentation.span import Attributes, Span
from spanreel_instrumentation.timing import SteadyClock

if TYPE_CHECKING:
    from spanreel_instrumentation.call import Call
    from spanreel_instrumentation.settings import Settings
    from spanreel_instrumentation.tool_runs import ToolRun
    from spanreel_instrumentation.tracing import OpenSpan
    from spanreel_instrumentation.waiting import Pauses


@dataclass(slots=True)
class Plan:
    """What to do about one HTTP attempt. By default it is sent as it is."""

    response: Response | None = None
    """Serve this, and send nothing."""
    raises: BaseException | None = None
    """Raise this, and send nothing."""
    request: Request | None = None
    """Send this in place of the application's request."""
    convert: Callable[[Response], Response] | None = None
    """Read the whole live reply. What this makes of it is stored and served."""
    disturb: Callable[[Response], Response] | None = None
    """Read and store the whole live reply, but serve what this makes of it. It may add to `marks`."""
    delay_s: float = 0
    then: "Callable[[], Plan] | None" = None
    """Makes the real plan once the delay is over, so that a call cancelled meanwhile uses nothing up."""
    paced: bool = False
    """Serve chunks at their recorded times."""
    turn: "Pauses | None" = None
    """Wait these out before the reply ends."""
    overrun: Callable[[], BaseException] | None = None
    """Makes the error for reading past the end of a reply that was abandoned when recorded."""
    waited_s: float = 0
    """How long the recorded call lasted."""
    known: Attributes | None = None
    """The attributes of this very exchange, which saves reading it again."""
    marks: Attributes = field(default_factory=dict)
    """More attributes for the span."""


class ToolPlanner(Protocol):
    settings: "Settings"
    keeps_tools: bool
    """Whether tool results are stored, so that one which can't be is an error."""

    def plan_tool(self, run: "ToolRun") -> Attributes | None:
        """The attributes of a recorded run to answer from, or None to run the tool."""


class Keeper(ToolPlanner, Protocol):
    """Stores one tool's results outside any session."""

    def keep(self, run: "ToolRun") -> None: ...

    def as_traced(self, span: Span) -> Span:
        """A run's span as any other tool's would be. The keeper's own goes by its own settings."""


class Shortcut(Protocol):
    def answer(self, url: str, body: bytes, user_agent: str, headers: Mapping[str, str]) -> PlainReply | None:
        """The whole reply to a POST, after which the call is over. With None it takes the usual course."""


class Interceptor(ToolPlanner, Protocol):
    """A session."""

    root: "OpenSpan"
    clock: SteadyClock
    is_open: bool
    shortcut: Shortcut | None

    def scope(self) -> "OpenSpan":
        """The session's innermost span that the calling code is in."""

    def exempts(self, url: str, provider: str | None) -> bool:
        """Whether a request that is no LLM call passes untouched."""

    def is_offline(self) -> bool:
        """Whether nothing may go live just now."""

    def plan(self, call: "Call") -> Plan: ...

    def halt(self, error: BaseException) -> BaseException:
        """Notes an error that must end the session even if the application catches it."""

    def collect(self, span: "OpenSpan") -> None:
        """Takes each span as it ends."""


def _no_session() -> Interceptor | None:
    return None


current_session: Callable[[], Interceptor | None] = _no_session
gate: Callable[[Request], None] | None = None
"""Sees each request to a provider that is made outside any session, and may refuse it."""
