"""deepagents with one `wrap`."""

import httpx2
import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend, StoreBackend
from deepagents.middleware import SummarizationMiddleware as DeepSummarization
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.memory import InMemoryStore
from support.embedded import work
from support.llm.server import answer, script
from support.llm.wires import TOKENS

import becalm
from becalm.errors import BadInput
from becalm.integrations.langgraph import wrap

REFUND = ("refund", {"cents": 500})
REVIEWED = {"refund": becalm.effect(review=True)}


def task(*turns, agent="general-purpose", name="sub"):
    return "task", {"description": script(*turns, name=name), "subagent_type": agent}


def model_at(server, name="gpt-4o"):
    # Each worker has an event loop of its own, which a kept connection would outlive.
    http = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=0), trust_env=False)
    return ChatOpenAI(model=name, base_url=f"{server.url}/v1", api_key="sk-for-tests", http_async_client=http)


@pytest.fixture
def model(server):
    return model_at(server)


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    @tool
    def refund(cents: int) -> str:
        """Refund the customer."""
        refunds.append(cents)
        return f"refunded {cents}"

    return refund


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "files").mkdir()
    return FilesystemBackend(root_dir=tmp_path / "files", virtual_mode=True)


@pytest.fixture
def run(fleet, url):
    """Work the run, approving each review with `edit`, so that every review is a park and a replay."""

    def run(graph, *turns, reviews=0, edit=None, before_approval=lambda review: None):
        @becalm.agent
        async def subject():
            state = await graph.ainvoke({"messages": [("user", script(*turns))]})
            return state["messages"][-1].content

        fleet.start("subject", id="run")
        work(url, subject)
        for _ in range(reviews):
            parked = fleet.show("run")
            assert parked.status == "review", f"{parked.because}\n{parked.error}\n{parked.trace}"
            before_approval(fleet.reviews()[0])
            fleet.approve(fleet.reviews()[0].id, edit)
            work(url, subject)
        done = fleet.show("run")
        assert done.status == "done", f"{done.because}\n{done.error}\n{done.trace}"
        return done

    return run


def test_the_built_in_sub_agent_waits_for_a_tools_review_and_is_counted(run, model, server, refund, refunds):
    graph, seen = wrap(create_deep_agent(model, [refund]), tools=REVIEWED), []
    done = run(graph, task(REFUND), reviews=1, before_approval=lambda review: seen.append((review.name, [*refunds])))
    assert (seen, refunds, server.repeated()) == ([("refund", [])], [500], [])
    assert (done.result, done.tokens) == (answer(answer("refunded 500")), 4 * TOKENS)


@pytest.mark.parametrize("compiled", [False, True], ids=["declared", "compiled"])
def test_options_may_name_a_tool_that_only_a_sub_agent_has(run, model, refund, refunds, compiled):
    parts = {"runnable": create_agent(model, [refund])} if compiled else {"system_prompt": "Pay.", "tools": [refund]}
    agent = create_deep_agent(model, subagents=[{"name": "clerk", "description": "Pays.", **parts}])
    with pytest.raises(BadInput, match="refnud"):
        wrap(agent, tools={"refnud": becalm.step})
    run(wrap(agent, tools=REVIEWED), task(REFUND, agent="clerk"), reviews=1)
    assert refunds == [500]


def test_parallel_sub_agents_each_park_and_go_on(run, model, server, refund, refunds):
    both = [task(REFUND, name="one"), task(("refund", {"cents": 7}), name="two")]
    run(wrap(create_deep_agent(model, [refund]), tools=REVIEWED), both, reviews=2)
    assert (sorted(refunds), server.repeated()) == ([7, 500], [])


