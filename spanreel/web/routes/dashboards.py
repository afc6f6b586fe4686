"""Dashboards and the SQL console."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from starlette.responses import Response

from spanreel.scenarios import store
from spanreel.web import dashboards
from spanreel.web.console import MAX_CELL_CHARACTERS, MAX_ROWS
from spanreel.web.listing import Period
from spanreel.web.snapshot import NotFound, state_of
from spanreel.web.visit import Routes, Visit
from spanreel_analytics.cost import cost_report, higher_charges
from spanreel_analytics.drift import Side, drift_report
from spanreel_analytics.latency import latency_report, slowest_calls
from spanreel_analytics.selection import Window
from spanreel_analytics.traces import VIEWS
from spanreel_instrumentation.errors import SpanreelError, TraceFileError
from spanreel_instrumentation.options import load_options

routes = Routes()
_LISTED_SCENARIOS = 30
_FIRST_QUERY = """SELECT model, count(*) AS calls, round(sum(cost_usd), 4) AS cost_usd
FROM llm_calls
GROUP BY model
ORDER BY cost_usd DESC"""


class Scope(BaseModel):
    period: Period = ""
    by: Literal["model", "provider", "agent", "service", "recording"] = "model"
    split: str = ""

    @property
    def window(self) -> Window:
        return Window.parse(self.period, None)


@routes.get("/dashboards")
def cost(visit: Visit) -> Response:
    scope = visit.parse(Scope)
    with visit.state.library.open() as snapshot:
        report = cost_report(snapshot, [scope.by], scope.window)
        charges = higher_charges(snapshot, scope.window)
        colours = dashboards.colours_of([row[0] for row in report.rows])
        chart = dashboards.cost_chart(snapshot, scope.by, scope.window, colours)
    return visit.page("app/cost", "Dashboards", scope=scope, report=report, charges=charges, chart=chart)


@routes.get("/dashboards/latency")
def latency(visit: Visit) -> Response:
    scope = visit.parse(Scope)
    with visit.state.library.open() as snapshot:
        rows, slowest = (
            latency_report(snapshot, [scope.by], scope.window),
            slowest_calls(snapshot, scope.window),
        )
        colours = dashboards.colours_of([row[0] for row in rows])
        chart = dashboards.latency_chart(snapshot, scope.by, scope.window, colours)
    return visit.page("app/latency", "Dashboards", scope=scope, rows=rows, slowest=slowest, chart=chart)


@routes.get("/dashboards/drift")
def drift(visit: Visit) -> Response:
    scope, report, problem = visit.parse(Scope), None, None
    with visit.state.library.open() as snapshot:
        middle = dashboards.midpoint(snapshot, scope.window)
        split = scope.split or (middle.isoformat() if middle else "")
        try:
            if split:
                before, after = scope.window.split(split)
                report = drift_report(Side(snapshot, before), Side(snapshot, after), scope.by)
        except SpanreelError as error:
            problem = str(error)
    return visit.page("app/drift", "Dashboards", scope=scope, split=split, report=report, problem=problem)


@routes.get("/dashboards/scenarios")
def scenarios(visit: Visit) -> Response:
    options, results = load_options(), []
    files = _result_files(visit)
    for path in files[:_LISTED_SCENARIOS]:
        with suppress(TraceFileError):  # it has only just started
            results.append(store.read_result(path, options).as_dict())
    return visit.page("app/scenarios", "Dashboards", results=results, older=len(files[_LISTED_SCENARIOS:]))


@routes.get("/dashboards/scenarios/{id}")
def scenario(visit: Visit) -> Response:
    options = load_options()
    for path in _result_files(visit):
        if path.stem == visit.named("id"):
            return visit.page(
                "app/scenario", "Dashboards", result=store.read_result(path, options).as_dict(True)
            )
    raise NotFound("There is no such scenario result.")


def _result_files(visit: Visit) -> list[Path]:
    """Those among the traces being shown, so that each of their runs has a page."""
    with visit.state.library.open() as snapshot:
        shown = {path.resolve() for path in snapshot.mounted.files}
    return [path for path in store.result_files(load_options()) if path.resolve() in shown]


@routes.get("/sql")
def console(visit: Visit) -> Response:
    return _console(visit, visit.values.get("sql", _FIRST_QUERY))


@routes.post("/sql")
def query(visit: Visit) -> Response:
    sql, sources = visit.values.get("sql", ""), visit.state.library.sources()
    try:
        return _console(visit, sql, result=visit.state.console.run(sql, sources, state_of(sources)))
    except SpanreelError as error:
        return _console(visit, sql, problem=str(error))


def _console(visit: Visit, sql: str, result: Any = None, problem: str | None = None) -> Response:
    with visit.state.library.open(refresh=False) as snapshot:
        views = {
            view: {row[0]: row[1] for row in snapshot.query(f"DESCRIBE {view}")} for view in (*VIEWS, "spans")
        }
    limits = {"rows": MAX_ROWS, "characters": MAX_CELL_CHARACTERS, "seconds": visit.state.console.seconds}
    return visit.page("app/sql", "SQL", sql=sql, result=result, problem=problem, views=views, limits=limits)
