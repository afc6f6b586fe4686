"""Replays the usual call with the least work: the recorded bytes again, in a session with nothing to decide.

It must leave just what the director would. Any doubt sends the call there.
"""

from collections.abc import Mapping
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import tool_links
from spanreel_instrumentation.canonical import llm_route
from spanreel_instrumentation.describe import endpoint_attributes
from spanreel_instrumentation.dialects import Dialect, find_dialect
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.exchange import PlainReply
from spanreel_instrumentation.providers import provider_name
from spanreel_instrumentation.sinks import sinks
from spanreel_instrumentation.span import Span
from spanreel_instrumentation.tracing import OpenSpan, current_scope
from spanreel_replayer.player import Player, of_the_call, replay_marks
from spanreel_replayer.recorded import Recorded
from spanreel_replayer.sleeping import cancel_backoff

if TYPE_CHECKING:
    from spanreel_replayer.director import Director


class Shortcut:
    def __init__(self, director: "Director", player: Player) -> None:
        self._director, self._player = director, player

    def answer(self, url: str, body: bytes, user_agent: str, headers: Mapping[str, str]) -> PlainReply | None:
        director, player, start_ns = self._director, self._player, self._director.clock.now_ns()
        dialect = find_dialect("POST", url, body)
        if dialect is None or sinks or director.settings.tracer() or director.steps.awaiting_retry:
            return None
        with director.ledger as ledger:
            try:
                entry = player.matcher.identical(llm_route(dialect, url), body.decode())
                if entry and not entry.is_ready:
                    entry.make_ready()
                if entry and (
                    player.holds_calls_back or player.overtaker(entry, is_identical=True) is not None
                ):
                    return None
            except (SpanreelError, ValueError):
                return None
            if not (entry and (reply := entry.plain_reply)) or entry.header_changes(headers, dialect):
                return None
            step = ledger.count("steps")
            ledger.claim(entry.position, step)
            player.matcher.read_ahead(entry)
        cancel_backoff()
        end_ns = director.clock.now_ns()
        call = _Answered(director, entry, dialect, url, user_agent, step, start_ns, end_ns, director.scope())
        director.journal.add(call)
        if entry.asks_for_tools:
            tool_links.offer(call.opened)
        return reply


@dataclass(slots=True)
class _Answered:
    """What it takes to make the call's span when someone looks."""

    director: "Director"
    entry: Recorded
    dialect: Dialect
    url: str
    user_agent: str
    step: int
    start_ns: int
    end_ns: int
    scope: OpenSpan
    _opened: OpenSpan | None = None
    category: str = "llm"

    @property
    def opened(self) -> OpenSpan:
        self._opened = self._opened or Context().run(self._open)
        return self._opened

    def _open(self) -> OpenSpan:
        current_scope.set(self.scope)
        dialect, settings = self.dialect, self.director.settings
        provider = provider_name(self.url, self.user_agent, dialect, settings.options.providers)
        known = endpoint_attributes(self.url, dialect, provider) | {attr.STEP: self.step, attr.ATTEMPT: 0}
        known |= replay_marks(self.entry)
        opened = OpenSpan(dialect.operation, self.category, settings, self.director, known, for_host=False)
        opened.backdate(self.start_ns, self.end_ns, partial(of_the_call, self.entry))
        return opened

    @property
    def span(self) -> Span:
        return self.opened.span

    draft = span
