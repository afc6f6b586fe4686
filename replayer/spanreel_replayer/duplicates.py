"""Which span replay leaves out where two tools traced one call. Reports have `duplicate_calls.sql`."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import combinations
from operator import attrgetter

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.span import Attributes, Span, payload_digest
from spanreel_replayer.reconstruct import has_content

_CALLBACK_DELAY_NS = 1_000_000_000
_end = attrgetter("end_ns")


def duplicates(spans: Iterable[Span]) -> set[str]:
    """The ids of the spans for a call that a fuller span also stands for.

    Spanreel's own is left out only if it lacks the content that another has, as in a tracing backend.
    """
    spans = list(spans)
    calls = {span.span_id: span for span in spans if span.category in ("llm", "tool")}
    left_out, replaces_own = set[str](), set[str]()
    for group in _groups(calls):
        best = max(group, key=_fullness)
        left_out |= {
            span.span_id for span in group if span is not best and not (_is_own(span) and _is_own(best))
        }
        if any(map(_is_own, group)):
            replaces_own.add(best.span_id)
    for other, timed in _timing_own_calls(calls.values()):
        if any(_can_answer(own.attributes) for own in timed) or not _can_answer(other.attributes):
            left_out |= {other.span_id} - replaces_own
        elif other.span_id not in left_out and other.span_id not in replaces_own:
            left_out.update([own.span_id for own in timed if own.span_id not in left_out][-1:])
    return left_out | (set(_around_plain_http(spans)) - replaces_own)


def _around_plain_http(spans: list[Span]) -> Iterator[str]:
    """Another tool's model calls that are plain HTTP here, such as a moderation or a fetched response."""
    requests = [span for span in spans if span.category == "http" and attr.PROVIDER in span.attributes]
    parents = {span.parent_span_id for span in requests}
    parents -= {span.parent_span_id for span in spans if span.category == "llm"}
    fetched = {str(span.attributes.get(attr.URL)).partition("?")[0].rpartition("/")[2] for span in requests}
    for span in spans:
        if span.category == "llm" and not _is_own(span):
            is_a_fetch = str(span.attributes.get(attr.RESPONSE_ID)) in fetched and not has_content(
                span.attributes
            )
            if is_a_fetch or span.span_id in parents:
                yield span.span_id


def _groups(calls: dict[str, Span]) -> Iterator[list[Span]]:
    """Spans of one call that nest, or report the same response or tool call at the same time."""
    alike: dict[object, list[Span]] = defaultdict(list)
    pairs = []
    for span in calls.values():
        outer = calls.get(span.attributes.get(attr.COVERED_BY) or span.parent_span_id or "")
        if outer and _subject(outer) == _subject(span) and not _is_a_fallback(outer, span):
            pairs.append((outer, span))
        if id := span.attributes.get(attr.RESPONSE_ID if span.category == "llm" else attr.TOOL_CALL_ID):
            alike[_subject(span), str(id)].append(span)
    for group in alike.values():
        if len({span.attributes.get(attr.SOURCE) for span in group}) > 1:
            pairs += [pair for pair in combinations(group, 2) if _are_one_call(*pair)]
    pairs += _around_without_an_id([span for span in calls.values() if span.category == "llm"])
    # Three spans for a call are two pairs, and the worst of the three may stand in the middle.
    same: dict[str, set[str]] = {}
    for first, second in pairs:
        joined = same.get(first.span_id, {first.span_id}) | same.get(second.span_id, {second.span_id})
        same |= dict.fromkeys(joined, joined)
    return ([calls[id] for id in ids] for ids in set(map(frozenset, same.values())))


def _is_a_fallback(outer: Span, inner: Span) -> bool:
    """pydantic-ai puts each model that failed inside the span of the one that answered."""
    models = {each.attributes.get(attr.REQUEST_MODEL) for each in (outer, inner)}
    is_apart = len(models) > 1 or outer.attributes.get(attr.SOURCE) == inner.attributes.get(attr.SOURCE)
    is_recovered = inner.status == "error" and outer.status != "error"
    return inner.category == "llm" and is_apart and is_recovered and not _is_own(inner)


def _is_own(span: Span) -> bool:
    return attr.SOURCE not in span.attributes


