import agents
import openai

import becalm
from becalm.integrations.openai_agents import wrap
from support.llm.jobs import API_KEY

WIRES = ("responses", "chat")
FEATURES = ("tools", "approval", "parallel", "subagents")

tell_the_model = becalm.errors.NotHappened


def model_for(job):
    kind = agents.OpenAIChatCompletionsModel if job.wire == "chat" else agents.OpenAIResponsesModel
    return kind(job.model, openai.AsyncOpenAI(base_url=f"{job.server}/v1", api_key=API_KEY))


async def chat(job, prompt):
    tools = [
        agents.function_tool(
            fn, needs_approval=fn.__name__ in job.needs_approval, failure_error_function=lambda _, error: str(error)
        )
        for fn in job.tools
    ]
    agent = agents.Agent("assistant", model=model_for(job), instructions=job.instructions, tools=tools)
    agent = wrap(agent, tools=job.options, prices=job.prices)
    if not job.stream:
        return (await agents.Runner.run(agent, prompt)).final_output
    result = agents.Runner.run_streamed(agent, prompt)
    async for event in result.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            await job.heard(event.data.delta)
    return result.final_output
