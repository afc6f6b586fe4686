"""Tells a failure that says nothing about the request from one that would repeat."""

import re
from collections.abc import Iterable

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import Attributes, Span
from spanreel_replayer.logins import is_login
from spanreel_replayer.phrases import called
from spanreel_replayer.recorded import label_of

# These come as 400 or 429: a bad key, an empty account, a spending limit, a country that is not served.
_ACCOUNT_PROBLEM = re.compile(
    r"(?i)API key (?:not valid|expired)|(?:incorrect|invalid) API key|credit balance is too low"
    r"|insufficient_quota|billing_hard_limit_reached|reached your specified (?:workspace )?API usage limits"
    r"|User location is not supported"
)
_PASSING_ERROR_TYPE = re.compile(
    r"(?i)overload|rate.?limit|throttl|quota|exhausted|unavailable|timeout|deadline|internal|server|api_error"
    r"|^(?:402|408|429|5\d\d)$"
)


def call_of(span: Span) -> object:
    """Equal for the attempts of one call."""
    return span.attributes.get(attr.STEP, span.attributes.get(attr.REQUEST_HASH))


def passing_failures(spans: Iterable[Span]) -> dict[object, str]:
    """Describes each live call whose last attempt failed in a way that another try might not."""
    last = {call_of(span): span for span in spans if span.category in ("llm", "http")}
    return {
        call: f"{_named(span)} ended in {ending}"
        for call, span in last.items()
        if attr.REPLAYED not in span.attributes and (ending := _passing_failure(span.attributes))
        if not is_login(span.attributes)
    }


def _named(span: Span) -> str:
    return called(span.category or "", label_of(span), span.attributes.get(attr.STEP))


def _passing_failure(call: Attributes) -> str | None:
    status, error_type = call.get(attr.HTTP_STATUS, 0), call.get(attr.ERROR_TYPE, "")
    if call.get(attr.FAILURE, "abandoned") != "abandoned":
        return f"a connection error ({error_type})"
    if status in (401, 403, 408, 429) or status >= 500:
        return f"HTTP {status}"
    if attr.PROVIDER not in call:  # a payment service's 402 is an answer that a test may ask for
        return None
    if is_account_problem(call):
        return f"HTTP {status}, for a problem with the key or the account"
    if status == 200 and _PASSING_ERROR_TYPE.search(error_type):
        return f"the provider's error {error_type}"
    return None


def is_account_problem(call: Attributes) -> bool:
    """Of a call to a provider."""
    status = call.get(attr.HTTP_STATUS)
    return status == 402 or (
        status in (400, 429) and bool(_ACCOUNT_PROBLEM.search(call.get(attr.RESPONSE_BODY, "")))
    )
