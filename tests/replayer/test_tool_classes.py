"""Replay keeps apart classes that JSON, or a shared name, would confuse."""

import gc
import re
from dataclasses import dataclass, make_dataclass
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Generic, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import boto3
import httpx
import httpx2
import pytest
import requests
from pydantic import BaseModel, create_model

import spanreel
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dialects.framing import json_response

DAY = date(2026, 11, 7)
NEW_YORK = ZoneInfo("America/New_York")
Item = TypeVar("Item")


@dataclass
class Page(Generic[Item]):
    item: Item


@spanreel.tool
def book(when):
    return "booked"


@pytest.mark.parametrize("value", [DAY, Path("notes.txt"), UUID(int=7), Decimal("1.50")])
@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: {"from": [DAY, value]}, Page])
def test_a_value_does_not_match_the_text_that_spells_it(chat, value, wrap):
    for recorded, other in (value, str(value)), (str(value), value):
        with chat.record():
            book(wrap(recorded))
        assert "the class of when" in chat.miss(lambda: book(wrap(other)))  # noqa: B023
        with chat.replay():
            book(wrap(recorded))
        with chat.replay(ignore_fields=["when"]):
            book(wrap(other))


def test_a_recording_that_says_nothing_of_dates_matches_any(chat):
    with chat.record() as run:
        book(DAY)
    spans = read_spans(run.path)
    del spans[-1].attributes[attr.TOOL_TEXT_CLASSES]
    write_spans(run.path, spans)
    with chat.replay():
        assert book(str(DAY)) == book.__wrapped__(DAY)


def test_a_scrubbed_date_may_be_handed_on_as_text(chat):
    @spanreel.tool
    def find():
        return {"born": DAY}

    for session in (chat.record, chat.replay):
        with session(redact_keys=["born"]) as run:
            book(find())
    assert run.report.replayed == 2


def test_a_cache_keeps_a_path_apart_from_its_name():
    Path("notes.txt").write_text("a long document")
    length = spanreel.cached("lengths")(lambda it: len(it if isinstance(it, str) else it.read_text()))
    assert [length(each) for each in ("notes.txt", Path("notes.txt")) * 2] == [9, 15] * 2


def test_of_classes_with_one_name_the_one_with_the_recorded_fields_comes_back(chat):
    schemas = [create_model("Extraction", **{name: (float | None, None)}) for name in ("total", "weight")]

    @spanreel.tool
    def extract(number):
        return schemas[number](total=12.5, weight=3)

    for session in (chat.record(), chat.replay()):
        with session:
            assert [extract(0), extract(1)] == [schemas[0](total=12.5), schemas[1](weight=3)]


def test_another_class_of_that_name_does_not_stand_in(chat):
    other = create_model("Contact", name=(str | None, None))
    found = spanreel.tool(name="find")(lambda: other(name="Ada"))
    with chat.record() as run:
        found()
    spans = read_spans(run.path)
    edited = spans[-1].attributes
    edited[attr.TOOL_OUTCOME] = edited[attr.TOOL_OUTCOME].replace('"name"', '"city"')
    del edited[attr.DIGEST]
    write_spans(run.path, spans)
    with pytest.raises(spanreel.SpanreelError, match="no class named Contact has its fields"), chat.replay():
        found()


@pytest.mark.parametrize(
    "value",
    [
        *map(Decimal, ("Infinity", "NaN")),
        time(9, tzinfo=NEW_YORK),
        datetime(2026, 3, 8, 2, 30, tzinfo=NEW_YORK),  # which the clocks skip
        datetime(2026, 11, 1, 1, 30, fold=1, tzinfo=NEW_YORK),
        Page[int](1),
    ],
    ids=repr,
)
def test_a_rare_value_comes_back_as_it_was(chat, value):
    fetch = spanreel.tool(name="fetch")(lambda: value)
    for session in (chat.record(), chat.replay()):
        with session:
            assert repr(fetch()) == repr(value)


@pytest.mark.parametrize("client", [httpx, httpx2, requests])
def test_an_http_error_keeps_its_request(chat, client):
    chat.other = lambda request: json_response({}, 404)
    secret = "Zx81kQ0vPb27LmT9wYc4"

    @spanreel.tool
    def fetch():
        client.get(f"{chat.url}/orders/7?api_key={secret}").raise_for_status()

    for session in (chat.record(), chat.replay()):
        with session as run, pytest.raises(Exception, match="404") as raised:
            fetch()
        assert raised.value.request.method == "GET"
        for url in (raised.value.request.url, raised.value.response.url):
            assert str(url).startswith(f"{chat.url}/orders/7")
    assert secret not in run.path.read_text()


def test_an_errors_request_is_stored_without_its_password_and_its_query(chat):
    @spanreel.tool
    def fetch():
        raise httpx.ConnectError("refused", request=httpx.Request("GET", "http://bob:hunter2@shop/x?sig=s1g"))

    with chat.record() as run, pytest.raises(httpx.ConnectError):
        fetch()
    assert not re.search("hunter2|s1g", run.path.read_text())


def test_an_input_that_comes_back_as_json_still_matches(chat):
    for session in (chat.record(), chat.replay()):
        with session as run, spanreel.agent("clerk", input=(day := spanreel.run_input(DAY))):
            book(day)
    assert (day, run.report.replayed) == (str(DAY), 1)


