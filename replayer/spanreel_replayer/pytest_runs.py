"""A session around each marked test and its function-scoped fixtures."""

from __future__ import annotations  # older versions of pytest lack some of these types

import shlex
import sysconfig
from collections.abc import Generator, Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any

import pytest

from spanreel_exporter.tracefile import SUFFIXES
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import Halt, SpanreelError
from spanreel_replayer import ambient, verdict
from spanreel_replayer.flag_words import recording_flags
from spanreel_replayer.pytest_names import folder_beside, name_of_test
from spanreel_replayer.pytest_summary import Summary
from spanreel_replayer.read_ahead import ReadAhead
from spanreel_replayer.session import Session

SESSION = pytest.StashKey[Session]()
EXTRA_OPTIONS = pytest.StashKey[dict[str, Any]]()
"""Options that beat the marker's, for a plugin that reruns a test."""

_LIBRARIES = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))
_OWN = ("spanreel_", "spanreel.")
# Their plugins run many tests at once, and not each between its own setup and teardown.
_CONCURRENT_MARKERS = ("asyncio_cooperative", "asyncio_concurrent")


def wants_session(item: pytest.Item) -> bool:
    return "spanreel_session" in getattr(item, "fixturenames", ()) or bool(
        item.get_closest_marker("spanreel")
    )


class Runs:
    def __init__(self, kind: type[Session], summary: Summary) -> None:
        self._kind, self._summary = kind, summary
        self._waiting: pytest.Item | None = None
        self._open: Session | None = None
        self._reports: list[pytest.TestReport] = []
        """Kept whole, as a plugin that retries a test changes the outcome afterwards."""
        self._ahead: ReadAhead[pytest.Item] | None = None

    @property
    def has_session(self) -> bool:
        return self._open is not None

    def _new_session(self, item: pytest.Item) -> Session:
        names: list[str] = []
        options: dict[str, Any] = {}
        for marker in reversed(list(item.iter_markers("spanreel"))):
            if len(marker.args) > 1:
                raise SpanreelError("The spanreel marker takes a recording's name, and options as keywords.")
            names += map(str, marker.args)
            options |= marker.kwargs
        for marker in _markers(item):  # but for its place, where a recording must still be found
            options |= {name: value for name, value in marker.kwargs.items() if name != "dir"}
        options |= item.stash.get(EXTRA_OPTIONS, {})
        if (folder := options.get("dir")) and isinstance(folder, str | PathLike):
            options["dir"] = item.path.parent / Path(folder).expanduser()
        name = names[-1] if names else name_of_test(item)
        if name.endswith(SUFFIXES):
            name = str(item.path.parent / Path(name).expanduser())
        here = item.config.invocation_params.dir
        file = item.path.relative_to(here) if item.path.is_relative_to(here) else item.path
        test = "::".join([file.as_posix(), *item.nodeid.split("::", 1)[1:]])
        words = [
            "pytest",
            test,
            *recording_flags(ambient.runner.flags, "spanreel-"),
            "--spanreel-mode=record",
        ]
        command = shlex.join(words) if options.get("mode") is None else None  # a marker's mode beats the flag
        named = partial(self._kind, defaults={"dir": folder_beside(item.path)}, record_command=command)
        session = named(name, options)
        if not names and session.options.dir != folder_beside(item.path):  # other modules share that folder
            module = (
                item.path.stem if options.get("dir") else Path(item.nodeid.split("::")[0]).with_suffix("")
            )
            session = named(f"{Path(module).as_posix()}/{name}", options)
        return session

    def _replayed_by(self, item: pytest.Item) -> Path | None:
        session = self._new_session(item)
        return None if session.options.mode in ("record", "passthrough") else session.path

    def _read_ahead(self, item: pytest.Item) -> None:
        if self._ahead is None:
            self._ahead = ReadAhead(list(filter(wants_session, item.session.items)), self._replayed_by)
        self._ahead.starts(item)

    def session_for(self, item: pytest.Item) -> Session:
        __tracebackhide__ = True
        if self._open is None:
            _refuse_concurrent(item)
            self._read_ahead(item)
            session = self._new_session(item)
            session.open()
            self._waiting = None
            self._open = item.stash[SESSION] = session
            item.addfinalizer(session.stop)
        return self._open

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:  # pytest keeps every item to the end, and a session holds all its payloads
            if SESSION in item.stash:
                del item.stash[SESSION]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        if self._open:  # a retry, with no report of the last try's teardown
            self._conclude(self._open, failed=True)
        self._waiting = item if wants_session(item) else None
        yield
        if self._waiting:
            self.session_for(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> None:
        __tracebackhide__ = True
        if self._waiting and request.scope == "function":
            try:
                self.session_for(self._waiting)
            except Exception as error:  # pytest expects a fixture's failure in its cache
                fixturedef.cached_result = None, fixturedef.cache_key(request), (error, error.__traceback__)  # type: ignore[arg-type]
                raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        """What is known by now fails the test itself, and not its teardown."""
        __tracebackhide__ = True
        try:
            yield
        except (Exception, BaseExceptionGroup, pytest.fail.Exception, pytest.skip.Exception):
            if self._open and (swallowed := self._open.director.first_error()):
                raise swallowed  # noqa: B904
            raise
        if self._open and (problem := _problem_so_far(self._open)):
            raise problem

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None]:
        __tracebackhide__ = True
        if self._open:
            director = self._open.director
            director.root.attributes[attr.RUN_TEARDOWN] = director.clock.now_ns()
        yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
        failure, users_part = call.excinfo, None
        is_ours = failure and isinstance(failure.value, Halt | SpanreelError)
        # Such a message says it all. Of the traceback, only the user's own lines help.
        if failure and is_ours and (users_part := _users_part(failure.tb)):
            failure.traceback = type(failure.traceback)(users_part)
        report = yield
        if failure and is_ours and report.failed and not users_part:
            report.longrepr = _as_text(failure.value)
        self._reports.append(report)
        if call.when == "teardown":
            self._finish(item, report)
        return report

    def _finish(self, item: pytest.Item, report: pytest.TestReport) -> None:
        reports, self._reports = self._reports, []
        subtests = [each for each in reports if each.when == "call"][:-1]
        judged = [each for each in reports if not (each.skipped and each in subtests)]
        passed = any(each.when == "call" for each in judged) and all(each.passed for each in judged)
        is_excused = not (passed or any(each.failed for each in reports))
        if is_excused and self._open and (hidden := self._open.director.first_error()):
            self._summary.note_hidden(hidden)
        if self._waiting:
            self._note_unopened(item)
        elif self._open and (problem := self._conclude(self._open, failed=not passed)):
            report.outcome, report.longrepr = "failed", _as_text(problem)
        self._summary.attach(report)

    def _note_unopened(self, item: pytest.Item) -> None:
        self._waiting = None
        try:
            self._summary.note_recording(self._new_session(item).path)
        except Exception:  # the test's report has said so
            self._summary.note_recording(folder_beside(item.path) / f"{name_of_test(item)}.duckdb")

    def _conclude(self, session: Session, *, failed: bool) -> BaseException | None:
        self._open = None
        session.stop()
        try:
            problem = session.conclude(failed)
        except Exception as error:  # such as a warning made an error. Raised here, it would end pytest's run
            problem = error
        return None if failed else problem

    def pytest_sessionfinish(self) -> None:
        """After Ctrl-C."""
        if self._open:
            self._conclude(self._open, failed=True)


