"""Anthropic's tool runner.

becalm run examples/integrations/with_anthropic.py:support --input '"Refund order 17"'
"""

import anthropic

import becalm
from becalm.integrations.anthropic import wrap

client = wrap(anthropic.AsyncAnthropic(), tools={"refund": becalm.effect(review=True)})


@anthropic.beta_async_tool
async def refund(order: int) -> str:
    """Give the customer their money back."""
    return f"Order {order} is refunded."


@becalm.agent
async def support(request: str) -> str:
    runner = client.beta.messages.tool_runner(
        model="claude-haiku-4-5", max_tokens=500, messages=[{"role": "user", "content": request}], tools=[refund]
    )
    message = await runner.until_done()
    return "".join(block.text for block in message.content if block.type == "text")
