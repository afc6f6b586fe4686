"""Edits the values in a body, however they are escaped or split, and leaves every other byte alone."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter
from urllib.parse import quote

from spanreel_instrumentation import private_keys
from spanreel_instrumentation.exchange import Response
from spanreel_instrumentation.framing import (
    apply_edits,
    frames_of,
    is_array_stream,
    is_aws_stream,
    is_line_stream,
    rechunk,
)
from spanreel_instrumentation.secrets import PLACEHOLDER, SECRET_PREFIX

Edit = tuple[int, int, str]
Path = tuple[str, ...]
"""The unescaped field names that lead to a value, with the marks below."""
Finder = Callable[[str, Path], list[Edit]]
"""Given an unescaped value and its path, returns edits that are in order and do not overlap."""

NESTED = "<json>"
"""In a path: what follows is inside a string that holds JSON, such as a tool call's arguments."""
NAME = "<name>"
"""Ends the path of a field's name."""
NUMBER = "<number>"
"""Ends the path of a number, which can only be replaced whole."""
IN_A_KEY = "<key>"
"""Ends the path of a string that is one line of a private key, as in a list of a file's lines."""

_UNLIKE_MARKS = {mark: mark.upper() for mark in (NESTED, NAME, NUMBER, IN_A_KEY)}  # for fields named so
_MAX_DEPTH = 64
_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_STRING = r'[^"\\]*+(?>\\.[^"\\]*+)*+'
_TOKEN = re.compile(
    rf'"({_STRING})(?:"(\s*:)?|\\?\Z)|{_NUMBER}|[][{{}},]|(true|false|null|NaN|-?Infinity)|(\S)', re.S
)
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*[-\d"{[tfnNI])')
_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(rf'\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|\\u{_HEX}{{4}}|\\["\\/bfnrt]')
# A stream's events each have their own value for these, so they are no parts of one text.
_LABEL = re.compile(
    r"(?:.*_)?(?:id|at|type|url|uri|link)|.*Id|model|object|role|event|obfuscation|p|href|next|previous"
)
_WHOLE_ARGUMENTS = frozenset({"args", "arguments"})  # as an object, they come in one event
_INDEX = re.compile(rb'ndex": ?(\d+)')
_LATER_INDEX = re.compile(rb'ndex": ?[1-9]')
_FIELD = re.compile(
    rb'":(?<=(...)":)(?<!"id":)(?<!"model":)(?<!"object":)(?<!"type":) ?"(%b)' % _STRING.encode()
)
_DISTINCTIVE_LENGTH = 8
_PARAMETER_NAME = re.compile(r"[?&][^?&#=\s]+=\Z")


@dataclass(slots=True)
class _Value:
    start: int
    raw: str
    path: Path
    places: tuple[list[object], ...]
    """For each enclosing container, its position in an array and the `index` fields that it has."""

    @property
    def text(self) -> str:
        if "\\" not in self.raw:
            return self.raw
        try:
            return str(json.loads(f'"{self.raw}"', strict=False))
        except ValueError:
            return _ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), self.raw)

    def placed(self, edits: list[Edit]) -> list[Edit]:
        """Turns edits of the unescaped text into edits of the document."""
        if self.path[-1:] == (NUMBER,):
            whole = [new for start, end, new in edits if end - start == len(self.raw)]
            spelled = [new if re.fullmatch(_NUMBER, new) else json.dumps(new) for new in whole]
            return [(self.start, self.start + len(self.raw), new) for new in spelled]
        ends, extras = [0], [0]
        for escape in _ESCAPE.finditer(self.raw):
            extras.append(extras[-1] + len(escape[0]) - 1)
            ends.append(escape.end() - extras[-1])

        def place(position: int) -> int:
            return self.start + position + extras[bisect_right(ends, position) - 1]

        return [(place(start), place(end), json.dumps(new)[1:-1]) for start, end, new in edits]


