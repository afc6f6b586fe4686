"""The real clocks and date classes, where freezegun has put fakes in their place."""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any


def real_clock(name: str) -> Callable[[], Any]:
    """A function of `time`. freezegun replaces these in every module, but doesn't look inside a partial."""
    return partial(getattr(sys.modules.get("freezegun.api"), f"real_{name}", getattr(time, name)))


def real_class(kind: type) -> Any:
    """freezegun's `date` and `datetime` are subclasses, which pydantic doesn't know."""
    return kind.__base__ if kind.__module__ == "freezegun.api" else kind


def read_as(kind: str) -> Any:
    """Has pydantic read a "date" or "datetime" without looking at the class."""
    from pydantic import GetPydanticSchema

    return GetPydanticSchema(lambda *_: {"type": kind})
