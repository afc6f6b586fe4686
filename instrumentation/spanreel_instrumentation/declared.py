"""Fits a recorded object to the fields that its class declares today.

In its old shape it would give the old prompt, and let a test pass that the real tool no longer does.
"""

import copy
import dataclasses
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from spanreel_instrumentation.errors import SpanreelError

FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}
"""The only ones that are called. Any other is the application's code, which a trace file must not set off."""


def declared_fields(kind: Any) -> dict[str, Any]:
    """Of a model, a named tuple or a dataclass. Each has a `default` and a `default_factory`."""
    if issubclass(kind, BaseModel):
        return dict(kind.model_fields)
    if issubclass(kind, tuple):
        defaults = dict.fromkeys(kind._fields, dataclasses.MISSING) | kind._field_defaults
        return {name: SimpleNamespace(default=each, default_factory=None) for name, each in defaults.items()}
    return {field.name: field for field in dataclasses.fields(kind)}


def as_declared(kind: Any, values: dict[str, Any], declared_then: list[str] | None) -> dict[str, Any]:
    """`values` may lack a field that was declared, and hold attributes that never were."""
    fields = declared_fields(kind)
    if declared_then is None or declared_then == list(fields):
        return values
    added = {
        name: _default(kind, name, fields[name]) for name in fields.keys() - declared_then - values.keys()
    }
    kept = {
        name: value for name, value in values.items() if name in fields or name not in declared_then
    } | added
    return {name: kept[name] for name in (*fields, *kept) if name in kept}


def _default(kind: type, name: str, field: Any) -> Any:
    if field.default_factory in FACTORIES.values():
        return field.default_factory()
    if field.default is dataclasses.MISSING or field.default is PydanticUndefined:
        raise SpanreelError(
            f"{kind.__name__} has a new field, {name}, with no plain default; record it again"
        )
    return copy.deepcopy(field.default)
