"""What is particular to OpenAI's Agents SDK."""

import asyncio
import sys
from contextlib import AsyncExitStack

import agents
import openai
import pytest
from agents import Agent, RunConfig, Runner, function_tool
from agents.mcp import MCPServerStdio
from support.llm.server import answer, script
from support.llm.wires import TOKENS
from support.processes import TESTS

import becalm
from becalm.errors import BadInput
from becalm.integrations._models.meter import warn_once
from becalm.integrations.openai_agents import wrap

CHARGE = ("charge", {"cents": 50})


@pytest.fixture
def run(fleet, url, server):
    """Work a run until it parks or ends. Its agents only name their model, and the run says where that is."""

    def run(agent, *turns, **config):
        @becalm.agent
        async def subject():
            client = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="sk-for-tests")
            provider = agents.OpenAIProvider(openai_client=client)
            settings = RunConfig(model_provider=provider, tracing_disabled=True, **config)
            return (await Runner.run(agent, script(*turns), run_config=settings)).final_output

        async def work():
            async with AsyncExitStack() as stack:
                for mcp_server in agent.mcp_servers:
                    await stack.enter_async_context(mcp_server)
                await becalm.Worker([subject], url=url).run(until_idle=True)

        fleet.start("subject", id="run")
        asyncio.run(work())
        return fleet.show("run")

    return run


@pytest.fixture
def cashier(charges):
    @function_tool(needs_approval=True)
    def charge(cents: int) -> str:
        charges.append(cents)
        return f"charged {cents}"

    return Agent("cashier", model="gpt-4o", tools=[charge])


@pytest.mark.parametrize("target", [lambda agent: agent, agents.handoff], ids=["agent", "handoff"])
def test_a_run_parks_after_a_handoff_and_can_be_handed_back(run, fleet, server, cashier, charges, target):
    front = Agent("front", model="gpt-4o", handoffs=[target(cashier)])
    cashier.handoffs.append(front)
    agent = wrap(front, tools={"charge": becalm.effect(uses="bank")})
    turns = ("transfer_to_cashier", {}), CHARGE, ("transfer_to_front", {})
    assert (run(agent, *turns).status, charges) == ("review", [])
    fleet.approve(fleet.reviews()[0].id)
    done = run(agent, *turns)
    assert (done.status, done.tokens, charges, server.turns()) == ("done", 4 * TOKENS, [50], [0, 1, 2, 3])
    assert (front.model, cashier.tools[0].needs_approval) == ("gpt-4o", True)


def test_an_agent_as_a_tool_is_a_step_without_being_declared(run, fleet, server, cashier, charges):
    agent = wrap(Agent("front", model="gpt-4o", tools=[wrap(cashier).as_tool("till", "Takes payments.")]))
    task = ("till", {"input": script(CHARGE, name="sub")})
    assert run(agent, task).status == "review"
    fleet.approve(fleet.reviews()[0].id)
    assert run(agent, task).result == answer(answer("charged 50"))
    assert (charges, server.turns(), server.turns("sub")) == ([50], [0, 1], [0, 1])


def test_an_mcp_servers_tools_are_gated_and_its_approvals_arrive_in_the_inbox(run, fleet):
    def agent():
        command = {"command": sys.executable, "args": [str(TESTS.parent / "examples/integrations/with_mcp.py")]}
        shop = MCPServerStdio(command, require_approval="always", client_session_timeout_seconds=120)
        return wrap(Agent("front", model="gpt-4o", mcp_servers=[shop]))

    refund = ("refund", {"order": 17})
    assert [(call.name, call.args) for call in run(agent(), refund).pending] == [refund]
    fleet.approve(fleet.reviews()[0].id)
    assert run(agent(), refund).result == answer("Order 17 is refunded.")


@pytest.mark.parametrize(("declared", "status"), [(becalm.effect, "in_doubt"), (becalm.step, "done")])
def test_a_tools_timeout_is_told_to_the_model_only_for_a_step(run, declared, status):
    @function_tool(timeout=0.01)
    async def hang() -> str:
        await asyncio.Event().wait()

    ended = run(wrap(Agent("a", model="gpt-4o", tools=[hang]), tools={"hang": declared}), ("hang", {}))
    assert ended.status == status
    assert "timed out" in (ended.result or ended.because)


def test_a_model_set_for_the_whole_run_is_refused_before_it_is_called(run, server, cashier):
    assert "Set it on the Agent" in run(wrap(cashier), model="gpt-4o-mini").error
    assert server.requests == []


def test_what_could_not_be_gated_is_refused_or_named_when_wrapping(caplog):
    warn_once.cache_clear()  # It warns once in a process.
    with pytest.raises(BadInput, match="cannot gate a ShellTool"):
        wrap(Agent("a", tools=[agents.ShellTool(executor=lambda request: "")]))
    wrap(Agent("a", tools=[agents.FileSearchTool(["store"])]))
    assert "runs the tool 'file_search' itself" in caplog.text
