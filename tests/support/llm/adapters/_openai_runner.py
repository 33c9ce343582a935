"""OpenAI's own tool runner. Any error stops it, so only some of the shared suite applies, and those tests name it."""

import openai
from openai.lib.responses_tool_runner import AsyncRegisteredFunction, AsyncResponsesToolRunner
from pydantic import TypeAdapter

import becalm
from becalm.integrations.openai import wrap
from support.llm.jobs import API_KEY

WIRES = ("responses",)


def registered(fn):
    """The runner gives a function all its arguments as one, so a decorator goes on the function that takes them."""
    plain = getattr(fn, "fn", fn)

    async def execute(arguments):
        return await plain(**arguments)

    if fn is not plain:
        execute = becalm.step(execute, name=fn.__name__)
    schema = TypeAdapter(plain).json_schema()
    return AsyncRegisteredFunction(
        {"type": "function", "name": fn.__name__, "parameters": schema, "strict": False}, execute
    )


async def chat(job, prompt):
    client = openai.AsyncOpenAI(base_url=f"{job.server}/v1", api_key=API_KEY)
    runner = AsyncResponsesToolRunner(functions=[registered(fn) for fn in job.tools])
    async with wrap(client, tools=job.options, prices=job.prices) as client:
        asked = {"model": job.model, "instructions": job.instructions, "input": prompt}
        return (await runner.run(client, asked, max_steps=10)).output_text
