"""In each framework, an agent whose tool takes the run's context and notes an order in its state.

Each gives the orders that the application finds there afterwards. The command line picks one.
"""

import asyncio
import json
import os
import sys

import spanreel
from spanreel.scripted import ScriptedProvider, tool_call


async def pydantic_ai(tool):
    from pydantic_ai import Agent, RunContext

    def note(ctx: RunContext[list], order: int) -> None:
        ctx.deps.append(order)

    await Agent("openai-chat:gpt-4o", tools=[tool(note)]).run("Go.", deps=(orders := []))
    return orders


async def agents(tool):
    from agents import Agent, RunContextWrapper, Runner, function_tool

    def note(ctx: RunContextWrapper[list], order: int) -> None:
        ctx.context.append(order)

    agent = Agent("clerk", model="gpt-4o", tools=[function_tool(tool(note))])
    await Runner.run(agent, "Go.", context=(orders := []))
    return orders


async def _in_langgraph(note, config=None, context=None):
    from langchain.agents import create_agent

    await create_agent("openai:gpt-4o", [note]).ainvoke({"messages": "Go."}, config, context=context)


async def langgraph(tool):
    from langchain.tools import ToolRuntime

    def note(order: int, runtime: ToolRuntime[dict]) -> None:
        """Notes an order."""
        runtime.context["orders"].append(order)

    await _in_langgraph(tool(note), context={"orders": (orders := [])})
    return orders


async def langchain(tool):
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool

    class Note(BaseTool):
        name: str = "note"
        description: str = "Notes an order."

        @tool
        def _run(self, order: int, config: RunnableConfig, run_manager=None):
            config["configurable"]["orders"].append(order)

    given = {"thread_id": os.urandom(8).hex(), "user": os.environ.get("CUSTOMER", "kim"), "orders": []}
    await _in_langgraph(Note(), {"configurable": given})
    return given["orders"]


async def adk(tool):
    from google.adk.agents import LlmAgent
    from google.adk.runners import InMemoryRunner
    from google.adk.tools import ToolContext

    def note(order: int, tool_context: ToolContext) -> dict:
        tool_context.state["order"] = order
        return {}

    runner = InMemoryRunner(LlmAgent(name="clerk", model="gemini-2.5-flash", tools=[tool(note)]))
    events = await runner.run_debug("Go.", quiet=True)
    return [order for event in events for order in event.actions.state_delta.values()]


async def agno(tool):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat
    from agno.run import RunContext

    def note(run_context: RunContext, agent: Agent, order: int) -> str:
        run_context.session_state["orders"].append(order)
        return "Noted."

    agent = Agent(
        model=OpenAIChat("gpt-4o"), tools=[tool(note)], session_state={"orders": []}, telemetry=False
    )
    return agent.run("Go.").session_state["orders"]


async def agent_framework(tool):
    from agent_framework import Agent, FunctionInvocationContext
    from agent_framework.openai import OpenAIChatClient

    def note(order: int, ctx: FunctionInvocationContext) -> None:
        ctx.session.state["orders"] = [order]

    agent = Agent(client=OpenAIChatClient(model="gpt-4o"), tools=[tool(note)])
    await agent.run("Go.", session=(session := agent.create_session()))
    return session.state.get("orders", [])


async def strands(tool):
    import strands
    from strands.models.openai import OpenAIModel

    def note(order: int, tool_context: strands.ToolContext) -> str:
        tool_context.agent.state.set("orders", [order])
        return "Noted."

    tools = [strands.tool(context=True)(tool(note))]
    agent = strands.Agent(OpenAIModel(model_id="gpt-4o"), tools=tools, callback_handler=None)
    await agent.invoke_async("Go.")
    return agent.state.get("orders") or []


async def main(agent):
    found = {}
    with ScriptedProvider([tool_call("note", order=7), "Done."]) as provider:
        os.environ.update(OPENAI_BASE_URL=f"{provider.url}/v1", GOOGLE_GEMINI_BASE_URL=provider.url)
        with spanreel.session("orders", "record"):
            found["recorded"] = await agent(spanreel.tool)
    with spanreel.session("orders", "replay"):
        found["skipped"] = await agent(spanreel.tool)
    with spanreel.session("orders", "replay"):
        found["run"] = await agent(spanreel.tool(replay=False))
    os.environ["CUSTOMER"] = "lee"
    try:
        with spanreel.session("orders", "replay"):
            await agent(spanreel.tool(replay=False))
    except spanreel.ReplayMismatch as mismatch:
        found["another customer"] = str(mismatch)
    print(json.dumps(found))


if __name__ == "__main__":
    asyncio.run(main(globals()[sys.argv[-1]]))
