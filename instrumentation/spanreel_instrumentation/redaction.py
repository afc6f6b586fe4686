"""Takes secrets and personal data out of exchanges, tool values and spans."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import payloads, secrets
from spanreel_instrumentation.aliases import aliases_of, with_aliases
from spanreel_instrumentation.attribute_scrubbing import AttributeScrubber
from spanreel_instrumentation.exchange import Request, Response
from spanreel_instrumentation.exchange_scrubbing import ExchangeScrubber
from spanreel_instrumentation.scrubbing import Scrubber
from spanreel_instrumentation.secrets import (
    PLACEHOLDER,
    SECRET_PLACEHOLDER,
    count_placeholders,
    suspects,
)
from spanreel_instrumentation.span import Attributes, Span, payload_digest

__all__ = ["PLACEHOLDER", "SECRET_PLACEHOLDER", "Redactor", "count_placeholders", "suspects"]

_EXCHANGE = frozenset(
    {attr.URL, attr.REQUEST_HEADERS, attr.REQUEST_BODY, attr.RESPONSE_HEADERS, attr.RESPONSE_BODY}
)


class Redactor:
    """`patterns` are regexes, "email" or "card". `keys` name headers, parameters and fields."""

    def __init__(self, patterns: Sequence[str] = (), keys: Sequence[str] = ()) -> None:
        self._scrubber = Scrubber(patterns, keys)
        self._exchanges = ExchangeScrubber(self._scrubber)
        self._attributes = AttributeScrubber(self._scrubber, self._exchanges)
        self.patterns, self.keys = frozenset(patterns), self._scrubber.keys
        self.has_rules, self.in_headers = self._scrubber.has_rules, self._exchanges.in_headers

    def learn(self, credential: str) -> None:
        self._scrubber.learn(credential)

    def teach(self, pupil: "Redactor") -> None:
        self._scrubber.teach(pupil._scrubber)

    def learn_secrets(self, originals: Mapping[str, str]) -> None:
        """Those among another redactor's."""
        for placeholder, value in originals.items():
            if SECRET_PLACEHOLDER.fullmatch(placeholder):
                self.learn(value)

    @property
    def originals(self) -> Mapping[str, str]:
        """The value behind each of the latest placeholders and scrubbed parameters. It is never stored."""
        return self._scrubber.originals

    def known_values(self) -> dict[str, str]:
        """`originals`, and the credentials that this run holds but may not have sent."""
        self._scrubber.refresh()
        held = {secrets.placeholder("secret", value): value for value in self._scrubber.credentials}
        return held | self._scrubber.originals

    def data_behind(self, placeholder: str) -> str | None:
        """A value that was scrubbed as a secret to be safe, but says what a request is about."""
        value = self.originals.get(placeholder)
        if value and (value in self._exchanges.records_keys or secrets.may_be_an_id(value)):
            return None if value in self.in_headers or value in os.environ.values() else value
        return None

    def request(self, request: Request) -> Request:
        return self._exchanges.request(request)

    def exchange(self, request: Request, response: Response) -> tuple[Request, Response]:
        return self._exchanges.exchange(request, response)

    def text(self, text: str) -> str:
        self._scrubber.refresh()
        return self._scrubber.text(text)

    def json_text(self, text: str) -> str:
        self._scrubber.refresh()
        return self._attributes.json_text(text)

    def attributes(self, attributes: Attributes) -> Attributes:
        self._scrubber.refresh()
        return self._attributes.attributes(attributes)

    def span(self, span: Span) -> Span:
        """Scrubs a span from any source. Returns the same span if it holds nothing to scrub."""
        self._scrubber.refresh()
        attributes = span.attributes
        if attr.REQUEST_HEADERS in attributes and attr.URL in attributes and attr.HTTP_METHOD in attributes:
            attributes = self._attributes.attributes(self._stored_exchange(attributes), skip=_EXCHANGE)
        else:
            attributes = self._attributes.attributes(attributes)
        if attr.ALIASES in attributes:
            attributes = with_aliases(attributes, aliases_of(attributes))
        if attributes != span.attributes and attributes.get(attr.DIGEST) == payload_digest(span.attributes):
            attributes[attr.DIGEST] = payload_digest(attributes)
        scrubbed: dict[str, Any] = {
            "name": self._scrubber.text(span.name),
            "attributes": attributes,
            "status_message": span.status_message and self._scrubber.text(span.status_message),
            "events": list(map(self._attributes.annotation, span.events)),
            "links": list(map(self._attributes.annotation, span.links)),
            "resource": self._attributes.attributes(span.resource),
        }
        is_clean = list(scrubbed.values()) == [getattr(span, name) for name in scrubbed]
        return span if is_clean else replace(span, **scrubbed)

    def by_name(self, attributes: Attributes, names: tuple[str, ...], requests: list[str]) -> Attributes:
        """Scrubs the headers and credentials among `names`, and those in `requests` to a model."""
        return self._attributes.by_name(attributes, names, requests)

    def _stored_exchange(self, attributes: Attributes) -> Attributes:
        stored = payloads.request_of(attributes), payloads.response_of(attributes)
        scrubbed = self.exchange(*stored)
        if scrubbed == stored:
            return attributes
        before, after = payloads.exchange_attributes(*stored), payloads.exchange_attributes(*scrubbed)
        kept = {name: value for name, value in attributes.items() if name in after or name not in before}
        if count := count_placeholders(after[attr.REQUEST_BODY] + after.get(attr.RESPONSE_BODY, "")):
            kept[attr.REDACTIONS] = count  # replay restores values only where this is set
        return kept | {name: value for name, value in after.items() if value != before.get(name)}
