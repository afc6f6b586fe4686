"""Says why a call has no recorded answer, and which recorded call is nearest."""

import heapq
from dataclasses import dataclass
from pathlib import Path

from spanreel_exporter.recordings import spooled_hint
from spanreel_instrumentation.canonical import canonical_text
from spanreel_instrumentation.dialects import is_model_url
from spanreel_instrumentation.payloads import request_of
from spanreel_instrumentation.providers import address_of
from spanreel_replayer import ambient
from spanreel_replayer.advice import Adviser
from spanreel_replayer.differences import (
    Difference,
    describe_differences,
    differences,
    shared_ends,
    similarity,
)
from spanreel_replayer.fork import is_fork
from spanreel_replayer.forms import Asked
from spanreel_replayer.matching import Matcher
from spanreel_replayer.phrases import allowing, called
from spanreel_replayer.recorded import Recorded
from spanreel_replayer.report import CallResult, Miss, Outcome, Reason

_SHORTLIST = 30


@dataclass
class Explainer:
    matcher: Matcher
    path: str
    record_command: str | None

    def rerecord(self) -> str:
        """`spanreel record` does not reach a session that the code opens by itself."""
        if self.record_command:
            return f"`{self.record_command}`"
        if is_fork(self.matcher.options) or self.matcher.options.live:
            return 'mode="record", and no fork or live='
        return f'mode="record" (or, for every session and cache, `{ambient.runner.record_switch}`)'

    def result(
        self, outcome: Outcome, asked: Asked, step: int | None, reason: Reason, what: str, fix: str,
        entry: Recorded | None = None,
    ) -> CallResult:  # fmt: skip
        miss = Miss(reason, f"{called(asked.category, asked.label, step)} {what}", fix)
        nearest = entry.span_id if entry else None
        return CallResult(outcome, asked.category, asked.label, step, nearest, miss=miss)

    def no_recording(self, asked: Asked, step: int | None) -> CallResult:
        what = f"can't be replayed: no recording exists at {self.path}.{spooled_hint(Path(self.path))}"
        return self.result("extra", asked, step, "no recording", what, f"record it with {self.rerecord()}.")

    def stale(self, asked: Asked, step: int | None, age_s: float) -> CallResult:
        ttl = self.matcher.options.ttl
        what = f"can't be replayed: {self.path} is stale, {age_s:,.0f} s old with a ttl of {ttl:,g} s."
        return self.result("extra", asked, step, "stale", what, f"record it again with {self.rerecord()}.")

    def out_of_order(self, asked: Asked, step: int | None, entry: Recorded, due: Recorded) -> CallResult:
        steps = self.matcher.recording.steps
        what = (
            f"is out of order: recorded as step {steps[entry]}, and step {steps[due]} ({due.label}) is due."
        )
        return self.result("mismatched", asked, step, "out of order", what, "turn strict_order off.", entry)

    def made_twice(self, asked: Asked, step: int | None, tool: Recorded, inner: Recorded) -> CallResult:
        what = f"calls {inner.label}, but other code has had that call's only recorded answer."
        fix = f"set allow_repeats=True to reuse it, or record again with {self.rerecord()}."
        return self.result("extra", asked, step, "asked too often", what, fix, tool)

    def unavailable(self, asked: Asked, step: int | None, entry: Recorded) -> CallResult:
        what = f"can't be replayed: its payload is not stored in {self.path}."
        fix = f'record it again with {self.rerecord()}, and without payloads="none".'
        if entry.source_name:
            fix = (
                f"have {entry.source_name} capture content, with no length limit, and import the trace "
                "again, into a new file. If it does already, trace with Spanreel's own instrumentors instead."
            )
        elif entry.content is not None and not entry.is_intact:
            what = f"can't be replayed: its whole payload is not stored in {self.path}. It was cut or edited."
            fix = f"record it again with {self.rerecord()}, or delete an edited span's spanreel.digest."
        return self.result("payload-unavailable", asked, step, "payload not stored", what, fix, entry)

    def read_too_far(self, asked: Asked, step: int | None, entry: Recorded) -> CallResult:
        what = "was read past the point where the recorded run stopped reading it."
        fix = f"record it again with {self.rerecord()}."
        return self.result("mismatched", asked, step, "read too far", what, fix, entry)

    def explain_background(self, asked: Asked) -> CallResult:
        result = self.explain(asked, None)
        assert result.miss and asked.request
        allow = allowing(address_of(asked.request.url)[0], self.matcher.options)
        result.miss.fix = (
            f"if this is a tracer's upload or the like, set {allow}; otherwise, {result.miss.fix}"
        )
        return result

    def explain(self, asked: Asked, step: int | None) -> CallResult:
        matcher = self.matcher
        if same := [match.entry for match in matcher.equals(asked)]:
            what = f"was recorded {_times(len(same))} and asked for {_times(len(same) + 1)}."
            fix = f"set allow_repeats=True to reuse the last answer, or record again with {self.rerecord()}."
            if same[-1].error_type and not matcher.options.simulate_latency:
                fix = f"if the program retries until a deadline, set simulate_latency=True; otherwise {fix}"
            result = self.result("extra", asked, step, "asked too often", what, fix, same[-1])
            if nearest := self._nearest(asked, step, unclaimed_only=True):
                self._add_changes(
                    result, nearest[0], asked, "The nearest call not yet replayed differs in:\n"
                )
            return result
        unusable = [
            entry
            for entry in matcher.recording.calls
            if entry.content is None and entry.category == asked.category
            if entry.position not in matcher.claims and entry not in matcher.reconstructable
        ]
        nearest = self._nearest(asked, step, unclaimed_only=True)
        if unusable and (not nearest or unusable[0].position < nearest[0].position):
            return self.unavailable(asked, step, unusable[0])
        if nearest is None:
            return self._not_recorded(asked, step)
        entry, score = nearest
        if entry.content is not None and not entry.is_intact:
            return self.unavailable(asked, step, entry)
        recorded_as = "call" if entry.step is None else f"step {entry.step}"
        what = f"changed. It is {min(score, 0.99):.0%} similar to recorded {recorded_as} in {self.path}:"
        result = self.result("mismatched", asked, step, "changed", what, "", entry)
        found = self._add_changes(result, entry, asked)
        assert result.miss
        result.miss.similarity = round(score, 4)
        result.miss.fix = Adviser(matcher, f"record again with {self.rerecord()}").fix(found, entry, asked)
        return result

    def _not_recorded(self, asked: Asked, step: int | None) -> CallResult:
        fix = f'add it with mode="extend", or record again with {self.rerecord()}.'
        if asked.category == "tool" and not self.matcher.keys("tool"):
            fix = f'run tools for real with live=["tools"], or record again with {self.rerecord()}.'
        what = f"is not in {self.path}."
        if asked.category == "llm" and any(map(_lacks_its_body, self.matcher.recording.calls)):
            what += " It has a request to a model with no body, as some cassettes do, which can't match."
        result = self.result("extra", asked, step, "not recorded", what, fix)
        if nearest := self._nearest(asked, step, unclaimed_only=False):
            self._add_changes(result, nearest[0], asked, "The nearest call, already replayed, differs in:\n")
        return result

    def _nearest(
        self, asked: Asked, step: int | None, *, unclaimed_only: bool
    ) -> tuple[Recorded, float] | None:
        matcher = self.matcher
        route, text = matcher.forms.key(asked)
        keys, taken = matcher.keys(asked.category), matcher.claims if unclaimed_only else ()
        free = [entry for entry in keys if entry.position not in taken]
        texts = {entry: (keys[entry][1], text) for entry in free if keys[entry][0] == route}
        for entry in matcher.reconstructable if asked.prompt else ():
            if entry.position not in taken:
                old, new = matcher.compared(entry, asked)
                texts[entry] = canonical_text(old), canonical_text(new)
        texts = texts or {entry: (keys[entry][1], text) for entry in free}
        shortlist = heapq.nlargest(_SHORTLIST, texts, key=lambda entry: shared_ends(*texts[entry]))
        shortlist += [entry for entry in texts if entry.step == step][:_SHORTLIST]
        scores = {entry: similarity(*texts[entry]) for entry in shortlist}
        return max(scores.items(), key=lambda item: (item[1], item[0].step == step), default=None)

    def _add_changes(
        self, result: CallResult, entry: Recorded, asked: Asked, heading: str = ""
    ) -> list[Difference]:
        old, new = self.matcher.compared(entry, asked)
        found = list(differences(self.matcher.volatile.renewed(old, entry.aliases), new))
        for name, *classes in self.matcher.forms.other_classes(entry, asked):
            found.append(Difference(f"the class of {name}", *classes))
        if (
            entry.content is not None
            and entry.route[:2] + entry.route[3:] != asked.route[:2] + asked.route[3:]
        ):
            name = {"llm": "API", "tool": "tool", "http": "method"}[asked.category]
            found.insert(
                0, Difference(name, *(" ".join(r[1:2] + r[3:]).strip() for r in (entry.route, asked.route)))
            )
        assert result.miss
        result.miss.path = found[0].path if found else None
        result.miss.changes = heading + describe_differences(found)
        return found


def _lacks_its_body(entry: Recorded) -> bool:
    if entry.category != "http":
        return False
    request = request_of(entry.span.attributes)
    return request.method == "POST" and is_model_url(request.url) and not request.body


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
