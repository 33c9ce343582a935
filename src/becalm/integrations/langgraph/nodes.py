"""A graph's nodes. Of one that is not declared a call, only its start and its questions are recorded."""

import json
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal import _future
from langgraph._internal._constants import CONFIG_KEY_SCRATCHPAD
from langgraph._internal._runnable import RunnableCallable
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import Interrupt
from pydantic_core import to_jsonable_python

from becalm import sync
from becalm.integrations._tools.calls import Tool, Tools, require_pausable
from becalm.integrations._tools.signatures import signature_for
from becalm.integrations.langgraph import node_calls
from becalm.integrations.langgraph.node_calls import Declare, NodeOptions
from becalm.integrations.langgraph.running import blocking, in_thread, setting
from becalm.journal.entries import Outcome
from becalm.model.errors import UsageError
from becalm.model.names import MAX_TEXT
from becalm.runtime.adapters import (
    Call,
    Frame,
    Reruns,
    ask,
    builtin,
    current,
    frame_for,
    make_call,
    patched,
    returning,
    step,
)

# From Python 3.12 LangGraph starts its nodes' tasks without the loop's task factory, so a run would not know them as
# its own: it could neither cancel them nor hold back an effect that rests on a stream which they read.
_future.EAGER_NOT_SUPPORTED = True


Run = Callable[[RunnableConfig], Awaitable[Any]]
running_node: ContextVar["Node | None"] = ContextVar("becalm_running_node", default=None)


async def _note_beginning(call: Call) -> Outcome:
    return returning(call, None)


