"""Whether a session went as it should have."""

from collections.abc import Iterator

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import ReplayMismatch, SpanreelError
from spanreel_instrumentation.seams.housekeeping import is_housekeeping
from spanreel_instrumentation.span import CALL_CATEGORIES, Attributes, Span
from spanreel_replayer.director import Director
from spanreel_replayer.fork import Fork, is_fork
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.logins import is_login
from spanreel_replayer.phrases import UNTIMED, called, shown
from spanreel_replayer.player import Player
from spanreel_replayer.recorded import Recorded, label_of
from spanreel_replayer.report import CallResult, Drift, FiredFault, Miss, Outcome, Report

_LISTED = 5
_GOES_LIVE = ". allow_hosts lets such a request go live. To replay it, set allow_hosts=[]."


def unused(director: Director) -> list[Recorded]:
    """Recorded calls that this run should have asked for, and did not."""
    with director.ledger as ledger:
        if director.player is None or director.brief.activity == "extend":
            return []
        faulted = _faulted(director, director.player)
        diverted = [it for step, it in faulted.items() if _is_diverted(ledger, director.player, step, it)]
        attempts = {each for entry in faulted.values() for each in _attempts(director.player, entry)}
        nearest = {miss["recorded_span_id"] for miss in ledger.notes["misses"]}
        return [
            entry
            for entry in director.player.recording.calls
            if entry.position not in ledger.claims and entry.span_id not in nearest
            if all(_came_before(entry, each) for each in diverted)
            if not (entry.error_type and entry in attempts)
            if not director.player.recording.is_optional(entry, ledger.claims)
            if not (entry.category == "http" and _is_a_chore(entry.attributes))
            if director.fork is None or director.fork.expects(entry)
        ]


def _faulted(director: Director, player: Player) -> dict[int, Recorded]:
    """For each step that met a fault, the recorded call that it stood for."""
    starts = dict(director.ledger.notes["recorded starts"])
    steps = director.injector.faulted_steps() & starts.keys() if director.injector else ()
    return {step: player.recording.calls[starts[step]] for step in steps}


def _is_diverted(ledger: Ledger, player: Player, step: int, entry: Recorded) -> bool:
    """Whether the fault kept an answer from the run, which may then leave the recording."""
    if step in ledger.claims.values() or step in ledger.notes["repeated steps"]:
        # It may have had just a failure that was recorded too.
        due = [each for each in _attempts(player, entry) if not each.error_type]
    elif (claimed_by := ledger.claims.get(entry.position)) is not None and claimed_by < step:
        return True  # it was a repeat
    else:  # a retry with a new volatile value is another step
        due = _twins(player, entry)
    return any(each.position not in ledger.claims for each in due)


def _twins(player: Player, entry: Recorded) -> list[Recorded]:
    return player.matcher.twins_of(entry) if entry.content is not None else [entry]


def _attempts(player: Player, entry: Recorded) -> list[Recorded]:
    """Not by the step alone: in an extended recording, different calls may have the same."""
    return [each for each in _twins(player, entry) if entry.step is not None and each.step == entry.step]


def _is_a_chore(http: Attributes) -> bool:
    """Replay may do without these. Only a cassette holds a framework's telemetry."""
    return is_login(http) or is_housekeeping(http.get(attr.URL, ""))


def _came_before(entry: Recorded, other: Recorded) -> bool:
    """By both, as steps may overlap, and an older extended recording has only its steps in order."""
    is_later_step = entry.step is not None and other.step is not None and entry.step > other.step
    end_ns = entry.span.order_ns if attr.ORDER in entry.attributes else entry.span.end_ns
    return end_ns < other.span.order_ns and not is_later_step


def omission(director: Director, before_ns: int | None = None) -> BaseException | None:
    """What should have happened and did not. `before_ns` looks only at calls recorded before then."""
    left = [entry for entry in unused(director) if entry.category != "http"]
    left = [entry for entry in left if before_ns is None or entry.span.order_ns < before_ns]
    if left and not director.brief.options.allow_unused:
        lines = [f"  {called(entry.category or '', entry.label, entry.step)}" for entry in left[:_LISTED]]
        lines += [f"  and {len(left) - _LISTED} more"] * (len(left) > _LISTED)
        count = "1 recorded call was" if len(left) == 1 else f"{len(left)} recorded calls were"
        summary = f"{count} never asked for, so {shown(director.brief.path)} is partly unused:"
        return ReplayMismatch("\n".join([summary, *lines, f"Fix: {_unused_fix(director, left[0])}"]))
    if director.injector and before_ns is None and (idle := director.injector.never_fired()):
        by_chance = ", or its probability never came up; try another seed" * ("probability" in idle[0].aim)
        why = f"the run made no call that it applies to{by_chance}"
        return SpanreelError(f"The fault {idle[0]} never fired: {why}.")
    return director.override.unapplied() if director.override and before_ns is None else None


