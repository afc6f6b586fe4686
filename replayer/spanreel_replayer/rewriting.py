"""Puts one run's volatile values in the place of another's, in what a span holds."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from urllib.parse import quote, quote_plus

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.describe import describe
from spanreel_instrumentation.dialects import DIALECTS
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.payloads import exchange_attributes, request_of, response_of
from spanreel_instrumentation.span import Attributes, payload_digest
from spanreel_instrumentation.splice import replace_in_response, replaced

_LINK_HEADERS = ("location", "link", "url")
_JSON_TEXTS = attr.MESSAGE_CONTENT | {attr.TOOL_OUTCOME, attr.INPUT, attr.DECISION, attr.ANSWER}


def links_in(response: Response) -> str:
    return " ".join(value for name, value in response.headers if name.endswith(_LINK_HEADERS))


def with_links(response: Response, values: Mapping[str, str]) -> Response:
    """A redirect, or the place to ask for a job's result, may hold a value of the request's."""
    if not (values and links_in(response)):
        return response
    headers = [
        (name, _in_text(value, values) if name.endswith(_LINK_HEADERS) else value)
        for name, value in response.headers
    ]
    return replace(response, headers=headers)


def rewritten(attributes: Attributes, values: Mapping[str, str]) -> Attributes:
    if not values:
        return attributes
    new = attributes | {name: replaced(attributes[name], values) for name in _JSON_TEXTS & attributes.keys()}
    if attr.OUTPUT_TEXT in new:
        new[attr.OUTPUT_TEXT] = _in_text(new[attr.OUTPUT_TEXT], values)
    if attr.REQUEST_BODY in new:
        new |= _exchange(attributes, values)
    if attributes.get(attr.DIGEST) == payload_digest(attributes):
        new[attr.DIGEST] = payload_digest(new)
    return new


def _exchange(attributes: Attributes, values: Mapping[str, str]) -> Attributes:
    request, dialect = request_of(attributes), DIALECTS.get(attributes.get(attr.DIALECT, ""))
    spellings = quote, partial(quote, safe=""), quote_plus  # in a URL or a form
    sent = {spell(old): spell(new) for spell in spellings for old, new in values.items()} | dict(values)
    request.url = _in_text(request.url, sent)
    request.headers = {name: _in_text(value, sent) for name, value in request.headers.items()}
    request.body = replace_in_response(Response(chunks=[request.body]), sent).body
    response = replace_in_response(with_links(response_of(attributes), values), values)
    described = describe(request, response, dialect, attributes.get(attr.PROVIDER))
    return exchange_attributes(request, response) | {attr.REQUEST_HASH: described[attr.REQUEST_HASH]}


def _in_text(text: str, values: Mapping[str, str]) -> str:
    return json.loads(replaced(json.dumps(text), values))  # type: ignore[no-any-return]
