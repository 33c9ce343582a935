import anthropic

from becalm.integrations.anthropic import wrap
from support.llm.jobs import API_KEY

WIRES = ("anthropic",)
FEATURES = ("tools",)


def _runner(job, client, prompt, tool):
    return client.with_options(timeout=120).beta.messages.tool_runner(
        model=job.model,
        max_tokens=1024,
        system=job.instructions,
        messages=[{"role": "user", "content": prompt}],
        tools=[tool(fn) for fn in job.tools],
        stream=job.stream,
    )


async def chat(job, prompt):
    client = anthropic.AsyncAnthropic(base_url=job.server, api_key=API_KEY)
    async with wrap(client, tools=job.options, prices=job.prices) as client:
        runner = _runner(job, client, prompt, anthropic.beta_async_tool)
        if job.stream:
            async for stream in runner:
                async for text in stream.text_stream:
                    await job.heard(text)
        return (await runner.until_done()).content[0].text


def chat_sync(job, prompt):
    client = anthropic.Anthropic(base_url=job.server, api_key=API_KEY)
    with wrap(client, tools=job.options, prices=job.prices) as client:
        runner = _runner(job, client, prompt, anthropic.beta_tool)
        for stream in runner if job.stream else ():
            for text in stream.text_stream:
                job.heard(text)
        return runner.until_done().content[0].text


def tell_the_model(text):
    return anthropic.lib.tools.ToolError(text)