def _values(text: str, root: Path) -> list[_Value] | None:
    """The names, strings and numbers of JSON, which may be cut short. None for any other text."""
    if len(root) > _MAX_DEPTH or not _JSON_START.match(text):
        return None
    values = []
    outer: list[Path] = []
    path = root
    places: tuple[list[object], ...] = ()
    positions = [0]
    for token in _TOKEN.finditer(text):
        mark = text[token.start()]
        if token[4] or (not outer and mark not in "[{,]"):
            return None
        if token[2]:
            values.append(_Value(token.start(1), token[1], (*outer[-1], NAME), places))
            path = (*outer[-1], _UNLIKE_MARKS.get(name := values[-1].text, name))
        elif mark == '"':
            values.append(_Value(token.start(1), token[1], path, (*places, [positions[-1]])))
        elif mark in "[{":
            if len(outer) > _MAX_DEPTH:
                return None
            outer.append(path)
            places += ([positions[-1]],)
            positions.append(0 if mark == "[" else -1)
        elif mark in "]}":
            if outer:
                path, places = outer.pop(), places[:-1]
                positions.pop()
        elif mark == ",":
            positions[-1] += positions[-1] >= 0
        elif not token[3]:
            values.append(_Value(token.start(), token[0], (*path, NUMBER), places))
            if path and path[-1].endswith(("index", "Index")):
                places[-1][0] = None
                places[-1].append(token[0])
    return values


def text_edits(text: str, find: Finder, path: Path = ()) -> list[Edit]:
    """Edits that keep JSON valid, if the text is JSON, and JSON inside its strings too."""
    values = _values(text, (*path, NESTED) if path else path)
    if values is None:
        return find(text, path)
    for listing in private_keys.listings(text):
        first, last = (bisect_right(values, place, key=attrgetter("start")) for place in listing)
        for value in values[first:last]:
            if value.path[-1:] != (NAME,) and private_keys.is_one_line(value.text):
                value.path += (IN_A_KEY,)
    return [edit for value in values for edit in _value_edits(value, find)]


def under(name: str, find: Finder) -> Finder:
    """Treats a whole document as the value of a field."""
    return lambda text, path: find(text, (name, *path))


def _value_edits(value: _Value, find: Finder) -> list[Edit]:
    edits = text_edits(value.text, find, value.path)
    return edits and value.placed(edits)


def _stream_edits(documents: Sequence[str], find: Finder, may_be_records: bool) -> list[list[Edit]]:
    """The edits of each document. Strings at the same place in successive documents are one text."""
    edits: list[list[Edit]] = [[] for _ in documents]
    texts: dict[object, list[tuple[int, _Value]]] = defaultdict(list)
    for number, document in enumerate(documents):
        values = _values(document, ())
        if values is None:
            edits[number] += find(document, ())
        for value in values or ():
            texts[value.path, *map(tuple, value.places)].append((number, value))
    for pieces in texts.values():
        for index, found in _piece_edits([value for _, value in pieces], find, may_be_records).items():
            edits[pieces[index][0]] += pieces[index][1].placed(found)
    return [sorted(each) for each in edits]


def _piece_edits(pieces: list[_Value], find: Finder, may_be_records: bool) -> dict[int, list[Edit]]:
    """Where they may be records, they are if each is found whole. If not, both readings count."""
    path, distinct = pieces[0].path, {value.raw: value for value in pieces}
    is_text = len(distinct) > 1 and _may_come_in_pieces(path)
    if is_text and not may_be_records:
        return _shared_edits([value.text for value in pieces], find, path)
    found = {raw: text_edits(value.text, find, path) for raw, value in distinct.items()}
    alone = {index: found[value.raw] for index, value in enumerate(pieces) if found[value.raw]}
    wholes = (
        found[raw] and found[raw][0][:2] == (0, len(each.text)) for raw, each in distinct.items() if raw
    )
    if not is_text or all(wholes):
        return alone
    shared = _shared_edits([value.text for value in pieces], find, path)
    for index, own in alone.items():
        shared[index] = joined_edits(shared.get(index, []), own)
    return shared


def _may_come_in_pieces(path: Path) -> bool:
    is_content = bool(path) and path[-1] not in (NAME, NUMBER) and not _LABEL.fullmatch(path[-1])
    return is_content and _WHOLE_ARGUMENTS.isdisjoint(path[:-1])


def joined_edits(first: list[Edit], others: Iterable[Edit]) -> list[Edit]:
    """Those of `others` that overlap none of `first` are added."""
    return sorted([*first, *apart_from(others, [edit[:2] for edit in first])])


def apart_from(edits: Iterable[Edit], taken: list[tuple[int, int]]) -> Iterator[Edit]:
    for start, end, new in edits:
        index = bisect_right(taken, (end, 0)) - 1
        if index < 0 or taken[index][1] <= start:
            yield start, end, new


def _shared_edits(pieces: list[str], find: Finder, path: Path) -> dict[int, list[Edit]]:
    """A new value goes whole into the piece where the old one began."""
    starts = list(accumulate(map(len, pieces), initial=0))
    shares = defaultdict(list)
    for start, end, new in text_edits("".join(pieces), find, path):
        index = bisect_right(starts, start) - 1
        while starts[index] < end:
            shares[index].append(
                (max(start - starts[index], 0), min(end - starts[index], len(pieces[index])), new)
            )
            index, new = index + 1, ""
    return shares


