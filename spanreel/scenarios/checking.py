"""Holds runs against expectations, whether they are live, stored, or a test's own session."""

import json
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanreel.jsontext import parsed
from spanreel.scenarios import judge
from spanreel.scenarios.expectations import Base, LlmJudge, Sql
from spanreel.scenarios.expectations.responses import LatencyUnder, ResponseNotContains
from spanreel.scenarios.expectations.tools import AboutTool, json_type
from spanreel.scenarios.model import Checks, Model, Scenario
from spanreel.scenarios.results import RunResult
from spanreel.scenarios.runs import COMPLETED, Evaluation, Run, Turn
from spanreel.scenarios.unreadable import unread_replies, why_unreadable
from spanreel_instrumentation import timing
from spanreel_instrumentation.errors import SpanreelError, SpanreelWarning
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.redaction import Redactor
from spanreel_replayer.phrases import UNTIMED

if TYPE_CHECKING:
    from spanreel_replayer.session import Session

AskJudge = Callable[[Model, str, str, Run], str]
"""From the model, the question, the question's key and the judged run, to the judge's reply."""


def all_expectations(checks: Checks) -> Iterator[Base]:
    for step in checks.steps if isinstance(checks, Scenario) else ():
        yield from step.expectations
    yield from checks.expectations


def reads_payloads(checks: Checks) -> bool:
    return any(each.type not in ("latency_under", "sql") for each in all_expectations(checks))


class Checker:
    def __init__(self, checks: Checks, options: Options, ask: AskJudge, runs: Sequence[Run] = ()) -> None:
        """Giving the `runs` ahead lets SQL load them all at once."""
        self.checks, self.ask, self._options = checks, ask, options
        self.redactor = Redactor(options.redact, options.redact_keys)
        # Stored text has placeholders. Those of values that the scenario itself holds can be undone.
        self.redactor.json_text(json.dumps(checks.as_data()))
        steps = checks.steps if isinstance(checks, Scenario) else []
        self._of_steps = [self._labelled(step.expectations) for step in steps]
        self._of_whole = self._labelled(checks.expectations)
        self._reads_payloads = reads_payloads(checks)
        has_own_tools = not isinstance(checks, Scenario) or bool(checks.agent.entrypoint)
        self._naming_tools = [each for each in all_expectations(checks) if has_own_tools and each.tools]
        self._queries = [each.query for each in all_expectations(checks) if isinstance(each, Sql)]
        self._shared = _Database(runs, self._queries, options) if runs and self._queries else None

    def _labelled(self, expectations: list[Base]) -> list[tuple[Base, str]]:
        return [(expectation, self.redactor.text(expectation.expects)) for expectation in expectations]

    def try_queries(self) -> None:
        """Finds a mistake in SQL before any run is paid for."""
        if self._queries:
            with _Database([], self._queries, self._options) as database:
                for query in self._queries:
                    database.first_row(query, "")

    def check(self, run: Run) -> RunResult:
        """A step that the run never finished is not evaluated."""
        if self._reads_payloads and (reason := why_unreadable(run)):
            raise SpanreelError(reason)
        if self.redactor.originals:
            run = Run(run.spans, {**self.redactor.originals, **run.originals})
        self._warn_of_typos(run)
        self._mind_unread_replies(run)
        helpers, error = _Helpers(self, run, self._shared), run.error
        groups: list[tuple[int | None, Turn, list[tuple[Base, str]]]] = [
            (index, turn, expectations)
            for index, (turn, expectations) in enumerate(zip(run.turns, self._of_steps, strict=False))
            if turn.finished
        ]
        if self._of_whole and not (error and run.role):
            groups.append((None, run.whole, self._of_whole))
        evaluations = []
        try:
            for step, turn, expectations in groups:
                for position, (expectation, expects) in enumerate(expectations):
                    _mind_a_missing_response(expectation, turn)
                    _mind_untimed_calls(expectation, turn)
                    _mind_scrubbed_types(expectation, turn, self.redactor.keys)
                    problem = expectation.problem(turn, helpers)
                    explanation = self.redactor.text(problem) if problem else helpers.remark or "as expected"
                    evaluations.append(
                        Evaluation(expectation.type, not problem, explanation, expects, step, position)
                    )
                    helpers.remark = ""
        finally:
            if helpers.database and helpers.database is not self._shared:
                helpers.database.close()
        evaluations.append(Evaluation(COMPLETED, not error, error or "as expected", COMPLETED))
        return RunResult(run, evaluations)

    def _warn_of_typos(self, run: Run) -> None:
        """An agent's own tools are known only from a run. One that has any will do."""
        if self._naming_tools and (known := run.known_tools):
            expectations, self._naming_tools = self._naming_tools, []
            for expectation in expectations:
                for text in expectation.misspelled_tools(known):
                    warnings.warn(f"{expectation.type}: {text}", SpanreelWarning, stacklevel=4)

    def _mind_unread_replies(self, run: Run) -> None:
        """`tool_not_called` and `response_not_contains` would pass on what they can't see."""
        if not (self._reads_payloads and run.unread_urls):
            return
        asks_of_tools = any(isinstance(each, AboutTool) for each in all_expectations(self.checks))
        if asks_of_tools or not run.has_noted_answer:
            doubt = f"{unread_replies(run)}, so the expectations leave that out."
            warnings.warn(doubt, SpanreelWarning, stacklevel=4)

    def database_for(self, run: Run) -> "_Database":
        return _Database([run], self._queries, self._options)


