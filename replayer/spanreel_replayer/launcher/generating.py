"""Writes a pytest file, and a CI workflow, for a recording."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from spanreel_exporter.files import replacing
from spanreel_exporter.recordings import digest_of, find_recording, name_of
from spanreel_exporter.tracefile import read_mended
from spanreel_instrumentation.errors import SpanreelError, TraceFileError
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.span import CALL_CATEGORIES, Span
from spanreel_replayer.budget import LIMITS
from spanreel_replayer.launcher import reports
from spanreel_replayer.launcher.commands import LASTING_OPTIONS, Command, command_for, remember, remembered
from spanreel_replayer.launcher.endings import answers_in, ending_of
from spanreel_replayer.launcher.reports import ReplayReport
from spanreel_replayer.launcher.runs import UNKNOWN_COMMAND, options_set

_LIVE_OPTIONS = {"live", "fork_at_step", "fork_at_tool", "fork_name", "override"}
_WIDTH = 88
_LONGEST_NAME = 40
_TEST = '''\
"""{purpose}

Written by `spanreel generate-test`.
"""

{imports}

from spanreel.testing import {check}

HERE = Path(__file__).resolve().parent


def {function}() -> None:
    {check}(
{arguments}    )
'''
_WORKFLOW = """\
name: Replay
on: [push, pull_request]
permissions:
  contents: read
jobs:
  replay:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    env:
      SPANREEL_MODE: replay
      TEST_FILE: {test}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "{python}"
      # Spanreel has to be among the dependencies that this installs.
      - run: python -m pip install pytest {dependencies}
      - run: python -m pytest "$TEST_FILE"
"""


class _Code(str):
    """Goes into the test as it is."""


@dataclass
class GeneratedTest:
    path: Path
    recording: Path
    """The copy."""


def generate_test(
    name: str,
    arguments: Sequence[str] = (),
    flags: Mapping[str, Any] | None = None,
    *,
    output: Path | None = None,
    diagnostic: bool = False,
    force: bool = False,
) -> GeneratedTest:
    """`output` is a file or a folder. `diagnostic` pins the failure in the recording's latest report."""
    flags = flags or {}
    source = find_recording(name, options := load_options(flags=flags))
    command = command_for(source, arguments, flags, f"spanreel generate-test {shlex.quote(name)}")
    spans = read_mended(source)
    if not any(span.category in CALL_CATEGORIES for span in spans):
        raise SpanreelError(f"{source} holds no call, so a test of it would check nothing.")
    latest = _latest_plain_replay(source)
    if diagnostic and (latest is None or latest.ok):
        raise SpanreelError(f"--diagnostic pins a failure, and the latest plain replay of {name!r} had none.")
    if diagnostic and latest and latest.record_command.endswith(UNKNOWN_COMMAND) and not arguments:
        raise SpanreelError("The replay that failed did not run the remembered command. Give it after --.")
    word = _identifier(plain_name := name_of(source, options))
    function = f"test_{word}{'_diagnostic' * diagnostic}"
    path = output if output and output.suffix == ".py" else (output or Path("tests")) / f"{function}.py"
    stem = plain_name if plain_name.replace("-", "_") == word else word
    copy = path.parent / "recordings" / path.stem / f"{stem}{source.suffix}"
    # The test needs what the replay that it repeats was given, such as --volatile.
    repeated = latest.options if latest and latest.ok != diagnostic else {}
    chosen = _test_options(command.flags | repeated, flags)
    given: dict[str, Any] = {
        "recording": _beside(copy, path),
        "command": _portable(command, path),
        "folder": _beside(command.folder, path),
        **({"options": chosen} if chosen else {}),
    }
    if diagnostic and latest:
        given["shape"] = shape_of(latest)
    elif (ending := ending_of(spans)).failed:
        must = f"It has to end with {ending}, as recorded."
        given[f"# {must if ending.is_comparable else 'The run failed, and any ending is accepted.'}"] = ""
        given["# Once that is fixed, make this True."] = ""
        given["fixed"] = False
    elif answers_in(spans) and not (latest.answer_changed if latest and latest.ok else "volatile" in chosen):
        given["same_answer"] = True
    text = _source(function, given, diagnostic)
    losses = []
    if not force and path.exists() and path.read_text("utf-8", "replace") != text:
        losses.append(f"{path} exists and differs.")
    if not force and _is_later(copy, spans):
        losses.append(f"{copy} was recorded later than {source}.")
    if losses:
        raise SpanreelError(f"{' '.join(losses)} Replace it with --force, or choose another with -o.")
    if copy.resolve() != source.resolve():
        with replacing(copy) as draft:
            shutil.copyfile(source, draft)
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")
    if remembered(source) is None:
        remember(source, command)
    return GeneratedTest(path, copy)


def _is_later(copy: Path, spans: list[Span]) -> bool:
    """A test that fails says to record its copy again."""
    with suppress(TraceFileError):
        latest_ns = max(span.start_ns for span in spans)
        return any(span.start_ns > latest_ns for span in read_mended(copy))
    return False


