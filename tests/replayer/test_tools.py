"""`@spanreel.tool` in replay."""

import base64
import functools
import io
import sys
import threading
import time
import typing
import uuid
from collections import OrderedDict, defaultdict, deque, namedtuple
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import httpx
import numpy
import pytest
import requests
from pydantic import BaseModel, ValidationError

import spanreel
from spanreel_instrumentation.dialects.framing import json_response

Point = namedtuple("Point", "x y")


class Colour(Enum):
    RED = "red"


@dataclass(frozen=True)
class Line:
    item: str
    price: Decimal


class Order(BaseModel):
    placed: datetime
    lines: list[Line]
    extra: dict[str, object] = {}


class OutOfStock(LookupError):
    def __init__(self, item, left):
        super().__init__(f"{item}: {left} left")
        self.left = left


VALUES = [
    *(None, True, 1, 1.0, 2**80, float("inf"), "é\0\ud800", b"\xff\x00", (1, [2, (3,)]), {1, 2}),
    *({(2, 3): "b"}, {"$type": "tuple"}, Point(1, 2), Colour.RED, uuid.UUID(int=7), Path("a/b")),
    *(date(2026, 1, 2), defaultdict(list, a=[1]), "é".encode()),
    *(timedelta(days=1), datetime(2026, 1, 2), datetime(2026, 7, 1, tzinfo=ZoneInfo("Europe/Paris"))),
    Order(placed=datetime(2026, 1, 2, tzinfo=UTC), lines=[Line("lamp", Decimal("9.90"))], extra={"a": ()}),
]  # fmt: skip


@pytest.mark.parametrize("form", ["duckdb", "jsonl"])
def test_results_come_back_as_they_were_without_running(chat, form):
    runs = []

    @spanreel.tool
    def fetch(index):
        runs.append(index)
        return VALUES[index]

    for session in (chat.record(recording_format=form), chat.replay()):
        with session:
            results = [fetch(index) for index in range(len(VALUES))]
        assert results == VALUES
        assert list(map(type, results)) == list(map(type, VALUES))
    assert len(runs) == len(VALUES)


async def test_async_functions_generators_and_methods(chat):
    runs = []

    class Shop:
        @spanreel.tool
        async def price(self, item):
            runs.append(self)
            return Decimal(len(item))

        @spanreel.tool
        def items(self):
            runs.append(self)
            yield from [("lamp", 1), ("desk", 2)]

        @classmethod
        @spanreel.tool
        async def updates(cls):
            runs.append(cls)
            yield date(2026, 1, 1)
            raise OutOfStock("lamp", 0)

    for session in (chat.record(), chat.replay()):
        with session:
            assert await Shop().price("lamp") == Decimal(4)
            assert list(Shop().items()) == [("lamp", 1), ("desk", 2)]
            updates = Shop.updates()
            assert await anext(updates) == date(2026, 1, 1)
            with pytest.raises(OutOfStock):
                await anext(updates)
    assert len(runs) == 3


@pytest.mark.parametrize(
    "error", [OutOfStock("lamp", 2), KeyError("a"), FileNotFoundError(2, "gone", "x.txt")]
)
def test_an_exception_comes_back_with_its_class_message_and_fields(chat, error):
    failures = [error]

    @spanreel.tool
    def reserve():
        raise failures.pop()

    for session in (chat.record(), chat.replay()):
        with session, pytest.raises(type(error)) as raised:
            reserve()
        assert (str(raised.value), vars(raised.value)) == (str(error), vars(error))


@pytest.mark.parametrize("code", [None, 0, 2, "No such lamp."])
def test_a_tool_that_exits_does_so_in_replay_too(chat, code):
    codes = [code]
    leave = spanreel.tool(lambda: sys.exit(codes.pop()))
    for session in (chat.record(), chat.replay()):
        with session, pytest.raises(SystemExit) as raised:
            leave()
        assert raised.value.code == code


def test_an_interrupted_tool_has_no_outcome_to_replay(chat):
    @spanreel.tool
    def wait():
        raise KeyboardInterrupt

    with chat.record(), pytest.raises(KeyboardInterrupt):
        wait()
    assert "stopped wait" in chat.miss(wait)


def test_argument_spelling_does_not_matter_but_values_do(chat):
    @spanreel.tool(ignore=["connection"])
    def search(query, limit=10, *, connection=None, **filters):
        return str(uuid.uuid4())

    with chat.record():
        found = search("lamp", 10, a=1, b=2, connection=1)
    with chat.replay():
        assert search(b=2, query="lamp", a=1, connection=2) == found
    assert "limit: [-10-] {+11+}" in chat.miss(lambda: search("lamp", 11, a=1, b=2))


