"""A pydantic-ai agent whose approvals arrive in becalm's inbox.

becalm run examples/integrations/with_pydantic_ai.py:support --input '"Refund order 17"'
"""

from pydantic_ai import Agent

import becalm
from becalm.integrations.pydantic_ai import wrap

agent = Agent("openai:gpt-4o-mini", instructions="Help customers with their orders.")


@agent.tool_plain
def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} is one desk lamp."


@agent.tool_plain(requires_approval=True)
def refund(order: int) -> str:
    """Give the customer their money back."""
    return f"Order {order} is refunded."


pausable = wrap(agent, tools={"look_up": becalm.step})


@becalm.agent
async def support(request: str) -> str:
    return (await pausable.run(request)).output