def _around_without_an_id(calls: list[Span]) -> Iterator[tuple[Span, Span]]:
    """A failed call has no response id, and a framework's span around the anthropic SDK's may lack one."""
    alike: dict[object, list[Span]] = defaultdict(list)
    for span in calls:
        alike[span.status == "error" or str(_usage(span))].append(span)
    for group in alike.values():
        unnamed = [
            each for each in group if each.status == "error" or attr.RESPONSE_ID not in each.attributes
        ]
        for inner in group:
            is_innermost = inner.status == "error" or inner.attributes.get(attr.SOURCE) == "anthropic-sdk"
            if is_innermost and (around := [outer for outer in unnamed if _is_around(outer, inner)]):
                yield min(around, key=lambda outer: outer.duration_ms), inner


def _timing_own_calls(calls: Collection[Span]) -> Iterator[tuple[Span, list[Span]]]:
    """Another tool's spans, each with those of Spanreel's that it may time, both in the order of their ends.

    A framework's callback may share no id with the call, not even the trace's.
    """
    own: dict[object, list[Span]] = defaultdict(list)
    calls = sorted(calls, key=_end)
    for span in filter(_is_own, calls):
        own[_likeness(span)].append(span)
    for span in calls:
        if not _is_own(span) and (alike := own.get(_likeness(span))):
            first = bisect_left(alike, span.end_ns - _CALLBACK_DELAY_NS, key=_end)
            about_then = alike[first : bisect_right(alike, span.end_ns + _CALLBACK_DELAY_NS, key=_end)]
            just_ended = [each for each in about_then if each.end_ns <= span.end_ns or _outlasts(each, span)]
            # Logfire reports a stream again just after its end, in a span that takes no time.
            is_after = not span.duration_ms and str(span.attributes[attr.SOURCE]).startswith("logfire.")
            inside = [inner for inner in just_ended if is_after or span.start_ns <= inner.start_ns]
            if timed := inside or _awaited(span, alike):
                yield span, timed


def _awaited(other: Span, own: list[Span]) -> list[Span]:
    """Under LlamaIndex a stream's span may end before the call is sent, and still time the first chunk."""
    waited = other.attributes.get(attr.TIME_TO_FIRST_CHUNK)
    first_chunk_ns = other.start_ns + waited * 1e9 if isinstance(waited, float) else 0
    if first_chunk_ns <= other.end_ns:
        return []
    return [each for each in own if other.end_ns < each.start_ns < first_chunk_ns]


def _outlasts(own: Span, other: Span) -> bool:
    """A tool may end a stream's span first: at the event with the usage, or as the application leaves."""
    ours, theirs = _usage(own), _usage(other)
    was_left = own.attributes.get(attr.COMPLETE) is False
    return own.start_ns <= other.end_ns and (was_left or (ours == theirs and None not in ours))


def _usage(span: Span) -> list[object]:
    return [span.attributes.get(name) for name in (attr.INPUT_TOKENS, attr.OUTPUT_TOKENS)]


def _likeness(span: Span) -> str:
    model = span.attributes.get(attr.REQUEST_MODEL) if span.category == "llm" else None
    return f"{_subject(span)} {model} {span.resource.get(attr.SERVICE_NAME)}"


def _subject(span: Span) -> str:
    return f"{span.category} {span.attributes.get(attr.TOOL_NAME)}"


def _are_one_call(first: Span, second: Span) -> bool:
    overlap = first.start_ns <= second.end_ns and second.start_ns <= first.end_ns
    return overlap and first.attributes.get(attr.SOURCE) != second.attributes.get(attr.SOURCE)


def _is_around(outer: Span, inner: Span) -> bool:
    same_model = outer.attributes.get(attr.REQUEST_MODEL) == inner.attributes.get(attr.REQUEST_MODEL)
    is_inside = outer.start_ns <= inner.start_ns and inner.end_ns <= outer.end_ns
    return same_model and is_inside and _are_one_call(outer, inner)


def _can_answer(given: Attributes) -> bool:
    is_intact = given.get(attr.DIGEST) == payload_digest(given)
    return (is_intact and (attr.REQUEST_BODY in given or attr.TOOL_RESULT in given)) or has_content(given)


def _fullness(span: Span) -> tuple[bool, bool, int, int, str]:
    given = span.attributes
    return (
        _can_answer(given),
        _is_own(span),
        len(attr.PAYLOADS.intersection(given)),
        span.start_ns,
        span.span_id,
    )
