"""Gives a made-up tool result the Python types that the agent expects. As plain JSON it would crash there."""

import copy
import dataclasses
import json
from collections.abc import Mapping, Set
from contextlib import suppress
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, RootModel, TypeAdapter

from spanreel_instrumentation import values
from spanreel_instrumentation.declared import declared_fields
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.tools import Tool


def shaped_like(real: Any, changed: Json) -> Any:
    """`real`, with whatever differs in `changed`, which is an edited copy of its JSON."""
    if json.dumps(values.plain(real)) == json.dumps(changed):  # as text, since True equals 1
        return real
    fields = values.fields_of(real)
    if isinstance(changed, dict) and fields is not None:
        return _record(type(real), shaped_like(fields, changed), real)
    if isinstance(changed, dict) and isinstance(real, Mapping):
        keys = {str(values.plain(key)): key for key in real}
        pairs = [(keys.get(name, name), each) for name, each in changed.items()]
        return _refilled(real, {key: shaped_like(real.get(key), each) for key, each in pairs})
    if isinstance(changed, list) and isinstance(real, list | tuple):
        items = [*map(shaped_like, real, changed), *changed[len(real) :]]
        return tuple.__new__(type(real), items) if isinstance(real, tuple) else items
    if type(real) not in values.SCALARS and type(values.plain(real)) is type(changed):
        with suppress(Exception):  # another date, decimal or set
            return TypeAdapter(type(real)).validate_python(changed)
    return changed


def _refilled(real: Mapping[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
    mapping = copy.copy(real) if isinstance(real, dict) else {}
    mapping.clear()
    for key, item in items.items():  # a Counter's `update` would add
        mapping[key] = item
    return mapping


def as_returned_by(tool: Tool, result: Json) -> Any:
    """As the tool's return annotation has it. A generator's result is the list of its items."""
    hint: Any = tool.return_hint
    if tool.is_generator:
        item_hint = next(iter(get_args(hint)), Any)
        return [_built(item_hint, each) for each in (result if isinstance(result, list) else [result])]
    return json.dumps(result) if hint is str and not isinstance(result, str) else _built(hint, result)


def _built(hint: Any, value: Json) -> Any:
    """What does not fit its field stays as it is: a mock may be partial, and a mutation is odd on purpose."""
    with suppress(Exception):
        return TypeAdapter(hint).validate_python(value)
    for kind in get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]:
        if isinstance(value, list) and get_origin(kind) is list:
            return [_built(get_args(kind)[0], each) for each in value]
        if isinstance(value, dict) and _has_fields(kind, value.keys()):
            hints = {}
            with suppress(NameError):
                hints = get_type_hints(kind)
            return _record(kind, {name: _built(hints.get(name, Any), each) for name, each in value.items()})
    return value


def _has_fields(kind: Any, names: Set[str]) -> bool:
    """A mock with other names, such as `error`, is meant as it stands."""
    is_model = isinstance(kind, type) and issubclass(kind, BaseModel) and not issubclass(kind, RootModel)
    return (is_model or dataclasses.is_dataclass(kind)) and names <= declared_fields(kind).keys()


def _record(kind: Any, fields: dict[str, Any], real: Any = None) -> Any:
    """Made without validation. A field that is missing and has no default is None."""
    if issubclass(kind, BaseModel):
        required = [name for name, field in kind.model_fields.items() if field.is_required()]
        record = kind.model_construct(**dict.fromkeys(required) | fields)
        private = getattr(real, "__pydantic_private__", record.__pydantic_private__)
        object.__setattr__(record, "__pydantic_private__", private)
        return record
    record = object.__new__(kind) if real is None else copy.copy(real)
    for field in dataclasses.fields(kind):
        default = None if field.default is dataclasses.MISSING else field.default
        default = field.default_factory() if callable(field.default_factory) else default
        object.__setattr__(record, field.name, fields.get(field.name, default))
    return record
