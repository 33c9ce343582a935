import functools
import logging

from mcp import Client, MCPError, types
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from becalm.integrations.mcp import wrap
from support.llm.adapters import openai
from support.llm.jobs import DECORATORS

WIRES = ("chat",)
FEATURES = ("tools",)

tell_the_model = ToolError


async def chat(job, prompt):
    """The bare SDK's loop, with its tools on a server in this process."""
    logging.basicConfig()  # Otherwise the server sets up a log that breaks its lines.
    server = MCPServer("shop")
    for fn in job.tools:
        server.add_tool(_reporting(getattr(fn, "fn", fn)))
    # A server's functions are not the agent's to decorate.
    options = job.options | {name: DECORATORS[kind] for name, kind in job.decorate.items()}
    async with wrap(Client(server), tools=options) as session:

        async def run_tool(name, arguments):
            return " ".join(part.text for part in (await session.call_tool(name, arguments)).content)

        return await openai.chat(type(job)(**vars(job) | {"decorate": {}}), prompt, run_tool)


def _reporting(fn):
    @functools.wraps(fn)
    async def tool(**arguments):
        try:
            return await fn(**arguments)
        except ConnectionError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None

    return tool
