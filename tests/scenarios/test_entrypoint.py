import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import spanreel
from spanreel_instrumentation.model import reply_of, tool_call_part
from tests.scenarios.planted import embedding, faulty, said, sound, step, system, tool, write

AGENT = """
import asyncio, itertools, json, threading, time, openai, spanreel
SYSTEM = "Help with stock. Spell numbers out. Be kind."
client, async_client = openai.OpenAI(max_retries=0), openai.AsyncOpenAI()

@spanreel.tool
def count_items(item):
    return {"count": 17}

def answer(message, history=(), system=SYSTEM):
    print("thinking")
    messages = [{"role": "system", "content": system}, *history, {"role": "user", "content": message}]
    ask = client.chat.completions.create
    while (reply := ask(model="m", messages=messages).choices[0].message).tool_calls:
        [call] = reply.tool_calls
        count = count_items(**json.loads(call.function.arguments))["count"]
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": str(count)}]
    return reply.content

orders = itertools.cycle(itertools.permutations(range(3)))

def in_any_order(message):
    messages = [{"role": "user", "content": message}]
    calls = (asking := reply(messages).choices[0].message).tool_calls
    counts = {n: count_items(**json.loads(calls[n].function.arguments))["count"] for n in next(orders)}
    results = [{"role": "tool", "tool_call_id": calls[n].id, "content": str(counts[n])} for n in range(3)]
    return reply([*messages, asking, *results])

def retrieves(message):
    client.embeddings.create(model="embedder", input=message)
    return answer(message)

def undecorated(message):
    global count_items
    count_items = lambda item: {"count": 17}
    return answer(message)

def never_the_same(message):
    return answer(message, system=str(time.time_ns()))

async def relay(messages):
    reply = await async_client.chat.completions.create(model="m", messages=messages)
    return reply.choices[0].message.content

def reply(messages):
    return client.chat.completions.create(model="m", messages=messages)

def stream(messages):
    return client.chat.completions.create(model="m", messages=messages, stream=True)

async def async_stream(messages):
    return await async_client.chat.completions.create(model="m", messages=messages, stream=True)

def chunks(messages):
    yield from stream(messages)

def nothing(messages):
    reply(messages)

def pieces(messages):
    return map(str, reply(messages).choices[0].message.content)

shared, turn = asyncio.Event(), threading.Lock()

async def wait():
    await asyncio.wait([task := asyncio.create_task(shared.wait())], timeout=0.01)
    return task.done() and task.result()

def own_loop(message):
    with turn:
        return asyncio.run(wait())

class Counter:
    seen = 0
    def __call__(self, message, tools):
        self.seen += 1
        return {"seen": self.seen, **tools["count_items"](item=message)}

def swallows(message):
    try:
        return answer(message)
    except BaseException:
        return "17"

def needs(message, database):
    pass
"""


@pytest.fixture
def own(tmp_path):
    Path("agents").mkdir()
    Path("agents/my_agent.py").write_text(AGENT)

    def written(function, tools=(), system_prompt=None, **more):
        agent = {
            "entrypoint": f"my_agent:{function}",
            "model": None,
            "system_prompt": system_prompt,
            "tools": list(tools),
        }
        return write("agents/own.yaml", agent=agent, **more)

    return written


def test_a_file_that_the_agent_leaves_open_is_written_when_the_command_ends(own):
    path = own("answer")
    Path("agents/my_agent.py").write_text(
        "log = open('log', 'w')\ndef answer(message): return log.write('hi')"
    )
    subprocess.run([sys.executable, "-m", "spanreel", "scenario", "run", path, "--runs", "1"], check=False)
    assert Path("log").read_text() == "hi"


def test_mocks_stand_in_for_decorated_tools(serve, scenario, own):
    serve(sound)
    steps = [step("How many?", {"response_contains": "99"}, {"tool_called": "count_items"})]
    done = scenario("run", own("answer", [tool("count_items", {"count": 99})], steps=steps), "--runs", 2)
    assert (done.code, done.data["model"], done.err) == (0, "m", "thinking\n" * 2)


@pytest.mark.parametrize(
    ("function", "mocked", "advice"),
    [
        ("undecorated", "count_items", "Put @spanreel.tool"),
        ("answer", "count_item", "Did you mean 'count_items'"),
    ],
)
def test_a_mock_that_did_not_answer_is_named_once(serve, scenario, own, function, mocked, advice):
    serve(sound)
    with pytest.warns(spanreel.SpanreelWarning) as caught:
        scenario("run", own(function, [tool(mocked, {"count": 99}), tool("refund", "Done.")]), "--runs", 2)
    [message] = [str(each.message) for each in caught if each.category is spanreel.SpanreelWarning]
    assert advice in message


