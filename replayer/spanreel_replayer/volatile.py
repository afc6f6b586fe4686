"""Values that may differ from the recording, as long as old and new map one to one."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from spanreel_instrumentation.canonical import canonical_text
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.redaction import SECRET_PLACEHOLDER
from spanreel_instrumentation.splice import replaced
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.rewriting import with_links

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
_BETWEEN_QUOTES = re.compile(r'(?>[^"\\]++|\\.)++', re.S)
_OPEN_END = re.compile(r"((?:[^\\]|\\.)*)(\.|\\S)([*+]\)?)", re.S)
_WITHIN_A_LINE = {".": r'(?:[^\\"]|\\[^n])', r"\S": r'(?:[^\s\\"]|\\[^nrt])'}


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
    """Scrubbed credentials always count, so that a recording outlives the key that made it."""

    def __init__(self, patterns: Sequence[str], ledger: Ledger) -> None:
        self.is_declared = bool(patterns)
        self._patterns = [SECRET_PLACEHOLDER, *map(_compiled, patterns)]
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

    def pairs(self, old_values: list[str], new_values: list[str]) -> Pairs | None:
        """What these values would add to the mapping, or None if they contradict it or each other."""
        self._catch_up()
        added: Pairs = {}
        for old, new in zip(old_values, new_values, strict=False):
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

    def pin(self, reply: str) -> None:
        """A value that a reply brings in is not the application's to change."""
        self._catch_up()
        values = self.split(reply)[1]
        self.bind({each: each for each in values if each not in self._new_of and each not in self._old_of})

    def replacements(self) -> Pairs:
        """If anything changed, with the values that didn't: T-12 must not change along with T-1."""
        self._catch_up()
        return self._replacements and self._unchanged | self._replacements

    def restorations(self) -> Pairs:
        """From this run's values to the recorded ones. A fresh one that equals a recorded one makes way."""
        new_of = self.replacements()
        old_of = {new: old for old, new in new_of.items()}
        for old in new_of.keys() - old_of.keys():
            freed = new_of[old]
            while freed in new_of:
                freed = new_of[freed]
            old_of[old] = freed
        return old_of

    def with_renewed_links(self, response: Response) -> Response:
        return with_links(response, self.replacements()) if self.is_declared else response

    def renewed(self, form: Json) -> Json:
        """A recorded form with this run's values in it."""
        replacements = self.replacements()
        with suppress(ValueError):
            return json.loads(replaced(canonical_text(form), replacements)) if replacements else form
        return form

    def _catch_up(self) -> None:
        notes = self._ledger.notes["volatile"]
        for pairs in notes[self._notes_read :]:
            self._new_of |= pairs
            self._old_of |= {new: old for old, new in pairs.items()}
            for old, new in pairs.items():
                if old != new:
                    self._replacements[_unescaped(old)] = _unescaped(new)
                elif not SECRET_PLACEHOLDER.search(old):
                    self._unchanged[_unescaped(old)] = _unescaped(new)
        self._notes_read = len(notes)
