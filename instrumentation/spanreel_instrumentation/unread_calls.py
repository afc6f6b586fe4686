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
_OUTPUT_COUNT = re.compile(
    r'"(?:completion_tokens|output_tokens|outputTokens|candidatesTokenCount|generated_token_count)": ?[1-9]'
)
_PROMPT = re.compile(r'"(?:messages?|prompt|inputs?|contents)":')
_NOT_DONE = frozenset({"queued", "in_progress"})


def is_billed_http(span: Span) -> bool:
    return is_unread_conversation(span) or _is_posted_to(_OTHER_WORK, span)


def is_unread_conversation(span: Span) -> bool:
    """A provider's is known by its path, and any host's by a prompt, and output tokens in the reply."""
    if not _is_posted(span):
        return False
    if _is_posted_to(_CONVERSATION, span):
        return True
    is_unknown = not _is_posted_to(_OTHER_WORK, span)
    asked, reply = (span.attributes.get(name, "") for name in (attr.REQUEST_BODY, attr.RESPONSE_BODY))
    return bool(is_unknown and _PROMPT.search(asked) and _OUTPUT_COUNT.search(reply))


def hides_a_reply(span: Span) -> bool:
    """Whether the model may have answered, and called tools, unseen."""
    is_in_background = not _NOT_DONE.isdisjoint(map(str, span.attributes.get(attr.FINISH_REASONS) or ()))
    return span.status != "error" and (is_in_background or is_unread_conversation(span))


def _is_posted(span: Span) -> bool:
    return span.category == "http" and span.attributes.get(attr.HTTP_METHOD) == "POST"


def _is_posted_to(endpoint: re.Pattern[str], span: Span) -> bool:
    get = span.attributes.get
    return bool(
        _is_posted(span) and get(attr.PROVIDER) and endpoint.search(get(attr.URL, "").partition("?")[0])
    )
