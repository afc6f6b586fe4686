import asyncio
import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import ANY

import pytest

import spanreel
from spanreel import ReplayMismatch, SpanreelError, SpanreelWarning
from spanreel_exporter.tracefile import read_spans, write_spans
from spanreel_instrumentation import attributes as attr
from tests.replayer.what_if.sdks import Chat, Seen, every_form, every_sdk
from tests.replayer.what_if.shop import replayed_steps

FOLDER = Path(".spanreel/recordings")


@pytest.mark.parametrize(
    ("point", "replayed", "ran", "live_model_calls"),
    [
        ({"fork_at_step": 0}, [], ["lookup", "refund"], 4),
        ({"fork_at_step": 2}, [0, 1], ["refund"], 3),
        ({"fork_at_tool": "refund"}, [0, 1, 2], ["refund"], 2),
        ({"fork_at_step": 4}, [0, 1, 2], ["refund"], 2),  # inside the tool, which has to run
        ({"fork_at_step": 5}, [0, 1, 2, 3, 4], [], 1),
    ],
)
def test_a_fork_replays_up_to_its_point_and_is_a_whole_recording(
    recorded, point, replayed, ran, live_model_calls
):
    original, recorded.closing_words = (FOLDER / "shop.jsonl").read_bytes(), "Sorry."
    with recorded.session(fork_name="branch", **point) as run:
        assert recorded.agent() == "Sorry."
    assert (replayed_steps(run), recorded.ran, len(recorded.prompts)) == (replayed, ran, live_model_calls)
    assert len(recorded.paid) == ran.count("refund")
    assert (FOLDER / "shop.jsonl").read_bytes() == original

    recorded.forget()
    (FOLDER / "shop.jsonl").unlink()
    with recorded.session("branch", mode="replay") as again:
        assert recorded.agent() == "Sorry."
    assert replayed_steps(again) == [0, 1, 2, 3, 4, 5]
    assert recorded.prompts == recorded.ran == recorded.paid == []


def test_a_branch_knows_its_parent(recorded):
    with recorded.session(fork_at_tool="refund") as run:
        recorded.agent()
    assert run.report.saved_to.name == "shop-fork.jsonl"

    def session_of(path):
        with spanreel.connect(path) as connection:
            query = "select attributes from spans where category = 'session'"
            return json.loads(connection.sql(query).fetchall()[0][0])

    branch, parent = session_of(run.report.saved_to), session_of(FOLDER / "shop.jsonl")
    assert (branch[attr.PARENT_RECORDING], branch[attr.FORK_STEP]) == ("shop", 3)
    assert branch[attr.PARENT_DIGEST] == parent[attr.RUN_DIGEST]


@every_form
@every_sdk
def test_a_fork_through_each_sdk(sdk, form, provider):
    ask = sdk(provider.url, *form)
    with spanreel.session("run.jsonl"):
        ask("one"), ask("two")
    with spanreel.session("run.jsonl", fork_at_step=1, fork_name="branch"):
        assert (ask("one"), ask("other")) == (Seen("echo: one"), Seen("echo: other"))
    with spanreel.session("branch.jsonl", "replay"):
        assert (ask("one"), ask("other")) == (Seen("echo: one"), Seen("echo: other"))
    assert len(provider.requests) == 3


def test_a_change_before_the_fork_is_a_mismatch(recorded):
    with pytest.raises(ReplayMismatch), recorded.session(fork_at_step=2):
        recorded.agent("You upset customers.")
    assert recorded.prompts == []
    assert not (FOLDER / "shop-fork.jsonl").exists()


def test_a_call_left_out_before_the_fork_is_a_mismatch(shop):
    with shop.session():
        shop.ask("a"), shop.lookup(1), shop.ask("b")
    with pytest.raises(ReplayMismatch, match="lookup"), shop.session(fork_at_step=2):
        shop.ask("a"), shop.ask("b")


def test_parallel_calls_keep_their_side_of_the_fork_in_any_order(shop):
    @spanreel.tool
    async def act(name):
        shop.ran.append(name)

    async def together(*names):
        await asyncio.gather(*map(act, names))

    with shop.session():
        asyncio.run(together("pay", "mail"))
    shop.forget()
    with shop.session(fork_at_step=1):
        asyncio.run(together("mail", "pay"))
    assert shop.ran == ["mail"]