def test_a_value_that_cannot_be_stored_is_an_error_when_recording_only(chat):
    @spanreel.tool
    def lock():
        return threading.Lock()

    assert not lock().locked()
    with pytest.raises(spanreel.SpanreelError, match="lock can't be recorded"), chat.record() as run:
        lock()
    assert not run.path.exists()


def test_a_replayed_tool_claims_the_calls_inside_it(chat):
    @spanreel.tool
    def summarise(text):
        return chat.ask(text)

    for session in (chat.record(), chat.replay(strict_order=True)):
        with session as run:
            assert (summarise("a"), chat.ask("b")) == ("echo: a", "echo: b")
        assert [(call.category, call.step) for call in run.calls] == [("tool", 0), ("llm", 1), ("llm", 2)]


def test_a_result_is_stored_as_it_was_returned(chat):
    @spanreel.tool
    def items():
        return [1]

    with chat.record():
        items().append(2)
    with chat.replay():
        assert items() == [1]


def test_a_partial_is_a_tool_too(chat):
    scale = spanreel.tool(functools.partial(lambda factor, point: Point(*(factor * n for n in point)), 2))
    for session in (chat.record(), chat.replay()):
        with session:
            assert scale((1, 2)).y == 4


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


class Guarded:
    value = property(lambda self: self._value)

    def __init__(self, value):
        self._value = value


class Unprintable(Slotted):
    def __repr__(self):
        raise RuntimeError("detached from its database")


class Tensor:
    def __init__(self, value):
        self._value = value

    def __array__(self):
        raise TypeError("it is on a GPU")

    def tolist(self):
        return [self._value]


@pytest.mark.parametrize(
    "wrap", [Slotted, Guarded, Unprintable, Tensor, io.StringIO, lambda text: Guarded(Slotted(text))]
)
def test_a_change_inside_an_argument_is_a_mismatch(chat, wrap):
    send = spanreel.tool(lambda letter: "sent")
    for session in (chat.record(), chat.replay()):
        with session:
            send(wrap("yes"))
    assert "[-yes-] {+no+}" in chat.miss(lambda: send(wrap("no")))


def test_a_callable_object_is_a_tool_and_a_replayed_generator_takes_send(chat):
    class Pages:
        def __call__(self, cursor):
            yield 1
            yield 2

    pages = spanreel.tool(Pages(), ignore="cursor")
    for cursor, session in enumerate((chat.record(), chat.replay())):
        with session:
            opened = pages(cursor)
            assert [next(opened), opened.send("more"), *opened] == [1, 2]


@pytest.mark.parametrize("client", [httpx, requests])
def test_an_http_error_comes_back_with_its_response(chat, client):
    chat.other = lambda request: json_response({"error": "no such order"}, 404)
    fetch = spanreel.tool(lambda: client.get(f"{chat.url}/orders/7").raise_for_status())
    for session in (chat.record(), chat.replay()):
        with session, pytest.raises((httpx.HTTPStatusError, requests.HTTPError)) as raised:
            fetch()
        response = raised.value.response
        assert (response.status_code, response.json()) == (404, {"error": "no such order"})


def test_an_http_error_keeps_its_class_where_requests_is_not_imported(chat, request):
    @spanreel.tool
    def fetch():
        error = OutOfStock("lamp", 0)
        error.response = requests.Response()
        raise error

    with chat.record(), pytest.raises(OutOfStock):
        fetch()
    request.addfinalizer(lambda: setattr(requests.Response, "__qualname__", "Response"))
    requests.Response.__qualname__ = "Gone"  # so that no class has the stored name
    with chat.replay(), pytest.raises(OutOfStock) as raised:
        fetch()
    assert raised.value.response is None


def test_a_deque_keeps_its_limit(chat):
    latest = spanreel.tool(lambda limit: deque([1, 2], limit))
    for session in (chat.record(), chat.replay()):
        with session:
            assert [repr(latest(2)), repr(latest(None))] == ["deque([1, 2], maxlen=2)", "deque([1, 2])"]


async def test_an_error_thrown_into_a_generator_reaches_it(chat):
    undone = []

    @contextmanager
    @spanreel.tool
    def transaction():
        try:
            yield
        except KeyError:
            undone.append("sync")
            raise

    @asynccontextmanager
    @spanreel.tool
    async def async_transaction():
        try:
            yield
        except KeyError:
            undone.append("async")
            raise

    for session in (chat.record(), chat.replay()):
        with session, pytest.raises(KeyError), transaction():
            async with async_transaction():
                raise KeyError
    assert undone == ["async", "sync"]


