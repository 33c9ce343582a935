import asyncio
from contextlib import suppress

import pytest
from support.embedded import work
from support.world import did, lines

import becalm


async def fetch_page(query: str) -> str:
    did("tries", query)
    becalm.spend(usd="0.05")
    if not lines("mended"):
        raise ConnectionError(f"no page for {query}")
    return "page"


fetch = becalm.step(name="fetch")(fetch_page)
fetch_with_retry = becalm.step(name="fetch", retry=becalm.Retry(attempts=1000, backoff=0))(fetch_page)


@becalm.step
async def think() -> None: ...


@becalm.agent
async def own_loop(query: str) -> str:
    while True:
        await think()
        with suppress(ConnectionError):
            return await fetch(query)


@becalm.agent
async def retry_policy(query: str) -> str:
    return await fetch_with_retry(query)


@pytest.mark.parametrize("agent", [own_loop, retry_policy], ids=lambda agent: agent.name)
def test_a_call_that_keeps_failing_holds_its_run_and_gets_a_fresh_count_on_resume(fleet, url, world, agent):
    run = fleet.start(agent, "private words").id
    work(url, agent)
    shown = fleet.show(run)
    assert (shown.status, len(world.lines("tries"))) == ("paused", 20)
    assert "fetch failed 20 times in a row, last with ConnectionError, at a cost of $1.00" in shown.because
    assert "private" not in shown.because
    assert [(call.name, call.args) for call in shown.pending] == [("fetch", {"query": "private words"})]
    fleet.resume(*shown.holds)
    work(url, agent)
    assert (fleet.show(run).status, len(world.lines("tries"))) == ("paused", 40)
    did("mended", "yes")
    fleet.resume("tripwire:fetch")
    work(url, agent)
    assert fleet.result(run) == "page"


def test_the_cost_includes_the_loops_other_calls(fleet, url, world):
    @becalm.step
    async def draft() -> None:
        becalm.spend(usd=1)

    @becalm.agent
    async def redrafter() -> None:
        while True:
            with suppress(ConnectionError):
                await fetch("q")
            await draft()

    run = fleet.start(redrafter).id
    work(url, redrafter, max_failures=3)
    assert "at a cost of $3.15" in fleet.show(run).because


def test_the_count_survives_parking(fleet, url, world):
    @becalm.agent
    async def patient() -> None:
        while True:
            with suppress(ConnectionError):
                await fetch("q")
            await becalm.receive("again")

    run = fleet.start(patient).id
    for _ in range(4):
        work(url, patient, max_failures=3)
        fleet.send(run, "again", None)
    assert (fleet.show(run).status, len(world.lines("tries"))) == ("paused", 3)


def test_a_success_ends_the_count(fleet, url, world):
    @becalm.step
    async def every_third(turn: int) -> None:
        if turn % 3:
            raise ConnectionError

    @becalm.agent
    async def unlucky() -> None:
        for turn in range(12):
            with suppress(ConnectionError):
                await every_third(turn)

    run = fleet.start(unlucky).id
    work(url, unlucky, max_failures=3)
    assert fleet.show(run).status == "done"


def test_parallel_branches_trip_one_hold(fleet, url, world):
    @becalm.agent
    async def wide() -> None:
        await asyncio.gather(*(fetch_with_retry(f"q{n}") for n in range(5)))

    run = fleet.start(wide).id
    work(url, wide)
    assert (fleet.show(run).status, len(fleet.show(run).holds)) == ("paused", 1)


@pytest.mark.parametrize(("max_repeats", "status", "tries"), [(None, "done", 33), (4, "paused", 7)])
def test_identical_successes_trip_only_when_asked_for(fleet, url, world, max_repeats, status, tries):
    @becalm.agent
    async def poller() -> None:
        for query in ["a", "b", "c"] + ["same"] * 30:
            await fetch(query)

    did("mended", "yes")
    run = fleet.start(poller).id
    work(url, poller, max_repeats=max_repeats)
    assert (fleet.show(run).status, len(world.lines("tries"))) == (status, tries)
    if max_repeats:
        assert "fetch ran 4 times in a row with the same arguments, at a cost of $0.20" in fleet.show(run).because


def test_resuming_a_cause_lifts_its_holds_and_no_others(fleet, url, world):
    runs = [fleet.start(own_loop, f"q{n}").id for n in range(10)]
    work(url, own_loop, max_failures=2)
    fleet.pause(runs[0], reason="looking at it", id="mine")
    did("mended", "yes")
    resumed = fleet.resume("tripwire:fetch")
    assert (len(resumed.lifted), resumed.holds) == (10, ["mine"])
    work(url, own_loop)
    assert [fleet.show(run).status for run in runs] == ["paused"] + ["done"] * 9
