"""Steps for calls that were made outside a session, as a session would have numbered them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import Span

_REQUEST = (attr.REQUEST_HASH, attr.INPUT_MESSAGES, attr.TOOL_NAME, attr.TOOL_ARGUMENTS)


def counted_steps(calls: Iterable[Span]) -> Iterator[int]:
    """For model and tool calls in start order. A retry shares the step of the call that failed."""
    steps, failed = count(), defaultdict[object, list[tuple[int, int]]](list)
    for call in calls:
        request = tuple(str(call.attributes.get(name, "")) for name in _REQUEST)
        waiting = failed[request] if any(request) else []
        is_retry = waiting and waiting[0][1] <= call.start_ns
        yield (step := waiting.pop(0)[0] if is_retry else next(steps))
        if _has_failed(call):
            waiting.append((step, call.end_ns))


def _has_failed(call: Span) -> bool:
    get = call.attributes.get
    if call.category == "tool" or attr.SOURCE in call.attributes:
        return call.status == "error"
    return get(attr.FAILURE, "abandoned") != "abandoned" or str(get(attr.HTTP_STATUS, "")) >= "400"
