"""Scores a reworded prompt against a recorded one."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Real

from rapidfuzz.distance import DamerauLevenshtein, LCSseq, Postfix, Prefix

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.loading import load_function
from spanreel_instrumentation.model import Part, Prompt
from spanreel_replayer import vocabulary
from spanreel_replayer.veto import quoted_change, veto

__all__ = ["Comparison", "Scorer", "compare", "lexical_score", "scorer_for", "veto"]

Scorer = Callable[[str, str], float]

_REWORDABLE_ROLES = ("system", "developer", "user")
_SENTENCE = re.compile(r"\S.*?(?:[.!?](?=\s)|[。！？]|$)", re.M)
_CONTEXT_WORDS = 10
_LONG_PASSAGE_WORDS = 40
_SLIGHT_WEIGHT = 0.15
_PER_REPLACED_WORD = 0.8
_PER_ADDED_WORD = 0.93
_is_scoring = ContextVar("spanreel_is_scoring", default=False)


@dataclass(slots=True)
class Comparison:
    score: float
    """The lowest of any changed passage."""
    changes: list[tuple[str, str, str]]
    """For each changed text: where it is, as recorded, and as asked."""
    veto: str | None = None
    """Why the prompts must not match, whatever the score."""


def scorer_for(semantic: bool | str | Scorer) -> Scorer:
    if callable(semantic):
        return semantic
    if semantic in (True, "lexical"):
        return lexical_score
    if semantic == "embeddings":
        from spanreel_replayer.embeddings import embedding_scorer

        return embedding_scorer()
    if not isinstance(semantic, str) or ":" not in semantic:
        raise SpanreelError(f"semantic must be true, 'embeddings' or 'module:function', not {semantic!r}.")
    return load_function(semantic)


def lexical_score(old: str, new: str) -> float:
    """The share of words in common. Grammar and manner count little; each other change costs a fixed part."""
    before, after = (Counter(map(vocabulary.meaning, vocabulary.words_of(text))) for text in (old, new))
    if not before or not after:
        return float(old.split() == new.split())
    removed, added = before - after, after - before
    for word in [word for word in removed if len(word) > 7]:
        if typo := next((other for other in added if _is_typo(word, other)), None):
            removed[word] -= 1
            added -= Counter([typo])
    shared = 1 - (_weight(removed) + _weight(added)) / (_weight(before) + _weight(after))
    fewer, more = sorted(
        sum(n for word, n in side.items() if not _is_slight(word)) for side in (removed, added)
    )
    return shared * _PER_REPLACED_WORD**fewer * _PER_ADDED_WORD ** (more - fewer)


def _is_typo(word: str, other: str) -> bool:
    """A letter left out, or two swapped. A replaced letter too often makes another word."""
    close = DamerauLevenshtein.distance(word, other, score_cutoff=1) == 1
    return close and word[0] == other[0] and (len(word) != len(other) or sorted(word) == sorted(other))


def _is_slight(word: str) -> bool:
    return word in vocabulary.GRAMMAR or word in vocabulary.MANNER


def _weight(words: Counter[str]) -> float:
    return sum(n * (_SLIGHT_WEIGHT if _is_slight(word) else 1) for word, n in words.items())


def compare(recorded: Prompt, asked: Prompt, scorer: Scorer) -> Comparison | None:
    """None unless the prompts differ only in the text of system and user messages."""
    if len(recorded.messages) != len(asked.messages):  # the quick way past the other turns of a long run
        return None
    (old_frame, old_texts), (new_frame, new_texts) = _apart(recorded), _apart(asked)
    if old_frame != new_frame:
        return None
    changes = [(where, old, new_texts[where]) for where, old in old_texts.items() if old != new_texts[where]]
    score, reason = 1.0, None
    for _, old, new in changes:
        for before, after in _changed_passages(old, new):
            reason = reason or veto(before, after)
            score = min(score, _checked_score(scorer, *_trimmed(before, after)))
        reason = reason or quoted_change(old, new) or _under_another_heading(old, new)
    return Comparison(score, changes, reason)


def _under_another_heading(old: str, new: str) -> str | None:
    """As when a line moves from "You may:" to "You must never:"."""
    before, after = _headings(old), _headings(new)
    pairs = {(heading, after.get(line, heading)) for line, heading in before.items()}
    return next(
        filter(None, (veto(*pair) for pair in sorted(pairs) if pair[0] != pair[1] and all(pair))), None
    )


def _headings(text: str) -> dict[str, str]:
    found, heading = {}, ""
    for sentence in _SENTENCE.findall(text):
        if sentence.rstrip("* ").endswith(":") or sentence.startswith("#"):
            heading = sentence
        else:
            found[sentence] = heading
    return found


def _checked_score(scorer: Scorer, old: str, new: str) -> float:
    if _is_scoring.get():
        raise SpanreelError("The semantic function can't call a model: its call would be replayed too.")
    token = _is_scoring.set(True)
    try:
        score: object = scorer(old, new)
    except Exception as error:  # an SDK would report it as a connection error
        raise SpanreelError(f"The semantic function failed: {error!r}") from error
    finally:
        _is_scoring.reset(token)
    if not isinstance(score, Real) or not -1.001 <= float(score) <= 1.001:
        raise SpanreelError(f"The semantic function must return a number from 0 to 1, not {score!r}.")
    return float(score)


def _apart(prompt: Prompt) -> tuple[Prompt, dict[str, str]]:
    """The prompt without the texts that may be reworded, and those texts by where they are."""
    texts = {}

    def emptied(parts: list[Part], where: str) -> list[Part]:
        for number, part in enumerate(parts):
            if part["type"] == "text":
                texts[f"{where}.parts[{number}]" if len(parts) > 1 else where] = part["content"]
        return [part | {"content": ""} if part["type"] == "text" else part for part in parts]

    system = emptied(prompt.system, "system")
    messages = [
        message | {"parts": emptied(message["parts"], f"messages[{number}]")}
        if message["role"] in _REWORDABLE_ROLES
        else message
        for number, message in enumerate(prompt.messages)
    ]
    return replace(prompt, system=system, messages=messages), texts


def _changed_passages(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Each run of changed sentences, so that the unchanged ones can't hide it."""
    before, after = _SENTENCE.findall(old), _SENTENCE.findall(new)
    if before == after:
        yield old, new
    start = other_start = 0
    for end, other_end, size in LCSseq.editops(before, after).as_matching_blocks():
        removed, added = before[start:end], after[other_start:other_end]
        if bool(removed) != bool(added):  # a sentence that came or went is judged beside its neighbour
            neighbour = before[start - 1 : start] or before[end : end + 1]
            removed, added = neighbour + removed, neighbour + added
        if len(removed) == len(added) and len(" ".join(removed).split()) > _LONG_PASSAGE_WORDS:
            yield from zip(removed, added, strict=True)
        elif removed or added:
            yield " ".join(removed), " ".join(added)
        start, other_start = end + size, other_end + size


def _trimmed(old: str, new: str) -> tuple[str, str]:
    """Cuts a long shared start and end, which a text without full stops may have."""
    before, after = old.split(), new.split()
    prefix = Prefix.similarity(before, after)
    suffix = Postfix.similarity(before[prefix:], after[prefix:])
    start, cut = max(prefix - _CONTEXT_WORDS, 0), max(suffix - _CONTEXT_WORDS, 0)
    if before == after or not (start or cut):
        return old, new
    return " ".join(before[start : len(before) - cut]), " ".join(after[start : len(after) - cut])
