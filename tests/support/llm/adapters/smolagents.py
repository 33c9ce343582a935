import inspect

import smolagents

import becalm
from becalm.integrations.smolagents import wrap
from support.llm.jobs import API_KEY

WIRES = ("chat",)
FEATURES = ("tools", "parallel", "subagents")

tell_the_model = becalm.errors.NotHappened


def tool_for(fn):
    """`smolagents.tool` would want a description of each argument, and would parse the function's file."""
    kinds = {name: each.annotation for name, each in inspect.signature(fn).parameters.items()}
    fields = {
        "name": fn.__name__,
        "description": fn.__doc__,
        "inputs": {
            name: {"type": "integer" if kind is int else "string", "description": ""} for name, kind in kinds.items()
        },
        "output_type": "string",
        "forward": staticmethod(fn),
        "skip_forward_signature_validation": True,
    }
    return type("Tool", (smolagents.Tool,), fields)()


def model_for(job):
    return smolagents.OpenAIModel(job.model, api_base=f"{job.server}/v1", api_key=API_KEY)


def chat_sync(job, prompt, kind=smolagents.ToolCallingAgent):
    tools, options = list(map(tool_for, job.tools)), {"instructions": job.instructions, "stream_outputs": job.stream}
    agent = wrap(kind(tools, model_for(job), verbosity_level=-1, **options), tools=job.options, prices=job.prices)
    if not job.stream:
        return str(agent.run(prompt))
    for event in agent.run(prompt, stream=True):
        if isinstance(event, smolagents.ChatMessageStreamDelta) and event.content:
            job.heard(event.content)
    return str(event.output)
