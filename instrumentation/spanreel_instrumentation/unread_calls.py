"""Calls in which a provider's model works, but whose usage and messages no dialect reads."""

import re

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import Span

_CONVERSATION = re.compile(
    r"/(runs|interactions|sessions)\b|/(invoke|invoke-with-response-stream|v1/(chat|complete|generate))$"
    r"|:(rawPredict|streamRawPredict)|mistral\.ai/v1/conversations"
)
_OTHER_WORK = re.compile(
    r"/(images|audio|videos|batches|rerank|ocr|compact|decisions)\b|/cachedContents$|:(predict|batchGen)"
)
_NOT_DONE = frozenset({"queued", "in_progress"})


def is_billed_http(span: Span) -> bool:
    return _is_posted_to(_CONVERSATION, span) or _is_posted_to(_OTHER_WORK, span)


def hides_a_reply(span: Span) -> bool:
    """Whether the model may have answered, and called tools, unseen."""
    is_in_background = not _NOT_DONE.isdisjoint(map(str, span.attributes.get(attr.FINISH_REASONS) or ()))
    return span.status != "error" and (is_in_background or _is_posted_to(_CONVERSATION, span))


def _is_posted_to(endpoint: re.Pattern[str], span: Span) -> bool:
    get = span.attributes.get
    is_posted = span.category == "http" and get(attr.PROVIDER) and get(attr.HTTP_METHOD) == "POST"
    return bool(is_posted and endpoint.search(get(attr.URL, "").partition("?")[0]))
