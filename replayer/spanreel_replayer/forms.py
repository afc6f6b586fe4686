"""The form in which two calls are compared, given the matching options."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, combinations, islice
from typing import TYPE_CHECKING

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.argument_classes import Classes
from spanreel_instrumentation.canonical import (
    AGENTS_SDK_KEY,
    Route,
    body_form,
    canonical_text,
    http_form,
    parse_json,
    route_of,
    without_generated_cache_key,
)
from spanreel_instrumentation.dialects.base import Dialect
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.exchange import Request
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.model import Json, Prompt
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.payloads import request_headers, request_of
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.secret_names import is_credential_name
from spanreel_instrumentation.secrets import FIELD_PREFIX, REDACTED, SECRET_PREFIX
from spanreel_replayer import jsonrpc
from spanreel_replayer.headers import picked
from spanreel_replayer.recorded import Recorded, http_label

if TYPE_CHECKING:
    from spanreel_replayer.tool_turns import ToolTurns

SAMPLING_PARAMETERS = frozenset(
    """temperature top_p top_k min_p p k seed random_seed n stop stop_sequences frequency_penalty
    presence_penalty repeat_penalty repetition_penalty logit_bias max_tokens max_completion_tokens
    max_output_tokens num_predict candidate_count choice_count topP topK maxTokens maxOutputTokens
    stopSequences candidateCount frequencyPenalty presencePenalty""".split()  # noqa: SIM905
)
PARAMETER_HOLDERS = ("generationConfig", "generation_config", "inferenceConfig", "options", "parameters")
HEADERS = "$headers"
_ANY, _DEEP = "*", ".."
_PATH_STEP = re.compile(r"""(\.\.)|\.?(?:\[(\*|-?\d+|)\]|\[["'](.*?)["']\]|([^.\[\]]+))""")
_FOUND_BY_PATTERN = re.compile(r"REDACTED-(?:pattern|email|card)-")
_SCRUBBED_PARAMETER = re.compile(rf"(?<![^?&#])([^?&#=]{{1,128}}+)={FIELD_PREFIX}")
_MAX_CHOICES = 31
FieldPath = tuple[str, ...]


@dataclass(eq=False)
class Asked:
    """A call to compare, already scrubbed. It is an HTTP request or a tool's arguments."""

    route: Route
    request: Request | None = None
    dialect: Dialect | None = None
    to_provider: bool = False
    arguments: str = "{}"
    classes: Classes | None = None

    @classmethod
    def of_request(cls, request: Request, dialect: Dialect | None, to_provider: bool) -> "Asked":
        return cls(route_of(request, dialect), request, dialect, to_provider)

    @classmethod
    def of_entry(cls, entry: Recorded) -> "Asked":
        if entry.category == "tool":
            return cls(entry.route, arguments=entry.content or "{}")
        if dialect := entry.dialect:
            return cls(
                entry.route, Request("POST", entry.url or "", {}, (entry.content or "").encode()), dialect
            )
        request = request_of(entry.attributes)
        request.unpack()  # an older recording holds it as it was sent
        return cls.of_request(request, None, attr.PROVIDER in entry.attributes)

    def with_dummy_credentials(self) -> Iterator["Asked"]:
        """Reads `token=test` and `key=test` as credentials, for a recording that has one there.

        Another such parameter may be data, so each choice of them is tried.
        """
        if (request := self.request) is None or self.dialect:
            return
        if FIELD_PREFIX not in request.url and FIELD_PREFIX.encode() not in request.body:
            return
        body = request.body.decode("latin-1")
        found = dict.fromkeys(_SCRUBBED_PARAMETER.findall(f"{request.url}&{body}"))
        names = [name for name in found if is_credential_name(name) or name.lower().endswith("key")]
        choices = (combinations(names, count + 1) for count in range(len(names)))
        for chosen in islice(chain.from_iterable(choices), _MAX_CHOICES):
            start = rf"((?<![^?&#])(?:{'|'.join(map(re.escape, chosen))})=){FIELD_PREFIX}"
            url = re.sub(rf"{start}\w+", rf"\1{REDACTED}", request.url)
            form = re.sub(start, rf"\1{SECRET_PREFIX}", body).encode("latin-1")
            yield replace(self, request=replace(request, url=url, body=form))

    @property
    def category(self) -> str:
        return self.route[0]

    @property
    def content(self) -> Json:
        """Parsed anew each time, so that the caller may change it."""
        if self.request is None:
            with suppress(ValueError):
                return parse_json(self.arguments)
            return self.arguments
        return body_form(self.request) if self.dialect else http_form(self.request, self.to_provider)

    def has_text_of(self, entry: Recorded) -> bool:
        if self.category == "http" and '"jsonrpc"' in self._text:  # an id may be equal by chance
            return jsonrpc.are_equal(entry.content or "", self._text)
        return entry.content == self._text

    @cached_property
    def _text(self) -> str:
        return self.request.body.decode("utf-8", "replace") if self.request else self.arguments

    def read(self, body: Json) -> Prompt | None:
        if self.dialect and self.request:
            with suppress(Exception):  # the body may be in any shape
                return self.dialect.read_request(self.request.url, body)
        return None

    @cached_property
    def prompt(self) -> Prompt | None:
        return self.read(self.content)

    @property
    def label(self) -> str:
        if self.request is None:
            return self.route[1]
        return (self.prompt and self.prompt.model) or http_label(self.request.method, self.request.url)


class Forms:
    """With a `redactor`, recorded calls are scrubbed too, and one value's kinds of placeholder are equal."""

    def __init__(
        self, options: Options, redactor: Redactor | None = None, tool_turns: "ToolTurns | None" = None
    ) -> None:
        self.redactor, self.tool_turns = redactor, tool_turns
        self._by_messages = options.match == "messages"
        self._ignored = [_parse_path(path) for path in options.ignore_fields]
        self._keeps_parameters = options.match_parameters
        self._headers = [name.lower() for name in options.match_headers]
        is_lenient = self._by_messages or self._ignored or redactor or tool_turns
        self._is_just_the_body = self._keeps_parameters and not (is_lenient or self._headers)

    def recorded(self, entry: Recorded) -> Asked:
        asked = Asked.of_entry(entry)
        if self._headers and asked.request:
            asked = replace(asked, request=replace(asked.request, headers=request_headers(entry.attributes)))
        if self.redactor is None:
            return asked
        if asked.request:
            return replace(asked, request=self.redactor.request(asked.request))
        return replace(asked, arguments=self.redactor.json_text(asked.arguments))

    def body(self, asked: Asked) -> Json:
        """The content, without the fields that are not compared."""
        body = asked.content
        parts = self._parts_to_keep(body) if asked.category == "http" else None
        self.without_ignored(body)
        if parts:
            body |= parts
            jsonrpc.drop_run_details(self.without_ignored(body["body"]))
        if asked.dialect:
            body = without_generated_cache_key(body)
        if self.tool_turns and asked.prompt:
            self.tool_turns.even_out(body, asked.prompt)
        if asked.dialect and not self._keeps_parameters and isinstance(body, dict):
            _drop_parameters(body)
        return body

    def _parts_to_keep(self, request: dict[str, Json]) -> dict[str, Json]:
        """Plain HTTP's URL or query is ignored only by its bare name, where no field of the body has that."""
        fields = request["body"] if isinstance(request["body"], dict) else ()
        return {
            name: part
            for name, part in request.items()
            if name == "body" or name in fields or (name,) not in self._ignored
        }

    def without_ignored(self, value: Json) -> Json:
        for path in self._ignored:
            _remove(value, path)
        return value

    def headers(self, asked: Asked) -> dict[str, str]:
        """Those that have to match."""
        return picked(asked.request.headers, self._headers) if asked.request else {}

    def other_classes(self, entry: Recorded, asked: Asked) -> list[tuple[str, str, str]]:
        """Of a tool's arguments. One with an ignored part is left out, as that part may hold any class."""
        changes = asked.classes.changes(entry.attributes) if asked.classes else []
        for side in (asked, Asked.of_entry(entry)) if changes and self._ignored else ():
            if isinstance(whole := side.content, dict):
                compared = self.body(side)
                changes = [change for change in changes if compared.get(change[0]) == whole.get(change[0])]
        return changes

    def form(self, asked: Asked) -> Json:
        form = self._body_form(asked)
        if self._headers and asked.request:
            return {**(form if isinstance(form, dict) else {"body": form}), HEADERS: self.headers(asked)}
        return form

    def _body_form(self, asked: Asked) -> Json:
        body = self.body(asked)
        if self._by_messages and (prompt := asked.read(body)):
            return self.without_ignored(neutral_form(prompt))
        if asked.dialect and asked.route[2] and isinstance(body, dict):
            return {**body, "model": asked.route[2]}
        return body

    def reconstructed(self, form: Json) -> Json:
        """Applies the options to the form of a call that is known only by its messages."""
        form = self.without_ignored(parse_json(canonical_text(form)))
        if "parameters" in form:
            form["parameters"] = without_generated_cache_key(form["parameters"])
        if not self._keeps_parameters:
            _drop_parameters(form)
        return form

    def key(self, asked: Asked) -> tuple[Route, str]:
        """The model is left out of the route, so that a changed one shows up in a diff."""
        route = (*asked.route[:2], asked.route[3]) if asked.dialect else asked.route
        text = canonical_text(self.form(asked))
        return route, _FOUND_BY_PATTERN.sub(FIELD_PREFIX, text) if self.redactor else text

    def keys(self, entries: Iterable[Recorded]) -> dict[Recorded, tuple[Route, str]]:
        """A miss needs those of a whole recording, most of which are a JSON body alone, on a known route."""
        found: dict[Recorded, tuple[Route, str]] = {}
        routes: dict[object, Route] = {}
        for entry in entries:
            endpoint = entry.dialect_name, entry.url
            if endpoint in routes and AGENTS_SDK_KEY not in (entry.content or ""):
                try:
                    found[entry] = routes[endpoint], canonical_text(parse_json(entry.content or ""))
                    continue
                except (ValueError, RecursionError):
                    pass
            found[entry] = self.key(asked := self.recorded(entry))
            if self._is_just_the_body and asked.category == "llm" and asked.dialect and not asked.route[2]:
                routes[endpoint] = found[entry][0]
        return found


def neutral_form(prompt: Prompt) -> Json:
    named = {name: getattr(prompt, name) for name in ("model", "system", "messages", "tools", "stream")}
    neutral = prompt.parameters | named
    # The rest of a field that was read in part, such as Anthropic's `tool_choice`, has that field's name.
    return {f"rest of {key}" if key in neutral else key: each for key, each in prompt.extra.items()} | neutral


def _drop_parameters(body: dict[str, Json]) -> None:
    for name in SAMPLING_PARAMETERS:
        body.pop(name, None)
    for holder in PARAMETER_HOLDERS:
        if isinstance(body.get(holder), dict):
            _drop_parameters(body[holder])
        if not body.get(holder):
            body.pop(holder, None)


def _parse_path(path: str) -> FieldPath:
    """`metadata.user_id`, `$.messages[0].content`, `messages[*].name`, or `..id` for any depth."""
    text = path.strip().removeprefix("$")
    steps = list(_PATH_STEP.finditer(text))
    if not steps or "".join(step[0] for step in steps) != text or steps[-1][1]:
        raise SpanreelError(
            f"ignore_fields: {path!r} is not a JSON path such as messages[0].content or ..user_id."
        )
    return tuple(step[step.lastindex or 0] or _ANY for step in steps)


def _remove(value: Json, path: FieldPath) -> None:
    if not isinstance(value, dict | list):
        return
    step, rest = path[0], path[1:]
    keys: list[Json] = list(value) if isinstance(value, dict) else list(range(len(value)))
    if step == _DEEP:
        for key in keys:
            _remove(value[key], path)
        _remove(value, rest)
        return
    for key in keys:
        if step in (_ANY, str(key)) or (isinstance(key, int) and step == str(key - len(keys))):
            if rest:
                _remove(value[key], rest)
            elif isinstance(value, dict):
                del value[key]
            else:
                value[key] = None
