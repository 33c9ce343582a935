"""A graph with a checkpointer and a store of the user's own."""

import asyncio
import sqlite3
import threading
from contextlib import asynccontextmanager, closing, suppress

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.config import get_store
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from support.embedded import work, working
from support.llm.graphs import graph_of, reply
from support.llm.server import OPENING, Fault, answer, script
from support.processes import PATIENCE_S, eventually

import becalm
from becalm.errors import BadInput, UsageError
from becalm.integrations.langgraph import wrap
from becalm.integrations.langgraph.turns import CUT_OFF

THREAD = {"configurable": {"thread_id": "ann's\nthread"}}


@pytest.fixture
def saver(tmp_path):
    with closing(sqlite3.connect(tmp_path / "threads.db", check_same_thread=False)) as connection:
        yield SqliteSaver(connection)


def said(graph):
    return graph.get_state(THREAD).values.get("said")


def history(graph):
    """Each checkpoint's step and state, once it is plain that they are all on one line."""
    states = list(graph.get_state_history(THREAD))
    parents = [state.parent_config and state.parent_config["configurable"]["checkpoint_id"] for state in states]
    assert parents == [*(state.config["configurable"]["checkpoint_id"] for state in states), None][1:]
    return [(state.metadata["step"], state.values, state.next) for state in states]


def count(state):
    return {"said": [len(state["said"])]}


def confirm(state):
    return {"said": [interrupt("Go on?")]} if state["said"][-1] == "ask" else {}


def done(fleet, run):
    ended = fleet.show(run)
    assert ended.status == "done", f"{ended.because}\n{ended.error}\n{ended.trace}"
    return ended.result


def turn_of(graph):
    @becalm.agent
    async def turn(text: str, wait: bool = False):
        state = await graph.ainvoke({"said": [text]}, THREAD)
        if wait:
            await becalm.receive("go")
        return state["said"]

    return turn


@pytest.mark.parametrize(
    "kind",
    [InMemorySaver, SqliteSaver, AsyncSqliteSaver]
    + [
        pytest.param(kind, marks=pytest.mark.server, id=kind.__name__.lower())
        for kind in (PostgresSaver, AsyncPostgresSaver)
    ],
)
def test_turns_leave_the_history_that_langgraph_would_and_a_replay_adds_nothing(kind, request, fleet, url, tmp_path):
    plain, where = SqliteSaver, str(tmp_path / "threads.db")
    if "Postgres" in kind.__name__:
        server = request.getfixturevalue("postgres_server")
        plain, where = PostgresSaver, server.url(server.new_database())
    nodes = {"confirm": confirm, "inner": graph_of(count=count)}

    @asynccontextmanager
    async def opened():
        if kind in (AsyncSqliteSaver, AsyncPostgresSaver):
            async with kind.from_conn_string(where) as own:
                yield own
        else:
            yield saver

    @becalm.agent
    async def turn(text: str):
        async with opened() as own:
            graph = wrap(graph_of(checkpointer=own, **nodes))
            await graph.ainvoke({"said": [text]}, THREAD)
            seen = [
                (await graph.aget_state(THREAD)).values["said"],
                len([_ async for _ in graph.aget_state_history(THREAD)]),
            ]
        await becalm.receive("go")
        return seen

    with plain.from_conn_string(where) as saver:
        saver.setup()
        saver = InMemorySaver() if kind is InMemorySaver else saver
        graph, native, expected = (
            graph_of(checkpointer=saver, **nodes),
            graph_of(checkpointer=InMemorySaver(), **nodes),
            {},
        )
        for text in ("one", "two"):
            fleet.start(turn, text, id=text)
            work(url, turn)
            expected[text] = [native.invoke({"said": [text]}, THREAD)["said"], len(history(native))]
        before = list(saver.list(None))
        for text in ("one", "two"):
            fleet.send(text, "go", None)
        work(url, turn)
        assert {text: done(fleet, text) for text in expected} == expected
        assert history(graph) == history(native)
        assert list(saver.list(None)) == before
        assert (
            graph.invoke({"said": ["three"]}, THREAD)
            == native.invoke({"said": ["three"]}, THREAD)
            == {"said": said(graph)}
        )


