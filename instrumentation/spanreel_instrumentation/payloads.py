"""An exchange as span attributes, and back again byte for byte."""

import base64
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, pairwise

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.exchange import Failure, Request, Response
from spanreel_instrumentation.span import Attributes


def exchange_attributes(request: Request, response: Response, for_replay: bool = True) -> Attributes:
    """Only replay needs the headers and the chunks."""
    attributes: Attributes = {attr.HTTP_METHOD: request.method, attr.URL: request.url}
    if for_replay:
        attributes[attr.REQUEST_HEADERS] = _header_lines(request.headers.items())
    _put_body(attributes, attr.REQUEST_BODY, attr.REQUEST_ENCODING, request.body)
    if response.status is not None:
        attributes[attr.HTTP_STATUS] = response.status
        if for_replay:
            attributes[attr.RESPONSE_HEADERS] = _header_lines(response.headers)
            attributes[attr.CHUNK_SIZES] = list(map(len, response.chunks))
            attributes[attr.CHUNK_TIMES] = response.chunk_times_ms
            if response.reason is not None:
                attributes[attr.RESPONSE_REASON] = response.reason
        _put_body(attributes, attr.RESPONSE_BODY, attr.RESPONSE_ENCODING, response.body)
    if failure := response.failure:
        attributes[attr.FAILURE] = failure.kind
        if failure.error_type:
            attributes[attr.ERROR_TYPE] = failure.error_type
            attributes[attr.FAILURE_MESSAGE] = failure.message
    return attributes


def request_of(attributes: Attributes) -> Request:
    return Request(
        attributes.get(attr.HTTP_METHOD, ""),
        attributes.get(attr.URL, ""),  # a collector may be set to drop it
        request_headers(attributes),
        body_bytes(attributes.get(attr.REQUEST_BODY, ""), attributes.get(attr.REQUEST_ENCODING)),
    )


def request_headers(attributes: Attributes) -> dict[str, str]:
    return dict(_header_pairs(attributes.get(attr.REQUEST_HEADERS, ())))


def response_of(attributes: Attributes) -> Response:
    body = body_bytes(attributes.get(attr.RESPONSE_BODY, ""), attributes.get(attr.RESPONSE_ENCODING))
    sizes, times = attributes.get(attr.CHUNK_SIZES, ()), list(attributes.get(attr.CHUNK_TIMES, ()))
    if sum(sizes) != len(body):  # an edited body is served whole
        sizes, times = [len(body)], times[-1:]
    failure = None
    if kind := attributes.get(attr.FAILURE):
        failure = Failure(kind, attributes.get(attr.ERROR_TYPE, ""), attributes.get(attr.FAILURE_MESSAGE, ""))
    return Response(
        attributes.get(attr.HTTP_STATUS),
        _header_pairs(attributes.get(attr.RESPONSE_HEADERS, ())),
        [body] if len(sizes) == 1 else _cut(body, sizes),
        times,
        failure,
        attributes.get(attr.RESPONSE_REASON),
    )


def _cut(body: bytes, sizes: Iterable[int]) -> list[bytes]:
    return [body[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]


def body_bytes(text: str, encoding: str | None) -> bytes:
    return base64.b64decode(text) if encoding else text.encode()


def _put_body(attributes: Attributes, name: str, encoding_name: str, body: bytes) -> None:
    try:
        attributes[name] = body.decode()
    except UnicodeDecodeError:
        attributes[name] = base64.b64encode(body).decode()
        attributes[encoding_name] = "base64"


def _header_lines(headers: Iterable[tuple[str, str]]) -> list[str]:
    return list(map(": ".join, headers))


def _header_pairs(lines: Iterable[str]) -> list[tuple[str, str]]:
    return list(map(_header_pair, lines))


@lru_cache(maxsize=512)
def _header_pair(line: str) -> tuple[str, str]:
    """Most are the same from call to call, and a session holds on to them all."""
    return line.partition(": ")[::2]
