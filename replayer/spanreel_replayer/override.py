"""Changes live requests, and converts them for another provider and back."""

import copy
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dialects import DIALECTS, Dialect, WritingDialect
from spanreel_instrumentation.dialects.base import error_kind
from spanreel_instrumentation.dialects.conversion import losses, without_uploads
from spanreel_instrumentation.dialects.reading import rest
from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.hooks import Plan
from spanreel_instrumentation.model import Prompt, Reply
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.payloads import request_of
from spanreel_instrumentation.providers import Provider, provider_at, provider_name, provider_named
from spanreel_instrumentation.redaction import PLACEHOLDER, Redactor
from spanreel_instrumentation.span import Attributes, Span
from spanreel_instrumentation.splice import replaced
from spanreel_replayer.changes import Changes, Edit, latest_question
from spanreel_replayer.fitting import Fitting
from spanreel_replayer.fork import fork_step
from spanreel_replayer.keys import real_key
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.recording import Recording
from spanreel_replayer.request_patch import RequestPatch

_REASONING_ON = re.compile(r'"(?:think|reasoning)\w*": [{"t]')
_REASONING_OFF = re.compile(r'"thinking": {"type": "disabled"|effort": "none"|"thinking_?[bB]udget": 0')


class Override:
    """Call it while holding the ledger."""

    def __init__(
        self, changes: Mapping[str, Any], allow_lossy: bool = False, ledger: Ledger | None = None
    ) -> None:
        self.changes = Changes.of(changes)
        if self.changes.base_url and not self.changes.provider:
            raise SpanreelError("override needs a provider beside base_url, to know its API and its key.")
        self._target = (
            _Target(self.changes.provider, self.changes.base_url) if self.changes.provider else None
        )
        self._allow_lossy, self._ledger = allow_lossy, ledger or Ledger()

    def restore_placeholders(self, request: Request, redactor: Redactor) -> None:
        """An edit of a stored prompt has them. The application's own request shows what they stand for."""
        given = self.changes.model_dump(include={"system", "user_message", "tool_descriptions"})
        if PLACEHOLDER.search(text := json.dumps(given)):
            redactor.request(request)
            self.changes = self.changes.model_copy(
                update=json.loads(replaced(text, dict(redactor.originals)))
            )

    def plan(self, request: Request, dialect: Dialect) -> Plan:
        if dialect.operation == "embeddings":
            return Plan()
        if not isinstance(dialect, WritingDialect):
            raise SpanreelError(f"override can't change calls to the {dialect.name} API.")
        prompt = _prompt_in(request, dialect)
        if self._target is None:
            patch = RequestPatch(request, dialect, self._edit(prompt))
            self._refuse(patch.losses, "The override")
            return Plan(request=patch.request)
        target = self._target
        changed, lost = target.take(prompt, self._edit(prompt), request, dialect)
        self._refuse(lost, f"Converting to {target.provider.name}")
        convert = partial(_converted_back, target.dialect, dialect, request, _asks_for_reasoning(prompt))
        return Plan(
            request=target.request(changed),
            convert=convert,
            marks={attr.PROVIDER: target.name, attr.OVERRIDDEN: True},
        )

    def _refuse(self, lost: list[str], subject: str) -> None:
        if lost and not self._allow_lossy:
            raise SpanreelError(f"{subject} would lose: {'; '.join(lost)}. Set allow_lossy=True to go on.")

    def _edit(self, prompt: Prompt) -> Edit:
        """The first live call's question is replaced, and the same message in the calls that follow."""
        ledger, questions = self._ledger, self._ledger.notes["question"]
        if self.changes.user_message and not questions and (question := latest_question(prompt)):
            ledger.note("question", question)
        if (names := [tool["name"] for tool in prompt.tools]) not in ledger.notes["offered tools"]:
            ledger.note("offered tools", names)
        return Edit(self.changes, prompt, questions[0] if questions else None)

    def unapplied(self) -> SpanreelError | None:
        """A change that none of the live calls had a place for."""
        changes, offers = self.changes, self._ledger.notes["offered tools"]
        if offers and changes.user_message and not self._ledger.notes["question"]:
            return SpanreelError(
                "override has a user_message, but no live call held a user's text to replace. "
                "If the provider keeps the conversation, fork at the step that sends the message."
            )
        offered = {name for names in offers for name in names}
        for name in (*changes.tool_descriptions, *changes.tool_schemas) if offers else ():
            if name not in offered:
                hint = did_you_mean(name, offered)
                return SpanreelError(f"override names the tool {name!r}, which no live call offered.{hint}")
        return None

    def preview(self, spans: Iterable[Span]) -> list[str]:
        """What would not carry over from these recorded calls. Nothing is sent."""
        rehearsal = copy.copy(self)
        rehearsal._ledger = Ledger()
        calls = [span.attributes for span in spans if span.category == "llm"]
        return list(dict.fromkeys(loss for call in calls for loss in rehearsal._losses(call)))

    def _losses(self, call: Attributes) -> list[str]:
        if call.get(attr.OPERATION) == "embeddings":
            return []
        if attr.REQUEST_BODY not in call:
            return ["unknown, for calls whose requests the recording does not hold"]
        dialect, request = DIALECTS.get(call.get(attr.DIALECT, "")), request_of(call)
        if not isinstance(dialect, WritingDialect):
            return [f"every call to the {call.get(attr.DIALECT)} API, which override can't change"]
        edit = self._edit(prompt := _prompt_in(request, dialect))
        if self._target:
            return self._target.take(prompt, edit, request, dialect)[1]
        return RequestPatch(request, dialect, edit).losses