def _mind_a_missing_response(expectation: Base, turn: Turn) -> None:
    """A structured answer often comes as the arguments of a tool that never runs."""
    if not isinstance(expectation, ResponseNotContains):
        return
    if not turn.response:
        source = f"the call of {turn.own_calls[-1].name}" if turn.own_calls else "an earlier reply"
        doubt = "can't fail here, as the response is empty. "
        doubt += f"If {source} holds the answer, note it on spanreel.agent()."
    elif "REDACTED-" in turn.response:
        doubt = "can't see the values that were scrubbed from the response."
    else:
        return
    warnings.warn(f"response_not_contains {doubt}", SpanreelWarning, stacklevel=4)


def _mind_untimed_calls(expectation: Base, turn: Turn) -> None:
    if isinstance(expectation, LatencyUnder) and turn.has_untimed_calls:
        warnings.warn(f"latency_under {UNTIMED}", SpanreelWarning, stacklevel=4)


def _mind_scrubbed_types(expectation: Base, turn: Turn, keys: frozenset[str]) -> None:
    """A number and its text get the same placeholder."""
    if not isinstance(expectation, AboutTool):
        return
    for name, call in product(expectation.typed_arguments, expectation.calls(turn)):
        value = call.arguments.get(name) if isinstance(call.arguments, dict) else None
        is_restored_number = name.lower() in keys and json_type(parsed(value)) == "number"
        if is_restored_number or str(value).startswith("REDACTED-field-"):
            doubt = f"can't tell whether {name!r} was a number or a text, as redact_keys names it."
            warnings.warn(f"{expectation.type} {doubt}", SpanreelWarning, stacklevel=4)


@dataclass
class _Helpers:
    checker: Checker
    run: Run
    database: "_Database | None"
    remark: str = ""
    """A judge's reason, which is worth keeping for a pass too."""

    def first_row(self, query: str) -> tuple[Any, ...] | None:
        self.database = self.database or self.checker.database_for(self.run)
        return self.database.first_row(query, self.run.id)

    def verdict(self, expectation: LlmJudge, turn: Turn) -> tuple[bool, str]:
        model, asked = judge.judge_model(self.checker.checks, expectation), judge.question(expectation, turn)
        self.checker.redactor.learn_secrets(self.run.originals)
        scrub = self.checker.redactor.text
        reply = self.checker.ask(model, asked, judge.question_key(model, scrub(asked)), self.run)
        passed, reason = judge.read_verdict(reply, expectation.threshold)
        self.remark = scrub(reason)
        return passed, reason


