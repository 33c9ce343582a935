"""`patched` under old and new workers, in any order."""

from itertools import product

import pytest
from support.errands import look, send
from support.world import did

import becalm
from becalm.runtime import journal
from becalm.runtime.state.execution import frame_for


def asked(name):
    answer = becalm.patched(name)
    did("answers", answer)
    return answer


def version(stage):
    @becalm.agent(name="errand", version=stage)
    async def errand():
        await becalm.receive("start")
        if stage == "removed" or (stage == "new" and asked("consent")):
            await becalm.receive("consent")
            await send("with consent")
        else:
            await becalm.receive("go")
            await send("without")
        await becalm.receive("end")

    return errand


@pytest.mark.parametrize("stages", list(product(("old", "new"), repeat=3)), ids="-".join)
def test_the_answer_never_changes_and_the_run_ends_on_the_path_that_it_names(harness, world, stages):
    harness.run(version("old"), id="r")
    for stage, topic in zip((*stages, "new", "new"), ("start", "news", "go", "consent", "end"), strict=True):
        harness.fleet.send("r", topic, None)
        run = harness.run(version(stage), id="r")
    (answer,) = set(world.lines("answers"))
    assert (run.status, world.lines("sends")) == ("done", ["with consent" if answer == "True" else "without"])


def test_code_from_after_a_patchs_removal_takes_the_run_and_the_answer_stands(harness, world):
    harness.run(version("new"), id="r")
    for stage, topic in [("new", "start"), ("removed", "news"), ("removed", "consent"), ("new", "end")]:
        harness.fleet.send("r", topic, None)
        assert harness.run(version(stage), id="r").status in ("waiting", "done")
    assert (set(world.lines("answers")), world.lines("sends")) == ({"True"}, ["with consent"])


def test_after_a_rollback_a_rewind_lets_the_old_code_have_the_run(harness, world):
    harness.run(version("new"), id="r")
    harness.fleet.send("r", "start", None)
    harness.work("r")
    harness.fleet.send("r", "go", None)
    assert "becalm rewind r" in harness.run(version("old"), id="r").because
    harness.fleet.rewind("r")
    assert (harness.work("r").status, world.lines("sends")) == ("waiting", ["without"])


def test_a_no_stands_when_the_calls_that_showed_it_are_set_aside(harness, world):
    def version(patch):
        @becalm.agent(name="errand")
        async def errand():
            await look("new" if patch and asked("wording") else "old")
            await becalm.sleep("1h")
            await becalm.sleep("1h")

        return errand

    harness.run(version(False), id="r")
    harness.advance("1h")
    harness.run(version(True), id="r")
    harness.fleet.rewind("r", to=0)
    harness.work("r")
    assert world.lines("looks") == ["old", "old"]


def test_a_run_that_format_1_took_off_a_patch_stays_on_the_old_path(harness, world):
    @becalm.agent(name="errand")
    async def as_format_1_left_it():
        await becalm.receive("start")
        for kind in ("patched", "unpatched"):
            journal.note(frame_for("The test").ex, {"is": kind, "parent": "", "name": "consent", "nth": 0})
        await version("old").fn()

    @becalm.agent(name="errand")
    async def new():
        await becalm.receive("start")
        await version("new").fn()

    harness.fleet.start(as_format_1_left_it, id="r")
    for topic in ("start", "start", "go"):
        harness.fleet.send("r", topic, None)
    harness.run(as_format_1_left_it, id="r")
    harness.fleet.send("r", "end", None)
    assert harness.run(new, id="r").status == "done"
    assert (world.lines("answers"), world.lines("sends")) == (["False"], ["without"])
