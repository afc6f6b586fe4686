"""Scenario runs in the trace store. Each command writes one ordinary trace file, which is never changed."""

import re
import threading
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic_core import from_json

from spanreel.scenarios import SCENARIO_SUFFIXES
from spanreel.scenarios.results import ScenarioResult
from spanreel.scenarios.runs import Run, runs_in
from spanreel_exporter.files import make_private, private_folder
from spanreel_exporter.lines import SPOOL_SUFFIX, encode
from spanreel_exporter.listing import has_traces
from spanreel_exporter.mending import mend_all, mended
from spanreel_exporter.recordings import recording_path
from spanreel_exporter.spool import Spool
from spanreel_exporter.tracefile import SUFFIXES, read_mended, read_rows, write_spans
from spanreel_instrumentation.errors import SpanreelError, TraceFileError, did_you_mean
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import Span

_FILE_NAME = re.compile(r"(.+)-(\d{8}T\d{12})\.(?:duckdb|spool)")
_COLUMNS = (
    "trace_id, span_id, parent_span_id, name, start_ns, end_ns, "
    "attributes, payloads, kind, status, status_message, events"
)
_DIGEST = re.compile(r"[0-9a-f]{6,64}")


def results_folder(options: Options) -> Path:
    traces = options.traces
    return (traces.parent if traces.suffix in SUFFIXES else traces).absolute() / "scenarios"


def result_files(options: Options, name: str | None = None, subfolder: str = "") -> list[Path]:
    """Newest first. A spool is a result that is still running, or whose process was killed."""
    matches = (_FILE_NAME.fullmatch(path.name) for path in (results_folder(options) / subfolder).glob("*.*"))
    wanted = [found for found in matches if found and (name is None or found[1] == slug(name))]
    wanted.sort(key=lambda found: found[2], reverse=True)
    return [results_folder(options) / subfolder / found[0] for found in wanted]


def slug(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:60]


class ResultFile:
    """Each run is on disk as soon as it ends. Closing turns the spool into a trace file."""

    def __init__(self, options: Options, name: str, subfolder: str = "") -> None:
        self._store = results_folder(options)
        self.path = self._store / subfolder / f"{slug(name)}-{datetime.now(UTC):%Y%m%dT%H%M%S%f}.duckdb"
        self._spool: Spool | None = None
        self._spans: list[Span] = []
        self._lock, self._is_closed = threading.Lock(), False

    def __enter__(self) -> Self:
        """Fails now, and not after paying for a run, if nothing can be written."""
        for folder in (self._store.parent, self._store, self.path.parent):
            private_folder(folder)
        self._spool = Spool(self.path.with_suffix(SPOOL_SUFFIX))
        return self

    def add(self, spans: Sequence[Span]) -> None:
        lines = b"".join(map(encode, spans))
        with self._lock:
            if self._spool and not self._is_closed:
                self._spool.append(lines)
                self._spans += spans

    def __exit__(self, *_: object) -> None:
        assert self._spool
        with self._lock:
            self._is_closed = True
        self._spool.close()
        if self._spans:
            write_spans(self.path, self._spans)
            make_private(self.path)
        self._spool.path.unlink()


def read_runs(path: Path, where: str = "true") -> list[Run]:
    if path.suffix != ".duckdb":
        return runs_in(read_mended(path))
    try:
        return runs_in(map(_span, read_rows(path, _COLUMNS, where)))
    except (ValueError, TypeError) as error:
        raise TraceFileError(f"{path} holds a damaged span: {error}") from None


def _span(row: tuple[Any, ...]) -> Span:
    """Three times as fast as `span_from_row`, and reading is most of what `check` does."""
    *head, attributes, payloads, kind, status, message, events = row
    attributes = from_json(attributes)
    if payloads:
        attributes |= from_json(payloads)
    mend_all(attributes)
    return Span(*head, attributes, kind, status, message, [] if events in (None, "[]") else from_json(events))  # type: ignore[call-arg]


def read_result(path: Path, options: Options) -> ScenarioResult:
    if not (runs := read_runs(path)):
        raise TraceFileError(f"{path} holds no runs.")
    return ScenarioResult.of(runs, path, options.prices)


def find_file(trace: str | None, options: Options) -> Path | None:
    """A path, a result's id, a recording, or a scenario's name or file for its latest result.

    None is the latest of all.
    """
    files = result_files(options)
    if trace is None:
        if not files:
            raise SpanreelError(f"No scenario has run here: {results_folder(options)} holds no results.")
        return files[0]
    if trace.endswith(SCENARIO_SUFFIXES):
        from spanreel.scenarios.files import load_checks  # slow to load

        if latest := result_files(options, name := load_checks(Path(trace)).name):
            return latest[0]
        raise SpanreelError(
            f"The scenario {name!r} has no stored runs. Run `spanreel scenario run {trace}` first."
        )
    if Path(trace).is_file():
        return Path(trace)
    by_id = [path for path in files if path.stem == trace]
    if named := by_id or result_files(options, trace):
        return named[0]
    if _DIGEST.fullmatch(trace) or Path(trace).is_absolute() or ".." in trace:
        return None
    return path if (path := recording_path(trace, options)).is_file() else None


def is_mountable(trace: str) -> bool:
    is_traces = has_traces(Path(trace)) or "://" in trace or not set(trace).isdisjoint("*?[")
    return is_traces and not trace.endswith(SCENARIO_SUFFIXES)


def find_runs(trace: str | None, options: Options) -> tuple[list[Run], Path]:
    """`trace` is what `find_file` takes, the start of a run's digest or id, or a folder, glob or lake."""
    if path := find_file(trace, options):
        if not (runs := read_runs(path)):
            raise TraceFileError(f"{path} holds no runs.")
        return runs, path
    assert trace is not None
    if _DIGEST.fullmatch(trace):
        for path in [*result_files(options), *result_files(options, subfolder="experiments")]:
            if runs := _addressed(read_runs(path, _MAY_HOLD.format(trace)), trace):
                return runs, path
        if (path := recording_path(trace, options)).is_file():
            return read_runs(path), path
    if is_mountable(trace):
        from spanreel_exporter.exporting import mounted, spans_in  # slow to load

        with mounted([trace]) as connection:
            return runs_in(map(mended, spans_in(connection))), Path(trace)
    names = [path.stem.rpartition("-")[0] for path in result_files(options)]
    raise SpanreelError(
        f"{trace!r} is no trace file, stored scenario, recording or digest.{did_you_mean(trace, names)}"
    )


_MAY_HOLD = """true QUALIFY starts_with(session_id, '{0}') OR starts_with(
    max(attributes ->> '$."spanreel.run.digest"') OVER (PARTITION BY session_id), '{0}')"""


def _addressed(runs: Iterable[Run], prefix: str) -> list[Run]:
    """Runs whose calls are equal, byte for byte, share a digest."""
    found = [run for run in runs if run.digest.startswith(prefix) or run.id.startswith(prefix)]
    if len({run.digest for run in found}) > 1:
        raise SpanreelError(f"Several runs have a digest that starts with {prefix}. Give more of it.")
    return found
