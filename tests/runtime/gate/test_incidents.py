import asyncio
from contextlib import suppress

import pytest
from support.embedded import advance_clock, work, working
from support.marks import sqlite_only
from support.processes import eventually, reaches
from support.world import did, lines, wait_at

import becalm
from becalm.errors import BadInput


@becalm.step
async def prepare(who: str) -> None:
    did("prepared", who)


@becalm.step(uses="maps")
async def locate(who: str, door: str | None = None) -> None:
    did("asked", who)
    if door:
        await wait_at(door)
    if lines("down") and not lines("up"):
        raise ConnectionError


@becalm.agent
async def courier(who: str, door: str | None = None) -> None:
    await prepare(who)
    await locate(who, door)


@becalm.step
async def dawdle() -> None:
    await wait_at("dawdling")


@becalm.agent
async def bystander() -> None:
    await dawdle()


def statuses(fleet):
    return {status: count for status, count in fleet.status().runs.items() if count}


def fail_in(fleet, url, runs):
    for _ in range(runs):
        fleet.start(courier, "early")
    work(url, courier)


def test_runs_go_on_until_they_need_the_held_upstream(fleet, url, world):
    hold = fleet.pause(uses="maps", reason="outage").hold
    run, other = fleet.start(courier, "a").id, fleet.start(bystander).id
    world.open("dawdling")
    work(url, courier, bystander)
    assert (fleet.show(run).status, fleet.show(other).status) == ("paused", "done")
    assert (world.lines("prepared"), world.lines("asked")) == (["a"], [])
    fleet.resume(hold)
    work(url, courier)
    assert (fleet.show(run).status, world.lines("prepared"), world.lines("asked")) == ("done", ["a"], ["a"])


def test_quiet_waits_for_calls_to_the_upstream_and_for_no_others(fleet, url, world):
    run, other = fleet.start(courier, "a", "maps").id, fleet.start(bystander).id
    with working(url, courier, bystander):
        world.arrival("maps")
        world.arrival("dawdling")

        def named():
            state = fleet.pause(uses="maps", reason="outage", id="maps", timeout="50ms")
            assert not state.quiet
            return [(call.run, call.name) for call in state.in_flight] == [(run, "locate")]

        eventually(named, "the call in flight to be named")
        world.open("maps")
        assert fleet.pause(uses="maps", reason="outage", id="maps").quiet
        assert fleet.show(other).status == "running"
        world.open("dawdling")


def test_a_run_that_needs_two_held_upstreams_waits_for_both(fleet, url, world):
    @becalm.effect(uses="mail")
    async def mail() -> None:
        did("mailed", "once")

    @becalm.agent
    async def both() -> None:
        await asyncio.gather(locate("a"), mail())

    holds = [fleet.pause(uses=upstream, reason="outage").hold for upstream in ("maps", "mail")]
    run = fleet.start(both).id
    work(url, both)
    fleet.resume(holds[0])
    work(url, both)
    assert (fleet.show(run).status, world.lines("mailed")) == ("paused", [])
    fleet.resume(holds[1])
    work(url, both)
    assert (fleet.show(run).status, world.lines("asked"), world.lines("mailed")) == ("done", ["a"], ["once"])


def test_a_hung_step_is_interrupted_and_runs_again_while_other_steps_are_left_alone(fleet, url, world):
    run, other = fleet.start(courier, "a", "hung").id, fleet.start(bystander).id
    with working(url, courier, bystander):
        world.arrival("hung")
        world.arrival("dawdling")
        state = fleet.pause(uses="maps", reason="outage", interrupt_steps="10ms")
        assert state.quiet
        reaches(fleet, run, "paused")
        world.open("hung")
        world.open("dawdling")
        fleet.resume(state.hold)
        assert [reaches(fleet, each, "done", "failed").status for each in (run, other)] == ["done", "done"]
    assert (len(world.lines("at-hung")), len(world.lines("at-dawdling"))) == (2, 1)