def test_an_aws_error_is_of_its_clients_own_class(chat):
    chat.other = lambda request: json_response({"__type": "ResourceNotFoundException"}, 400)

    def client_of(service):
        return boto3.Session("dummy", "dummy", region_name="us-east-1").client(service, endpoint_url=chat.url)

    for session in (chat.record(), chat.replay()):
        tables, _more_tables, streams = map(client_of, ("dynamodb", "dynamodb", "kinesis"))
        describe = spanreel.tool(name="describe")(lambda: tables.describe_table(TableName="orders"))  # noqa: B023
        with session, pytest.raises(Exception, match="ResourceNotFound") as raised:
            describe()
        assert isinstance(raised.value, tables.exceptions.ResourceNotFoundException)
        assert not isinstance(raised.value, streams.exceptions.ResourceNotFoundException)


class Patch(BaseModel):
    title: str | None = None
    assignee: str | None = None


@pytest.mark.parametrize(
    ("recorded", "other", "said"),
    [
        (Patch(title="x"), Patch(title="x", assignee=None), "without assignee"),
        ([Patch(title="x", assignee=None)], [Patch(title="x")], "without assignee"),
        (time(9, tzinfo=NEW_YORK), time(9, tzinfo=ZoneInfo("Asia/Tokyo")), "Tokyo"),
        (
            datetime(2026, 1, 5, tzinfo=ZoneInfo("UTC")),
            datetime(2026, 1, 5, tzinfo=ZoneInfo("Europe/London")),
            "London",
        ),
    ],
)
def test_unset_fields_and_zones_are_matched(chat, recorded, other, said):
    handed_on = spanreel.tool(name="handed_on")(lambda: recorded)
    for session in (chat.record(), chat.replay()):
        with session as run:
            book(handed_on())
    assert said in chat.miss(lambda: book(other))
    spans = read_spans(run.path)
    del spans[-1].attributes[f"spanreel.tool.argument.when.{'unset' if 'without' in said else 'zones'}"]
    write_spans(run.path, spans)
    with chat.replay(allow_unused=True):
        assert book(other) == "booked"


def test_unset_fields_count_beside_a_scrubbed_value_and_in_any_order_of_a_set(chat):
    class Ordered(frozenset):
        def __iter__(self):
            return iter(sorted(super().__iter__(), key=repr, reverse=mode == "replay"))

    frozen = create_model("Frozen", __base__=Patch, __cls_kwargs__={"frozen": True})
    for mode, session in {"record": chat.record, "replay": chat.replay}.items():  # noqa: B007
        with session(redact=["email"]):
            book(Ordered({frozen(title="ann@example.com"), frozen(assignee="b")}))
    other = Ordered({frozen(title="ann@example.com", assignee=None), frozen(assignee="b")})
    assert "the class of when" in chat.miss(lambda: book(other), redact=["email"])


def test_a_scrubbed_zone_is_neither_stored_nor_matched(chat):
    find = spanreel.tool(name="find")(lambda: datetime(2026, 1, 5, tzinfo=NEW_YORK))
    for session in (chat.record, chat.replay):
        with session(redact=["New_York"]) as run:
            book(find())
    assert "New_York" not in run.path.read_text()


def test_a_tool_that_sets_a_field_to_its_default_has_changed_it(chat, caplog):
    with chat.record():
        spanreel.tool(name="clear")(lambda patch: setattr(patch, "assignee", None))(Patch())
    assert "replay=False" in caplog.text


class AppError(RuntimeError):
    pass


class Batch(AppError, ExceptionGroup):
    def derive(self, errors):
        return self.connection and Batch(self.message, errors)


@dataclass(slots=True)
class Refused(Exception):
    status: int


def test_rare_exceptions_come_back_as_they_were(chat):
    @spanreel.tool
    def attempt(how):
        if how == "return":
            return Refused(404)
        raise Batch("two failed", [ValueError("a"), Refused(status=429)])

    for session in (chat.record(), chat.replay()):
        with session:
            assert (returned := attempt("return")) == Refused(404)
            with pytest.raises(Batch, match="two failed") as raised:
                attempt("raise")
        assert str(returned) == "404"
        assert raised.value.exceptions[1].status == 429
        assert repr(raised.value) == "Batch('two failed', [ValueError('a'), Refused(status=429)])"
    assert len(raised.value.subgroup(ValueError).exceptions) == 1
    with chat.record(redact_keys=["status"]) as run:
        spanreel.tool(name="refuse")(lambda: Refused(987654321))()
    assert "987654321" not in run.path.read_text()


def test_an_exception_keeps_its_class_though_an_attribute_no_longer_fits(chat):
    @spanreel.tool
    def fail():
        raise error

    detail, error = make_dataclass("Detail", ["code"]), LookupError("not found")
    error.detail, error.status = detail(404), 404
    with chat.record(), pytest.raises(LookupError):
        fail()
    del error.detail, detail
    gc.collect()
    with chat.replay(), pytest.raises(LookupError, match="not found") as raised:
        fail()
    assert vars(raised.value) == {"status": 404}


class Restored(BaseModel):
    when: datetime

    def __getstate__(self):
        return {"at": self.when}

    def __setstate__(self, state):
        object.__setattr__(self, "__dict__", {"when": state["at"]})
        object.__setattr__(self, "__pydantic_extra__", None)


def test_a_model_that_restores_itself_replays_as_an_argument(chat):
    get = spanreel.tool(name="get")(lambda: Restored(when=datetime(2026, 1, 1)))
    year_of = spanreel.tool(name="year_of")(lambda it: it.when.year)
    for session in (chat.record(), chat.replay()):
        with session:
            assert year_of(get()) == 2026
