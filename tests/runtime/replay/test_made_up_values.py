"""Ids and times that agent code makes up outside calls."""

import asyncio
import secrets
import time
from datetime import UTC, datetime
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from support.errands import go_on, look, send

import becalm
from becalm.runtime.replay import nondeterminism


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4)


def test_an_id_from_a_default_factory_is_the_same_in_a_replay_and_in_no_other_run(harness, world):
    @becalm.agent
    async def buyer(cycles):
        await send(Order())
        await asyncio.gather(send(Order()), send(await asyncio.to_thread(Order)))
        await becalm.receive("go")
        if cycles:
            becalm.continue_as_new(cycles - 1)

    for _ in range(2):
        assert go_on(harness, go_on(harness, harness.run(buyer, 1))).status == "done"
    assert len(set(world.lines("sends"))) == len(world.lines("sends")) == 12


def test_secrets_and_the_ids_of_calls_stay_random(harness):
    seen = []

    @becalm.step
    async def waits_inside():
        seen.append(uuid4())
        await becalm.receive("go")

    @becalm.agent
    async def keeper():
        seen.append(secrets.token_hex())
        with becalm.safe_to_repeat():
            seen.append(uuid4())
        await waits_inside()

    assert go_on(harness, harness.run(keeper)).status == "done"
    assert len(set(seen)) == 6


def exact(read):
    """A time that ends in a whole millisecond is not exact enough to be noticed."""
    while (value := datetime.now(UTC)).microsecond % 1000 in (999, 0, 1):
        pass
    return read(value)


MAKERS = {
    "aware": lambda: exact(lambda now: now),
    "local": lambda: exact(lambda now: now.astimezone().replace(tzinfo=None)),
    "text": lambda: exact(lambda now: f"It is {now}."),
    "epoch": lambda: exact(lambda now: int(now.timestamp() * 10**6)),
    "uuid7": lambda: UUID(f"{time.time_ns() // 10**6:012x}7abc8def0123456789ab"),
    "hex token": secrets.token_hex,
    "url token": secrets.token_urlsafe,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_value_that_no_replay_could_repeat_fails_the_run_before_the_call_runs(harness, world, make):
    @becalm.agent
    async def stamper():
        value = make()
        await look("a")
        await send({"made": value})
        await becalm.receive("go")

    failed = harness.run(stamper)
    assert (failed.status, world.lines("sends")) == ("failed", [])
    assert f"{__file__}:" in failed.error and "gives send, in its argument what," in failed.error


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_the_same_value_from_a_step_may_be_passed_on_even_if_the_agent_was_running_then(harness, world, make):
    made = []

    @becalm.step
    async def stamp():
        return made[0]

    @becalm.agent
    async def stamper():
        made.append(make() if make not in (secrets.token_hex, secrets.token_urlsafe) else "token")
        await send([await stamp(), await becalm.now()])
        await becalm.receive("go")

    assert go_on(harness, harness.run(stamper)).status == "done"
    assert len(world.lines("sends")) == 1


@pytest.mark.parametrize(("values", "cause"), [(["10:00:00", "10:00:07"], "Only a time"), (["a", "b"], "as they were")])
def test_a_refusal_of_unchanged_code_does_not_say_to_roll_it_back(harness, world, values, cause):
    values = iter(values)

    @becalm.agent
    async def stamper():
        await send(next(values))
        await becalm.receive("go")

    because = go_on(harness, harness.run(stamper)).because
    assert cause in because and "becalm accept" in because and "Roll" not in because
    assert len(world.lines("sends")) == 1


def test_threads_that_make_the_runs_first_ids_at_once_each_get_their_own(harness, monkeypatch):
    set_up = nondeterminism.Drawn.__init__

    def slowly(drawn, ex):
        time.sleep(0.05)  # Long enough for any other thread to arrive.
        set_up(drawn, ex)

    monkeypatch.setattr(nondeterminism.Drawn, "__init__", slowly)

    @becalm.agent
    async def maker():
        return len(set(await asyncio.gather(*(asyncio.to_thread(lambda: uuid4()) for _ in range(3)))))

    assert harness.run(maker).result == 3
