from inspect import isawaitable

import agents
import openai

import becalm
from becalm import sync
from becalm.integrations.openai_agents import wrap
from support.llm.jobs import API_KEY

WIRES = ("responses", "chat")
FEATURES = ("tools", "approval", "parallel", "subagents")

tell_the_model = becalm.errors.NotHappened


def model_for(job):
    kind = agents.OpenAIChatCompletionsModel if job.wire == "chat" else agents.OpenAIResponsesModel
    return kind(job.model, openai.AsyncOpenAI(base_url=f"{job.server}/v1", api_key=API_KEY))


def _agent(job):
    tools = [
        agents.function_tool(
            fn, needs_approval=fn.__name__ in job.needs_approval, failure_error_function=lambda _, error: str(error)
        )
        for fn in job.tools
    ]
    agent = agents.Agent("assistant", model=model_for(job), instructions=job.instructions, tools=tools)
    return wrap(agent, tools=job.options, prices=job.prices)


def chat_sync(job, prompt):
    """The SDK has no blocking form of a stream."""
    return sync.call(_streamed, job, prompt) if job.stream else agents.Runner.run_sync(_agent(job), prompt).final_output


async def chat(job, prompt):
    return await _streamed(job, prompt) if job.stream else (await agents.Runner.run(_agent(job), prompt)).final_output


async def _streamed(job, prompt):
    result = agents.Runner.run_streamed(_agent(job), prompt)
    async for event in result.stream_events():
        is_text = event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
        if is_text and isawaitable(hearing := job.heard(event.data.delta)):
            await hearing
    return result.final_output
