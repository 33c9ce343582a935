"""One turn on a thread: wait for the turns before it, run against a draft, and then write that."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config, patch_configurable
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER, NULL_TASK_ID
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.constants import END, START
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel

from becalm.integrations.langgraph.drafts import Draft, drafting, lock_name
from becalm.integrations.langgraph.savers import address
from becalm.model.errors import BadInput, UsageError
from becalm.runtime.adapters import Execution, Frame, Part, frame_for, locked, until_idle

Graph = Pregel[Any, Any, Any, Any]

CUT_OFF = "The turn was cut short before this call had a result. It may or may not have run."


class _OpenTurns(Part):
    """By task and thread. A task that meets a turn of its own has left that turn's stream, or is still reading it."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self._turns: dict[tuple[object, str], tuple[Draft, asyncio.Event]] = {}

    @contextmanager
    def holding(self, draft: Draft) -> Iterator[None]:
        key, ended = (asyncio.current_task(), draft.thread), asyncio.Event()
        self._turns[key] = draft, ended
        try:
            yield
        finally:
            del self._turns[key]
            ended.set()

    async def wait_for_own(self, thread: str, *, writes: bool) -> None:
        if (found := self._turns.get((asyncio.current_task(), thread))) is None:
            return
        draft, ended = found
        await until_idle(self.ex)  # Python closes an async generator a moment after it is dropped.
        if draft.is_left:
            await ended.wait()
        elif writes:
            raise UsageError(
                f"A stream of the thread {thread!r} is still being read here, so this turn would wait for it for ever. "
                "Read that stream to its end, or close it, first."
            )


@asynccontextmanager
async def turn(
    graph: Graph,
    config: RunnableConfig | None,
    *,
    writes: bool = True,
    is_new: bool = False,
    stops_before: Collection[str] | None = None,
) -> AsyncIterator[tuple[RunnableConfig | None, Draft | None]]:
    """Give the config to use, and the draft in it. `is_new` says that the graph is given new input."""
    frame, merged = frame_for("A wrapped graph"), ensure_config(graph.config, config)
    saver = graph._resolve_checkpointer(merged)
    if not isinstance(saver, BaseCheckpointSaver):
        yield config, None
        return
    if isinstance(saver, Draft) and saver.frame is frame:  # A subgraph is part of the turn around it.
        saver.serve(graph)
        yield config, saver
        return
    if isinstance(saver, Draft) and graph.checkpointer is not True:
        # It runs inside a call, which a replay skips, and wants no memory of its own.
        yield _with_saver(config, None), None
        return
    if (thread := merged["configurable"].get("thread_id")) is None:
        raise BadInput('A graph with a checkpointer needs a thread: {"configurable": {"thread_id": "..."}}.')
    around = drafting.get()
    is_outermost = around is None or around.thread != str(thread)
    open_turns = _OpenTurns.of(frame.ex)
    if is_outermost:
        await open_turns.wait_for_own(str(thread), writes=writes)
    async with AsyncExitStack() as stack:
        takes_lock = writes and is_outermost and not frame.in_effect
        key = await stack.enter_async_context(locked(lock_name(str(thread)))) if takes_lock else None
        draft = Draft(saver.saver if isinstance(saver, Draft) else saver, merged, key)
        draft.is_resuming = not is_new
        if takes_lock:
            stack.enter_context(open_turns.holding(draft))
        for each in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))):
            if isinstance(each, Pregel):
                draft.serve(each)
        own = graph._own_checkpoint_config(merged)["configurable"] if graph.checkpointer is True else {}
        head = address(draft.thread, own.get("checkpoint_ns", ""), None)
        if writes:
            await draft.aget_tuple(head)
        if is_new and "checkpoint_id" not in merged["configurable"]:
            await _tidy(graph, draft, head, only_if_unanswered=True)
        try:
            yield _with_saver(config, draft), draft
        except (asyncio.CancelledError, GeneratorExit):
            breakpoints = (stops_before or graph.interrupt_before_nodes) if draft.is_left else ()
            await _see_through(frame, lambda: _end_early(graph, draft, head, breakpoints))
            raise
        except GraphBubbleUp:
            await _see_through(frame, lambda: draft.write("done"))
            raise
        except Exception:
            # LangGraph can go on from there, given None as input. The step tells it from a failure after a retry.
            last = draft.get_tuple(head)
            with suppress(Exception):  # It is in the timeline, and must not hide why the turn failed.
                ending = f"failed after step {last and last.metadata['step']}"
                await _see_through(frame, lambda: draft.write(ending, failed=True))
            raise
        await _see_through(frame, lambda: draft.write("done"))


