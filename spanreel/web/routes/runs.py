"""The start page, the list of runs and the trace explorer."""

from typing import Any

from starlette.responses import Response

from spanreel.web import experiments
from spanreel.web.explorer import Detail, last_model_call
from spanreel.web.history import Stored, latest_replays, replay_url
from spanreel.web.listing import Search, list_runs
from spanreel.web.snapshot import NotFound
from spanreel.web.visit import Routes, Visit
from spanreel_instrumentation.span import Span

routes = Routes()
_RECENT_RUNS = 8


@routes.get("/")
def start(visit: Visit) -> Response:
    with visit.state.library.open() as snapshot:
        replays, listing = latest_replays(snapshot), list_runs(snapshot, Search(), {})
        skipped = snapshot.skipped
    failed = [run_id for run_id, report in replays.items() if not report.ok]
    latest = {
        "Latest failed replay": failed,
        "Latest replay": [*replays],
        "Latest run": [run["run_id"] for run in listing.runs],
    }
    cards: dict[str, str] = {}
    for title, run_ids in latest.items():
        if run_ids:
            cards.setdefault(run_ids[0], title)
    recent = [run for run in listing.runs if run["run_id"] not in cards][:_RECENT_RUNS]
    context = {"cards": cards, "recent": recent, "listing": listing, "skipped": skipped}
    return visit.page("app/start", "Start", replays=replays, replay_url=replay_url, **context)


@routes.get("/runs")
def runs(visit: Visit) -> Response:
    search = visit.parse(Search)
    with visit.state.library.open() as snapshot:
        replays = latest_replays(snapshot)
        listing = list_runs(snapshot, search, {run_id: report.ok for run_id, report in replays.items()})
        models = sorted({name for _, asked, served, _ in snapshot.models if (name := served or asked)})
        context = {"listing": listing, "models": {name: name for name in models}, "skipped": snapshot.skipped}
    return visit.page("app/runs", "Runs", search=search, replays=replays, replay_url=replay_url, **context)


@routes.get("/runs/{run}")
def explorer(visit: Visit) -> Response:
    stored = stored_run(visit)
    return run_page(visit, stored, "explorer", details=[_detail(visit)])


@routes.get("/runs/{run}/span")
def span(visit: Visit) -> Response:
    with visit.state.library.open(refresh=False) as snapshot:
        return visit.page("parts/detail", run=snapshot.waterfall(visit.named("run")), detail=_detail(visit))


@routes.get("/runs/{run}/payloads")
def payloads(visit: Visit) -> Response:
    return visit.page("parts/payloads", detail=_detail(visit))


def stored_run(visit: Visit) -> Stored:
    with visit.state.library.open() as snapshot:
        return Stored.of(snapshot, visit.named("run"))


def run_spans(visit: Visit) -> list[Span]:
    with visit.state.library.open() as snapshot:
        return snapshot.spans(visit.named("run"))


def run_page(visit: Visit, stored: Stored, template: str, **context: Any) -> Response:
    """A page under the run's heading and tabs."""
    context |= {
        "experiments": experiments.saved(stored.recording),
        "job": visit.state.jobs.running(stored.url),
    }
    return visit.page(
        f"app/{template}", "Runs", stored=stored, run=stored.run, replay_url=replay_url, **context
    )


def _detail(visit: Visit) -> Detail:
    """Only this span's payloads are read, and those of its conversation."""
    with visit.state.library.open(refresh=False) as snapshot:
        run = snapshot.waterfall(visit.named("run"))
        node = run.nodes.get(visit.values.get("span") or run.rows[0].node.span.span_id)
        if node is None:
            raise NotFound("This run has no such span.")
        own = snapshot.with_payloads(node.span)
        if last := last_model_call(node):
            return Detail(node, own, snapshot.with_payloads(last.span))
        return Detail(node, own, own if node.kind == "llm" else None)
