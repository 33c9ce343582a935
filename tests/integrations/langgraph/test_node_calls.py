"""Plain `def` nodes, nodes that are declared calls, and the functional API."""

import asyncio
import itertools
import threading
import urllib.request

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_model, wrap_model_call, wrap_tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt
from support.embedded import work
from support.llm.graphs import State, graph_of, reply
from support.llm.server import answer, script
from support.processes import PATIENCE_S

import becalm
from becalm.errors import BadInput
from becalm.integrations.langgraph import wrap
from becalm.worker import checking, postmortem

THREAD = {"configurable": {"thread_id": "1"}}
both_ways = pytest.mark.parametrize("plain", [False, True], ids=["ainvoke", "invoke"])


def agent_for(graph, input, plain):
    async def awaited():
        result = await graph.ainvoke(input, THREAD)
        await becalm.receive("go")
        return result

    def blocking():
        result = graph.invoke(input, THREAD)
        becalm.receive("go")
        return result

    return becalm.agent(name="subject")(blocking if plain else awaited)


@pytest.fixture
def run(fleet, url):
    """Work the run until it parks. With `end`, replay it to its end and return its result."""

    def run(graph, input, plain=False, *, end=False):
        agent = agent_for(graph, input, plain)
        fleet.start(agent, id="run")
        work(url, agent)
        if end and fleet.show("run").status == "waiting":
            fleet.send("run", "go", None)
            work(url, agent)
        stopped = fleet.show("run")
        assert not end or stopped.status == "done", f"{stopped.because}\n{stopped.error}\n{stopped.trace}"
        return stopped.result if end else stopped

    return run


@both_ways
def test_check_and_replay_do_not_send_a_nodes_own_request_again(run, fleet, server, plain):
    def fetch(state):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server.url}/prices") as response:
            return Command(update={"said": [response.status]}, goto=Send("after", {"said": ["sent"]}))

    saver, builder = InMemorySaver(), StateGraph(State).add_node(fetch).add_edge(START, "fetch")
    graph = wrap(builder.add_node("after", lambda state: state).compile(saver), nodes={"fetch": becalm.step})
    assert run(graph, {"said": []}, plain).status == "waiting"
    saver.delete_thread("1")

    async def rehearse(agent):
        checked = await checking.check(fleet, {"subject": agent}, [], {}, lambda done, total: None)
        async with postmortem.replay(agent, fleet._bundle("run")) as (replayed, _):
            return checked, replayed

    checked, replayed = asyncio.run(rehearse(agent_for(graph, {"said": []}, plain)))
    assert (checked.ok, replayed.stopped) == (["run"], "pending")
    assert run(graph, {"said": []}, plain, end=True) == {"said": [200, "sent"]}
    assert (server.others, list(saver.list(None))) == (["GET /prices"], [])


def test_a_node_that_is_not_declared_is_stopped_before_it_connects(run, server):
    def fetch(state):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{server.url}/prices")

    assert "outside any call" in run(wrap(graph_of(fetch=fetch)), {"said": []}).error
    assert server.others == []


def test_a_node_that_is_an_effect_waits_for_its_review(run, fleet, sent):
    def post(state):
        sent.append(state["said"][-1].content)

    original, input = graph_of(post=post), {"said": [AIMessage("hello")]}
    graph = wrap(original, nodes={"post": becalm.effect(review=becalm.Review(when=lambda state: state["said"]))})
    assert (run(graph, input).status, sent) == ("review", [])
    assert fleet.reviews()[0].args == {"state": {"said": [{"role": "ai", "content": "hello"}]}}
    fleet.approve(fleet.reviews()[0].id)
    run(graph, input, end=True)
    assert sent == ["hello"]
    with pytest.raises(BadInput, match="Did you mean 'post'"):
        wrap(original, nodes={"posts": becalm.step})


@both_ways
def test_parallel_plain_nodes_with_identical_calls_keep_their_outcomes(run, plain):
    """Live, the first node is slow to make its call. In the replay, the last is."""
    numbers, together, executions = itertools.count(), threading.Barrier(4, timeout=PATIENCE_S), []

    @becalm.step
    def draw():
        together.wait()
        return next(numbers)

    def fan_out(state):
        executions.append({})
        return [Send("node", n) for n in range(4)]

    def node(n):
        sum(range(300_000 if n == (0 if len(executions) == 1 else 3) else 0))
        executions[-1][n] = draw()
        return {"said": [executions[-1][n]]}

    graph = wrap(StateGraph(State).add_node(node).add_conditional_edges(START, fan_out).compile())
    assert sorted(run(graph, {"said": []}, plain, end=True)["said"]) == [0, 1, 2, 3]
    assert len(executions) > 1
    assert all(each == executions[0] for each in executions)