class _Database:
    """The usual views, showing one run at a time. A query can only read them."""

    def __init__(self, runs: Sequence[Run], queries: Sequence[str], options: Options) -> None:
        from spanreel_analytics.rows import sql_file
        from spanreel_analytics.traces import connect_spans

        spans = [span for run in runs for span in run.spans]
        priced = any("usd" in query.lower() for query in queries)
        self._connection, self._lock = connect_spans(spans, options.prices, priced=priced), threading.Lock()
        self._connection.execute(
            f"""CREATE OR REPLACE VIEW spans AS FROM (\n{sql_file("views/spans")}\n)
            WHERE run_id = getvariable('run'); SET enable_external_access = false"""
        )

    def first_row(self, query: str, run_id: str) -> tuple[Any, ...] | None:
        import duckdb

        from spanreel_analytics.selects import is_one_select
        from spanreel_exporter.schema import quote

        try:
            with self._lock:
                if not is_one_select(self._connection, query):
                    raise SpanreelError(f"An sql expectation takes one SELECT, not: {query}")
                self._connection.execute(f"SET VARIABLE run = {quote(run_id)}")
                return self._connection.execute(query).fetchone()
        except duckdb.Error as error:
            raise SpanreelError(f"The sql expectation `{query.strip()}` can't run. {error}") from None

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "_Database":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def expect(
    run: "Session", /, *expectations: Any, judge: Mapping[str, Any] | None = None, **short: Any
) -> None:
    """Asserts what a session has done so far. Expectations are written as in a scenario file:

    `expect(run, {"type": "tool_called", "tool": "count_items"}, response_contains=["17"])`
    """
    from spanreel.scenarios.files import checks_of

    __tracebackhide__ = True
    listed = [
        each for given in expectations for each in (given if isinstance(given, list | tuple) else [given])
    ]
    listed += [{kind: value} for kind, value in short.items()]
    if not listed:
        raise SpanreelError("expect() was given no expectation.")
    checks, director = checks_of({"expectations": listed, "judge": judge}), run.director
    spans = [span for span in run.spans if span.category != "session"]
    if not spans:
        raise AssertionError(f"The session {run.name!r} has made no call, so there is nothing to check.")
    checker = Checker(checks, run.options, lambda model, asked, key, _: _ask_beside(run, model, asked, key))
    evaluations = checker.check(Run(spans, director.settings.redactor.originals)).evaluations[:-1]
    director.root.events += [evaluation.event(timing.now_ns()) for evaluation in evaluations]
    if failures := [f"{each.expects}: {each.explanation}" for each in evaluations if not each.passed]:
        raise AssertionError(
            "\n  ".join([f"{len(failures)} of {len(evaluations)} expectations failed:", *failures])
        )


def _ask_beside(run: "Session", model: Model, asked: str, key: str) -> str:
    """The judge has a recording of its own beside the session's, in the same mode."""
    from spanreel.scenarios.client import ModelClient
    from spanreel_replayer.hosted import WithoutWhatIfs
    from spanreel_replayer.ledger import Ledger
    from spanreel_replayer.volatile import Volatile

    def path_for(key: str) -> Path:
        return run.director.path.with_name(f"{run.path.stem}.judge-{key[:8]}{run.path.suffix}")

    client, path = ModelClient(model), path_for(key)
    if run.options.volatile and not path.exists():  # the question may be another in each run
        lasting, _ = Volatile(run.options.volatile, Ledger()).split(
            run.director.settings.redactor.text(asked)
        )
        path = path_for(judge.question_key(model, lasting))
    shared = {name: getattr(run.options, name) for name in ("mode", "redact", "redact_keys", "volatile")}
    with WithoutWhatIfs(path, shared | {"providers": client.providers}):
        return client.complete(judge.prompt_for(asked)).text or ""
