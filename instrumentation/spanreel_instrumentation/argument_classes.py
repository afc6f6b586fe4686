"""The classes in a tool's arguments. Plain JSON can't tell Approve() from Reject(), or a date from text."""

import json
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import time
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple

from pydantic import AnyUrl, BaseModel

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.run_contexts import is_run_context
from spanreel_instrumentation.secrets import REDACTED
from spanreel_instrumentation.span import Attributes, sha256_hex
from spanreel_instrumentation.values import DATES, LEAVES, SCALARS, fields_of, plain

_LONGEST = 200
_PREFIX, _SUFFIX, _DETAILS = "spanreel.tool.argument.", ".classes", ".details"
_WRITTEN_AS_TEXT = (*LEAVES, PurePath, AnyUrl, bytes)
_NONE = "{}"


class Classes(NamedTuple):
    """For each argument that has any, the names of its classes."""

    declared: Mapping[str, str]
    """Models, dataclasses, named tuples and enums."""
    as_text: str
    """Dates, paths and the like, as JSON."""
    details: Mapping[str, str]
    """The fields of a model that were left unset, and the zone of a time."""
    matches_any_text: bool = False

    def attributes(self, is_kept: bool) -> Attributes:
        """A recording also says that it has no dates and the like, as one that is silent matches any."""
        found = {attr.TOOL_TEXT_CLASSES: self.as_text} if is_kept or self.as_text != _NONE else {}
        for name, text in self.declared.items():
            found[_PREFIX + name + _SUFFIX] = text
        for name, text in self.details.items():
            found[_PREFIX + name + _DETAILS] = text
        return found

    def changes(self, recorded: Attributes) -> list[tuple[str, str, str]]:
        """Each argument's name, old and new classes. Plain data is held to no model or dataclass."""
        as_text = recorded.get(attr.TOOL_TEXT_CLASSES, self.as_text)
        if as_text == self.as_text and not (self.declared or self.details):
            return []
        pairs = _pairs(recorded, _SUFFIX, self.declared)
        # A scrubbed date comes back from a replayed tool as text.
        if not (self.matches_any_text or REDACTED in recorded.get(attr.TOOL_ARGUMENTS, "")):
            with suppress(ValueError, TypeError):  # the file may hold anything
                old, new = json.loads(as_text), json.loads(self.as_text)
                pairs += [(name, old.get(name, "str"), new.get(name, "str")) for name in old | new]
            if all(old == new for _, old, new in pairs):
                pairs = _pairs(recorded, _DETAILS, self.details)
        return [(name, old, new) for name, old, new in pairs if old != new]


_PLAIN = Classes({}, _NONE, {})


def _pairs(recorded: Attributes, suffix: str, texts: Mapping[str, str]) -> list[tuple[str, str, str]]:
    return [(name, recorded.get(_PREFIX + name + suffix, new), new) for name, new in texts.items()]


def classes_in(arguments: Mapping[str, Any]) -> Classes:
    declared, as_text, details = {}, {}, {}
    for name, value in arguments.items():
        if type(value) not in SCALARS:
            with suppress(Exception):  # a proxy may refuse to be read
                parts = list(_parts(value, ()))
                if text := _joined(type(part).__name__ for part in parts if _is_declared(part)):
                    declared[name] = text
                if text := _joined(filter(None, map(_text_class, parts))):
                    as_text[name] = text
                if text := _joined(filter(None, map(_details, parts))):
                    details[name] = text
    return Classes(declared, json.dumps(as_text, sort_keys=True), details) if declared or as_text else _PLAIN


def _joined(names: Iterator[str]) -> str:
    if len(text := " ".join(names)) <= _LONGEST:
        return text
    return f"{text[:_LONGEST]}… {sha256_hex(text.encode(errors='replace'))[:16]}"


def _is_declared(value: Any) -> bool:
    return fields_of(value) is not None or isinstance(value, Enum) or hasattr(type(value), "_fields")


def _text_class(value: Any) -> str:
    return next((kind.__name__ for kind in _WRITTEN_AS_TEXT if isinstance(value, kind)), "")


def _details(value: Any) -> str:
    """`exclude_unset` tells a default from a value that was given, and zones may agree just on one day."""
    if isinstance(value, BaseModel):
        unset = ", ".join(sorted(type(value).model_fields.keys() - value.model_fields_set))
        return type(value).__name__ + f" without {unset}" * bool(unset)
    if isinstance(value, (*DATES, time)) and (zone := getattr(value, "tzinfo", None)):
        return f"{_text_class(value)} in {getattr(zone, 'key', None) or 'an unnamed zone'}"
    return ""


def _parts(value: Any, inside: tuple[int, ...]) -> Iterator[Any]:
    """It and all that it holds, apart from plain numbers and texts."""
    if type(value) in SCALARS or id(value) in inside or is_run_context(value):
        return
    yield value
    held = value if (fields := fields_of(value)) is None else fields
    if isinstance(held, dict):
        held = [held[key] for key in sorted(held, key=lambda key: str(plain(key)))]
    if isinstance(held, list | tuple | deque | set | frozenset):
        parts = [part for each in held for part in _parts(each, (*inside, id(value)))]
        is_ordered = not isinstance(held, set | frozenset)
        yield from parts if is_ordered else sorted(parts, key=lambda part: type(part).__name__)
