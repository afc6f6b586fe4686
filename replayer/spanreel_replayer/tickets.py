"""A ticket is a short text that lets another process take part in a session."""

import inspect
import json
import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from spanreel_exporter.files import replacing
from spanreel_exporter.lines import HEADER, encode
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.tracing import OpenSpan
from spanreel_replayer import clock
from spanreel_replayer.director import Brief, Director
from spanreel_replayer.journal import Journal
from spanreel_replayer.launcher import pool
from spanreel_replayer.ledger import Ledger
from spanreel_replayer.recording import Recording

_COPY = "recording.jsonl"
_SMALL_BYTES = 100_000
_RETRY_S = 0.01


def share(director: Director) -> None:
    """From now on an open session's state is on disk too, in its journal's folder.

    It may run during a fork, so it must not be the first to import a library with fork hooks of its own.
    Nor may it wait for a ledger that is shared: filelock holds up its other threads until the fork is over.
    """
    ledger = director.ledger

    def is_due() -> bool:
        return director.is_open and director.journal.is_owner and not ledger.is_shared

    while is_due():
        if ledger.lock.acquire(timeout=_RETRY_S):
            try:
                if is_due():
                    _write_down(director, director.journal.folder)
            finally:
                ledger.lock.release()


def _write_down(director: Director, folder: Path) -> None:
    brief = replace(director.brief, path=director.path)
    text = json.dumps({**vars(brief), "options": _portable(brief.options)}, default=str)
    (folder / "brief.json").write_text(text, "utf-8")
    director.ledger.share(folder / "ledger.log")


def _copy_as_text(director: Director, copy: Path) -> None:
    """Reading a small recording as text saves each child the start of DuckDB."""
    path = director.path
    if not (director.player and director.journal.is_owner and path.suffix == ".duckdb"):
        return
    with director.ledger.lock:
        if not copy.exists() and path.exists() and path.stat().st_size < _SMALL_BYTES:
            with replacing(copy) as draft:  # a child may be looking for the copy already
                draft.write_bytes(HEADER + b"".join(map(encode, director.player.recording.spans)))


def _portable(options: Options) -> dict[str, Any]:
    """A function travels by its name. One without an importable name is left out."""
    given = {}
    for name in options.model_fields_set | {"mode"}:
        value = getattr(options, name)
        if name == "faults":
            value = [fault.portable() if hasattr(fault, "portable") else fault for fault in value]
        if inspect.isfunction(value):
            if "<" in value.__qualname__ or value.__module__ == "__main__":
                continue
            value = f"{value.__module__}:{value.__qualname__}"
        given[name] = value
    return given


def ticket_for(director: Director) -> str:
    scope = director.scope()
    share(director)
    frozen_at, folder = clock.frozen_at(), director.journal.folder
    _copy_as_text(director, folder / _COPY)
    return json.dumps(
        {
            "folder": str(folder),
            "scope": (scope.trace_id, scope.span_id, scope.attributes.get(attr.AGENT_NAME)),
            "in_tool": scope.is_in_tool,
            "frozen_at": frozen_at and frozen_at.isoformat(),
        }
    )


def redeem(ticket: str) -> tuple[Director, OpenSpan, str | None]:
    """The session as this process sees it, a stand-in for the span that began the work, and the time."""
    given = json.loads(ticket)
    director = _director_at(Path(given["folder"]))
    category = "tool" if given["in_tool"] else "session"
    scope = OpenSpan(
        "", category, director.settings, director, director.root.attributes.copy(), for_host=False
    )
    scope.trace_id, scope.span_id, agent = given["scope"]
    if agent:
        scope.attributes[attr.AGENT_NAME] = agent
    return director, scope, given["frozen_at"]


@lru_cache(maxsize=4)
def _director_at(folder: Path) -> Director:
    given = json.loads((folder / "brief.json").read_bytes())
    brief = Brief(**given | {"path": Path(given["path"]), "options": Options(**given["options"])})
    director = Director(brief, Ledger(folder / "ledger.log"), Journal(brief.name, False, folder))
    if director.player and (folder / _COPY).exists():
        director.player.recording = Recording(folder / _COPY)
    if director.budget and (log := os.environ.get(pool.VARIABLE)):
        director.budget = pool.PooledBudget(brief.options, director.ledger, Path(log))
    return director
