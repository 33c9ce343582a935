"""A tool loop on OpenAI's SDK.

becalm run examples/integrations/with_openai.py:support --input '"Refund order 17"'
"""

import json

import openai

import becalm
from becalm.integrations.openai import wrap

client = wrap(openai.AsyncOpenAI())
PARAMETERS = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": PARAMETERS}}]


@becalm.effect(review=True)
async def refund(order: int) -> str:
    return f"Order {order} is refunded."


@becalm.agent
async def support(request: str) -> str:
    messages = [{"role": "user", "content": request}]
    while True:
        completion = await client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS)
        message = completion.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message)
        for call in message.tool_calls:
            try:
                result = await refund(**json.loads(call.function.arguments))
            except becalm.Rejected as rejected:
                result = f"Not approved: {rejected.reason}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
