"""One tool-using agent in each framework, as its own guide would write it. None has an adapter."""

import json

QUESTION = "What is the weather in Oslo?"
NO_TELEMETRY = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
}
WITH_TRACERS = ("langchain", "langchain_to_anthropic", "openai_agents", "litellm")


async def pydantic_ai(weather, stream, model="openai:gpt-4o"):
    from pydantic_ai import Agent

    agent = Agent(model, instructions="Be brief.", tools=[weather])
    if not stream:
        return (await agent.run(QUESTION)).output
    async with agent.run_stream(QUESTION) as result:
        return await result.get_output()


async def langchain(weather, stream, model="openai:gpt-4o"):
    from langchain.agents import create_agent

    agent = create_agent(model, tools=[weather], system_prompt="Be brief.")
    asked = {"messages": [("user", QUESTION)]}
    if not stream:
        return agent.invoke(asked)["messages"][-1].text
    pieces = [piece async for piece, _ in agent.astream(asked, stream_mode="messages")]
    return "".join(piece.text for piece in pieces if piece.type != "tool")


async def langgraph(weather, stream):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model="gpt-4o", streaming=stream).bind_tools([weather])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([weather]))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return (await graph.compile().ainvoke({"messages": [("user", QUESTION)]}))["messages"][-1].text


async def openai_agents(weather, stream):
    from agents import Agent, Runner, function_tool

    agent = Agent(name="Forecaster", instructions="Be brief.", model="gpt-4o", tools=[function_tool(weather)])
    if not stream:
        return (await Runner.run(agent, QUESTION)).final_output
    result = Runner.run_streamed(agent, QUESTION)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def litellm(weather, stream, model="openai/gpt-4o"):
    import litellm

    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    messages = [{"role": "user", "content": QUESTION}]
    tools = [{"type": "function", "function": {"name": "weather", "parameters": schema}}]
    while True:
        if stream:
            chunks = await litellm.acompletion(model=model, messages=messages, tools=tools, stream=True)
            reply = litellm.stream_chunk_builder([chunk async for chunk in chunks])
        else:
            reply = litellm.completion(model=model, messages=messages, tools=tools)
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def langchain_to_anthropic(weather, stream):
    return await langchain(weather, stream, "anthropic:claude-sonnet-4-5")


async def litellm_to_anthropic(weather, stream):
    return await litellm(weather, stream, "anthropic/claude-sonnet-4-5")


async def pydantic_ai_to_gemini(weather, stream):
    return await pydantic_ai(weather, stream, "google:gemini-2.5-flash")


async def pydantic_ai_to_interactions(weather, stream):
    from pydantic_ai.models.google_interactions import GoogleInteractionsModel

    return await pydantic_ai(weather, stream, GoogleInteractionsModel("gemini-2.5-flash"))


async def litellm_to_gemini(weather, stream):
    return await litellm(weather, stream, "gemini/gemini-3-pro-preview")
