"""Notices that an object changed while a tool ran. Replay skips the tool, and so the change."""

import operator
import sys
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from pydantic import BaseModel

from spanreel_instrumentation.values import LEAVES, SCALARS, fields_of, is_builtin_iterator, state_of

_MOST_PARTS = 5000
"""A context may lead to a whole search index. The nearest parts are watched."""
_WITHOUT_PARTS = (*SCALARS, *LEAVES, type, FunctionType, ModuleType)
"""The last three lead to the whole program."""


class Watch:
    def __init__(self, objects: Mapping[str, Any]) -> None:
        self._before: dict[int, tuple[str, Any, list[Any]]] = {}
        self._used_up = next((name for name, value in objects.items() if is_builtin_iterator(value)), None)
        waiting, room = deque(objects.items()), _MOST_PARTS
        while waiting:
            name, value = waiting.popleft()
            if id(value) not in self._before and (parts := _parts(value)) is not None:
                self._before[id(value)] = name, value, parts
                waiting.extend((name, part) for part in parts[: max(room, 0)])
                room -= len(parts)

    def changed(self) -> str | None:
        """The name of one of the objects."""
        for name, value, before in self._before.values():
            now = _parts(value) or []
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                return name
        return self._used_up


def _parts(value: Any) -> list[Any] | None:
    """One level of it. An object's private attributes are its own business."""
    with suppress(Exception):  # any object at all, and another thread may be changing it
        if not isinstance(value, _WITHOUT_PARTS):
            if isinstance(value, dict):
                return [*value, *value.values()]
            if isinstance(value, list | tuple | set | deque):
                return list(value)
            state = fields_of(value) or state_of(value)
            # A model's field may be set to the default that it had.
            given = sorted(map(sys.intern, value.model_fields_set)) if isinstance(value, BaseModel) else []
            return [*(part for name, part in state.items() if name[0] != "_"), *given]
    return None
