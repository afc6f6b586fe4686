"""Changes that no similarity score may excuse."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import accumulate, pairwise, zip_longest

from spanreel_replayer import vocabulary
from spanreel_replayer.vocabulary import expanded, meaning, stem, words_of

_NUMBER = re.compile(r"(?:(?<![\w-])[-−+])?\.?\d+(?:[.,:/-]\d+)*|[^\W\d_]+|[$€£¥₹%]")
_IDENTIFIER = re.compile(
    r"[\w~/.#@-]*(?:[^\W\d][\w-]*?\d|\d[^\W\d]|[_/\\@#]|\w[.:]\w|[a-z][A-Z])[\w/\\.:@#?=&%-]*|(?<!\S)--?[A-Za-z][\w-]*"
)
_SYMBOL = re.compile(
    r"[<>=!]=|[<>=+^|&%×÷≤≥≠]|(?<=[\w)] )[-*](?= [\d(])|(?<=\w)\*(?=\w)|!(?=\w)|[☀-➿\U0001f300-\U0001faff]"
)
_QUOTED = re.compile(r"""```(.*?)```|`([^`]+)`|["“]([^"“”]+)["”]|(?<!\w)['‘]([^'‘’\n]+)['’](?!\w)""", re.S)
_CAPITALISED = re.compile(r"""(?P<opening>(?:^|[.!?:\n])[\s"'(*#>-]{0,12})?\b(?P<word>[^\W\d_]+)""")
_OBJECT_FOLLOWS = re.compile(r" (?:the|an?|this|these|my|our|your|me|us|all|out|up) ")
_NEGATING_PREFIXES = ("un", "non", "dis", "in", "im", "il", "ir", "de", "anti", "mis", "a")
_ARTICLES = ("a", "an", "the", "my", "our", "your")


def veto(old: str, new: str) -> str | None:
    """Names a change that alters the meaning however alike the texts are, or None."""
    for kind, extract in _MUST_BE_EQUAL.items():
        if changed := _difference(extract(old), extract(new)):
            return f"{kind} changed: {changed}"
    old_words, new_words = words_of(old), words_of(new)
    names = _names(old) | _names(new)
    # A name may be said once more or less, but in the same order.
    mentions = [list(dict.fromkeys(filter(names.__contains__, words))) for words in (old_words, new_words)]
    if changed := _difference(*mentions):
        return f"name changed: {changed}"
    removed, added = _only_in(old_words, new_words), _only_in(new_words, old_words)
    if pair := _opposite(removed, added):
        return f"opposite meaning: {pair[0]!r} → {pair[1]!r}"
    if pair := _swapped(old_words, new_words) or _traded_numbers(old_words, new_words):
        return f"order changed: {pair[0]!r} and {pair[1]!r}"
    english = any(map(_is_plainly_english, [*old_words, *new_words]))
    for word in (*removed, *added):
        if not word.isascii() or not (english or stem(word) in vocabulary.KNOWN):
            return f"a word changed that may not be English, so can't be checked: {word!r}"
    return None


def quoted_change(old: str, new: str) -> str | None:
    """For whole messages, as a quotation or a code block may hold many sentences."""
    quoted = _MUST_BE_EQUAL["quoted text"]
    return (changed := _difference(quoted(old), quoted(new))) and f"quoted text changed: {changed}"


def _is_plainly_english(word: str) -> bool:
    return word in vocabulary.ENGLISH or (len(word) > 6 and stem(word) in vocabulary.KNOWN)


def _difference(old: list[str], new: list[str]) -> str | None:
    for before, after in zip_longest(old, new):
        if before != after:
            if len(old) != len(new) and before in new:
                before = None
            elif len(old) != len(new) and after in old:
                after = None
            return " → ".join("nothing" if each is None else repr(each) for each in (before, after))
    return None


def _numbers(text: str) -> list[str]:
    """Each with its unit."""
    found = []
    for token, following in pairwise([*_NUMBER.findall(text.casefold()), ""]):
        if token in vocabulary.NUMBERS or not token.isalpha():
            number = re.sub(r"(?<=\d),(?=\d{3}\b)", "", vocabulary.NUMBERS.get(token, token))
            unit = following.removesuffix("s") if stem(following) in vocabulary.UNITS else ""
            found.append(f"{number} {unit}".strip())
    return found


def _identifiers(text: str) -> list[str]:
    # Matching short pieces keeps the time linear.
    pieces = [piece.rstrip(".,:;?") for piece in re.findall(r"""[^\s"'`()<>,;]+""", text)]
    marked = [piece for piece in pieces if len(piece) > 60 or _IDENTIFIER.search(piece)]
    return [piece for piece in marked if piece.lower() not in ("e.g", "i.e", "and/or") and piece.strip("#")]


def _negations(text: str) -> list[str]:
    """Each with the word that it applies to."""
    slight = vocabulary.GRAMMAR | {stem("please"), stem("ever")}
    words = [word for word in words_of(text) if word in vocabulary.NEGATIONS or stem(word) not in slight]
    return [
        f"{'not' if word in vocabulary.NEGATIONS else word} {meaning(following)}".strip()
        for word, following in pairwise([*words, ""])
        if word in vocabulary.NEGATIONS or word in vocabulary.LIMITS
    ]


_MUST_BE_EQUAL: dict[str, Callable[[str], list[str]]] = {
    "identifier": _identifiers,
    "number": _numbers,
    "quoted text": lambda text: ["".join(groups) for groups in _QUOTED.findall(text)],
    "symbol": _SYMBOL.findall,
    "negation": _negations,
}


def _names(text: str) -> set[str]:
    names = set()
    text = expanded(text)
    for match in _CAPITALISED.finditer(text):
        word = match["word"].casefold()
        if word in vocabulary.CALENDAR:
            names.add(word)
        elif match["word"][0].isupper() and word != "i":
            emphasis = match["word"].isupper() and len(word) > 2
            opens = match["opening"] is not None
            verb = opens and _OBJECT_FOLLOWS.match(text, match.end())
            if not (verb or ((opens or emphasis) and stem(word) in vocabulary.KNOWN)):
                names.add(word)
    return names


def _only_in(words: list[str], others: list[str]) -> list[str]:
    surplus = Counter(map(meaning, words)) - Counter(map(meaning, others))
    return [word for word in dict.fromkeys(words) if meaning(word) in surplus]


def _opposite(removed: list[str], added: list[str]) -> tuple[str, str] | None:
    old, new = ({meaning(word): word for word in words} for words in (removed, added))
    for sides in vocabulary.CONTRASTS:
        for side in sides:
            for before in sorted(side & old.keys()):
                for after in sorted(frozenset().union(*sides) - side & new.keys()):
                    return old[before], new[after]
    for plain, marked in ((removed, added), (added, removed)):
        stems = {stem(word): word for word in plain if len(word) > 2}
        for word in marked:
            bases = [word.removeprefix(prefix) for prefix in _NEGATING_PREFIXES]
            for base in (*bases, word.removesuffix("less"), word.replace("less", "ful")):
                if stem(base) in stems:
                    return (stems[stem(base)], word) if plain is removed else (word, stems[stem(base)])
    return None


def _swapped(old: list[str], new: list[str]) -> tuple[str, str] | None:
    """Two words that took each other's place, as in "from savings to checking"."""
    before, after = (
        set(pairwise(["", *(word for word in words if word not in _ARTICLES)])) for words in (old, new)
    )
    lost, gained = sorted(before - after), after - before
    now_after: dict[str, list[str]] = {}
    for lead, word in sorted(gained):
        now_after.setdefault(lead, []).append(word)
    was_after: dict[str, list[str]] = {}
    for lead, word in lost:
        was_after.setdefault(word, []).append(lead)
    for lead, word in lost:
        for other in now_after.get(lead, ()):
            if {stem(word), stem(other)} & (vocabulary.GRAMMAR | vocabulary.MANNER):
                continue
            for other_lead in was_after.get(other, ()):
                if (other_lead, word) in gained and not {lead, other_lead} & {"and", "or"}:
                    return word, other
    return None


def _traded_numbers(old: list[str], new: list[str]) -> tuple[str, str] | None:
    """Two words that each took the other's number, as in "refund order 12 and cancel order 34"."""
    before, after = _numbers_before(old), _numbers_before(new)
    moved = {(place, after[word]): word for word, place in before.items() if after.get(word, place) != place}
    return next(((word, moved[move[::-1]]) for move, word in moved.items() if move[::-1] in moved), None)


def _numbers_before(words: list[str]) -> dict[str, int]:
    """For each word that stands once and has a number after it, how many stand before it."""
    counts, places = Counter(words), list(accumulate(any(map(str.isdigit, word)) for word in words))
    return {
        word: place
        for word, place in zip(words, places, strict=True)
        if place < places[-1] and counts[word] == 1 and word.isalpha() and stem(word) not in vocabulary.MANNER
    }
