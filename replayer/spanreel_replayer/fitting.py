"""What a provider refuses, or takes to mean something else, though its API's shape allows it."""

from dataclasses import replace

from spanreel_instrumentation.dialects import Dialect
from spanreel_instrumentation.dialects.reading import Fields, rest
from spanreel_instrumentation.model import Message, Prompt, parts_in
from spanreel_replayer import schemas

_OPENAI = ("openai", "azure.ai.openai")
_TAKE_ONLY_IMAGES = ("groq", "mistral_ai")
_NEED_A_TURN = ("anthropic", "gemini")
_NO_PARAMETERS = {"type": "object", "properties": {}}


class Fitting:
    """Fits prompts that were meant for `source` to `provider`, which speaks `target`."""

    def __init__(self, source: Dialect, target: Dialect, provider: str | None) -> None:
        self._source, self._target, self._provider = source, target, provider
        self.losses: list[str] = []

    def whole(self, prompt: Prompt, asked: Prompt, asked_of: str | None) -> Prompt:
        """`asked` is the application's own, before the override changed it, and `asked_of` its provider."""
        roles = [message["role"] for message in prompt.messages if message["role"] != "system"]
        is_between = (asked_of in _OPENAI and self._target.name == "anthropic") or (
            self._provider in _OPENAI and self._source.name.endswith("anthropic")
        )
        if is_between and roles[-1:] == ["assistant"]:
            self.losses.append("the meaning of a final assistant message, which Anthropic continues")
        messages, tools = list(map(self._message, prompt.messages)), list(map(self._tool, prompt.tools))
        fitted = self.format(replace(prompt, messages=messages, tools=tools), asked)
        return fitted if roles else self._with_a_turn(fitted)

    def format(self, prompt: Prompt, asked: Prompt) -> Prompt:
        wanted = prompt.parameters.get("response_format", {})
        if (schema := wanted.get("schema")) is None:
            return prompt
        # Only OpenAI's APIs treat a schema as a hint, unless it is strict.
        is_strict = asked.parameters.get("response_format", {}).get("strict")
        was_enforced = is_strict or self._source.provider != "openai"
        if self._source.name == "gemini":
            schema = schemas.from_google(schema)
        if self._target.name == "anthropic":
            schema, lost = schemas.for_anthropic(schema)
            self.losses += [f"{word!r} in the response format" for word in lost]
        elif self._provider in _OPENAI and was_enforced and (strict := schemas.for_strict_mode(schema)):
            schema, wanted = strict, {"strict": True} | wanted
        fitted = {"response_format": wanted | {"schema": schema}}
        return replace(prompt, parameters=prompt.parameters | fitted)

    def _message(self, message: Message) -> Message:
        if self._provider not in (*_OPENAI, "groq"):
            message = rest(message, "developer")
        if self._provider not in _TAKE_ONLY_IMAGES:
            return message
        refused = [part for part in message["parts"] if part.get("modality", "image") != "image"]
        self.losses += [f"{part['modality']} in {message['role']} message" for part in refused]
        return message | {"parts": [part for part in message["parts"] if part not in refused]}

    def _tool(self, tool: Fields) -> Fields:
        if "parameters" in tool:
            is_googles = self._source.name == "gemini"
            return tool | {"parameters": schemas.from_google(tool["parameters"])} if is_googles else tool
        needs_them = self._provider == "mistral_ai" and tool["type"] == "function"
        return tool | {"parameters": _NO_PARAMETERS} if needs_them else tool

    def _with_a_turn(self, prompt: Prompt) -> Prompt:
        said = prompt.system + parts_in(prompt.messages)
        if not said or self._target.name not in _NEED_A_TURN:
            return prompt
        self.losses.append("the role of a system message that has no conversation after it")
        return replace(prompt, system=[], messages=[{"role": "user", "parts": said}])
