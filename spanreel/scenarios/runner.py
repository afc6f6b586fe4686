"""Runs a scenario's agent, judges each run, and stores both."""

import re
import threading
import warnings
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from spanreel.scenarios import judge, runs
from spanreel.scenarios.agents import BuiltInLoop, Entrypoint
from spanreel.scenarios.checking import Checker, all_expectations
from spanreel.scenarios.client import REFUSALS, ModelClient, ProviderError
from spanreel.scenarios.expectations import LlmJudge
from spanreel.scenarios.mocks import idle_mocks, with_changes_mocked
from spanreel.scenarios.model import Model, Scenario
from spanreel.scenarios.results import RunResult, ScenarioResult
from spanreel.scenarios.runs import Run
from spanreel.scenarios.source import Source, command_folder
from spanreel.scenarios.stage import Account, MadeUp, Script, Stage, Stopped
from spanreel.scenarios.store import ResultFile
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.errors import ReplayMismatch, SpanreelError, SpanreelWarning
from spanreel_instrumentation.groups import agent, step
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.span import run_digest
from spanreel_instrumentation.tracing import current_scope
from spanreel_replayer.failures import is_account_problem
from spanreel_replayer.hosted import WithoutWhatIfs

_POLL_S = 0.2
_SAMPLING = ("temperature", "top_p", "max_tokens", "seed")
_OTHER_LOOP = re.compile("to a different (event )?loop")


@dataclass
class Trial:
    """One run to make. With a `base` recording, its first `fork_step` steps are replayed."""

    source: Source
    base: Path | None = None
    fork_step: int = 0
    changes: Mapping[tuple[str, int], MadeUp] = field(default_factory=dict)
    originals: Mapping[str, str] = field(default_factory=dict, repr=False)
    """What is known to be behind the placeholders in `base`."""


@dataclass
class Settings:
    options: Options
    account: Account
    concurrency: int = 1
    on_run: Callable[[], None] = lambda: None
    on_plan: Callable[[int], None] = lambda count: None
    """Is told how many runs are about to be made, where that is known."""


class _JudgesStage(WithoutWhatIfs, Stage):
    pass


def ask_judge(model: Model, asked: str, key: str, run: Run, account: Account, file: ResultFile) -> str:
    """In a session of its own, so that it adds nothing to the run's calls, cost or time."""
    client = ModelClient(model)
    stage = _JudgesStage("judge", Script(account), {"providers": client.providers})
    stage.open()
    stage.director.settings.redactor.learn_secrets(run.originals)
    stage.director.root.attributes |= {runs.ROLE: "judge", runs.JUDGED_RUN: run.id, runs.QUESTION: key}
    try:
        return client.complete(judge.prompt_for(asked)).text or ""
    except ProviderError as error:
        raise SpanreelError(
            f"The judge {model.model} at {client.base_url} gave no verdict. {error}"
        ) from None
    finally:
        stage.finish()
        file.add(stage.spans)


def _last_text(stage: Stage) -> str:
    step = current_scope.get()
    assert step
    calls = [span for span in stage.spans if span.category == "llm" and span.start_ns >= step.start_ns]
    return Run(calls, stage.director.settings.redactor.originals).whole.response if calls else ""


def _has_crossed_loops(error: BaseException | None) -> bool:
    """That would count against the agent's pass rate, though the agent did nothing wrong."""
    causes = (error, error and error.__cause__)
    return any(isinstance(each, RuntimeError) and _OTHER_LOOP.search(str(each)) for each in causes)


