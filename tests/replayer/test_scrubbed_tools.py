"""A tool's result replays after `redact_keys` has replaced a field of any type in it."""

from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy
import pytest
from pydantic import BaseModel

import spanreel
from spanreel_instrumentation.redaction import PLACEHOLDER
from tests.support.secrets import stored_text

MARK = "77313"
Row = namedtuple("Row", "private plan")


class Level(Enum):
    SOME = f"x{MARK}"


class Address(BaseModel):
    street: str
    floor: int | None = None


class Model(BaseModel):
    private: object
    plan: str


@dataclass
class Data:
    private: object
    plan: str


# Each value, and what of it must not be stored.
VALUES = {
    "date": (date(1931, 7, 13), "1931-07"),
    "utc": (datetime(1931, 7, 13, tzinfo=UTC), "1931-07"),
    "numpy number": (numpy.int64(MARK), MARK),
    "time": (datetime(1931, 7, 13, 9, 5, 7, 120000), "1931-07"),
    "decimal": (Decimal(f"{MARK}.25"), f"{MARK}.25"),
    "uuid": (UUID(int=0x77313), "-000000077313"),
    "enum": (Level.SOME, f"x{MARK}"),
    "bytes": (f"x{MARK}".encode(), f"x{MARK}"),
    "tuple": ((f"x{MARK}", 2), f"x{MARK}"),
    "model": (Address(street=f"x{MARK}"), f"x{MARK}"),
}


def replayed(chat, result, use=lambda result: None, **options):
    @spanreel.tool
    def account():
        return result

    for session in (chat.record, chat.replay):
        with session(**options or {"redact_keys": ["private"]}):
            use(answer := account())
    return answer


@pytest.mark.parametrize("holder", [dict, Model, Data, Row])
@pytest.mark.parametrize(("value", "secret"), VALUES.values(), ids=VALUES)
def test_it_is_not_stored_and_the_request_that_prints_it_matches(chat, workdir, holder, value, secret):
    chat.script = lambda prompt: "Noted."
    result = replayed(chat, holder(private=value, plan="basic"), lambda result: chat.ask(str(result)))
    assert type(result) is holder and "'basic'" in str(result) and PLACEHOLDER.search(str(result))
    assert secret not in stored_text(workdir)


def test_containers_keep_their_types(chat):
    moment = datetime(1931, 7, 13, tzinfo=ZoneInfo("Europe/Oslo"))
    private = [Address(street="a"), deque("b", maxlen=3), defaultdict(list, c="d"), moment, b"\xff"]
    address, queue, table, when, binary = replayed(chat, {"private": private})["private"]
    assert (address.model_fields_set, queue.maxlen, table.default_factory) == ({"street"}, 3, list)
    assert all(map(PLACEHOLDER.fullmatch, (address.street, queue[0], table["c"], when, binary.decode())))


def test_an_array_becomes_a_list_of_placeholders(chat, workdir):
    result = replayed(chat, {"private": numpy.array([[int(MARK), 2]])})
    assert len(list(filter(PLACEHOLDER.fullmatch, result["private"]))) == 2
    assert MARK not in stored_text(workdir)


def test_a_date_that_a_pattern_finds_becomes_its_placeholder(chat):
    result = replayed(chat, [date(1931, 7, 13), date(2026, 1, 2)], redact=[r"19\d\d-\d\d-\d\d"])
    assert PLACEHOLDER.fullmatch(result[0]) and result[1] == date(2026, 1, 2)


def test_a_named_tuple_is_scrubbed_among_arguments_and_notes(chat, workdir):
    @spanreel.tool
    def plan_of(row):
        return row.plan

    for session in (chat.record, chat.replay):
        with session(redact_keys=["private"]), spanreel.step("look up", input=Row(f"x{MARK}", "basic")):
            assert plan_of(Row(f"x{MARK}", "basic")) == "basic"
    assert f"x{MARK}" not in stored_text(workdir)
