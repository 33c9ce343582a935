"""Schedule rows."""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.model.errors import Refused
from becalm.model.timing import Timing
from becalm.rules.schedules import Schedule, Skip
from becalm.store import run_keys
from becalm.store.connection import Tx
from becalm.store.keyring import is_encrypted

_COLUMNS = """name, agent, labels, cron, zone, every_s, overlap, missed, time_as,
              next_tick, started, last_run, last_started_at, skipped, skips"""


class Input(NamedTuple):
    tree: Tree
    from_json: bool


def save(tx: Tx, schedule: Schedule, input: Input) -> None:
    tx.change_rules()
    body = _encrypted(tx, schedule.name, codec.dumps(input.tree))
    tx.upsert("schedules", "name", **_row(schedule), input=body, from_json=int(input.from_json))


def note_progress(tx: Tx, schedule: Schedule) -> None:
    tx.update("schedules", "name", schedule.name, **_row(schedule))


def remove(tx: Tx, name: str) -> None:
    tx.change_rules()
    tx.run("DELETE FROM schedules WHERE name = ?", name)
    run_keys.delete(tx, [key_name(name)])


def agents(tx: Tx) -> frozenset[str]:
    """The agents that have a schedule."""
    return frozenset(tx.column("SELECT agent FROM schedules"))


def all_schedules(tx: Tx) -> list[Schedule]:
    return sorted(_select(tx, ""), key=lambda schedule: schedule.name)


def named(tx: Tx, name: str) -> Schedule | None:
    return next(iter(_select(tx, "WHERE name = ?", name)), None)


def input_of(tx: Tx, name: str) -> Input:
    ((body, from_json),) = tx.run("SELECT input, from_json FROM schedules WHERE name = ?", name)
    key = run_keys.named(tx, [key_name(name)] if is_encrypted(body) else []).get(key_name(name))
    if (plain := run_keys.opened(key, bytes(body))) is not None:
        with suppress(ValueError):
            return Input(codec.loads(plain), bool(from_json))
    raise Refused(f"The input of the schedule {name} is damaged. Give it again: becalm schedule set")


def check_input(tx: Tx, schedule: Schedule) -> None:
    """Raises Refused if a tick is due, and damage to its input would keep it from starting."""
    if schedule.next_tick <= tx.now and run_keys.can_read(tx):
        input_of(tx, schedule.name)


def encrypt_inputs(tx: Tx) -> int:
    """Returns the number that were plain."""
    plain = [(name, body) for name, body in tx.run("SELECT name, input FROM schedules") if not is_encrypted(body)]
    for name, body in plain:
        tx.update("schedules", "name", name, input=_encrypted(tx, name, body))
    return len(plain)


def _encrypted(tx: Tx, name: str, body: bytes) -> bytes:
    return run_keys.under(run_keys.for_writing(tx, [key_name(name)]).get(key_name(name)), body)


def key_name(name: str) -> str:
    """What its key is kept under. No run's id has a line break."""
    return f"schedule\n{name}"


def _row(schedule: Schedule) -> dict[str, Any]:
    row = asdict(schedule)
    row |= row.pop("timing")
    return row | {"labels": json.dumps(row["labels"]), "skips": json.dumps(row["skips"])}


def _select(tx: Tx, clause: str, *params: object) -> list[Schedule]:
    found = tx.rows(f"SELECT {_COLUMNS} FROM schedules {clause}", *params)
    for row in found:
        row["timing"] = Timing(row.pop("cron"), row.pop("zone"), row.pop("every_s"))
        row.update(labels=json.loads(row["labels"]), skips=[Skip(**each) for each in json.loads(row["skips"])])
    return [Schedule(**row) for row in found]
