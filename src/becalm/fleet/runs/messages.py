"""Sending a run a message, or the word to stop its turn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from becalm.fleet.actions import Operator
from becalm.fleet.runs import starting
from becalm.fleet.selection import Changed
from becalm.journal import codec
from becalm.model import numbers
from becalm.model.errors import Conflict
from becalm.model.names import check_id, new_id
from becalm.model.status import FINAL
from becalm.runtime.state.agents import Agent, encode_value
from becalm.store import events
from becalm.store.connection import Tx
from becalm.store.runs import inbox, runs


@dataclass(frozen=True)
class Sent:
    run: str
    topic: str
    id: str
    new: bool
    """False if a message with this id had been sent already."""


def send(op: Operator, run: str, topic: str, value: object, *, id: str | None = None) -> Sent:
    """Leave a message for the run's `receive`, whether or not it waits yet. The same id is the same message."""
    send_in = _prepare(op, run, topic, value, id)
    with op.store.write() as tx:
        return send_in(tx)


def start_or_send(
    op: Operator,
    agent: Agent[..., Any] | str,
    run: str,
    topic: str,
    value: object,
    *,
    id: str | None = None,
    labels: Mapping[str, str] | None = None,
    input: object = starting.NOTHING,
) -> Sent:
    """Start the run unless it exists, and leave it a message, in one transaction. `id` is the message's."""
    send_in = _prepare(op, run, topic, value, id)
    start_in = starting.prepare(op, agent, (), run, labels, input)
    with op.store.write() as tx:
        start_in(tx)
        return send_in(tx)


def stop_turn(op: Operator, run: str, *, reason: str | None = None) -> Changed:
    """Cancel the run's `stoppable` block, or its next one. It lapses if the run first receives a later message."""
    with op.store.write() as tx:
        row = runs.get(tx, check_id(run, "run id"))
        if row.status in FINAL:
            return Changed([])
        inbox.add_stop(tx, row.n)
        events.add(tx, op.actor, "stop_turn", run=row.id, reason=reason)
        runs.wake(tx, [row.n])
    return Changed([row.id])


def _prepare(op: Operator, run: str, topic: str, value: object, given_id: str | None) -> Callable[[Tx], Sent]:
    """Check the message, and return what sends it in a transaction."""
    id = new_id("message") if given_id is None else check_id(given_id, "message id")
    check_id(topic, "topic")
    tree = encode_value(numbers.as_floats(value), "the message")  # A message has no type that could ask for a Decimal.

    def send_in(tx: Tx) -> Sent:
        row = runs.get(tx, check_id(run, "run id"))
        if (earlier := inbox.message(tx, row.n, id)) is not None:
            if (earlier[0], codec.canonical(codec.loads(earlier[1])["value"])) != (topic, codec.canonical(tree)):
                raise Conflict(f"Run {row.id} already has a different message with the id {id}. Use another --id.")
        elif row.status in ("done", "cancelled"):
            raise Conflict(f"Run {row.id} is {row.status}, so it would never receive this message.")
        else:
            inbox.add_message(tx, row.n, topic, id, codec.dumps({"value": tree}))
            events.add(tx, op.actor, "send", run=row.id, topic=topic, message=id)
            runs.wake(tx, [row.n])
        return Sent(row.id, topic, id, earlier is None)

    return send_in
