"""An OpenTelemetry span for each attempt of a call. Replay runs no function, so it makes none."""

from collections.abc import Awaitable

from becalm.runtime.state.attempts import Attempt

API = "opentelemetry.trace"
"""A program that has not imported this has set up no tracing, and pays nothing for it."""


async def traced(attempt: Attempt, running: Awaitable[None]) -> None:
    from opentelemetry import trace

    call = attempt.call
    spec, run = call.spec, call.ex.run
    # No arguments, results or error messages: they may be customers' data.
    attributes: dict[str, str | int] = {
        "becalm.run.id": run.id,
        "becalm.agent.name": run.agent,
        "becalm.call.id": call.id,
        "becalm.call.name": spec.name,
        "becalm.call.kind": spec.kind,
        "becalm.call.attempt": 1 + (call.record.failures if call.record else 0),
    }
    with trace.get_tracer("becalm").start_as_current_span(
        f"{spec.kind} {spec.name}", attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        await running
        if attempt.error is not None and not attempt.interrupted:
            span.set_attribute("error.type", type(attempt.error).__qualname__)
            span.set_status(trace.StatusCode.ERROR)
