"""Finds the recorded call for a request. The chain: raw bytes, canonical form, volatile values, messages
reconstructed from another tool's span, rewording. Call it while holding the ledger."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING

from spanreel_instrumentation.canonical import Route, canonical_text, parse_json, request_hash
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.locks import cached_property
from spanreel_instrumentation.model import Json, Prompt, parts_in
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.redaction import SECRET_PLACEHOLDER, Redactor
from spanreel_replayer.bulk import in_bulk
from spanreel_replayer.forms import Asked, Forms
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.recorded import Recorded
from spanreel_replayer.recording import Recording
from spanreel_replayer.volatile import Pairs, Volatile

if TYPE_CHECKING:
    from spanreel_replayer.semantic import Comparison

Key = tuple[Route, str]
_READ_AHEAD = 256


@dataclass(slots=True)
class Match:
    entry: Recorded
    identical: bool = False
    pairs: Pairs = field(default_factory=dict)
    reworded: "Comparison | None" = None


class Matcher:
    def __init__(self, recording: Recording, options: Options, ledger: Ledger, redactor: Redactor) -> None:
        self.recording, self.options, self.claims = recording, options, ledger.claims
        self.redactor = redactor
        self.forms = Forms(options)
        self.volatile = Volatile(options.volatile, ledger)
        self._keys: dict[str, dict[Recorded, Key]] = {}
        self._indexes: dict[tuple[str, bool], dict[Key, list[Recorded]]] = {}
        self._has_read_replies = False
        self._lengths: dict[Recorded, int] = {}
        """How many messages each has, so that a long chat is not parsed again for every rewording."""
        self._raw: dict[Key, list[Recorded]] = defaultdict(list)
        self._unread: dict[str | None, Recorded] = {}
        """For each stored hash that is not yet in `_raw`, the first call. Its repeats go in with it."""
        self._repeats: dict[str | None, list[Recorded]] = defaultdict(list)
        is_read = all(entry.is_ready for entry in recording.calls)
        for entry in recording.calls:
            stored_hash = None if is_read else entry.request_hash
            if self._unread.setdefault(stored_hash, entry) is not entry:
                self._repeats[stored_hash].append(entry)
        if is_read:
            self._read(None)

    def identical(self, route: Route, content: str) -> Recorded | None:
        """The first unclaimed call with these very bytes. It parses nothing, once the call has been read."""
        if self.volatile.is_declared or self.options.match_headers:
            return None
        waiting = self._raw.get((route, content))
        if waiting is None and self._unread:
            with suppress(ValueError, RecursionError):
                self._read(request_hash(route, parse_json(content)) if route[0] == "llm" else None)
            waiting = self._raw.get((route, content))
        while waiting and waiting[0].position in self.claims:
            del waiting[0]
        return waiting[0] if waiting else None

    def has_twin(self, identical: Recorded) -> bool:
        return len(self._raw[identical.route, identical.content or ""]) > 1

    def twins_of(self, entry: Recorded) -> list[Recorded]:
        """The recorded calls that ask the same, but for volatile values."""
        route, text = self.keys(category := entry.category or "")[entry]
        return self._index(category, blanked=True)[route, self.volatile.split(text)[0]]

    def read_ahead(self, served: Recorded) -> None:
        """Once calls come in their recorded order, the next ones are made ready together."""
        calls, at = self.recording.calls, served.position
        if calls[at - 1].position in self.claims and not calls[(at + 1) % len(calls)].is_ready:
            with in_bulk(), suppress(SpanreelError, ValueError):  # a damaged call says so when asked for
                for entry in calls[at + 1 : at + 1 + _READ_AHEAD]:
                    entry.make_ready()
                    self._read(entry.request_hash)

    def _read(self, stored_hash: str | None) -> None:
        if (first := self._unread.get(stored_hash)) is None:
            return
        repeats = self._repeats.get(stored_hash, ())
        if not (repeats or first.is_ready):  # its page is quicker to fetch than the keys of all
            first.make_ready()
        for entry in (first, *repeats):
            if entry.category != "http" and entry.content is not None:
                self._raw[entry.route, entry.content].append(entry)
        del self._unread[stored_hash]

    def find(self, asked: Asked) -> Match | None:
        """The first unclaimed call that matches; with `allow_repeats`, else the last claimed one.

        Calls that differ only in a header, such as parts of one download, are told apart where they can be.
        """
        second_best = None
        for match in self._unclaimed_equals(asked):
            if not (asked.request and match.entry.header_changes(asked.request.headers, asked.dialect)):
                return match
            second_best = second_best or match
        if second_best or not (self.options.allow_repeats or self.options.semantic):
            return second_best
        used = list(self.equals(asked, lambda entry: entry.position in self.claims))
        if used and self.options.allow_repeats:
            return ([match for match in used if asked.has_text_of(match.entry)] or used)[-1]
        if used or not (self.options.semantic and asked.dialect):
            return None
        threshold = self.options.semantic_threshold
        accepted = [
            m
            for m in self.rewordings(asked)
            if m.reworded and not m.reworded.veto and m.reworded.score >= threshold
        ]
        return max(accepted, key=lambda match: match.reworded.score if match.reworded else 0, default=None)

    def _unclaimed_equals(self, asked: Asked) -> Iterator[Match]:
        """Where a difference is excused, a call that has none comes first."""
        if self.options.ignore_fields or not self.options.match_parameters:
            yield from self.equals(
                asked, lambda each: each.position not in self.claims and asked.has_text_of(each)
            )
        yield from self.equals(asked, lambda each: each.position not in self.claims)

    def find_scrubbed(self, asked: Asked) -> Match | None:
        """From now on recorded calls are scrubbed before they are compared. It is slow: try `find` first."""
        if self.forms.redactor:
            return None
        if not (self.redactor.has_rules or SECRET_PLACEHOLDER.search(self.forms.key(asked)[1])):
            return None
        return self._find_with(Forms(self.options, self.redactor, self.forms.tool_turns), asked)

    def find_tool_turn(self, asked: Asked) -> Match | None:
        """From now on `ToolTurns` evens out each call. It reads every reply: try `find` first."""
        messages = asked.prompt.messages if asked.prompt else []
        if self._has_read_replies or all(message.get("role") != "tool" for message in messages):
            return None
        from spanreel_replayer.tool_turns import ToolTurns

        self._has_read_replies = True
        with in_bulk():
            turns = ToolTurns(self.recording.calls)
        forms = Forms(self.options, self.forms.redactor, turns)
        return self._find_with(forms, asked) if turns.may_differ else None

    def _find_with(self, forms: Forms, asked: Asked) -> Match | None:
        self.forms, self._keys, self._indexes = forms, {}, {}
        return self.find(asked)

    def callers_own(self, asked: Asked, caller: int) -> Match | None:
        """None once it has had an answer: a worker that asks again takes whatever is next in its queue."""
        for match in self.equals(asked, self.recording.by_caller[caller].__contains__):
            if match.entry.position not in self.claims:
                return match
            if not match.entry.error_type:
                break
        return None

    def equals(self, asked: Asked, wanted: Callable[[Recorded], bool] | None = None) -> Iterator[Match]:
        """The recorded calls that are the same as `asked`, closest first."""
        route, text = self.forms.key(asked)
        blanked, values = self.volatile.split(text)
        entries: Iterable[Recorded] = self._index(asked.category, blanked=False).get((route, text), ())
        if values:
            others = self._index(asked.category, blanked=True).get((route, blanked), ())
            entries = dict.fromkeys(chain(entries, others))
        for entry in filter(wanted, entries):
            if self.forms.other_classes(entry, asked):
                continue
            old_values = self.volatile.split(self.keys(asked.category)[entry][1])[1] if values else []
            pairs = self.volatile.pairs(old_values, values, entry.aliases if values else {})
            if pairs is not None and not (pairs and self._changes_data(entry, pairs)):
                yield Match(entry, pairs=pairs)
        for entry in filter(wanted, self._likeliest_first(asked)):
            old, new = (self.volatile.split(canonical_text(form)) for form in self.compared(entry, asked))
            pairs = self.volatile.pairs(old[1], new[1], entry.aliases) if old[0] == new[0] else None
            if pairs is not None and not self._changes_data(entry, pairs):
                yield Match(entry, pairs=pairs)

    def _likeliest_first(self, asked: Asked) -> Iterable[Recorded]:
        """The reconstructable calls. Each is slow to compare, so those with the user's words go first."""
        if not (asked.dialect and self.reconstructable and asked.prompt):
            return ()
        return dict.fromkeys(chain(self._by_words.get(_users_words(asked.prompt), ()), self.reconstructable))

    @cached_property
    def _by_words(self) -> dict[str, list[Recorded]]:
        from spanreel_replayer.neutral_forms import prompt_of

        found = defaultdict(list)
        for entry in self.reconstructable:
            found[_users_words(prompt_of(entry.attributes))].append(entry)
        return found

    def _changes_data(self, entry: Recorded, pairs: Pairs) -> bool:
        """The date in a model's name is no timestamp, and a customer's id no credential."""
        for old, new in pairs.items():
            if old != new and (data := self.redactor.data_behind(new)) and not self.volatile.split(data)[1]:
                return True
        in_name = self.volatile.split(entry.model or "")[1]
        return any(pairs.get(value, value) != value for value in in_name)

    def rewordings(self, asked: Asked) -> Iterator[Match]:
        """Unclaimed calls that differ from `asked` only in wording, however much."""
        from spanreel_replayer.semantic import compare, scorer_for

        scorer, prompt = scorer_for(self.options.semantic), asked.read(asked_body := self.forms.body(asked))
        asked_text = canonical_text(asked_body) if self.volatile.is_declared else ""
        for entry in self.keys("llm"):
            if entry.position in self.claims or entry.route != asked.route:
                continue
            if prompt is None or self._lengths.get(entry, len(prompt.messages)) != len(prompt.messages):
                continue
            if self.forms.headers(before := self.forms.recorded(entry)) != self.forms.headers(asked):
                continue
            body, pairs = self._with_values_of(asked_text, entry, self.forms.body(before))
            recorded = asked.read(body)
            self._lengths[entry] = len(recorded.messages) if recorded else -1
            if recorded and (comparison := compare(recorded, prompt, scorer)):
                yield Match(entry, pairs=pairs, reworded=comparison)

    def _with_values_of(self, asked_text: str, entry: Recorded, body: Json) -> tuple[Json, Pairs]:
        if self.volatile.is_declared:
            found = self.volatile.refilled(canonical_text(body), asked_text, entry.aliases)
            if found and not self._changes_data(entry, found[1]):
                with suppress(ValueError):  # a pattern may cut across JSON's own marks
                    return parse_json(found[0]), found[1]
        return self.volatile.renewed(body, entry.aliases), {}

    def compared(self, entry: Recorded, asked: Asked) -> tuple[Json, Json]:
        """The recorded and the asked form."""
        if entry.content is not None or asked.prompt is None:
            return self.forms.form(self.forms.recorded(entry)), self.forms.form(asked)
        from spanreel_replayer.reconstruct import asked_form, recorded_form

        forms = recorded_form(entry.attributes), asked_form(asked.prompt, entry.attributes)
        old, new = (self.forms.reconstructed(form) for form in forms)
        return old, new

    def keys(self, category: str) -> dict[Recorded, Key]:
        if category not in self._keys:
            with in_bulk():
                calls = [e for e in self.recording.calls if e.category == category and e.content is not None]
                self._keys[category] = self.forms.keys(calls)
        return self._keys[category]

    def _index(self, category: str, *, blanked: bool) -> dict[Key, list[Recorded]]:
        if (category, blanked) not in self._indexes:
            index = self._indexes[category, blanked] = defaultdict(list)
            with in_bulk():
                for entry, key in self.keys(category).items():
                    index[(key[0], self.volatile.split(key[1])[0]) if blanked else key].append(entry)
        return self._indexes[category, blanked]

    @cached_property
    def reconstructable(self) -> list[Recorded]:
        """Model calls that hold messages, but not the bytes on the wire."""
        calls = [entry for entry in self.recording.calls if entry.category == "llm" and entry.content is None]
        if calls:
            from spanreel_replayer.reconstruct import has_content

            return [entry for entry in calls if has_content(entry.attributes)]
        return []


def _users_words(prompt: Prompt) -> str:
    parts = parts_in([message for message in prompt.messages if message["role"] == "user"])
    return str([part.get("content") for part in parts if part["type"] == "text"])
