"""Schedule rows."""

import json
from dataclasses import asdict
from typing import Any, NamedTuple

from becalm.journal import codec
from becalm.journal.codec import Tree
from becalm.model.timing import Timing
from becalm.rules.schedules import Schedule, Skip
from becalm.store.connection import Tx

_COLUMNS = """name, agent, labels, cron, zone, every_s, overlap, missed, time_as,
              next_tick, started, last_run, last_started_at, skipped, skips"""


class Input(NamedTuple):
    tree: Tree
    from_json: bool


def save(tx: Tx, schedule: Schedule, input: Input) -> None:
    tx.change_rules()
    tx.upsert("schedules", "name", **_row(schedule), input=codec.dumps(input.tree), from_json=int(input.from_json))


def note_progress(tx: Tx, schedule: Schedule) -> None:
    tx.update("schedules", "name", schedule.name, **_row(schedule))


def remove(tx: Tx, name: str) -> None:
    tx.change_rules()
    tx.run("DELETE FROM schedules WHERE name = ?", name)


def agents(tx: Tx) -> frozenset[str]:
    """The agents that have a schedule."""
    return frozenset(tx.column("SELECT agent FROM schedules"))


def all_schedules(tx: Tx) -> list[Schedule]:
    return sorted(_select(tx, ""), key=lambda schedule: schedule.name)


def named(tx: Tx, name: str) -> Schedule | None:
    return next(iter(_select(tx, "WHERE name = ?", name)), None)


def input_of(tx: Tx, name: str) -> Input:
    ((body, from_json),) = tx.run("SELECT input, from_json FROM schedules WHERE name = ?", name)
    return Input(codec.loads(bytes(body)), bool(from_json))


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
