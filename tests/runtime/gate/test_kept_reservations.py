"""A run that repeats a step keeps its reservation between the calls, and the budget stays exact."""

import asyncio
from decimal import Decimal

import pytest
from support.embedded import advance_clock, work, working
from support.processes import eventually, reaches
from support.world import block_at, did, wait_at

import becalm
from becalm.runtime.gate import kept_reservations
from becalm.store.budgets.accounts import Accounts


@becalm.step(reserve_usd=lambda cents: cents / 100)
async def pay(cents: int) -> None:
    did("paid", cents)
    becalm.spend(usd=cents / 100)


@becalm.step
async def pay_on_a_guess(cents: int) -> None:
    did("paid", cents)
    becalm.spend(usd=cents / 100)


@becalm.step(reserve_usd="0.01")
async def pay_at_the_door(waits: bool) -> None:
    did("paid", 1)
    becalm.spend(usd="0.01")
    if waits:
        await wait_at("call")


@becalm.agent
async def payer(amounts: list[int], guessing: bool = False) -> None:
    for cents in amounts:
        await (pay_on_a_guess if guessing else pay)(cents)


@becalm.agent
async def waits_in_the_fifth_call() -> None:
    for turn in range(8):
        await pay_at_the_door(turn == 4)


@becalm.agent
def waits_between_calls() -> None:
    for _ in range(5):
        pay(1)
    block_at("between")
    pay(1)


@pytest.fixture
def reserved(monkeypatch):
    """The id of each reservation that was asked of the store."""
    ids, reserve = set(), Accounts.reserve
    monkeypatch.setattr(Accounts, "reserve", lambda self, run, id, *rest: ids.add(id) or reserve(self, run, id, *rest))
    return ids


@pytest.fixture
def kept_for_long(monkeypatch):
    monkeypatch.setattr(kept_reservations, "LOOKS", 10**9)


def cents(fleet):
    """What the one budget has spent and reserved, and the calls that it has counted."""
    (budget,) = fleet.budgets()
    return budget.spent.usd * 100, budget.reserved.usd * 100, budget.spent.calls


@pytest.mark.parametrize(("guessing", "most"), [(False, 3), (True, 4)])
@pytest.mark.parametrize("each_run", [False, True])
def test_a_repeated_step_stops_asking_and_the_last_reservation_is_not_charged(
    fleet, url, world, reserved, kept_for_long, each_run, guessing, most
):
    fleet.set_budget("cap", all=True, usd=5, each_run=each_run)
    fleet.start(payer, [1] * 30, guessing)
    work(url, payer)
    assert len(reserved) == most
    assert cents(fleet) == (30, 0, 30)
    assert (fleet.spend().total.usd, fleet.spend().total.estimated) == (Decimal("0.30"), 0)


def test_a_dearer_call_does_not_go_on_the_kept_reservation(fleet, url, world, kept_for_long):
    fleet.set_budget("cap", all=True, usd=1)
    run = fleet.start(payer, [1] * 5 + [96]).id
    work(url, payer)
    assert (fleet.show(run).status, world.lines("paid"), cents(fleet)) == ("paused", ["1"] * 5, (5, 0, 5))


def test_a_guess_that_has_risen_is_reserved_anew(fleet, url, world, kept_for_long):
    fleet.set_budget("cap", all=True, usd=1)
    run = fleet.start(payer, [1] * 10 + [60, 60], True).id
    work(url, payer)
    assert (fleet.show(run).status, cents(fleet)) == ("paused", (70, 0, 11))


def test_many_runs_spend_the_whole_cap_and_no_more(fleet, url, world):
    fleet.set_budget("cap", all=True, usd=3)
    for _ in range(10):
        fleet.start(payer, [1] * 300)
    work(url, payer)
    assert (len(world.lines("paid")), cents(fleet), len(fleet.holds())) == (300, (300, 0, 300), 1)


def test_a_lowered_cap_stops_the_very_next_call(fleet, url, world):
    fleet.set_budget("cap", all=True, usd=5)
    run = fleet.start(waits_in_the_fifth_call).id
    with working(url, waits_in_the_fifth_call):
        world.arrival("call")
        assert cents(fleet) == (4, 1, 4)
        fleet.set_budget("cap", usd="0.05")
        world.open("call")
        reaches(fleet, run, "paused")
    assert (len(world.lines("paid")), cents(fleet)) == (5, (5, 0, 5))


def test_a_cap_that_is_lowered_between_calls_takes_the_reservation_back(fleet, url, world, kept_for_long):
    fleet.set_budget("cap", all=True, usd=5)
    run = fleet.start(waits_between_calls).id
    with working(url, waits_between_calls) as worker:
        world.arrival("between")
        assert cents(fleet) == (5, 1, 5)
        fleet.set_budget("cap", usd="0.05")
        eventually(lambda: worker._host.session.rules.budgets[0].cap.usd < 10**12)
        world.open("between")
        reaches(fleet, run, "paused")
    assert (len(world.lines("paid")), cents(fleet)) == (5, (5, 0, 5))


def test_the_next_call_counts_in_the_next_period(fleet, url, world):
    fleet.set_budget("cap", all=True, usd=5, per="month")
    run = fleet.start(waits_in_the_fifth_call).id
    with working(url, waits_in_the_fifth_call):
        world.arrival("call")
        advance_clock(fleet, 32 * 86_400)
        world.open("call")
        reaches(fleet, run, "done")
    assert [each.calls for each in fleet.budgets()[0].periods.values()] == [3, 5]


def test_a_reservation_goes_back_while_the_agent_does_something_else(fleet, url, world):
    fleet.set_budget("cap", all=True, usd=5)
    run = fleet.start(waits_between_calls).id
    with working(url, waits_between_calls):
        world.arrival("between")
        eventually(lambda: cents(fleet) == (5, 0, 5))
        world.open("between")
        reaches(fleet, run, "done")
    assert cents(fleet) == (6, 0, 6)


def test_branches_that_start_together_do_not_share_one(fleet, url, world, kept_for_long):
    @becalm.agent
    async def fans_out() -> None:
        for _ in range(5):
            await pay_at_the_door(False)
        await asyncio.gather(*(pay_at_the_door(True) for _ in range(3)))

    fleet.set_budget("cap", all=True, usd=5)
    run = fleet.start(fans_out).id
    with working(url, fans_out):
        world.arrival("call", 3)
        assert cents(fleet) == (5, 3, 5)
        world.open("call")
        reaches(fleet, run, "done")
    assert cents(fleet) == (8, 0, 8)


@pytest.mark.slow
def test_a_kill_in_a_call_on_a_kept_reservation_is_charged_that_call(cli, fleet, world):
    cli.write("""
        @becalm.step(reserve_usd="0.03")
        async def think(turn: int) -> None:
            if turn == 5:
                die_once("thinking")
            becalm.spend(usd="0.01")

        @becalm.agent
        async def thinker() -> None:
            for turn in range(10):
                await think(turn)
    """)
    fleet.set_budget("cap", all=True, usd=5)
    fleet.start("thinker")
    cli.work(status=-9)
    assert cents(fleet) == (5, 3, 5)
    cli.work()
    assert cents(fleet) == (13, 0, 11)
