import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import duckdb
import httpx2
import openai
import pytest

import spanreel
from spanreel import freeze_time
from spanreel.scripted import ScriptedProvider
from spanreel_analytics.comparison import compare_runs
from spanreel_analytics.texts import payload_texts
from spanreel_analytics.tree import flow
from spanreel_exporter import history
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from tests.support.spans import asked_with, llm, save, session, span, tool
from tests.support.systems import IS_POSIX, posix_only

DIR = Path(".spanreel/recordings")


@spanreel.tool
def weather(city):
    return {"city": city, "degrees": 12}


def run_agent(name, system="Be helpful.", **options):
    with ScriptedProvider() as provider, spanreel.session(name, **options) as run, spanreel.agent("support"):
        ask = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="dummy").chat.completions.create
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "Is Paris warm?"}]
        with spanreel.step("plan"):
            ask(model="gpt-4o", messages=messages)
        ask(model="gpt-4o", messages=[*messages, {"role": "user", "content": str(weather("Paris"))}])
    return run


def stored(name, *spans, **columns):
    return save(DIR / f"{name}.jsonl", session(name, *spans or [llm(prompt=name)], **columns))


def test_show_is_the_flow_and_keeps_payloads_back(cli):
    run = run_agent("a")
    shown = cli("show", "a").out
    assert shown.startswith(run.flow())
    assert [line.split("  ")[-2].strip() for line in shown.splitlines()[:-1]] == [
        "session a", "└─ agent support", "├─ step plan", "└─ llm gpt-4o", "├─ tool weather", "└─ llm gpt-4o",
    ]  # fmt: skip
    for format in ("table", "json", "csv"):
        assert "Paris" not in cli("show", "a", "--format", format).out
        assert "Is Paris warm?" in cli("show", "a", "--show-payloads", "--format", format).out
    assert cli("show", "a", "--show-payloads").out.count("Be helpful.") == 1


def test_a_digest_prefix_works_as_a_name(cli, rows):
    run_agent("a"), stored("other")
    [digest] = (row["digest"] for row in rows("list") if row["name"] == "a")
    assert rows("sql", "select digest from runs", "a") == [{"digest": digest}]
    for command in ("show", "list", "verify", "stats", "cost"):
        assert cli(command, digest[:8]) == cli(command, "a")
    assert cli("diff", digest[:8], "a").code == 0
    assert cli("clear", digest[:8], "--yes").code == 0
    assert [row["name"] for row in rows("list")] == ["other"]


def test_show_finds_a_run_in_the_traces_by_its_id(cli, refusal):
    save(".spanreel/traces/t.jsonl", [llm("o3", trace="abcdef01" * 4), llm(trace="abcdef02" * 4)])
    for spelled in ("abcdef01", "0xABCDEF01", "abcdef01-abcd-ef01"):
        assert cli("show", spelled).out.startswith("llm o3")
    assert "2 runs" in refusal("show", "abcdef")
    save(".spanreel/traces/u.jsonl", [llm("o1", session_id="fedcba98-7654")])
    assert cli("show", "FEDCBA98-76").out.startswith("llm o1")
    assert "No run in" in refusal("show", "123456", ".spanreel/traces")


def test_a_tree_survives_loops_and_depth():
    first, second = span(name="one"), span(name="two")
    second.trace_id, first.parent_span_id, second.parent_span_id = (
        first.trace_id,
        second.span_id,
        first.span_id,
    )
    assert len(flow([first, second]).splitlines()) == 2
    chain = [span()]
    for _ in range(2000):
        chain.append(span(parent=chain[-1]))
    assert len(flow(chain).splitlines()) == 2001


@posix_only
def test_show_is_a_git_textconv():
    def git(*arguments):
        variables = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.run(
            ["git", *arguments], capture_output=True, check=True, env=variables
        ).stdout.decode()

    padding = "Some rule. " * 100
    git("init")
    git("config", "diff.spanreel.textconv", f"{shlex.quote(sys.executable)} -m spanreel show --show-payloads")
    Path(".gitattributes").write_text("*.duckdb diff=spanreel\n")
    save("a.duckdb", session("a", llm(system=f"{padding}\nBe helpful.", prompt="Hi", answer="Hello")))
    git("add", "a.duckdb")
    save("a.duckdb", session("a", llm(system=f"{padding}\nBe terse.", prompt="Hi", answer="Hello")))
    changed = [" ".join(line.split()) for line in git("diff").splitlines()[4:] if line[0] in "+-"]
    assert [line for line in changed if "digest" not in line] == ["- Be helpful.", "+ Be terse."]


