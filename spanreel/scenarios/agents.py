"""The agent under test: the built-in loop, or the user's entrypoint."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from spanreel.scenarios import answers
from spanreel.scenarios.client import ModelClient
from spanreel.scenarios.messages import refusal_in
from spanreel.scenarios.model import Agent
from spanreel.scenarios.runs import as_text
from spanreel.scenarios.source import command_folder
from spanreel.scenarios.stage import RefusedCall
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.loading import load_function, signature_of
from spanreel_instrumentation.model import Json, Message, Part, Prompt, text_part
from spanreel_instrumentation.tools import Tool

Conversation = Callable[[str], str | None]
"""Takes each user message of one run in turn. None stands for the model's last text."""

_OFFERED = ("history", "messages", "system_prompt", "tools", "model", "base_url")
_starting = threading.Lock()


class BadToolCall(Exception):
    pass


def _mock_tool(name: str, problem: str | None = None) -> Callable[..., Json]:
    """The session answers for a tool that has mock responses, so this runs only for one with none."""

    def run(**arguments: Json) -> Json:
        if problem:
            raise BadToolCall(problem)
        return {"ok": True}

    return (RefusedCall if problem else Tool)(run, name).wrapper()


class BuiltInLoop:
    takes_system_prompt = True

    def __init__(self, agent: Agent) -> None:
        self.client = ModelClient(agent)

    def conversation(self, agent: Agent, last_text: Callable[[], str]) -> Conversation:
        system = [text_part(agent.system_prompt)] if agent.system_prompt else []
        offered = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
            }
            for tool in agent.tools
        ]
        names, messages = {tool.name for tool in agent.tools}, list[Message]()

        def answer(message: str) -> str:
            messages.append({"role": "user", "parts": [text_part(message)]})
            while True:  # the session ends it at the turn limit
                reply = self.client.complete(Prompt(messages=messages, system=system, tools=offered))
                messages.append({"role": "assistant", "parts": reply.parts})
                if not reply.tool_calls:
                    return reply.text or refusal_in(reply.messages)
                messages.extend(
                    {"role": "tool", "parts": [_result(call, names)]} for call in reply.tool_calls
                )

        return answer


def _result(call: Part, names: set[str]) -> Part:
    """The model is told of an error, as most agents would tell it."""
    name, arguments, problem = call["name"], call.get("arguments") or {}, None
    if not isinstance(arguments, dict):
        arguments, problem = {"arguments": arguments}, "The arguments are not a JSON object."
    try:
        result = _mock_tool(name, problem if name in names else f"There is no tool named {name}.")(
            **arguments
        )
    except Exception as error:
        result = {"error": str(error)}
    return {"type": "tool_call_response", "id": call.get("id"), "name": name, "response": as_text(result)}


class Entrypoint:
    """A function of the user's message, or a class whose instances are. It gets the rest by name."""

    def __init__(self, reference: str, folder: Path | None) -> None:
        try:
            self._target = _load(reference, folder)
        except SpanreelError:
            raise
        except Exception as error:
            raise SpanreelError(f"Importing the entrypoint {reference!r} failed: {error!r}") from error
        self._is_class = inspect.isclass(self._target)
        self._parameters = list(signature_of(self._target).parameters.values())
        self._of_class = self._parameters if self._is_class else []
        if self._is_class:
            if not any("__call__" in vars(base) for base in self._target.__mro__):  # type: ignore[attr-defined]
                raise SpanreelError(f"The entrypoint {reference!r} is a class, and needs a __call__ method.")
            self._parameters = list(signature_of(self._target.__call__).parameters.values())[1:]  # type: ignore[operator]
        if not self._parameters:
            raise SpanreelError(f"The entrypoint {reference!r} has to take the user's message.")
        others = [*self._parameters[1:], *self._of_class]
        for parameter in others:
            is_needed = parameter.default is parameter.empty and not parameter.kind.name.startswith("VAR")
            if is_needed and parameter.name not in _OFFERED:
                raise SpanreelError(
                    f"The entrypoint {reference!r} needs {parameter.name!r}. After the user's message, "
                    f"it can be given: {', '.join(_OFFERED)}."
                )
        self._taken = {parameter.name for parameter in others}.intersection(_OFFERED)
        self.takes_system_prompt = "system_prompt" in self._taken

    def ignored(self, settings: Iterable[str]) -> list[str]:
        return [name for name in settings if name not in self._taken]

    def conversation(self, agent: Agent, last_text: Callable[[], str]) -> Conversation:
        """`last_text` gives what the model said last in the present step."""
        history: list[dict[str, str]] = []
        offered: dict[str, Any] = agent.model_dump(include={"system_prompt", "model", "base_url"})
        offered["tools"] = {tool.name: _mock_tool(tool.name) for tool in agent.tools}
        function = self._target(**_wanted(self._of_class, offered)) if self._is_class else self._target

        def answer(message: str) -> str | None:
            asked = {"role": "user", "content": message}
            given = offered | {"history": history[:], "messages": [*history, asked]}
            first, *rest = self._parameters
            result = function(
                given["messages"] if first.name == "messages" else message, **_wanted(rest, given)
            )
            if answers.is_async(result):
                result = asyncio.run_coroutine_threadsafe(answers.awaited(result), _event_loop()).result()
            text = answers.response_in(result)
            said = last_text() if text is None else text
            if not said and answers.is_of_an_sdk(result):  # its answer may be a tool call's arguments
                said = text = answers.as_json(result)
            history.extend([asked, {"role": "assistant", "content": said}])
            return text

        return answer


def _load(reference: str, folder: Path | None) -> Callable[..., Any]:
    """A module beside the scenario, or in the working folder, comes before an installed one."""
    name = reference.partition(":")[0].partition(".")[0]
    places = [place for place in (folder, command_folder()) if place]
    home = next(
        (p for p in places if (p / f"{name}.py").is_file() or (p / name / "__init__.py").is_file()), None
    )
    if home:
        loaded = getattr(sys.modules.get(name), "__file__", None)
        if loaded and home.resolve() not in Path(loaded).resolve().parents[:2]:
            raise SpanreelError(
                f"The module {name!r} in {home} has the name of {loaded}. Rename one of them."
            )
        sys.path.insert(0, str(home))
    return load_function(reference, folder if folder and (folder / name).is_dir() else home)


def _wanted(parameters: list[inspect.Parameter], offered: dict[str, Any]) -> dict[str, Any]:
    """A default stands where the scenario says nothing."""
    return {
        parameter.name: offered.get(parameter.name)
        for parameter in parameters
        if parameter.name in _OFFERED
        if offered.get(parameter.name) is not None or parameter.default is parameter.empty
    }


@cache
def _start_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="scenario-event-loop", daemon=True).start()
    return loop


def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all runs, since an async client that a module holds can't move between loops."""
    with _starting:
        return _start_event_loop()
