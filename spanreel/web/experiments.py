"""An experiment is a fork with a label and a hypothesis. Its controls are filled from the recording."""

import json
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from spanreel.jsontext import parsed
from spanreel.scenarios.messages import are_messages
from spanreel.web.history import Stored
from spanreel.web.rendering import as_text
from spanreel_exporter.files import LOCAL_STORE, private_folder, replacing
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dialects import DIALECTS, WritingDialect
from spanreel_instrumentation.diffs import word_diff
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.model import Prompt, text_of
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.prices import cost_of
from spanreel_instrumentation.providers import provider_name
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.span import Span
from spanreel_replayer import override
from spanreel_replayer.changes import latest_question
from spanreel_replayer.launcher import runs
from spanreel_replayer.launcher.commands import key_of
from spanreel_replayer.launcher.diagnosis import diagnose
from spanreel_replayer.launcher.process import Launch
from spanreel_replayer.recording import Recording

EXPERIMENTS = LOCAL_STORE / "experiments"
_SETTINGS = {
    **{"provider": "Provider", "model": "Model", "base_url": "Base URL"},
    **{"temperature": "Temperature", "top_p": "Top-p", "max_tokens": "Output limit"},
}
_TOOL = "tool:"
_is_chat = attrgetter("is_chat")


@dataclass
class Control:
    label: str
    recorded: str = ""
    why_not: str = ""
    """Set where it can't apply."""
    is_prose: bool = True

    def diff(self, new: str) -> str:
        if self.is_prose:
            return word_diff(self.recorded, new)
        return f"[-{self.recorded}-] " * bool(self.recorded) + f"{{+{new}+}}"


class Experiment(BaseModel):
    id: str
    label: str
    hypothesis: str
    step: int
    changes: dict[str, str]
    """A word diff for each control that was changed."""
    started_at: datetime
    parent_digest: str
    result: Path | None
    """The fork's trace file. None if it made no call."""
    problem: str | None
    output: str | None


@dataclass
class Draft:
    """What a form asks for, from one step of a recording."""

    path: Path
    step: int
    given: Mapping[str, str]
    steps: dict[int, str] = field(init=False)
    calls: list[Span] = field(init=False)
    """The recorded model calls from that step on."""
    controls: dict[str, Control] = field(init=False)

    def __post_init__(self) -> None:
        recording = Recording(self.path)
        numbered = recording.steps
        self.steps = {step: entry.label for entry, step in numbered.items()}
        if self.step not in self.steps:
            raise SpanreelError(f"The recording has no step {self.step} to fork from.")
        later = {step: entry for entry, step in numbered.items() if step >= self.step}
        calls = [entry for entry in later.values() if entry.category == "llm"]
        in_tools = set(chain.from_iterable(recording.inside.values()))
        outer = [entry.span for entry in calls if entry not in in_tools]
        self.calls = [entry.span for entry in calls]
        # A call inside a tool is sent only if the tool runs, which the recording can't tell.
        self._shown = next(filter(_is_chat, outer + self.calls), None)
        self.controls = {"input": self._input(recording.first_input()), **_request_controls(self._shown)}

    def _input(self, noted: list[Any]) -> Control:
        if not noted:
            return Control(
                "Input", why_not="The run noted none. Give one with spanreel.agent(name, input=...)."
            )
        self._is_text_input = isinstance(noted[0], str)
        why_not = "Earlier steps replay the recorded input. Fork from step 0 to change it." * bool(self.step)
        return Control("Input", as_text(noted[0]), why_not)

    def value(self, name: str) -> str:
        return self.given.get(name, self.controls[name].recorded)

    @property
    def edits(self) -> dict[str, str]:
        """An emptied one-line control keeps the recorded value."""
        return {
            name: value
            for name, control in self.controls.items()
            if not control.why_not and _same_lines(value := self.value(name)) != _same_lines(control.recorded)
            if value or control.is_prose
        }

    @property
    def changes(self) -> dict[str, str]:
        return {self.controls[name].label: self.controls[name].diff(new) for name, new in self.edits.items()}

    @property
    def runs_tools(self) -> bool:
        return self.given.get("live") == "all"

    @property
    def recorded_cost(self) -> float | None:
        costs = [cost_of(span.attributes, span.start_ns, load_options().prices) for span in self.calls]
        return None if None in costs else sum(filter(None, costs))

    @property
    def flags(self) -> dict[str, Any]:
        edits = {name: value for name, value in self.edits.items() if name != "input"}
        tools = {name.removeprefix(_TOOL): edits.pop(name) for name in [*edits] if name.startswith(_TOOL)}
        if "base_url" in edits:
            edits["provider"] = self.value("provider")
        return {
            "fork_at_step": self.step,
            "live": () if self.runs_tools else "llm",
            "override": edits | ({"tool_descriptions": tools} if tools else {}) or None,
            "allow_lossy": "allow_lossy" in self.given or None,
            "max_cost_usd": self.given.get("max_cost_usd") or None,
        }

    @property
    def input(self) -> Any:
        text = self.edits.get("input")
        try:
            return text if text is None or self._is_text_input else json.loads(text)
        except ValueError as error:
            raise SpanreelError(f"The recorded input is JSON, and the new one is not: {error}.") from None

    def preview(self) -> list[str]:
        """What would not carry over. It refuses what can't run, and sends nothing."""
        if not (self.calls or self.runs_tools):
            raise SpanreelError("No model call follows this step, so nothing would run live.")
        if "user_message" in self.edits and next(filter(_is_chat, self.calls), None) is not self._shown:
            raise SpanreelError(
                "The new user message could go to a model call inside a tool, which comes first. "
                "Fork from a step after that tool."
            )
        _ = self.input
        options = load_options(flags=self.flags)
        return override.preview(options, self.path) if options.override else []


