"""Starting runs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from becalm.fleet.operator import Operator
from becalm.fleet.selection import Run
from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.journal.entries import start_entry
from becalm.model import inputs
from becalm.model.errors import BadInput, Conflict, StoreError
from becalm.model.names import check_id, check_labels, new_id, shell
from becalm.model.parameters import by_position
from becalm.runtime.agents import Agent, encode_input, encode_value, input_schema
from becalm.store import events, holds, journals, runs
from becalm.store.connection import Tx
from becalm.store.events import NewEvent
from becalm.store.runs import NewRun
from becalm.store.sqlite import SQLite

NOTHING: Any = object()


@dataclass(frozen=True)
class Started:
    started: list[str]
    existing: list[str]
    """Runs that an earlier start had already made."""
    dry_run: bool = False


@dataclass(frozen=True)
class _Target:
    name: str
    schema: dict[str, Any] | None
    labels: dict[str, str]
    agent: Agent[..., Any] | None


def start(
    self: Operator,
    agent: Agent[..., Any] | str,
    *args: object,
    id: str | None = None,
    labels: Mapping[str, str] | None = None,
    input: object = NOTHING,
) -> Run:
    """Queue a run with these arguments, or with `input` as JSON: an object by name, or an array by position.

    Starting the same id with the same input again changes nothing; with other input it raises Conflict.
    """
    id = new_id("run") if id is None else check_id(id, "run id")
    target = _target(self, agent, labels)
    if args and input is not NOTHING:
        raise BadInput("Give the input either as arguments or as input=, not both.")
    if input is NOTHING and target.agent is not None:
        tree, from_json = encode_input(target.agent, args), False
    else:
        tree, from_json = _json_input(target, list(args) if input is NOTHING else input, guess=input is not NOTHING)
    self._store.create_if_embedded()
    with self._store.write() as tx:
        if existing := runs.with_ids(tx, [id]):
            _check_same(tx, target, existing, {id: tree})
        else:
            _create(self, tx, target, {id: tree}, from_json)
        return Run.of(runs.get(tx, id, holds.in_force(tx)))


def start_from(
    self: Operator,
    agent: Agent[..., Any] | str,
    file: str | os.PathLike[str],
    *,
    labels: Mapping[str, str] | None = None,
    dry_run: bool = False,
) -> Started:
    """Queue one run for each row of a CSV, JSON or JSON Lines file, all or none. The same file again adds nothing."""
    from becalm.fleet.rows import read_rows

    target = _target(self, agent, labels)
    rows = read_rows(Path(file), target.name, target.schema)
    trees = {row.id: encode_value(row.input, f"the input on line {row.line}") for row in rows}
    if not dry_run:
        self._store.create_if_embedded()
    elif isinstance(self._store.dialect, SQLite) and not self._store.dialect.path.exists():
        return Started(list(trees), [], dry_run)
    with self._changing(dry_run) as tx:
        existing = runs.with_ids(tx, list(trees))
        _check_same(tx, target, existing, trees)
        known = {run.id for run in existing}
        new = {id: tree for id, tree in trees.items() if id not in known}
        if new and not dry_run:
            _create(self, tx, target, new, from_json=True)
    return Started(list(new), [id for id in trees if id in known], dry_run)


def _target(self: Operator, agent: Agent[..., Any] | str, labels: Mapping[str, str] | None) -> _Target:
    if isinstance(agent, Agent):
        return _Target(agent.name, input_schema(agent), check_labels(agent.labels | check_labels(labels)), agent)
    if not isinstance(agent, str):
        raise BadInput(f"{agent!r} is not an agent. Mark it with @becalm.agent.")
    check_id(agent, "agent name")
    try:
        with self._store.read() as tx:
            schema, own = runs.published_agent(tx, agent)
    except StoreError:  # There may be no store yet, and bad input must not create one.
        schema, own = None, {}
    if schema is None and agent.partition(":")[0].endswith(".py"):
        raise BadInput(
            f"Give the agent's name alone, without its file: no worker would take a run of {shell(agent)}. "
            "To start a run and work on it here: becalm run FILE:AGENT"
        )
    return _Target(agent, schema, check_labels({**own, **check_labels(labels)}), None)


def _json_input(target: _Target, given: Any, *, guess: bool) -> tuple[Tree, bool]:
    where = f"the input of {target.name}"
    if target.schema is None:
        return encode_value(given, where), guess
    named = (inputs.name_input if guess else by_position)(target.name, target.schema, given)
    tree = encode_value(named, where)
    if target.agent is not None:
        inputs.coerce_input(target.name, target.agent.fn, named)
    elif guess or tree == named:
        inputs.check_input(target.name, target.schema, named)
    return tree, True


def _create(self: Operator, tx: Tx, target: _Target, trees: Mapping[str, Tree], from_json: bool) -> None:
    starts = {id: codec.dumps(start_entry(id, target.name, tree, from_json=from_json)) for id, tree in trees.items()}
    heads = runs.create(tx, [NewRun(id, target.name, target.labels, body) for id, body in starts.items()])
    told = [
        NewEvent("start", id, data={"agent": target.name, "seq": 0, "head": head.hex()})
        for id, head in zip(starts, heads, strict=True)
    ]
    events.add_all(tx, self._actor, told)


def _check_same(tx: Tx, target: _Target, existing: Sequence[runs.RunRow], trees: Mapping[str, Tree]) -> None:
    firsts = journals.first_entries(tx, [run.n for run in existing])
    for run in existing:
        try:
            same = run.agent == target.name and _same_input(target, codec.loads(firsts[run.n])["input"], trees[run.id])
        except (KeyError, ValueError, TypeError):
            same = False
        if not same:
            what = "other input" if run.agent == target.name else f"the agent {run.agent}"
            raise Conflict(
                f"Run {run.id} already exists with {what}, so nothing was started. "
                f"Use another id, or see it: becalm show {shell(run.id)}"
            )


def _same_input(target: _Target, stored: Tree, given: Tree) -> bool:
    if codec.canonical(stored) == codec.canonical(given):
        return True
    # The earlier start may have come before a worker published the names and types of the parameters.
    return target.schema is not None and inputs.same_input(
        target.name, target.schema, codec.display(stored), codec.display(given)
    )
