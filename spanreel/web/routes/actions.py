"""Replay, record again and generate a test, and the jobs that do them."""

from starlette.responses import Response

from spanreel.web.history import Stored, replay_url
from spanreel.web.jobs import Job, Outcome
from spanreel.web.rendering import run_url
from spanreel.web.routes.runs import run_page, stored_run
from spanreel.web.visit import Routes, Visit, see
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation.errors import SpanreelError
from spanreel_replayer.launcher import comparison, generating, runs, sandbox
from spanreel_replayer.launcher.diagnosis import diagnose

routes = Routes()


@routes.get("/runs/{run}/replays")
def replays(visit: Visit) -> Response:
    stored = stored_run(visit)
    diagnosis = stored.latest and diagnose(stored.latest)
    return run_page(visit, stored, "replays", diagnosis=diagnosis, no_sandbox=sandbox.unavailable())


@routes.post("/runs/{run}/replays")
def replay(visit: Visit) -> Response:
    stored = stored_run(visit)
    name, is_sandboxed = stored.runnable(), "sandbox" in visit.values and not sandbox.unavailable()

    def work(job: Job) -> str:
        free = {"mode": "replay"}  # as the page says, whatever the project's settings
        report = runs.replay(name, (), free, job.launch(sandbox=is_sandboxed), show_payloads=True)
        if report.path is None:
            raise SpanreelError(f"The report can't be kept in this folder.\n\n{diagnose(report, True)}")
        return replay_url(stored.run.run_id, report)

    return see(visit.state.jobs.start(f"Replaying {name}", stored.url, work))


@routes.get("/runs/{run}/replays/{id}")
def report(visit: Visit) -> Response:
    stored = stored_run(visit)
    report = stored.replay(visit.named("id"))
    earlier = stored.replays[stored.replays.index(report) + 1 :]
    return run_page(visit, stored, "report", report=report, earlier=earlier, diagnosis=diagnose(report, True))


@routes.get("/runs/{run}/replays/{id}/against/{old}")
def report_diff(visit: Visit) -> Response:
    stored = stored_run(visit)
    diff = comparison.compare(stored.replay(visit.named("old")), stored.replay(visit.named("id")))
    return run_page(visit, stored, "report_diff", diff=diff)


@routes.post("/runs/{run}/test")
def generate_test(visit: Visit) -> Response:
    stored = stored_run(visit)
    name, is_diagnostic = stored.runnable(), "diagnostic" in visit.values

    def work(job: Job) -> Outcome:
        context = {"back": stored.url, "name": name, "is_diagnostic": is_diagnostic, "problem": None}
        try:
            path = generating.generate_test(
                name, diagnostic=is_diagnostic, force="force" in visit.values
            ).path
        except SpanreelError as error:
            return "app/test", context | {"problem": str(error)}
        status, output = generating.run_test(path)
        context |= {"path": path, "source": path.read_text("utf-8"), "workflow": generating.workflow(path)}
        return "app/test", context | {"passed": status == 0, "output": output}

    return see(visit.state.jobs.start(f"Writing and running a test of {name}", stored.url, work))


@routes.get("/runs/{run}/record")
def ask_to_record(visit: Visit) -> Response:
    stored = stored_run(visit)
    stored.runnable()
    return run_page(visit, stored, "record")


@routes.post("/runs/{run}/record")
def record(visit: Visit) -> Response:
    stored = stored_run(visit)
    name = confirmed(visit, stored)

    def work(job: Job) -> str:
        result = runs.record(name, launch=job.launch())
        if result.saved_to is None:
            raise SpanreelError(str(result))
        return run_url(read_spans(result.saved_to)[0].run_id)

    return see(visit.state.jobs.start(f"Recording {name}", stored.url, work))


def confirmed(visit: Visit, stored: Stored) -> str:
    if visit.values.get("confirmed") != "yes":
        raise SpanreelError("This makes live calls, and was not confirmed. Nothing was run.")
    return stored.runnable()


@routes.get("/jobs/{id}")
def job(visit: Visit) -> Response:
    job = visit.state.jobs[visit.named("id")]
    if "x-fragment" in visit.request.headers:
        return visit.page("parts/job", job=job)
    if isinstance(job.result, str):
        return see(job.result)
    template, context = job.result or ("app/job", {"job": job})
    return visit.page(template, "Runs", **context)


@routes.post("/jobs/{id}/stop")
def stop(visit: Visit) -> Response:
    job = visit.state.jobs[visit.named("id")]
    job.stop.set()
    return see(f"/jobs/{job.id}")