def run(stored: Stored, draft: Draft, launch: Launch) -> Experiment:
    id, label = secrets.token_hex(3), draft.given.get("label", "").strip() or f"Fork at step {draft.step}"
    words = re.sub(r"\W+", "-", label.lower())[:40].strip("-")
    name = stored.runnable()
    branch = f"{Path(name).stem if name.endswith(draft.path.suffix) else name}-{words}-{id}"
    report = runs.replay(name, (), draft.flags | {"fork_name": branch}, launch, input=draft.input)
    options = load_options(flags=stored.command.flags if stored.command else None)
    scrub = Redactor(options.redact, options.redact_keys).text
    experiment = Experiment(
        id=id,
        label=label,
        hypothesis=draft.given.get("hypothesis", "").strip(),
        step=draft.step,
        changes={name: scrub(diff) for name, diff in draft.changes.items()},
        started_at=report.started_at.astimezone(UTC),
        parent_digest=report.digest,
        result=report.saved_to or report.kept_at,
        problem=None if report.ok else next(iter(diagnose(report, True).details), str(report.ending)),
        output=report.output,
    )
    with replacing(private_folder(EXPERIMENTS) / key_of(draft.path) / f"{id}.json") as file:
        file.write_text(experiment.model_dump_json(indent=2), "utf-8")
    return experiment


def saved(recording: Path | None) -> list[Experiment]:
    """Newest first."""
    found = []
    for path in (EXPERIMENTS / key_of(recording)).glob("*.json") if recording else ():
        with suppress(OSError, ValidationError):
            found.append(Experiment.model_validate_json(path.read_bytes()))
    return sorted(found, key=lambda each: each.started_at, reverse=True)


def _request_controls(chat: Span | None) -> dict[str, Control]:
    found = chat.attributes if chat else {}
    prompt, why_not = _prompt_of(found) if chat else (Prompt(), "No chat call follows this step.")
    instructions = [prompt.system, *(each["parts"] for each in prompt.messages if each["role"] == "system")]
    question = latest_question(prompt)
    settings = prompt.parameters | {"provider": _provider_asked(found), "model": prompt.model or ""}
    controls = {
        "user_message": Control("User message", question[0])
        if question
        else Control("User message", why_not="The call has no user message with text."),
        "system": Control("System prompt", "\n\n".join(filter(None, map(text_of, instructions)))),
        **{
            name: Control(label, str(settings.get(name, "")), is_prose=False)
            for name, label in _SETTINGS.items()
        },
        **{
            f"{_TOOL}{tool['name']}": Control(f"Description of {tool['name']}", tool.get("description") or "")
            for tool in prompt.tools
            if tool.get("name")
        },
    }
    for control in controls.values():
        control.why_not = why_not or control.why_not
    return controls


def _provider_asked(found: Mapping[str, Any]) -> str:
    """A branch's call may name another, which answered in its place."""
    if attr.OVERRIDDEN not in found:
        return str(found.get(attr.PROVIDER, ""))
    dialect = DIALECTS.get(found.get(attr.DIALECT, ""))
    return provider_name(found.get(attr.URL, ""), "", dialect, load_options().providers) or ""


def _prompt_of(found: Mapping[str, Any]) -> tuple[Prompt, str]:
    """Also returns why the call can't be changed, if it can't."""
    dialect = DIALECTS.get(found.get(attr.DIALECT, ""))
    if dialect and not isinstance(dialect, WritingDialect):
        return Prompt(), f"Calls to the {dialect.name} API can't be changed."
    if dialect and isinstance(body := parsed(found.get(attr.REQUEST_BODY)), dict):
        return dialect.read_request(found[attr.URL], body), ""
    messages, system, tools = (
        parsed(found.get(name)) or []
        for name in (attr.INPUT_MESSAGES, attr.SYSTEM_INSTRUCTIONS, attr.TOOL_DEFINITIONS)
    )
    if not (are_messages(messages) and are_messages([{"parts": system}])):
        return Prompt(), "This call's messages were cut, or are in a shape that Spanreel can't read."
    prefix = attr.REQUEST_PARAMETER_PREFIX
    parameters = {name: found[prefix + name] for name in _SETTINGS if prefix + name in found}
    prompt = Prompt(found.get(attr.REQUEST_MODEL), messages, system, tools, parameters)
    return prompt, "" if messages else "The recording does not hold this call's request."


def _same_lines(text: str) -> list[str]:
    """A browser rewrites line breaks, which is no edit."""
    return re.split(r"\r\n|\r|\n", text.replace("\0", "\ufffd"))