class Runner:
    def __init__(self, source: Source, settings: Settings, role: str = "run") -> None:
        """Whatever would fail every run is an error here."""
        self.source, self.settings, self.account, self._role = source, settings, settings.account, role
        self.file = ResultFile(settings.options, source.scenario.name, "" if role == "run" else "experiments")
        self.marks: dict[str, Any] = {}
        self.judge_calls = Counter[str]()
        self._checkers: dict[str, Checker] = {}
        Stage("", Script(self.account), {})  # refuses options that no run can work with
        given = source.scenario.agent
        folder = (command_folder() / source.path).parent if source.path else None
        self._agent = Entrypoint(given.entrypoint, folder) if given.entrypoint else BuiltInLoop(given)
        self._mocked = [tool.name for tool in given.tools if tool.mocks and given.entrypoint]
        self._warned: set[str] = set()
        self._checker(source).try_queries()
        judges = [each for each in all_expectations(source.scenario) if isinstance(each, LlmJudge)]
        if isinstance(self._agent, Entrypoint):
            self._warn_of_ignored(self._agent, has_judge=bool(judges))
        clients = [self._agent.client] if isinstance(self._agent, BuiltInLoop) else []
        self._providers = (clients[0].providers if clients else {}) | settings.options.providers
        clients += [ModelClient(judge.judge_model(source.scenario, each)) for each in judges]
        for client in {(each.base_url, each.model.model): each for each in clients}.values():
            client.check()

    def _warn_of_ignored(self, entrypoint: Entrypoint, has_judge: bool) -> None:
        """Before any call: a flag that names a local model must not leave the paid one at work unseen."""
        given = self.source.scenario.agent
        flags = (
            [] if has_judge else [name for name in ("model", "base_url") if self.source.overrides.get(name)]
        )
        sampling = [name for name in _SAMPLING if getattr(given, name) is not None]
        if ignored := entrypoint.ignored([*flags, *sampling]):
            message = f"The entrypoint makes its own calls, and is not given {', '.join(ignored)}."
            warnings.warn(message, SpanreelWarning, stacklevel=1)

    def run_many(self, count: int, min_pass_rate: float | None = None) -> ScenarioResult:
        scenario, options = self.source.scenario, self.settings.options
        least = scenario.min_pass_rate if min_pass_rate is None else min_pass_rate
        self.marks = {runs.RUNS_ASKED: count, runs.MIN_PASS_RATE: float(least)}
        self.settings.on_plan(count)
        with self.file:
            finished = [result for result in self.run_all([Trial(self.source)] * count) if result]
        result = ScenarioResult(scenario.name, finished, model=scenario.agent.model, prices=options.prices)
        if finished:
            result = ScenarioResult.of([each.run for each in finished], self.file.path, options.prices)
        result.stopped, result.min_pass_rate = self.account.stopped, least
        result.judge_calls = dict(self.judge_calls)
        return result

    def run_all(self, trials: Sequence[Trial]) -> list[RunResult | None]:
        """None for each run that was not finished because all had to stop. `account` tells why."""
        results: list[RunResult | None] = [None] * len(trials)
        waiting = deque(enumerate(trials))

        def work() -> None:
            try:
                while not self.account.stopped:
                    try:
                        index, trial = waiting.popleft()
                    except IndexError:
                        return
                    with suppress(Stopped):
                        results[index] = self._run(trial)
                        self.settings.on_run()
            except BaseException as error:
                self.account.stop(error)

        if (count := min(self.settings.concurrency, len(trials))) <= 1:
            work()
            return results
        # Daemons, so that Ctrl-C need not wait for a slow model.
        workers = [threading.Thread(target=work, name="scenario-run", daemon=True) for _ in range(count)]
        try:
            for worker in workers:
                worker.start()
            for worker in workers:
                while worker.is_alive():
                    worker.join(_POLL_S)
        except KeyboardInterrupt as interrupt:
            self.account.stop(interrupt)
        return results[:]

    def _checker(self, source: Source) -> Checker:
        if source.text not in self._checkers:
            self._checkers[source.text] = Checker(source.scenario, self.settings.options, self._ask)
        return self._checkers[source.text]

    def _ask(self, model: Model, asked: str, key: str, run: Run) -> str:
        self.judge_calls["made"] += 1
        return ask_judge(model, asked, key, run, self.account, self.file)

    def _run(self, trial: Trial) -> RunResult:
        run, error = self._perform(trial)
        if isinstance(error, ReplayMismatch) and trial.base:
            # The agent asks something else each time, such as the time of day, so nothing can be reused.
            return self._run(Trial(trial.source, changes=trial.changes))
        try:
            if isinstance(error, Stopped | KeyboardInterrupt):
                raise error
            self._refuse_hopeless(run)
            if self.settings.concurrency > 1 and _has_crossed_loops(error):
                raise SpanreelError(
                    "The entrypoint runs an event loop of its own, as run_sync does, and concurrent runs "
                    "share its client. Make it an async def, or leave out --concurrency."
                )
            for doubt in set(idle_mocks(run, self._mocked)) - self._warned if self._mocked else ():
                self._warned.add(doubt)
                warnings.warn(doubt, SpanreelWarning, stacklevel=1)
            result = self._checker(trial.source).check(run)
            for evaluation in result.evaluations:
                span = run.root if evaluation.step is None else run.step_spans[evaluation.step]
                span.events.append(evaluation.event(span.end_ns))
            return result
        except BaseException as stop:
            run.root.attributes[runs.STOPPED] = str(stop) or "Interrupted."
            raise
        finally:
            if self.account.was_answered or runs.STOPPED not in run.root.attributes:
                self.file.add(run.spans)

    def _perform(self, trial: Trial) -> tuple[Run, BaseException | None]:
        scenario = trial.source.scenario
        mocks = {tool.name: tool.mocks for tool in scenario.agent.tools}
        script = Script(self.account, scenario.agent.max_turns or scenario.max_turns, mocks, trial.changes)
        options = {"providers": self._providers, **(scenario.budget.model_dump() if scenario.budget else {})}
        if scenario.agent.system_prompt is not None and not self._agent.takes_system_prompt:
            options["override"] = {**self.settings.options.override, "system": scenario.agent.system_prompt}
        if base := trial.base if trial.fork_step else None:
            options["fork_at_step"] = trial.fork_step
        name = scenario.name if self._role == "run" else f"{self.source.scenario.name}/{self._role}"
        stage, error = Stage(name, script, options, base), None
        stage.open()
        stage.director.settings.redactor.learn_secrets(trial.originals)
        try:
            self._converse(stage, script, scenario)
        except BaseException as raised:  # an agent may even call sys.exit
            error = raised
        noted = stage.finish()
        error = error if isinstance(error, Stopped | KeyboardInterrupt) else noted or error
        run = Run(stage.clean_spans, stage.director.settings.redactor.known_values())
        source = trial.source
        if trial.changes:
            source = Source(with_changes_mocked(scenario, run, trial.changes), source.path)
        self._mark(run, source, stage, error)
        return run, error

    def _converse(self, stage: Stage, script: Script, scenario: Scenario) -> None:
        with agent(scenario.agent.name or scenario.name):
            answer = self._agent.conversation(scenario.agent, partial(_last_text, stage))
            for index, each in enumerate(scenario.steps):
                script.turns = 0
                with step(each.name or f"step {index + 1}", input=each.user_message) as group:
                    opened = current_scope.get()
                    assert opened
                    opened.attributes[runs.STEP] = index
                    try:
                        group.note(answer=answer(each.user_message))
                    finally:
                        stage.settle_step()
                    if stage.director.errors:  # the agent caught what should have stopped it
                        raise stage.director.errors[0]

    def _mark(self, run: Run, source: Source, stage: Stage, error: BaseException | None) -> None:
        root, redactor, scenario = run.root, stage.director.settings.redactor, source.scenario
        models = (span.attributes.get(attr.REQUEST_MODEL) for span in run.chat_calls)
        marks = {
            runs.SCENARIO: scenario.name,
            runs.ROLE: self._role,
            runs.MODEL: next(filter(None, models), scenario.agent.model),
            attr.INPUT: redactor.json_text(source.text),
            attr.RUN_DIGEST: run_digest(run.spans),
            attr.RUN_MODE: "fork" if stage.director.fork else "record",
            attr.ERROR_TYPE: error and type(error).__name__,
        }
        root.attributes |= {name: value for name, value in marks.items() if value} | self.marks
        if error:
            root.status, root.status_message = "error", redactor.text(" ".join(str(error).split())[:500])

    def _refuse_hopeless(self, run: Run) -> None:
        """A server that is gone, or a key or model that it never took, is no failure of the agent's."""
        last = run.model_calls[-1].attributes if run.model_calls else {}
        if attr.REPLAYED in last or attr.FAULT in last or attr.ERROR_TYPE not in last:
            return
        server = f"{last.get(attr.PROVIDER)} at {last.get(attr.SERVER_ADDRESS)}:{last.get(attr.SERVER_PORT)}"
        if last.get(attr.FAILURE) == "connect":
            raise SpanreelError(f"Can't reach {server} ({last.get(attr.FAILURE_MESSAGE)}).")
        status, model = last.get(attr.HTTP_STATUS), last.get(attr.REQUEST_MODEL)
        body = " ".join(last.get(attr.RESPONSE_BODY, "").split())
        is_refused = status in REFUSALS or (status == 400 and model and str(model) in body)
        if (is_refused or is_account_problem(last)) and not self.account.was_answered:
            raise SpanreelError(f"{server} refused the model {model!r} with HTTP {status}: {body[:300]}")
