"""Values that may differ from the recording, as long as old and new map one to one."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import itemgetter
from urllib.parse import quote, quote_plus

from spanreel_instrumentation.canonical import canonical_text
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.framing import apply_edits
from spanreel_instrumentation.ids import new_id
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.redaction import SECRET_PLACEHOLDER
from spanreel_instrumentation.secrets import SECRET_PREFIX
from spanreel_instrumentation.splice import replaced
from spanreel_replayer.ledger import Ledger

_SLASH = r"(?:/|(?>\\\\){1,4}+)"  # as it stands in JSON text
PRESETS = {
    "uuid": r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
    r"|(?<![0-9a-fA-F])[0-9a-fA-F]{32}(?![0-9a-fA-F])",
    "timestamp": r"(?<!\d)(?:\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
    r"|\d\d:\d\d:\d\d(?:\.\d+)?|(?:(?<![\w.-])|(?<=\\[nt]))1[6-9]\d{8}(?:\d{3})?(?:\.\d+)?(?![\w-]))",
    "tmp_path": rf"(?:{_SLASH}[\w.~+-]{{1,64}}+){{0,8}}?{_SLASH}"
    rf"(?:pytest-of-[\w.@-]+{_SLASH}pytest-\d+(?:{_SLASH}popen-gw\d+)?{_SLASH}[\w-]+"
    rf"|(?:tmp|T|[Tt]emp){_SLASH}tmp[a-z0-9_]{{8}}(?!\w))",
}
Pairs = dict[str, str]
_SECRET = re.compile(
    rf"{SECRET_PREFIX}(?:(?<=KEY-----\\n{SECRET_PREFIX})(?:[0-9a-f]{{8}}\\n{SECRET_PREFIX})*)?[0-9a-f]{{8}}"
)
"""A private key has one placeholder, but one for each line if it is joined from a replayed list."""
_BETWEEN_QUOTES = re.compile(r'(?>[^"\\]++|\\.)++', re.S)
_OPEN_END = re.compile(r"((?:[^\\]|\\.)*)(\.|\\S)([*+]\)?)", re.S)
_WITHIN_A_LINE = {".": r'(?:[^\\"]|\\[^n])', r"\S": r'(?:[^\s\\"]|\\[^nrt])'}
_BLANK = re.compile(r"(?:\b(\w++)[^\w\ue000-\ue0ff]*+)?([\ue000-\ue0ff])")
"""A blanked value, and the word before it."""
_LINK_HEADERS = ("location", "link", "url")


def links_in(response: Response) -> str:
    return " ".join(value for name, value in response.headers if name.endswith(_LINK_HEADERS))


def _unescaped(value: str) -> str:
    """Volatile values are found in JSON text."""
    try:
        return str(json.loads(f'"{value}"'))
    except ValueError:
        return value


def _compiled(pattern: str) -> re.Pattern[str]:
    """JSON spells a line break as \\n, so an open end would take in the lines that follow, and hide them."""
    found = re.compile(PRESETS.get(pattern, pattern))
    if '"' in found.pattern or found.flags & re.S or not (end := _OPEN_END.fullmatch(found.pattern)):
        return found
    return re.compile(end[1] + _WITHIN_A_LINE[end[2]] + end[3])


def _blanked(pattern: re.Pattern[str], mark: str, text: str, found: list[str]) -> str:
    """Adds the values to `found`. A pattern that names no quote stays inside one JSON string."""

    def blank(match: re.Match[str]) -> str:
        if match[0]:
            found.append(match[0])
        return match[0] and mark

    may_cross = '"' in re.sub(r"\[\^[^]]*]", "", pattern.pattern)
    if not may_cross and any('"' in match[0] for match in pattern.finditer(text)):
        return _BETWEEN_QUOTES.sub(lambda piece: pattern.sub(blank, piece[0]), text)
    return pattern.sub(blank, text)


class Volatile:
    """Scrubbed credentials always count, so that a recording outlives the key that made it.

    `aliases` are those of the recorded call at hand.
    """

    def __init__(self, patterns: Sequence[str], ledger: Ledger) -> None:
        self.is_declared = bool(patterns)
        self._patterns = [_SECRET, *map(_compiled, patterns)]
        self._ledger = ledger
        self._new_of: Pairs = {}
        self._old_of: Pairs = {}
        self._replacements: Pairs = {}
        self._unchanged: Pairs = {}
        self._notes_read = 0

    def split(self, text: str) -> tuple[str, list[str]]:
        """The text with each volatile value blanked, and those values."""
        found: list[str] = []
        for number, pattern in enumerate(self._patterns):
            if pattern.search(text):
                text = _blanked(pattern, chr(0xE000 + number), text, found)
        return text, found

    def pairs(self, old_values: list[str], new_values: list[str], aliases: Pairs) -> Pairs | None:
        """What these values would add to the mapping, or None if they contradict it or each other."""
        self._catch_up()
        added: Pairs = {}
        for stored, new in zip(old_values, new_values, strict=False):
            old = aliases.get(stored, stored)
            if old in self._new_of or old in added:
                if (self._new_of.get(old) or added[old]) != new:
                    return None
            elif new in self._old_of or new in added.values():
                return None
            else:
                added[old] = new
        return added

    def bind(self, pairs: Pairs) -> None:
        if pairs:
            self._ledger.note("volatile", pairs)

    @contextmanager
    def supposing(self, pairs: Pairs) -> Iterator[None]:
        """For a reply that is not used up, whose retry may bring other values."""
        self._catch_up()
        known = self._new_of, self._old_of, self._replacements, self._unchanged
        self._new_of, self._old_of, self._replacements, self._unchanged = map(dict, known)
        self._add(pairs)
        try:
            yield
        finally:
            self._new_of, self._old_of, self._replacements, self._unchanged = known

    def pin(self, reply: str, aliases: Pairs) -> None:
        """A value that a reply brings in is not the application's to change."""
        self._catch_up()
        pairs = ((aliases.get(value, value), value) for value in self.split(reply)[1])
        self.bind({old: new for old, new in pairs if old not in self._new_of and new not in self._old_of})

    def replacements(self, aliases: Pairs) -> Pairs:
        """If anything changed, with the values that didn't: T-12 must not change along with T-1."""
        self._catch_up()
        changed = self._replacements
        if aliases:
            changed = {
                _unescaped(old): _unescaped(new) for old, new in self.aliases_of_a_copy(aliases).items()
            }
        return changed and self._unchanged | changed

    def aliases_of_a_copy(self, aliases: Pairs) -> Pairs:
        """For a recorded call that is stored among this run's: this run's value for each of its own."""
        self._catch_up()
        now = self._new_of | {own: self._new_of.get(old, own) for own, old in aliases.items()}
        return {old: new for old, new in now.items() if old != new}

    def aliases_of_new_calls(self) -> Pairs:
        """For this run's calls that are stored among the recorded ones. The same text may mean another."""
        self._catch_up()
        unrelated = {old: f"{old} {new_id()}" for old in self._new_of if old not in self._old_of}
        return unrelated | {new: old for new, old in self._old_of.items() if new != old}

    def with_renewed_links(self, response: Response, aliases: Pairs) -> Response:
        """A redirect, or the place to ask for a job's result, may hold a value of the request's."""
        if not (self.is_declared and links_in(response) and (replacements := self.replacements(aliases))):
            return response
        encoded = {
            encode(old, safe="", errors="replace"): encode(new, safe="", errors="replace")
            for encode in (quote, quote_plus)
            for old, new in replacements.items()
        }
        headers, replacements = [], encoded | replacements
        for name, value in response.headers:
            is_link = name.endswith(_LINK_HEADERS)
            headers.append(
                (name, json.loads(replaced(json.dumps(value), replacements)) if is_link else value)
            )
        return replace(response, headers=headers)

    def renewed(self, form: Json, aliases: Pairs) -> Json:
        """A recorded form with this run's values in it."""
        replacements = self.replacements(aliases)
        with suppress(ValueError):
            return json.loads(replaced(canonical_text(form), replacements)) if replacements else form
        return form

    def refilled(self, recorded: str, asked: str, aliases: Pairs) -> tuple[str, Pairs] | None:
        """`recorded` with the values of a reworded request, and the new pairs.

        None unless each value follows the same word, as "from A to B" may have become "to B from A".
        """
        (blanked, old), (other, new) = self.split(recorded), self.split(asked)
        places = sorted(_BLANK.finditer(blanked), key=itemgetter(2))  # as the values are, by pattern
        if _BLANK.findall(blanked) != _BLANK.findall(other) or not len(places) == len(old) == len(new):
            return None
        edits = sorted((*place.span(2), value) for place, value in zip(places, new, strict=True))
        pairs = self.pairs(old, new, aliases)
        return None if pairs is None else (apply_edits(blanked, edits), pairs)

    def _catch_up(self) -> None:
        notes = self._ledger.notes["volatile"]
        for pairs in notes[self._notes_read :]:
            self._add(pairs)
        self._notes_read = len(notes)

    def _add(self, pairs: Pairs) -> None:
        self._new_of |= pairs
        self._old_of |= {new: old for old, new in pairs.items()}
        for old, new in pairs.items():
            if old != new:
                self._replacements[_unescaped(old)] = _unescaped(new)
            elif not SECRET_PLACEHOLDER.search(old):
                self._unchanged[_unescaped(old)] = _unescaped(new)
