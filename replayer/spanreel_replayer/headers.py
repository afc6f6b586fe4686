"""The request headers that replay looks at. Most others change with each run, machine or SDK release."""

import re
from collections.abc import Iterable, Mapping

from spanreel_instrumentation.dialects import Dialect
from spanreel_instrumentation.framing import form_parts

_PART_TYPE = re.compile(rb"(?im)^content-type:([^;\r]*)")
_OF_CLAUDE = (
    "anthropic-beta",
    *(f"x-amzn-bedrock-{name}" for name in ("guardrailidentifier", "guardrailversion", "trace")),
)
_OF_DIALECTS = {"anthropic": _OF_CLAUDE, "bedrock_anthropic": _OF_CLAUDE}
_OF_PLAIN_HTTP = (
    *(*_OF_CLAUDE, "openai-beta", "accept", "accept-language", "range", "prefer", "if-match"),
    *("if-none-match", "x-http-method-override", "soapaction", "x-amz-target"),
)


def parameter_names(dialect: Dialect | None) -> tuple[str, ...]:
    """The headers that are parameters of a call: another value asks for another reply."""
    return _OF_DIALECTS.get(dialect.name, ()) if dialect else _OF_PLAIN_HTTP


def upload_types(body: bytes) -> list[str]:
    """A client may guess them, and differently on another machine, so they are no part of the match."""
    types, head_start = [], 0
    for _, part in form_parts(body):
        types += _PART_TYPE.findall(body, head_start, part.start)
        head_start = part.end
    return [each.decode("latin-1").strip() for each in types]


def picked(headers: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """Without the spellings that mean nothing: a list's spaces, the order of betas, and accepting all."""
    found = {}
    for name in names:
        if (value := headers.get(name)) and value != "*/*":
            items = [item.strip() for item in value.split(",")]
            found[name] = ",".join(sorted(set(items)) if name.endswith("-beta") else items)
    return found
