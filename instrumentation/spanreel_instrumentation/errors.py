"""The errors that Spanreel raises.

* SpanreelError: bad usage or input
    * TraceFileError: a trace file that can't be read or written
    * MissingExtra: a feature whose optional dependencies are not installed
* Halt: stops a run, and is no `Exception`, because SDKs retry those and agents swallow them
    * ReplayMismatch
    * BudgetExceeded
"""

import difflib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("spanreel")
_reported: set[str] = set()


class SpanreelError(Exception):
    """Bad usage or input. The message names the cause."""


class TraceFileError(SpanreelError):
    """A trace file is missing, damaged, foreign or too new."""


class ForeignFile(TraceFileError):
    """A file can be read, and is not Spanreel's."""


class BusyFile(TraceFileError):
    """Another program has a database open, or left changes to it unsaved."""


class MissingExtra(SpanreelError):
    """A feature needs packages that are not installed."""


class SpanreelWarning(UserWarning):
    """A recording was not saved, or holds HTTP calls that went unused."""


class Halt(BaseException):
    """Stops a run, past `except Exception`."""


class ReplayMismatch(Halt):
    """The run did something that the recording does not hold, or left out something that it does."""


class BudgetExceeded(Halt):
    """The run passed a limit on cost, tokens or latency."""


# Tracebacks show the names that users import.
for _public in (SpanreelError, TraceFileError, SpanreelWarning, ReplayMismatch, BudgetExceeded):
    _public.__module__ = "spanreel"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the imports of an optional feature."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs Spanreel's '{extra}' extra ({error.name} is not installed). "
            f"In Spanreel's checkout, run: pip install '.[{extra}]'"
        ) from error


def internal_fault(activity: str) -> None:
    """Call while handling an exception that must not reach the application. Logs once per activity."""
    if os.environ.get("SPANREEL_RAISE_INTERNAL"):
        raise
    if activity not in _reported:
        _reported.add(activity)
        logger.exception("Spanreel failed while %s. The application is not affected.", activity)


def misspelling_of(word: str, choices: Iterable[str]) -> str | None:
    """Stricter than `did_you_mean`, for where quite another name may be meant as it stands."""
    return next(iter(difflib.get_close_matches(word, list(choices), n=1, cutoff=0.88)), None)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def subclass_saying(kind: type, message: str, **members: object) -> type:
    """Passes for `kind` and has a recorded message, which often goes into a prompt."""
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind.__name__, (kind,), {**names, "__str__": lambda _: message, **members})
