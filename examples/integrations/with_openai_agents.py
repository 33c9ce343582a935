"""Two agents of OpenAI's Agents SDK, with a handoff, whose approvals arrive in becalm's inbox.

becalm run examples/integrations/with_openai_agents.py:support --input '"Refund order 17"'
"""

from agents import Agent, Runner, function_tool

import becalm
from becalm.integrations.openai_agents import wrap


@function_tool
def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} is one desk lamp."


@function_tool(needs_approval=True)
def refund(order: int) -> str:
    """Give the customer their money back."""
    return f"Order {order} is refunded."


tracking = Agent("tracking", model="gpt-4o-mini", instructions="Say where an order is.", tools=[look_up])
agent = Agent("support", model="gpt-4o-mini", instructions="Help customers.", tools=[refund], handoffs=[tracking])

pausable = wrap(agent, tools={"look_up": becalm.step})


@becalm.agent
async def support(request: str) -> str:
    return (await Runner.run(pausable, request)).final_output
