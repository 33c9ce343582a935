"""On PostgreSQL, what every run does takes the fleet's lock shared, so workers' transactions overlap."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest
from support.embedded import working
from support.processes import PATIENCE_S, Cli, eventually, reaches
from support.world import did, wait_at

import becalm
from becalm.model.actor import SYSTEM
from becalm.store import events, scopes
from becalm.store.connection import NeedsExclusive
from becalm.store.database import Store
from becalm.store.group_commit.batch import Write
from becalm.store.group_commit.hold_timer import HoldTimer
from becalm.store.runs import claims, locks, runs
from becalm.store.runs.claims import Release


@becalm.step(reserve_usd="0.01", uses="model")
async def think() -> None:
    did("calls", "think")


@becalm.step
async def at_the_door() -> None:
    await wait_at("start")


@becalm.effect(review=becalm.Review())
async def refund() -> None:
    did("calls", "refund")


@becalm.agent
async def child(cycle: int) -> None:
    await at_the_door()
    await think()
    if cycle == 0:
        becalm.continue_as_new(1)


@becalm.agent
async def parent() -> None:
    await (await becalm.spawn(child, 0, id="child")).result()
    await (await becalm.spawn(child, 1)).result()
    await refund()


@pytest.fixture
def store(pg_url):
    """Its transactions may stay open for as long as a test waits."""
    with closing(Store(pg_url, patience_s=4 * PATIENCE_S)) as store:
        yield store


def claimed(fleet, store, count):
    """New runs, each on a worker of its own."""
    for _ in range(count):
        fleet.start(child, 0)
    with store.write() as tx:
        return [claims.claim(tx, f"worker-{n}", scopes.Sql("r.worker IS NULL"), 1)[0] for n in range(count)]


def leave(tx, run, how):
    claims.release(tx, [(run, run.head_seq, run.head_hash, how)])


def overlapping(store, first, second):
    """Run two transactions, of which the second has done all that it can before the first commits."""
    has_begun = threading.Event()

    def other():
        with store.transaction("shared") as tx:
            has_begun.set()
            second(tx)

    def is_waiting():
        with store.read() as tx:
            sql = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            return tx.run(sql)

    with ThreadPoolExecutor(1) as pool:
        with store.transaction("shared") as tx:
            first(tx)
            tx.value("SELECT 1")  # So that what is queued has reached the server.
            done = pool.submit(other)
            eventually(lambda: has_begun.is_set() and (done.done() or is_waiting()))
        done.result()


def test_runs_park_end_reserve_and_pass_limits_while_another_has_the_lock_shared(direct, pg_url, store, world):
    direct.set_budget("cap", all=True, usd=5)
    direct.set_limit("few", uses="model", at_once=1, rate="100/s")
    direct.set_breaker("model")
    with working(pg_url, parent, child):
        direct.start(parent, id="parent")
        world.arrival("start")
        reaches(direct, "parent", "waiting")
        with store.transaction("shared"):
            world.open("start")
            reaches(direct, "child", "done")
            reaches(direct, "parent", "review")
    assert (world.lines("calls"), direct.budgets()[0].spent.usd) == (["think"] * 3, Decimal("0.03"))


def test_an_event_that_commits_later_has_the_higher_number(direct, store):
    with store.transaction("shared") as slow:
        events.add(slow, SYSTEM, "slow")
        slow.value("SELECT 1")
        with store.transaction("shared") as quick:
            events.add(quick, SYSTEM, "quick")
    with store.read() as tx:
        assert [event.kind for event in events.after(tx, 0, 10)] == ["quick", "slow"]


def test_waking_a_run_that_its_worker_is_writing_does_not_wait_for_the_row(direct, store):
    (run,) = claimed(direct, store, 1)
    with store.transaction("shared") as parking:
        leave(parking, run, Release("waiting"))
        parking.value("SELECT 1")
        with pytest.raises(NeedsExclusive), store.transaction("shared") as waking:
            runs.wake(waking, [run.n])


def test_a_run_that_parks_while_it_is_being_woken_is_ready(direct, store):
    (run,) = claimed(direct, store, 1)

    def wake(tx):
        runs.wake(tx, [run.n])
        tx.lock_fleet_row()

    overlapping(store, wake, lambda tx: leave(tx, run, Release("waiting")))
    with store.read() as tx:
        assert runs.get(tx, run.id).ready_at is not None


def test_two_workers_that_park_the_last_runs_together_record_the_quiet(direct, store):
    one, other = claimed(direct, store, 2)
    direct.pause(all=True, reason="test", wait=False)

    def park(tx, run):
        leave(tx, run, how := Release("queued", ready_now=True))
        HoldTimer().note(tx, [Write(None, release=how)], reported=False, last=False)

    overlapping(store, lambda tx: park(tx, one), lambda tx: park(tx, other))
    with store.read() as tx:
        assert tx.value("SELECT quiet_at FROM holds") is not None


def test_two_workers_that_validate_the_last_runs_together_record_the_resume(direct, store):
    timers = {run.n: HoldTimer() for run in claimed(direct, store, 2)}
    direct.resume(direct.pause(all=True, reason="test", wait=False).hold, wait=False)
    (one, other), due = timers, []

    def validate(tx, run):
        claims.note_validated(tx, [run])
        due.append(timers[run].note(tx, [Write(None, validated=True)], reported=False, last=False))

    overlapping(store, lambda tx: validate(tx, one), lambda tx: validate(tx, other))
    assert None not in due
    with store.transaction("shared") as tx:
        assert timers[one].note(tx, [], reported=False, last=True) is None
        assert tx.value("SELECT resumed_at FROM holds") is not None


def test_two_runs_that_leave_a_queue_together_wake_the_third(direct, store):
    one, other, third = claimed(direct, store, 3)
    with store.write() as tx:
        for run in (one, other, third):
            locks.ask(tx, "thread", run.n)
        leave(tx, third, Release("waiting"))
    overlapping(store, lambda tx: locks.leave_all(tx, [one.n]), lambda tx: locks.leave_all(tx, [other.n]))
    with store.read() as tx:
        assert runs.get(tx, third.id).ready_at is not None


FAMILIES = """
    @becalm.step(reserve_usd="0.01", uses="model")
    async def think(turn: int) -> None:
        did("cents", 1)

    @becalm.agent
    async def child(turns: int) -> int:
        for turn in range(turns):
            await think(turn)
        return turns

    @becalm.agent
    async def parent() -> int:
        children = [await becalm.spawn(child, turns) for turns in range(1, 6)]
        for turn in range(5):
            await think(turn)
        return sum([await each.result() for each in children])