@both_ways
def test_a_plain_node_may_call_a_model_and_run_its_tools_itself(run, fleet, model, server, sent, plain):
    @tool
    def mail(to: str) -> str:
        """Send a letter."""
        sent.append(to)
        return f"sent to {to}"

    by_name = {"mail": mail}

    def act(state):
        asked = model.bind_tools([mail]).invoke(script(("mail", {"to": "ann"})))
        results = [by_name[call["name"]].invoke(call).content for call in asked.tool_calls]
        words = [chunk.text for chunk in model.stream(script(name="other"))]
        return {"said": [*results, mail.invoke("bob"), "".join(words)]}

    graph = wrap(graph_of(act=act), tools={"mail": becalm.effect(review=becalm.Review(when=lambda to: to == "bob"))})
    assert (run(graph, {"said": []}, plain).status, sent) == ("review", ["ann"])
    fleet.approve(fleet.reviews()[0].id)
    assert run(graph, {"said": []}, plain, end=True) == {"said": ["sent to ann", "sent to bob", answer()]}
    assert (sent, server.turns(), server.turns("other")) == (["ann", "bob"], [0], [0])


def test_invoke_runs_middleware_that_has_only_a_plain_form(run, model, server, send, sent):
    @tool
    def search(query: str) -> str:
        """Look for an item."""
        return f"found {query}"

    middleware = [
        before_model(lambda state, runtime: send("before") and None, name="Before"),
        wrap_model_call(lambda request, handler: handler(request), name="Model"),
        wrap_tool_call(lambda request, handler: send("tool") and handler(request), name="Tool"),
    ]
    graph, input = wrap(create_agent(model, [search], middleware=middleware)), script(("search", {"query": "lamp"}))
    run(graph, {"messages": [("user", input)]}, True, end=True)
    assert (sent, server.turns()) == (["before", "tool", "before"], [0, 1])


@both_ways
def test_tasks_that_a_deploy_reorders_keep_their_own_results(run, fleet, sent, plain):
    @task
    def price(item):
        sent.append(item)
        return f"price of {item}"

    @task
    def confirm(prices):
        return interrupt("Buy?")

    def release(*items):
        @entrypoint(checkpointer=InMemorySaver())
        def shop(input):
            futures = {item: price(item) for item in items}
            prices = {item: future.result() for item, future in futures.items()}
            return prices, confirm(prices).result(), interrupt("Wrap it?")

        return wrap(shop, nodes={"price": becalm.effect})

    assert run(release("lamp", "rug"), {}, plain).status == "review"
    reply(fleet, "Buy?", "yes")
    assert run(release("rug", "lamp"), {}, plain).status == "review"
    reply(fleet, "Wrap it?", "no")
    result = run(release("rug", "lamp"), {}, plain, end=True)
    assert (result, sorted(sent)) == ([{"lamp": "price of lamp", "rug": "price of rug"}, "yes", "no"], ["lamp", "rug"])


def test_an_entrypoint_remembers_and_its_tasks_may_nest(fleet, url, model, server, sent):
    @task
    async def note(text):
        sent.append(text)

    @task
    async def think(text):
        await note(text)
        return await model.ainvoke(script(name=text))

    @entrypoint(checkpointer=InMemorySaver())
    async def chat(text, *, previous):
        return [*(previous or ()), (await think(text)).content]

    graph = wrap(chat)

    @becalm.agent
    async def turn(text: str):
        return await graph.ainvoke(text, THREAD), await becalm.receive("go")

    for text in ("one", "two"):
        fleet.start(turn, text, id=text)
        work(url, turn)
    fleet.send("two", "go", None)
    work(url, turn)
    assert (fleet.show("two").result, sent, len(server.requests)) == ([[answer()] * 2, None], ["one", "two"], 2)


def test_a_plain_node_that_is_a_step_can_time_out(run):
    released = threading.Event()
    graph = wrap(graph_of(slow=lambda state: released.wait(PATIENCE_S)), nodes={"slow": becalm.step(timeout="10ms")})
    try:
        assert "slow did not finish within" in run(graph, {"said": []}).error
    finally:
        released.set()


def test_a_model_that_is_not_awaited_uses_its_plain_client_and_so_outlives_an_event_loop(url, server):
    graph = wrap(create_agent(ChatOpenAI(model="gpt-4o", base_url=f"{server.url}/v1", api_key="sk-for-tests"), []))

    @becalm.agent
    def chat():
        return graph.invoke({"messages": [("user", script())]})["messages"][-1].content

    assert [becalm.run(chat, url=url).result for _ in range(2)] == [answer()] * 2
