"""A price that was learnt from earlier calls is trusted only so far, and a budget that is overspent says so."""

import asyncio
from decimal import Decimal

import pytest
from support.embedded import work, working
from support.marks import sqlite_only
from support.receiver import receiving
from support.world import did, lines, wait_at

import becalm


@becalm.step
async def complete(cache_hits: int) -> None:
    usd = "0.001" if len(lines("billed")) < cache_hits else "1"
    did("billed", usd)
    await asyncio.sleep(0.01)
    becalm.spend(usd=usd)


@becalm.agent
async def writer(cache_hits: int) -> None:
    await complete(cache_hits)


@pytest.mark.parametrize("cache_hits", [1, 30])
def test_cheap_first_calls_do_not_let_a_fleet_spend_many_times_its_cap(fleet, url, world, cache_hits):
    fleet.set_budget("cap", all=True, usd=5)
    for _ in range(200):
        fleet.start(writer, cache_hits)
    work(url, writer)

    assert 4 < sum(map(Decimal, lines("billed"))) <= 10
    assert [hold.cause for hold in fleet.holds()] == ["budget:cap"]


@sqlite_only
def test_more_calls_go_at_once_as_their_price_proves_itself(fleet, url, world):
    @becalm.step
    async def steady(door: str | None) -> None:
        becalm.spend(usd="0.01")
        if door:
            await wait_at(door)

    @becalm.agent
    async def crowd() -> None:
        for _ in range(25):
            await steady(None)
        await asyncio.gather(*(steady("together") for _ in range(5)))

    fleet.set_budget("cap", all=True, usd=5)
    run = fleet.start(crowd)
    with working(url, crowd):
        world.arrival("together", 5)
        world.open("together")
        fleet.result(run.id)


@pytest.mark.parametrize("each_run", [False, True])
def test_a_budget_that_a_last_call_overspends_trips_and_pages_once(fleet, url, world, each_run):
    @becalm.step(reserve_usd="0.01")
    async def underestimated(n: int) -> None:
        did("billed", 9)
        while len(lines("billed")) < 3:
            await asyncio.sleep(0.005)
        becalm.spend(usd=9)

    @becalm.agent
    async def spender() -> None:
        await asyncio.gather(*map(underestimated, range(3)))

    fleet.set_budget("cap", all=True, usd=5, each_run=each_run)
    with receiving() as pager:
        fleet.set_notifier("pager", pager.url, on=["budget"])
        fleet.start(spender)
        work(url, spender)

    (page,), (hold,) = pager.pages, fleet.holds()
    assert page["holds"] == [hold.id] and "overspent by underestimated" in page["why"]