def preview(options: Options, path: Path) -> list[str]:
    """What the options' override would lose of the recorded calls from the fork on."""
    recording = Recording(path)
    first = fork_step(options, recording)
    spans = [entry.span for entry, step in recording.steps.items() if step >= first]
    return Override(options.override).preview(spans)


def _prompt_in(request: Request, dialect: Dialect) -> Prompt:
    try:
        return dialect.read_request(request.url, json.loads(request.body))
    except Exception as error:  # the body may be in any shape
        raise SpanreelError(f"override can't read this {dialect.name} request: {error!r}.") from error


class _Target:
    """The other provider."""

    def __init__(self, name: str, base_url: str | None) -> None:
        self.provider = provider_named(name)
        self._base_url = base_url_of(self.provider, base_url)
        host = provider_at(self._base_url)
        self.name = (host or self.provider).name
        # The chat writer knows a provider by its address. Any server may stand behind "openai".
        is_gateway = not host and self.provider.dialect == "openai_chat" and self.name != "openai"
        self._own_url = (is_gateway and self.provider.base_url) or self._base_url
        dialect = DIALECTS[self.provider.dialect]
        assert isinstance(dialect, WritingDialect)
        self.dialect = dialect

    def take(self, asked: Prompt, edit: Edit, sent: Request, dialect: Dialect) -> tuple[Prompt, list[str]]:
        """What this provider gets of a call that was meant for another, and what is lost."""
        source = provider_name(sent.url, sent.headers.get("user-agent", ""), dialect, {})
        prompt, fitting = edit.whole(asked), Fitting(dialect, self.dialect, self.name)
        taken = prompt if source == self.name else without_uploads(prompt)
        uploads = [f"a file that was uploaded to {source}"] * (taken != prompt)
        taken = fitting.whole(taken, asked, source)
        return taken, [*uploads, *dict.fromkeys(fitting.losses), *losses(taken, self.dialect, self._own_url)]

    def request(self, prompt: Prompt) -> Request:
        """Built from nothing, so it has none of the application's headers and credentials."""
        request = self.dialect.write_request(replace(prompt, stream=False), self._own_url)
        if "tool_choice" in prompt.parameters and not _prompt_in(request, self.dialect).tools:
            return self.request(replace(prompt, parameters=rest(prompt.parameters, "tool_choice")))
        request.url = self._base_url.rstrip("/") + request.url.removeprefix(self._own_url.rstrip("/"))
        request.headers |= auth_headers_of(self.provider, self._base_url)
        return request


def auth_headers_of(provider: Provider, base_url: str) -> dict[str, str]:
    """Many hosts speak another provider's API. They get their own key, never that provider's."""
    host = provider_at(base_url)
    key = real_key((host or provider).key_variables)
    if key is None and host and host.name != "ollama":
        raise SpanreelError(f"Set {host.key_variables[0]} to call {host.name}.")
    return provider.auth_headers(key or "none")


def base_url_of(provider: Provider, given: str | None) -> str:
    """As the provider's own SDK finds it."""
    usual = provider.key_variables[0].removesuffix("_API_KEY") + "_BASE_URL"
    url = given or os.environ.get("OLLAMA_HOST" if provider.name == "ollama" else usual) or provider.base_url
    if not url:
        raise SpanreelError(f"A call to {provider.name} needs a base_url.")
    if "://" in url:
        return url
    if provider.name != "ollama":
        raise SpanreelError(f"The base_url {url!r} must start with http:// or https://.")
    return f"http://{url}" if ":" in url else f"http://{url}:11434"


def _asks_for_reasoning(prompt: Prompt) -> bool:
    """Any other application may take a reply's first block for its text, or send the reasoning back."""
    settings = json.dumps(prompt.extra)
    return bool(_REASONING_ON.search(settings)) and not _REASONING_OFF.search(settings)


def _converted_back(
    target: Dialect, source: WritingDialect, request: Request, keeps_reasoning: bool, response: Response
) -> Response:
    if response.failure or response.status is None:
        return Response(failure=response.failure)
    reply = Reply()
    with suppress(Exception):  # the reply may be in any shape
        reply = target.read_response(response)
    has_failed = any(choice.get("finish_reason") == "error" for choice in reply.messages)
    if response.status < 400 and reply.messages and not has_failed:
        for choice in () if keeps_reasoning else reply.messages:
            choice["parts"] = [part for part in choice["parts"] if part["type"] != "reasoning"]
        return source.write_response(reply, request)
    status = response.status if response.status >= 400 else 502
    ending = f"ended with {', '.join(reply.finish_reasons)}" if has_failed else "could not be read"
    message = reply.error_message or reply.error_type or f"The other provider's reply {ending}."
    error = source.write_error(error_kind(status, message), message, status)
    error.headers += [pair for pair in response.headers if pair[0] == "retry-after"]
    return error
