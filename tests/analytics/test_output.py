import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

from spanreel.cli.output import progress
from tests.analytics.simulation import traffic
from tests.support.spans import llm, save, session, tool

HOSTILE = "=1+1 [red]x[/red] \x1b]0;title\x07\x9b2J\u202e"
COMMANDS = [
    ["sql", "select model, output_text from llm_calls"],
    ["cost", "--by", "model,recording"],
    ["latency"],
    ["drift", "a", "b", "--show-payloads"],
    ["show", "a", "--show-payloads"],
    ["diff", "a", "b", "--show-payloads"],
]


def record(name, *spans):
    save(f".spanreel/recordings/{name}.jsonl", session(name, *spans))


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_text_from_traces_stays_text(command, cli):
    for name in "ab":
        text = HOSTILE + name
        record(
            name, llm(text, system=text, prompt=text, answer=text, tool_names=[text]), tool(text, result=text)
        )
    table, sheet = cli(*command).out, cli(*command, "--format", "csv").out
    assert "[red]" in table
    assert "=1+1" in sheet
    assert not set("\x1b\x07\x9b\u202e") & set(table + sheet)
    assert not [cell for row in csv.reader(io.StringIO(sheet)) for cell in row if cell.startswith("=")]


@pytest.mark.parametrize(
    "command",
    [
        ["sql", "from llm_calls limit 2"],
        *COMMANDS[1:3],
        ["cost", "--as-model", "groq/llama-3.3-70b-versatile"],
        ["drift", "a", "b"],
        ["diff", "a", "b"],
        ["list"],
    ],
)
def test_tables_fit_eighty_columns(command, cli):
    model = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    record(
        "a", *traffic(1, 25), llm(model, (10**9, 10**7), provider="aws.bedrock", cache_read_tokens=999_999)
    )
    record("b", *traffic(2, 25, growth=3), llm("日本語のモデル" * 9))
    lines = cli(*command).out.splitlines()
    assert 0 < max(map(cell_len, lines)) <= 80
    assert command[0] == "sql" or any(line.startswith("─") for line in lines)


def test_values_keep_their_types(cli, rows):
    query = "select -1.5 as n, '-1' as t, null as u, [1] as l, date '2026-12-01' as d, 'nan'::double as n"
    assert rows("sql", query) == [{"n": -1.5, "t": "-1", "u": None, "l": [1], "d": "2026-12-01", "n_": None}]
    assert cli("sql", query, "--format", "csv").out == "n,t,u,l,d,n\n-1.5,'-1,,[1],2026-12-01,\n"


def test_progress_shows_only_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda answer=is_terminal: answer)
        with progress("Reading", 2) as advance:
            advance()
        assert ("Reading" in capsys.readouterr().err) == is_terminal


def test_help_imports_neither_duckdb_nor_prices():
    command = [sys.executable, "-X", "importtime", "-m", "spanreel", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imports
    assert "duckdb" not in imports
    assert "prices" not in imports


def test_csv_is_utf_8_whatever_the_pipe_s_code_page():
    Path("traces").mkdir()
    command = [
        sys.executable,
        "-m",
        "spanreel",
        "sql",
        "select chr(26085) as day",
        "traces",
        "--format",
        "csv",
    ]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (done.returncode, done.stdout.decode().split()) == (0, ["day", "日"]), done.stderr
