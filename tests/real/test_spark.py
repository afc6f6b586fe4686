"""The commands on a standalone Spark cluster of a master and two workers give the rows that DuckDB gives."""

import json
import os
import re
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest

from spanreel_analytics.drift import drift_queries
from spanreel_exporter.push import push
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import text_part, tool_call_part
from tests.analytics.simulation import traffic
from tests.real.components import Server, free_ports, venv_with
from tests.support.spans import llm, save, session, span, tool

PRICES = """
[[price]]
model = "it's \\\\ ours"
input = 1
output = 2
[[price]]
model = "it's \\\\ ours"
above_tokens = 1000
input = 3
output = 4
"""
# Many commands in one process, as Spark takes long to start.
DRIVER = """
import contextlib, io, json, sys
from spanreel.cli import main

results = {}
for name, arguments in json.load(sys.stdin).items():
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        try:
            main(arguments)
        except SystemExit as stopped:
            results[name] = dict(code=stopped.code or 0, out=out.getvalue(), err=err.getvalue())
print(json.dumps(results))
"""
# Only the quick compiler, with room for its code. The log is Java's own output, which no report may hold.
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m -Xlog:gc"
LAKE = "the [lake]"
VIEW = (
    "select * exclude (file, attributes, resource, payloads), tool_names[1] as tool from llm_calls order by 4"
)
RUNS = """select r.* exclude (file, name, trace_id), (select count(*) from tool_calls) as tools,
    (select count(*) from http_calls) as requests from runs as r order by run_id"""
NESTED = """with n as (select count(*) as calls from llm_calls)
    select * from n, (with n as (select count(*) as tools from tool_calls) select * from n)"""
