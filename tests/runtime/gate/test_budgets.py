import asyncio
import time
from contextlib import suppress
from decimal import Decimal

import pytest
from support.embedded import advance_clock, work, working
from support.processes import eventually, reaches
from support.world import did, lines, wait_at

import becalm
from becalm.errors import BadInput, NotFound, Refused
from becalm.runtime.gate import budgets
from becalm.store import events


@becalm.step
async def think(who: str, turn: int) -> None:
    did("calls", who)
    becalm.spend(usd=0.01, tokens=100)


@becalm.agent
async def thinker(who: str, turns: int = 1000) -> None:
    for turn in range(turns):
        await think(who, turn)


@becalm.step(reserve_usd="0.40")
async def held_open(who: str, usd: str | None) -> None:
    await wait_at("call")
    becalm.spend(usd=usd)


@becalm.agent
async def opener(who: str, usd: str | None) -> None:
    await held_open(who, usd)


def start(fleet, count, agent=thinker, *args, **options):
    return [fleet.start(agent, f"r{n}", *args, id=f"r{n}", **options).id for n in range(count)]


def budget(fleet):
    (only,) = fleet.budgets()
    return only


def warnings(fleet):
    with fleet._store.read() as tx:
        return [event.reason for event in events.after(tx, 0, 1000) if event.kind == "budget_warning"]


def move_clock_to_noon_on_the_second(fleet):
    """So that no period ends by itself during the test."""
    now = time.time()
    ahead = next(day for day in range(1, 40) if time.gmtime(now + day * 86_400).tm_mday == 2)
    advance_clock(fleet, ahead * 86_400 - now % 86_400 + 12 * 3600 + 60)


@pytest.mark.parametrize("cap", [{"usd": "0.01"}, {"tokens": 100}, {"calls": 1}], ids=["usd", "tokens", "calls"])
def test_twenty_arrive_at_the_first_use_of_room_for_one_and_one_is_admitted(fleet, url, world, cap):
    fleet.set_budget("cap", all=True, **cap)
    start(fleet, 20)
    work(url, thinker)
    assert len(world.lines("calls")) == 1
    assert fleet.status().runs["paused"] == 20
    assert len(fleet.holds()) == 1


def test_a_call_waits_for_reserved_room_and_goes_when_it_comes_back_unused(fleet, url, world):
    fleet.set_budget("cap", all=True, usd=1)
    runs = start(fleet, 5, opener, "0.10")
    with working(url, opener):
        world.arrival("call", 2)
        eventually(lambda: fleet.status().runs["running"] == 5)
        assert (budget(fleet).reserved.usd, len(world.lines("at-call")), fleet.holds()) == (Decimal("0.80"), 2, [])
        world.open("call")
        assert [reaches(fleet, run, "done", "paused").status for run in runs] == ["done"] * 5
    assert (budget(fleet).spent.usd, budget(fleet).reserved.usd) == (Decimal("0.50"), 0)


def test_a_call_that_waits_for_room_parks_for_a_pause(fleet, url, world):
    fleet.set_budget("cap", all=True, usd="0.40")
    with working(url, opener):
        fleet.start(opener, "first", "0.10")
        world.arrival("call")
        fleet.start(opener, "second", "0.10", id="second")
        reaches(fleet, "second", "running")
        assert fleet.pause("second", reason="test").quiet
        world.open("call")
    assert len(world.lines("at-call")) == 1


def test_a_cancelled_call_is_settled_once_and_the_total_equals_its_entries(fleet, url, world):
    @becalm.agent
    async def impatient() -> None:
        call = asyncio.ensure_future(held_open("cut", None))
        await seen_at_the_door()
        call.cancel()
        with suppress(asyncio.CancelledError):
            await call
        await think("after", 0)

    @becalm.step(reserve_usd=0)
    async def seen_at_the_door() -> None:
        while not lines("at-call"):
            await asyncio.sleep(0.005)

    fleet.set_budget("cap", all=True, usd=5)
    run = fleet.start(impatient).id
    work(url, impatient)
    shown = fleet.show(run)
    assert shown.status == "done"
    assert budget(fleet).spent.usd == shown.usd == fleet.spend().total.usd == Decimal("0.41")
    assert (budget(fleet).reserved.usd, shown.spend["held_open"].estimated) == (0, 1)