def test_diff_names_the_first_divergence(cli):
    run_agent("a"), run_agent("again"), run_agent("b", "Be terse, and never ever guess.")
    assert cli("diff", "a", "again").code == 0
    result = cli("diff", "a", "b")
    assert result.code == 1
    assert "First divergence: step 0, llm gpt-4o (changed)." in result.out
    assert "+$0.0000" in result.out
    assert "terse" not in result.out + cli("diff", "a", "b", "--format", "json").out
    assert cli("diff", "a", "b", "--show-payloads").out.count("Be [-helpful-] {+terse, and never") == 1


def test_key_order_is_no_difference():
    def run(**values):
        offered = llm(prompt="Hi", extra={attr.TOOL_DEFINITIONS: json.dumps([values])})
        return [offered, tool(arguments=values, result=values, at=1)]

    assert not compare_runs(run(a=1, b=2), run(b=2, a=1)).divergence
    assert [step.status for step in compare_runs(run(a=1, b=2), run(b=1, a=2)).steps] == ["changed"] * 2


@pytest.mark.parametrize(
    ("status", "old", "new", "differs"),
    [
        (200, {"a": 1, "b": 2}, {"b": 2, "a": 1}, False),
        (409, {"error": "out of stock"}, {"error": "card declined"}, True),
        (409, {"error": "sold", "request_id": "a"}, {"request_id": "b", "error": "sold"}, False),
        (400, {"error": f"Too long (req_{'1a' * 12})"}, {"error": f"Too long (req_{'2b' * 12})"}, False),
        (429, {"error": "wait 2s"}, {"error": "wait 3s"}, False),
    ],
)
def test_a_plain_reply_and_the_reason_for_a_refusal_count_by_their_values(status, old, new, differs):
    def run(body):
        transport = httpx2.MockTransport(lambda request: httpx2.Response(status, json=body))
        with spanreel.session("a", "passthrough") as run, httpx2.Client(transport=transport) as shop:
            shop.post("http://shop.test/refunds")
        return run.spans

    assert bool(compare_runs(run(old), run(new)).divergence) == differs


def test_results_that_answer_each_others_calls_are_a_difference():
    def run(called, answered, words=("yes", "no")):
        calls = [
            {"type": "tool_call", "id": id, "name": "check", "arguments": n} for n, id in enumerate(called)
        ]
        results = [
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": result}]}
            for id, result in zip(answered, words, strict=True)
        ]
        messages = [{"role": "assistant", "parts": calls}, *results]
        return [llm(prompt="Hi", extra={attr.INPUT_MESSAGES: json.dumps(messages)})]

    assert not compare_runs(run("ab", "ab"), run("xy", "xy")).divergence
    assert not compare_runs(run("ab", "ab"), run("xy", "yx", ("no", "yes"))).divergence
    assert compare_runs(run("ab", "ab"), run("xy", "yx")).divergence


def test_nor_is_what_a_client_makes_up_for_each_run():
    def run(content, key):
        with ScriptedProvider(lambda prompt: "Hi") as server:
            body = {"model": "m", "input": "Hi", "prompt_cache_key": key}
            transport = httpx2.MockTransport(lambda request: httpx2.Response(200))
            with spanreel.session("a", "record") as run, httpx2.Client(transport=transport) as shop:
                httpx2.post(f"{server.url}/v1/responses", json=body)
                shop.post("http://shop.test/files", files={"file": content})
        return run.spans

    first = run(b"one", "agents-sdk:run:1")
    assert not compare_runs(first, run(b"one", "agents-sdk:run:2")).divergence
    steps = compare_runs(first, run(b"two", "mine")).steps
    assert [list(step.changes) for step in steps] == [["prompt_cache_key"], ["request"]]


def test_only_the_messages_that_differ_are_named():
    def changes(old, new):
        return compare_runs([old], [new]).steps[0].changes

    def call(*texts, **columns):
        return asked_with(*((text.split()[0], text) for text in texts), **columns)

    old = call("system rule", "user one", "assistant two")
    added = call("system rule", "user example", "user one", "assistant two")
    assert changes(old, added) == {"message 1 (user)": "{+user example+}"}
    apart = call("user one", "assistant two", system="system rule", model="claude")
    assert list(changes(old, apart)) == ["model", "served model"]
    assert "instructions" in changes(old, call("user one", "assistant two", system="system rule"))


