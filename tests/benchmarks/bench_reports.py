"""The cost and latency reports over 100,000 and 1M calls, beside hand-written queries on the same file.

Each measurement is a new process, timed from opening the file to closing it, with imports left out.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from spanreel_exporter.database import attached, new_connection, write_table
from spanreel_exporter.schema import COLUMNS
from tests.support.spans import llm, save

ROUNDS = 7
VARIED = {
    "trace_id": "md5((i // 5)::VARCHAR)",
    "span_id": "left(md5(i::VARCHAR), 16)",
    "start_ns": "start_ns + i * 1000000000",
    "end_ns": "start_ns + i * 1000000000 + (hash(i, 1) % 9000000000)::BIGINT",
    "provider": "if(i % 4 = 3, 'anthropic', 'openai')",
    "request_model": "['gpt-4o', 'gpt-4o-mini', 'o3', 'claude-sonnet-4-5'][i % 4 + 1]",
    "response_model": "['gpt-4o-2024-08-06', 'gpt-4o-mini', 'o3', 'claude-sonnet-4-5'][i % 4 + 1]",
    "input_tokens": "1000 + hash(i, 2) % 9000",
    "output_tokens": "100 + hash(i, 3) % 900",
    "cache_read_tokens": "hash(i, 4) % 1000",
    "cache_write_tokens": "0",
    "reasoning_tokens": "hash(i, 5) % 100",
    "first_chunk_s": "hash(i, 6) % 1000 / 1000",
    "attempt": "(i % 50 = 0)::INTEGER",
    "error_type": "if(i % 70 = 0, '429', NULL)",
    "payloads": "json_object('spanreel.response.text', repeat(md5(i::VARCHAR), 8))",
}
WITH_TIERS = VARIED | {
    "attributes": """json_merge_patch(attributes, json_object(
        'spanreel.digest', sha256(i::VARCHAR), 'spanreel.usage.tier', if(i % 10 = 0, 'flex', NULL)))"""
}
BY_HAND = {
    "cost": """
        SELECT response_model, count(*), sum(input_tokens), sum(output_tokens), sum(cache_read_tokens),
            sum(cache_write_tokens), sum(reasoning_tokens),
            sum((input_tokens - cache_read_tokens) * fresh + cache_read_tokens * cached
                + output_tokens * output) / 1e6,
            sum(cache_read_tokens * (fresh - cached)) / 1e6
        FROM spans LEFT JOIN (
            VALUES ('gpt-4o', 2.5e0, 1.25e0, 10e0), ('gpt-4o-mini', 0.15, 0.075, 0.6), ('o3', 2, 0.5, 8),
                ('claude-sonnet-4-5', 3, 0.3, 15)
        ) AS prices (request_model, fresh, cached, output) USING (request_model)
        WHERE category = 'llm' AND replayed IS NOT true GROUP BY 1""",
    "latency": """
        SELECT response_model, count(*), quantile_cont((end_ns - start_ns) / 1e6, [0.5, 0.95, 0.99]),
            quantile_cont(first_chunk_s, [0.5, 0.95, 0.99]), sum(output_tokens) / sum(end_ns - start_ns),
            avg((error_type IS NOT NULL)::INTEGER), avg((attempt > 0)::INTEGER)
        FROM spans WHERE category = 'llm' AND replayed IS NOT true GROUP BY 1""",
    "latency, all parts": """
        SELECT * FROM (
            SELECT start_ns, response_model, end_ns - start_ns AS took, output_tokens, trace_id
            FROM spans WHERE category = 'llm' ORDER BY took DESC LIMIT 5);
        SELECT coalesce(session_id, trace_id), max(end_ns) - min(start_ns) AS took,
            sum(end_ns - start_ns) FILTER (category = 'llm'),
            sum(end_ns - start_ns) FILTER (category = 'tool')
        FROM spans GROUP BY 1 ORDER BY took DESC LIMIT 5""",
}
BY_HAND["latency, all parts"] += f";{BY_HAND['latency']}"
COMMANDS = {"cost": ["cost"], "latency": ["latency", "--only", "calls"], "latency, all parts": ["latency"]}
MEASURED = """
import contextlib, io, json, sys, time
import duckdb, rich.cells, spanreel.cli.commands.cost, spanreel.cli.commands.latency
import spanreel.cli, spanreel_analytics.cost, spanreel_analytics.latency, spanreel_analytics.traces
import importlib.readers, tomllib, pydantic.type_adapter, spanreel_exporter.recordings  # imported late

path, work = sys.argv[1], json.loads(sys.argv[2])
started = time.process_time(), time.perf_counter()
if isinstance(work, str):
    with duckdb.connect(path, read_only=True) as connection:
        for statement in work.split(";"):
            connection.execute(statement).fetchall()
else:
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            spanreel.cli.main([*work, path])
        except SystemExit as stopped:
            assert not stopped.code
[peak] = (int(line.split()[1]) / 1024 for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([time.process_time() - started[0], time.perf_counter() - started[1], peak]))
"""


def make_file(folder, calls, varied=VARIED):
    path, seed = (
        folder / f"{calls}.duckdb",
        save(folder / "seed.duckdb", [llm(complete=True, status_code=200)]),
    )
    columns = ", ".join(f"{varied.get(column, column)} AS {column}" for column in COLUMNS)
    with new_connection() as connection, attached(connection, seed) as table:
        write_table(connection, path, f"SELECT {columns} FROM {table}, range({calls}) AS r (i)", calls * 1000)
    return path


def measure(path, work):
    command = [sys.executable, "-c", MEASURED, path, json.dumps(work)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    with tempfile.TemporaryDirectory() as folder:
        small, large = (make_file(Path(folder), calls) for calls in (100_000, 1_000_000))
        measure(small, COMMANDS["cost"])  # fills the cache of prices
        print(f"Medians of {ROUNDS} rounds. Targets: 2× by hand, 12× for ten times the data, 1,000 MB.")
        for name, command in COMMANDS.items():
            cases = (large, command), (large, BY_HAND[name]), (small, command)
            rounds = [[measure(*case) for case in cases] for _ in range(ROUNDS)]
            ours, by_hand, tenth = (
                [statistics.median(values) for values in zip(*case, strict=True)]
                for case in zip(*rounds, strict=True)
            )
            print(
                f"{name}: {ours[0] * 1000:.0f} ms CPU, by hand {by_hand[0] * 1000:.0f} ms: "
                f"{ours[0] / by_hand[0]:.2f}× (wall {ours[1] / by_hand[1]:.2f}×); "
                f"{ours[0] / tenth[0]:.1f}× the time of a tenth; peak {ours[2]:.0f} MB"
            )
        large.unlink()
        tiered = make_file(Path(folder), 1_000_000, WITH_TIERS)
        ours, by_hand = (
            statistics.median(measure(tiered, work)[0] for _ in range(ROUNDS))
            for work in (COMMANDS["cost"], BY_HAND["cost"])
        )
        print(f"cost, with service tiers: {ours * 1000:.0f} ms CPU: {ours / by_hand:.1f}×")


if __name__ == "__main__":
    main()
