"""The classes in a tool's arguments. Their plain JSON has none, and so can't tell Approve() from Reject()."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from spanreel_instrumentation.run_contexts import is_run_context
from spanreel_instrumentation.span import Attributes, sha256_hex
from spanreel_instrumentation.values import SCALARS, fields_of, plain

_LONGEST = 200
_PREFIX, _SUFFIX = "spanreel.tool.argument.", ".classes"


def classes_in(arguments: Mapping[str, Any]) -> dict[str, str]:
    """For each argument that has any, the names of its models, dataclasses, named tuples and enums."""
    found = {}
    for name, value in arguments.items():
        if type(value) not in SCALARS:
            with suppress(Exception):  # a proxy may refuse to be read
                if text := " ".join(_names(value, ())):
                    found[name] = text if len(text) <= _LONGEST else _shortened(text)
    return found


def as_attributes(classes: Mapping[str, str]) -> Attributes:
    return {_PREFIX + name + _SUFFIX: text for name, text in classes.items()}


def changed_classes(recorded: Attributes, classes: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Each argument's name, old and new classes. Plain data on either side is held to no class."""
    pairs = ((name, recorded.get(_PREFIX + name + _SUFFIX, new), new) for name, new in classes.items())
    return [(name, old, new) for name, old, new in pairs if old != new]


def _shortened(text: str) -> str:
    return f"{text[:_LONGEST]}… {sha256_hex(text.encode(errors='replace'))[:16]}"


def _names(value: Any, inside: tuple[int, ...]) -> Iterator[str]:
    if type(value) in SCALARS or id(value) in inside or is_run_context(value):
        return
    fields = fields_of(value)
    if fields is not None or isinstance(value, Enum) or hasattr(type(value), "_fields"):
        yield type(value).__name__
    parts = value if fields is None else fields
    if isinstance(parts, dict):
        parts = [parts[key] for key in sorted(parts, key=lambda key: str(plain(key)))]
    if isinstance(parts, list | tuple | deque | set | frozenset):
        names = [name for part in parts for name in _names(part, (*inside, id(value)))]
        yield from sorted(names) if isinstance(parts, set | frozenset) else names
