"""The cost of one hold, child or cancel among many, counted in SQLite's own instructions."""

import asyncio
from contextlib import contextmanager

import apsw
import pytest
from support.embedded import advance_clock, work
from support.marks import sqlite_only

import becalm
from becalm.fleet import overview
from becalm.fleet.runs import cancelling
from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope, Subject
from becalm.runtime import child_results
from becalm.store.database import Store
from becalm.store.group_commit.rules import Rules
from becalm.store.holds import holds
from becalm.store.runs import claims, runs


@becalm.agent
async def leaf(number: int = 0):
    return number


@pytest.fixture
def counting(monkeypatch):
    """Gives what counts the instructions, in tens, on connections that are opened from now on."""
    counts = [0]

    def tick():
        counts[-1] += 1
        return False

    @contextmanager
    def count(into):
        counts.append(0)
        yield
        into.append(counts[-1])

    monkeypatch.setattr(apsw, "connection_hooks", [lambda db: db.set_progress_handler(tick, 10)])
    return count


def start_many(fleet, tmp_path, ids):
    (tmp_path / "rows.csv").write_text("\n".join(["id", *ids]))
    fleet.start_from(leaf, tmp_path / "rows.csv")


def hold_each(url, ids):
    with Store(url).write() as tx:
        for id in ids:
            holds.place(tx, SYSTEM, Scope(ids=(id,)), "test", id=f"on-{id}")


@sqlite_only
def test_placing_hearing_claiming_and_lifting_cost_no_more_among_ten_times_the_holds(url, counting, tmp_path):
    fleet, store, costs = becalm.Fleet(url), Store(url), []
    for wave, size in enumerate((30, 300)):
        ids = [f"{wave}-{number}" for number in range(size)]
        start_many(fleet, tmp_path, ids)
        hold_each(url, ids[:-1])
        with store.read() as tx:
            rules = Rules().refreshed(tx)
        with counting(costs):
            assert fleet.pause(ids[-1], reason="test").quiet
            assert fleet.resume(f"on-{ids[-2]}").queued == 1
            assert fleet.show(ids[0]).status == "paused"
            with store.write() as tx:
                rules = rules.refreshed(tx)
                ready = claims.ready(["leaf"], "code", rules.holds.merged(tx.now), tx.now)
                assert [run.id for run in claims.claim(tx, "w", ready, 10)] == [ids[-2]]
                assert holds.unheld_seconds(tx, runs.get(tx, ids[0]).subject, 0.0) > 0
    assert costs[1] < 1.2 * costs[0]


def test_rules_that_catch_up_are_those_that_are_read_anew_and_earlier_ones_stay_as_they_were(fleet, url):
    store, subject = Store(url), Subject(("child", "parent"), ("leaf", "leaf"), {})

    def seen(rules):
        return [(hold.id, hold.interrupt_at) for hold in rules.holds.covering(subject)], len(rules.budgets)

    changes = [
        lambda: fleet.pause("parent", id="a", reason="test"),
        lambda: fleet.pause(all=True, id="b", reason="test"),
        lambda: (fleet.pause("child", id="c", reason="test"), fleet.pause("other", reason="test")),
        lambda: fleet.pause("child", id="c", reason="test", interrupt_steps="1h"),
        lambda: (fleet.resume("a"), fleet.set_budget("cap", all=True, calls=1)),
        lambda: (fleet.pause("child", id="d", reason="test"), fleet.resume("d"), fleet.resume("b", ramp="1h")),
    ]
    rules = Rules()
    for change, expected in zip(changes, ["a", "ab", "abc", "abc", "bc", "c"], strict=True):
        earlier, before = rules, seen(rules)
        change()
        with store.read() as tx:
            rules = earlier.refreshed(tx)
            assert seen(rules) == seen(Rules().refreshed(tx))
        assert ("".join(id for id, _ in seen(rules)[0]), seen(earlier)) == (expected, before)


def test_a_run_with_two_holds_of_its_own_goes_when_the_last_is_lifted_and_its_ramp_has_passed(fleet, url):
    fleet.start(leaf, id="r")
    for id, uses in (("bank", "bank"), ("first", None), ("second", None)):
        fleet.pause("r", id=id, uses=uses, reason="test")
    assert fleet.resume("first").holds == ["bank", "second"]
    fleet.resume("second", ramp="1h", wait=False)
    assert fleet.show("r").status == "paused"
    advance_clock(fleet, 3600)
    work(url, leaf)
    assert fleet.show("r").status == "done"


