import pytest
from support.embedded import advance_clock, work, working
from support.in_process import command
from support.marks import sqlite_only
from support.processes import eventually
from support.world import did, wait_at

import becalm
from becalm.errors import BadInput


@becalm.step(uses="api")
async def serve(who: str, door: str | None) -> None:
    did("served", who)
    if door:
        await wait_at(door)


@becalm.agent
async def job(who: str, door: str | None = None) -> None:
    await serve(who, door)


def start(fleet, tenants):
    for tenant in tenants:
        fleet.start(job, tenant, labels={"tenant": tenant})


def served(world):
    return "".join(world.lines("served"))


def test_a_newcomer_behind_10000_runs_gets_the_next_free_slot(fleet, url, world, tmp_path):
    rows = tmp_path / "backlog.csv"
    rows.write_text("id,who,door\n0,a,first\n" + "".join(f"{n},a,others\n" for n in range(1, 10_000)))
    fleet.take_turns("tenant")
    fleet.start_from(job, rows, labels={"tenant": "a"})
    with working(url, job, concurrency=4):
        world.arrival("first"), world.arrival("others", 3)
        start(fleet, "b")
        world.open("first")
        eventually(lambda: len(served(world)) >= 5)
        fleet.pause(all=True, reason="The rest is not needed.", wait=False)
        world.open("others")
    assert served(world)[:5] == "aaaab"


def test_levels_come_first_and_then_turns_also_for_runs_that_were_queued_before(fleet, url, world):
    start(fleet, "zaaab")
    fleet.set_priority("last", labels="tenant=z", level=-1)
    fleet.set_priority("first", labels="tenant=v", level=5)
    fleet.take_turns("tenant")
    start(fleet, "bcv")
    work(url, job, concurrency=1)
    assert served(world) == "vabcabaz"


@sqlite_only
def test_with_neither_the_oldest_goes_first_again(fleet, url, world):
    command(url, "priority", "set", "first", "-l", "tenant=v", "--level", "5")
    command(url, "priority", "turns", "tenant")
    start(fleet, "aabv")
    assert "the values of tenant take turns" in command(url, "priority").stdout
    command(url, "priority", "rm", "first")
    command(url, "priority", "turns", "--off")
    work(url, job, concurrency=1)
    assert served(world) == "aabv"
    assert [event.kind for event in fleet.history()][:2] == ["turns_removed", "priority_removed"]


@sqlite_only
def test_a_child_has_its_parents_priority(fleet, url, world):
    @becalm.agent
    async def parent():
        await becalm.spawn(job, "c")

    start(fleet, "aa")
    fleet.set_priority("rush", fleet.start(parent).id, level=1)
    work(url, job, parent, concurrency=1)
    assert served(world) == "caa"


@sqlite_only
def test_calls_that_wait_for_a_limit_go_in_that_order(fleet, url, world):
    fleet.set_limit("one", uses="api", at_once=1)
    fleet.set_priority("first", labels="tenant=v", level=5)
    fleet.take_turns("tenant")
    with working(url, job):
        fleet.start(job, "a", "door", labels={"tenant": "a"})
        world.arrival("door")
        start(fleet, "aaabbv")
        eventually(lambda: fleet.limits()[0].waiting == 6)
        world.open("door")
        eventually(lambda: len(served(world)) == 7)
    assert served(world) == "avbabaa"


def test_runs_that_parked_for_a_limit_are_woken_in_that_order(fleet, url, world):
    fleet.set_limit("hourly", uses="api", rate="1/h")
    fleet.set_priority("first", labels="tenant=v", level=5)
    fleet.take_turns("tenant")
    for tenants in ("aaaa", "b", "v"):
        start(fleet, tenants)
        work(url, job)
    for _ in range(4):
        advance_clock(fleet, 2 * 3600)
        work(url, job)
    assert served(world) == "avaba"


@sqlite_only
def test_a_bad_priority_is_refused_with_its_cause(fleet):
    for options, cause in (({"all": True, "level": 101}, "-100 to 100"), ({"uses": "api", "level": 1}, "names calls")):
        with pytest.raises(BadInput, match=cause):
            fleet.set_priority("bad", **options)
    with pytest.raises(BadInput, match="label key"):
        fleet.take_turns("tenant=a")
