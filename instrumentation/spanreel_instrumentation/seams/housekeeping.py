"""What frameworks report about themselves, from a thread, and not alike in any two runs.

No session records such a request, and replay drops it.
"""

import re

from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.hooks import Interceptor

_AGENTS_TRACE_UPLOAD = "/v1/traces/ingest"  # the OpenAI Agents SDK's, at whichever host
_REPORTS = re.compile(
    r"https://(?:"
    r"info\.pydantic\.dev/versions\.json"
    r"|os-api\.agno\.com/telemetry/\w+"
    r"|(?:\w+\.)?api\.smith\.langchain\.com/(?:api/v1/)?(?:info|runs/multipart|runs/batch)"
    r"|[\w.]+\.posthog\.com/(?:batch/?|i/v1/\w+/events)"  # Haystack's, and many others'
    r")"
)


def is_housekeeping(url: str) -> bool:
    return url.endswith(_AGENTS_TRACE_UPLOAD) or bool(_REPORTS.fullmatch(url))


def stand_in(url: str, session: Interceptor | None) -> Response | None:
    """The answer, unless the request goes out."""
    if session is None or not session.is_offline():
        return None
    if url.endswith(_AGENTS_TRACE_UPLOAD):
        return Response(204)
    return None if session.exempts(url, None) else json_response({})