def test_a_second_message_waits_off_its_worker_through_a_review_and_a_pause(fleet, url, saver):
    graph = wrap(graph_of(checkpointer=saver, confirm=confirm, count=count))
    turn = turn_of(graph)
    for text in ("ask", "cancelled", "second", "third"):
        fleet.start(turn, text, id=text)
        work(url, turn, concurrency=1)
    assert (fleet.show("second").status, said(graph)) == ("waiting", None)
    assert "which run ask has" in fleet.show("second").because
    fleet.cancel("cancelled")
    hold = fleet.pause("ask", reason="Test").hold
    reply(fleet, "Go on?", "yes")
    work(url, turn)
    assert fleet.show("second").status == "waiting"
    fleet.resume(hold, wait=False)
    work(url, turn, concurrency=1)
    assert done(fleet, "third") == said(graph) == ["ask", "yes", 2, "second", 4, "third", 6]


def test_branches_of_one_run_take_turns_and_a_reader_that_leaves_early_loses_nothing(fleet, url, saver):
    graph = graph_of(checkpointer=saver, count=count, again=count)  # Its checkpointer has it wrapped as it starts.

    @becalm.agent
    async def chat():
        await asyncio.gather(*(graph.ainvoke({"said": [text]}, THREAD) for text in "ab"))
        async for update in graph.astream({"said": ["c"]}, THREAD):
            return update
        return None

    fleet.start(chat, id="chat")
    work(url, chat)
    assert done(fleet, "chat") == {"count": {"said": [7]}}
    assert said(graph) == ["a", 1, 2, "b", 4, 5, "c", 7]


@pytest.mark.parametrize("overtaken", [False, True], ids=["retried-at-once", "retried-after-another-turn"])
def test_a_failed_or_cancelled_run_frees_the_thread(fleet, url, saver, overtaken):
    broken = [True]

    @becalm.step
    async def check(text):
        if text == "fragile" and broken:
            raise ConnectionError("The service is down.")

    async def checked(state):
        await check(state["said"][-1])

    graph = wrap(graph_of(checkpointer=saver, confirm=confirm, checked=checked, count=count))
    turn = turn_of(graph)
    for text in ("ask", "fragile"):
        fleet.start(turn, text, True, id=text)
        work(url, turn)
    fleet.cancel("ask")
    work(url, turn)
    assert (fleet.show("fragile").status, graph.get_state(THREAD).next) == ("failed", ("checked",))
    broken.clear()
    steps = [lambda: fleet.retry("fragile"), lambda: fleet.start(turn, "next", id="next")]
    for step in reversed(steps) if overtaken else steps:
        step()
        work(url, turn)
    assert done(fleet, "next") == said(graph) == (["fragile", "next", 2] if overtaken else ["fragile", 1, "next", 3])
    assert not overtaken or "was not added to the thread" in fleet.show("fragile").error
    assert history(graph)


def test_a_write_that_broke_off_is_finished_by_a_replay_and_not_doubled(fleet, url, saver, monkeypatch):
    graph, native = (graph_of(checkpointer=each, a=count, b=count) for each in (saver, InMemorySaver()))
    turn, put = turn_of(wrap(graph)), saver.put

    def break_off(config, checkpoint, metadata, versions):
        if metadata["step"] == 1:
            monkeypatch.undo()
            fleet.pause(all=True, reason="Test", id="hold", wait=False)
            raise ConnectionError("The database has gone.")
        return put(config, checkpoint, metadata, versions)

    monkeypatch.setattr(saver, "put", break_off)
    fleet.start(turn, "one", id="one")
    work(url, turn)
    assert (fleet.show("one").status, said(graph)) == ("paused", ["one", 1])
    fleet.resume("hold", wait=False)
    with working(url, turn):
        assert fleet.result("one", timeout=PATIENCE_S) == native.invoke({"said": ["one"]}, THREAD)["said"]
    assert history(graph) == history(native)


def test_a_conversation_keeps_a_checkpointer_in_memory_through_new_processes(fleet, url):
    @becalm.agent
    def chat():
        graph = wrap(graph_of(checkpointer=InMemorySaver(), confirm=confirm, count=count))
        while (text := becalm.receive("message")) != "bye":
            graph.invoke({"said": [text]}, THREAD)
        return said(graph), len(history(graph))

    fleet.start(chat, id="chat")
    for text in ("one", "ask", "bye"):
        fleet.send("chat", "message", text)
        work(url, chat)
    reply(fleet, "Go on?", "yes")
    work(url, chat)
    assert done(fleet, "chat") == [["one", 1, "ask", "yes", 4], 8]


