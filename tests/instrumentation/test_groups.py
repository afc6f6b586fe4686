"""`spanreel.agent()` and `spanreel.step()`."""

import asyncio
import threading

import joblib
import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation.model import Reply, reply_of, tool_call_part
from tests.instrumentation import sdks
from tests.support.recording import RECORDING


@spanreel.tool
def weather(city):
    return "Clear"


async def test_concurrent_agents_each_hold_their_own_calls():
    client = sdks.in_memory_openai("http://model.test", is_async=True)

    async def work(name):
        async with spanreel.agent(name):
            await asyncio.sleep(0)
            await spanreel.step(f"{name} asks")(sdks.chat)(client, stream=False)

    with spanreel.session(RECORDING) as run:
        await asyncio.gather(work("one"), work("two"))
    names = {span.span_id: span.name for span in run.spans}
    calls = [span for span in run.spans if span.category == "llm"]
    assert {(call.attributes[attr.AGENT_NAME], names[call.parent_span_id]) for call in calls} == {
        ("one", "one asks"),
        ("two", "two asks"),
    }


async def test_the_flow_shows_notes_and_a_tool_has_the_models_call_id():
    with spanreel.session(RECORDING) as run, spanreel.agent("support", input="Umbrella?") as agent:
        with spanreel.step("plan") as step:
            await sdks.chat(sdks.in_memory_openai("http://model.test"), stream=True)
            step.note(decision="look it up")
        weather("Lima")
        weather("São Paulo")
        agent.note(answer="Leave it home")
    assert all(note in run.flow() for note in ("Umbrella?", "look it up", "Leave it home"))
    tools = [span.attributes for span in run.spans if span.category == "tool"]
    assert [tool.get(attr.TOOL_CALL_ID) for tool in tools] == [None, "call12345"]


@pytest.mark.parametrize(
    ("asked", "linked"),
    [
        (["sky-weather"], "0"),
        (["mcp__sky__weather"], "0"),
        (["bad_weather"], None),
        (["sky.weather", "weather"], "1"),
    ],
)
async def test_the_models_name_for_a_tool_may_start_with_a_groups(asked, linked):
    calls = [tool_call_part(name, {"city": "Lima"}, str(number)) for number, name in enumerate(asked)]
    reply = Reply([{"role": "assistant", "parts": calls, "finish_reason": "tool_call"}])
    with ScriptedProvider([reply]) as server, spanreel.session(RECORDING) as run:
        await sdks.chat(sdks.openai_client(server.url), stream=False)
        weather("Lima")
    assert run.sql("select tool_call_id from tool_calls") == [(linked,)]


def test_a_tool_that_starts_before_the_stream_ends_has_its_call_id():
    calls = [tool_call_part("weather", {"city": "Lima"}, id) for id in ("one", "two")]
    with ScriptedProvider([reply_of(*calls)]) as server, spanreel.session(RECORDING) as run:
        tools = [{"type": "function", **sdks.FUNCTION}]
        for event in sdks.openai_client(server.url).responses.create(
            model="m", input="?", tools=tools, stream=True
        ):
            if event.type == "response.output_item.done" and event.item.call_id == "one":
                weather("Lima")
        weather("Lima")
        weather("Lima")
    assert run.sql("select tool_call_id from tool_calls order by step") == [("one",), ("two",), (None,)]


async def test_agents_side_by_side_that_ask_for_the_same_each_get_their_own_call_id():
    replies = [reply_of(tool_call_part("weather", {"city": "Lima"}, name)) for name in ("one", "two")]
    both_asked = asyncio.Event()

    async def work(name):
        with spanreel.agent(name):
            with spanreel.step("ask"):
                await sdks.chat(sdks.openai_client(server.url), stream=False)
            await both_asked.wait()
            weather("Lima")

    with ScriptedProvider(replies) as server, spanreel.session(RECORDING) as run:
        tasks = asyncio.gather(work("one"), work("two"))
        while len(run.calls) < 2:
            await asyncio.sleep(0.01)
        both_asked.set()
        await tasks
    assert run.sql("select agent, tool_call_id from tool_calls order by 1") == [
        ("one", "one"),
        ("two", "two"),
    ]


def test_an_error_marks_the_group_and_passes_through():
    with spanreel.session(RECORDING) as run, pytest.raises(KeyError), spanreel.step("plan"):
        raise KeyError("plan")
    assert [(span.status, span.attributes[attr.ERROR_TYPE]) for span in run.spans[1:]] == [
        ("error", "KeyError")
    ]


@pytest.mark.parametrize("as_decorator", [False, True])
async def test_one_agent_object_may_be_open_many_times(as_decorator):
    support, notes = spanreel.agent("support"), {}

    async def answer(question):
        await asyncio.sleep(0)
        if question == "a":
            await handle("a, again")
        with spanreel.step("think"):
            support.note(input=question)
        await asyncio.sleep(0)
        support.note(answer=question.upper())

    async def in_a_block(question):
        with support:
            await answer(question)

    handle = support(answer) if as_decorator else in_a_block
    with spanreel.session(RECORDING) as run:
        await asyncio.gather(handle("a"), handle("b"))
    for span in run.spans:
        if span.category == "agent":
            notes[span.attributes[attr.INPUT]] = span.attributes[attr.ANSWER]
    assert notes == {'"a"': '"A"', '"a, again"': '"A, AGAIN"', '"b"': '"B"'}


def test_a_note_may_come_from_another_thread_or_just_after_the_block_but_not_before_it():
    agent = spanreel.agent("support")
    with pytest.raises(spanreel.SpanreelError, match="'support' has not been entered"):
        agent.note(input="early")
    with spanreel.session(RECORDING) as run:
        with agent:
            (thread := threading.Thread(target=agent.note, kwargs={"decision": "from afar"})).start()
            thread.join()
        agent.note(answer="late")
    assert "from afar" in run.flow()
    assert "late" in run.flow()


def test_a_decorated_function_can_be_sent_to_a_worker_while_it_runs():
    @spanreel.step("split")
    def split(parts):
        return 1 if parts == 1 else sum(joblib.Parallel(2)(joblib.delayed(split)(1) for _ in range(parts)))

    with spanreel.session(RECORDING) as run:
        assert split(2) == 2
    assert [span.name for span in run.spans].count("split") == 3


async def test_a_bare_decorator_takes_the_functions_name():
    @spanreel.step
    def look_up(city):
        return weather(city)

    @spanreel.agent
    async def forecaster(city):
        return look_up(city)

    with spanreel.session(RECORDING) as run:
        assert await forecaster("Oslo") == "Clear"
    assert {"invoke_agent forecaster", "look_up"} < {span.name for span in run.spans}
    assert run.sql("select agent from tool_calls") == [("forecaster",)]
