"""Sending a message to a run."""

from dataclasses import dataclass

from becalm.fleet.actions import Operator
from becalm.journal import codec
from becalm.model import numbers
from becalm.model.errors import Conflict
from becalm.model.names import check_id, new_id
from becalm.runtime.state.agents import encode_value
from becalm.store import events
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
    id = new_id("message") if id is None else check_id(id, "message id")
    check_id(topic, "topic")
    tree = encode_value(numbers.as_floats(value), "the message")  # A message has no type that could ask for a Decimal.
    with op.store.write() as tx:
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