@pytest.mark.parametrize(
    "part",
    [
        '{"type": "server_tool_use", "id": "FRESH", "name": "bash", "input": {"command": "WHAT"}}',
        '{"type": "mcp_tool_use", "id": "FRESH", "name": "refund", "input": {"id": "WHAT"}}',
        '{"type": "code_interpreter_call", "container_id": "FRESH", "code": "WHAT"}',
        '{"type": "executableCode", "executableCode": {"id": "FRESH", "code": "WHAT"}, "signature": "FRESH"}',
        '{"type": "toolUse", "toolUse": {"toolUseId": "FRESH", "input": {"query": "WHAT"}}}',
        '{"type": "web_search_tool_result", "content": [{"url": "WHAT", "encrypted_content": "FRESH"}]}',
        '{"type": "document", "source": {"data": "WHAT"}}, {"type": "redacted_thinking", "data": "FRESH"}',
    ],
)
def test_a_providers_own_part_counts_without_its_ids(part):
    def run(what, fresh):
        parts = part.replace("WHAT", what).replace("FRESH", fresh)
        return [llm(extra={attr.OUTPUT_MESSAGES: f'[{{"role": "assistant", "parts": [{parts}]}}]'})]

    assert not compare_runs(run("ls", "1"), run("ls", "2")).divergence
    assert "[-ls-] {+rm+}" in compare_runs(run("ls", "1"), run("rm", "1")).divergence.changes["reply"]
    assert "{" not in payload_texts(run("ls", "1")[0])["reply"]  # the web app's side-by-side view


@pytest.mark.parametrize(
    ("role", "part", "setting", "counts"),
    [
        ("tool", {"type": "tool_call_response", "response": ""}, {"is_error": True}, True),
        ("tool", {"type": "tool_call_response", "response": ""}, {"parts": [{"inlineData": "QUJD"}]}, True),
        ("tool", {"type": "tool_call_response", "response": ""}, {"name": "find", "id": "1"}, False),
        ("user", {"type": "uri", "uri": "a.png"}, {"detail": "low"}, True),
        ("user", {"type": "uri", "uri": "a.png"}, {"detail": "auto", "mime_type": "image/png"}, False),
        ("user", {"type": "blob", "content": "QUJD"}, {"title": "Terms"}, True),
        ("user", {"type": "text", "content": "Hi"}, {"cache_control": {"type": "ephemeral"}}, False),
        ("assistant", {"type": "tool_call", "name": "find"}, {"namespace": "crm"}, True),
        ("assistant", {"type": "text", "content": "Hi"}, {"logprobs": [-0.1], "item_id": "1"}, False),
        ("user", None, {"name": "critic"}, True),
        ("assistant", None, {"name": "critic"}, True),
        ("system", None, {"developer": True}, False),
    ],
)
def test_what_the_model_is_told_beside_a_text_counts(role, part, setting, counts):
    def run(fields):
        message = {"role": role, "parts": [part | fields]} if part else {"role": role, "parts": [], **fields}
        return [llm(extra={attr.INPUT_MESSAGES: json.dumps([message])})]

    assert bool(compare_runs(run({}), run(setting)).divergence) == counts


def test_another_version_of_a_stored_prompt_is_a_difference():
    def run(version):
        body = {"input": "Hi", "prompt": {"id": "pmpt_1", "version": version}}
        return [llm(prompt="Hi", extra={attr.REQUEST_BODY: json.dumps(body)})]

    assert list(compare_runs(run("1"), run("2")).divergence.changes) == ["prompt"]


@pytest.mark.parametrize(
    ("old", "new", "statuses"),
    [
        ("a b", "a x b", "same added same"),
        ("a x b", "a b", "same removed same"),
        ("a x b", "a y b", "same added removed same"),
        ("a x y b", "a y x b", "same moved same same"),
        ("a x b", "c x b", "changed same same"),
    ],
)
def test_steps_are_aligned(old, new, statuses):
    def run(steps):
        return [
            tool(name, at=at) if name in "xy" else llm(prompt=name, at=at)
            for at, name in enumerate(steps.split())
        ]

    result = compare_runs(run(old), run(new))
    assert " ".join(step.status for step in result.steps) == statuses
    assert (result.divergence is None) == ("moved" in statuses.split())


