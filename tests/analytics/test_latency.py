import pytest

from tests.support.spans import llm, save, session, span, tool


def test_percentiles_and_rates_are_of_live_calls(rows):
    calls = [llm(tokens=(1, ms // 10), ms=ms, first_chunk_s=ms / 10_000) for ms in range(10, 1011, 10)]
    calls[0].attributes["spanreel.attempt"] = 1
    others = [
        llm(ms=9e4, status_code=429),
        llm(ms=9e4, complete=False),
        llm(ms=0, replayed=True),
        llm(fault="x"),
    ]
    save("t.jsonl", calls + others)
    [row] = rows("latency", "t.jsonl")
    assert row.pop("model") == "gpt-4o"
    durations = {"p50_ms": 510, "p95_ms": 960, "p99_ms": 1000}
    first_chunks = {f"ttft_{name}": ms / 10 for name, ms in durations.items()}
    rates = {"tokens_per_second": 100, "error_rate": 1 / 103, "retry_rate": 1 / 103}
    assert row == pytest.approx({"calls": 103, **durations, **first_chunks, **rates})


def test_slowest_calls(rows):
    save("t.jsonl", [*(llm(ms=ms) for ms in (5, 900, 70)), llm(ms=9999, replayed=True)])
    assert [row["duration_ms"] for row in rows("latency", "t.jsonl", "--only", "slowest", "--top", 2)] == [
        900,
        70,
    ]


def test_a_runs_parts_add_up_though_calls_overlap(rows):
    outer = tool(at=3, ms=4000)
    parallel = [llm(at=0, ms=2000), llm(at=1, ms=1500), llm(at=1.2, ms=100)]
    save("t.jsonl", session("a", *parallel, outer, llm(at=4, ms=1000, parent=outer), span(at=9, ms=1000)))
    [row] = rows("latency", "t.jsonl", "--only", "runs")
    assert [row[f"{part}_ms"] for part in ("duration", "model", "tool", "other")] == [
        10_000,
        3500,
        3000,
        3500,
    ]


def test_the_table_has_every_part(cli):
    save("t.jsonl", session("checkout", llm(ms=1500, first_chunk_s=0.25), tool(at=1.5, ms=500)))
    shown = cli("latency", "t.jsonl").out
    for text in ("1.50s", "Time to first chunk", "250ms", "Slowest calls", "checkout", "█" * 12 + "▒" * 4):
        assert text in shown
    assert "no live model calls" in cli("latency", "t.jsonl", "--until", "2020-01-01").out


def test_the_shown_sql_gives_the_report(cli, rows):
    save("t.jsonl", [llm(), llm("o3")])
    shown = cli("latency", "--show-sql", "--only", "calls", "--by", "day").out
    assert rows("sql", shown, "t.jsonl") == rows("latency", "t.jsonl", "--by", "day")


def test_the_longest_runs_are_live_ones_with_a_model_call(rows):
    runs = [
        *(span for ms in (100, 300, 200) for span in session(f"live-{ms}", llm(ms=ms))),
        *session("partly replayed", llm(ms=900), llm(replayed=True)),
        *session("tools", tool(ms=900)),
    ]
    found = rows("latency", save("t.jsonl", runs), "--only", "runs", "--top", 2)
    assert [row["recording"] for row in found] == ["live-300", "live-200"]


def test_model_calls_inside_a_longer_one_add_no_time(rows):
    save("t.jsonl", session("a", llm(ms=5000), llm(at=1, ms=100), llm(at=2, ms=100)))
    assert rows("latency", "t.jsonl", "--only", "runs")[0]["model_ms"] == 5000


def test_a_call_with_no_usage_or_no_duration_leaves_the_token_rate_alone(rows):
    save("t.jsonl", [llm(tokens=(1, 50), ms=1000), llm(tokens=None, ms=1000), llm(tokens=(1, 50), ms=0)])
    assert rows("latency", "t.jsonl")[0]["tokens_per_second"] == 50


def test_a_failed_call_counts_with_its_provider_s_usual_version(rows):
    answered = [llm(response_model=version) for version in ("gpt-4o-new", "gpt-4o-new", "gpt-4o-old")]
    failed = [llm(response_model=None, status_code=500, provider=name) for name in ("openai", "azure")]
    save("t.jsonl", answered + failed)
    rates = {row["model"]: row["error_rate"] for row in rows("latency", "t.jsonl")}
    assert rates == pytest.approx({"gpt-4o-new": 1 / 3, "gpt-4o-old": 0, "gpt-4o": 1})


def test_what_an_import_does_not_tell_is_left_out(rows):
    save("t.jsonl", [llm(source="openinference", ms=0)])
    assert rows("latency", "t.jsonl")[0]["retry_rate"] is None
    assert rows("latency", "t.jsonl", "--only", "slowest") == []


@pytest.mark.parametrize("command", ["cost", "latency"])
def test_a_call_keeps_the_attribute_of_a_span_from_before_the_window(rows, command):
    handler = span(day="2026-11-30 23:59", ms=600_000, extra={"user.id": "ann"})
    save("t.jsonl", [handler, *(llm(day="2026-11-30 23:59", at=at, parent=handler) for at in (1, 100, 200))])
    [row] = rows(command, "t.jsonl", "--since", "2026-12-01", "--by", "user.id")
    assert (row["user.id"], row["calls"]) == ("ann", 2)


def test_failures_are_not_blamed_on_a_later_version(rows):
    failed = {"response_model": None, "status_code": 500}
    old = [llm(**failed, day="2026-11-30"), llm(response_model="old"), llm(**failed, day="2026-12-02")]
    save("t.jsonl", old + [llm(response_model="new", day="2026-12-08") for _ in range(9)])
    rates = {row["model"]: row["error_rate"] for row in rows("latency", "t.jsonl")}
    assert rates == pytest.approx({"old": 2 / 3, "new": 0})


def test_odd_windows(cli, rows):
    save("t.jsonl", [llm()])
    with pytest.warns(UserWarning, match="3M is read as minutes"):
        cli("latency", "t.jsonl", "--since", "3M")
    assert rows("cost", "t.jsonl", "--by", "agent", "--since", "0001-01-01")[0]["calls"] == 1
