from pydantic_ai import Agent, ModelRetry, Tool
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from becalm.integrations.pydantic_ai import wrap
from support.llm.jobs import API_KEY

WIRES = ("chat", "responses", "anthropic")
FEATURES = ("tools", "approval", "parallel", "subagents")

tell_the_model = ModelRetry


def model_for(job):
    if job.wire == "anthropic":
        provider = AnthropicProvider(base_url=job.server, api_key=API_KEY)
        return AnthropicModel(job.model, provider=provider, settings={"max_tokens": 1024})
    provider = OpenAIProvider(base_url=f"{job.server}/v1", api_key=API_KEY)
    if job.wire == "responses":
        return OpenAIResponsesModel(job.model, provider=provider)
    # Without this setting pydantic-ai adds up a chat stream's running totals.
    return OpenAIChatModel(job.model, provider=provider, settings={"openai_continuous_usage_stats": True})


def _agent(job):
    tools = [Tool(fn, requires_approval=fn.__name__ in job.needs_approval) for fn in job.tools]
    agent = Agent(model_for(job), instructions=job.instructions, tools=tools)
    return wrap(agent, tools=job.options, prices=job.prices)


def chat_sync(job, prompt):
    if not job.stream:
        return _agent(job).run_sync(prompt).output
    with _agent(job).run_stream_sync(prompt) as result:
        for text in result.stream_text(delta=True, debounce_by=None):
            job.heard(text)
        return result.get_output()


async def chat(job, prompt):
    agent = _agent(job)
    if not job.stream:
        return (await agent.run(prompt)).output
    async with agent.run_stream(prompt) as result:
        async for text in result.stream_text(delta=True, debounce_by=None):
            await job.heard(text)
        return await result.get_output()
