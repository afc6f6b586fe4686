"""In a launched process: tells the launcher which exception ended it."""

import atexit
import sys
import traceback
from types import TracebackType

from spanreel_instrumentation.errors import BudgetExceeded, Halt, ReplayMismatch
from spanreel_instrumentation.loading import is_the_applications
from spanreel_replayer import registry


def report_uncaught() -> None:
    director, earlier = registry.inherited[-1], sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        name = next(
            (each.__name__ for each in (ReplayMismatch, BudgetExceeded) if isinstance(error, each)),
            kind.__name__,
        )
        with director.ledger as ledger:
            ledger.note("uncaught", name)
            is_reported = any(message == str(error) for _, message in ledger.notes["errors"])
        if not (isinstance(error, Halt) and is_reported):
            earlier(kind, error, trace)
            return
        # The launcher gives the diagnosis. All that it lacks is the application's line.
        own = [frame for frame in traceback.extract_tb(trace) if is_the_applications(frame.filename)]
        where = "".join(f" at {frame.filename}:{frame.lineno}" for frame in own[-1:])
        print(f"Stopped by {name}{where}.", file=sys.stderr)

    def at_exit() -> None:
        """Typer and Rich put a hook of their own in place of ours."""
        if sys.excepthook is not hook and (kind := getattr(sys, "last_type", None)):
            with director.ledger as ledger:
                ledger.note("crash", kind.__name__)

    sys.excepthook = hook
    atexit.register(at_exit)