def _with_saver(config: RunnableConfig | None, saver: Draft | None) -> RunnableConfig:
    return patch_configurable(ensure_config(config), {CONFIG_KEY_CHECKPOINTER: saver})


async def _see_through(frame: Frame, finish: Callable[[], Awaitable[None]]) -> None:
    """Finish the turn although a stop may come meanwhile. A run that is leaving its worker does so when it resumes."""
    if frame.closed or frame.ex.over:
        return
    task = asyncio.ensure_future(finish())
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


async def _end_early(graph: Graph, draft: Draft, head: RunnableConfig, breakpoints: Collection[str]) -> None:
    if not await _has_come_to(breakpoints, graph, draft, head):
        await _tidy(graph, draft, head)
    await draft.write("cut short")


async def _has_come_to(breakpoints: Collection[str], graph: Graph, draft: Draft, head: RunnableConfig) -> bool:
    """Whether the turn was about to end before one of these nodes, so that none of its next step has begun."""
    if not breakpoints:
        return False
    state = await graph.aget_state(patch_configurable(head, {CONFIG_KEY_CHECKPOINTER: draft}))
    at = state.config["configurable"]
    if draft.was_read(at.get("checkpoint_ns", ""), at.get("checkpoint_id", "")):  # The turn went on from there.
        return False
    return any(task.name != START and (breakpoints == "*" or task.name in breakpoints) for task in state.tasks)


async def _tidy(graph: Graph, draft: Draft, head: RunnableConfig, *, only_if_unanswered: bool = False) -> None:
    """End a turn that was left unfinished. Keep what its nodes had done, and answer the tool calls that are open.

    A provider refuses every later request of a conversation in which a tool call has no result.
    """
    if START not in graph.nodes or graph.checkpointer is True:  # It is an @entrypoint, or ends with its parent.
        return
    config = patch_configurable(head, {CONFIG_KEY_CHECKPOINTER: draft})
    token = drafting.set(draft)
    try:
        state = await graph.aget_state(config)
        open_calls = _unanswered(state.values)
        if not state.tasks or (only_if_unanswered and not open_calls and not _has_tool_results(state.tasks)):
            return
        if open_calls:  # As no node's writes, so that no edge runs.
            await draft.aput_writes(state.config, [("messages", open_calls)], NULL_TASK_ID)
        await graph.aupdate_state(config, None, as_node=END)
        if (await graph.aget_state(config)).tasks:  # The nodes that had ended have led on to others.
            await graph.aupdate_state(config, None, as_node=END)
    finally:
        drafting.reset(token)


def _has_tool_results(tasks: Any) -> bool:
    """New input would drop the results of a step that did not end."""
    return any(isinstance(message, ToolMessage) for task in tasks for message in _messages(task.result))


def _messages(values: Any) -> list[Any]:
    messages = values.get("messages") if isinstance(values, dict) else None
    return messages if isinstance(messages, list) else []


def _unanswered(values: Any) -> list[ToolMessage]:
    answered = set()
    for message in reversed(_messages(values)):
        if not isinstance(message, ToolMessage):
            calls = message.tool_calls if isinstance(message, AIMessage) else []
            return [
                ToolMessage(
                    CUT_OFF, id=f"cut-off-{call['id']}", name=call["name"], tool_call_id=call["id"], status="error"
                )
                for call in calls
                if call["id"] not in answered
            ]
        answered.add(message.tool_call_id)
    return []