def test_a_reservation_that_its_call_never_settled_is_charged_when_the_run_leaves(fleet, url, world, monkeypatch):
    monkeypatch.setattr(budgets.Budgets, "release", lambda *_: None)
    fleet.set_budget("cap", all=True, usd=5)
    start(fleet, 1, opener, None)
    world.open("call")
    work(url, opener)
    assert (budget(fleet).spent.usd, budget(fleet).reserved.usd) == (Decimal("0.40"), 0)


def test_failed_attempts_are_charged_and_each_reserves_again(fleet, url, world):
    @becalm.step(retry=becalm.Retry(attempts=10, backoff=0))
    async def flaky() -> None:
        did("calls", "try")
        becalm.spend(usd="0.25")
        raise ConnectionError

    @becalm.agent
    async def trier() -> None:
        await flaky()

    fleet.set_budget("cap", all=True, usd=1)
    run = fleet.start(trier).id
    work(url, trier)
    assert (len(world.lines("calls")), fleet.show(run).status, fleet.show(run).usd) == (4, "paused", 1)


def test_an_effect_that_does_not_fit_has_not_begun(fleet, url, world):
    @becalm.effect(reserve_usd=lambda cents: Decimal(cents) / 100)
    async def buy(cents: int) -> None:
        did("bought", cents)
        becalm.spend(tokens=1)

    @becalm.agent
    async def buyer() -> None:
        await buy(60)
        await buy(70)

    fleet.set_budget("cap", all=True, usd=1)
    run = fleet.start(buyer).id
    work(url, buyer)
    assert "$0.60 of $1.00, and the next call reserves $0.70" in fleet.show(run).because
    fleet.resume("budget:cap", grant="0.30")
    work(url, buyer)
    assert (fleet.show(run).status, world.lines("bought")) == ("done", ["60", "70"])


def test_inner_calls_do_not_wait_for_room_that_their_own_step_holds(fleet, url, world):
    @becalm.step(reserve_usd="0.03")
    async def outer() -> None:
        for turn in range(5):
            await think("inner", turn)

    @becalm.agent
    async def nested() -> None:
        await outer()

    fleet.set_budget("cap", all=True, usd="0.03")
    run = fleet.start(nested).id
    work(url, nested)
    assert (fleet.show(run).status, len(world.lines("calls"))) == ("paused", 3)
    fleet.resume("budget:cap", grant="0.03")
    work(url, nested)
    assert (fleet.show(run).status, len(world.lines("calls")), budget(fleet).spent.calls) == ("done", 5, 6)


@pytest.mark.parametrize("reported", [1, None])
def test_a_step_that_asks_the_time_keeps_its_reservation(fleet, url, world, reported):
    @becalm.step(reserve_usd=1)
    async def stamped(turn: int) -> None:
        await becalm.now()
        await becalm.uuid()
        did("calls", "stamped")
        becalm.spend(usd=reported)

    @becalm.agent
    async def stamper() -> None:
        await asyncio.gather(*(stamped(turn) for turn in range(10)))

    fleet.set_budget("cap", all=True, usd=2)
    run = fleet.start(stamper).id
    work(url, stamper)
    assert (fleet.show(run).status, len(world.lines("calls")), budget(fleet).spent.usd) == ("paused", 2, 2)


@pytest.mark.parametrize("reported", [1, None])
def test_a_step_that_spends_after_an_inner_call_stays_under_the_cap(fleet, url, world, reported):
    @becalm.step
    async def fetch(turn: int) -> None: ...

    @becalm.step(reserve_usd=1)
    async def answer(turn: int) -> None:
        await fetch(turn)
        await becalm.sleep(0)
        did("calls", turn)
        becalm.spend(usd=reported)

    @becalm.agent
    async def answerer() -> None:
        await asyncio.gather(*(answer(turn) for turn in range(6)))

    fleet.set_budget("cap", all=True, usd=2)
    run = fleet.start(answerer).id
    work(url, answerer)
    assert (fleet.show(run).status, len(world.lines("calls")), budget(fleet).spent.usd) == ("paused", 2, 2)
    fleet.resume("budget:cap", grant=4)
    work(url, answerer)
    assert sorted(world.lines("calls")) == list("012345")
    assert (fleet.show(run).status, budget(fleet).spent.usd, budget(fleet).reserved.usd) == ("done", 6, 0)


def test_a_step_that_parks_at_an_inner_call_is_not_charged_for_the_pause(fleet, url):
    @becalm.step(reserve_usd=1)
    async def held_inside() -> None:
        await fleet.pause.aio(all=True, reason="test", wait=False)
        while True:
            await becalm.now()

    @becalm.agent
    async def pauser() -> None:
        await held_inside()

    fleet.set_budget("cap", all=True, usd=2)
    run = fleet.start(pauser).id
    work(url, pauser)
    assert (fleet.show(run).status, budget(fleet).spent.usd, budget(fleet).reserved.usd) == ("paused", 0, 0)