class Node(Runnable[Any, Any]):
    def __init__(
        self, name: str, bound: Runnable[Any, Any], tools: Tools, known: Mapping[str, Tool], nodes: NodeOptions
    ) -> None:
        self.name, self._bound, self._tools, self._known, self._nodes = name, bound, tools, known, nodes
        # It starts no work, so it need not wait for a hold. That puts a node that is pending into the checkpoint.
        self._began = builtin(f"node {name}", "wait", lambda: None, _note_beginning)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return sync.call(self.ainvoke, input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        require_pausable("runs an agent")
        frame, name = frame_for("A wrapped graph"), str(self.name)
        if not frame.in_effect:
            await make_call(self._began, (), {})

        async def run(config: RunnableConfig) -> Any:
            if isinstance(self._bound, Pregel):
                kwargs["becalm_blocking"] = blocking.get()
            elif _needs_a_thread(self._bound):
                return await in_thread(self._bound.invoke, input, config, **kwargs)
            return await self._bound.ainvoke(input, config, **kwargs)

        return await self.run(name, self._nodes.get(name), {"state": input}, config or {}, run)

    async def run(
        self, name: str, declare: Declare | None, arguments: Mapping[str, object], config: RunnableConfig, run: Run
    ) -> Any:
        """Run this node's code, or a task of its own, as a call if it is declared one."""

        async def code(config: RunnableConfig) -> Any:
            with self._tools.applied(), setting(running_node, self):
                return await answering(run, config, self._answer)

        return await (code(config) if declare is None else node_calls.call(name, declare, arguments, config, code))

    def declaration_of_task(self, name: str) -> Declare | None:
        """A task is where LangGraph has its users do I/O, and promises not to run it again once it has ended."""
        if frame_for(name).ex.history.parked_in_format_1 and not patched("becalm-task-calls"):
            return None
        return self._nodes.get(name, step)

    async def _answer(self, interrupt: Interrupt[Any]) -> Any:
        """What LangChain's HumanInTheLoopMiddleware asks becomes a review of each tool call."""
        value = interrupt.value
        if isinstance(value, dict) and value.keys() == {"action_requests", "review_configs"}:
            asked = zip(value["action_requests"], value["review_configs"], strict=True)
            return {"decisions": [await self._decide(call, config["allowed_decisions"]) for call, config in asked]}
        if isinstance(value, dict) and value.get("type") == "tool_approval" and {"name", "args"} <= value.keys():
            return await self._decide(value, _decisions_in(interrupt.response_schema))
        return await ask_a_person(interrupt)

    async def _decide(self, call: dict[str, Any], allowed: list[str]) -> dict[str, Any]:
        name, arguments = call["name"], call["args"]
        outcome = await self._tools.approve(
            self._known.get(name, Tool(name=name)), arguments, editable="edit" in allowed
        )
        if outcome.rejection is not None:
            return {"type": "respond" if "reject" not in allowed else "reject", "message": outcome.rejection}
        if outcome.edit or "approve" not in allowed:
            return {"type": "edit", "edited_action": {"name": name, "args": {**arguments, **outcome.edit}}}
        return {"type": "approve"}


def _needs_a_thread(bound: Runnable[Any, Any]) -> bool:
    """Middleware with no async form would otherwise run on the loop, where it could make no call."""
    if not isinstance(bound, RunnableCallable | RunnableLambda):
        return blocking.get()
    return getattr(bound, "func", None) is not None and (blocking.get() or getattr(bound, "afunc", None) is None)


def _decisions_in(schema: Any) -> list[str]:
    """The schema is that of one decision, or of a choice between several."""
    return list(
        schema["discriminator"]["mapping"] if "discriminator" in schema else [schema["properties"]["type"]["const"]]
    )


async def answering(run: Run, config: RunnableConfig | None, answer: Callable[[Interrupt[Any]], Awaitable[Any]]) -> Any:
    """Run the code, and again from its top with each answer that it asks for, as LangGraph would."""
    frame = frame_for("A wrapped graph")
    config = config or {}
    if CONFIG_KEY_SCRATCHPAD not in config.get("configurable", {}):
        return await run(config)  # A ToolNode that is in no graph.
    reruns = Reruns(frame)
    answers: list[Any] = list(config["configurable"][CONFIG_KEY_SCRATCHPAD].resume)
    while True:
        settings, counter = config["configurable"], _Counter(frame)
        pad = replace(settings[CONFIG_KEY_SCRATCHPAD], resume=list(answers), interrupt_counter=counter)
        answered: RunnableConfig = {**config, "configurable": {**settings, CONFIG_KEY_SCRATCHPAD: pad}}
        token = var_child_runnable_config.set(answered)
        try:
            with reruns.another():
                return await run(answered)
        except GraphInterrupt as raised:
            if not raised.args[0]:  # A subgraph's interrupt_before or interrupt_after.
                raise
            if counter.asked <= len(answers):
                raise UsageError("interrupt() was called in a graph or a @task that is not wrapped.") from None
            interrupt = raised.args[0][0]
        finally:
            var_child_runnable_config.reset(token)
        answers.append(await answer(interrupt))


async def ask_a_person(interrupt: Interrupt[Any]) -> Any:
    value, schema = interrupt.value, interrupt.response_schema
    if not (isinstance(value, str) and value.strip()):
        value = json.dumps(to_jsonable_python(value, fallback=repr), ensure_ascii=False)
    kind: object = Any
    if isinstance(schema, dict):
        signature = signature_for({"properties": {"answer": schema}, "$defs": schema.get("$defs", {})})
        kind = signature.parameters["answer"].annotation
    return await ask(value if len(value) <= MAX_TEXT else value[: MAX_TEXT - 1] + "…", kind)


class _Counter:
    """`interrupt()` calls it first, to learn which answer is its own."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self.asked = frame, 0

    def __call__(self) -> int:
        require_pausable("calls interrupt()")
        if current.get() is not self._frame or self._frame.in_effect:
            raise UsageError(
                "interrupt() works in a node, or in a tool that wrap() is told is a step. "
                "In a step of your own, use `await becalm.ask(...)`. In an effect, a run cannot park."
            )
        self.asked += 1
        return self.asked - 1
