"""One page of the list of runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from spanreel.web.snapshot import Snapshot
from spanreel_analytics.selection import Window

PAGE_SIZE = 50
Period = Literal["", "1h", "24h", "7d", "30d", "90d"]
# Every call's payloads have these, and with them words such as "user", "length" and "python".
_FRAME = (
    r'"spanreel\.request\.headers":\[(?:"(?:[^"\\]|\\.)*",?)*\]',
    r'"(?:gen_ai|spanreel)\.[\w.]+":',
    r'[\[,]"[\w-]+: ',  # the name of a reply's header
    r'\\"(?:type|role)\\": ?\\"(?:user|assistant|system|model|tool|text|function|message|object|string)\\"',
    r'\\"\w+\\":',
)
_MENTIONS = f"""contains(lower(concat_ws(' ', run_id, name, service, models::VARCHAR)), $words) OR run_id IN (
    SELECT run_id FROM spans
    WHERE trace_id = $words OR contains(lower(name), $words) OR CASE WHEN contains(lower(payloads), $quoted)
        THEN contains(lower(regexp_replace(payloads, '{"|".join(_FRAME)}', '', 'g')), $quoted) END)"""


class Search(BaseModel):
    q: str = Field(default="", max_length=1000)
    model: str = ""
    period: Period = ""
    status: Literal["", "failed", "errors", "ok"] = ""
    replay: Literal["", "passed", "failed", "none"] = ""
    sort: Literal["started_at", "duration_ms", "tokens", "cost_usd"] = "started_at"
    page: int = Field(default=1, ge=1, le=10**9)


@dataclass
class Listing:
    runs: list[dict[str, Any]]
    first: int
    """The number of the page's first run, from 1."""
    total: int


def list_runs(snapshot: Snapshot, search: Search, passed: Mapping[str, bool]) -> Listing:
    """`passed` says, for each run that has been replayed, whether its latest replay passed."""
    conditions, values = [Window.parse(search.period, None).sql], dict[str, Any]()
    if words := search.q.strip().lower():
        conditions.append(f"({_MENTIONS})")
        # A payload is stored as JSON text inside JSON text.
        values |= {"words": words, "quoted": words.replace("\\", "\\" * 4).replace('"', '\\\\\\"')}
    if search.model:
        conditions.append("list_contains(models, $model)")
        values["model"] = search.model
    if search.status:
        conditions.append({"failed": "failed", "errors": "errors > 0", "ok": "errors = 0"}[search.status])
    if search.replay:
        wanted = {"passed": [True], "failed": [False], "none": [True, False]}[search.replay]
        conditions.append(f"run_id {'NOT ' * (search.replay == 'none')}IN (SELECT unnest($ids::VARCHAR[]))")
        values["ids"] = [run_id for run_id, ok in passed.items() if ok in wanted]
    matching, skipped = f"{snapshot.run_list} WHERE {' AND '.join(conditions)}", (search.page - 1) * PAGE_SIZE
    runs = snapshot.query(
        f"""WITH matching AS MATERIALIZED (SELECT run_id, {search.sort} AS key FROM {matching}),
        page AS (FROM matching ORDER BY key DESC NULLS LAST, run_id LIMIT {PAGE_SIZE} OFFSET {skipped})
        SELECT *, (SELECT count(*) FROM matching) AS total FROM {snapshot.run_list} JOIN page USING (run_id)
        ORDER BY key DESC NULLS LAST, run_id""",
        values,
    ).dicts()
    return Listing(runs, skipped + 1, runs[0]["total"] if runs else 0)
