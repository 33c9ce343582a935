"""LangGraph with `durability="sync"`, paused by draining from inside the process."""

import asyncio
from contextlib import AsyncExitStack, suppress
from operator import add
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.errors import GraphDrained
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, interrupt
from system import LANES, Ask, Body, Pay


class State(TypedDict):
    run: int
    done: int
    steps: int


class Conversation(State):
    transcript: Annotated[list[str], add]


class System:
    async def open(self, url: str, body: Body, *, charging: bool) -> None:
        async def work(state: State) -> dict[str, int]:
            await body(state["run"], state["done"])
            return {"done": state["done"] + 1}

        async def route(state: State) -> str:
            return "work" if state["done"] < state["steps"] else END

        graph = StateGraph(State).add_node("work", work).add_edge(START, "work").add_conditional_edges("work", route)
        await self._compile(url, graph)

    async def _compile(self, url: str, graph: StateGraph) -> None:
        self._stack = AsyncExitStack()
        if url.startswith("sqlite"):
            openers: list[Any] = [AsyncSqliteSaver.from_conn_string(url.removeprefix("sqlite:///"))]
        else:
            openers = [AsyncPostgresSaver.from_conn_string(url) for _ in range(LANES)]
        savers = [await self._stack.enter_async_context(opener) for opener in openers]
        await savers[0].setup()
        self._graphs = [graph.compile(checkpointer=saver) for saver in savers]

    async def start(self, runs: int, steps: int) -> None:
        self._invoke([{"run": run, "done": 0, "steps": steps} for run in range(runs)])

    def _invoke(self, inputs: list[State | Command | None]) -> None:
        self._controls = [RunControl() for _ in inputs]
        self._tasks = [asyncio.create_task(self._one(run, given)) for run, given in enumerate(inputs)]

    async def _one(self, run: int, given: State | Command | None) -> None:
        config: Any = {"configurable": {"thread_id": str(run)}, "recursion_limit": 10**6}
        with suppress(GraphDrained):
            graph = self._graphs[run % len(self._graphs)]
            await graph.ainvoke(given, config, durability="sync", control=self._controls[run])

    async def pause(self) -> None:
        for control in self._controls:
            control.request_drain()
        await self.finish()

    async def resume(self) -> None:
        self._invoke([None] * len(self._tasks))

    async def finish(self) -> None:
        await asyncio.gather(*self._tasks)

    async def recover(self) -> None:
        self._invoke([None])
        await self.finish()


class Conversations(System):
    async def open(self, url: str, ask: Ask, pay: Pay) -> None:
        async def turn(state: Conversation) -> dict[str, Any]:
            return {"transcript": [await ask(state["run"], state["transcript"])], "done": state["done"] + 1}

        async def route(state: Conversation) -> str:
            return "turn" if state["done"] < state["steps"] else "pay"

        async def paying(state: Conversation) -> None:
            if interrupt("review"):
                await pay(state["run"])

        graph = StateGraph(Conversation).add_node("turn", turn).add_node("pay", paying)
        await self._compile(url, graph.add_edge(START, "turn").add_conditional_edges("turn", route))

    async def approve(self) -> None:
        await self.finish()
        self._invoke([Command(resume=True) for _ in self._tasks])