def _markers(item: pytest.Item) -> Iterator[pytest.Mark]:
    """The closest last. By pytest's own order, a subclass's or a parameter's would lose."""
    for node in item.listchain():
        if isinstance(node, pytest.Class):
            layers = [vars(kind).get("pytestmark", []) for kind in reversed(node.obj.__mro__)]
        else:
            layers = [getattr(getattr(node, "callspec", None), "marks", [])]
        own = [marker for marker in reversed(node.own_markers) if marker.name == "spanreel"]
        yield from sorted(own, key=partial(_layer_of, layers))


def _layer_of(layers: list[Any], marker: pytest.Mark) -> int:
    for number in reversed(range(len(layers))):
        layer = layers[number] if isinstance(layers[number], list) else [layers[number]]
        if marker in (getattr(each, "mark", each) for each in layer):
            return number
    return -1


def _refuse_concurrent(item: pytest.Item) -> None:
    if marker := next(filter(item.get_closest_marker, _CONCURRENT_MARKERS), None):
        raise SpanreelError(
            f"The spanreel marker and fixture can't cover a test that is marked {marker}.\n"
            'Fix: decorate the test with @spanreel.session("name") in their place.'
        )


def _problem_so_far(session: Session) -> BaseException | None:
    director = session.director
    teardown_ns = director.player.recording.teardown_ns if director.player else None
    return director.first_error() or verdict.omission(director, teardown_ns)


def _users_part(traceback: TracebackType | None) -> TracebackType | None:
    if traceback is None:
        return None
    frame, rest = traceback.tb_frame, _users_part(traceback.tb_next)
    if frame.f_code.co_filename.startswith(_LIBRARIES) or frame.f_globals.get("__name__", "").startswith(
        _OWN
    ):
        return rest
    return TracebackType(rest, frame, traceback.tb_lasti, traceback.tb_lineno)


def _as_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
