"""Draft a fork, preview it, run it, and see it beside the original."""

from pydantic import BaseModel
from starlette.responses import Response

from spanreel.web import experiments
from spanreel.web.experiments import Draft
from spanreel.web.history import Stored
from spanreel.web.jobs import Job
from spanreel.web.routes.actions import confirmed
from spanreel.web.routes.runs import run_page, run_spans, stored_run
from spanreel.web.snapshot import NotFound
from spanreel.web.visit import Routes, Visit, see
from spanreel_analytics.comparison import compare_runs
from spanreel_analytics.texts import payload_texts
from spanreel_exporter.tracefile import read_mended
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.options import load_options
from spanreel_instrumentation.providers import PROVIDERS

routes = Routes()


class Start(BaseModel):
    step: int = 0


@routes.get("/runs/{run}/experiments")
def listing(visit: Visit) -> Response:
    return run_page(visit, stored_run(visit), "experiments")


@routes.get("/runs/{run}/experiment")
@routes.post("/runs/{run}/experiment")
def form(visit: Visit) -> Response:
    stored = stored_run(visit)
    if stored.command is None:
        return see(f"{stored.url}/experiments")
    return run_page(visit, stored, "draft", draft=_draft(visit, stored), providers=PROVIDERS, problem=None)


@routes.post("/runs/{run}/experiment/preview")
def preview(visit: Visit) -> Response:
    stored = stored_run(visit)
    draft = _draft(visit, stored)
    try:
        losses = draft.preview()
    except SpanreelError as error:
        return run_page(visit, stored, "draft", draft=draft, providers=PROVIDERS, problem=str(error))
    return run_page(visit, stored, "preview", draft=draft, losses=losses)


@routes.post("/runs/{run}/experiments")
def run(visit: Visit) -> Response:
    stored = stored_run(visit)
    name, draft = confirmed(visit, stored), _draft(visit, stored)
    if (losses := draft.preview()) and "allow_lossy" not in visit.values:
        raise SpanreelError(f"This would lose: {'; '.join(losses)}. Accept that in the preview to go on.")

    def work(job: Job) -> str:
        return f"{stored.url}/experiments/{experiments.run(stored, draft, job.launch()).id}"

    return see(visit.state.jobs.start(f"Running an experiment on {name}", stored.url, work))


@routes.get("/runs/{run}/experiments/{id}")
def result(visit: Visit) -> Response:
    stored = stored_run(visit)
    found = {each.id: each for each in experiments.saved(stored.recording)}.get(visit.named("id"))
    if found is None:
        raise NotFound("There is no such experiment.")
    fork = read_mended(found.result) if found.result and found.result.is_file() else []
    diff = compare_runs(run_spans(visit), fork, load_options().prices) if fork else None
    with visit.state.library.open() as snapshot:
        fork_id = fork[0].run_id if fork and snapshot.holds(fork[0].run_id) else None
    return run_page(
        visit, stored, "experiment", experiment=found, diff=diff, fork_id=fork_id, texts=payload_texts
    )


def _draft(visit: Visit, stored: Stored) -> Draft:
    stored.runnable()
    return Draft(stored.file, visit.parse(Start).step, visit.values)
