"""A tool's result class changes after the recording was made."""

import dataclasses
import functools
import uuid
from collections import namedtuple

import pydantic
import pytest

import spanreel

REQUIRED = ...


def model(fields):
    return pydantic.create_model("Order", **{name: (object, each) for name, each in fields.items()})


def data(fields):
    listed = [(name, object) if each is REQUIRED else (name, object, each) for name, each in fields.items()]
    return dataclasses.make_dataclass("Order", listed)


def row(fields):
    return namedtuple("Order", fields, defaults=[each for each in fields.values() if each is not REQUIRED])


@spanreel.tool
def fetch():
    return Order(item="lamp", price=2)  # noqa: F821


@pytest.fixture
def declare(chat, monkeypatch):
    """The first time, it also records."""

    def declare(make, **fields):
        is_first = "Order" not in globals()
        monkeypatch.setitem(globals(), "Order", kind := make(fields))
        kind.__module__ = __name__
        if is_first:
            with chat.record():
                chat.ask(repr(fetch()))
        return kind

    return declare


@pytest.mark.parametrize("make", [model, data, row])
@pytest.mark.parametrize(
    "fields",
    [{"item": REQUIRED}, {"price": REQUIRED, "item": REQUIRED}, {"item": REQUIRED, "price": 0, "tax": 5}],
    ids=["removed", "moved", "added"],
)
def test_it_comes_back_in_todays_shape_and_so_changes_the_prompt(chat, declare, make, fields):
    declare(make, item=REQUIRED, price=REQUIRED)
    kind = declare(make, **fields)
    with chat.replay(allow_unused=True):
        order = fetch()
    expected = kind(**{name: each for name, each in {"item": "lamp", "price": 2}.items() if name in fields})
    assert (repr(order), hasattr(order, "price")) == (repr(expected), "price" in fields)
    assert "changed" in chat.miss(lambda: chat.ask(repr(fetch())))


@pytest.mark.parametrize(
    ("make", "new"),
    [*((make, REQUIRED) for make in (model, data, row)), (model, pydantic.Field(default_factory=uuid.uuid4))],
)
def test_a_new_field_without_a_plain_default_is_named(chat, declare, make, new):
    declare(make, item=REQUIRED, price=REQUIRED)
    declare(make, item=REQUIRED, price=REQUIRED, tax=new)
    with pytest.raises(spanreel.SpanreelError, match="Order has a new field, tax"), chat.replay():
        fetch()


@pytest.mark.parametrize(("make", "field"), [(model, pydantic.Field), (data, dataclasses.field)])
def test_a_new_list_starts_empty(chat, declare, make, field):
    declare(make, item=REQUIRED, price=REQUIRED)
    declare(make, item=REQUIRED, price=REQUIRED, notes=field(default_factory=list))
    with chat.replay(allow_unused=True):
        assert fetch().notes == []


class Partial(pydantic.BaseModel):
    item: str
    price: int

    @functools.cached_property
    def label(self):
        return uuid.uuid4().hex


def test_an_unchanged_class_may_lack_a_field_and_hold_more(chat):
    made = Partial.model_construct(item="lamp")
    label, tool = made.label, spanreel.tool(lambda: made)
    for session in (chat.record(), chat.replay()):
        with session:
            assert vars(tool()) == {"item": "lamp", "label": label}


@pytest.mark.parametrize("was", ["a plain function", "a generator"])
def test_a_function_that_became_a_generator_or_the_reverse(chat, was):
    tools = {"a plain function": lambda: [1, 2], "a generator": lambda: (yield from [1, 2])}
    with chat.record():
        assert list(spanreel.tool(tools.pop(was))()) == [1, 2]
    [now] = tools.values()
    assert f"was recorded as {was}" in chat.miss(lambda: list(spanreel.tool(now)()))
