"""A call that is stored among another run's notes what its volatile values stand for there."""

from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote_plus

from pydantic_core import from_json

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.payloads import request_of
from spanreel_instrumentation.span import Attributes, to_json, without

_HOLDERS = (attr.PAYLOADS - {attr.ALIASES, attr.REQUEST_BODY}) | {attr.URL}


def aliases_of(call: Attributes) -> dict[str, str]:
    if text := call.get(attr.ALIASES):
        with suppress(ValueError, TypeError, AttributeError):  # a damaged one can only cost a match
            return {own: str(usual) for own, usual in from_json(text).items()}
    return {}


def with_aliases(call: Attributes, aliases: Mapping[str, str]) -> Attributes:
    """Only those of values that the call holds, so that no scrubbed one lives on here."""
    call = without(call, frozenset({attr.ALIASES}))
    if aliases:
        upload = request_of(call).body.decode(errors="replace")  # which may be stored as base64
        text = "\n".join([upload, *(str(call[name]) for name in _HOLDERS & call.keys())])
        text += unquote_plus(text)
        if held := {own: usual for own, usual in aliases.items() if own in text}:
            call[attr.ALIASES] = to_json(held)
    return call
