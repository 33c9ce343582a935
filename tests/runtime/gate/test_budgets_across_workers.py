"""Real worker processes under one cap. Calls are counted outside becalm."""

import random
from decimal import Decimal

import pytest
from support.marks import sqlite_only
from support.processes import eventually

pytestmark = pytest.mark.slow

AGENTS = """
    @becalm.step({options})
    async def think(turn: int) -> None:
        did("cents", 1)
        await asyncio.sleep({seconds})
        becalm.spend(usd=0.01)

    @becalm.agent
    async def thinker() -> None:
        for turn in range(10**6):
            await think(turn)
"""


def start_fleet(cli, fleet):
    workers = [cli.worker("--concurrency", 50) for _ in range(4)]
    eventually(lambda: len(fleet.workers()) == 4, "four workers")
    fleet.set_budget("cap", all=True, usd=5)
    hold = fleet.pause(all=True, reason="until all are there").hold
    for _ in range(200):
        fleet.start("thinker")
    fleet.resume(hold, wait=False)
    return workers


def all_paused(fleet):
    eventually(lambda: fleet.status().runs["paused"] == 200, "200 paused runs", patience_s=150)
    (budget,) = fleet.budgets()
    assert (budget.reserved.usd, len(budget.holds)) == (0, 1)
    assert budget.spent.usd == fleet.spend().total.usd == Decimal("5.00")


def test_200_agents_on_4_workers_spend_exactly_five_dollars(cli, fleet, world):
    cli.write(AGENTS.format(options="", seconds=0.01))
    start_fleet(cli, fleet)
    all_paused(fleet)
    assert len(world.lines("cents")) == 500


def test_with_workers_killed_at_random_they_spend_no_more(cli, fleet, world):
    cli.write(AGENTS.format(options="reserve_usd=0.01", seconds=0.2))
    workers, chance = start_fleet(cli, fleet), random.Random(5)
    for cents in sorted(chance.sample(range(1, 450), 3)):
        eventually(lambda cents=cents: len(world.lines("cents")) >= cents or fleet.budgets()[0].holds)
        workers.pop(chance.randrange(len(workers))).kill()
        workers.append(cli.worker("--concurrency", 50))
    all_paused(fleet)
    assert len(world.lines("cents")) <= 500


def test_a_killed_call_is_charged_its_reservation_once(cli, fleet, world):
    cli.write("""
        @becalm.step(reserve_usd="0.30")
        async def think() -> None:
            die_once("thinking")
            becalm.spend(usd="0.10")

        @becalm.agent
        async def thinker() -> None:
            await think()
    """)
    fleet.set_budget("cap", all=True, usd=5)
    run = fleet.start("thinker").id
    cli.work(status=-9)
    assert fleet.budgets()[0].reserved.usd == Decimal("0.30")
    cli.work()
    (budget,) = fleet.budgets()
    assert (budget.spent.usd, budget.spent.calls, budget.reserved.usd) == (Decimal("0.40"), 2, 0)
    assert vars(fleet.show(run).spend["think"]) == {"usd": Decimal("0.40"), "tokens": 0, "calls": 2, "estimated": 1}


@sqlite_only
def test_the_commands_set_show_and_lift_a_cap(cli, fleet, world):
    cli.write(AGENTS.format(options="", seconds=0))
    assert "$0.02 for each run" in cli("budget", "set", "cap", "--all", "--usd", "0.02", "--each-run").stdout
    for _ in range(7):
        fleet.start("thinker")
    cli.work()
    status = cli("status").stdout
    assert "7 holds placed by budget:cap" in status
    assert "$0.14 in all" in status
    assert "--grant USD" in cli("resume", "budget:cap", status=4).stderr
    assert "Lifted 7 holds" in cli("resume", "budget:cap", "--grant", "0.01", "--no-wait").stdout
    assert cli.json("budget", "ls")[0]["spent"] == {"usd": "0.14", "tokens": 0, "calls": 14}
    assert "think" in cli("spend").stdout
    cli("budget", "rm", "cap")
    assert fleet.budgets() == []


@sqlite_only
def test_the_commands_set_list_and_remove_a_breaker(cli, fleet):
    cli("breaker", "set", "stripe", "--runs", 3, "--within", "30s")
    assert "50% of calls fail within 30 s, in 3 runs" in cli("breaker", "ls").stdout
    cli("breaker", "rm", "stripe")
    assert fleet.breakers() == []
