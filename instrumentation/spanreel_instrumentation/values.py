"""Python values as plain JSON, to show and compare."""

import dataclasses
import io
import re
from collections import deque
from collections.abc import Mapping, Set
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
from spanreel_instrumentation.secrets import is_credential_field

TAG = "$type"
SCALARS = (str, int, float, bool, type(None))
DATES = (real_class(datetime), real_class(date))
LEAVES = (*DATES, time, timedelta, Decimal, Fraction, complex, UUID, Path, IPv4Address, IPv6Address)
_PARTS_DEPTH = 8  # objects that all refer to each other have very many paths
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+| id='\d+'(?=>$)")  # the second is a mock's


def plain(value: Any, names: Set[str] = frozenset(), inside: tuple[int, ...] = ()) -> Json:
    """Takes anything. Equal values give equal JSON in every process.

    A named tuple is a list, unless it has a field among `names`, which scrubbing must be able to find.
    """
    if type(value) in SCALARS:
        return value
    name = type(value).__name__
    if id(value) in inside or len(inside) > 100 or is_run_context(value):
        return f"<{name}>"
    inside = (*inside, id(value))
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
    if isinstance(value, bytes | bytearray):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, (*LEAVES, str, int, float, PurePath, AnyUrl)):
        return str(value)
    if (fields := fields_of(value)) is not None:
        return plain(fields, names, inside)
    if hasattr(type(value), "__array__"):  # their repr leaves out the middle
        with suppress(Exception):
            return plain(value.__array__().tolist(), names, inside)
        with suppress(Exception):  # a tensor on a GPU, or with a gradient, refuses to become an array
            return plain(value.tolist(), names, inside)
    if isinstance(value, io.BytesIO | io.StringIO) and not value.closed:
        return plain(value.getvalue(), names, inside)
    if not has_no_repr(value):
        with suppress(Exception):  # a broken repr must not fail the call
            return _ADDRESS.sub("", repr(value))
    state = state_of(value, with_parts=len(inside) < _PARTS_DEPTH)
    public = {key: item for key, item in state.items() if key[0] != "_" and not is_credential_field(key)}
    return {TAG: name, **plain(public, names, inside)}


def has_no_repr(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__repr__ is object.__repr__


def state_of(value: Any, with_parts: bool = True) -> dict[str, Any]:
    """Its data and its parts, which are objects of its own module: behind a client lies the whole program."""
    kind, state = type(value), object.__getstate__(value)
    tables: Any = state if isinstance(state, tuple) else (state,)  # with slots, there are two
    found = {}
    for key, item in (pair for table in tables for pair in (table or {}).items()):
        if _is_data(item) or (with_parts and type(item).__module__ == kind.__module__):
            is_shown = isinstance(getattr(kind, key.lstrip("_"), None), property)
            found[key.lstrip("_") if is_shown else key] = item
    return found


def _is_data(value: Any) -> bool:
    kinds = (*SCALARS, *LEAVES, bytes, list, tuple, set, frozenset, dict, Enum, BaseModel)
    return isinstance(value, kinds) or dataclasses.is_dataclass(value)


def fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseModel):
        return {**value.__dict__, **(value.model_extra or {})}
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None
