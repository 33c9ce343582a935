import json

import openai

import becalm
from becalm.integrations.openai import wrap
from support.llm.jobs import API_KEY

WIRES = ("chat", "responses")
FEATURES = ()


async def chat(job, prompt, run_tool=None):
    """The loop that a user of the bare SDK writes."""
    tools = {fn.__name__: job.options.get(fn.__name__, becalm.effect)(fn) for fn in job.tools}
    run_tool = run_tool or (lambda name, arguments: tools[name](**arguments))
    client = openai.AsyncOpenAI(base_url=f"{job.server}/v1", api_key=API_KEY)
    async with wrap(client, prices=job.prices) as client:
        return await (_chat if job.wire == "chat" else _responses)(client, job, prompt, run_tool)


def chat_sync(job, prompt):
    tools = {fn.__name__: job.options.get(fn.__name__, becalm.effect)(fn) for fn in job.tools}
    messages = [{"role": "system", "content": job.instructions}, {"role": "user", "content": prompt}]
    with wrap(openai.OpenAI(base_url=f"{job.server}/v1", api_key=API_KEY), prices=job.prices) as client:
        while True:
            if job.stream:
                with client.chat.completions.stream(model=job.model, messages=messages) as stream:
                    for event in stream:
                        if event.type == "content.delta":
                            job.heard(event.delta)
                    completion = stream.get_final_completion()
            else:
                completion = client.chat.completions.create(model=job.model, messages=messages)
            message = completion.choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = tools[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def _chat(client, job, prompt, run_tool):
    messages = [{"role": "system", "content": job.instructions}, {"role": "user", "content": prompt}]
    while True:
        if job.stream:
            async with client.chat.completions.stream(model=job.model, messages=messages) as stream:
                async for event in stream:
                    if event.type == "content.delta":
                        await job.heard(event.delta)
                completion = await stream.get_final_completion()
        else:
            completion = await client.chat.completions.create(model=job.model, messages=messages)
        message = completion.choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = await run_tool(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def _responses(client, job, prompt, run_tool):
    items = [{"role": "user", "content": prompt}]
    while True:
        asked = {"model": job.model, "instructions": job.instructions, "input": items}
        if job.stream:
            async for event in await client.responses.create(**asked, stream=True):
                if event.type == "response.output_text.delta":
                    await job.heard(event.delta)
                elif event.type == "response.completed":
                    response = event.response
        else:
            response = await client.responses.create(**asked)
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        items += response.output
        for call in calls:
            result = await run_tool(call.name, json.loads(call.arguments))
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