def test_a_hung_effect_is_never_interrupted(fleet, url, world):
    @becalm.effect(uses="maps")
    async def book() -> None:
        await wait_at("booking")
        did("booked", "once")

    @becalm.agent
    async def booker() -> None:
        await book()

    run = fleet.start(booker).id
    with working(url, booker):
        world.arrival("booking")
        assert not fleet.pause(uses="maps", reason="outage", interrupt_steps=0, timeout="300ms").quiet
        world.open("booking")
        reaches(fleet, run, "done")
    assert (len(world.lines("at-booking")), world.lines("booked")) == (1, ["once"])


@pytest.mark.parametrize("scope", [{"all": True}, {"uses": "maps"}], ids=["all", "uses"])
def test_a_ramp_lets_runs_go_evenly(fleet, url, world, scope):
    hold = fleet.pause(reason="outage", **scope).hold
    for n in range(40):
        fleet.start(courier, f"r{n}")
    work(url, courier)
    fleet.resume(hold, ramp="400h", wait=False)
    with working(url, courier):
        for quarter in (1, 2, 3, 4):
            advance_clock(fleet, 100 * 3600)
            eventually(lambda: statuses(fleet).keys() <= {"done", "paused"})
            assert abs(len(world.lines("asked")) - 10 * quarter) <= 2
    assert statuses(fleet) == {"done": 40}


def test_a_breaker_holds_the_upstream_and_retry_brings_back_what_failed_first(fleet, url, world):
    fleet.set_breaker("maps", runs=3, within="1h")
    did("down", "yes")
    fail_in(fleet, url, 2)
    assert (fleet.holds(), fleet.breakers()[0].failures) == ([], 2)
    fail_in(fleet, url, 1)  # On another worker: the count is the store's.
    fail_in(fleet, url, 5)
    (hold,) = fleet.holds()
    assert (hold.scope, hold.id) == ("--uses maps", fleet.breakers()[0].hold)
    assert "3 of 3 calls to maps failed" in hold.reason
    assert (statuses(fleet), len(world.lines("asked"))) == ({"failed": 3, "paused": 5}, 3)

    assert len(fleet.retry(agent="courier", status="failed", since="1h").runs) == 3
    work(url, courier)
    assert statuses(fleet) == {"paused": 8}
    did("up", "yes")
    fleet.resume("breaker:maps")
    work(url, courier)
    assert (statuses(fleet), len(world.lines("prepared"))) == ({"done": 8}, 8)


def test_failures_in_flight_when_a_breaker_trips_place_no_second_hold(fleet, url, world):
    fleet.set_breaker("maps", runs=2, within="1h")
    did("down", "yes")
    for door in ("first", "first", "second", "second"):
        fleet.start(courier, "a", door)
    with working(url, courier):
        world.arrival("first", 2)
        world.arrival("second", 2)
        world.open("first")
        eventually(fleet.holds)
        world.open("second")
        eventually(lambda: statuses(fleet) == {"failed": 4})
    assert (len(fleet.holds()), fleet.breakers()[0].failures) == (1, 0)


def test_a_breaker_ignores_one_runs_loop(fleet, url, world):
    @becalm.agent
    async def stubborn() -> None:
        for _ in range(10):
            with suppress(ConnectionError):
                await locate("stubborn")

    fleet.set_breaker("maps", runs=2, within="1h")
    did("down", "yes")
    fleet.start(stubborn)
    work(url, stubborn)
    assert (fleet.holds(), fleet.breakers()[0].failures) == ([], 10)


def test_a_breaker_weighs_failures_against_successes_within_its_window(fleet, url, world):
    fleet.set_breaker("maps", runs=2, within="1h")
    for _ in range(4):
        fleet.start(courier, "fine")
    work(url, courier)
    did("down", "yes")
    fail_in(fleet, url, 3)
    advance_clock(fleet, 3601)
    fail_in(fleet, url, 1)
    assert fleet.holds() == []
    fail_in(fleet, url, 1)
    assert [hold.cause for hold in fleet.holds()] == ["breaker:maps"]


@sqlite_only
@pytest.mark.parametrize("options", [{"runs": 0}, {"percent": 101}, {"within": "5"}, {"within": "0s"}])
def test_a_breaker_that_makes_no_sense_is_refused(fleet, options):
    with pytest.raises(BadInput, match=next(iter(options))):
        fleet.set_breaker("maps", **options)
    assert fleet.breakers() == []