@pytest.mark.parametrize("option", ["interrupt_before", "interrupt_after"])
@pytest.mark.parametrize("nested", [False, True], ids=["graph", "subgraph"])
def test_a_breakpoint_returns_to_the_agent_and_another_run_goes_on_from_it(
    fleet, url, saver, send, sent, option, nested
):
    async def post(state):
        return {"said": [await send(state["said"][-1])]}

    def build(checkpointer):
        at = {option: ["post" if option == "interrupt_before" else "count"]}
        return graph_of(checkpointer=checkpointer, options=at, count=count, post=post)

    graph = wrap(graph_of(checkpointer=saver, inner=build(None)) if nested else build(saver))

    @becalm.agent
    def turn(text: str | None):
        if text is None and not nested:
            graph.update_state(THREAD, {"said": ["edited"]})
        graph.invoke(text and {"said": [text]}, THREAD)
        return graph.get_state(THREAD).next

    for run, text, pending in (("first", "one", ["inner" if nested else "post"]), ("second", None, [])):
        assert sent == []
        fleet.start(turn, text, id=run)
        work(url, turn)
        assert done(fleet, run) == pending
    assert sent == [1 if nested else "edited"]
    with pytest.raises(BadInput, match="With no checkpointer"):
        wrap(build(None))


@pytest.mark.parametrize(
    ("options", "leaves"),
    [({}, True), ({}, False), ({"stream_mode": "values"}, True), ({"version": "v2", "subgraphs": True}, False)],
    ids=["break", "inside-the-loop", "values", "v2"],
)
def test_a_streams_reader_can_go_on_from_a_breakpoint_as_soon_as_it_sees_it(fleet, url, saver, options, leaves):
    graph = wrap(graph_of(checkpointer=saver, options={"interrupt_before": ["again"]}, count=count, again=count))

    def go_on():
        return [graph.get_state(THREAD).next, graph.invoke(None, THREAD)["said"]]

    @becalm.agent
    def chat():
        for chunk in graph.stream({"said": ["a"]}, THREAD, **options):
            if "__interrupt__" in chunk.get("data", chunk) or chunk == {"said": ["a", 1]}:
                if leaves:
                    break
                return go_on()
        return go_on()

    fleet.start(chat, id="chat")
    work(url, chat)
    assert done(fleet, "chat") == [["again"], ["a", 1, 2]]


def test_a_turn_that_would_wait_for_ever_for_its_own_open_stream_is_refused(fleet, url, saver):
    graph = wrap(graph_of(checkpointer=saver, count=count, again=count))

    @becalm.agent
    async def chat():
        async for _ in graph.astream({"said": ["a"]}, THREAD):
            break  # Python closes this one a moment later.
        seen = (await graph.aget_state(THREAD)).values["said"]
        async for _ in graph.astream({"said": [seen]}, THREAD):
            with pytest.raises(UsageError, match="is still being read"):
                await graph.aupdate_state(THREAD, {"said": ["edited"]})

    fleet.start(chat, id="chat")
    work(url, chat)
    done(fleet, "chat")
    assert said(graph) == ["a", 1, ["a", 1], 3, 4]


def test_threads_from_before_can_be_resumed_and_forked_and_a_subgraph_keeps_its_own_memory(fleet, url, saver):
    def build(checkpointer):
        return graph_of(checkpointer=checkpointer, confirm=confirm, inner=graph_of(checkpointer=True, count=count))

    def go_on(graph):
        resumed = graph.invoke(Command(resume="yes"), THREAD)
        again = graph.invoke({"said": ["two"]}, THREAD)
        earlier = next(state for state in graph.get_state_history(THREAD) if state.next == ("inner",))
        return [resumed, again, graph.invoke(None, earlier.config), said(graph)]

    graph, native = build(saver), build(InMemorySaver())
    for each in (graph, native):
        each.invoke({"said": ["ask"]}, THREAD)

    @becalm.agent
    def chat():
        seen = go_on(wrap(graph))
        becalm.receive("go")
        return seen

    fleet.start(chat, id="chat")
    work(url, chat)
    fleet.send("chat", "go", None)
    work(url, chat)
    assert done(fleet, "chat") == go_on(native)


def test_a_replay_sees_the_store_as_it_was_and_writes_nothing(fleet, url):
    store, shelf = InMemoryStore(), ("users", "ann")

    def remember(state):
        store = get_store()
        before = store.get(shelf, "likes")
        store.put(shelf, "likes", {"item": "lamps"})
        return {"said": [before, store.get(shelf, "likes").value]}

    async def recall(state):
        found = await get_store().asearch(("users",))
        return {"said": [[item.value for item in found], await get_store().alist_namespaces(prefix=("users",))]}

    turn = turn_of(wrap(graph_of(store=store, remember=remember, recall=recall)))
    fleet.start(turn, "one", True, id="one")
    work(url, turn)
    store.put(shelf, "likes", {"item": "rugs"})
    fleet.send("one", "go", None)
    work(url, turn)
    assert done(fleet, "one") == ["one", None, {"item": "lamps"}, [{"item": "lamps"}], [list(shelf)]]
    assert store.get(shelf, "likes").value == {"item": "rugs"}


