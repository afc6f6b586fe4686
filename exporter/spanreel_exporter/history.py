"""Every session's spans without their payloads, which `spanreel stats` reads."""

import atexit
import os
from contextlib import suppress
from pathlib import Path

from spanreel_exporter.files import LOCAL_STORE, private_folder
from spanreel_exporter.lines import SPOOL_SUFFIX, encode
from spanreel_exporter.spool import Spool, new_spool_path
from spanreel_exporter.store import Store, idle_spools, total_size
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Span

HISTORY = LOCAL_STORE / "history"

_IDLE_SECONDS = 600
_MANY_SPOOLS, _MANY_BYTES = 256, 16 << 20
_spools: dict[tuple[int, Path], Spool] = {}


def add_to_history(folder: Path, spans: list[Span]) -> None:
    """Best effort, so that replay works in a read-only checkout."""
    key = os.getpid(), folder
    with suppress(OSError, SpanreelError):
        if is_new := key not in _spools or not _spools[key].path.exists():
            _close()
            _spools[key] = Spool(new_spool_path(private_folder(folder)))
        _spools[key].append(b"".join([encode(span.without_payloads()) for span in spans]))
        if is_new:
            _compact_idle_spools(folder)


def _compact_idle_spools(folder: Path) -> None:
    """Seldom, as it loads DuckDB. A process that still has such a spool starts another."""
    idle = idle_spools(folder, _IDLE_SECONDS)
    if len(idle) < _MANY_SPOOLS and total_size(idle) < _MANY_BYTES:
        return
    from spanreel_exporter.compaction import compact

    (store := Store(Options(traces=folder))).create()
    moved_bytes = 0
    for path in idle:
        with suppress(OSError):  # another process has taken it, or on Windows has it open
            if moved_bytes < 2 * _MANY_BYTES:  # so that no session waits long
                moved_bytes += total_size([path.replace(store.spool_folder / path.name)])
    compact(store, timeout=0)


def history_files() -> list[Path]:
    return sorted(path for suffix in (SPOOL_SUFFIX, ".duckdb") for path in HISTORY.rglob(f"*{suffix}"))


@atexit.register
def _close() -> None:
    for spool in list(_spools.values()):
        spool.close()
    _spools.clear()