@pytest.mark.parametrize("turn", [REFUND, task(REFUND)], ids=["in-the-agent", "in-a-sub-agent"])
def test_interrupt_on_is_a_review_whose_edit_is_what_runs(run, model, server, refund, refunds, turn):
    graph = wrap(create_deep_agent(model, [refund], interrupt_on={"refund": True}))
    done = run(graph, turn, reviews=1, edit={"cents": 70})
    assert (refunds, server.repeated()) == ([70], [])
    assert "refunded 70" in done.result


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_an_edit_is_offered_only_where_the_middleware_allows_it(run, fleet, model, refund, refunds, mode):
    def try_an_edit(review):
        with pytest.raises(BadInput, match="cents"):
            fleet.approve(review.id, {"cents": 70})

    asking = HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve", "reject"]}}, interrupt_mode=mode)
    run(wrap(create_agent(model, [refund], middleware=[asking])), REFUND, reviews=1, before_approval=try_an_edit)
    assert refunds == [500]


def test_an_edit_is_what_runs_when_the_middleware_asks_for_each_call(run, model, refund, refunds):
    asking = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")
    run(wrap(create_agent(model, [refund], middleware=[asking])), REFUND, reviews=1, edit={"cents": 70})
    assert refunds == [70]


@pytest.mark.parametrize("where", ["state", "disk", "composite"])
@pytest.mark.parametrize("nested", [False, True], ids=["in-the-agent", "in-a-sub-agent"])
def test_files_are_there_after_a_park(run, model, refund, disk, where, nested):
    backend = {"state": StateBackend(), "disk": disk, "composite": CompositeBackend(StateBackend(), {"/kept/": disk})}
    write = ("write_file", {"file_path": "/note.txt", "content": "a red lamp"})
    edit = ("edit_file", {"file_path": "/note.txt", "old_string": "red", "new_string": "blue"})
    turns = [task(write, REFUND, edit), REFUND] if nested else [write, REFUND, edit, REFUND]
    graph = wrap(create_deep_agent(model, [refund], backend=backend[where]), tools=REVIEWED)
    assert "a blue lamp" in run(graph, *turns, ("read_file", {"file_path": "/note.txt"}), reviews=2).result


def test_reading_tools_are_steps_and_a_write_to_disk_is_an_effect(run, model, disk):
    turns = [
        ("write_file", {"file_path": "/note.txt", "content": "a lamp"}),
        ("ls", {"path": "/"}),
        ("read_file", {"file_path": "/note.txt"}),
        ("glob", {"pattern": "*.txt"}),
        ("grep", {"pattern": "lamp"}),
    ]
    kinds = {call.name: call.kind for call in run(wrap(create_deep_agent(model, backend=disk)), *turns).timeline}
    assert [kinds[name] for name, _ in turns] == ["effect", "step", "step", "step", "step"]


@pytest.mark.parametrize("path", ["/missing.txt", "../above.txt", "/link/secret.txt", "/a\0b"])
@pytest.mark.parametrize("name", ["read_file", "write_file"])
def test_a_bad_path_is_told_to_the_model(run, model, disk, tmp_path, name, path):
    (disk.cwd / "link").symlink_to(tmp_path)
    arguments = {"file_path": path}
    if name == "write_file":
        arguments = {"file_path": path.replace("/missing.txt", "/"), "content": "x"}
    assert "Error" in run(wrap(create_deep_agent(model, backend=disk)), (name, arguments)).result


@pytest.mark.parametrize("nested", [False, True], ids=["in-the-agent", "in-a-sub-agent"])
def test_a_long_result_is_moved_to_a_file_once(run, model, server, refund, disk, nested):
    @tool
    def export() -> str:
        """List every order."""
        return "an order\n" * 20_000

    def remove_the_file(review):
        [file] = (disk.cwd / "large_tool_results").iterdir()
        file.unlink()

    turns = [("export", {}), REFUND]
    graph = wrap(create_deep_agent(model, [export, refund], backend=disk), tools=REVIEWED)
    done = run(graph, *([task(*turns)] if nested else turns), reviews=1, before_approval=remove_the_file)
    assert "/large_tool_results/" in done.result
    assert (list((disk.cwd / "large_tool_results").iterdir()), server.repeated()) == ([], [])