"""


@pytest.mark.slow
def test_families_on_three_workers_meet_no_deadlock_and_a_reader_misses_no_event(
    direct, pg_url, store, world, tmp_path
):
    direct.set_budget("all", all=True, usd=100)
    direct.set_budget("children", agent="child", usd=100)
    direct.set_budget("each", agent="parent", usd=1, each_run=True)
    direct.set_limit("few", uses="model", at_once=40)
    direct.set_breaker("model")
    followed = []

    def follow():
        with store.read() as tx:
            followed.extend(events.after(tx, followed[-1].n if followed else 0, 10_000))
        return sum(event.kind == "done" for event in followed) == 30 * 6

    with Cli(pg_url, tmp_path) as cli:
        cli.write(FAMILIES)
        workers = [cli.worker("--concurrency", 20) for _ in range(3)]
        eventually(lambda: len(direct.workers()) == 3, "three workers")
        parents = [direct.start("parent").id for _ in range(30)]
        eventually(follow, "every run's ending")
        assert not [line for each in workers for line in each.log.read_text().splitlines() if "The store" in line]
    assert [direct.show(run).result for run in parents] == [15] * 30
    assert len(world.lines("cents")) == 600
    assert [(each.spent.usd * 100, each.reserved.usd) for each in direct.budgets()] == [(600, 0), (450, 0), (600, 0)]
    with store.read() as tx:
        assert events.after(tx, 0, len(followed)) == followed