def test_past_the_fork_a_repeat_is_live_even_with_allow_repeats(shop):
    with shop.session():
        shop.ask("a")
    with shop.session(fork_at_step=1, allow_repeats=True) as run:
        shop.ask("a"), shop.ask("a")
    assert [call.replayed for call in run.calls] == [True, False]


@pytest.mark.parametrize("strict_order", [False, True])
def test_a_live_model_sends_no_second_refund(recorded, strict_order):
    recorded.closing_words = "Sorry."
    with recorded.session(live=["llm"], strict_order=strict_order) as run:
        assert recorded.agent("Another prompt altogether.") == "Sorry."
    assert recorded.ran == recorded.paid == []
    assert replayed_steps(run) == [1, 3, 4]
    assert [path.name for path in FOLDER.iterdir()] == ["shop.jsonl"]


def test_a_live_model_that_asks_for_another_refund_does_not_get_it(recorded):
    recorded.order = 8
    with pytest.raises(ReplayMismatch, match="lookup"), recorded.session(live=["llm"]):
        recorded.agent()
    assert recorded.ran == recorded.paid == []


@pytest.mark.parametrize("live", ["llm", "tools"])
def test_http_outside_tools_stays_replayed(shop, live):
    def pay():
        return shop.http.post(shop.url + "/refunds", json={}).json()

    with shop.session():
        pay()
    with shop.session(live=live):
        assert pay() == {"paid": True}
    assert len(shop.paid) == 1


@pytest.mark.parametrize("strict_order", [False, True])
def test_live_tools_run_with_every_model_call_replayed(recorded, strict_order):
    with recorded.session(live=["tools"], strict_order=strict_order) as run:
        assert recorded.agent() == "Done."
    assert (recorded.ran, recorded.paid, recorded.prompts) == (["lookup", "refund"], [{"order": 7}], [])
    assert replayed_steps(run) == [0, 2, 4, 5]


def test_live_narrows_a_fork_and_fork_name_saves_it(recorded):
    recorded.closing_words = "Sorry."
    with recorded.session(fork_at_step=2, live=["llm"], fork_name="branch") as run:
        recorded.agent()
    assert (replayed_steps(run), recorded.paid) == ([0, 1, 3, 4], [])
    with recorded.session("branch", mode="replay"):
        assert recorded.agent() == "Sorry."


def test_a_fork_that_fails_saves_no_branch_but_keeps_what_was_paid_for(recorded):
    with pytest.raises(ZeroDivisionError), recorded.session(fork_at_step=5) as run:
        recorded.agent(), 1 / 0
    assert not (FOLDER / "shop-fork.jsonl").exists()
    assert run.report.kept_at.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fork_at_step": 7}, "has 6 steps"),
        ({"fork_at_tool": "refnd"}, "Did you mean 'refund'"),
        ({"fork_at_tool": "refund", "fork_at_step": 1}, "not both"),
        ({"fork_at_step": 1, "fork_name": "shop"}, "must differ"),
        ({"fork_at_step": 1, "mode": "record"}, "mode record"),
        ({"fork_name": "branch"}, "needs fork_at_step"),
        ({"live": ["model"]}, "llm"),
        ({"name": "nothing", "live": ["llm"]}, "needs a recording"),
    ],
)
def test_a_bad_fork_is_refused_before_any_call(recorded, options, message):
    with pytest.raises(SpanreelError, match=message), recorded.session(**options):
        recorded.agent()
    assert recorded.prompts == []


def test_replay_by_variable_refuses_a_fork(recorded, monkeypatch):
    monkeypatch.setenv("SPANREEL_MODE", "replay")
    with pytest.raises(SpanreelError, match="forbids"):
        recorded.session(fork_at_step=1)


@pytest.mark.parametrize(("point", "payments"), [({"fork_at_tool": "lookup"}, 1), ({"fork_at_step": 0}, 2)])
def test_plain_http_from_before_a_fork_at_the_first_step(shop, point, payments):
    for options in ({}, point):
        with shop.session(**options):
            shop.http.post(shop.url + "/charges", json={})
            shop.lookup(7)
    assert len(shop.paid) == payments


