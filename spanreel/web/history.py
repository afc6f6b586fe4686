"""A run's place in the local store: its recording, its command, its replays and the step to take next."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from spanreel.web.explorer import Waterfall
from spanreel.web.rendering import run_url
from spanreel.web.snapshot import NotFound, Snapshot
from spanreel_exporter.recordings import name_of, recording_path
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.span import sum_digests
from spanreel_replayer.launcher import reports
from spanreel_replayer.launcher.commands import Command, remembered
from spanreel_replayer.launcher.reports import ReplayReport
from spanreel_replayer.launcher.runs import options_set
from spanreel_replayer.recording import Recording


@dataclass
class Stored:
    run: Waterfall
    file: Path
    recording: Path | None
    """The file, unless it is a store of many runs."""

    @classmethod
    def of(cls, snapshot: Snapshot, run_id: str) -> "Stored":
        run, (file, runs) = snapshot.waterfall(run_id), snapshot.file_of(run_id)
        is_recording = file.suffix in (".duckdb", ".jsonl") and runs == 1
        is_recording &= not file.resolve().is_relative_to(load_options().traces.resolve())
        if is_recording and not remembered(file):  # it may be a copy, such as a generated test's
            copies = (path for path in snapshot.files_with_copies if remembered(path))
            file = next((path for path in copies if _is_recording_of(path, run_id)), file)
        return cls(run, file, file if is_recording else None)

    @property
    def url(self) -> str:
        return run_url(self.run.run_id)

    @cached_property
    def name(self) -> str:
        """What the commands take."""
        options = load_options()
        with suppress(SpanreelError):
            if recording_path(name := name_of(self.file, options), options).absolute() == self.file:
                return name
        return _from_here(self.file)

    @property
    def store(self) -> str:
        """Files in the configured store come and go, so that is named in their place."""
        traces = load_options().traces.absolute()
        return _from_here(traces if self.file.is_relative_to(traces) else self.file)

    @cached_property
    def command(self) -> Command | None:
        return remembered(self.recording) if self.recording else None

    def runnable(self) -> str:
        """The name, for a run whose command is remembered. No request and no trace can supply a command."""
        if self.command is None:
            raise SpanreelError("No command is remembered for this run, so there is nothing to start.")
        return self.name

    @cached_property
    def replays(self) -> list[ReplayReport]:
        """Newest first, with those of earlier takes of the recording."""
        return list(filter(is_plain, reports.history(self.recording))) if self.recording else []

    @cached_property
    def latest(self) -> ReplayReport | None:
        own = (each for each in reports.history(self.recording) if each.digest == self.run.digest)
        return next(filter(is_plain, own), None) if self.recording else None

    def replay(self, id: str) -> ReplayReport:
        for report in self.replays:
            if report.path and report.path.stem == id:
                return report
        raise NotFound("There is no such replay. The store keeps the latest of each recording.")


def _is_recording_of(path: Path, run_id: str) -> bool:
    session = Recording(path).session
    return session is not None and session.run_id == run_id


def _from_here(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def is_plain(report: ReplayReport) -> bool:
    """As opposed to an experiment. The project's own faults are in every replay."""
    faults = report.options.get("faults")
    is_offline = report.options.keys().isdisjoint({"live", "fork_at_step", "fork_at_tool"})
    return is_offline and (not faults or faults == options_set(load_options()).get("faults"))


def replay_url(run_id: str, report: ReplayReport) -> str:
    return f"{run_url(run_id)}/replays/{report.path.stem if report.path else ''}"


def latest_replays(snapshot: Snapshot) -> dict[str, ReplayReport]:
    """For each run that has been replayed as it now is. The newest comes first."""
    shelves = groupby(sorted(reports.saved_paths(), reverse=True), key=lambda path: path.parent)
    latest = [report for _, paths in shelves if (report := next(_plain_reports(paths), None))]
    if not latest:
        return {}
    by_file = {report.recording.resolve(): report for report in latest}
    files = [str(path.absolute()) for path in snapshot.mounted.files if path.resolve() in by_file]
    found = snapshot.query(
        """SELECT run_id, min(file) FILTER (list_contains($1, file)), list(digest) FILTER (digest IS NOT NULL)
        FROM spans WHERE run_id IN (SELECT run_id FROM spans WHERE list_contains($1, file))
        GROUP BY run_id""",
        [files or [""]],
    )
    current = [
        (run_id, report)
        for run_id, file, digests in found
        if (report := by_file[Path(file).resolve()]).digest == sum_digests(digests or [])
    ]
    return dict(sorted(current, key=lambda pair: pair[1].started_at, reverse=True))


def _plain_reports(paths: Iterator[Path]) -> Iterator[ReplayReport]:
    for path in paths:
        with suppress(SpanreelError, OSError):
            if is_plain(report := reports.load(path)):
                yield report
