"""What is particular to LangGraph."""

import asyncio
import json
import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel
from support.embedded import work
from support.llm.graphs import graph_of, reply
from support.llm.server import answer, script
from support.llm.wires import TOKENS

import becalm
from becalm.errors import BadInput
from becalm.integrations.langgraph import wrap


class Chat(MessagesState):
    said: Annotated[list, operator.add]


@pytest.fixture
def run(fleet, url):
    """Work a run of the graph until it parks or ends."""

    def run(graph, *turns):
        @becalm.agent
        async def subject():
            state = await graph.ainvoke({"said": [], "messages": [("user", script(*turns))]})
            return state["said"] if "said" in state else state["messages"][-1].content

        fleet.start("subject", id="run")
        work(url, subject)
        return fleet.show("run")

    return run


def test_a_subgraphs_interrupts_are_questions_and_the_calls_before_them_are_not_repeated(run, fleet, send, sent):
    async def confirm(state):
        first = await send("ping")
        colour = interrupt("Which colour?")
        second = await send("ping")
        return {"said": [first, colour, second, interrupt({"size": "?"}, response_schema=int)]}

    graph = wrap(graph_of(inner=graph_of(confirm=confirm)))
    assert run(graph).status == "review"
    reply(fleet, "Which colour?", "red")
    assert run(graph).status == "review"
    with pytest.raises(BadInput):
        reply(fleet, '{"size": "?"}', "large")
    reply(fleet, '{"size": "?"}', 3)
    assert (run(graph).result, sent) == ([1, "red", 2, 3], ["ping", "ping"])


def test_a_node_that_runs_a_graph_and_then_asks_does_not_repeat_that_graphs_calls(run, fleet, send, sent):
    async def notify(state):
        return {"said": [await send("ping")]}

    inner = wrap(graph_of(notify=notify))

    async def outer(state):
        return {"said": [*(await inner.ainvoke(state))["said"], interrupt("Go on?")]}

    graph = wrap(graph_of(outer=outer))
    run(graph)
    reply(fleet, "Go on?", True)
    assert (run(graph).result, sent) == ([1, True], ["ping"])


def test_parallel_nodes_each_get_their_own_answer(run, fleet):
    nodes = {name: lambda state, name=name: {"said": [interrupt(name)]} for name in "ab"}
    graph = wrap(graph_of(parallel=True, **nodes))
    run(graph)
    reply(fleet, "b", "second")
    reply(fleet, "a", "first")
    assert run(graph).result == ["first", "second"]


@pytest.fixture
def held(run, fleet, send):
    """A run that is paused before its second node has done anything. Returns its nodes."""

    @becalm.step
    async def hold():
        await fleet.pause.aio(all=True, reason="test", id="hold", wait=False)
        return "as recorded"

    async def first(state):
        return {"said": [await hold()]}

    async def second(state):
        return {"said": [await send("ping")]}

    assert [call.name for call in run(wrap(graph_of(first=first, second=second))).pending] == ["send"]
    fleet.resume("hold", wait=False)
    return first, second


def test_a_pending_node_that_has_vanished_is_refused(run, held, sent):
    refused = run(wrap(graph_of(first=held[0], renamed=held[1])))
    assert (refused.status, sent) == ("refused", [])
    assert "node second" in refused.because


def test_an_altered_checkpoint_is_refused(run, fleet, held, sent):
    with fleet._store.write() as tx:
        tx.run("UPDATE journal SET body = CAST(replace(body, 'as recorded', 'as imagined') AS BLOB)")
    assert (run(wrap(graph_of(first=held[0], second=held[1]))).status, sent) == ("refused", [])


@tool
def choose(item: str, runtime: ToolRuntime) -> Command:
    """Ask which one is meant."""
    text = f"{interrupt(f'Which {item}?')} after {len(runtime.state['messages'])} messages"
    return Command(update={"messages": [ToolMessage(text, tool_call_id=runtime.tool_call_id)]})


