"""The user's functions that LangGraph runs: nodes, edges and `@task`s.

A plain `def` gets a thread that takes turns with the run's other code, so its calls keep their order in a replay.
"""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import run_in_executor
from langgraph import func
from langgraph._internal._future import chain_future
from langgraph._internal._runnable import RunnableCallable

from becalm import sync
from becalm.integrations._tools.nesting import hook
from becalm.integrations.langgraph.nodes import running_node
from becalm.integrations.langgraph.running import in_thread, in_wrapped_graph
from becalm.runtime.adapters import spec_of


def watch() -> None:
    hook(RunnableCallable, "ainvoke")(_run)
    hook(func, "_call_with_options")(_start_task)


async def _run(
    ainvoke: Callable[..., Any], runnable: RunnableCallable, /, input: Any, config: Any = None, **kwargs: Any
) -> Any:
    if not in_wrapped_graph():
        return await ainvoke(runnable, input, config, **kwargs)

    async def run(config: RunnableConfig) -> Any:
        if getattr(runnable.afunc, "func", None) is run_in_executor:
            return await in_thread(runnable.invoke, input, config, **kwargs)
        return await ainvoke(runnable, input, config, **kwargs)

    fn: Any = runnable.func or runnable.afunc
    if not runnable.explode_args or (node := running_node.get()) is None:  # It is no task.
        return await run(config)
    # By its name and arguments. LangGraph goes by position, so tasks that a deploy reorders would swap results.
    name, arguments = str(runnable.name), inspect.signature(fn).bind_partial(*input[0], **input[1]).arguments
    return await node.run(name, None if spec_of(fn) else node.declaration_of_task(name), arguments, config, run)


def _start_task(start: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not in_wrapped_graph() or asyncio._get_running_loop() is not None:
        return start(*args, **kwargs)

    async def on_loop() -> _TaskFuture:
        return _TaskFuture(start(*args, **kwargs))

    return sync.call(on_loop)


class _TaskFuture(Future[Any]):
    """A task's future for a plain `def`. The run sees it being waited for, and so can park meanwhile."""

    def __init__(self, task: "asyncio.Future[Any]") -> None:
        super().__init__()
        self._task = task
        chain_future(task, self)

    def result(self, timeout: float | None = None) -> Any:
        self._wait(timeout)
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)

    def _wait(self, timeout: float | None) -> None:
        sync.call(asyncio.wait, [self._task], timeout=timeout)
