"""OpenTelemetry spans. A tracer provider is set once for a whole process, so the workers are processes."""

from support.marks import sqlite_only

pytestmark = sqlite_only

TRACING = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Noting(SpanProcessor):
        def on_end(self, span):
            about = span.attributes
            did("spans", f"{span.name} {about['becalm.run.id']} {about['becalm.call.attempt']} "
                         f"{about.get('error.type')} {'inner' if span.parent else 'outer'}")
            did("everything", span.to_json())

    provider = TracerProvider()
    provider.add_span_processor(Noting())
    trace.set_tracer_provider(provider)
"""
AGENT = """
    import sys

    @becalm.step(retry=becalm.Retry(2, backoff=0))
    def look(secret):
        did("tries", "opentelemetry" in sys.modules)
        if len(lines("tries")) == 1:
            raise ValueError(secret)
        return secret

    @becalm.step
    async def plan():
        return await look("confidential")

    @becalm.effect(review=True)
    async def send(text):
        pass

    @becalm.agent
    async def writer():
        await send(await plan())
"""


def test_each_attempt_has_a_span_and_replay_has_none(cli, fleet, world):
    cli.write(TRACING + AGENT)
    fleet.start("writer", id="run")
    cli.work()
    fleet.approve(fleet.reviews()[0].id)
    cli.work()
    assert world.lines("spans") == [
        "step look run 1 ValueError inner",
        "step look run 2 None inner",
        "step plan run 1 None outer",
        "effect send run 1 None outer",
    ]
    assert not any("confidential" in line for line in world.lines("everything"))


def test_a_program_without_tracing_never_loads_it(cli, fleet, world):
    cli.write(AGENT)
    fleet.start("writer")
    cli.work()
    assert world.lines("tries") == ["False", "False"]