def test_diff_says_that_replayed_calls_took_no_time(cli):
    save("live.jsonl", [llm()]), save("branch.jsonl", [llm(replayed=True)])
    assert "took no time" in cli("diff", "live.jsonl", "branch.jsonl").out
    assert "took no time" not in cli("diff", "live.jsonl", "live.jsonl").out


def test_stats_count_live_and_replayed_calls(cli, rows, refusal):
    assert "No session" in cli("stats").out
    for name in ("a", "a", "a", "b"):
        run_agent(name)
    [row] = rows("stats", "a")
    assert [row[name] for name in ("runs", "live_calls", "replayed_calls", "replay_rate")] == [3, 2, 4, 2 / 3]
    assert row["saved_usd"] == pytest.approx(2 * row["spent_usd"]) != 0
    assert cli("stats").out.splitlines()[-1].split()[:5] == ["total", "4", "4", "4", "50%"]
    assert "No session named 'c'" in refusal("stats", "c")
    if IS_POSIX:  # Windows keeps the file, which this process has open
        cli("clear", "--history", "--yes")
        assert rows("stats") == []


@pytest.mark.parametrize("limit", ["_MANY_SPOOLS", "_MANY_BYTES"])
def test_idle_history_is_compacted_and_still_counted(cli, rows, monkeypatch, limit):
    def run_as_a_new_process():
        history._close()
        run_agent("a")
        return sorted(path.suffix for path in history.history_files())

    monkeypatch.setattr(history, limit, 2 if limit == "_MANY_SPOOLS" else 5000)
    for _ in range(3):
        suffixes = run_as_a_new_process()
    assert suffixes == [".spool"] * 3  # their processes may still be running
    for path in history.history_files()[:2]:
        os.utime(path, (0, 0))
    assert run_as_a_new_process() == [".duckdb", ".spool", ".spool"]
    assert [(row["runs"], row["replayed_calls"]) for row in rows("stats")] == [(4, 6)]
    history._close()
    cli("clear", "--history", "--yes")
    assert rows("stats") == []


def test_a_clock_that_is_set_ahead_expires_no_recording(rows):
    stored("new", llm(day="now"), day="now")
    with freeze_time("2200-01-01"):
        assert [row["expired"] for row in rows("list", "--ttl", "7d")] == [False]


def test_list_names_and_skips_a_damaged_file(cli, rows):
    assert "no recordings" in cli("list").out
    stored("sub/good", llm(tokens=(10**6, 0)), tool(), day="2020-01-01")
    (DIR / "bad.duckdb").write_text("not a database")
    [row] = rows("list", "--ttl", "7d", code=2)
    assert [row[name] for name in ("name", "llm_calls", "tool_calls", "cost_usd", "expired")] == [
        "sub/good",
        1,
        1,
        2.5,
        True,
    ]
    assert "bad.duckdb" in cli("list").err


def test_clear_asks_first(cli, monkeypatch):
    path = stored("a")
    for answer, is_kept in (("", True), ("n\n", True), ("y\n", False)):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        assert cli("clear", "a").code == is_kept
        assert path.exists() == is_kept


def test_clear_takes_only_what_it_is_asked_to(cli, refusal):
    old, new, foreign = (
        stored("old", day="2020-01-01"),
        stored("new", llm(day="now"), day="now"),
        DIR / "data.jsonl",
    )
    foreign.write_text('{"mine": 1}\n')
    assert "Give one of" in refusal("clear")
    assert "Give one of" in refusal("clear", "old", "--all")
    assert "No ttl" in refusal("clear", "--expired", "--yes")
    assert "leads out of" in refusal("clear", "../old", "--yes")
    assert "not a Spanreel trace file" in refusal("clear", foreign, "--yes")
    cli("clear", "--expired", "--ttl", "7d", "--yes")
    assert (old.exists(), new.exists()) == (False, True)
    assert cli("clear", "--all", "--yes").code == 2
    assert (new.exists(), foreign.exists()) == (False, True)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        ("UPDATE spans SET payloads = replace(payloads, 'Paris', 'Turin') WHERE step = 0", "step 0"),
        ("UPDATE spans SET payloads = replace(payloads, 'degrees', 'celsius') WHERE step = 1", "step 1"),
        ("UPDATE spans SET payloads = NULL WHERE step = 0", "columns"),
        ("DELETE FROM spans WHERE step = 2", "added, removed or replaced"),
        (
            """INSERT INTO spans SELECT *
            REPLACE (repeat('a', 16) AS span_id, '{"service.name": "x"}' AS resource)
            FROM spans WHERE step = 2""",
            "added, removed or replaced",
        ),
        ("UPDATE spans SET input_tokens = 1 WHERE step = 0", "columns"),
    ],
)
def test_verify_finds_an_altered_file(edit, problem, rows):
    run = run_agent("a")
    assert [(row["status"], row["checked_calls"]) for row in rows("verify")] == [("intact", 3)]
    with duckdb.connect(run.path) as connection:
        connection.execute(edit)
    [row] = rows("verify", "a", code=1)
    assert problem in row["problems"][0]


