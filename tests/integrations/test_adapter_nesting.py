"""Every adapter's calls are gated wherever they are nested, whoever built the agent that makes them."""

from decimal import Decimal

import pytest
from support.llm.adapters import ADAPTERS
from support.llm.rig import RUN, rigs
from support.llm.server import answer, script
from support.llm.wires import TOKENS

SEARCH, CHARGE, BIG_CHARGE = ("search", {"query": "lamp"}), ("charge", {"cents": 50}), ("charge", {"cents": 500})
# An MCP server's tools are not ours, and the bare loop of OpenAI's SDK runs none.
RUN_TOOLS = {name: found for name, found in ADAPTERS.items() if name not in ("mcp", "openai")}
RUN_TOOLS["_openai_runner"] = {"WIRES": ["responses"], "STYLES": ["async", "sync"]}
every_adapter = rigs([(name, found["WIRES"][0], found["STYLES"][0]) for name, found in RUN_TOOLS.items()])
every_form = rigs([(name, found["WIRES"][0], style) for name, found in RUN_TOOLS.items() for style in found["STYLES"]])


def task(*turns):
    return "delegate", {"task": script(*turns, name="sub")}


@every_adapter
@pytest.mark.parametrize(
    "job",
    [
        {"sub_agent": "unwrapped", "declare": {"delegate": "step", "charge": "reviewed"}},
        {"sub_agent": "unwrapped", "declare": {"charge": "reviewed"}, "decorate": {"delegate": "step"}},
        {"sub_agent": "in a step", "declare": {"delegate": "step", "charge": "reviewed"}},
        {"sub_agent": "without options", "declare": {"delegate": "step", "charge": "reviewed"}},
    ],
    ids=["unwrapped", "in-a-decorated-tool", "in-a-step-below-the-tool", "wrapped"],
)
def test_a_tools_review_follows_it_into_a_sub_agent(rig, job):
    rig.start(task(CHARGE, BIG_CHARGE), **job)
    rig.work("review")
    [review] = rig.fleet.reviews()
    assert (review.name, review.args, rig.tools_run) == ("charge", {"cents": 500}, ["charge 50"])
    rig.fleet.approve(review.id)
    assert rig.work("done").result == answer(answer("charged 50", "charged 500"))
    assert (rig.tools_run, rig.server.repeated()) == (["charge 50", "charge 500"], [])


@rigs([(name, found["WIRES"][0], "sync") for name, found in RUN_TOOLS.items() if found["STYLES"] == ["async", "sync"]])
def test_a_tools_review_follows_it_into_an_agent_that_a_plain_step_runs(rig):
    rig.start(task(BIG_CHARGE), sub_agent="unwrapped", declare={"charge": "reviewed"}, decorate={"delegate": "step"})
    rig.work("review")
    assert rig.tools_run == []
    rig.fleet.approve(rig.fleet.reviews()[0].id)
    assert (rig.work("done").result, rig.server.repeated()) == (answer(answer("charged 500")), [])


@pytest.mark.parametrize("rig", [("openai_agents", "chat")], indirect=True)
@pytest.mark.parametrize("inner", ["mcp", "pydantic_ai", "langgraph"])
def test_a_tools_review_follows_it_into_another_library(rig, inner):
    how = "without options" if inner == "mcp" else "unwrapped"
    rig.start(task(BIG_CHARGE), sub_agent=how, sub_adapter=inner, declare={"delegate": "step", "charge": "reviewed"})
    rig.work("review")
    assert rig.tools_run == []
    rig.fleet.approve(rig.fleet.reviews()[0].id)
    assert (rig.work("done").tokens, rig.tools_run) == (4 * TOKENS, ["charge 500"])


@every_form
def test_a_pause_inside_an_unwrapped_sub_agent_repeats_nothing_and_its_tools_keep_their_kind(rig):
    declare = {"delegate": "step", "search": "step"}
    rig.start(task(SEARCH, CHARGE), sub_agent="unwrapped", pause_in_tools=True, declare=declare)
    for tools_run in (1, 2):
        rig.work("paused")
        assert len(rig.tools_run) == tools_run
        rig.resume()
    run = rig.work("done")
    assert (rig.tools_run, rig.server.repeated(), run.tokens) == (["search lamp", "charge 50"], [], 5 * TOKENS)
    kinds = {call.name: call.kind for call in run.timeline}
    assert (kinds["search"], kinds["charge"]) == ("step", "effect")


@every_adapter
def test_an_unwrapped_sub_agents_spend_stops_at_the_cap(rig):
    # Output alone has a price, so each call reserves $1.024 and costs $0.02.
    rig.fleet.set_budget("models", all=True, usd="1.05")
    price = {"input": 0, "output": 1000}
    rig.start(task(SEARCH, SEARCH), sub_agent="unwrapped", price=price, declare={"delegate": "step"})
    assert (rig.work("paused").usd, rig.server.turns("sub")) == (Decimal("0.04"), [0])
    rig.fleet.resume(rig.fleet.holds()[0].id, grant=1, wait=False)
    assert (rig.work("done").usd, rig.server.repeated()) == (Decimal("0.10"), [])


@every_adapter
def test_an_unwrapped_agent_in_an_undeclared_tool_is_refused_before_it_acts(rig):
    rig.start(task(CHARGE), sub_agent="unwrapped")
    assert "tools={'delegate': becalm.step}" in rig.work("in_doubt").because
    assert (rig.server.turns("sub"), rig.tools_run) == ([], [])


@every_adapter
def test_an_agent_that_nobody_wrapped_is_gated_in_the_agents_own_code(rig):
    rig.start(CHARGE, unwrapped_in="agent", then_wait=True)
    rig.work("waiting")
    rig.fleet.send(RUN, "go", None)
    run = rig.work("done")
    assert (rig.tools_run, rig.server.turns(), run.tokens) == (["charge 50"], [0, 1], 2 * TOKENS)


@every_adapter
@pytest.mark.parametrize("kind", ["step", "effect"])
def test_an_agent_wholly_inside_a_call_of_the_users_own_is_left_alone(rig, kind):
    rig.start(SEARCH, unwrapped_in=kind, then_wait=True)
    rig.work("waiting")
    rig.fleet.send(RUN, "go", None)
    run = rig.work("done")
    assert (run.result, rig.tools_run, rig.server.turns()) == (answer("found lamp"), ["search lamp"], [0, 1])
    assert {call.name for call in run.timeline}.isdisjoint({"model", "search"})


@every_adapter
def test_a_tools_review_follows_it_into_an_agent_in_a_thread_pool(rig):
    rig.start(task(BIG_CHARGE), sub_agent="in a thread", declare={"delegate": "step", "charge": "reviewed"})
    rig.work("review")
    assert rig.tools_run == []
    rig.fleet.approve(rig.fleet.reviews()[0].id)
    assert (rig.work("done").tokens, rig.tools_run, rig.server.repeated()) == (4 * TOKENS, ["charge 500"], [])
