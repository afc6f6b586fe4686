"""Says why a call has no recorded answer, and the one thing that would fix it."""

import heapq
import json
import re
import shlex
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from pathlib import Path

from rapidfuzz.distance import Prefix

from spanreel_exporter.recordings import spooled_hint
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.canonical import canonical_text
from spanreel_instrumentation.dates import WRITTEN_DATE
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.providers import address_of, provider_name
from spanreel_instrumentation.secrets import FIELD_PREFIX
from spanreel_replayer.differences import (
    Difference,
    describe_differences,
    differences,
    shared_ends,
    similarity,
)
from spanreel_replayer.finish_order import Races
from spanreel_replayer.forms import HEADERS, SAMPLING_PARAMETERS, Asked, neutral_form
from spanreel_replayer.keys import placeholder_variable
from spanreel_replayer.matching import Matcher
from spanreel_replayer.phrases import allowing, called
from spanreel_replayer.recorded import Recorded
from spanreel_replayer.report import CallResult, Miss, Outcome, Reason
from spanreel_replayer.volatile import PRESETS

_SHORTLIST = 30
# Paths that it would be bad advice to ignore.
_CONTENT = r"(messages|input|contents|system\w*|instructions|prompt|tools?|model|stream"
_CONTENT += r"|API|url|method|the class)\b|body$|\$"


