"""An agent that spawns itself without end is held, and other work goes on."""

import asyncio

import pytest
from support.embedded import work, working
from support.marks import sqlite_only
from support.processes import eventually
from support.world import did, lines

import becalm


@becalm.step
async def note(what: str) -> None:
    did(what, "once")


@becalm.agent
async def hydra(heads: int, through: str = "hydra") -> None:
    await note("grown")
    await asyncio.gather(*(becalm.spawn(through, heads) for _ in range(heads)))


@becalm.agent
async def neck(heads: int) -> None:
    await becalm.spawn(hydra, heads, "neck")


@becalm.agent
async def errand(*_: int) -> None:
    await note("errands")


@sqlite_only
def test_by_default_an_agent_that_spawns_itself_twice_is_held_and_new_work_goes_on(fleet, url, world):
    fleet.start(hydra, 2, id="first")
    with working(url, hydra, errand):
        eventually(lambda: fleet.holds() or len(lines("grown")) > 1001)
        (hold,) = fleet.holds()
        fleet.result(fleet.start(errand).id)
        fleet.cancel("first")
        eventually(lambda: not fleet.ls(status=["queued", "running", "paused"], limit=1))
    assert (hold.cause, len(fleet.ls(agent="hydra"))) == ("tripwire:spawn", 1001)
    assert len(lines("grown")) <= 1001 and lines("errands") == ["once"]


@pytest.mark.parametrize(
    ("heads", "through", "limit", "said"),
    [
        (2, "hydra", "max_family", "6 times"),
        (1, "hydra", "max_depth", "6 levels"),
        (1, "neck", "max_depth", "6 levels"),
    ],
)
def test_resuming_a_held_family_allows_as_many_again(fleet, url, world, heads, through, limit, said):
    fleet.start(hydra, heads, through, id="first")
    work(url, hydra, neck, **{limit: 6})
    (hold,) = fleet.holds()
    assert f"hydra spawned itself {said}" in hold.reason and len(fleet.ls(agent="hydra")) == 7

    fleet.resume("tripwire:spawn")
    work(url, hydra, neck, **{limit: 6})
    assert len(fleet.holds(lifted=0)) == 1
    assert len(lines("grown")) <= len(fleet.ls(agent="hydra")) <= 13 and len(fleet.ls(agent="hydra")) > 7


@sqlite_only
def test_a_wide_fan_out_to_another_agent_is_not_held(fleet, url, world):
    fleet.start(hydra, 20, "errand")
    work(url, hydra, errand, max_family=6)
    assert (fleet.holds(), len(lines("errands"))) == ([], 20)
