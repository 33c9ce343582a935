"""Only an answer that a tool chose to give reaches the model. Each library is given MCP tools in its own way."""

import asyncio
import json
import os
import sys
from contextlib import ExitStack, asynccontextmanager
from functools import cache

import agents
import anthropic
import fastmcp
import mcp
import pydantic
import pydantic_ai
import pytest
from anthropic.lib.tools.mcp import async_mcp_tool
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from pydantic_ai.mcp import MCPToolset
from support.embedded import work
from support.faults import heard
from support.llm import mcp_shop
from support.llm.adapters import openai_agents as with_agents
from support.llm.adapters import pydantic_ai as with_pydantic
from support.llm.jobs import API_KEY, Job
from support.llm.server import script
from support.processes import TESTS

import becalm
from becalm.integrations import anthropic as wrap_anthropic
from becalm.integrations import langgraph, openai_agents
from becalm.integrations import mcp as wrap_mcp
from becalm.integrations import pydantic_ai as wrap_pydantic

pytestmark = pytest.mark.filterwarnings("ignore:.*beta")


def stdio():
    env = os.environ | {"PYTHONPATH": str(TESTS)}
    return {"command": sys.executable, "args": ["-m", "support.llm.mcp_shop"], "env": env}


def fast_client(url):
    return fastmcp.Client(url or StdioTransport(**stdio(), keep_alive=False), init_timeout=60)


def official_client(url):
    return mcp.Client(url or mcp.StdioServerParameters(**stdio()))


@asynccontextmanager
async def through_pydantic_ai(job, url, tools):
    agent = pydantic_ai.Agent(with_pydantic.model_for(job), toolsets=[MCPToolset(fast_client(url), id="shop")])

    async def chat(prompt):
        return (await wrap_pydantic.wrap(agent, tools=tools).run(prompt)).output

    yield chat


@asynccontextmanager
async def through_openai_agents(job, url, tools):
    options = {"client_session_timeout_seconds": 60, "max_retry_attempts": 2, "retry_backoff_seconds_base": 0.01}
    kind, params = (agents.mcp.MCPServerStreamableHttp, {"url": url}) if url else (agents.mcp.MCPServerStdio, stdio())
    async with kind(params, cache_tools_list=True, **options) as shop:
        await shop.list_tools()
        agent = agents.Agent("assistant", model=with_agents.model_for(job), mcp_servers=[shop])

        async def chat(prompt):
            return (await agents.Runner.run(openai_agents.wrap(agent, tools=tools), prompt)).final_output

        yield chat


@asynccontextmanager
async def through_langgraph(job, url, tools):
    from langchain.mcp import MCPAdapter

    async with MCPAdapter(fast_client(url)) as shop:
        model = ChatOpenAI(model=job.model, base_url=f"{job.server}/v1", api_key=API_KEY)
        graph = langgraph.wrap(create_agent(model, await shop.list_tools()), tools=tools)

        async def chat(prompt):
            return str((await graph.ainvoke({"messages": [("user", prompt)]}))["messages"][-1].text)

        yield chat


@asynccontextmanager
async def through_anthropic(job, url, tools):
    async with official_client(url) as shop:
        listed = [async_mcp_tool(tool, shop.session) for tool in (await shop.list_tools()).tools]

        async def chat(prompt):
            async with wrap_anthropic.wrap(
                anthropic.AsyncAnthropic(base_url=job.server, api_key=API_KEY), tools=tools
            ) as client:
                asked = {
                    "model": "claude-haiku-4-5",
                    "max_tokens": 99,
                    "messages": [{"role": "user", "content": prompt}],
                }
                return (await client.beta.messages.tool_runner(**asked, tools=listed).until_done()).content[0].text

        yield chat


@asynccontextmanager
async def through_mcp(job, url, tools):
    async def chat(prompt):
        async with wrap_mcp.wrap(official_client(url), tools=tools) as session:
            results = [await session.call_tool(*call) for (call,) in json.loads(prompt)["turns"]]
        return " | ".join(result.content[0].text for result in results)

    yield chat


LIBRARIES = [through_pydantic_ai, through_openai_agents, through_langgraph, through_anthropic, through_mcp]
every_library = pytest.mark.parametrize("library", LIBRARIES, ids=lambda each: each.__name__.removeprefix("through_"))


@pytest.fixture(scope="module")
def shops():
    with ExitStack() as stack:
        yield cache(lambda kind: None if kind == "stdio" else stack.enter_context(mcp_shop.serving(kind)))


