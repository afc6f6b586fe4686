"""What frameworks and SDKs send for their own ends, and not alike in any two runs.

No session records such a request, and replay drops it.
"""

import re

from spanreel_instrumentation import hooks
from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.hooks import Interceptor
from spanreel_instrumentation.providers import provider_at

_AT_ANY_HOST = (
    "/v1/traces/ingest",  # the OpenAI Agents SDK's upload
    "/v1/tcp_warming",  # sent by Cerebras's client as it is made, so in whichever test comes first
)
_REPORTS = re.compile(
    r"https://(?:"
    r"info\.pydantic\.dev/versions\.json"
    r"|raw\.githubusercontent\.com/BerriAI/litellm/main/litellm/anthropic_beta_headers_config\.json"
    r"|os-api\.agno\.com/telemetry/\w+"
    r"|(?:\w+\.)?api\.smith\.langchain\.com/(?:api/v1/)?(?:info|runs/multipart|runs/batch)"
    r"|[\w.]+\.posthog\.com/(?:batch/?|i/v1/\w+/events)"  # Haystack's, and many others'
    r")"
)


def is_housekeeping(url: str) -> bool:
    return url.endswith(_AT_ANY_HOST) or bool(_REPORTS.fullmatch(url))


def stand_in(url: str, session: Interceptor | None) -> Response | None:
    """The answer, unless the request goes out."""
    if session is None:  # a whole run may be in replay mode
        return Response(204) if hooks.gate and provider_at(url) else None
    if not session.is_offline():
        return None
    if url.endswith(_AT_ANY_HOST):
        return Response(204)
    return None if session.exempts(url, None) else json_response({})
