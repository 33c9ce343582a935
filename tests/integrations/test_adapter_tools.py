"""Every adapter's tools: crashes, reviews, errors and sub-agents."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.llm.rig import RUN, adapters
from support.llm.server import answer, script
from support.llm.wires import TOKENS
from support.processes import eventually

SEARCH, CHARGE, BIG_CHARGE = ("search", {"query": "lamp"}), ("charge", {"cents": 50}), ("charge", {"cents": 500})
REVIEWED = {"declare": {"charge": "reviewed", "search": "step"}}
HOW_DECLARED = pytest.mark.parametrize(
    "job", [REVIEWED, {"decorate": {"charge": "reviewed"}}], ids=["in-wrap", "on-the-function"]
)


@adapters(sync=True)
def test_a_kill_mid_tool_leaves_the_run_in_doubt_until_a_person_says_what_happened(rig):
    rig.start(CHARGE, die_in="charge")
    rig.work(killed=True)
    [pending] = rig.work("in_doubt").pending
    assert (pending.name, pending.args) == ("charge", {"cents": 50})
    rig.fleet.resolve(RUN, happened=True, result="seen in the books")
    assert rig.work("done").result == answer("seen in the books")
    assert rig.tools_run == ["charge 50"]
    assert rig.server.turns() == [0, 1]


@adapters()
def test_a_kill_mid_tool_is_settled_by_the_tools_look_up(rig):
    rig.start(CHARGE, die_in="charge", declare={"charge": "reconciled"})
    rig.work(killed=True)
    assert rig.work("done").result == answer("found the charge")
    assert rig.tools_run == ["charge 50"]
    assert rig.server.repeated() == []


@adapters()
def test_an_unknown_outcome_is_not_handed_to_the_model_to_try_again(rig):
    rig.start(("charge", {"cents": -1}), CHARGE)
    assert "The bank hung up" in rig.work("in_doubt").because
    assert rig.server.turns() == [0]


@adapters()
def test_a_reviewed_tool_runs_once_it_is_approved(rig):
    rig.start(CHARGE, BIG_CHARGE, **REVIEWED)
    rig.work("review")
    [review] = rig.fleet.reviews()
    assert (review.name, review.args) == ("charge", {"cents": 500})
    assert rig.tools_run == ["charge 50"]
    rig.fleet.approve(review.id)
    assert rig.work("done").result == answer("charged 50", "charged 500")
    assert rig.tools_run == ["charge 50", "charge 500"]
    assert rig.server.turns() == [0, 1, 2]


@adapters("tools")
@HOW_DECLARED
def test_a_rejection_is_told_to_the_model_in_every_replay(rig, job):
    rig.start(BIG_CHARGE, then_wait=True, **job)
    rig.work("review")
    rig.fleet.reject(rig.fleet.reviews()[0].id, reason="Too dear")
    rig.work("waiting")
    rig.fleet.send(RUN, "go", None)
    assert "did not run. The reason: Too dear" in rig.work("done").result
    assert rig.tools_run == []
    assert rig.server.turns() == [0, 1]


@adapters("tools", sync=True)
@HOW_DECLARED
def test_an_edit_is_what_runs_and_is_told_to_the_model_in_every_replay(rig, job):
    rig.start(BIG_CHARGE, then_wait=True, **job)
    rig.work("review")
    [review] = rig.fleet.reviews()
    with pytest.raises(ValueError, match="cents"):
        rig.fleet.approve(review.id, {"cents": "plenty"})
    rig.fleet.approve(review.id, {"cents": 70})
    rig.work("waiting")
    rig.fleet.send(RUN, "go", None)
    run = rig.work("done")
    assert "A reviewer changed" in run.result
    assert "charged 70" in run.result
    assert rig.tools_run == ["charge 70"]
    assert [call.name for call in run.timeline].count("charge") == 1


@adapters("approval")
@pytest.mark.parametrize("approved", [True, False], ids=["approved", "rejected"])
def test_the_frameworks_own_approval_arrives_in_the_inbox(rig, approved):
    rig.start(CHARGE, needs_approval=["charge"])
    rig.work("review")
    [review] = rig.fleet.reviews()
    assert (review.name, review.args, rig.tools_run) == ("charge", {"cents": 50}, [])
    if approved:
        rig.fleet.approve(review.id)
    else:
        rig.fleet.reject(review.id, reason="Not today")
    assert ("charged 50" if approved else "Not today") in rig.work("done").result
    assert rig.tools_run == (["charge 50"] if approved else [])
    assert rig.server.turns() == [0, 1]


@adapters("tools", sync=True)
def test_errors_meant_for_the_model_reach_it(rig):
    rig.start(("search", {"query": "nonsense"}), ("charge", {"cents": 0}), then_wait=True)
    rig.work("waiting")
    rig.fleet.send(RUN, "go", None)
    result = rig.work("done").result
    assert "Ask for something real." in result
    assert "Nothing to charge." in result


@adapters("tools")
def test_arguments_that_do_not_fit_go_back_to_the_model(rig):
    rig.start(("charge", {"cents": "plenty"}), CHARGE)
    assert rig.work("done").result.endswith("charged 50")
    assert rig.tools_run == ["charge 50"]


@adapters("tools")
def test_an_option_that_names_no_tool_is_an_error(rig):
    rig.start(CHARGE, declare={"chrage": "reviewed"})
    error = rig.work("failed").error
    assert "chrage" in error
    assert "charge" in error
    assert rig.tools_run == []


@adapters("parallel", sync=True)
def test_a_tool_in_flight_finishes_while_its_sibling_waits_for_review(rig):
    rig.start([BIG_CHARGE, SEARCH], wait_in="lamp", **REVIEWED)
    with ThreadPoolExecutor() as pool:
        worked = pool.submit(rig.work, "review")
        try:
            rig.world.arrival("search")
            [review] = eventually(rig.fleet.reviews)
        finally:
            rig.world.open("search")
        worked.result()
    rig.fleet.approve(review.id)
    assert rig.work("done").result == answer("charged 500", "found lamp")
    assert rig.tools_run == ["search lamp", "charge 500"]


@adapters("subagents", sync=True)
def test_a_run_parks_inside_a_sub_agent(rig):
    task = ("delegate", {"task": script(SEARCH, CHARGE, name="sub")})
    rig.start(task, pause_in_tools=True, declare={"delegate": "step"})
    for tools_run in (1, 2):
        rig.work("paused")
        assert len(rig.tools_run) == tools_run
        rig.resume()
    run = rig.work("done")
    assert run.result == answer(answer("found lamp", "charged 50"))
    assert (rig.server.turns(), rig.server.turns("sub")) == ([0, 1], [0, 1, 2])
    assert rig.tools_run == ["search lamp", "charge 50"]
    assert run.tokens == 5 * TOKENS


@adapters("subagents")
def test_a_sub_agent_in_an_undeclared_tool_says_to_make_it_a_step(rig):
    rig.start(("delegate", {"task": script(CHARGE, name="sub")}))
    assert "tools={'delegate': becalm.step}" in rig.work("in_doubt").because
    assert rig.server.turns("sub") == []
