"""The classes in a tool's arguments. Plain JSON can't tell Approve() from Reject(), or a date from text."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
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
_PREFIX = "spanreel.tool.argument."
_WRITTEN_AS_TEXT = (*LEAVES, PurePath, AnyUrl, bytes)
_NONE = "{}"


class Classes(NamedTuple):
    """What the arguments' JSON leaves out."""

    traits: Mapping[tuple[str, str], str]
    """By an argument's name and a kind in `_TRAITS`."""
    as_text: str
    """For each argument that has any, the classes of its dates, paths and the like, as JSON."""
    matches_any_text: bool = False

    def attributes(self, is_kept: bool) -> Attributes:
        """A recording also says that it has no dates and the like, as one that is silent matches any."""
        found = {attr.TOOL_TEXT_CLASSES: self.as_text} if is_kept or self.as_text != _NONE else {}
        for (name, kind), text in self.traits.items():
            found[f"{_PREFIX}{name}.{kind}"] = text
        return found

    def changes(self, recorded: Attributes) -> list[tuple[str, str, str]]:
        """Each argument's name, old and new classes. Plain data is held to no model or dataclass."""
        as_text = recorded.get(attr.TOOL_TEXT_CLASSES, self.as_text)
        if as_text == self.as_text and not self.traits:
            return []
        pairs = self._pairs(recorded, "classes")
        # A scrubbed date comes back from a replayed tool as text.
        has_its_dates = not (self.matches_any_text or REDACTED in recorded.get(attr.TOOL_ARGUMENTS, ""))
        if has_its_dates:
            with suppress(ValueError, TypeError):  # the file may hold anything
                old, new = json.loads(as_text), json.loads(self.as_text)
                pairs += [(name, old.get(name, "str"), new.get(name, "str")) for name in old | new]
        finer = [] if self.matches_any_text else self._pairs(recorded, "unset")
        finer += self._pairs(recorded, "zones") if has_its_dates else []
        return [pair for pair in pairs if pair[1] != pair[2]] or [
            pair for pair in finer if pair[1] != pair[2]
        ]

    def _pairs(self, recorded: Attributes, wanted: str) -> list[tuple[str, str, str]]:
        return [
            (name, recorded.get(f"{_PREFIX}{name}.{kind}", new), new)
            for (name, kind), new in self.traits.items()
            if kind == wanted
        ]


_PLAIN = Classes({}, _NONE)


def classes_in(arguments: Mapping[str, Any], scrub: Callable[[str], str]) -> Classes:
    traits, as_text = {}, {}
    for name, value in arguments.items():
        if type(value) not in SCALARS:
            with suppress(Exception):  # a proxy may refuse to be read
                parts = list(_parts(value, ()))
                for kind, describe in _TRAITS.items():
                    text = _joined(filter(None, map(describe, parts)))
                    if text and (kind != "zones" or scrub(text) == text):  # replay can't bring that one back
                        traits[name, kind] = text
                if text := _joined(filter(None, map(_text_class, parts))):
                    as_text[name] = text
    return Classes(traits, json.dumps(as_text, sort_keys=True)) if traits or as_text else _PLAIN


def _joined(names: Iterator[str]) -> str:
    if len(text := " ".join(names)) <= _LONGEST:
        return text
    return f"{text[:_LONGEST]}… {sha256_hex(text.encode(errors='replace'))[:16]}"


def _text_class(value: Any) -> str:
    return next((kind.__name__ for kind in _WRITTEN_AS_TEXT if isinstance(value, kind)), "")


def _declared_class(value: Any) -> str:
    """Of a model, a dataclass, a named tuple or an enum."""
    is_one = fields_of(value) is not None or isinstance(value, Enum) or hasattr(type(value), "_fields")
    return type(value).__name__ if is_one else ""


def _unset_fields(value: Any) -> str:
    """`exclude_unset` tells a default from a value that was given. Settings have theirs from the machine."""
    kind = type(value)
    if not isinstance(value, BaseModel) or any(base.__name__ == "BaseSettings" for base in kind.__mro__):
        return ""
    given = getattr(value, "model_fields_set", kind.model_fields)  # its own `__setstate__` may leave none
    unset = ", ".join(sorted(kind.model_fields.keys() - given))
    return f"{kind.__name__} without {unset}" if unset else kind.__name__


def _zone(value: Any) -> str:
    """Two zones may have the same offset on just this day."""
    key = getattr(getattr(value, "tzinfo", None), "key", None) if isinstance(value, (*DATES, time)) else None
    return f"{_text_class(value)} in {key}" if key else ""


_TRAITS = {"classes": _declared_class, "unset": _unset_fields, "zones": _zone}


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
        yield from (
            parts
            if is_ordered
            else sorted(parts, key=lambda p: (type(p).__name__, _unset_fields(p), _zone(p)))
        )
