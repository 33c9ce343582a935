"""A run that failed on an answer which it had recorded."""

import shlex

import pytest
from support import embedded
from support.errands import send
from support.in_process import command
from support.web import form_of
from support.world import did, lines

import becalm


@becalm.step
async def model(question):
    did("questions", question)
    return "lots" if lines("questions") == [question] else "3"


@becalm.agent
async def counter(questions):
    await send("started")
    answers = [await model(question) for question in questions]
    await send([int(answer) for answer in answers])


@pytest.mark.parametrize("questions", [["a"], ["a", "b"]])
def test_the_command_that_show_offers_mends_the_run(fleet, url, world, questions):
    fleet.start(counter, questions, id="r")
    for _ in questions:
        embedded.work(url, counter)
        (offered,) = fleet.show("r").next
        assert command(url, *shlex.split(offered)[1:]).exit_code == 0
    embedded.work(url, counter)
    assert world.lines("sends") == ["started", str([3] * len(questions))]


def test_the_button_that_the_console_offers_mends_the_run(site, fleet, url, world):
    fleet.start(counter, ["a"], id="r")
    embedded.work(url, counter)
    client = site.client("operator")
    client.post("/runs/r", data=form_of(client.get("/runs/r"), "rewind"))
    embedded.work(url, counter)
    assert world.lines("sends") == ["started", "[3]"]
