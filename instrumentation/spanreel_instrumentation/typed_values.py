"""Python values as JSON that keeps their types, and back.

Bringing one back imports nothing and calls no constructor or validator of the user's: a trace file is data.
"""

import base64
import builtins
import dataclasses
import datetime
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import AllowInfNan, AnyUrl, BaseModel, TypeAdapter

from spanreel_instrumentation.class_names import class_name, find_class
from spanreel_instrumentation.declared import FACTORIES, as_declared
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.frozen import read_as, real_class
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.secrets import PLACEHOLDER
from spanreel_instrumentation.values import DATES, LEAVES, SCALARS, TAG, fields_of, is_huge
from spanreel_instrumentation.zones import in_named_zone, in_recorded_zone, zone_texts

_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset, deque)}
_MAPPINGS = {
    kind.__name__: kind for kind in (dict, OrderedDict, Counter, getattr(builtins, "frozendict", dict))
}
_BINARY = {"bytes": bytes, "bytearray": bytearray}
_NUMPY_TYPE = re.compile(r"bool|(u?int|float)(8|16|32|64)")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    if kind is Decimal:
        return TypeAdapter(Annotated[Decimal, AllowInfNan()])
    return TypeAdapter(Annotated[Any, read_as(kind.__name__)] if kind in DATES else kind)


def dump(value: Any) -> Json:
    """Raises SpanreelError for a value that `load` could not bring back."""
    kind: Any = type(value)
    if kind in SCALARS:
        return marked(type="int", hex=hex(value)) if is_huge(value) else value
    if kind is list:
        return [dump(item) for item in value]
    if kind is dict and TAG not in value and all(type(key) is str for key in value):
        return {key: dump(item) for key, item in value.items()}
    if kind is deque and value.maxlen is not None:
        return marked(type="deque", items=dump(list(value)), maxlen=value.maxlen)
    if kind in _COLLECTIONS.values():
        return marked(type=kind.__name__, items=[dump(item) for item in value])
    if kind in _MAPPINGS.values():
        return marked(type=kind.__name__, items=[_dump_entry(*entry) for entry in value.items()])
    if kind is defaultdict and value.default_factory in FACTORIES.values():
        return marked(type="defaultdict", factory=value.default_factory.__name__, items=dump(dict(value)))
    if kind in _BINARY.values():
        with suppress(UnicodeDecodeError):  # as text, so that secrets in it are found
            return marked(type=kind.__name__, text=value.decode())
        return marked(type=kind.__name__, base64=base64.b64encode(value).decode())
    leaf: Any = Path if isinstance(value, Path) else real_class(kind)
    if leaf in LEAVES:
        zone = getattr(getattr(value, "tzinfo", None), "key", None)
        stored = marked(type=leaf.__name__, value=_adapter(leaf).dump_python(value, mode="json"), zone=zone)
        stored |= marked(zone_texts=texts) if (texts := zone_texts(value)) else {}
        return stored | marked(frozen=True) if leaf in DATES and kind is not leaf else stored
    if _is_numpy(value):
        shape = list(value.shape) if kind.__name__ == "ndarray" else None
        return marked(type="numpy", dtype=str(value.dtype), shape=shape, items=value.ravel().tolist())
    if isinstance(value, Enum | AnyUrl):
        return marked(
            type=class_name(kind), value=dump(value.value) if isinstance(value, Enum) else str(value)
        )
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return marked(type=class_name(kind), fields=dump(dict(zip(value._fields, value, strict=True))))
    if isinstance(value, BaseModel):
        return marked(
            type=class_name(kind), state=dump(value.__getstate__()), declared=list(kind.model_fields)
        )
    if (fields := fields_of(value)) is not None:
        state = getattr(value, "__dict__", {}) | fields
        state.pop("__orig_class__", None)  # which `Page[int](...)` leaves
        stored = marked(type=class_name(kind), fields=dump(state), declared=list(fields))
        # Its `args` repeat the first fields, where `redact_keys` would not find them.
        if isinstance(value, BaseException) and [*value.args] == [*fields.values()][: len(value.args)]:
            stored |= marked(positional=len(value.args))
        return stored
    raise SpanreelError(f"a value of type {kind.__qualname__} can't be stored")


def _is_numpy(value: Any) -> bool:
    """A number, or a plain array of them."""
    if type(value).__module__ != "numpy":
        return False
    is_plain = type(value).__name__ == "ndarray" or isinstance(value, sys.modules["numpy"].generic)
    return is_plain and bool(_NUMPY_TYPE.fullmatch(str(value.dtype)))


def _dump_entry(key: Any, item: Any) -> Json:
    """Under its name if it has one, where `redact_keys` finds it."""
    return {key: dump(item)} if type(key) is str and key != TAG else [dump(key), dump(item)]


