"""The one thing that would fix a call that differs from its recording."""

import json
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from pathlib import Path

from rapidfuzz.distance import Prefix

from spanreel_exporter.foreign.values import ODD_DATA
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.canonical import canonical_text
from spanreel_instrumentation.dates import WRITTEN_DATE
from spanreel_instrumentation.dialects.reading import rest
from spanreel_instrumentation.model import Json, Prompt, parts_in, tool_calls_in
from spanreel_instrumentation.providers import provider_name
from spanreel_instrumentation.secrets import (
    FIELD_PREFIX,
    MIN_CREDENTIAL_LENGTH,
    SECRET_PLACEHOLDER,
    SECRET_PREFIX,
)
from spanreel_replayer.differences import ABSENT, Difference
from spanreel_replayer.finish_order import Races
from spanreel_replayer.forms import HEADERS, SAMPLING_PARAMETERS, Asked, neutral_form
from spanreel_replayer.keys import placeholder_variable
from spanreel_replayer.matching import Matcher
from spanreel_replayer.recorded import Recorded
from spanreel_replayer.volatile import PRESETS

# Paths that shape the answer, so that it would be bad advice to ignore them.
_CONTENT = re.compile(
    r"(messages|input|contents|documents|system\w*|instructions|prompt|tool\w*|function\w*|model|stream"
    r"|(\w+_)?format|text|reasoning\w*|think\w*|(output|generation)_?[cC]onfig|API|url|method|the class)\b"
    r"|body$|\$"
)
_MOST_IGNORED = 3


@dataclass
class Adviser:
    matcher: Matcher
    rerecord: str

    def fix(self, found: list[Difference], entry: Recorded, asked: Asked) -> str:
        options, rerecord = self.matcher.options, self.rerecord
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
        if found and all(map(_lacks_a_credential, found)):
            return (
                "if this run lacks that credential, name its variable in placeholder_keys, or give it a "
                f"dummy of {MIN_CREDENTIAL_LENGTH} characters; if the change is intended, {rerecord}."
            )
        if _differ_only_in([SECRET_PLACEHOLDER.pattern], found) and self._holds_a_scrubbed_id(found):
            return (
                "the scrubbed value looks like an id, which has to match; if it may differ, take it from an "
                f"environment variable or give volatile a pattern for it; otherwise {rerecord}."
            )
        if names := _presets_for(found):
            if set(names) <= set(options.volatile):
                return (
                    f"old and new {'s and '.join(names)}s must map one to one, and these don't; {rerecord}."
                )
            wanted = json.dumps(list(dict.fromkeys([*options.volatile, *names])), ensure_ascii=False)
            may_freeze = names == ("timestamp",) and not options.freeze_time
            return f"set volatile={wanted}" + (
                ", or record and replay with freeze_time=True." if may_freeze else "."
            )
        if _differ_only_in([WRITTEN_DATE], found):
            advice = "set freeze_time=True"
            if options.freeze_time:
                advice = "give freeze_time that moment, and TZ the recorded run's zone"
            return f"if that is today's date, {advice}; if the change is intended, {rerecord}."
        if pattern := _checkout_pattern(found):
            return f'the path of this checkout differs; leave it out, or add r"{pattern}" to volatile.'
        if _is_reordered(*self.matcher.compared(entry, asked)):
            advice = "if this order comes from a set, sort it"
            if not options.finish_order and self._follows_a_race(entry):
                advice = (
                    "if this depends on the order in which concurrent calls finish, set finish_order=True"
                )
            return f"{advice}; if the change is intended, {rerecord}."
        if entry.content is None and found and all(map(_adds_an_attachment, found)):
            return (
                "other tools leave some attachments and built-in tools' results out of their spans; if "
                f"your code is unchanged, trace it with spanreel.instrument(); otherwise {rerecord}."
            )
        recorded = Asked.of_entry(entry).prompt if asked.prompt and entry.content is not None else None
        if asked.prompt and recorded:
            if all(re.split(r"\.", each.path.partition("[")[0])[-1] in SAMPLING_PARAMETERS for each in found):
                return f"set match_parameters=False, or {rerecord}."
            is_same_call = entry.route == asked.route and not any(e.path.startswith(HEADERS) for e in found)
            if is_same_call and neutral_form(recorded) == neutral_form(asked.prompt):
                return 'only the spelling of the body changed; set match="messages".'
            if options.semantic and (verdict := self._semantic_verdict(entry, asked)):
                return f"{verdict}; if the change is intended, {rerecord}."
        paths = [each.path for each in found]
        if 0 < len(paths) <= _MOST_IGNORED and not any(map(_CONTENT.match, paths)):
            paths = [*options.ignore_fields, *paths]
            return f"if that has no bearing on the answer, set ignore_fields={paths!r}; otherwise {rerecord}."
        if not options.finish_order and (tool := self._left_running(entry)):
            advice = f"if the recorded run gave up waiting for the tool {tool.label}, set finish_order=True"
            return f"{advice}; if the change is intended, {rerecord}."
        if recorded and asked.prompt and (name := self._unrecorded_tool(recorded, asked.prompt)):
            advice = f"if the tool {name} gives another result each time, make it a @spanreel.tool"
            return f"{advice}; either way, {rerecord}."
        return f"if the change is intended, {rerecord}."

    def _holds_a_scrubbed_id(self, found: list[Difference]) -> bool:
        placeholders = SECRET_PLACEHOLDER.findall(str([each.new for each in found]))
        return any(map(self.matcher.redactor.data_behind, placeholders))

    def _other_providers_placeholder(self, entry: Recorded, asked: Asked) -> str | None:
        if not (asked.request and asked.dialect):
            return None
        agent, named = asked.request.headers.get("user-agent", ""), self.matcher.options.providers
        provider = provider_name(asked.request.url, agent, asked.dialect, named)
        is_other = entry.attributes.get(attr.PROVIDER, provider) != provider
        return placeholder_variable(provider) if is_other else None

    def _unrecorded_tool(self, old: Prompt, new: Prompt) -> str | None:
        """One that ran in this replay, if its result is all that changed."""
        with suppress(*ODD_DATA):
            if _without_results(old) == _without_results(new):
                names = {call.get("id"): call["name"] for call in tool_calls_in(old.messages)}
                recorded = {each.label for each in self.matcher.recording.calls if each.category == "tool"}
                for before, after in zip(parts_in(old.messages), parts_in(new.messages), strict=True):
                    if before.get("response") != after.get("response"):
                        name = before.get("name") or names[before.get("id")]
                        return None if name in recorded else str(name)
        return None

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


