"""Runs that a run starts. Journals name `Child` by this module, so it must not move."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast

from becalm.journal import storage
from becalm.journal.entries import Outcome, OutcomeFields, start_entry
from becalm.model.errors import BadInput
from becalm.model.names import check_id, check_labels
from becalm.runtime import journal
from becalm.runtime.calls.builtins import builtin, taken_over
from becalm.runtime.calls.dispatch import make_call
from becalm.runtime.calls.unawaited import awaited_or_blocking
from becalm.runtime.child_results import ChildResults
from becalm.runtime.child_starts import ChildStarts, Start
from becalm.runtime.gate.checks import gate
from becalm.runtime.state.agents import Agent, encode_input, encode_value
from becalm.runtime.state.execution import Call, frame_for
from becalm.runtime.state.specs import CallSpec
from becalm.store.runs import runs

R = TypeVar("R")

MAX_DEPTH = 100


@dataclass(frozen=True)
class Child(Generic[R]):
    """A run that this one started. It can be passed to calls and to `continue_as_new`."""

    id: str

    @awaited_or_blocking("Child.result")
    async def result(self) -> R:
        """Wait for the child to end. Raises its error if it failed, and RunFailed if it was cancelled."""
        return cast(R, await make_call(_RESULT, (self.id,), {}))


@awaited_or_blocking("becalm.spawn")
async def spawn(
    agent: Agent[..., R] | str, *args: object, id: str | None = None, labels: Mapping[str, str] | None = None
) -> Child[R]:
    """Start a child run, once. It inherits this run's labels, and any hold on this run covers it."""
    run = frame_for("becalm.spawn()").ex.run
    if len(run.ancestors) >= MAX_DEPTH:
        raise BadInput(f"Runs can be nested {MAX_DEPTH} deep. Use continue_as_new for an agent that goes on for ever.")
    if isinstance(agent, Agent):
        name, own, input = agent.name, agent.labels, encode_input(agent, args)
    else:
        name, own, input = (check_id(agent, "agent name"), {}, encode_value(list(args), f"the input of {agent}"))
    # The parent's labels win, so that a child cannot step out of a hold or a budget.
    given = {"agent": name, "input": input, "labels": check_labels({**own, **(labels or {}), **run.labels})}
    options = {} if id is None else {"id": check_id(id, "run id")}
    return Child(await make_call(_spawn_spec(name), (list(args), given), dict(options)))


@lru_cache(maxsize=1024)
def _spawn_spec(agent: str) -> CallSpec:
    return builtin(f"spawn {agent}", "handover", lambda args, given, id=None: None, _spawn, ignore=("given",))


async def _spawn(call: Call) -> Outcome | None:
    if (outcome := await taken_over(call)) is not None:
        return outcome
    ex = call.ex
    given: Any = call.arguments.ignored["given"]
    id = call.arguments.trees.get("id") or f"{ex.run.id[:200]}.{call.key[-10:]}"
    start = storage.to_bytes(start_entry(id, given["agent"], ex.recorded(given["input"]), from_json=False))
    child = runs.NewRun(id, given["agent"], given["labels"], start, ex.run)
    asked = Start(call, child, journal.packed(ex, call.entry("outcome")))
    while not await ChildStarts.of(ex).start(asked):
        await gate.wait(call)
    return None


async def _result(call: Call) -> Outcome:
    ex, id = call.ex, call.arguments.trees["run"]
    fields = await gate.wait_for(call, lambda: ChildResults.of(ex).look(call, id))
    await gate.wait(call)  # The cancel that ended the child may be meant for this run too.
    return call.entry("outcome", **OutcomeFields(at=ex.now()) | fields)


_RESULT = builtin("result", "wait", lambda run: None, _result)
