"""Gives a stored span's attributes the types that readers rely on.

Any sender can get one wrong, which must not make a whole file unreadable. A value that can't be converted
counts as missing, as it does in SQL.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from spanreel_exporter.schema import TYPED_COLUMNS
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import Attributes, Span, to_json

Types = Mapping[str, set[type]]
_JSON_TYPES: set[type] = {str, int, float, bool, list, dict, type(None)}
_TEXT: set[type] = {str}
_NUMBER: set[type] = {int, float}
_OF_COLUMN: Types = {
    "VARCHAR": _TEXT,
    "VARCHAR[]": {list},
    "INTEGER": {int},
    "BIGINT": {int},
    "DOUBLE": _NUMBER,
}
_EXCHANGE_TEXTS = (
    *(attr.DIALECT, attr.URL, attr.REQUEST_BODY),
    *(attr.RESPONSE_REASON, attr.TOOL_NAME, attr.TOOL_ARGUMENTS),
)
_OTHER_TEXTS = (
    *(attr.HTTP_METHOD, attr.FAILURE, attr.TIER, attr.RESPONSE_BODY),
    *(attr.OUTPUT_TEXT, attr.TOOL_RESULT, attr.TOOL_OUTCOME),
)
_EXCHANGE_ITEMS: Types = {
    attr.REQUEST_HEADERS: _TEXT,
    attr.RESPONSE_HEADERS: _TEXT,
    attr.CHUNK_SIZES: {int},
    attr.CHUNK_TIMES: _NUMBER,
}
_COLUMN_TYPES: Types = {
    name: _OF_COLUMN[kind]
    for name, kind in TYPED_COLUMNS.values()
    if kind in _OF_COLUMN and name != attr.HTTP_STATUS  # a call's digest covers that as it was sent
}


class _Mender:
    def __init__(self, types: Types, item_types: Types) -> None:
        self._types, self._item_types = types, item_types
        self._misfits = {(name, kind) for name, fitting in types.items() for kind in _JSON_TYPES - fitting}

    def __call__(self, attributes: Attributes) -> None:
        found = zip(attributes, map(type, attributes.values()), strict=True)
        for name, _ in self._misfits.intersection(found):
            if (value := _converted(attributes.pop(name), self._types[name])) is not None:
                attributes[name] = value
        for name, types in self._item_types.items():
            items = attributes.get(name, [])
            if not (isinstance(items, list) and types.issuperset(map(type, items))):
                del attributes[name]


def _converted(value: Any, types: set[type]) -> Any:
    if value is not None and str in types:
        return to_json(value)
    if isinstance(value, str) and list in types:
        return [value]
    with suppress(TypeError, ValueError):
        if int in types and math.isfinite(number := float(value)):
            return number if float in types else round(number)
    return None


mend_exchange = _Mender(dict.fromkeys(_EXCHANGE_TEXTS, _TEXT), _EXCHANGE_ITEMS)
"""Every span gets this as it is read."""
mend_all = _Mender(
    {
        **_COLUMN_TYPES,
        **dict.fromkeys(_EXCHANGE_TEXTS + _OTHER_TEXTS, _TEXT),
        attr.RECORDED_DURATION: _NUMBER,
    },
    {**_EXCHANGE_ITEMS, attr.TOOL_NAMES: _TEXT},
)


def mended(span: Span) -> Span:
    """For a span that is shown, judged or replayed. One that is only copied keeps its values."""
    mend_all(span.attributes)
    return span