def marked(**parts: Json) -> dict[str, Json]:
    """Our own field names start with $, so that `redact_keys=["state"]` means only the user's."""
    return {f"${name}": part for name, part in parts.items()}


def unmarked(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix("$"): part for name, part in stored.items()}


def load(stored: Json, namespace: Mapping[str, Any]) -> Any:
    """`namespace` has the tool's globals, for classes whose module goes by another name in this run."""
    if isinstance(stored, list):
        return [load(item, namespace) for item in stored]
    if not isinstance(stored, dict):
        return stored
    parts = {key: load(item, namespace) for key, item in stored.items()}
    if (tag := parts.get(TAG)) is None:
        return parts
    parts = unmarked(parts)
    if tag == "deque":
        return deque(parts["items"], parts.get("maxlen"))
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](parts["items"])
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(e.popitem() if isinstance(e, dict) else e for e in parts["items"]))
    if tag in _BINARY:
        text = parts["base64"] if _is_scrubbed(parts.get("base64")) else parts.get("text")
        return _BINARY[tag](base64.b64decode(parts["base64"]) if text is None else text.encode())
    if tag == "defaultdict":
        return defaultdict(FACTORIES[parts["factory"]], parts["items"])
    if tag == "int":
        return parts["hex"] if _is_scrubbed(parts["hex"]) else int(parts["hex"], 16)
    if tag == "numpy":
        return _numpy_value(parts)
    try:
        return _typed(tag, parts, namespace)
    except ValueError:
        if _is_scrubbed(parts.get("value")):  # no date or enum any more
            return parts["value"]
        raise


def _numpy_value(parts: dict[str, Any]) -> Any:
    if (numpy := sys.modules.get("numpy")) is None:
        raise SpanreelError("numpy is not loaded; import it at the top of the tool's module")
    if any(map(_is_scrubbed, parts["items"])):  # no numbers any more
        return parts["items"][0] if parts["shape"] is None else parts["items"]
    if not _NUMPY_TYPE.fullmatch(parts["dtype"]):
        raise SpanreelError("its array is not of numbers")
    array = numpy.array(parts["items"], parts["dtype"])
    return array.reshape(())[()] if parts["shape"] is None else array.reshape(parts["shape"])


def _is_scrubbed(value: Any) -> bool:
    return isinstance(value, str) and bool(PLACEHOLDER.search(value))


def _typed(tag: str, parts: dict[str, Any], namespace: Mapping[str, Any]) -> Any:
    for leaf in LEAVES:
        if tag == leaf.__name__:
            value = _adapter(leaf).validate_python(parts["value"])
            if leaf in DATES and parts.get("frozen"):  # freezegun's class prints differently in a prompt
                value = getattr(datetime, tag).fromisoformat(value.isoformat())
            if "zone_texts" in parts:
                return in_recorded_zone(value, *parts["zone_texts"])
            has_zone = tag in ("datetime", "time") and parts["zone"] and not _is_scrubbed(parts["zone"])
            return in_named_zone(value, parts["zone"]) if has_zone else value
    fields = parts.get("declared") or parts.get("fields")
    return _instance(find_class(tag, namespace, list(fields) if fields else None), tag, parts)


def _instance(kind: Any, tag: str, parts: dict[str, Any]) -> Any:
    if kind is None:
        raise SpanreelError(f"its type {tag} is not loaded; import it at the top of the tool's module")
    if issubclass(kind, Enum | AnyUrl):
        return kind(parts["value"])
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return tuple.__new__(kind, as_declared(kind, parts["fields"], list(parts["fields"])).values())
    if issubclass(kind, BaseModel):
        model, state = object.__new__(kind), parts["state"]
        if isinstance(state, dict) and "__dict__" in state:  # a model may have a state of its own making
            state["__dict__"] = as_declared(kind, state["__dict__"], parts.get("declared"))
        model.__setstate__(state)
        return model
    if not dataclasses.is_dataclass(kind):
        raise SpanreelError(f"its type {tag} is not a pydantic model or a dataclass")
    instance = _blank(kind, parts)
    for name, item in as_declared(kind, parts["fields"], parts.get("declared")).items():
        object.__setattr__(instance, name, item)
    return instance


def _blank(kind: Any, parts: dict[str, Any]) -> Any:
    if not issubclass(kind, BaseException):
        return object.__new__(kind)
    if "positional" not in parts:
        raise SpanreelError(
            f"the message of its {kind.__name__} was not stored; raise that, or return its data"
        )
    native: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    return native.__new__(kind, *map(parts["fields"].get, parts["declared"][: parts["positional"]]))
