"""Reads and writes scenario files. A mistake is reported with its file, line and field."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from spanreel.scenarios import SCENARIO_SUFFIXES
from spanreel.scenarios.expectations import KINDS
from spanreel.scenarios.fields import Shape, spellings
from spanreel.scenarios.model import Agent, Checks, Model, RunBudget, Scenario, Step, Tool
from spanreel_exporter.documents import load_yaml
from spanreel_exporter.files import replacing
from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_instrumentation.inputs import read_small

_SHOWN_MISTAKES = 5
_SHAPE_UNDER: dict[str, type[Shape]] = {
    **{"agent": Agent, "judge": Model, "budget": RunBudget, "tools": Tool, "steps": Step, "turns": Step},
    **KINDS,
}
Place = Sequence[str | int]
Loaded = TypeVar("Loaded", bound=Checks)


def scenario_files(paths: Sequence[Path]) -> list[Path]:
    found = []
    for path in paths:
        inside = (
            sorted(each for each in path.rglob("*") if each.suffix in SCENARIO_SUFFIXES)
            if path.is_dir()
            else [path]
        )
        if not inside:
            raise SpanreelError(f"{path} holds no .yaml files. `spanreel scenario init` writes examples.")
        found += inside
    return found


def load_scenario(path: Path) -> Scenario:
    return _Document(path).validated(Scenario)


def load_checks(path: Path) -> Checks:
    """A scenario, or a file with expectations alone."""
    document = _Document(path)
    is_bare = document.data.keys().isdisjoint({"agent", "steps", "turns"})
    checks = document.validated(Checks if is_bare else Scenario)
    if is_bare and not checks.expectations:
        raise SpanreelError(f"{path} has neither steps nor expectations.")
    return checks


def checks_of(data: dict[str, Any]) -> Checks:
    """From Python values, where there are no lines to name."""
    try:
        return Checks.model_validate(data)
    except ValidationError as error:
        mistakes = (f"{_dotted(place)}: {text}" for place, text in _mistakes(error, Checks))
        raise SpanreelError("\n".join(mistakes)) from None


def write_yaml(path: Path, data: dict[str, Any], comment: str) -> None:
    # Unescaped, PyYAML writes U+0085 so that it reads back as a space.
    is_readable = "\\x85" not in repr(data)
    text = yaml.safe_dump(
        data, sort_keys=False, allow_unicode=is_readable, default_flow_style=None, width=110
    )
    with replacing(path) as draft:
        draft.write_text(f"# {comment}\n{text}", "utf-8")


class _Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            others = (str(other) for other in path.parent.glob("*") if other.suffix in SCENARIO_SUFFIXES)
            raise SpanreelError(f"There is no scenario file {path}.{did_you_mean(str(path), others)}")
        text = read_small(path, "a scenario")
        try:
            self.data = load_yaml(text)
        except (SpanreelError, ValueError) as error:
            raise SpanreelError(f"{path}: {error}") from None
        if not isinstance(self.data, dict):
            raise SpanreelError(f"{path}, line 1: a scenario is a mapping with name, agent and steps.")
        self._root: Any = yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._refuse_repeated_keys(self._root, set())

    def validated(self, shape: type[Loaded]) -> Loaded:
        try:
            loaded = shape.model_validate({"name": self.path.stem} | self.data)
            mistakes = list(_misspelled_tools(loaded)) if isinstance(loaded, Scenario) else []
        except ValidationError as error:
            mistakes = _mistakes(error, shape)
        if mistakes:
            lines = [f"{self.path}, line {self._line(at)}, {_dotted(at)}: {text}" for at, text in mistakes]
            more = [f"and {len(lines) - _SHOWN_MISTAKES} more"] * (len(lines) > _SHOWN_MISTAKES)
            raise SpanreelError("\n".join(lines[:_SHOWN_MISTAKES] + more))
        return loaded

    def _line(self, place: Place) -> int:
        """Of the deepest part of `place` that the file has."""
        node, line = self._root, self._root.start_mark.line
        for part in place:
            if isinstance(node, yaml.MappingNode):
                named = [pair for pair in node.value if pair[0].value == part]
                for key, value in node.value[part : part + 1] if isinstance(part, int) else named:
                    node, line = value, key.start_mark.line
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                line = node.start_mark.line
        return int(line) + 1

    def _refuse_repeated_keys(self, node: Any, visited: set[int]) -> None:
        """YAML keeps only the last, which would drop expectations without a word."""
        if id(node) in visited or isinstance(node, yaml.ScalarNode):
            return
        visited.add(id(node))
        keys = set()
        for child in node.value:
            if isinstance(node, yaml.MappingNode):
                key, child = child
                if key.value in keys:
                    raise SpanreelError(
                        f"{self.path}, line {key.start_mark.line + 1}, {key.value}: given twice."
                    )
                keys.add(key.value)
            self._refuse_repeated_keys(child, visited)


def _mistakes(error: ValidationError, top: type[Shape]) -> list[tuple[Place, str]]:
    details = error.errors()
    # A misspelled field also shows as a missing one.
    misspelled_in = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
    found: dict[Place, str] = {}
    for detail in details:
        if detail["type"] != "missing" or detail["loc"][:-1] not in misspelled_in:
            place = [part for part in detail["loc"] if "[" not in str(part)]  # names of a union's members
            found.setdefault(
                (*place, *["type"] * (detail["type"] == "union_tag_invalid")), _explain(detail, top)
            )
    return list(found.items())


def _explain(detail: ErrorDetails, top: type[Shape]) -> str:
    match detail["type"]:
        case "extra_forbidden":
            *above, word = detail["loc"]
            shape = next((_SHAPE_UNDER[str(part)] for part in reversed(above) if part in _SHAPE_UNDER), top)
            fields = spellings(shape)
            if same := next((name for name, words in fields.items() if word in words), None):
                return f"it is a spelling of {same!r}, which is given already."
            hint = did_you_mean(str(word), [each for words in fields.values() for each in words])
            return f"unknown field.{hint or ' The fields here are ' + ', '.join(fields) + '.'}"
        case "union_tag_invalid":
            word = detail["ctx"]["tag"]
            hint = did_you_mean(word, KINDS) or f" The types are {', '.join(KINDS)}."
            return f"unknown expectation {word!r}.{hint}"
        case "union_tag_not_found":
            return "an expectation needs a type, such as `type: tool_called`."
        case "missing":
            return "this field is required."
        case "literal_error":
            words = detail["ctx"]["expected"].split("'")[1::2]
            return f"expected {detail['ctx']['expected']}.{did_you_mean(str(detail['input']), words)}"
        case "model_type" | "model_attributes_type":
            return "expected a mapping of fields."
    text = detail["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    return text if text.endswith((".", "?")) else f"{text}."


def _misspelled_tools(scenario: Scenario) -> Iterator[tuple[Place, str]]:
    names = [] if scenario.agent.entrypoint else [tool.name for tool in scenario.agent.tools]
    groups = {("steps", index): step.expectations for index, step in enumerate(scenario.steps)}
    for place, expectations in [*groups.items(), ((), scenario.expectations)]:
        for position, expectation in enumerate(expectations):
            for text in expectation.misspelled_tools(names):
                yield (*place, "expectations", position, "tool"), text


def _dotted(place: Place) -> str:
    parts = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in place if part not in KINDS]
    return "".join(parts).lstrip(".") or "the scenario"
