import json
import sys
from pathlib import Path

import pytest

import spanreel
from spanreel import cohorts
from spanreel.cohort_changes import other_replies
from spanreel.cohort_replay import replay_cohort
from spanreel.scenarios.runs import ROLE
from spanreel.scripted import ScriptedProvider, echo, tool_call
from spanreel_exporter.foreign import normalise
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from tests.launcher.conftest import APP, RUN, write_app
from tests.support import foreign
from tests.support.spans import llm, span

AGENT = """
import spanreel

def answer(question):
    with spanreel.agent("support", input=question):
        ask(question["text"])

if __name__ == "__main__":
    answer(spanreel.run_input())
"""
COHORT = ("replay", "--from", "store")


@pytest.fixture(autouse=True)
def store(provider):
    price = "[[price]]\nmodel = '{0}'\ninput = {1}\noutput = {1}\n"
    Path("prices.toml").write_text(price.format("gpt-4o-mini", 1e6) + price.format("big", 3e6))
    write_app(AGENT)
    exec(APP + AGENT, app := {"__name__": "app"})
    for text in ("refund one", "refund two", "hours", "crash"):
        with spanreel.session(f"store/{text}.jsonl"):
            app["answer"]({"text": text})
    provider.requests.clear()


def test_runs_are_grouped_by_their_first_divergence(cli, provider):
    changed = 'assert question["text"] != "crash"; ask(question["text"].replace("refund", "return"))'
    write_app(AGENT.replace('ask(question["text"])', changed))
    result = cli(*COHORT, "--prices", "prices.toml", "--html", *RUN)
    assert (result.code, provider.requests) == (1, [])
    assert result.out.startswith("CHANGED 4 runs: 1 unchanged, 2 diverged, 1 failed")

    (path,) = cohorts.saved_paths()
    assert "4 of 4 done" in result.err
    assert "refund" not in path.read_text() + path.with_suffix(".html").read_text("utf-8")
    assert [(group.status, len(group.members), group.cause) for group in cohorts.load(path).groups] == [
        ("unchanged", 1, ""),
        ("diverged", 2, "step 0, llm: messages[0].content changed"),
        ("failed", 1, "ends with exit status 1 (AssertionError)"),
    ]
    assert len(cli("report", "show", path, "--format", "csv").out.splitlines()) == 5


@pytest.mark.parametrize(
    "where",
    [
        "recording = 'hours' -- of runs",
        "output_text = 'echo: hours'",
        "recording = 'hours' and category = 'agent'",
    ],
)
def test_a_condition_is_about_runs_calls_or_spans(cli, where):
    result = cli(*COHORT, "--where", where, "--format", "json", *RUN)
    assert result.code == 0
    assert [member["status"] for member in json.loads(result.out)["members"]] == ["unchanged"]


def test_another_tools_spans_replay_and_a_missing_input_is_named(cli, provider):
    write_spans(Path("foreign.jsonl"), [call := normalise(foreign.foreign_call())])
    body = {"model": call.attributes["gen_ai.request.model"], "messages": foreign.MESSAGES}
    write_app(f"httpx.post(os.environ['OPENAI_BASE_URL'] + '/chat/completions', json={body})")
    result = cli("replay", "--from", "foreign.jsonl", "--where", "llm_calls = 1", *RUN)
    assert (result.code, provider.requests) == (0, [])
    assert "No input is noted in 1 run" in result.err


def test_a_cohort_with_a_damaged_file_does_not_pass(cli):
    Path("store/cut.duckdb").write_text("cut")
    result = cli(*COHORT, "--limit", "1", *RUN)
    assert (result.code, "cut.duckdb" in result.err) == (1, True)
    assert result.out.startswith("INCOMPLETE 1 run: 1 unchanged; 1 file not read")


def test_an_earlier_replay_is_no_member(cli):
    write_spans(Path("replays.jsonl"), [llm(replayed=True)])
    assert "No run with a live call" in cli("replay", "--from", "replays.jsonl", *RUN).err


