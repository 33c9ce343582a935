"""OpenAI's own tool runner. Any error stops it, so only some of the shared suite applies, and those tests name it."""

import openai
from openai.lib.responses_tool_runner import (
    AsyncRegisteredFunction,
    AsyncResponsesToolRunner,
    RegisteredFunction,
    ResponsesToolRunner,
)
from pydantic import TypeAdapter

import becalm
from becalm import sync
from becalm.integrations.openai import wrap
from support.llm.jobs import API_KEY

WIRES = ("responses",)


def registered(fn, is_sync=False):
    """The runner gives a function all its arguments as one, so a decorator goes on the function that takes them."""
    plain = getattr(fn, "fn", fn)

    async def awaited(arguments):
        return await plain(**arguments)

    execute = (lambda arguments: plain(**arguments)) if is_sync else awaited
    if fn is not plain:
        execute = (sync if is_sync else becalm).step(execute, name=fn.__name__)
    schema = TypeAdapter(plain).json_schema()
    definition = {"type": "function", "name": fn.__name__, "parameters": schema, "strict": False}
    return (RegisteredFunction if is_sync else AsyncRegisteredFunction)(definition, execute)


async def chat(job, prompt):
    client = openai.AsyncOpenAI(base_url=f"{job.server}/v1", api_key=API_KEY)
    runner = AsyncResponsesToolRunner(functions=[registered(fn) for fn in job.tools])
    async with wrap(client, tools=job.options, prices=job.prices) as client:
        return (await runner.run(client, _asked(job, prompt), max_steps=10, stream=job.stream)).output_text


def chat_sync(job, prompt):
    client = openai.OpenAI(base_url=f"{job.server}/v1", api_key=API_KEY)
    runner = ResponsesToolRunner(functions=[registered(fn, is_sync=True) for fn in job.tools])
    with wrap(client, tools=job.options, prices=job.prices) as client:
        return runner.run(client, _asked(job, prompt), max_steps=10, stream=job.stream).output_text


def _asked(job, prompt):
    return {"model": job.model, "instructions": job.instructions, "input": prompt}
