import asyncio

import pytest
from support.embedded import advance_clock, work
from support.errands import look, send

import becalm
from becalm.errors import Conflict, NotFound, RunFailed
from becalm.runtime.gate.checks import gate


class OutOfStock(Exception):
    pass


@becalm.agent
async def picker(item: str):
    if item == "gone":
        raise OutOfStock(item)
    return item, await send(item)


@becalm.agent
async def holder(depth: int):
    await send(f"reserve {depth}")
    try:
        await (
            (await becalm.spawn(holder, depth - 1, id=f"level-{depth - 1}")).result() if depth else becalm.sleep("1d")
        )
    finally:
        await send(f"release {depth}")


def test_children_run_once_with_their_parents_labels_on_a_worker_with_one_slot(fleet, url, world):
    @becalm.agent
    async def packer():
        children = [await becalm.spawn(picker, item, labels={"team": "x", "item": item}) for item in ("a", "b")]
        return await asyncio.gather(*(child.result() for child in children))

    fleet.start(packer, id="r", labels={"team": "shop"})
    work(url, packer, picker, concurrency=1)
    assert fleet.result("r", timeout=0) == [("a", "sent a"), ("b", "sent b")]
    assert world.lines("sends") == ["a", "b"]
    assert [run.labels for run in fleet.ls(agent="picker")][::-1] == [{"team": "shop", "item": item} for item in "ab"]


def test_a_parent_gets_its_childs_error_and_learns_of_a_cancel_and_of_a_taken_id(harness, world):
    @becalm.agent
    async def packer():
        with pytest.raises(OutOfStock, match="gone"):
            await (await becalm.spawn(picker, "gone", id="first")).result()
        with pytest.raises(Conflict, match="already a run first"):
            await becalm.spawn(picker, "a", id="first")
        with pytest.raises(RunFailed, match="level-0 was cancelled"):
            await (await becalm.spawn(holder, 0, id="level-0")).result()

    run = harness.run(packer)
    harness.fleet.cancel("level-0")
    assert harness.work(run.id).status == "done"


def test_a_hold_on_a_run_covers_its_descendants(fleet, url, world):
    fleet.start(holder, 2, id="level-2")
    work(url, holder)
    hold = fleet.pause("level-2", reason="Test").hold
    advance_clock(fleet, 86_401)
    work(url, holder)
    assert (fleet.show("level-0").status, len(world.lines("sends"))) == ("paused", 3)
    fleet.resume(hold)
    work(url, holder)
    assert world.lines("sends")[3:] == ["release 0", "release 1", "release 2"]


@pytest.mark.parametrize("clean_up", [False, True])
def test_cancel_covers_descendants_and_runs_their_clean_up_only_if_asked(fleet, url, world, clean_up):
    fleet.start(holder, 2, id="level-2")
    work(url, holder)
    assert len(fleet.cancel("level-2", clean_up=clean_up).runs) == 3
    work(url, holder)
    assert [run.status for run in fleet.ls()] == ["cancelled"] * 3
    assert sorted(world.lines("sends")[3:]) == [f"release {depth}" for depth in range(3) if clean_up]


def test_a_clean_up_can_park_and_go_on(harness, world):
    @becalm.agent
    async def tidy():
        try:
            await becalm.receive("never")
        finally:
            await send("notice")
            await becalm.sleep("1h")
            await send("release")

    run = harness.run(tidy)
    harness.fleet.cancel(run.id, clean_up=True)
    assert harness.work(run.id).status == "waiting"
    harness.advance("1h")
    assert (harness.work(run.id).status, world.lines("sends")) == ("cancelled", ["notice", "release"])


def test_prune_takes_old_finished_runs_but_no_child_that_its_parent_may_ask_for(fleet, url, world):
    @becalm.agent
    async def slow_parent():
        child = await becalm.spawn(picker, "late", id="child")
        await becalm.receive("go")
        return await child.result()

    @becalm.agent
    async def author():
        becalm.save_artifact("draft", await look("old"))

    fleet.start(author, id="old")
    fleet.start(slow_parent, id="parent")
    work(url, author, slow_parent, picker)
    advance_clock(fleet, 8 * 86_400)
    fleet.start(author, id="new")
    work(url, author)
    assert fleet.prune(older_than="7d", dry_run=True).runs == ["old"]
    assert fleet.artifact("old", "draft") == b"saw old"
    assert fleet.prune(older_than="7d").runs == ["old"]
    with pytest.raises(NotFound):
        fleet.show("old")
    fleet.send("parent", "go", None)
    work(url, slow_parent)
    assert fleet.result("parent", timeout=0) == ("late", "sent late")


def test_a_parent_that_is_cancelled_as_it_asks_for_a_result_does_not_fail_of_its_childs_cancellation(
    fleet, url, monkeypatch
):
    @becalm.agent
    async def junior():
        await becalm.receive("never")

    @becalm.agent
    async def senior():
        await (await becalm.spawn(junior)).result()

    def until_cancelled(call, look, until=gate.wait_for):
        def cancel_and_look():
            fleet.cancel("r")
            return look()

        return until(call, cancel_and_look)

    monkeypatch.setattr(gate, "wait_for", until_cancelled)
    fleet.start(senior, id="r")
    work(url, senior, junior, concurrency=1)
    assert [run.status for run in fleet.ls()] == ["cancelled", "cancelled"]