def test_an_experiment_shows_the_change_in_cost_and_shares_one_budget(cli, provider):
    live = ("--live", "llm", "--override", "model=big", "--prices", "prices.toml", "--max-cost-usd", "25")
    result = cli(*COHORT, *live, "--jobs", "1", "--format", "json", *RUN)
    content = json.loads(result.out)
    assert [json.loads(request.body)["model"] for request in provider.requests] == ["big", "big"]
    assert (result.code, content["counts"]["skipped"]) == (1, 2)
    before, after = content["groups"][0]["cost_usd"]
    assert after == pytest.approx(3 * before)


@pytest.mark.parametrize(
    ("body", "cause", "is_priced"),
    [
        ('ask(question["text"]); raise KeyError', "ends with exit status 1 (KeyError)", False),
        ('ask("other")', "step 0, llm: messages[0].content changed", False),
        ('spanreel.tool(name="look")(print)()', "step 0, look: not recorded", False),
        ("pass", "step 0, llm: unused", True),
    ],
)
def test_a_run_that_was_cut_short_is_not_taken_for_a_cheaper_one(body, cause, is_priced):
    write_app(AGENT.replace('ask(question["text"])', body))
    [member] = replay_cohort(["store"], "recording = 'hours'", RUN[1:], {"prices": "prices.toml"}).members
    assert (member.cause, member.after is not None) == (cause, is_priced)


def test_one_services_part_of_a_trace_replays_with_its_own_input(cli):
    _, agent, call = read_spans(Path("store/hours.jsonl"))
    gateway = span("agent", service="gateway", day="2020-01-01", extra={attr.INPUT: '{"text": "routed"}'})
    for each, parent in ((agent, gateway), (call, agent)):
        each.trace_id, each.parent_span_id = gateway.trace_id, parent.span_id
        each.resource = {attr.SERVICE_NAME: "support"}
        del each.attributes[attr.RUN_ID]
    others = [
        llm(parent=gateway, prompt="Route.", service="gateway"),
        llm(prompt="Alone.", service="gateway"),
    ]
    write_spans(Path("fleet.jsonl"), [gateway, agent, call, *others])

    whole = cli("extract", gateway.trace_id, "fleet.jsonl", "-o", "whole")
    assert "gateway, support. To replay one of them, give --service" in whole.err
    assert cli("replay", "whole", *RUN).code == 1
    assert cli("extract", gateway.trace_id, "fleet.jsonl", "-o", "part", "--service", "support").err == ""
    assert cli("replay", "part", *RUN).code == 0
    assert cli("export", "part", "fleet.jsonl", "-o", "both.jsonl").code == 0
    assert cli("verify", "both.jsonl").code == 0
    assert "PASSED 1 run" in cli("replay", "--from", "fleet.jsonl", "--service", "support", *RUN).out
    assert (
        "gateway, support"
        in cli("extract", gateway.trace_id, "fleet.jsonl", "-o", "x", "--service", "sup").err
    )
    assert "of the service 'sup'" in cli("replay", "--from", "fleet.jsonl", "--service", "sup", *RUN).err


def test_a_services_own_session_is_intact_beside_the_rest_of_its_trace(cli):
    own = read_spans(Path("store/hours.jsonl"))
    for each in own:
        each.resource = {attr.SERVICE_NAME: "support"}
    elsewhere = llm(parent=own[1], prompt="Look it up.", service="search")
    del elsewhere.attributes[attr.RUN_ID]
    write_spans(Path("fleet.jsonl"), [*own, elsewhere])
    assert cli("verify", "fleet.jsonl").code == 0
    assert cli("extract", elsewhere.trace_id, "fleet.jsonl", "-o", "part", "--service", "support").code == 0
    assert cli("export", "part", "fleet.jsonl", "-o", "both.jsonl").code == 0
    assert cli("verify", "both.jsonl").code == 0


def test_a_live_reply_in_other_words_is_a_divergence():
    live = {"live": "llm", "override": {"user_message": "something else"}}
    cohort = replay_cohort(["store"], None, [sys.executable, "app.py"], live, limit=1)
    assert [(each.status, each.cause) for each in cohort.members] == [
        ("diverged", "step 0, llm: replied in other words")
    ]