@pytest.fixture
def refund_twice(url, fleet, server, world, shops, monkeypatch):
    """The model asks for a refund and, whatever it is told, asks again."""
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")

    def run(library, kind, then, *, tools=None):
        async def main():
            async with library(Job(url, server.url, "chat", "gpt-4o"), shops(kind), tools) as chat:

                @becalm.agent
                async def assistant() -> str:
                    return await chat(script(("refund", {"then": then}), ("refund", {"then": "return"})))

                return await becalm.run.aio(assistant, id="run", url=url)

        try:
            return asyncio.run(main())
        finally:
            world.open("never")

    return run


@every_library
@pytest.mark.parametrize(
    ("kind", "then"),
    [
        ("stdio", "exit"),
        *(("official", then) for then in ("crash", "crash inside", "invalid params")),
        *(("fastmcp", then) for then in ("crash", "crash inside", "time out upstream", "fail to validate")),
    ],
)
def test_a_tool_that_acts_and_then_fails_is_in_doubt_and_is_not_called_again(library, kind, then, refund_twice, world):
    run = refund_twice(library, kind, then)
    assert (run.status, world.lines("refunds")) == ("in_doubt", [then]), run.error


@every_library
def test_a_tool_that_acts_and_then_times_out_is_in_doubt_and_is_not_sent_again(
    library, refund_twice, world, monkeypatch
):
    send = mcp.ClientSession.send_request

    async def impatient(self, request, *args, **options):
        """The libraries' own setting would also cut short connecting and listing, on a busy machine."""
        short = {"request_read_timeout_seconds": 1} if isinstance(request, mcp.types.CallToolRequest) else {}
        return await send(self, request, *args, **options | short)

    monkeypatch.setattr(mcp.ClientSession, "send_request", impatient)
    run = refund_twice(library, "official", "hang")
    assert run.status == "in_doubt" and "timed out" in run.because.lower(), run.error
    assert world.lines("refunds")[1:] == []


@every_library
@pytest.mark.parametrize("kind", ["official", "fastmcp"])
def test_an_error_that_the_tool_chose_reaches_the_model(library, kind, refund_twice, world):
    run = refund_twice(library, kind, "decline")
    assert run.status == "done" and "refunded long ago" in run.result, run.because
    assert world.lines("refunds") == ["return"]


def test_invalid_params_is_not_retried_as_if_nothing_had_happened(refund_twice, world):
    retried = {"refund": becalm.effect(retry=becalm.Retry(3))}
    run = refund_twice(through_mcp, "official", "invalid params", tools=retried)
    assert (run.status, world.lines("refunds")) == ("in_doubt", ["invalid params"])


@pytest.mark.parametrize("library", [through_pydantic_ai, through_openai_agents, through_langgraph])
def test_a_server_that_says_it_has_no_such_tool_leaves_no_doubt(library, refund_twice, world):
    assert (refund_twice(library, "official", "unknown tool").status, world.lines("refunds")) == ("done", ["return"])


def test_a_librarys_resend_of_a_step_stops_at_a_hold(refund_twice, fleet, world, monkeypatch):
    send = mcp.ClientSession.send_request

    async def pausing(self, request, *args, **options):
        if isinstance(request, mcp.types.CallToolRequest):
            await fleet.pause.aio(all=True, reason="incident", id="h", wait=False)
            await asyncio.to_thread(heard, fleet, "h")
        return await send(self, request, *args, **options)

    monkeypatch.setattr(mcp.ClientSession, "send_request", pausing)
    run = refund_twice(through_openai_agents, "official", "invalid params", tools={"refund": becalm.step})
    assert (run.status, world.lines("refunds")) == ("paused", ["invalid params"])


@pytest.mark.parametrize("library", ["pydantic_ai", "langgraph"])
def test_a_validation_error_reaches_the_model_only_if_it_is_about_the_arguments(library, fleet, url, server):
    job, refunds = Job(url, server.url, "chat", "gpt-4o"), []
    prompt = script(("refund", {"cents": "many"}), ("refund", {"cents": 5}), ("refund", {"cents": 5}))

    async def refund(cents: int) -> int:
        """Refund the order."""
        refunds.append(cents)
        return pydantic.TypeAdapter(int).validate_python("a receipt in a new format")

    @becalm.agent
    async def assistant():
        if library == "pydantic_ai":
            await wrap_pydantic.wrap(pydantic_ai.Agent(with_pydantic.model_for(job), tools=[refund], retries=3)).run(
                prompt
            )
        else:
            model = ChatOpenAI(model=job.model, base_url=f"{job.server}/v1", api_key=API_KEY)
            tool = StructuredTool.from_function(coroutine=refund, handle_validation_error=True)
            await langgraph.wrap(create_agent(model, [tool])).ainvoke({"messages": [("user", prompt)]})

    fleet.start(assistant, id="run")
    work(url, assistant)
    assert (fleet.show("run").status, refunds) == ("in_doubt", [5])
