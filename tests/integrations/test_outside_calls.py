"""What the frameworks do outside calls: open sessions, and make up ids."""

import socket
import sys
import threading
from pathlib import Path

import pytest
import uvicorn
from fastmcp.client.transports import StdioTransport
from langgraph.graph import START, MessagesState, StateGraph
from mcp.server.mcpserver import MCPServer
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.test import TestModel
from support.errands import go_on, send
from support.processes import eventually
from support.world import did

import becalm
from becalm.integrations import langgraph, pydantic_ai

EXAMPLE = Path(__file__).parents[2] / "examples/integrations/with_mcp.py"


@pytest.fixture(params=["stdio", "http"])
def shop(request):
    if request.param == "stdio":
        yield StdioTransport(sys.executable, [str(EXAMPLE)], keep_alive=False)
        return
    tools = MCPServer("shop")
    tools.add_tool(lambda: did("refunds", 1) or "It is refunded.", name="refund")
    server = uvicorn.Server(uvicorn.Config(tools.streamable_http_app(), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: server.started)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        thread.join()


def test_pydantic_ai_may_open_the_session_of_an_mcp_toolset(tmp_path, world, shop):
    toolset = MCPToolset(shop, id="shop", init_timeout=120)
    clerk = pydantic_ai.wrap(Agent(TestModel(call_tools=["refund"]), name="clerk", toolsets=[toolset]))

    @becalm.agent
    async def support():
        async with clerk:
            return (await clerk.run("Refund it.")).output

    run = becalm.run(support, url=f"sqlite:///{tmp_path}/fleet.db")
    assert run.status == "done", run.because
    assert "is refunded" in run.result


def test_the_ids_that_langgraph_gives_messages_are_the_same_in_a_replay(becalm_harness, world):
    async def forward(state):
        await send(state["messages"])
        await becalm.receive("go")

    graph = langgraph.wrap(StateGraph(MessagesState).add_node(forward).add_edge(START, "forward").compile())

    @becalm.agent
    async def relay():
        await graph.ainvoke({"messages": [("user", "Hello.")]})

    assert go_on(becalm_harness, becalm_harness.run(relay)).status == "done"
    assert len(world.lines("sends")) == 1
