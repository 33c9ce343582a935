"""The user is told when a run's history has grown long enough to need `continue_as_new`."""

import pytest
from support.embedded import work, working
from support.in_process import command
from support.processes import eventually
from support.world import wait_at

import becalm
from becalm.rules import long_histories


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr(long_histories, "LONG_ENTRIES", 10)


@becalm.step
async def count(number):
    await (wait_at("door") if number == 99 else becalm.now())


@becalm.agent
async def counter():
    while numbers := await becalm.receive("numbers"):
        for number in numbers:
            await count(number)
    becalm.continue_as_new()


def warnings(caplog):
    return [record.run for record in caplog.records if "continue_as_new" in record.getMessage()]


def test_the_log_says_so_once_and_show_and_status_until_it_continues(fleet, url, caplog):
    def told(numbers):
        fleet.send("r", "numbers", numbers)
        work(url, counter)
        return warnings(caplog), [
            "continue_as_new" in command(url, *words).output for words in (["show", "r"], ["status"])
        ]

    fleet.start(counter, id="r")
    assert told([1]) == ([], [False, False])
    assert told([2, 3, 4]) == told([5]) == (["r"], [True, True])
    assert told([]) == (["r"], [False, False])


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_run_that_never_parks_is_named_while_it_runs(fleet, url, world, caplog):
    fleet.start(counter, id="r")
    fleet.send("r", "numbers", [1, 2, 3, 4, 99])
    with working(url, counter):
        eventually(lambda: warnings(caplog))
        world.open("door")
    assert warnings(caplog) == ["r"]
