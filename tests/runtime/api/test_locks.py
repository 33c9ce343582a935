from support.processes import eventually, reaches

AGENTS = """
from becalm.runtime.api.locks import locked

@becalm.step
async def use(name, part):
    if (name, part) == ("first", "ends"):
        await wait_at("end")
        die_once("end")
    did("uses", f"{name} {part}")

@becalm.agent
async def user(name: str):
    async with locked("the shelf"):
        await use(name, "begins")
        await use(name, "ends")
    await becalm.receive("go")
"""


def test_runs_on_several_workers_take_turns_through_a_kill_and_hold_no_slot_meanwhile(cli, fleet, world):
    cli.write(AGENTS)
    doomed = cli.worker("--concurrency", 1, "--lease", "1s")
    fleet.start("user", "first", id="first")
    world.arrival("end")
    cli.worker("--concurrency", 1)
    for name in ("second", "cancelled", "third"):
        fleet.start("user", name, id=name)
        reaches(fleet, name, "waiting")
    assert fleet.show("third").because == "It waits for the shelf, which run first has."
    fleet.cancel("cancelled")
    world.open("end")
    doomed.wait()
    eventually(lambda: "third ends" in world.lines("uses"))
    assert world.lines("uses") == [
        f"{name} {part}" for name in ("first", "second", "third") for part in ("begins", "ends")
    ]
