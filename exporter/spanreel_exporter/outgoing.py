"""What leaves the machine, described: the same report for a preview and for an upload."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.redaction import suspects
from spanreel_instrumentation.span import Attributes, Span

MAX_SUSPECTS = 100
_OWN_NAMES = {value for name, value in vars(attr).items() if name.isupper() and isinstance(value, str)}
_HARMLESS_NAMES = _OWN_NAMES - attr.PAYLOADS - {attr.FAILURE_MESSAGE, attr.EVALUATION_EXPLANATION}


@dataclass(frozen=True)
class Outgoing:
    name: str
    """Below the URL."""
    bytes: int
    sha256: str
    spans: int
    payloads: int
    """How many of the spans carry payloads."""
    redactions: int


@dataclass(frozen=True)
class Suspect:
    trace_id: str
    span_id: str
    field: str
    looks_like: str
    """Masked."""


@dataclass
class Report:
    url: str | None
    uploaded: bool = False
    files: list[Outgoing] = field(default_factory=list)
    stays_local: list[str] = field(default_factory=list)
    """Sentences."""
    damaged: list[str] = field(default_factory=list)
    """What is wrong with each file that was skipped."""
    suspects: list[Suspect] = field(default_factory=list)
    """Only a preview looks for them. It lists the first MAX_SUSPECTS."""
    suspect_count: int = 0
    link: str | None = None
    trace_link: str | None = None
    expires_at: str | None = None

    def inspect(self, spans: Iterable[Span]) -> None:
        for span in spans:
            around: dict[str, Any] = {"name": span.name, "status": span.status_message}
            around |= {
                "resource": span.resource,
                "events": span.events,
                "links": span.links,
                "scope": span.scope,
            }
            for name, value in (around | span.attributes).items():
                for found in suspects("\n".join(_texts(name, value))):
                    self.suspect_count += 1
                    if len(self.suspects) < MAX_SUSPECTS:
                        self.suspects.append(Suspect(span.trace_id, span.span_id, name, found))


def _texts(name: str, value: Any) -> Iterator[str]:
    """With their names, since a name such as `password` is what gives a value away."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(name, item)
    elif isinstance(value, str) and name not in (attr.DIGEST, attr.REQUEST_HASH):
        yield f"{name}: {value}"


def without_content(span: Span) -> Span:
    """Stricter than `without_payloads`: an error message, a query string or a custom field may quote one."""

    def kept(attributes: Attributes) -> Attributes:
        return {
            name: str(value).partition("?")[0] if name == attr.URL else value
            for name, value in attributes.items()
            if name in _HARMLESS_NAMES
            or (name.startswith(attr.REQUEST_PARAMETER_PREFIX) and isinstance(value, int | float))
        }

    def stripped(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [item | {"attributes": kept(item.get("attributes") or {})} for item in items]

    return replace(
        span,
        name=re.sub(r"\?\S.*", "", span.name, flags=re.S),
        attributes=kept(span.attributes),
        events=stripped([event | {"name": _unless_prose(event.get("name"))} for event in span.events]),
        scope={key: value for key, value in span.scope.items() if key != "attributes"},
        links=stripped(span.links),
        resource=kept(span.resource),
        status_message=None,
    )


def _unless_prose(name: object) -> object:
    """A log message may be an event's name."""
    return name if re.fullmatch(r"[\w./:-]*", str(name)) else "event"


def sha256_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
