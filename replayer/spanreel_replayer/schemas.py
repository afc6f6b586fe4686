"""Each provider takes its own subset of JSON Schema. An override moves schemas from one to another."""

from collections.abc import Callable

from spanreel_instrumentation.dialects.reading import Fields
from spanreel_instrumentation.model import Json

_HOLD_NAMED = ("properties", "$defs", "definitions")
_HOLD_OTHERS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_REFUSED_BY_ANTHROPIC = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
}
_STRICT_WORDS = {
    *("type", "title", "description", "enum", "const", "properties", "required", "additionalProperties"),
    *("items", "anyOf", "$defs", "$ref", "minimum", "maximum", "minItems", "maxItems"),
}


def _rewritten(schema: Json, change: Callable[[Fields], Fields]) -> Json:
    """Changes each schema in it, from the inside out."""
    if isinstance(schema, list):
        return [_rewritten(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _rewritten(schema[key], change) for key in _HOLD_OTHERS if key in schema}
    for key in _HOLD_NAMED:
        if isinstance(schema.get(key), dict):
            inner[key] = {name: _rewritten(each, change) for name, each in schema[key].items()}
    return change(schema | inner)


def from_google(schema: Json) -> Json:
    """Google's own words mean nothing to other providers."""

    def translated(own: Fields) -> Fields:
        if (order := own.pop("propertyOrdering", None)) and (fields := own.get("properties")):
            own["properties"] = {name: fields[name] for name in order if name in fields} | fields
        return {"anyOf": [own, {"type": "null"}]} if own.pop("nullable", False) else own

    return _rewritten(schema, translated)


def for_anthropic(schema: Json) -> tuple[Json, list[str]]:
    """A reply's schema as Anthropic takes it, and the words that had to go."""
    lost: set[str] = set()

    def fitted(own: Fields) -> Fields:
        refused = own.keys() & _REFUSED_BY_ANTHROPIC
        if own.get("minItems") in (0, 1):
            refused.discard("minItems")
        lost.update(refused, ["additionalProperties"] if _is_a_map(own) else ())
        return _closed({word: value for word, value in own.items() if word not in refused})

    return _rewritten(schema, fitted), sorted(lost)


def for_strict_mode(schema: Json) -> Json:
    """A reply's schema as OpenAI enforces it. None if it can't, as with an optional field."""
    parts: list[Fields] = []

    def noted(own: Fields) -> Fields:
        parts.append(own)
        return _closed(own)

    fitted = _rewritten(schema, noted)
    is_one_object = bool(parts) and parts[-1].get("type") == "object" and "anyOf" not in parts[-1]
    return fitted if is_one_object and all(map(_can_be_strict, parts)) else None


def _may_be(own: Fields, kind: str) -> bool:
    return own.get("type") == kind or (isinstance(own.get("type"), list) and kind in own["type"])


def _closed(own: Fields) -> Fields:
    return own | {"additionalProperties": False} if _may_be(own, "object") else own


def _is_a_map(own: Fields) -> bool:
    """An object whose keys are not all listed."""
    return _may_be(own, "object") and bool(own.get("additionalProperties", "properties" not in own))


def _can_be_strict(own: Fields) -> bool:
    if "$ref" in own:
        return len(own) == 1
    has_a_type = "anyOf" in own or ("items" in own if _may_be(own, "array") else "type" in own)
    fields, required = own.get("properties", {}), own.get("required", [])
    requires_all = (
        isinstance(fields, dict)
        and isinstance(required, list)
        and sorted(fields) == sorted(map(str, required))
    )
    return own.keys() <= _STRICT_WORDS and has_a_type and requires_all and not _is_a_map(own)