def _without_results(prompt: Prompt) -> Json:
    """And without ids, which a framework may make up."""
    parts = [rest(part, "response", "id") for part in parts_in(prompt.messages)]
    return neutral_form(replace(prompt, messages=parts))


def _presets_for(found: list[Difference]) -> tuple[str, ...]:
    """The fewest kinds of volatile value that explain the differences."""
    if not _differ_only_in(PRESETS.values(), found):
        return ()
    fewer = (names for count in range(1, len(PRESETS)) for names in combinations(PRESETS, count))
    enough = (names for names in fewer if _differ_only_in([PRESETS[name] for name in names], found))
    return next(enough, tuple(PRESETS))


def _checkout_pattern(found: list[Difference]) -> str | None:
    """Recording again would only move the mismatch to the other machine."""
    with suppress(OSError):  # the working folder may be gone
        folder = Path.cwd()
        pattern = rf"(?:/[\w.-]+){{0,16}}/{re.escape(folder.name)}\b"
        if folder.name and all(str(folder) in str(each.new) for each in found):
            return pattern if _differ_only_in([pattern], found) else None
    return None


def _differ_only_in(patterns: Collection[str], found: list[Difference]) -> bool:
    def masked(value: Json) -> str:
        return reduce(lambda text, pattern: re.sub(pattern, "", text), patterns, _json_text(value))

    return bool(found) and all(path != "model" and masked(old) == masked(new) for path, old, new in found)


def _json_text(value: Json) -> str:
    """Volatile patterns are for JSON text. A value may also be the mark of an absent one."""
    return canonical_text(value if isinstance(value, str) else str(value))


def _is_reordered(*forms: Json) -> bool:
    old, new = map(canonical_text, forms)
    if len(old) != len(new):
        return False
    old_words, new_words = (re.findall(r"\w+", text) for text in (old, new))
    return old_words != new_words and Counter(old_words) == Counter(new_words)


def _adds_an_attachment(difference: Difference) -> bool:
    """To a reconstructed call's turn, or in a turn of its own."""
    path, old, new = difference
    if path == "messages":
        return sum("attachments" in turn for turn in new) > sum("attachments" in turn for turn in old)
    return path.endswith(".attachments") and old is ABSENT


def _lacks_a_credential(difference: Difference) -> bool:
    _, old, new = difference
    return isinstance(old, str) and old.count(SECRET_PREFIX) > str(new).count(SECRET_PREFIX)


def _shows_a_fields_value(difference: Difference) -> bool:
    """A replayed tool gave a placeholder, and the recorded text has something else in its place."""
    _, old, new = difference
    is_text = isinstance(old, str) and isinstance(new, str)
    return is_text and new.startswith(FIELD_PREFIX, Prefix.similarity(old, new))
