"""Calls that leave a mark in the world, for tests that write their own agents."""

import becalm
from support.world import did


@becalm.step
async def look(what):
    did("looks", what)
    return f"saw {what}"


@becalm.effect
async def send(what):
    did("sends", what)
    return f"sent {what}"


def go_on(harness, run, topic="go"):
    """Send the message that a run has parked for, so that it is replayed and goes on."""
    assert run.status == "waiting", run.because
    harness.fleet.send(run.id, topic, None)
    return harness.work(run.id)
