"""A LangChain agent whose approvals arrive in becalm's inbox. It also needs langchain and langchain-openai.

becalm run examples/integrations/with_langgraph.py:support --input '"Refund order 17"'
"""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI

import becalm
from becalm.integrations.langgraph import wrap


def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} is one desk lamp."


def refund(order: int) -> str:
    """Give the customer their money back."""
    return f"Order {order} is refunded."


model = ChatOpenAI(model="gpt-4o-mini")
graph = create_agent(model, [look_up, refund], middleware=[HumanInTheLoopMiddleware({"refund": True})])

pausable = wrap(graph, tools={"look_up": becalm.step})


@becalm.agent
async def support(request: str) -> str:
    state = await pausable.ainvoke({"messages": [("user", request)]})
    return state["messages"][-1].content