def test_plain_http_that_was_recorded_before_the_fork_is_not_sent_again_when_it_comes_late(shop):
    steps = [lambda: shop.ask("First"), lambda: shop.http.post(shop.url + "/charges", json={})]
    steps.append(lambda: shop.ask("Second"))
    for options, order in (({}, (0, 1, 2)), ({"fork_at_step": 1}, (0, 2, 1))):
        with shop.session(**options):
            for index in order:
                steps[index]()
    assert (len(shop.paid), len(shop.prompts)) == (1, 3)


def test_plain_http_that_was_recorded_after_the_fork_is_sent_when_it_comes_early(shop):
    steps = [lambda: shop.ask("First"), lambda: shop.ask("Second")]
    steps.append(lambda: shop.http.post(shop.url + "/charges", json={}))
    for options, order in (({}, (0, 1, 2)), ({"fork_at_step": 1}, (0, 2, 1))):
        with shop.session(**options):
            for index in order:
                steps[index]()
    assert (len(shop.paid), len(shop.prompts)) == (2, 3)


@pytest.mark.parametrize(
    ("options", "prompts", "message"),
    [
        ({"fork_at_step": 3}, "ab", "fork at step 3"),
        ({"fork_at_step": 2}, "a", "fork at step 2"),
        ({"fork_at_step": 1, "live": ["tools"]}, "ab", "fork at step 1"),
    ],
)
def test_a_fork_that_runs_nothing_live_says_so(shop, options, prompts, message):
    with shop.session():
        shop.lookup(1), shop.ask("a"), shop.ask("b")
    with pytest.warns(SpanreelWarning, match=f"Nothing ran live.*{message}"), shop.session(**options):
        shop.lookup(1)
        for prompt in prompts:
            shop.ask(prompt)


def test_an_override_that_meets_no_live_model_call_says_so(recorded):
    session = recorded.session(live=["tools"], override={"model": "other"})
    with pytest.warns(SpanreelWarning, match="override changed nothing"), session:
        recorded.agent()


def test_a_fork_after_the_last_step_can_carry_the_run_on(recorded, recwarn):
    with recorded.session(fork_at_step=6, override={"system": "Be kind."}):
        recorded.agent(), recorded.ask("And then?")
    assert len(recorded.prompts) == 1
    assert not [each for each in recwarn if each.category is SpanreelWarning]


def test_a_fork_replaces_an_earlier_branch_but_no_other_recording(recorded):
    for _ in range(2):
        with recorded.session(fork_at_step=5, fork_name="branch"):
            recorded.agent()
    original = (FOLDER / "shop.jsonl").read_bytes()
    with pytest.raises(SpanreelError, match="no branch"):
        recorded.session("branch", fork_at_step=0, fork_name="shop").__enter__()
    assert (FOLDER / "shop.jsonl").read_bytes() == original
    (FOLDER / "shop-fork.jsonl").write_text("Can't be read.")
    with pytest.raises(SpanreelError, match="no branch"):
        recorded.session(fork_at_step=0).__enter__()
    with recorded.session(live=["llm"]):  # which saves none
        recorded.agent()


def test_a_changed_request_before_a_fork_at_the_first_tool_is_not_sent(shop):
    def work(amount):
        shop.http.post(shop.url + "/charges", json={"amount": amount}), shop.lookup(7)

    with shop.session():
        work(10)
    with pytest.raises(ReplayMismatch, match="amount"), shop.session(fork_at_tool="lookup"):
        work(99)
    assert shop.paid == [{"amount": 10}]


def paying(shop):
    return spanreel.tool(name="pay")(lambda amount: shop.http.post(shop.url + "/charges", json=amount).json())


@pytest.mark.parametrize("live", [[], ["tools"]])
def test_a_live_tool_that_starts_early_sends_its_own_requests(shop, live):
    with shop.session():
        shop.ask("a"), paying(shop)(1)
    with shop.session(fork_at_step=1, live=live):
        paying(shop)(1), shop.ask("a")
    assert shop.paid == [1, 1]


