"""A smolagents agent whose refunds wait for review.

becalm run examples/integrations/with_smolagents.py:support --input '"Refund order 17"'
"""

from smolagents import CodeAgent, OpenAIModel, tool

import becalm
from becalm.integrations.smolagents import wrap


@tool
def look_up(order: int) -> str:
    """Say what an order holds.

    Args:
        order: The order's number.
    """
    return f"Order {order} is one desk lamp."


@tool
def refund(order: int) -> str:
    """Refund an order in full.

    Args:
        order: The order's number.
    """
    return f"Order {order} is refunded."


agent = CodeAgent(tools=[look_up, refund], model=OpenAIModel("gpt-4o-mini"))
pausable = wrap(agent, tools={"look_up": becalm.step, "refund": becalm.effect(review=True)})


@becalm.agent
def support(request: str) -> str:
    return str(pausable.run(request))