def test_children_that_are_spawned_and_awaited_together_share_their_statements(fleet, url, monkeypatch):
    created, looks = [], []
    create, look = runs.create, runs.unfinished_among

    @becalm.agent
    async def parent():
        ids = [f"c{number}" for number in range(40)] + ["c0"]
        asked = (becalm.spawn(leaf, number, id=id) for number, id in enumerate(ids))
        *children, twice = await asyncio.gather(*asked, return_exceptions=True)
        return sum(await asyncio.gather(*(child.result() for child in children))), type(twice).__name__

    fleet.start(parent, id="r")
    monkeypatch.setattr(runs, "create", lambda tx, new: created.append(len(new)) or create(tx, new))
    monkeypatch.setattr(runs, "unfinished_among", lambda tx, ids: looks.append(len(ids)) or look(tx, ids))
    work(url, parent, leaf)
    assert fleet.result("r", timeout=0) == (780, "Conflict")
    assert (created, looks[0], fleet.show("r").calls) == ([40], 40, 81)


@pytest.fixture
def long_history(monkeypatch):
    monkeypatch.setattr(child_results, "STAY_PER_ENTRY_S", 3600)
    monkeypatch.setattr(child_results, "LONGEST_STAY_S", 3600)


def test_a_parent_with_a_long_history_is_not_replayed_for_each_child(fleet, url, long_history):
    executions = []

    @becalm.agent
    async def parent():
        executions.append(1)
        return [await (await becalm.spawn(leaf, number)).result() for number in range(5)]

    fleet.start(parent, id="r")
    work(url, parent, leaf)
    assert (fleet.result("r", timeout=0), len(executions)) == ([0, 1, 2, 3, 4], 1)


@pytest.mark.parametrize("how", ["pause", "cancel", "timeout"])
def test_a_parent_that_stays_for_its_child_leaves_when_it_is_told_to(fleet, url, long_history, monkeypatch, how):
    look, told = runs.unfinished_among, {"pause": {"reason": "test", "wait": False}, "cancel": {}}

    @becalm.agent
    async def parent():
        child = await becalm.spawn("served_by_nobody")
        await asyncio.wait_for(child.result(), 0.05 if how == "timeout" else None)

    async def until_it_leaves():
        looked, loop = asyncio.Event(), asyncio.get_running_loop()
        monkeypatch.setattr(runs, "unfinished_among", lambda *a: loop.call_soon_threadsafe(looked.set) and look(*a))
        working = asyncio.create_task(becalm.Worker(parent, url=url).run(until_idle=True))
        await looked.wait()
        if how in told:
            await getattr(fleet, how).aio("r", **told[how])
        await asyncio.wait_for(working, 30)

    fleet.start(parent, id="r")
    asyncio.run(until_it_leaves())
    assert fleet.show("r").status == {"pause": "waiting", "cancel": "cancelled", "timeout": "failed"}[how]


@pytest.mark.parametrize("cut_off", [False, True])
def test_a_large_cancel_stops_every_run_at_once_and_ends_them_in_parts(fleet, url, tmp_path, monkeypatch, cut_off):
    ids, parts, end = [f"r{number}" for number in range(10)], [], cancelling.end_parked
    start_many(fleet, tmp_path, ids)

    def end_part(actor, tx, parked):
        parts.append(len(parked))
        if cut_off and len(parts) == 2:
            raise KeyboardInterrupt
        return end(actor, tx, parked)

    monkeypatch.setattr(cancelling, "AT_ONCE", 4)
    monkeypatch.setattr(cancelling, "end_parked", end_part)
    if cut_off:
        with pytest.raises(KeyboardInterrupt):
            fleet.cancel(all=True)
        work(url, leaf)
    else:
        assert (fleet.cancel(all=True).runs, parts) == (ids, [4, 4, 2])
    assert {run.status for run in fleet.ls()} == {"cancelled"}


def test_status_lists_only_the_newest_holds_of_a_cause_and_counts_them_all(fleet, url, monkeypatch):
    monkeypatch.setattr(overview, "OF_A_CAUSE", 2)
    with Store(url).write() as tx:
        for id in "abcd":
            holds.place(tx, SYSTEM, Scope(ids=(id,)), "test", id=id, kind="tripwire", detail={"name": "search"})
    hold_each(url, "xyz")
    status = fleet.status()
    assert [hold.id for hold in status.holds] == ["c", "d", "on-x", "on-y", "on-z"]
    assert "4 holds placed by tripwire:search" in [need.what for need in status.attention]
