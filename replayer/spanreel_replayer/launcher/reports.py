"""The report of a replayed command, as data and as a file."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from spanreel_exporter.files import LOCAL_STORE, private_folder, replacing
from spanreel_exporter.recordings import recording_path
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.options import Options, load_options
from spanreel_replayer.launcher.commands import key_of
from spanreel_replayer.launcher.endings import Ending
from spanreel_replayer.report import CallResult, Drift, FiredFault, Outcome

REPORTS = LOCAL_STORE / "reports"
FORMAT_VERSION = 1
KEPT_FOR_EACH_RECORDING = 100
MAX_BYTES = 256 << 20

Verdict = Literal["passed", "diverged", "failed"]
Document = TypeVar("Document")


@dataclass
class ReplayReport:
    name: str
    """The recording, as it was asked for."""
    recording: Path
    digest: str
    run_id: str
    started_at: datetime
    duration_ms: float
    verdict: Verdict
    sandboxed: bool
    recorded_ending: Ending
    ending: Ending
    calls: list[CallResult]
    record_command: str
    """What records it again."""
    error: str | None = None
    """What stopped the run, other than a call that was not replayed: a budget, the time limit, bad usage."""
    edited_input: bool = False
    answer_changed: bool = False
    """Whether an answer that the recorded run's agents noted was not noted again. The verdict ignores it."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those that were set, and that bear on the result."""
    drift: list[Drift] = field(default_factory=list)
    faults: list[FiredFault] = field(default_factory=list)
    saved_to: Path | None = None
    """The recording that a fork made."""
    kept_at: Path | None = None
    """Where live calls are kept that went into no recording."""
    has_payloads: bool = False
    command: list[str] | None = None
    output: str | None = None
    """The end of what the command printed, if it was captured."""
    path: Path | None = None
    """Where this report is."""

    @property
    def ok(self) -> bool:
        return self.verdict == "passed"

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(call.outcome for call in self.calls)
        return {outcome: found[outcome] for outcome in get_args(Outcome)}

    @property
    def problems(self) -> list[CallResult]:
        """The first is where the run diverged."""
        return [call for call in self.calls if call.miss]

    @property
    def ended_as_recorded(self) -> bool:
        return self.recorded_ending.is_repeated_by(self.ending)

    def without_payloads(self) -> "ReplayReport":
        """Arguments and overrides may be prompts too, and a pattern may spell out what it redacts."""
        calls = [replace(call, miss=call.miss and replace(call.miss, changes="")) for call in self.calls]
        options = {name: value for name, value in self.options.items() if name != "redact"}
        if override := options.get("override"):
            options["override"] = {name: override[name] if name in _NO_PROMPT else "…" for name in override}
        drift = [replace(each, diff="") for each in self.drift]
        return replace(
            self, calls=calls, drift=drift, options=options, command=None, output=None, has_payloads=False
        )

    def to_json(self, show_payloads: bool = False) -> dict[str, Any]:
        shown = self if show_payloads else self.without_payloads()
        return document("replay", shown) | {"counts": self.counts}


_NO_PROMPT = ("model", "provider", "temperature", "top_p", "max_tokens", "max_output_tokens", "tool_choice")


def document(kind: str, report: Any) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "kind": kind, **asdict(report)}


def write(content: dict[str, Any], path: Path) -> None:
    with replacing(path) as draft:
        text = json.dumps(
            content,
            indent=2,
            default=lambda value: value.isoformat() if isinstance(value, datetime) else str(value),
        )
        draft.write_text(text + "\n", "utf-8")


def keep(content: dict[str, Any], shelf: str, started_at: datetime) -> Path | None:
    """Adds to the local store, which may be read-only, and drops the oldest."""
    with suppress(OSError):
        path = private_folder(REPORTS) / shelf / f"{started_at:%Y%m%d-%H%M%S-%f}.json"
        write(content, path)
        for old in sorted(path.parent.glob("*.json"))[:-KEPT_FOR_EACH_RECORDING]:
            old.unlink(missing_ok=True)
            old.with_suffix(".html").unlink(missing_ok=True)
        return path
    return None


def save(report: ReplayReport, show_payloads: bool = False) -> None:
    report.path = keep(report.to_json(show_payloads), key_of(report.recording), report.started_at)


def read(path: Path) -> dict[str, Any]:
    """A report of any kind, checked only for its version."""
    if not path.is_file():
        raise SpanreelError(f"There is no report at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise SpanreelError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for a report.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise SpanreelError(f"{path} is not a report: it is not JSON ({error}).") from None
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise SpanreelError(f"{path} is not a report: it has no format_version.")
    if (version := content["format_version"]) > FORMAT_VERSION:
        raise SpanreelError(f"{path} has report format {version}, which needs a newer Spanreel.")
    return content


def parse(path: Path, kind: str, shape: type[Document]) -> Document:
    from pydantic import TypeAdapter, ValidationError

    content = read(path)
    if content.get("kind") != kind:
        raise SpanreelError(f"{path} is a {content.get('kind')} report, not a {kind} report.")
    try:
        return TypeAdapter(shape).validate_python(content | {"path": path})
    except ValidationError as error:
        first = error.errors()[0]
        raise SpanreelError(
            f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None


def load(path: Path) -> ReplayReport:
    return parse(path, "replay", ReplayReport)


def saved_paths(recording: Path | None = None) -> list[Path]:
    """Newest first. Without a recording, those of every recording."""
    shelf = key_of(recording) if recording else "[0-9a-f]" * 16
    return sorted(REPORTS.glob(f"{shelf}/*.json"), key=lambda path: path.name, reverse=True)


def history(recording: Path | None = None) -> Iterator[ReplayReport]:
    """Newest first, without those that can't be read."""
    for path in saved_paths(recording):
        with suppress(SpanreelError, OSError):
            yield load(path)


def locate(reference: str | None, options: Options | None = None) -> Path:
    """A file, NAME for a recording's latest report, or NAME~1 for the one before. None is the latest."""
    if reference and reference.lower().endswith(".json"):
        return Path(reference).expanduser()
    name, mark, back = (reference or "").rpartition("~")
    name, age = (name, int(back)) if mark and back.isdecimal() else (reference or "", 0)
    paths = saved_paths(recording_path(name, options or load_options()) if name else None)
    if age < len(paths):
        return paths[age]
    if reference and Path(reference).is_file() and not reference.endswith((".duckdb", ".jsonl")):
        return Path(reference)
    held = f"only {len(paths)}" if paths else "no"
    raise SpanreelError(
        f"There {'is' if len(paths) < 2 else 'are'} {held} report{'s' * (len(paths) > 1)}"
        f"{f' of {name!r}' if name else ''} here. `spanreel replay` writes one."
    )
