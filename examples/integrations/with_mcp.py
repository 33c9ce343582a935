"""An agent that uses an MCP server's tools, one of them only after a review.

becalm run examples/integrations/with_mcp.py:support --input 17
"""

import sys

from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

import becalm
from becalm.integrations.mcp import wrap

# So that the example needs nothing else, this file is also the server.
shop = MCPServer("shop")
client = Client(StdioServerParameters(command=sys.executable, args=[__file__]))


@shop.tool(annotations=ToolAnnotations(read_only_hint=True))
def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} is one desk lamp."


@shop.tool()
def refund(order: int) -> str:
    """Give the customer their money back."""
    return f"Order {order} is refunded."


@becalm.agent
async def support(order: int) -> list[str]:
    tools = {"refund": becalm.effect(review=True)}
    async with wrap(client, tools=tools, trust_annotations=True, uses="shop") as session:
        found = await session.call_tool("look_up", {"order": order})
        refunded = await session.call_tool("refund", {"order": order})
    return [part.text for part in found.content + refunded.content]


if __name__ == "__main__":
    shop.run()