@pytest.mark.parametrize("answered", [True, False], ids=["answered", "declined"])
def test_a_run_parks_inside_a_tool_that_interrupts(run, fleet, model, server, answered):
    graph, turn = wrap(create_agent(wrap(model), [choose]), tools={"choose": becalm.step}), ("choose", {"item": "lamp"})
    assert run(graph, turn).status == "review"
    if answered:
        reply(fleet, "Which lamp?", "red")
        assert run(graph, turn).result == answer("red after 2 messages")
    else:
        fleet.reject(fleet.reviews()[0].id, reason="No idea")
        assert "No idea" in run(graph, turn).result
    assert server.turns() == [0, 1]


def test_a_tools_handoff_to_another_node_is_replayed(run, fleet, model, server, sent):
    @tool
    def hand_over() -> Command:
        """Go to the desk."""
        sent.append("handed over")
        return Command(graph=Command.PARENT, goto=[Send("desk", {"said": ["a lamp"]})])

    builder = StateGraph(Chat).add_node("agent", create_agent(wrap(model), [hand_over])).add_edge(START, "agent")
    graph = wrap(builder.add_node("desk", lambda state: {"said": [*state["said"], interrupt("Go on?")]}).compile())
    waiting = run(graph, ("hand_over", {}))
    assert waiting.status == "review", waiting.because
    reply(fleet, "Go on?", True)
    assert (run(graph, ("hand_over", {})).result, sent, server.turns()) == (["a lamp", True], ["handed over"], [0])


def test_structured_output_is_the_same_object_in_a_replay(run, fleet, model, server):
    class Order(BaseModel):
        item: str

    async def read(state):
        prompt = json.dumps({"name": "main", "turns": [], "object": {"item": "lamp"}})
        order = await wrap(model).with_structured_output(Order).ainvoke(prompt)
        return {"said": [order.item, interrupt("Go on?")]}

    graph = wrap(graph_of(read=read))
    run(graph)
    reply(fleet, "Go on?", True)
    assert (run(graph).result, server.turns()) == (["lamp", True], [0])


def test_an_interrupt_in_an_undeclared_tool_says_to_make_it_a_step(run, model):
    stopped = run(wrap(create_agent(wrap(model), [choose])), ("choose", {"item": "lamp"}))
    assert "tools={'choose': becalm.step}" in stopped.because


def test_a_text_completion_model_is_stopped_before_it_is_called(run):
    llm = FakeListLLM(responses=["first", "second"])
    assert "text completion model" in run(wrap(graph_of(think=lambda state: {"said": [llm.invoke("hi")]}))).error
    assert llm.i == 0


def test_wrapping_an_agent_leaves_the_original_with_its_own_model(run, model):
    original = create_agent(model, [])
    assert run(wrap(original)).tokens == TOKENS
    state = asyncio.run(original.ainvoke({"messages": [("user", script())]}))
    assert state["messages"][-1].content == answer()


def test_options_for_a_model_that_is_wrapped_already_are_refused(model):
    with pytest.raises(BadInput, match="Give uses to wrap"):
        wrap(create_agent(wrap(model), []), uses="gateway")


def test_an_answer_that_the_library_cannot_parse_is_charged(run, model):
    class Order(BaseModel):
        item: str

    async def read(state):
        prompt = json.dumps({"name": "main", "turns": [], "object": {"wrong": "lamp"}})
        await wrap(model).with_structured_output(Order).ainvoke(prompt)

    failed = run(wrap(graph_of(read=read)))
    assert (failed.status, failed.tokens) == ("failed", TOKENS)


def test_a_retry_policy_that_would_repeat_tools_is_refused():
    builder = StateGraph(Chat).add_node("tools", ToolNode([choose]), retry_policy=RetryPolicy())
    with pytest.raises(BadInput, match="would run the others again"):
        wrap(builder.add_edge(START, "tools").compile())