def doubts(director: Director) -> Iterator[str]:
    """What a session that has passed should still say."""
    if not director.brief.options.allow_unused and (left := unused(director)):
        labels = ", ".join(dict.fromkeys(entry.label for entry in left))
        places = ((entry.attributes.get(attr.URL, ""), entry.attributes.get(attr.PROVIDER)) for entry in left)
        hint = _GOES_LIVE if any(director.exempts(*place) for place in places) else ""
        yield f"{director.brief.path} holds HTTP calls that went unused: {labels}{hint}"
    yield from caveats(director)


def caveats(director: Director) -> Iterator[str]:
    """What was let through unchecked."""
    if director.fork and not director.is_trial:
        yield from _idle_what_ifs(director, director.fork)
    if unseen := ", ".join(dict.fromkeys(director.ledger.notes["unseen"])):
        yield (
            f"Model calls through {unseen} can't be recorded, and replay blocks them. "
            "Make them inside a @spanreel.tool."
        )
    if uncounted := ", ".join(dict.fromkeys(director.ledger.notes["uncounted"])):
        yield f"The budget leaves out calls that are billed, but whose usage Spanreel can't read: {uncounted}"
    if understated := ", ".join(dict.fromkeys(director.ledger.notes["understated"])):
        yield f"The run is billed for more than the budget counts, which leaves out {understated}."
    for placeholder in director.ledger.notes["placeholders"][:1]:
        yield (
            f"A live tool or HTTP call was given {placeholder}, which a replayed call returned in place of "
            "a scrubbed value. To use the real one, have that call run live too."
        )
    if director.ledger.counters["untimed"]:
        yield f"max_latency_ms {UNTIMED}"
    for label, old, new in director.ledger.notes["upload types"][:1]:
        yield f"{label} was replayed, but the types of its files changed from {old} to {new}."
    firsts = {change[1]: change for change in reversed(director.ledger.notes["headers"])}
    for label, name, old, new in firsts.values():
        assert director.player
        yield (
            f"{label} was replayed, but its header {name} changed from {old!r} to {new!r}. If that is "
            f"intended, record again with {director.player.explainer.rerecord()}. "
            f'To make it a mismatch, set match_headers=["{name}"].'
        )


def _idle_what_ifs(director: Director, fork: Fork) -> Iterator[str]:
    live = {category for category in CALL_CATEGORIES if director.ledger.counters[f"live {category}"]}
    if not live and is_fork(director.brief.options):
        yield f"Nothing ran live, so the fork at step {fork.step} only repeated the recording."
    elif director.override and "llm" not in live:
        yield "No model call ran live, so the override changed nothing."


def _unused_fix(director: Director, first: Recorded) -> str:
    assert director.player
    if not director.ledger.claims:
        return (
            "check that this runs the code that makes them; if the code makes no calls now, delete that "
            "recording; or set allow_unused=True."
        )
    fix = f"set allow_unused=True, or record again with {director.player.explainer.rerecord()}."
    if tool := director.player.tool_skipped_during(first):
        return f"{fix} If {tool.label} had a worker make the call, use @spanreel.tool(replay=False)."
    return fix


def report_of(director: Director, spans: list[Span]) -> Report:
    brief = director.brief
    report = Report(
        brief.name, brief.activity, brief.path, [_result(span) for span in spans if is_real_call(span)]
    )
    with director.ledger as ledger:
        report.calls += [
            CallResult(**noted | {"miss": Miss(**noted["miss"])}) for noted in ledger.notes["misses"]
        ]
        report.drift = [Drift(**noted) for noted in ledger.notes["drift"]]
        report.faults = [FiredFault(**noted) for noted in ledger.notes["faults"]]
        if director.budget:
            report.budget = director.budget.use
    left = unused(director)
    fix = _unused_fix(director, left[0]) if left else ""
    for entry in left:
        category = entry.category or ""
        summary = f"{called(category, entry.label, entry.step)} was recorded, but never asked for."
        matters = category != "http" and not brief.options.allow_unused
        miss = Miss("unused", summary, fix) if matters else None
        report.calls.append(
            CallResult("missing", category, entry.label, entry.step, entry.span_id, miss=miss)
        )
    return report


def is_real_call(span: Span) -> bool:
    """As opposed to a fault, or the second serving of a live reply that a fault damaged."""
    attributes = span.attributes
    is_served = attr.FAULT in attributes or attr.REPLAYED in attributes
    return span.category in CALL_CATEGORIES and (attr.RECORDED_SPAN_ID in attributes or not is_served)


def _result(span: Span) -> CallResult:
    attributes = span.attributes
    source = attributes.get(attr.RECORDED_SPAN_ID)
    is_rebuilt = attributes.get(attr.RECONSTRUCTED, False)
    outcome: Outcome = "replayed" if source else "live"
    return CallResult(
        outcome, span.category or "", label_of(span), attributes.get(attr.STEP), source, is_rebuilt
    )
