from support import review_agents as agents
from support.embedded import working
from support.processes import reaches

import becalm


@becalm.agent
async def parent():
    await (await becalm.spawn(agents.thinker)).result()


def test_among_holds_on_single_runs_only_the_one_whose_child_is_in_flight_is_not_quiet(fleet, url, world):
    fleet.start(parent, id="parent")
    fleet.start(agents.asker, id="asker")
    with working(url, parent, *agents.AGENTS):
        world.arrival("turn-1")
        reaches(fleet, "parent", "waiting")
        reaches(fleet, "asker", "review")
        (child,) = fleet.ls(agent="thinker")
        for run in ("parent", "asker"):
            fleet.pause(run, reason="Test.", id=run, wait=False)
        before = {hold.id: hold.quiet for hold in fleet.holds()}
        world.open("turn-1")
        parked_at = reaches(fleet, child.id, "paused").updated_at
    assert before == {"parent": False, "asker": True}
    hold = next(hold for hold in fleet.holds() if hold.id == "parent")
    assert hold.quiet and hold.seconds_to_quiet >= round(parked_at - hold.placed_at, 3) > 0
