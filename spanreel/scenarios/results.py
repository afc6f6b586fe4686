"""What running a scenario comes to. `as_dict` is what the JSON output and the web pages show."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from math import ceil, sqrt
from pathlib import Path
from typing import Any

from spanreel.scenarios.runs import MIN_PASS_RATE, MODEL, RUNS_ASKED, SCENARIO, STOPPED, Evaluation, Run
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.dates import from_ns
from spanreel_instrumentation.prices import Prices, cost_of

_Z_95 = 1.959964


def wilson(hits: int, total: int) -> tuple[float, float]:
    """The 95% score interval of a share."""
    if not total:
        return 0.0, 1.0
    square = _Z_95**2
    centre, half = hits + square / 2, _Z_95 * sqrt(hits * (total - hits) / total + square / 4)
    low, high = (centre - half) / (total + square), (centre + half) / (total + square)
    return low if hits else 0.0, high if hits < total else 1.0


@dataclass
class RunResult:
    run: Run
    evaluations: list[Evaluation]

    @property
    def failures(self) -> list[Evaluation]:
        return [evaluation for evaluation in self.evaluations if not evaluation.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def behaviour(self) -> Hashable:
        tools = tuple(tuple(call.name for call in turn.calls) for turn in self.run.turns)
        return tools, tuple((failure.step, failure.position) for failure in self.failures)

    def as_dict(self, prices: Prices, show_payloads: bool, show_reasons: bool) -> dict[str, Any]:
        run = self.run
        answered = [span for span in run.model_calls if span.status != "error"]
        described = {
            "run_id": run.id,
            "digest": run.digest,
            "passed": self.passed,
            "error": run.error,
            "failures": [
                each.label
                if each.name == "llm_judge" and not show_reasons
                else f"{each.label}: {each.explanation}"
                for each in self.failures
            ],
            "latency_ms": run.whole.latency_ms,
            "cost_usd": _total(cost_of(span.attributes, span.start_ns, prices) for span in answered),
            "input_tokens": _total(span.attributes.get(attr.INPUT_TOKENS) for span in answered),
            "output_tokens": _total(
                span.attributes.get(attr.OUTPUT_TOKENS) for span in run.chat_calls if span.status != "error"
            ),
            "model_calls": len(run.model_calls),
            "tools": [call.name for call in run.whole.calls],
        }
        if show_payloads:
            described["turns"] = [asdict(turn) for turn in run.shown_turns]
        return described


@dataclass
class ScenarioResult:
    name: str
    runs: list[RunResult]
    path: Path | None = None
    """The trace file that holds the runs."""
    model: str | None = None
    started_at: datetime | None = None
    stopped: str | None = None
    """Why fewer runs were made than were asked for."""
    min_pass_rate: float = 1.0
    prices: Prices = None
    judge_calls: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, runs: Sequence[Run], path: Path | None, prices: Prices = None) -> "ScenarioResult":
        """With the verdicts that were stored."""
        first = runs[0].root
        name = first.attributes.get(SCENARIO) or first.attributes.get(attr.RECORDING) or first.name
        results = [RunResult(run, run.evaluations) for run in runs if run.counts]
        stopped = next(filter(None, (run.root.attributes.get(STOPPED) for run in runs)), None)
        if not stopped and len(results) < (asked := first.attributes.get(RUNS_ASKED, 0)):
            stopped = f"Only {len(results)} of {asked} runs finished."
        model, least = first.attributes.get(MODEL), first.attributes.get(MIN_PASS_RATE, 1.0)
        return cls(name, results, path, model, from_ns(first.start_ns), stopped, least, prices)

    @property
    def passed(self) -> int:
        return sum(run.passed for run in self.runs)

    @property
    def ok(self) -> bool:
        """Whether the exit status is 0."""
        is_enough = bool(self.runs) and self.passed / len(self.runs) >= self.min_pass_rate
        return is_enough and not self.stopped

    def as_dict(self, show_payloads: bool = False, show_reasons: bool = False) -> dict[str, Any]:
        """A judge's reasons may quote a response, so they too are left out unless asked for."""
        runs = [run.as_dict(self.prices, show_payloads, show_payloads or show_reasons) for run in self.runs]
        total, passed = len(runs), self.passed
        latencies = sorted(run["latency_ms"] for run in runs)
        cost = _total(run["cost_usd"] for run in runs)
        answers = (tuple(" ".join(t.response.casefold().split()) for t in r.run.turns) for r in self.runs)
        return {
            "id": self.path and self.path.stem,
            "name": self.name,
            "model": self.model,
            "started_at": self.started_at,
            "path": self.path and str(self.path),
            "ok": self.ok,
            "stopped": self.stopped,
            "total": total,
            "passed": passed,
            "failed": total - passed,
            "pass_rate": passed / total if total else None,
            "interval": wilson(passed, total),
            "min_pass_rate": self.min_pass_rate,
            "consistency": _commonest_share(run.behaviour for run in self.runs),
            "answer_consistency": _commonest_share(answers),
            "latency_ms": {
                "mean": sum(latencies) / total if total else None,
                **{
                    name: latencies[ceil(share * total) - 1] if total else None
                    for name, share in (("p50", 0.5), ("p95", 0.95), ("max", 1))
                },
            },
            "cost_usd": cost,
            "cost_per_run_usd": None if cost is None else cost / total,
            "input_tokens": _total(run["input_tokens"] for run in runs),
            "output_tokens": _total(run["output_tokens"] for run in runs),
            "judge_calls": self.judge_calls,
            "expectations": self._expectations(),
            "runs": runs,
        }

    def _expectations(self) -> list[dict[str, Any]]:
        rows: dict[Hashable, dict[str, Any]] = {}
        for evaluation in (each for run in self.runs for each in run.evaluations):
            key = (evaluation.step is None, evaluation.step or 0, evaluation.position is None)
            step = None if evaluation.step is None else evaluation.step + 1
            row = rows.setdefault(
                (*key, evaluation.position or 0),
                {
                    "step": step,
                    "name": evaluation.name,
                    "expects": evaluation.expects,
                    "passed": 0,
                    "total": 0,
                },
            )
            row["passed"] += evaluation.passed
            row["total"] += 1
        return [rows[key] for key in sorted(rows)]  # type: ignore[type-var]


def _total(values: Iterable[Any]) -> Any:
    """Unknown if any part is."""
    parts = list(values)
    return None if not parts or None in parts else sum(parts)


def _commonest_share(behaviours: Iterable[Hashable]) -> float | None:
    counts = Counter(behaviours)
    return max(counts.values()) / counts.total() if counts else None