COMMANDS = {
    "llm_calls": ["sql", VIEW, LAKE, "--prices", "prices.toml"],
    "runs": ["sql", RUNS, LAKE, "--since", "2026-12-04"],
    "cost": ["cost", LAKE, "--by", "day,model,user.id", "--as-model", "gpt-4o-mini", "--until", "2026-12-02"],
    "latency": ["latency", LAKE, "--until", "2026-12-03"],
    "estimator": ["cost", LAKE, "--prices", "estimator:price", "--until", "2026-12-02"],
    "run split": ["latency", LAKE, "--only", "runs", "--top", "0", "--since", "2026-12-04"],
    "drift": ["drift", LAKE, "--split", "2026-12-02", "--until", "2026-12-03", "--show-payloads"],
    "by model": ["drift", LAKE, "--split", "2026-12-02", "--until", "2026-12-03", "--by", "model"],
    "nested names": ["sql", NESTED, LAKE, "--since", "2026-12-04"],
    "prompts": ["sql", drift_queries()["prompts"], LAKE, "--until", "2026-12-03"],
}
OTHERS = {
    "bad column": ["sql", "select nope from llm_calls", LAKE, "--since", "2027-01-01"],
    "no calls": ["cost", LAKE, "--since", "2027-01-01"],
}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    if not shutil.which("java"):
        pytest.skip("Spark needs Java.")
    python = venv_with("spark", "pyspark[connect]>=4.1", "sqlglot>=27")
    home, folder = (
        next(python.parents[1].glob("lib/*/site-packages/pyspark")),
        tmp_path_factory.mktemp("spark"),
    )
    settings = ["spark.ui.enabled false", "spark.sql.shuffle.partitions 2", "spark.executor.memory 600m"]
    settings += ["spark.driver.host 127.0.0.1", "spark.scheduler.minRegisteredResourcesRatio 1"]
    settings += ["spark.cores.max 2", f"spark.sql.warehouse.dir {folder}/warehouse"]
    settings += ["spark.sql.cteRecursionRowLimit 1"]  # as if the lake had millions of spans
    settings += [f"spark.{part}.extraJavaOptions {JAVA_OPTIONS}" for part in ("driver", "executor")]
    (folder / "spark-defaults.conf").write_text("\n".join(settings))
    variables = {
        "SPARK_HOME": str(home),
        "SPARK_CONF_DIR": str(folder),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder),
        "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": str(python),
        "TZ": "Asia/Tokyo",
    }
    port, page, *worker_ports = free_ports(6)
    start, url = [home / "bin" / "spark-class"], f"spark://127.0.0.1:{port}"
    with ExitStack() as running:
        master = ["org.apache.spark.deploy.master.Master", "--host", "127.0.0.1", "--port", port]
        running.enter_context(Server([*start, *master, "--webui-port", page], page, variables))
        for own, own_page in (worker_ports[:2], worker_ports[2:]):
            worker = ["org.apache.spark.deploy.worker.Worker", "--host", "127.0.0.1", "--port", own]
            worker += ["--webui-port", own_page, "--cores", 1, "--memory", "1g", "-d", folder / str(own), url]
            running.enter_context(Server([*start, *worker], own_page, variables))

        def state():
            with urlopen(f"http://127.0.0.1:{page}/json/") as reply:
                return json.load(reply)

        while state()["aliveworkers"] < 2:
            time.sleep(0.2)
        yield SimpleNamespace(
            python=python, home=home, url=url, folder=folder, variables=variables, state=state
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lake")
    user = span("agent", extra={"user.id": "Zoë"})
    same_request = {"request_hash": "same", "prompt": "Capital?"}
    first = [
        *traffic(1, 60, run_length=3),
        *(user, llm(parent=user), llm("mystery"), llm(tokens=None), llm(replayed=True)),
        llm("openai/gpt-4o", provider="openrouter", extra={attr.CHARGE: 7.0}),
        *(llm("gpt-5.2", extra={attr.TIER: tier}) for tier in (None, "flex", "priority")),
        *(llm("it's \\ ours", (size, 10), provider=None) for size in (1000, 1001)),
        llm(
            "claude-sonnet-4-5",
            (300_000, 50),
            provider="anthropic",
            cache_read_tokens=900,
            cache_write_tokens=80,
        ),
        *(llm(extra=located("Paris"), **same_request) for _ in range(8)),
    ]
    later = {"day": "2026-12-03"}
    second = [
        *traffic(2, 60, run_length=3, growth=3, system="You are a support agent. Be terse.", **later),
        *(llm(extra=located("Lyon"), **same_request, **later) for _ in range(8)),
    ]
    last = {"day": "2026-12-05"}
    agent = span("agent", agent="cashier", source="langchain", **last)
    wrapper = llm(source="langchain", ms=300, parent=agent, **last)
    third = session(
        "checkout",
        agent,
        wrapper,
        llm(parent=wrapper, **last),
        tool(at=1, **last),
        span("http", at=2, **last),
        **last,
    )
    (folder / "estimator.py").write_text(
        "def price(call): return call.input_tokens / 7e6 if call.provider else None"
    )
    (folder / "prices.toml").write_text(PRICES)
    push([save(folder / "a.duckdb", first + second + third)], str(folder / LAKE), payloads=False)
    push([folder / "a.duckdb"], str(folder / LAKE))  # so that spans are in the lake twice
    return folder


def located(city):
    reply = [{"role": "assistant", "parts": [text_part("In"), tool_call_part("locate", {"city": city})]}]
    rules = "Be brief.", f"Prefer {city}.", "It is Friday, January 1, 2027."
    asked = [{"role": "system", "parts": [text_part(rule)]} for rule in rules]
    return {
        attr.INPUT_MESSAGES: json.dumps(asked, separators=",:"),
        attr.OUTPUT_MESSAGES: json.dumps(reply, separators=",:"),
        attr.OUTPUT_TEXT: "In",
        attr.TOOL_NAMES: ["locate"],
    }


def run(spark, folder, commands, *flags):
    commands = {name: [*arguments, "--format", "json", *flags] for name, arguments in commands.items()}
    done = subprocess.run(
        [spark.python, "-c", DRIVER],
        input=json.dumps(commands),
        capture_output=True,
        text=True,
        cwd=folder,
        env=os.environ | spark.variables,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return {name: SimpleNamespace(**result) for name, result in json.loads(done.stdout).items()}


@pytest.fixture(scope="module")
def on_duckdb(spark, folder):
    return run(spark, folder, COMMANDS)


@pytest.fixture(scope="module")
def on_cluster(spark, folder):
    return run(spark, folder, COMMANDS | OTHERS, "--engine", "spark", "--master", spark.url)


def assert_same(found, expected):
    assert (found.code, found.err) == (0, expected.err)
    rows, expected_rows = json.loads(found.out), json.loads(expected.out)
    assert len(rows) == len(expected_rows) > 0
    for row, expected_row in zip(rows, expected_rows, strict=True):
        assert row == {
            name: pytest.approx(value, rel=1e-7) if isinstance(value, float) else value
            for name, value in expected_row.items()
        }


@pytest.mark.parametrize("name", COMMANDS)
def test_the_cluster_gives_the_rows_of_duckdb(on_cluster, on_duckdb, name):
    assert_same(on_cluster[name], on_duckdb[name])


def test_the_compared_rows_hold_the_hard_cases(on_duckdb):
    calls = json.loads(on_duckdb["llm_calls"].out)
    assert len(calls) == 148  # each once, and the framework's wrapper not at all
    assert "$7.00" in on_duckdb["cost"].err
    assert "cashier" in [call["agent"] for call in calls]
    ours = [call["cost_usd"] for call in calls if call["model"] == "it's \\ ours"]
    assert ours == pytest.approx([0.00102, 0.003043])
    changed = {each["check"] for each in json.loads(on_duckdb["drift"].out) if each["verdict"] != "no change"}
    assert changed >= {"prompt", "tokens", "answers"}
    assert re.search("It is <varies>.*Prefer Lyon", on_duckdb["prompts"].out)


def test_both_workers_ran_an_executor(spark, on_cluster):
    workers = {path.parents[2] for path in Path(spark.folder).glob("*/app-*/*/stderr")}
    assert len(workers) == 2
    state = spark.state()
    assert "spanreel" in [app["name"] for app in state["completedapps"] + state["activeapps"]]


def test_errors_and_empty_windows(on_cluster):
    refused = on_cluster["bad column"]
    assert refused.code == 2
    assert "`nope` cannot be resolved" in refused.err
    assert len(refused.err.splitlines()) == 1
    assert (on_cluster["no calls"].code, on_cluster["no calls"].out) == (0, "[]\n")


def test_spark_connect(spark, folder, on_duckdb):
    [port] = free_ports(1)
    command = [spark.home / "bin" / "spark-submit", "--master", "local[1]"]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += ["--conf", "spark.connect.grpc.binding.address=127.0.0.1"]
    command += ["--conf", f"spark.connect.grpc.binding.port={port}", "spark-internal"]
    with Server(command, port, spark.variables):
        commands = {"latency": COMMANDS["latency"]}
        found = run(spark, folder, commands, "--engine", "spark", "--master", f"sc://127.0.0.1:{port}")
    assert_same(found["latency"], on_duckdb["latency"])