def test_a_call_without_payloads_is_not_the_same_as_any_other_beside_calls_that_have_them():
    def run(prompt, **columns):
        return [llm(prompt=prompt, **columns).without_payloads(), tool(at=1)]

    assert not compare_runs(run("Hi"), run("Hi")).divergence
    assert list(compare_runs(run("Hi"), run("Bye")).divergence.changes) == ["content"]
    theirs = [run("Hi", source="openllmetry", tokens=(count, 1)) for count in (5, 6)]  # with no digest
    assert compare_runs(*theirs).divergence


def test_verify_says_what_it_could_not_check(rows, refusal):
    assert "no recordings" in refusal("verify")
    save("bare.duckdb", [each.without_payloads() for each in read_spans(stored("a"))])
    save("emptied.duckdb", [])
    assert [row["status"] for row in rows("verify", "bare.duckdb", "emptied.duckdb")] == ["unchecked"] * 2


@pytest.mark.parametrize("command", ["show", "verify", "list", "cost", "clear"])
def test_a_mistyped_name_gets_a_hint(command, refusal):
    stored("checkout")
    assert "Did you mean 'checkout'?" in refusal(command, "chekout")


def test_the_flow_says_how_a_reply_ended():
    ends = [{"refused": True}, {"finish_reasons": ["MAX_TOKENS"]}, {"finish_reasons": ["stop", None]}]
    calls = [llm(at=at, **end) for at, end in enumerate(ends)]
    refused, cut, whole = flow(calls).splitlines()
    assert refused.endswith("· refused") and cut.endswith("· cut at the token limit") and whole.endswith("ms")
    failed = [llm(error_type="404", extra={attr.RESPONSE_BODY: "No such model."})]
    assert "reply: No such model." in flow(failed, show_payloads=True)
    assert "No such model." not in flow(failed)


def test_the_flow_shows_reasoning_before_the_reply_and_diff_passes_over_it():
    def thinking(thought):
        parts = [{"type": "reasoning", "content": thought}, {"type": "text", "content": "No."}]
        return [llm(extra={attr.OUTPUT_MESSAGES: json.dumps([{"role": "assistant", "parts": parts}])})]

    shown = flow(thinking("It is too late."), show_payloads=True)
    assert shown.endswith("reasoning: It is too late.\n  reply: No.")
    assert "too late" not in flow(thinking("It is too late."))
    assert "reasoning" not in flow(thinking(None), show_payloads=True)
    assert not compare_runs(thinking("It is too late."), thinking("Too late."), None).divergence


def test_the_flow_gives_an_images_size_and_hash_in_place_of_its_bytes():
    def shown(content):
        part = {"type": "blob", "modality": "image", "content": content}
        call = llm(extra={attr.INPUT_MESSAGES: json.dumps([{"role": "user", "parts": [part]}])})
        return flow([call], show_payloads=True).splitlines()[1]

    first, second = shown("iVBO" * 9000 + "AA=="), shown("iVBO" * 9000 + "BA==")
    assert "[blob] <36,004 characters, sha256 " in first and len(first) < 100 and first != second


def test_calls_that_start_together_are_numbered_as_a_fork_counts_them():
    slow, quick = flow([tool("quick", at=1, ms=1), tool("slow", at=1, ms=9)]).splitlines()
    assert "quick  #0" in quick and "slow  #1" in slow