def test_validation_errors_and_exception_groups_keep_their_parts(chat):
    @spanreel.tool
    def check():
        with pytest.raises(ValidationError) as invalid:
            Order(placed="soon", lines=[])
        raise ExceptionGroup("checks", [invalid.value, OutOfStock("lamp", 2)])

    seen = []
    for session in (chat.record(), chat.replay()):
        with session, pytest.raises(ExceptionGroup) as raised:
            check()
        invalid, stock = raised.value.exceptions
        seen.append([(each["type"], each["loc"], each["msg"]) for each in invalid.errors()] + [stock.left])
    assert seen[0] == seen[1]


def test_a_key_in_a_bytes_result_is_scrubbed(chat):
    key = b"sk-proj-" + b"Ab1" * 20
    with chat.record() as run:
        spanreel.tool(lambda: key)()
    stored = run.path.read_bytes()
    assert key not in stored and base64.b64encode(key) not in stored


def test_a_client_or_a_mock_as_an_argument_matches_and_leaves_no_key(chat):
    search = spanreel.tool(lambda client, database: "found")
    with chat.record() as run:
        search(chat.new_client(api_key="first-key-of-no-known-shape"), Mock())
    with chat.replay():
        search(chat.new_client(api_key="dummy"), Mock())
    assert "first-key" not in run.path.read_text()


def test_redact_keys_finds_the_users_fields_in_a_result_and_no_others(chat):
    order = Order(placed=datetime(2026, 1, 2), lines=[])
    fetch = spanreel.tool(lambda: (order, OrderedDict(state="Vermont")))
    for session in (chat.record, chat.replay):
        with session(redact_keys=["state", "value", "items"]) as run:
            assert fetch()[0] == order
    assert "Vermont" not in run.path.read_text()


def test_postponed_annotations_can_be_read_with_the_tools_own_globals():
    """As AutoGen reads them."""

    @spanreel.tool
    def price(line: "Line") -> "Decimal": ...

    @spanreel.tool
    def early(line: "NotYetDefined"): ...  # noqa: F821

    assert typing.get_type_hints(price, price.__globals__) == {"line": Line, "return": Decimal}
    assert early.__annotations__ == {"line": "NotYetDefined"}


def test_below_it_a_decorator_may_add_and_take_arguments(chat):
    def with_database(method):
        @functools.wraps(method)
        def call(self, *args, attempts=1, **kwargs):
            return method(self, next(databases), *args, **kwargs)

        return call

    class Shop:
        def __init__(self):
            self.id = uuid.uuid4()

        @spanreel.tool
        @with_database
        def stock(self, database, item):
            return database[item]

    databases = iter([{"lamp": 2}] * 3)
    assert Shop().stock("lamp") == 2
    for session in (chat.record(), chat.replay()):
        with session:
            assert Shop().stock("lamp") == Shop().stock(item="lamp", attempts=3) == 2
    assert "[-lamp-] {+desk+}" in chat.miss(lambda: Shop().stock("desk"))


async def test_below_it_a_decorator_may_give_an_object_that_is_async(chat):
    class SyncToAsync:
        def __init__(self, function):
            functools.update_wrapper(self, function)

        async def __call__(self, *args):
            return self.__wrapped__(*args)

    @spanreel.tool
    @SyncToAsync
    def stock(item):
        return shelves.pop(item)

    shelves = {"lamp": 2}
    for session in (chat.record(), chat.replay()):
        with session:
            assert await stock("lamp") == 2


def test_above_a_frameworks_decorator_it_says_where_it_belongs():
    @dataclass
    class FunctionTool:
        function: object

    with pytest.raises(spanreel.SpanreelError, match=r"class FunctionTool\. Put it directly on the function"):
        spanreel.tool(FunctionTool(print))


def test_a_result_that_was_edited_in_the_file_is_not_served(chat):
    @spanreel.tool
    def price():
        return "ten euros"

    with chat.record() as run:
        price()
    run.path.write_text(run.path.read_text().replace("ten euros", "one euro"))
    assert "edited" in chat.miss(price)


def test_simulate_latency_restores_a_tools_time(chat):
    nap = spanreel.tool(name="nap")(lambda: time.sleep(0.05))
    with chat.record():
        nap()
    for simulated in (True, False):
        with chat.replay(simulate_latency=simulated, freeze_time=True):  # only a sleep moves this clock
            start = time.time()
            nap()
            assert (time.time() - start > 0.049) is simulated


@dataclass(frozen=True)
class Approve:
    order: int = 7


class Reject(BaseModel):
    order: int = 7