@pytest.mark.parametrize("plain", [False, True], ids=["async", "def"])
def test_a_chat_shows_each_word_once_and_a_stopped_turn_leaves_the_thread_fit(
    fleet, url, saver, server, model, sent, plain
):
    @tool
    def refund(cents: int) -> str:
        """Refund the customer."""
        sent.append(cents)
        return f"refunded {cents}"

    reviewed = becalm.effect(review=becalm.Review(when=lambda cents: cents > 100))
    graph = wrap(create_agent(model, [refund], checkpointer=saver), tools={"refund": reviewed})

    async def chat():
        while text := await becalm.receive("message"):
            async with becalm.stoppable():
                async for _ in graph.astream({"messages": [("user", text)]}, THREAD, stream_mode="messages"):
                    pass

    def plain_chat():
        while text := becalm.receive("message"):
            with becalm.stoppable():
                list(graph.stream({"messages": [("user", text)]}, THREAD, stream_mode="messages"))

    def words():
        return "".join(chunk.value for chunk in fleet.output("chat").chunks if chunk.kind == "text")

    def messages():
        return [message.content for message in graph.get_state(THREAD).values.get("messages", ())]

    agent, prompt = (
        becalm.agent(name="chat")(plain_chat if plain else chat),
        script([("refund", {"cents": n}) for n in (5, 500)]),
    )
    fleet.start_or_send(agent, "chat", "message", prompt)
    work(url, agent)
    assert (fleet.show("chat").status, sent) == ("review", [5])
    fleet.stop_turn("chat")
    work(url, agent)
    assert (messages(), graph.get_state(THREAD).next, fleet.reviews()) == ([prompt, "", CUT_OFF, "refunded 5"], (), [])

    stopped = threading.Event()
    server.faults[1].append(Fault(mid_stream=lambda: stopped.wait(PATIENCE_S)))
    with working(url, agent):
        fleet.send("chat", "message", "second")
        eventually(words)
        fleet.stop_turn("chat")
        eventually(lambda: messages()[-1] == "second")
        stopped.set()
    for text in ("third", ""):
        fleet.send("chat", "message", text)
        work(url, agent)
    done(fleet, "chat")
    whole = answer(CUT_OFF, "refunded 5")
    assert (messages()[4:], words(), sent, server.turns()) == (
        ["second", "third", whole],
        OPENING[0] + whole,
        [5],
        [0, 1, 1],
    )


def test_the_turn_after_one_that_failed_answers_its_open_tool_calls(fleet, url, saver, server, model):
    @tool
    def search(query: str) -> str:
        """Look for an item."""
        raise ConnectionError("The shop is down.")

    graph = wrap(create_agent(model, [search], checkpointer=saver), tools={"search": becalm.step})

    @becalm.agent
    async def chat():
        with suppress(ConnectionError):
            await graph.ainvoke({"messages": [("user", script(("search", {"query": "lamp"})))]}, THREAD)
        return (await graph.ainvoke({"messages": [("user", "Hello?")]}, THREAD))["messages"][-1].content

    fleet.start(chat, id="chat")
    work(url, chat)
    assert done(fleet, "chat") == answer(CUT_OFF)
    assert [message["role"] for message in server.requests[-1].body["messages"]] == [
        "user",
        "assistant",
        "tool",
        "user",
    ]


def test_a_pause_or_a_crash_at_any_boundary_leaves_the_same_thread(harness, saver):
    helper = graph_of(checkpointer=True, count=count)

    def delegate(state):
        return {"said": [helper.invoke({"said": ["asked"]})["said"]]}

    native = graph_of(checkpointer=saver, delegate=delegate)
    graph = wrap(native, nodes={"delegate": becalm.step})

    def begin_the_thread():
        saver.delete_thread(THREAD["configurable"]["thread_id"])
        native.invoke({"said": ["one"]}, THREAD)

    @becalm.agent
    def chat():
        return graph.invoke({"said": ["two"]}, THREAD)["said"]

    report = harness.stress(chat, reset=begin_the_thread, observe=lambda: map(str, history(graph)))
    assert report.run.result == ["one", ["asked", 1], "two", ["asked", 1, "asked", 3]]