def test_replay_charges_nothing_and_a_grant_adds_exactly_its_amount(fleet, url, world):
    fleet.set_budget("cap", all=True, usd="0.05")
    (run,) = start(fleet, 1)
    work(url, thinker)
    (hold,) = fleet.show(run).holds
    for too_little in (None, "0.009"):
        with pytest.raises(Refused, match=f"becalm resume {hold} --grant USD"):
            fleet.resume(hold, grant=too_little)
    fleet.resume(hold, grant="0.02", dry_run=True)
    assert budget(fleet).granted_usd == 0
    fleet.resume(hold, grant="0.02")
    fleet.resume(hold, grant="0.02")
    work(url, thinker)
    assert len(world.lines("calls")) == 7
    assert fleet.show(run).usd == budget(fleet).spent.usd == Decimal("0.07")


def test_raising_a_cap_keeps_the_count_lifts_no_hold_and_warns_again(fleet, url, world):
    fleet.set_budget("cap", agent="thinker", usd="0.10", calls=500)
    start(fleet, 3)
    work(url, thinker)
    raised = fleet.set_budget("cap", usd="0.20")
    assert (raised.scope, raised.calls, raised.spent.usd) == ("--agent thinker", 500, Decimal("0.10"))
    work(url, thinker)
    assert len(world.lines("calls")) == 10
    fleet.resume(*raised.holds)
    work(url, thinker)
    assert len(world.lines("calls")) == 20
    assert [text.split(",")[0] for text in warnings(fleet)] == [
        "Budget cap has spent $0.08 of $0.10",
        "Budget cap has spent $0.16 of $0.20",
    ]


def test_removing_a_budget_leaves_its_hold_free_to_be_lifted(fleet, url, world):
    fleet.set_budget("cap", all=True, calls=2)
    (run,) = start(fleet, 1, thinker, 5)
    work(url, thinker)
    with pytest.raises(Refused, match="becalm budget set cap --calls N"):
        fleet.resume("budget:cap")
    with pytest.raises(BadInput, match="not for a dollar budget"):
        fleet.resume("budget:cap", grant=1)
    holds = fleet.remove_budget("cap").holds
    assert fleet.show(run).status == "paused"
    fleet.resume(*holds)
    work(url, thinker)
    assert (fleet.show(run).status, fleet.budgets()) == ("done", [])


@pytest.mark.parametrize(
    ("per", "hours_short", "hours"), [("hour", 0.5, 1), ("day", 11, 2), ("month", 24 * 25, 24 * 6)]
)
def test_a_new_period_on_the_stores_clock_makes_room_but_lifts_no_hold(fleet, url, world, per, hours_short, hours):
    move_clock_to_noon_on_the_second(fleet)
    fleet.set_budget("cap", all=True, usd="0.03", per=per)
    (run,) = start(fleet, 1)
    work(url, thinker)
    advance_clock(fleet, hours_short * 3600)
    with pytest.raises(Refused):
        fleet.resume("budget:cap")
    advance_clock(fleet, hours * 3600)
    assert (fleet.show(run).status, budget(fleet).spent.usd) == ("paused", 0)
    fleet.resume("budget:cap")
    work(url, thinker)
    assert len(world.lines("calls")) == 6
    assert [period.usd for period in budget(fleet).periods.values()] == [Decimal("0.03")] * 2


def test_a_call_is_charged_to_the_period_that_admitted_it(fleet, url, world):
    move_clock_to_noon_on_the_second(fleet)
    fleet.set_budget("cap", all=True, usd=1, per="day")
    (run,) = start(fleet, 1, opener, "0.30")
    with working(url, opener):
        world.arrival("call")
        advance_clock(fleet, 86_400)
        world.open("call")
        reaches(fleet, run, "done")
    assert (budget(fleet).spent.usd, max(each.usd for each in budget(fleet).periods.values())) == (0, Decimal("0.30"))