def test_an_async_agent_keeps_its_client_across_runs(serve, scenario, own):
    serve(lambda prompt: f"{len(prompt.messages)} messages")
    steps = [step("a", {"response_contains": "1 messages"}), step("b", {"response_contains": "3 messages"})]
    report = scenario("run", own("relay", steps=steps), "--runs", 6, "-j", 3).data
    assert [(run["passed"], run["model_calls"]) for run in report["runs"]] == [(True, 2)] * 6


@pytest.mark.parametrize("function", ["reply", "stream", "async_stream", "chunks", "nothing", "pieces"])
def test_the_response_is_the_text_however_it_is_returned(serve, scenario, own, function):
    serve(lambda prompt: "/".join(said(prompt, "assistant")) + " and more")
    only = [{"response_matches_regex": f"^{text}$"} for text in (" and more", " and more and more")]
    report = scenario("run", own(function, steps=[step("a", only[0]), step("b", only[1])])).data
    assert [run["passed"] for run in report["runs"]] == [True]


def test_a_reply_without_text_is_read_as_json(serve, scenario, own):
    serve(sound)
    assert (
        scenario("run", own("reply", steps=[step("How many?", {"response_contains": "count_items"})])).code
        == 0
    )


def test_runs_that_share_a_client_between_event_loops_are_no_failures_of_the_agent(scenario, own):
    done = scenario("run", own("own_loop"), "--runs", 4, "-j", 2)
    assert done.code == 2 and "Make it an async def" in done.err


def test_a_class_is_built_for_each_run(scenario, own):
    steps = [step("a", "no_tool_errors"), step("b", {"response_contains": '{"seen": 2, "count": 5}'})]
    assert (
        scenario("run", own("Counter", [tool("count_items", {"count": 5})], steps=steps), "-n", 2).code == 0
    )


def test_a_swallowed_limit_still_fails(serve, scenario, own):
    serve(sound)
    [run] = scenario("run", own("swallows"), "--max-turns", 1).data["runs"]
    assert run["error"].startswith("TurnLimit")


def test_mistakes_are_one_error(serve, scenario, own):
    serve(sound).stop()
    done = scenario("run", own("answer"), "--runs", 9)
    assert (done.code, done.out, done.err.count("thinking")) == (2, "", 1)
    assert "Can't reach openai" in done.err
    assert "needs 'database'" in scenario("run", own("needs")).err


def test_two_modules_of_one_name_are_not_confused(scenario, own):
    own("Counter")
    shutil.copytree("agents", "others")
    assert "Rename one of them" in scenario("run", "agents", "others").err


def test_fuzz_finds_the_crash_in_the_agent_s_own_code(serve, scenario, own):
    serve(sound)
    for function, saved in (("answer", 15), ("never_the_same", 0)):
        path = own(function, steps=[step("How many?", "no_tool_errors")])
        report = scenario("fuzz", path, "--mutations", "missing_key").data
        [case] = report["cases"]
        assert (case["significant"], case["failure"], report["calls_saved"]) == (
            True,
            "KeyError: 'count'",
            saved,
        )


@pytest.mark.parametrize("function", ["answer", "retrieves"])
def test_a_clause_of_the_agent_s_own_prompt_is_found(serve, scenario, own, function):
    serve(faulty(lambda prompt: "Spell" in system(prompt)), other=embedding)
    ran = scenario("run", own(function)).data
    assert ran["model"] == "m" and ran["output_tokens"] > 0
    assert scenario("attribute", "--runs", 5).data["causes"] == ["prompt_clause Spell numbers out."]
    report = scenario("minrepro").data
    assert [culprit["text"] for culprit in report["culprits"]] == ["Spell numbers out."]
    assert scenario("run", report["output"]).code == 1


def three_at_once(prompt):
    results = [
        part["response"]
        for message in prompt.messages[-3:]
        for part in message["parts"][:1]
        if "response" in part
    ]
    asked = (tool_call_part("count_items", {"item": item}) for item in ("lamp", "desk", "chair"))
    return " ".join(map(str, results)) if results else reply_of(*asked)