def test_memory_is_read_once(run, model, server, refund, disk):
    memory = disk.cwd / "AGENTS.md"
    memory.write_text("Be brief.")
    graph = wrap(create_deep_agent(model, [refund], backend=disk, memory=["/AGENTS.md"]), tools=REVIEWED)
    run(graph, REFUND, reviews=1, before_approval=lambda review: memory.write_text("Be long."))
    assert "Be brief." in str(server.requests[-1].body["messages"][0])


class Plans:
    """A summary takes the script's place in the conversation, so the script goes on from there."""

    def __init__(self, after):
        self.after = after

    def get(self, prompt, default):
        if prompt.startswith('{"name"'):
            return prompt
        return script(name="summary") if "Messages to summarize" in prompt else self.after


@pytest.mark.parametrize("kind", ["langchain", "state", "disk"])
@pytest.mark.parametrize("nested", [False, True], ids=["in-the-agent", "in-a-sub-agent"])
def test_a_summary_by_another_model_is_made_and_counted_once(run, model, server, refund, refunds, disk, kind, nested):
    small, limits = model_at(server, "gpt-4o-mini"), {"trigger": ("messages", 7), "keep": ("messages", 2)}
    backend = disk if kind == "disk" else StateBackend()
    summarize = SummarizationMiddleware if kind == "langchain" else DeepSummarization
    middleware = [summarize(small, **limits, **({} if kind == "langchain" else {"backend": backend}))]
    clerk = {"name": "clerk", "description": "Pays.", "system_prompt": "Pay.", "middleware": middleware}
    parts = {"subagents": [clerk]} if nested else {"middleware": middleware}
    graph = wrap(create_deep_agent(model, [refund], backend=backend, **parts), tools=REVIEWED)
    turns = [("ls", {"path": "/"})] * 3
    server.plans = Plans(script(turns[0], REFUND, name="after"))
    done = run(graph, *([task(*turns, agent="clerk")] if nested else turns), reviews=1)
    assert [request.body["model"] for request in server.requests if request.name == "summary"] == ["gpt-4o-mini"]
    assert (refunds, server.repeated(), done.tokens) == ([500], [], len(server.requests) * TOKENS)
    if kind == "disk":
        [history] = (disk.cwd / "conversation_history").iterdir()
        assert history.read_text().count("## Summarized at") == 1


def test_a_thread_keeps_files_and_memories_from_run_to_run_and_after_a_stop(
    fleet, url, model, server, refund, tmp_path
):
    store, thread = InMemoryStore(), {"configurable": {"thread_id": "1"}}
    shelf = StoreBackend(namespace=lambda runtime: ("ann",))
    backend = CompositeBackend(default=StateBackend(), routes={"/memories/": shelf})
    paths = ("/notes.md", "/memories/AGENTS.md")
    writes = [("write_file", {"file_path": path, "content": f"Kept in {path}."}) for path in paths]
    prompt = script(*writes, REFUND, ("read_file", {"file_path": paths[0]}))

    with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
        built = create_deep_agent(model, [refund], backend=backend, memory=[paths[1]], checkpointer=saver, store=store)
        graph = wrap(built, tools=REVIEWED)

        @becalm.agent
        def turn(text: str):
            with becalm.stoppable():
                graph.invoke({"messages": [("user", text)]}, thread)
            becalm.receive("go")

        fleet.start(turn, prompt, id="first")
        work(url, turn)
        fleet.stop_turn("first")
        fleet.start(turn, "Go on.", id="second")
        work(url, turn)
        for run in ("first", "second"):
            fleet.send(run, "go", None)
        work(url, turn)
        messages = graph.get_state(thread).values["messages"]
    assert [run.status for run in fleet.ls()] == ["done", "done"]
    assert [message.type for message in messages] == ["human", *["ai", "tool"] * 3, "human", "ai", "tool", "ai"]
    assert "Kept in /notes.md." in messages[-1].content
    assert ([item.key for item in store.search(("ann",))], server.turns()) == (["/AGENTS.md"], [0, 1, 2, 3, 4])
