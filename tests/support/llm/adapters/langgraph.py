from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI

from becalm.integrations.langgraph import wrap
from support.llm.jobs import API_KEY

WIRES = ("chat", "responses")
FEATURES = ("tools", "approval", "parallel", "subagents")

tell_the_model = ToolException


def _graph(job, form):
    responses = job.wire == "responses"
    model = ChatOpenAI(model=job.model, base_url=f"{job.server}/v1", api_key=API_KEY, use_responses_api=responses)
    tools = [StructuredTool.from_function(**{form: fn}, handle_tool_error=True) for fn in job.tools]
    middleware = [HumanInTheLoopMiddleware(dict.fromkeys(job.needs_approval, True))] if job.needs_approval else []
    graph = create_agent(model, tools, system_prompt=job.instructions, middleware=middleware)
    return wrap(graph, tools=job.options, prices=job.prices)


async def chat(job, prompt):
    graph, asked = _graph(job, "coroutine"), {"messages": [("user", prompt)]}
    if not job.stream:
        return str((await graph.ainvoke(asked))["messages"][-1].text)
    async for mode, data in graph.astream(asked, stream_mode=["messages", "values"]):
        if mode == "values":
            state = data
        elif isinstance(data[0], AIMessage) and data[0].text:
            await job.heard(str(data[0].text))
    return str(state["messages"][-1].text)


def chat_sync(job, prompt):
    graph, asked = _graph(job, "func"), {"messages": [("user", prompt)]}
    if not job.stream:
        return str(graph.invoke(asked)["messages"][-1].text)
    for mode, data in graph.stream(asked, stream_mode=["messages", "values"]):
        if mode == "values":
            state = data
        elif isinstance(data[0], AIMessage) and data[0].text:
            job.heard(str(data[0].text))
    return str(state["messages"][-1].text)
