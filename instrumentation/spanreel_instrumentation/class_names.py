"""Finds a class by its recorded name, among those that are loaded. It imports nothing."""

import gc
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any

from spanreel_instrumentation.declared import declared_fields
from spanreel_instrumentation.errors import SpanreelError

AWS_ERRORS = "botocore.errorfactory:"


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def find_class(name: str, namespace: Mapping[str, Any], fields: list[str] | None = None) -> Any:
    """`fields` are those that it declared, which tell apart classes that a factory gave one name."""
    module, _, qualified = name.partition(":")
    if named := _by_name(module, qualified, namespace):
        return named
    alike = [kind for kind in _all_classes() if kind.__qualname__ == qualified and kind.__module__ == module]
    # Of a local or a generic class, the latest is the live one.
    if fields is None or "<locals>" in qualified or "[" in qualified or not alike:
        return alike[-1] if alike else None
    if same := [kind for kind in alike if _fields_of(kind) == fields]:
        return same[-1]
    edited = {tuple(own): kind for kind in alike if not set(own := _fields_of(kind)).isdisjoint(fields)}
    if len(edited) != 1:
        raise SpanreelError(f"no class named {qualified} has its fields, {', '.join(fields)}")
    return edited.popitem()[1]


def _by_name(module: str, qualified: str, namespace: Mapping[str, Any]) -> type | None:
    first, *rest = qualified.split(".")
    for names in (namespace, getattr(sys.modules.get(module), "__dict__", {})):
        found = names.get(qualified.rpartition("<locals>.")[2]) if "<locals>" in qualified else None
        found = found or reduce(
            lambda owner, part: getattr(owner, "__dict__", {}).get(part), rest, names.get(first)
        )
        if not (isinstance(found, type) and found.__qualname__ == qualified):
            continue
        if module not in sys.modules or found.__module__ in (module, "__main__") or module == "__main__":
            return found
    return None


def _all_classes() -> Iterator[type]:
    seen, waiting = set(), deque([object])
    while waiting:
        for kind in type.__subclasses__(waiting.popleft()):
            if id(kind) not in seen:
                seen.add(id(kind))
                waiting.append(kind)
                yield kind


def _fields_of(kind: type) -> list[str]:
    with suppress(TypeError, AttributeError):  # the name may be that of any class
        return list(declared_fields(kind))
    return []


def aws_error_class(name: str, operation: object) -> Any:
    """botocore makes these on first use, for each service and session. Any client's has to catch it."""
    base = getattr(sys.modules.get("botocore.client"), "BaseClient", None)
    clients = [each for each in gc.get_objects() if issubclass(type(each), base)] if base else []
    asked = (client for client in clients if operation in client.meta.method_to_api_mapping.values())
    name = name.removeprefix(AWS_ERRORS)
    found = (getattr(type(client.exceptions), name, None) for client in asked)
    kinds = tuple(dict.fromkeys(kind for kind in found if isinstance(kind, type)))
    if len(kinds) > 1:
        return type(name, kinds, {"__module__": kinds[0].__module__})
    return kinds[0] if kinds else None
