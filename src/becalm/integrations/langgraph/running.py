"""How a wrapped graph is run and read inside a run. `invoke` and `stream` go the same way as the awaited forms."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import INTERRUPT
from langgraph.types import Command

from becalm import sync
from becalm.integrations._tools.nesting import in_force
from becalm.integrations.langgraph.drafts import drafting
from becalm.integrations.langgraph.turns import Graph, turn
from becalm.model.errors import UsageError
from becalm.runtime.adapters import Frame, current, frame_for, threaded

blocking: ContextVar[bool] = ContextVar("becalm_blocking_graph", default=False)
"""The graph was called without await, so its nodes, middleware and tools run in their plain forms."""
_frame: ContextVar[Frame | None] = ContextVar("becalm_graph_frame", default=None)


def in_wrapped_graph() -> bool:
    """Whether this is a wrapped graph's own code, or that of a node or a task which is a call."""
    return _frame.get() is not None and (_frame.get() is current.get() or in_force() is not None)


async def astream(
    original: Callable[..., Any],
    graph: Graph,
    input: Any,
    config: RunnableConfig | None = None,
    *,
    becalm_blocking: bool = False,
    **options: Any,
) -> AsyncGenerator[Any]:
    is_new = input is not None and not isinstance(input, Command)
    around = drafting.get()
    last: list[Any] = []
    async with (
        turn(graph, config, is_new=is_new, stops_before=options.get("interrupt_before")) as (config, draft),
        aclosing(original(graph, input, config, **options)) as chunks,
    ):
        while True:
            # A generator shares its reader's context.
            with (
                setting(drafting, draft or drafting.get()),
                setting(blocking, becalm_blocking),
                setting(_frame, current.get()),
            ):
                try:
                    chunk = await anext(chunks)
                except StopAsyncIteration:
                    break
            if last or _is_breakpoint(chunk):  # Its reader may go on with the thread at once, so the turn ends first.
                last.append(chunk)
                continue
            try:
                yield chunk
            except GeneratorExit:
                if draft is not None and draft is not around:
                    draft.is_left = True
                raise
    for chunk in last:
        yield chunk


def _is_breakpoint(chunk: Any) -> bool:
    """A chunk's data may come by itself, last in a tuple, or under "data"."""
    data = chunk[-1] if isinstance(chunk, tuple) and chunk else chunk
    data = data.get("data", data) if isinstance(data, dict) else data
    return isinstance(data, dict) and data.get(INTERRUPT) == ()


async def in_thread(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run the user's blocking code. Inside a call it runs as a `def` step would, so that a timeout can leave it."""
    frame = frame_for("A wrapped graph")
    if frame.call is None:
        return await sync.in_thread(fn, *args, **kwargs)
    return await threaded(frame, frame.call.spec.name, partial(fn, *args, **kwargs))


def require_thread(method: str, awaited: str) -> None:
    if is_on_loop():
        raise UsageError(f"A graph's {method} would block every run on the worker. In async code, use {awaited}.")


def is_on_loop(what: str = "A wrapped graph") -> bool:
    return asyncio._get_running_loop() is frame_for(what).ex.loop


def iterate(items: AsyncGenerator[Any]) -> Iterator[Any]:
    """As `sync.iterate`, but a stop that comes between two items also ends the turn before it is raised."""
    try:
        with closing(sync.iterate(items)) as plain:  # type: ignore[type-var]
            yield from plain
    except GeneratorExit:
        raise
    except BaseException:
        if items.ag_frame is not None:  # type: ignore[attr-defined]
            sync.call(items.aclose)
        raise


async def aget_state(original: Callable[..., Any], graph: Graph, config: Any, **options: Any) -> Any:
    async with turn(graph, config, writes=False) as (config, _):
        return await original(graph, config, **options)


async def aget_state_history(
    original: Callable[..., Any], graph: Graph, config: Any, **options: Any
) -> AsyncIterator[Any]:
    async with turn(graph, config, writes=False) as (config, _):
        states = [state async for state in original(graph, config, **options)]
    for state in states:
        yield state


async def abulk_update_state(
    original: Callable[..., Any], graph: Graph, config: Any, *args: Any, **options: Any
) -> Any:
    async with turn(graph, config) as (config, draft):
        with setting(drafting, draft):
            return await original(graph, config, *args, **options)


@contextmanager
def setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    before = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(before)  # Not `reset`: the garbage collector may leave the block in another context.
