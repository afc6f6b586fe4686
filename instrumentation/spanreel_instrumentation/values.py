"""Python values as plain JSON, to show and compare."""

import dataclasses
import io
import re
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from spanreel_instrumentation.frozen import real_class
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.run_contexts import is_run_context
from spanreel_instrumentation.secret_names import is_credential_field
from spanreel_instrumentation.span import sha256_hex

TAG = "$type"
SCALARS = (str, int, float, bool, type(None))
DATES = (real_class(datetime), real_class(date))
LEAVES = (*DATES, time, timedelta, Decimal, Fraction, complex, UUID, Path, IPv4Address, IPv6Address)
MOST_DEPTH = 100
_ITERATOR_MODULES = ("builtins", "itertools", "csv", "_csv")
_PARTS_DEPTH = 8  # objects that all refer to each other have very many paths
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+| id='\d+'(?=>$)")  # the second is a mock's


def plain(value: Any, names: Set[str] = frozenset(), inside: tuple[int, ...] = ()) -> Json:
    """Takes anything. Equal values give equal JSON in every process.

    A named tuple is a list, unless it has a field among `names`, which scrubbing must be able to find.
    """
    if type(value) in SCALARS:
        return hex(value) if is_huge(value) else value
    if not (id(value) in inside or len(inside) > MOST_DEPTH or is_run_context(value)):
        with suppress(Exception):  # a proxy or a lazy mapping may refuse to be read
            return _plain_object(value, names, (*inside, id(value)))
    return f"<{type(value).__name__}>"


def is_huge(value: Any) -> bool:
    """Python refuses to write such a number in decimal."""
    return type(value) is int and value.bit_length() > 14_000


def _plain_object(value: Any, names: Set[str], inside: tuple[int, ...]) -> Json:
    if names and isinstance(value, tuple) and any(f.lower() in names for f in getattr(value, "_fields", ())):
        value = dict(zip(value._fields, value, strict=False))  # type: ignore[attr-defined]
    if isinstance(value, Mapping):
        return {str(plain(key, names, inside)): plain(item, names, inside) for key, item in value.items()}
    if isinstance(value, list | tuple | deque):
        return [plain(item, names, inside) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, names, inside) for item in value), key=repr)
    if isinstance(value, Enum):
        return plain(value.value, names, inside)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode("utf-8", "backslashreplace")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, (*LEAVES, str, int, float, PurePath, AnyUrl)):
        return str(value)
    if (fields := fields_of(value)) is not None:
        return plain(fields, names, inside)
    if (content := _array_content(value)) is not None:
        return plain(content, names, inside)
    if isinstance(value, io.BytesIO | io.StringIO) and not value.closed:
        return plain(value.getvalue(), names, inside)
    if not has_no_repr(value):
        with suppress(Exception):  # a broken repr must not fail the call
            return _ADDRESS.sub("", repr(value))
    state = state_of(value, with_parts=len(inside) < _PARTS_DEPTH)
    public = {key: item for key, item in state.items() if key[0] != "_" and not is_credential_field(key)}
    return {TAG: type(value).__name__, **plain(public, names, inside)}


def _array_content(value: Any) -> Any:
    """Of an array, a table or an image, whose repr leaves out the middle or more."""
    kind = type(value)
    if hasattr(kind, "__array__"):
        with suppress(Exception):
            return _with_labels(value, value.__array__().tolist())
        with suppress(Exception):  # a tensor on a GPU, or with a gradient, refuses to become an array
            return value.tolist()
    elif hasattr(kind, "__array_interface__"):
        with suppress(Exception):
            return f"{_ADDRESS.sub('', repr(value))} sha256 {sha256_hex(value.tobytes())}"
    return None


def _with_labels(table: Any, cells: Any) -> Any:
    """Each column goes under its name, where `redact_keys` finds it."""
    kind = type(table)
    if attribute := next((name for name in ("column_names", "columns") if hasattr(kind, name)), None):
        cells = [{name: [row[at] for row in cells]} for at, name in enumerate(getattr(table, attribute))]
    return {"index": table.index, "cells": cells} if hasattr(kind, "axes") else cells  # pandas


def is_builtin_iterator(value: Any) -> bool:
    """Such as a generator. What it holds can't be seen without using it up."""
    return type(value).__module__ in _ITERATOR_MODULES and isinstance(value, Iterator | AsyncIterator)


def has_no_repr(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__repr__ is object.__repr__


def state_of(value: Any, with_parts: bool = True) -> dict[str, Any]:
    """Its data and its parts, which are objects of its own module: behind a client lies the whole program."""
    kind, found = type(value), {}
    for key, item in attributes_of(value):
        if is_data(item) or (with_parts and type(item).__module__ == kind.__module__):
            is_shown = isinstance(getattr(kind, key.lstrip("_"), None), property)
            found[key.lstrip("_") if is_shown else key] = item
    return found


def arrays_held_by(value: Any, inside: tuple[int, ...] = ()) -> Iterator[tuple[str, Json]]:
    """The arrays, tables and images that `state_of` leaves out, also those of its parts."""
    if id(value) in inside or len(inside) > _PARTS_DEPTH:
        return
    for key, item in attributes_of(value):
        kind = type(item)
        if kind.__name__ == "ndarray" and not item.dtype.hasobject:  # as a list, it might not fit in memory
            yield key, [str(item.dtype), item.shape, sha256_hex(item.tobytes())]
        elif (content := _array_content(item)) is not None:
            yield key, plain(content)
        elif kind.__module__ == type(value).__module__ and has_no_repr(item):
            yield from arrays_held_by(item, (*inside, id(value)))


def attributes_of(value: Any) -> Iterator[tuple[str, Any]]:
    state = object.__getstate__(value)
    tables: Any = state if isinstance(state, tuple) else (state,)  # with slots, there are two
    return (pair for table in tables for pair in (table or {}).items())


def is_data(value: Any) -> bool:
    kinds = (*SCALARS, *LEAVES, bytes, list, tuple, set, frozenset, dict, Enum, BaseModel)
    return isinstance(value, kinds) or dataclasses.is_dataclass(value)


def fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseModel):
        return {**value.__dict__, **(value.model_extra or {})}
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None