@dataclass
class Batch:
    actions: list


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Approve(), Reject()),
        (Batch([Approve(), Reject()]), Batch([Reject(), Approve()])),
        ([Approve()] * 99, [*[Approve()] * 98, Reject()]),
        ({"a": Approve(), "b": Reject()}, {"b": Approve(), "a": Reject()}),
        (Enum("Light", "RED").RED, Enum("Size", "SMALL").SMALL),
        (Point(1, 2), namedtuple("Size", "width height")(1, 2)),
    ],
)
def test_equal_values_of_another_class_are_another_argument(chat, one, other):
    perform = spanreel.tool(lambda action: repr(action))
    with chat.record():
        perform(one)
    message = chat.miss(lambda: perform(other))
    assert "the class of action: " in message and "if the change is intended" in message
    with chat.replay(ignore_fields=["action"]):
        perform(other)
    with chat.record(recording_format="jsonl"):
        perform(one), perform(other)
    with chat.replay():
        assert [perform(other), perform(one)] == [repr(other), repr(one)]

    runs = []
    cached = spanreel.cached("performed")(lambda action: runs.append(action) or repr(action))
    assert [cached(one), cached(other), cached(one), cached(other)] == [repr(one), repr(other)] * 2
    assert len(runs) == 2


def test_an_ignored_part_of_an_argument_may_hold_any_class(chat):
    perform = spanreel.tool(lambda batch, action: "done")
    with chat.record():
        perform(Batch([Approve()]), Approve())
    with chat.replay(ignore_fields=["..actions"]):
        perform(Batch([Reject(), Reject()]), Approve())
    message = chat.miss(lambda: perform(Batch([Reject()]), Reject()), ignore_fields=["..actions"])
    assert "the class of action: [-Approve-] {+Reject+}" in message and "class of batch" not in message


def test_plain_data_matches_any_class_and_the_order_of_keys_is_free(chat):
    perform = spanreel.tool(lambda action: "done")
    pairs = [("a", Approve()), ("b", Reject())]
    for one, other in ((Approve(), {"order": 7}), ({"order": 7}, Reject()), (dict(pairs), dict(pairs[::-1]))):
        with chat.record():
            perform(one)
        with chat.replay():
            assert perform(other) == "done"


@pytest.mark.parametrize(
    "hold", [numpy.array, lambda cells: numpy.array(cells, object), lambda cells: Slotted(numpy.array(cells))]
)
def test_cached_keeps_objects_apart_that_hold_other_arrays(hold):
    answers = iter(range(3))
    summary = spanreel.cached("summaries")(lambda report: next(answers))
    assert [summary(Guarded(hold(cells))) for cells in ([1, 2], [1, 3], [[1, 2]], [1, 2])] == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "value",
    [
        {"$type": "set", "$items": []},
        {"a": 1, 2: "b"},
        datetime(2026, 3, 29, 1, 30, tzinfo=ZoneInfo("Europe/Oslo")),
    ],
    ids=["our own tag", "mixed keys", "zone"],
)
def test_a_result_that_json_would_change_comes_back_as_it_was(chat, value):
    give = spanreel.tool(lambda: value)
    for session in (chat.record(), chat.replay()):
        with session:
            assert repr(give()) == repr(value)


def test_a_model_s_extra_fields_count_as_arguments(chat):
    class Note(BaseModel, extra="allow"):
        pass

    send = spanreel.tool(lambda note: "sent")
    with chat.record():
        send(Note(to="ann"))
    assert "[-ann-] {+bob+}" in chat.miss(lambda: send(Note(to="bob")))


class Desk:
    @classmethod
    @spanreel.tool
    def opening_hours(cls):
        return cls.__name__

    @staticmethod
    @spanreel.tool
    def fare(cls):
        return 1


@pytest.mark.parametrize(
    ("function", "recorded", "other"),
    [
        (spanreel.tool(lambda city, cls: 1), {"city": "Oslo", "cls": "economy"}, {"cls": "first"}),
        (spanreel.tool(lambda cls: 1), {"cls": int}, {"cls": str}),
        (spanreel.tool(lambda **links: 1), {"self": "/orders/1"}, {"self": "/orders/2"}),
        (Desk.fare, {"cls": "economy"}, {"cls": "first"}),
    ],
)
def test_an_argument_that_only_has_a_receivers_name_is_compared(chat, function, recorded, other):
    with chat.record():
        function(**recorded)
    with chat.replay():
        function(**recorded)
    assert "changed" in chat.miss(lambda: function(**recorded | other))


def test_a_class_methods_class_is_left_out(chat):
    with chat.record():
        Desk.opening_hours()
    with chat.replay():
        assert type("Branch", (Desk,), {}).opening_hours() == "Desk"


def test_a_recording_that_left_out_an_argument_named_cls_still_replays(chat):
    with chat.record():
        spanreel.tool(lambda city, cls: 1, name="book", ignore="cls")("Oslo", "economy")
    book = spanreel.tool(lambda city, cls: 2, name="book")
    with chat.replay():
        assert book("Oslo", "economy") == 1
    assert "Bergen" in chat.miss(lambda: book("Bergen", "economy"))
