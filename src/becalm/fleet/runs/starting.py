"""Starting runs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from becalm.fleet.actions import Operator
from becalm.fleet.results import utc
from becalm.fleet.selection import Run
from becalm.journal import codec, storage
from becalm.journal.codec import Tree
from becalm.journal.entries import Start, start_entry
from becalm.model import inputs, numbers
from becalm.model.columns import read_row
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput, Conflict, StoreError
from becalm.model.names import check_id, check_labels, new_id, shell
from becalm.model.parameters import by_position
from becalm.model.secret_inputs import refuse_secrets, takes_secrets
from becalm.model.timing import read_moment
from becalm.runtime.state.agents import Agent, encode_input, encode_value, input_schema
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.events import NewEvent
from becalm.store.holds import holds
from becalm.store.runs import journals, runs, started
from becalm.store.runs.runs import NewRun

NOTHING: Any = object()


@dataclass(frozen=True)
class Described:
    """An agent that a client of the server has, and whose annotations that client has checked the input against."""

    name: str
    schema: dict[str, Any]
    labels: dict[str, str]


@dataclass(frozen=True)
class Target:
    name: str
    schema: dict[str, Any] | None
    labels: dict[str, str]
    agent: Agent[..., Any] | Described | None


def start(
    op: Operator,
    agent: Agent[..., Any] | str,
    *args: object,
    id: str | None = None,
    labels: Mapping[str, str] | None = None,
    input: object = NOTHING,
    at: datetime | str | None = None,
    after: Duration | None = None,
) -> Run:
    """Queue a run with these arguments, or with `input` as JSON: an object by name, or an array by position.

    The agent is given as itself or by name. The same `id` with the same input changes nothing; with other input it
    raises Conflict, as it does once the run has been pruned. A new run waits until the time `at`, or for `after`.
    """
    if at is not None and after is not None:
        raise BadInput("Give either --at or --after, not both.")
    earliest, after_s = 0.0 if at is None else read_moment(at), 0.0 if after is None else seconds(after, "delay")
    start_in = prepare(op, agent, args, new_id("run") if id is None else id, labels, input)
    with op.store.write() as tx:
        until = max(earliest, tx.now + after_s)
        later = until > tx.now and not (id is not None and runs.with_ids(tx, [id]))
        id = start_in(tx)
        if later:
            runs.put_off(tx, id, until, f"It starts at {utc(until)}.")
        return Run.of(runs.get(tx, id, holds.merged(tx)))


def prepare(
    op: Operator,
    agent: Agent[..., Any] | str,
    args: Sequence[object],
    id: str,
    labels: Mapping[str, str] | None,
    input: object,
) -> Callable[[Tx], str]:
    """Check the input, and return what starts the run in a transaction and gives its id."""
    check_id(id, "run id")
    target = target_of(op, agent, labels)
    tree, from_json = read_input(target, args, input)
    op.store.create_if_embedded()

    def start_in(tx: Tx) -> str:
        if existing := runs.with_ids(tx, [id]):
            check_same(tx, target, existing, lambda _, first: same_input(target, first, tree))
        elif started.pruned(tx, [id]):
            raise Conflict(
                f"Run {id} has already run and was pruned, so nothing was started. For new work, use another id."
            )
        else:
            create(op, tx, target, {id: tree}, from_json=from_json)
        return id

    return start_in


def target_of(op: Operator, agent: Agent[..., Any] | Described | str, labels: Mapping[str, str] | None) -> Target:
    if isinstance(agent, Described):
        name = check_id(agent.name, "agent name")
        return Target(name, agent.schema, check_labels(agent.labels | check_labels(labels)), agent)
    if isinstance(agent, Agent):
        return Target(agent.name, input_schema(agent), check_labels(agent.labels | check_labels(labels)), agent)
    if not isinstance(agent, str):
        raise BadInput(f"{agent!r} is not an agent. Mark it with @becalm.agent.")
    check_id(agent, "agent name")
    try:
        with op.store.read() as tx:
            schema, own = runs.published_agent(tx, agent)
    except StoreError:  # There may be no store yet, and bad input must not create one.
        schema, own = None, {}
    if schema is None and agent.partition(":")[0].endswith(".py"):
        raise BadInput(
            f"Give the agent's name alone, without its file: no worker would take a run of {shell(agent)}. "
            "To start a run and work on it here: becalm run FILE:AGENT"
        )
    return Target(agent, schema, check_labels({**own, **check_labels(labels)}), None)


def read_input(target: Target, args: Sequence[object], input: object) -> tuple[Tree, bool]:
    """Check the input, and return it as a journal keeps it, and whether it is read as JSON."""
    if args and input is not NOTHING:
        raise BadInput("Give the input either as arguments or as input=, not both.")
    if input is NOTHING and target.agent is not None:
        if isinstance(target.agent, Described):
            tree = encode_value(by_position(target.name, target.agent.schema, args), f"the input of {target.name}")
        else:
            tree = encode_input(target.agent, args)
        _refuse_secrets(target, tree)
        return tree, False
    return _json_input(target, list(args) if input is NOTHING else input, guess=input is not NOTHING)


def _json_input(target: Target, given: Any, *, guess: bool) -> tuple[Tree, bool]:
    where = f"the input of {target.name}"
    if target.schema is None:
        return encode_value(given, where), guess
    named = (inputs.name_input if guess else by_position)(target.name, target.schema, given)
    tree = encode_value(named, where)
    _refuse_secrets(target, tree)
    if isinstance(target.agent, Agent):
        inputs.coerce_input(target.name, target.agent.fn, named)
    elif guess or tree == numbers.packed(named):
        inputs.check_input(target.name, target.schema, named)
    return tree, True


def _refuse_secrets(target: Target, named: Tree) -> None:
    if target.schema is not None and takes_secrets(target.schema):
        refuse_secrets(target.name, target.schema, codec.display(named))


def create(
    op: Operator, tx: Tx, target: Target, trees: Mapping[str, Tree], *, from_json: bool, reading: Any = None
) -> None:
    starts = {
        id: storage.to_bytes(start_entry(id, target.name, tree, from_json=from_json, reading=reading))
        for id, tree in trees.items()
    }
    heads = runs.create(tx, [NewRun(id, target.name, target.labels, body) for id, body in starts.items()])
    told = [
        NewEvent("start", id, data={"agent": target.name, "seq": 0, "head": head.hex()})
        for id, head in zip(starts, heads, strict=True)
    ]
    events.add_all(tx, op.actor, told)


def check_same(tx: Tx, target: Target, existing: Sequence[runs.RunRow], fits: Callable[[str, Start], bool]) -> None:
    """Raise Conflict unless each run is of this agent, and its id and first entry fit."""
    firsts = journals.first_entries(tx, [run.n for run in existing])
    for run in existing:
        try:
            same = run.agent == target.name and fits(run.id, storage.start_from_bytes(firsts[run.n]))
        except (KeyError, ValueError, TypeError):
            same = False
        if not same:
            what = "other input" if run.agent == target.name else f"the agent {run.agent}"
            raise Conflict(
                f"Run {run.id} already exists with {what}, so nothing was started. "
                f"Use another id, or see it: becalm show {shell(run.id)}"
            )


def same_input(target: Target, start: Start, given: Tree) -> bool:
    stored = start["input"]
    if codec.canonical(stored) == codec.canonical(given):
        return True
    # 19.90 is 19.9, and format 1 kept each number as a float.
    stored, given = numbers.shown(stored), (numbers.shown if "reading" in start else numbers.as_floats)(given)
    if codec.canonical(stored) == codec.canonical(given):
        return True
    if target.schema is None:
        return False
    # The earlier start may have come before a worker published the names and types of the parameters.
    earlier = codec.display(stored)
    with suppress(BadInput):
        earlier = numbers.shown(read_row(target.name, target.schema, earlier, start.get("reading", {})))
    return inputs.same_input(target.name, target.schema, earlier, codec.display(given))
