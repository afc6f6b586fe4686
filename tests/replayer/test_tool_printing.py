"""Frameworks print a tool's result or error into the next prompt, so a replayed one has to print the same."""

import ast
import collections
import contextlib
import copy
import json
import math
import pickle
import subprocess
import traceback
import urllib.error
import urllib.request
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from importlib import import_module, metadata
from typing import Literal

import aiohttp
import dateutil.tz
import numpy
import pytest
import requests
import yaml
import yarl
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator
from pydantic_core import PydanticCustomError

import spanreel
from spanreel_instrumentation.dialects.framing import json_response

ZONES = [
    *(UTC, timezone(timedelta(hours=-3.5)), timezone(timedelta(hours=1), "CET")),
    *(dateutil.tz.tzutc(), dateutil.tz.tzoffset("IST", 19800)),
    TypeAdapter(datetime).validate_python("2026-01-01T00:00:00Z").tzinfo,
]


class Seat(BaseModel):
    row: int = Field(1, gt=0)
    side: Literal["left", "right"] = "left"
    price: Decimal = Field(Decimal(1), le=Decimal("9.5"))
    name: str = ""

    @field_validator("name")
    @classmethod
    def is_known(cls, name):
        raise ValueError(f"{name} is unknown") if name else PydanticCustomError("empty", "No name given")


def both_ways(chat, function):
    """What it gives or raises when recorded, and in replay."""
    tool, outcomes = spanreel.tool(name="tool")(function), []
    for session in (chat.record(), chat.replay()):
        with session as run:
            try:
                outcomes.append(tool())
            except Exception as error:
                outcomes.append(error)
    assert run.calls[0].replayed
    return outcomes


def fail(error):
    raise error


@pytest.mark.parametrize("zone", ZONES, ids=repr)
def test_a_time_keeps_its_kind_of_zone(chat, zone):
    live, replayed = both_ways(chat, lambda: [datetime(2026, 7, 1, 9, tzinfo=zone), time(9, tzinfo=zone)])
    assert (replayed, repr(replayed), replayed[0].tzname()) == (live, repr(live), live[0].tzname())
    assert repr(copy.deepcopy(replayed)) == repr(pickle.loads(pickle.dumps(replayed))) == repr(live)
    assert live[0].astimezone(replayed[0].tzinfo).hour == 9


def test_numpys_numbers_and_arrays(chat):
    table = numpy.arange(6, dtype="float32").reshape(2, 3) / 7
    values = [
        table.mean(),
        numpy.float64("nan"),
        table.argmax(),
        table.any(),
        table.T,
        table[:0],
        numpy.array(3),
    ]
    live, replayed = both_ways(chat, lambda: values)
    assert repr(replayed) == repr(live) and (replayed[4] == table.T).all()
    with pytest.raises(spanreel.SpanreelError, match="ndarray can't be stored"), chat.record():
        spanreel.tool(lambda: numpy.array([object()]))()


@pytest.mark.parametrize(
    "function",
    [
        lambda: json.loads("{"),
        lambda: ast.parse("1 +"),
        lambda: b"\xff".decode(),
        lambda: import_module("no_such_module"),
        lambda: metadata.version("no-such-package"),
        lambda: fail(subprocess.CalledProcessError(2, ["make"], b"out")),
        lambda: Seat(row=0, side="up", name="Kim"),
        lambda: Seat(name=""),
        lambda: Seat(row=object, price=10),
    ],
)
def test_an_error_has_the_same_class_and_texts(chat, function):
    live, replayed = both_ways(chat, function)
    assert isinstance(replayed, type(live)) and type(replayed).__name__ == type(live).__name__
    assert (str(replayed), repr(replayed)) == (str(live), repr(live))
    assert getattr(replayed, "name", None) == getattr(live, "name", None)


@pytest.mark.parametrize("get", [requests.get, urllib.request.urlopen])
def test_an_error_that_wraps_another(chat, get):
    chat.provider.stop()
    live, replayed = both_ways(chat, lambda: get(chat.url))
    assert (type(replayed), str(replayed), repr(replayed)) == (type(live), str(live), repr(live))


def test_a_validation_error_has_the_same_json(chat):
    live, replayed = both_ways(chat, lambda: Seat(row=0, side="up", name="Kim"))
    assert (type(replayed), replayed.json()) == (ValidationError, live.json())


@pytest.mark.parametrize(
    "function",
    [
        lambda: yaml.safe_load("a: ["),
        lambda: fail(
            aiohttp.ClientResponseError(aiohttp.RequestInfo(yarl.URL("http://shop.test"), "GET", {}), ())
        ),
    ],
)
def test_an_error_whose_message_is_made_of_what_cannot_be_stored(chat, function):
    live, replayed = both_ways(chat, function)
    assert isinstance(replayed, type(live)) and str(live) == str(replayed) and repr(replayed)
    assert str(pickle.loads(pickle.dumps(replayed))) == str(live)
    assert traceback.format_exception_only(replayed) == traceback.format_exception_only(live)


def test_urllibs_http_error_is_still_a_reply(chat):
    chat.other = lambda request: json_response({}, 404)
    live, replayed = both_ways(chat, lambda: urllib.request.urlopen(f"{chat.url}/orders/7"))
    with live, replayed:
        assert (type(replayed), replayed.code, replayed.reason) == (urllib.error.HTTPError, 404, live.reason)
        assert traceback.format_exception_only(replayed) == traceback.format_exception_only(live)


def test_an_error_that_holds_itself(chat):
    error = LookupError("gone")
    error.first = error
    assert str(both_ways(chat, lambda: fail(error))[1].first) == "gone"


def test_a_number_too_long_to_print(chat):
    assert both_ways(chat, lambda: math.factorial(2000)) == [math.factorial(2000)] * 2


class Unbound:
    """As Flask's `request` is outside a request."""

    @property
    def __class__(self):
        raise RuntimeError("Working outside of request context.")


class Remote(collections.UserDict):
    def __getitem__(self, key):
        raise ConnectionError


@pytest.mark.parametrize("make", [Unbound, lambda: Remote(a=1), lambda: 10**5000])
def test_an_argument_that_cannot_be_read_does_not_fail_the_call(chat, make):
    tool = spanreel.tool(lambda given: "ran")
    for session in (contextlib.nullcontext(), chat.record(), chat.replay()):
        with session, spanreel.agent("clerk", input=make()):
            assert tool(make()) == "ran"


def test_an_error_that_cannot_be_printed_reaches_the_application():
    class Mute(Exception):
        __str__ = None

    with pytest.raises(Mute):
        spanreel.tool(lambda: fail(Mute()))()
