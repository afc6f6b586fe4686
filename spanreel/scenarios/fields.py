"""The base of everything in a scenario file. A field may have several spellings, and the schema lists all."""

import ast
import inspect
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)


def spelled(names: str, default: Any = ..., **rules: Any) -> Any:
    """A field that is read under any of these space-separated names. The first is its own."""
    return Field(default, validation_alias=AliasChoices(*names.split()), **rules)


def spellings(model: type[BaseModel]) -> dict[str, list[str]]:
    return {
        name: list(map(str, alias.choices)) if isinstance(alias, AliasChoices) else [name]
        for name, field in model.model_fields.items()
        for alias in [field.validation_alias]
    }


def _field_docstrings(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """pydantic can read these too, but does so at import, which slows every command."""
    for kind in reversed(model.__mro__[: model.__mro__.index(Shape)]):
        [definition] = ast.parse(inspect.getsource(kind)).body
        for pair in pairwise(getattr(definition, "body", ())):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    yield name, text


def _add_spellings(schema: dict[str, Any], model: type[BaseModel]) -> None:
    properties, required = schema["properties"], schema.pop("required", [])
    for name, text in _field_docstrings(model):
        properties.get(name, {})["description"] = text
    schema["patternProperties"] = patterns = {"^x-": dict[str, str]()}
    for name, (_, *others) in spellings(model).items():
        properties[name].pop("title", None)
        if others:  # as a pattern, so that an editor suggests only the first
            patterns[f"^({'|'.join(others)})$"] = {"$ref": f"#/$defs/{model.__name__}/properties/{name}"}
        if name in required:
            choices = [{"required": [spelling]} for spelling in (name, *others)]
            schema.setdefault("allOf", []).append({"anyOf": choices} if others else choices[0])


class Shape(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
        json_schema_extra=_add_spellings,
    )

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: Any) -> Any:
        """An empty field counts as not given, and `x-` fields are the user's own."""
        if not isinstance(given, dict):
            return given
        fields = cls.reshape(dict(given))
        return {k: v for k, v in fields.items() if v is not None and not str(k).startswith("x-")}

    @classmethod
    def reshape(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """For forms that differ by more than a name, and fields in which null is a value."""
        return fields


def reads(convert: Callable[[Any], Any], accepted: Any) -> BeforeValidator:
    return BeforeValidator(convert, json_schema_input_type=accepted)


def listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[list[Text], reads(listed, str | float | list[str | float])]
MostlyOne = Annotated[Texts, PlainSerializer(lambda texts: texts[0] if len(texts) == 1 else texts)]