@dataclass
class Explainer:
    matcher: Matcher
    name: str
    path: str
    record_command: str | None

    def rerecord(self) -> str:
        is_usual = Path(self.path).with_suffix("") == Options().dir / self.name  # else the name won't find it
        target = shlex.quote(self.name if is_usual else self.path)
        command = self.record_command or f"spanreel record {target} -- COMMAND"
        return f"`{command}`" + ("" if self.record_command else ' or mode="record"')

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
        what = f"is out of order: recorded as step {entry.step}, and step {due.step} ({due.label}) is due."
        return self.result("mismatched", asked, step, "out of order", what, "turn strict_order off.", entry)

    def unavailable(self, asked: Asked, step: int | None, entry: Recorded) -> CallResult:
        what = f"can't be replayed: its payload is not stored in {self.path}."
        fix = f'record it again with {self.rerecord()}, and without payloads="none".'
        if entry.source_name:
            fix = (
                f"have {entry.source_name} capture content, with no length limit, and import the trace "
                "again. If it does already, trace with Spanreel's own instrumentors instead."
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
        allow = allowing(address_of(asked.request.url)[0])
        result.miss.fix = (
            f"if this is a tracer's upload or the like, set {allow}; otherwise, {result.miss.fix}"
        )
        return result

    def explain(self, asked: Asked, step: int | None) -> CallResult:
        matcher = self.matcher
        if same := [match.entry for match in matcher.equals(asked)]:
            what = f"was recorded {_times(len(same))} and asked for {_times(len(same) + 1)}."
            fix = f"set allow_repeats=True to reuse the last answer, or record again with {self.rerecord()}."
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
        result.miss.similarity, result.miss.fix = round(score, 4), self._fix(found, entry, asked)
        return result

    def _not_recorded(self, asked: Asked, step: int | None) -> CallResult:
        fix = f'add it with mode="extend", or record again with {self.rerecord()}.'
        if asked.category == "tool" and not self.matcher.keys("tool"):
            fix = f'run tools for real with live=["tools"], or record again with {self.rerecord()}.'
        result = self.result("extra", asked, step, "not recorded", f"is not in {self.path}.", fix)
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
        found = list(differences(self.matcher.volatile.renewed(old), new))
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

    def _fix(self, found: list[Difference], entry: Recorded, asked: Asked) -> str:
        options, rerecord = self.matcher.options, f"record again with {self.rerecord()}"
        if variable := self._other_providers_placeholder(entry, asked):
            return (
                f"replay set a placeholder for {variable}; if that made the application pick this provider, "
                f"name only the keys that it needs in placeholder_keys; otherwise {rerecord}."
            )
        if any(map(_shows_a_fields_value, found)):
            return (
                "a value that redact_keys names is also in free text, where the recording holds it; "
                f"add a redact pattern for it, and {rerecord}."
            )
        if names := _presets_for(found):
            if set(names) <= set(options.volatile):
                return (
                    f"old and new {'s and '.join(names)}s must map one to one, and these don't; {rerecord}."
                )
            wanted = json.dumps(list(dict.fromkeys([*options.volatile, *names])), ensure_ascii=False)
            return f"set volatile={wanted}" + (" or freeze_time=True." if names == ("timestamp",) else ".")
        if not options.freeze_time and _differ_only_in([WRITTEN_DATE], found):
            return f"if that is today's date, set freeze_time=True; if the change is intended, {rerecord}."
        if _is_reordered(*self.matcher.compared(entry, asked)):
            advice = "if this order comes from a set, sort it"
            if not options.finish_order and self._follows_a_race(entry):
                advice = (
                    "if this depends on the order in which concurrent calls finish, set finish_order=True"
                )
            return f"{advice}; if the change is intended, {rerecord}."
        if asked.prompt and (recorded := entry.content is not None and Asked.of_entry(entry).prompt):
            if all(re.split(r"\.", each.path.partition("[")[0])[-1] in SAMPLING_PARAMETERS for each in found):
                return f"set match_parameters=False, or {rerecord}."
            is_same_call = entry.route == asked.route and not any(e.path.startswith(HEADERS) for e in found)
            if is_same_call and neutral_form(recorded) == neutral_form(asked.prompt):
                return 'only the spelling of the body changed; set match="messages".'
            if options.semantic and (verdict := self._semantic_verdict(entry, asked)):
                return f"{verdict}; if the change is intended, {rerecord}."
        if len(found) == 1 and not re.match(_CONTENT, found[0].path):
            return f"set ignore_fields=[{found[0].path!r}], or {rerecord}."
        if not options.finish_order and (tool := self._left_running(entry)):
            advice = f"if the recorded run gave up waiting for the tool {tool.label}, set finish_order=True"
            return f"{advice}; if the change is intended, {rerecord}."
        return f"if the change is intended, {rerecord}."

    def _other_providers_placeholder(self, entry: Recorded, asked: Asked) -> str | None:
        if not (asked.request and asked.dialect):
            return None
        agent, named = asked.request.headers.get("user-agent", ""), self.matcher.options.providers
        provider = provider_name(asked.request.url, agent, asked.dialect, named)
        is_other = entry.span.attributes.get(attr.PROVIDER, provider) != provider
        return placeholder_variable(provider) if is_other else None

    def _left_running(self, entry: Recorded) -> Recorded | None:
        """A tool that has answered in this run, and had not when this call was recorded."""
        recording = self.matcher.recording
        for tool in recording.calls[: entry.position]:
            is_answered = tool.category == "tool" and tool.position in self.matcher.claims
            if (
                is_answered
                and tool.span.end_ns > entry.span.start_ns
                and tool not in recording.ancestors(entry)
            ):
                return tool
        return None

    def _follows_a_race(self, entry: Recorded) -> bool:
        recording = self.matcher.recording
        races = Races(earlier := recording.calls[: entry.position])
        return any(
            each not in recording.ancestors(other) for each in earlier for other in races.ended_during(each)
        )

    def _semantic_verdict(self, entry: Recorded, asked: Asked) -> str | None:
        for match in self.matcher.rewordings(asked):
            if match.entry is entry and (comparison := match.reworded):
                if comparison.veto:
                    return "semantic matching never accepts a changed number, identifier, name or negation"
                return f"its score, {comparison.score:.2f}, is under semantic_threshold"
        return None


def _presets_for(found: list[Difference]) -> tuple[str, ...]:
    """The fewest kinds of volatile value that explain the differences."""
    if not _differ_only_in(PRESETS.values(), found):
        return ()
    fewer = (names for count in range(1, len(PRESETS)) for names in combinations(PRESETS, count))
    enough = (names for names in fewer if _differ_only_in([PRESETS[name] for name in names], found))
    return next(enough, tuple(PRESETS))


def _differ_only_in(patterns: Collection[str], found: list[Difference]) -> bool:
    def rest(value: Json) -> str:
        return reduce(lambda text, pattern: re.sub(pattern, "", text), patterns, _json_text(value))

    return bool(found) and all(path != "model" and rest(old) == rest(new) for path, old, new in found)


def _json_text(value: Json) -> str:
    """Volatile patterns are for JSON text. A value may also be the mark of an absent one."""
    return canonical_text(value if isinstance(value, str) else str(value))


def _is_reordered(*forms: Json) -> bool:
    old, new = map(canonical_text, forms)
    if len(old) != len(new):
        return False
    old_words, new_words = (re.findall(r"\w+", text) for text in (old, new))
    return old_words != new_words and Counter(old_words) == Counter(new_words)


def _shows_a_fields_value(difference: Difference) -> bool:
    """A replayed tool gave a placeholder, and the recorded text has something else in its place."""
    _, old, new = difference
    is_text = isinstance(old, str) and isinstance(new, str)
    return is_text and new.startswith(FIELD_PREFIX, Prefix.similarity(old, new))


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")
