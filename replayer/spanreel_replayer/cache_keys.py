"""What a cached result depends on, though its arguments as they are stored don't show it."""

import dis
import inspect
import io
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from operator import itemgetter, length_hint
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any, get_origin

from pydantic import SecretBytes, SecretStr, TypeAdapter

from spanreel_instrumentation import values
from spanreel_instrumentation.canonical import canonical_text
from spanreel_instrumentation.loading import is_the_applications, signature_of
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.secret_names import is_credential_field
from spanreel_instrumentation.secrets import placeholder
from spanreel_instrumentation.span import sha256_hex

_CONSTANTS = (*values.SCALARS, *values.LEAVES, bytes, tuple, frozenset, Enum, type)
_WORDING = re.compile("model|template|prompt|instruction")
_MOST_HIDDEN_ITEMS = 100
Parts = dict[str, list[Any]]
"""For each argument, the objects in its lists, tuples and dicts."""


def short_hash(text: str) -> str:
    return sha256_hex(text.encode("utf-8", "surrogatepass"))[:16]


def state_hash(objects: Mapping[str, Any]) -> str:
    """Of all their data, private too. Stored results are found by it, so it must not change."""
    state = canonical_text({key: values.plain(values.state_of(each)) for key, each in objects.items()})
    arrays = (canonical_text(array) for each in objects.values() for array in values.arrays_held_by(each))
    return short_hash(state + "".join(arrays))


def data_of(owner: Any) -> list[Json]:
    """Of a method's object. What it works out on first use is left out, or its next call would miss."""
    data = {name: value for name, value in values.state_of(owner).items() if _counts(owner, name)}
    return [values.plain(data), *values.arrays_held_by(owner)]


def _counts(owner: Any, name: str) -> bool:
    is_worked_out = isinstance(getattr(type(owner), name, None), cached_property)
    return not (is_worked_out or is_credential_field(name.lstrip("_")))


def held_by(owner: Any, parts: Parts) -> list[Json]:
    """What the application's objects hold beyond their state: functions, and objects of other modules."""
    waiting = [part for name in sorted(parts) for part in parts[name] if _shows_its_data(part)]
    waiting += [] if owner is None else [owner]
    found, seen = list[Json](), set[int]()
    for each in waiting:  # which grows
        if id(each) in seen:
            continue
        seen.add(id(each))
        with suppress(Exception):  # it may refuse to be read
            in_state = set(map(id, values.state_of(each).values()))
            for name, item in _counted_attributes(each):
                if id(item) in in_state:
                    waiting += filter(_shows_its_data, _parts(item))
                else:
                    found.append([name, *_outline(item, seen)])
    return found


def hidden_in(parts: Parts) -> Iterator[Json]:
    """What a masked secret holds, and the data of a model or a dataclass that is in none of its fields."""
    for part in (part for name in sorted(parts) for part in parts[name]):
        if isinstance(part, SecretStr | SecretBytes):
            yield placeholder("secret", str(part.get_secret_value()))
        elif _is_own(part) and (fields := values.fields_of(part)) is not None:
            state = dict(values.attributes_of(part)) | (getattr(part, "__pydantic_private__", None) or {})
            for name, item in sorted(state.items(), key=itemgetter(0)):
                is_beside_them = name not in fields and not name.startswith("__")
                if is_beside_them and _is_quick_to_read(item) and _counts(part, name):
                    yield [name, values.plain(item)]


def _is_quick_to_read(value: Any) -> bool:
    """Not an index or a table, which would slow every hit for the sake of a log line."""
    return values.is_data(value) and (isinstance(value, str) or length_hint(value) <= _MOST_HIDDEN_ITEMS)


def _counted_attributes(owner: Any) -> list[tuple[str, Any]]:
    return sorted(
        (pair for pair in values.attributes_of(owner) if _counts(owner, pair[0])), key=itemgetter(0)
    )


def _shows_its_data(value: Any) -> bool:
    return _is_own(value) and (values.has_no_repr(value) or values.fields_of(value) is not None)


def _is_own(value: Any) -> bool:
    module = type(value).__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    return is_the_applications(file) if file else module == "__main__"


def _outline(value: Any, seen: set[int]) -> list[Json]:
    """Only an object's settings. The rest may be a counter or an id, which would never be the same."""
    if isinstance(value, type | FunctionType):
        return [value.__qualname__, *_behind_its_name(value)]
    if isinstance(value, re.Pattern):
        return [values.plain(value.pattern), value.flags]
    if id(value) in seen:
        return []
    seen.add(id(value))
    with suppress(Exception):  # one in C has no attributes to give
        attributes = _counted_attributes(value)
        if not _is_own(value):
            return [[name, text] for name, text in attributes if type(text) is str and _WORDING.search(name)]
        given = signature_of(type(value)).parameters
        return [
            [name, values.plain(item) if values.is_data(item) else _outline(item, seen)]
            for name, item in attributes
            if name.lstrip("_") in given
        ]
    return []


def traits_of(function: Any) -> list[Json]:
    """What tells a function from others of its name: its script, its enclosed constants, a lambda's code."""
    function = inspect.unwrap(getattr(function, "__func__", function))
    if type(function) is not FunctionType:
        return []
    code, found = function.__code__, list[Json]()
    if function.__module__ == "__main__" and (script := function.__globals__.get("__file__")):
        found.append(Path(script).name)
    assigned = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_DEREF"}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            is_constant = isinstance(value := cell.cell_contents, _CONSTANTS) or values.fields_of(value)
            if is_constant and name not in assigned and not is_credential_field(name):
                found.append([name, values.plain(value), *_behind_its_name(value)])
    return [*found, _steps(code)] if code.co_name == "<lambda>" else found


def _steps(code: CodeType) -> Json:
    constants = [_steps(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_code.hex(), code.co_names, values.plain(constants)]


def parts_of(arguments: Mapping[str, Any]) -> Parts:
    return {name: list(_parts(value)) for name, value in arguments.items()}


def traits_in(parts: Parts) -> list[Json]:
    """Of the functions and classes among the arguments, which are stored by their names."""
    return [traits for name in sorted(parts) for part in parts[name] if (traits := _behind_its_name(part))]


def _behind_its_name(value: Any) -> list[Json]:
    if type(value) is MethodType:
        return [values.plain(value.__self__)]
    if type(value) is FunctionType:
        return [*traits_of(value), *values.plain(value.__defaults__ or ())]
    if isinstance(value, type) or get_origin(value):
        with suppress(Exception):  # not every class has a schema
            return [values.plain(TypeAdapter(value).json_schema())]
    return []


def unreadable_in(parts: Parts) -> str | None:
    """The name of an argument that holds an iterator, which reading would use up."""
    return next((name for name, held in parts.items() if any(map(_is_opaque, held))), None)


def _is_opaque(value: Any) -> bool:
    """A buffer counts by its content, a file by its name, and a cursor or the like as any other object."""
    if isinstance(value, io.IOBase):
        return not (hasattr(value, "getvalue") or isinstance(getattr(value, "name", None), str))
    return values.is_builtin_iterator(value)


def _parts(value: Any, inside: tuple[int, ...] = ()) -> Iterator[Any]:
    if type(value) is partial:
        value = value.func, value.args, value.keywords
    if not isinstance(value, dict | list | tuple):
        yield value
    elif id(value) not in inside and len(inside) <= values.MOST_DEPTH:
        for part in [value[key] for key in sorted(value, key=str)] if isinstance(value, dict) else value:
            if type(part) not in values.SCALARS:
                yield from _parts(part, (*inside, id(value)))