def splice(chunks: list[bytes], find: Finder, *, deltas: bool | None = True) -> list[bytes]:
    """The same list if there is nothing to change.

    `deltas` says whether a stream's documents hold pieces of one text, or are records. None is for either.
    """
    body = b"".join(chunks)
    frames = frames_of(body)
    documents = [frame.document.decode(errors="surrogateescape") for frame in frames]
    if deltas is False or len(frames) < 2:
        edits = [text_edits(each, find) for each in documents]
    else:
        edits = _stream_edits(documents, find, may_be_records=deltas is None)
    changes = [
        (frame.start, frame.end, frame.holding(apply_edits(document, found).encode(errors="surrogateescape")))
        for frame, document, found in zip(frames, documents, edits, strict=True)
        if found
    ]
    return rechunk(chunks, body, changes) if changes else chunks


def searchable(body: bytes) -> Iterator[bytes]:
    """Bytes in which each value shows unsplit, though still escaped. Far cheaper than `splice`."""
    if not is_line_stream(body):
        if not is_aws_stream(body) and not is_array_stream(body):
            yield body
            return
        body = b"\n".join([frame.document.replace(b"\n", b"") for frame in frames_of(body)])
    yield (fields := b',"'.join(dict.fromkeys(body.split(b',"'))))  # most are the same in every event
    if _LATER_INDEX.search(fields):  # choices and parallel tool calls may be interleaved
        body = b"\n".join(sorted(body.splitlines(), key=_INDEX.findall))
    texts = defaultdict(list)
    for name_ending, piece in _FIELD.findall(body):
        texts[name_ending].append(piece)
    yield b"\n".join([b"".join(pieces) for pieces in texts.values() if pieces.count(pieces[0]) < len(pieces)])


@lru_cache(maxsize=16384)  # replay looks for all of a run's values in each reply
def needle(value: str) -> bytes:
    """The longest part of a value that no escaping changes."""
    return max(re.findall(r"[\w.-]+", value, re.A), key=len, default="").encode()


def _any_of(values: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the values."""
    return re.compile("|".join(map(_on_its_own, sorted(values, key=len, reverse=True))))


def _on_its_own(value: str) -> str:
    """Digits are not found inside a longer number, nor a short word inside a longer one."""
    is_short = len(value) < _DISTINCTIVE_LENGTH
    if value.isdigit():
        return rf"(?<!\d)(?<!\d\.){value}(?!\.?\d)" if is_short else rf"(?<!\d){value}(?!\d)"
    if is_short and value.isalpha():
        return rf"(?:(?<![A-Za-z])|(?<=%[0-7][A-F])){value}(?![A-Za-z])"
    return re.escape(value)


def _as_it_stood(new: str, old: re.Match[str]) -> str:
    """The user's rules scrub a link's parameter in its decoded form."""
    is_by_a_rule = PLACEHOLDER.fullmatch(old[0]) and not old[0].startswith(SECRET_PREFIX)
    if not (is_by_a_rule and re.search(r"[&#+%\s]", new)):
        return new
    is_parameter = _PARAMETER_NAME.search(old.string, max(old.start() - 99, 0), old.start())
    return quote(new, safe="", errors="replace") if is_parameter else new


def with_chunks(response: Response, chunks: list[bytes]) -> Response:
    if chunks is response.chunks:
        return response
    size = str(sum(map(len, chunks)))
    headers = [(name, size if name == "content-length" else value) for name, value in response.headers]
    return replace(response, headers=headers, chunks=chunks)


def replace_in_response(response: Response, replacements: Mapping[str, str]) -> Response:
    """Replaces all the values at once, wherever the body has them. The same response if it has none.

    A value that replaces itself shields the shorter ones inside it.
    """
    text = b"\n".join(searchable(response.body))
    present = [old for old in replacements if needle(old) in text and old]
    if all(replacements[old] == old for old in present):
        return response
    pattern = _any_of(present)

    def find(text: str, path: Path) -> list[Edit]:
        found = (match for match in pattern.finditer(text) if replacements[match[0]] != match[0])
        return [(*match.span(), _as_it_stood(replacements[match[0]], match)) for match in found]

    return with_chunks(response, splice(response.chunks, find))


def replaced(json_text: str, replacements: Mapping[str, str]) -> str:
    document = Response(200, chunks=[f"[{json_text}]".encode("utf-8", "replace")])
    return replace_in_response(document, replacements).body.decode()[1:-1]