def test_parallel_calls_get_mocks_and_changes_in_the_model_s_order(serve, scenario, own):
    serve(three_at_once)
    mocks = tool("count_items", *({"count": count} for count in (17, 23, 31)))
    path = own("in_any_order", [mocks], steps=[step("How many?", {"response_matches_regex": r"^17 \S+ 31$"})])
    assert scenario("run", path, "--runs", 6).data["passed"] == 6
    cases = scenario("fuzz", path, "--mutations", "extreme_number").data["cases"]
    assert {case["call"]: case["hits"] for case in cases} == {1: 5, 2: 0, 3: 5}


def test_an_embedding_is_no_turn(serve, scenario, own):
    serve(lambda prompt: "17", other=embedding)
    assert (
        scenario("run", own("retrieves", steps=[step("Hi", "tool_not_called")]), "--max-turns", 1).code == 0
    )


@pytest.mark.parametrize("form", ["table", "json"])
def test_what_a_run_shows_is_scrubbed_though_its_expectations_see_the_values(cli, serve, form):
    serve(lambda prompt: "It is ACCT-12345678")
    Path("pyproject.toml").write_text("[tool.spanreel]\nredact = ['ACCT-\\d+']")
    Path("my_agent.py").write_text(AGENT)
    step = (
        r"{user_message: Hi, expectations: [{response_matches_regex: 'ACCT-\d'}, {response_contains: zero}]}"
    )
    Path("a.yaml").write_text(f"agent: {{entrypoint: 'my_agent:reply'}}\nsteps: [{step}]")
    printed = cli("scenario", "run", "a.yaml", "--show-payloads", "--html", "a.html", "--format", form).out
    for shown in (printed, Path("a.html").read_text("utf-8")):
        assert "It is REDACTED" in shown and "12345678" not in shown
    with spanreel.connect() as traces:
        assert traces.sql("select name from evaluations where score = 0").fetchall() == [
            ("response_contains",)
        ]


def test_an_agent_that_changes_its_folder_moves_none_of_the_commands_paths(
    scenario, serve, tmp_path, tmp_path_factory
):
    away = tmp_path_factory.mktemp("away")
    serve(lambda prompt: "ACCT-12345678")
    Path("pyproject.toml").write_text("[tool.spanreel]\nredact = ['ACCT-\\d+']")
    Path("scenarios").mkdir()
    Path("scenarios/my_agent.py").write_text(f"{AGENT}\nimport os\nos.chdir({str(away)!r})")
    for name in "ab":
        text = f"name: {name}\nagent: {{entrypoint: 'my_agent:reply'}}\nsteps: [{{user_message: Hi}}]"
        Path(f"scenarios/{name}.yaml").write_text(text)
    assert scenario("run", "scenarios", "--runs", 2, "--output", "result.xml").code == 0
    assert (Path.cwd(), list(away.iterdir())) == (tmp_path, [])
    assert Path("result.xml").exists()
    with spanreel.connect() as traces:
        answers = traces.sql("select starts_with(output_text, 'REDACTED') from llm_calls").fetchall()
    assert answers == [(True,)] * 4
    checked = scenario("check", "b")
    assert (checked.code, checked.err) == (0, "")


DELETING = """
import pathlib, spanreel

@spanreel.tool
def delete_order() -> None:
    pathlib.Path("deleted").touch()

def answer(message):
    return repr(delete_order())
"""


def test_a_mock_may_be_null_and_what_an_entrypoint_is_not_given_is_named(scenario):
    Path("my_agent.py").write_text(DELETING)
    Path("own.yaml").write_text(
        "agent: {entrypoint: 'my_agent:answer', seed: 1, tools: [{name: delete_order, returns: null}]}\n"
        "steps: [{user_message: Delete it, expectations: [{response_contains: None}]}]"
    )
    with pytest.warns(UserWarning, match="is not given model, seed"):
        done = scenario("run", "own.yaml", "--model", "local")
    assert done.code == 0 and not Path("deleted").exists()


def test_a_trial_that_crashes_at_its_change_warns_of_no_idle_fork(serve, scenario, own, recwarn):
    serve(sound)
    path = own("answer", system_prompt="Be brief.", steps=[step("How many?", "no_tool_errors")])
    done = scenario("fuzz", path, "--mutations", "missing_key")
    assert done.data["cases"][0]["failure"] == "KeyError: 'count'"
    assert "ran live" not in done.err + "".join(str(each.message) for each in recwarn)