def experiment(monkeypatch, code, *scripts):
    """The cause of the divergence of one run that was recorded with the first script, and gets the second."""
    script, later = scripts
    write_app(code)
    with ScriptedProvider(lambda prompt: script(prompt)) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
        with spanreel.session("one.jsonl", "record"):
            exec(APP + code, {"__name__": "recorded"})
        script = later
        [member] = replay_cohort(["one.jsonl"], None, [sys.executable, "app.py"], {"live": "llm"}).members
    return member.cause


@pytest.mark.parametrize(("label", "cause"), [("spam", ""), ("ham", "step 0, llm: chose other arguments")])
def test_a_structured_answer_that_changed_is_a_divergence(monkeypatch, label, cause):
    scripts = (lambda prompt, each=each: tool_call("result", label=each) for each in ("spam", label))
    assert experiment(monkeypatch, "ask('Label this.')", *scripts) == cause


def test_calls_that_start_in_another_order_are_no_divergence(monkeypatch):
    code = "[ask(text) for text in ('ab' if __name__ == 'recorded' else 'ba')]"
    assert experiment(monkeypatch, code, echo, echo) == ""
    swapped = {"echo: a": "echo: b", "echo: b": "echo: a"}
    assert "step 0" in experiment(monkeypatch, code, echo, lambda prompt: swapped[echo(prompt)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--where", "false", *RUN), "No run"),
        (("--where", "nonsense = 1", *RUN), "nonsense"),
        ((), "needs the command"),
        (("--mode", "extend", *RUN), "changes no recording"),
        (("--override", "model=big", *RUN), "needs --live"),
        (("--", "no-such-program"), "no such program"),
        (("--override", "modle=big", "--live", "llm", *RUN), "modle"),
    ],
)
def test_bad_usage_runs_nothing(cli, arguments, message):
    result = cli(*COHORT, *arguments)
    assert result.code == 2
    assert message in result.err


TEAM = """
import spanreel

@spanreel.tool
def look_up():
    with spanreel.agent("clerk") as clerk:
        clerk.note(answer="open")

def team():
    look_up()
    for name in ("planner", "writer"):
        with spanreel.agent(name) as agent:
            agent.note(answer=ask(name) and name + "s")

if __name__ == "__main__":
    team()
"""


@pytest.mark.parametrize(("ending", "status"), [("'s'", "unchanged"), ("'s' * (name < 'w')", "diverged")])
def test_a_later_agent_s_answer_counts_and_one_in_a_replayed_tool_does_not(cli, ending, status):
    exec(APP + TEAM, app := {"__name__": "app"})
    with spanreel.session("team.jsonl"):
        app["team"]()
    write_app(TEAM.replace('"s"', ending))
    result = cli("replay", "--from", "team.jsonl", "--format", "json", *RUN)
    assert [member["status"] for member in json.loads(result.out)["members"]] == [status]


def test_a_live_reply_is_compared_in_every_choice():
    def answered(*texts):
        choices = [{"role": "assistant", "parts": [{"type": "text", "content": text}]} for text in texts]
        return [llm(prompt="Hi", answer=texts[0], extra={"gen_ai.output.messages": json.dumps(choices)})]

    assert not other_replies(answered("a", "b"), answered("a", "b"))
    assert "other choices" in other_replies(answered("a", "b"), answered("a", "c"))


def test_live_replies_that_are_not_stored_are_not_called_unchanged(cli):
    write_app(code := "ask('hours')")
    with spanreel.session("blind/run.jsonl", payloads="none"):
        exec(APP + code, {})
    result = cli("replay", "--from", "blind", "--live", "llm", "--payloads", "none", "--format", "json", *RUN)
    [member] = json.loads(result.out)["members"]
    assert (result.code, member["status"], "not stored" in member["cause"]) == (1, "failed", True)


def test_a_scenarios_judge_and_experiments_are_no_runs_of_the_application():
    for text, role in (("hours", "run"), ("crash", "judge"), ("refund one", "fuzz")):
        spans = read_spans(path := Path(f"store/{text}.jsonl"))
        spans[0].attributes[ROLE] = role
        write_spans(path, spans)
    assert len(replay_cohort(["store"], None, RUN[1:]).members) == 2