def run_test(path: Path) -> tuple[int, str]:
    """pytest's exit status and output."""
    arguments = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", path.name]
    done = subprocess.run(
        arguments,
        cwd=path.parent,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return done.returncode, done.stdout


def workflow(test: Path) -> str:
    """For GitHub Actions. It needs no secret."""
    return _WORKFLOW.format(
        test=json.dumps(
            Path(os.path.relpath(test)).as_posix().replace("${{", "${{ '${{' }}"), ensure_ascii=False
        ),
        python="{}.{}".format(*sys.version_info),
        dependencies="-r requirements.txt" if Path("requirements.txt").exists() else ".",
    )


def shape_of(report: ReplayReport) -> dict[str, Any]:
    """What makes two failures the same one. It holds no payload."""
    shape = {
        "verdict": report.verdict,
        "ending": str(replace(report.ending, crash=None, other_errors=[])),
        "counts": {outcome: count for outcome, count in report.counts.items() if count},
    }
    for call in report.problems[:1]:
        assert call.miss
        first = {"step": call.step, "call": call.name, "reason": call.miss.reason, "field": call.miss.path}
        return shape | {name: value for name, value in first.items() if value is not None}
    return shape


def _latest_plain_replay(recording: Path) -> ReplayReport | None:
    digest = digest_of(recording)
    for report in reports.history(recording):
        is_experiment = report.edited_input or report.options.keys() & {*_LIVE_OPTIONS, "faults"}
        if report.digest == digest and not (is_experiment or report.counts["live"]):
            return report
    return None


def _test_options(earlier: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """With those from pyproject.toml, which the test can't count on finding from another folder."""
    chosen = options_set(load_options(flags={**earlier, **flags}))
    if refused := flags.keys() & _LIVE_OPTIONS:
        raise SpanreelError(f"A generated test runs offline, so it can't take {', '.join(sorted(refused))}.")
    return {name: value for name, value in chosen.items() if name in (*LASTING_OPTIONS, *LIMITS, *flags)}


def _identifier(name: str) -> str:
    """Any name but a plain one gets a hash, so that two names never share a test."""
    if re.fullmatch(r"[a-z0-9]+([-_][a-z0-9]+)*", name) and len(name) <= _LONGEST_NAME:
        return name.replace("-", "_")
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    start = re.sub(r"[^a-z0-9]+", "_", letters)[:_LONGEST_NAME].strip("_") or "recording"
    return f"{start}_{hashlib.sha256(os.fsencode(name)).hexdigest()[:6]}"


def _beside(target: Path, test: Path) -> _Code:
    parts = Path(os.path.relpath(target.resolve(), test.resolve().parent)).parts
    ups = parts.count("..")
    start = "HERE" + ("" if not ups else ".parent" if ups == 1 else f".parents[{ups - 1}]")
    if not (rest := list(parts[ups:])):
        return _Code(start)
    short = f"{start} / {_literal('/'.join(rest))}"
    return _Code(short if len(short) < _WIDTH - 20 else f"{start}.joinpath({_literal(rest, 8)[1:-1]})")


def _portable(command: Command, test: Path) -> list[str]:
    """Names neither this machine's Python nor the checkout's place."""
    flags = (f"{flag}={value}" for flag, value in pairwise(command.arguments) if flag.startswith("-"))
    if any(Redactor().text(word) != word for word in (*command.arguments, *flags)):
        raise SpanreelError(
            "The command holds a secret, which must not go into a test. Give another after --."
        )
    words = []
    for word in command.arguments:
        flag = word[: word.find("=") + 1] if word.startswith("-") else ""
        path = Path(word.removeprefix(flag))
        is_inside = path.is_absolute() and path.is_relative_to(command.folder)
        words.append(f"{flag}./{path.relative_to(command.folder).as_posix()}" if is_inside else word)
    if re.fullmatch(r"python[\d.]*(\.exe)?", Path(words[0]).name):
        words[0] = _Code("sys.executable")
    return words


def _source(function: str, given: Mapping[str, Any], diagnostic: bool) -> str:
    lines = [
        name if name.startswith("#") else f"{name}={_literal(value, 8)}," for name, value in given.items()
    ]
    return _TEST.format(
        purpose="Passes for as long as a replay fails in one known way."
        if diagnostic
        else "Replays a run offline.",
        imports="import sys\n" * isinstance(given["command"][0], _Code) + "from pathlib import Path",
        check="assert_fails_like" if diagnostic else "assert_replays",
        function=function,
        arguments="".join(f"        {line}\n" for line in lines),
    )


def _literal(value: Any, indent: int = 0) -> str:
    """Python source, laid out as formatters leave it at any line length."""
    margin = "\n" + " " * indent
    if isinstance(value, dict | list) and value:
        pairs = value.items() if isinstance(value, dict) else ((None, item) for item in value)
        items = [
            ("" if key is None else f"{_literal(key)}: ") + _literal(item, indent + 4) for key, item in pairs
        ]
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        return (
            opening
            + "".join(f"{margin}    {item},{_long(item, indent)}" for item in items)
            + margin
            + closing
        )
    if isinstance(value, _Code) or not isinstance(value, str):
        return str(value)
    quote = "'" if value.count('"') > value.count("'") else '"'
    escaped = "".join("\\" + letter if letter == quote else repr(letter)[1:-1] for letter in value)
    return quote + escaped + quote


def _long(item: str, indent: int) -> str:
    return "  # noqa: E501" if "\n" not in item and indent + len(item) + 5 > _WIDTH else ""
