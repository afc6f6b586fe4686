"""Tools that use the run's state: `replay=False`, and the message about a change that replay skips."""

import asyncio
import threading
from dataclasses import dataclass, field
from unittest.mock import Mock

import httpx
import pytest
from pydantic import BaseModel

import spanreel
from tests.instrumentation.sdks import NO_TRUST


@dataclass
class Trip:
    seats: list = field(default_factory=list)
    name: str = "Kim"


class Booking(BaseModel):
    extras: dict[str, list[str]] = {"meals": []}


class Desk:
    def __init__(self):
        self.trip, self._cache = Trip(), {}


def rows(run):
    return [(call.category, call.step, call.replayed) for call in run.calls]


def test_it_runs_in_replay_and_its_own_calls_are_replayed(chat, caplog):
    priced = []

    @spanreel.tool
    def price(seat):
        priced.append(seat)
        return 20

    @spanreel.tool(replay=False)
    def book(trip, seat):
        trip.seats.append((chat.ask(seat), price(seat), httpx.get(f"{chat.url}/a", verify=NO_TRUST).json()))
        return "booked"

    def agent():
        trip = Trip()
        return book(trip, "1A"), chat.ask(str(trip))

    with chat.record(allow_hosts=[]):
        recorded = agent()
    with chat.replay(allow_hosts=[], strict_order=True) as run:
        assert agent() == recorded
    assert rows(run) == [
        *(("tool", 0, False), ("llm", 1, True), ("tool", 2, True), ("http", None, True), ("llm", 3, True))
    ]
    assert run.calls[0].recorded.result == "booked"
    assert (priced, caplog.messages, run.report.kept_at) == (["1A"], [], None)


async def test_every_kind_of_function_runs(chat):
    @spanreel.tool(replay=False)
    async def later(seats):
        seats.append(1)

    @spanreel.tool("each", replay=False)
    def each(seats):
        yield seats.append(2)

    @spanreel.tool(replay=False)
    async def each_later(seats):
        yield seats.append(3)

    class Clerk:
        @spanreel.tool(replay=False)
        @staticmethod
        def static(seats):
            seats.append(4)

    for session in (chat.record, chat.replay):
        with session():
            await later(seats := [])
            assert list(each(seats)) == [item async for item in each_later(seats)]
            Clerk.static(seats)
        assert seats == [1, 2, 3, 4]


def test_it_is_still_matched_and_still_expected(chat):
    ran, question = [], "Window?"

    @spanreel.tool(replay=False)
    def book(seat):
        ran.append(seat)
        return question and chat.ask(question)

    with chat.record():
        book("1A")
    assert "seat: [-1A-] {+2B+}" in chat.miss(lambda: book("2B"))
    assert ran == ["1A"]
    assert "tool call book" in chat.miss(lambda: chat.ask("Window?"))
    question = "Aisle?"
    assert "Aisle" in chat.miss(lambda: book("1A"))
    question = ""
    assert "never asked for" in chat.miss(lambda: book("1A"))


def test_its_result_need_not_be_storable(chat):
    lock = spanreel.tool(name="lock", replay=False)(lambda: threading.Event())
    for session in (chat.record, chat.replay):
        with session():
            assert not lock().is_set()
    assert "payload is not stored" in chat.miss(spanreel.tool(name="lock")(lambda: None))


def test_extend_adds_its_new_calls_and_not_the_tool_again(chat):
    questions = ["one"]
    survey = spanreel.tool(name="survey", replay=False)(lambda: [chat.ask(each) for each in questions])
    with chat.record():
        survey()
    with chat.replay(mode="extend") as run:
        survey()
    assert run.report.saved_to is None
    questions.append("two")
    with spanreel.session("run", "extend"):
        survey()
    with chat.replay():
        assert survey() == ["echo: one", "echo: two"]
    assert len(chat.provider.requests) == 2


def test_a_fault_reaches_it_and_the_calls_inside(chat):
    book = spanreel.tool(name="book", replay=False)(lambda: chat.ask())
    with chat.record():
        book()
    with chat.replay(faults=[spanreel.faults.tool_error(tool="book")]), pytest.raises(RuntimeError):
        book()
    with chat.replay(faults=[spanreel.faults.rate_limit(step=1)]), pytest.raises(Exception, match="429"):
        book()


def test_the_message_names_the_fix_and_the_fix_needs_no_new_recording(chat, caplog):
    def book(trip, seat):
        trip.seats.append(seat)

    def agent(tool):
        for seat in ("1A", "2B"):
            tool(trip := Trip(), seat)
        return chat.ask(str(trip.seats))

    with chat.record():
        agent(spanreel.tool(book))
    chat.miss(lambda: agent(spanreel.tool(book)))
    with chat.replay():
        assert agent(spanreel.tool(replay=False)(book)) == "echo: ['2B']"
    recording, replay = caplog.messages
    assert recording == replay
    assert "'trip' changed while the tool book was recorded" in replay and "replay=False" in replay


@pytest.mark.parametrize(
    ("make", "change", "is_noticed"),
    [
        (dict, lambda given: given.update(a=1), True),
        (lambda: {"a": 1}, lambda given: given.update(b=given.pop("a")), True),
        (lambda: [2, 1], list.sort, True),
        (lambda: ({1},), lambda given: given[0].clear(), True),
        (Trip, lambda given: setattr(given, "name", "Lee"), True),
        (Booking, lambda given: given.extras["meals"].append("vegan"), True),
        (Desk, lambda given: given.trip.seats.append("1A"), True),
        (Mock, lambda given: given.send(), True),
        (lambda: list(range(100_000)), lambda given: given.pop(), True),
        (Desk, lambda given: given._cache.update(a=1), False),
        (lambda: [float("nan"), Booking(), Trip, asyncio, print], repr, False),
        (lambda: (loop := [], loop.append(loop)), len, False),
        (lambda: httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200))),
         lambda given: given.get("http://127.0.0.1:9"), False),
    ],
)  # fmt: skip
def test_what_counts_as_a_change(chat, caplog, make, change, is_noticed):
    @spanreel.tool
    def use(self):
        change(self)

    with chat.record():
        use(make())
    assert ["'self' changed" in message for message in caplog.messages] == [True] * is_noticed


def test_a_change_before_an_exception_counts_and_one_to_an_ignored_argument_does_not(chat, caplog):
    @spanreel.tool(ignore=["log"])
    def book(log, seats):
        log.append("tried")
        seats.pop()
        raise LookupError

    with chat.record(), pytest.raises(LookupError):
        book([], ["1A"])
    assert [message.split()[0] for message in caplog.messages] == ["'seats'"]


def test_the_applications_own_class_is_matched_whatever_its_name(chat):
    @dataclass
    class ToolContext:
        customer: int

    balance = spanreel.tool(name="balance")(lambda context: context.customer * 10)
    with chat.record():
        balance(ToolContext(1))
    assert "context.customer" in chat.miss(lambda: balance(ToolContext(2)))


@pytest.mark.parametrize(
    ("given", "is_named"), [(iter, True), (lambda all: (n for n in all), True), (list, False)]
)
def test_an_iterator_that_replay_cannot_compare_is_named(chat, caplog, given, is_named):
    total = spanreel.tool(lambda prices: sum(prices))
    for session in (chat.record(), chat.replay()):
        caplog.clear()
        with session:
            assert total(given([1, 2])) == 3
        assert ("'prices' changed while the tool" in caplog.text) == is_named