def test_each_run_has_a_cap_of_its_own_and_one_resume_lifts_them_all(fleet, url, world):
    fleet.set_budget("cap", all=True, usd="0.02", each_run=True)
    runs = start(fleet, 60)
    modest = fleet.start(thinker, "modest", 2).id
    work(url, thinker)
    assert (fleet.show(modest).status, len(budget(fleet).holds)) == ("done", 60)
    assert budget(fleet).summary == "$0.02 for each run; $1.22 in all"
    with pytest.raises(Refused, match="becalm resume budget:cap --grant USD"):
        fleet.resume("budget:cap")
    assert len(fleet.resume("budget:cap", grant="0.01").lifted) == 60
    work(url, thinker)
    assert [world.lines("calls").count(run) for run in runs] == [3] * 60


def test_the_hold_on_a_cancelled_runaway_lifts_without_a_grant(fleet, url, world):
    fleet.set_budget("cap", all=True, usd="0.01", each_run=True)
    (run,) = start(fleet, 1)
    work(url, thinker)
    fleet.cancel(run)
    assert len(fleet.resume("budget:cap").lifted) == 1


def test_a_budget_counts_only_its_scope_and_the_tightest_one_trips(fleet, url, world):
    fleet.set_budget("fleet", all=True, usd=1)
    fleet.set_budget("team", labels="team=a", usd="0.02")
    inside = fleet.start(thinker, "inside", 5, labels={"team": "a"}).id
    outside = fleet.start(thinker, "outside", 5).id
    work(url, thinker)
    assert (fleet.show(inside).status, fleet.show(outside).status) == ("paused", "done")
    assert [(each.spent.usd, each.reserved.usd) for each in fleet.budgets()] == [
        (Decimal("0.07"), 0),
        (Decimal("0.02"), 0),
    ]


def test_a_budget_for_an_upstream_stops_only_the_calls_that_use_it(fleet, url, world):
    @becalm.step(uses="maps")
    async def locate(turn: int) -> None:
        did("located", turn)

    @becalm.agent
    async def mapper() -> None:
        for turn in range(5):
            await locate(turn)

    fleet.set_budget("cap", uses="maps", calls=3)
    mapping = fleet.start(mapper).id
    work(url, mapper)
    (other,) = start(fleet, 1, thinker, 5)
    work(url, mapper, thinker)
    assert (fleet.show(mapping).status, fleet.show(other).status) == ("paused", "done")
    assert len(world.lines("located")) == 3


def test_a_budget_set_while_a_run_works_applies_from_then_on(fleet, url, world):
    (run,) = start(fleet, 1, thinker, 10**9)
    with working(url, thinker):
        eventually(lambda: world.lines("calls"))
        fleet.set_budget("cap", all=True, usd="0.05")
        reaches(fleet, run, "paused")
    assert budget(fleet).spent.usd == Decimal("0.05")


def test_status_shows_spend_and_names_calls_that_a_dollar_budget_cannot_see(fleet, url, world):
    @becalm.step
    async def mute() -> None: ...

    @becalm.agent
    async def mixed() -> None:
        await mute()
        await think("mixed", 0)

    fleet.set_budget("cap", all=True, usd=1)
    fleet.start(mixed, id="m")
    start(fleet, 1, thinker, 3)
    work(url, mixed, thinker)
    status = fleet.status()
    assert status.calls_without_cost == ["mute"]
    assert [(run, spent.usd) for run, spent in status.spend.by_run.items()] == [
        ("r0", Decimal("0.03")),
        ("m", Decimal("0.01")),
    ]
    assert (list(status.spend.by_agent), status.spend.by_call["think"].tokens) == (["thinker", "mixed"], 400)
    advance_clock(fleet, 2 * 86_400)
    fleet.remove_budget("cap")
    assert (fleet.status().spend.total.usd, fleet.status().calls_without_cost) == (0, [])
    assert sum(hour.usd for hour in fleet.spend().by_hour.values()) == Decimal("0.04")


def test_bad_input_and_a_dry_run_set_nothing(fleet):
    for options, says in [
        ({"all": True}, "needs a cap"),
        ({"usd": 1}, "Say which runs"),
        ({"all": True, "usd": "1,50"}, "comma"),
        ({"all": True, "usd": float("nan")}, "not a number"),
        ({"all": True, "calls": -1}, "--calls"),
        ({"all": True, "tokens": True}, "--tokens"),
        ({"all": True, "usd": 1, "per": "week"}, "not a period"),
        ({"status": "failed", "usd": 1}, "--status"),
    ]:
        with pytest.raises(BadInput, match=says):
            fleet.set_budget("cap", **options)
    assert fleet.set_budget("cap", all=True, usd=1, dry_run=True).usd == 1
    assert fleet.budgets() == []
    with pytest.raises(NotFound, match="becalm budget ls"):
        fleet.remove_budget("cap")