def test_a_changed_tool_call_from_before_the_fork_does_not_run_when_it_starts_late(shop):
    async def pay(amount, is_late):
        for _ in range(3 * is_late):
            await asyncio.sleep(0)
        paying(shop)(amount)

    async def ask():
        shop.ask("a")

    async def work(*payment):
        await asyncio.gather(pay(*payment), ask())

    with shop.session():
        asyncio.run(work(1, False))
    with pytest.raises(ReplayMismatch, match="changed"), shop.session(fork_at_step=1):
        asyncio.run(work(2, True))
    assert shop.paid == [1]


def test_past_the_fork_a_tool_that_failed_before_it_can_be_tried_again(shop):
    @spanreel.tool
    def refund():
        if not shop.ran:
            raise ValueError("The bank is busy.")
        return "Done."

    for options in ({}, {"fork_at_step": 1}):
        with shop.session(**options):
            with pytest.raises(ValueError):
                refund()
            shop.ask("What now?")
            assert not options or refund() == "Done."
        shop.ran.append("the bank")


def test_a_recorded_retry_that_is_still_to_come_holds_no_new_call_back(shop):
    @spanreel.tool
    def search(words):
        shop.ran.append(words)
        if len(shop.ran) == 1:
            raise ValueError("The index is busy.")

    for options, words in (({}, "old"), ({"fork_at_step": 1}, "new")):
        with shop.session(**options):
            with pytest.raises(ValueError):
                search("a")
            shop.ask("Plan."), search(words), search("a")
    assert shop.ran == ["a", "old", "a", "new"]


@spanreel.tool
async def nap(seconds):
    await asyncio.sleep(seconds)
    return seconds


def test_a_branch_keeps_the_order_in_which_its_replayed_calls_finished(shop):
    async def work():
        tasks = [asyncio.create_task(nap(seconds)) for seconds in (0.2, 0)]
        return shop.ask(str([await task for task in asyncio.as_completed(tasks)]))

    with shop.session():
        asyncio.run(work())
    for name, options in (("shop", {"fork_at_step": 2}), ("shop-fork", {"mode": "replay"})):
        with shop.session(name, finish_order=True, **options):
            asyncio.run(work())
    assert len(shop.prompts) == 2


def test_the_replayed_winner_of_a_race_does_not_wait_for_a_live_loser(shop):
    async def race():
        tasks = [asyncio.create_task(nap(seconds)) for seconds in (0.01, 0.8)]
        [winner], [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        await asyncio.wait([loser])
        return winner.result()

    for options in ({}, {"fork_at_step": 1}):
        with shop.session(**options):
            assert asyncio.run(race()) == 0.01


def test_a_branch_is_as_old_as_the_answers_that_it_took_over(recorded):
    spans = read_spans(FOLDER / "shop.jsonl")
    day_ns = 86_400 * 10**9
    write_spans(
        FOLDER / "shop.jsonl",
        [replace(s, start_ns=s.start_ns - day_ns, end_ns=s.end_ns - day_ns) for s in spans],
    )
    for step, outcome in ((0, nullcontext()), (5, pytest.raises(ReplayMismatch, match="stale"))):
        with recorded.session(fork_at_step=step):
            recorded.agent()
        with outcome, recorded.session("shop-fork", mode="replay", ttl="1h"):
            recorded.agent()


@pytest.mark.parametrize("model", ["llama-3.3-70b-versatile", "gpt-4o-mini"])
@pytest.mark.parametrize("options", [{}, {"volatile": ["uuid"]}, {"max_tokens": 999}])
def test_the_replay_of_an_overridden_call_has_the_price_of_the_model_that_answered(
    provider, model, options, monkeypatch
):
    monkeypatch.setenv("GROQ_API_KEY", "dummy")
    ask, query = Chat(provider.url), "select provider, request_model, cost_usd from llm_calls"
    override = {"provider": "groq", "model": model, "base_url": f"{provider.url}/v1"}
    with spanreel.session("run.jsonl", override=override) as live:
        ask()
    with spanreel.session("run.jsonl", "replay", **options) as replayed:
        ask()
    assert replayed.sql(query) == live.sql(query) == [("groq", model, ANY)]
