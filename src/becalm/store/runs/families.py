"""Counting the runs of an agent that spawns itself, directly or through others."""

from becalm.model.actor import SYSTEM
from becalm.model.scope import Scope
from becalm.rules.tripwires import Tripwires
from becalm.store.connection import Tx
from becalm.store.holds import holds
from becalm.store.holds.in_force import InForce
from becalm.store.runs.runs import RunRow


def admit(tx: Tx, parent: RunRow, agent: str, tripwires: Tripwires, in_force: InForce) -> bool:
    """Count a child of this agent, or return False because its family is held. Needs an exclusive transaction.

    The family is that of the highest run, from the parent up, that has the same agent.
    """
    subject = parent.subject
    alike = [id for id, each in zip(subject.ids, subject.agents, strict=True) if each == agent]
    if not alike:
        return True
    if any(hold.kind == "tripwire" for hold in in_force.covering(subject)):
        return False  # Another of its runs tripped it first.
    first, depth = alike[-1], len(alike)
    spawned, tripped_at = next(iter(tx.run("SELECT spawned, depth FROM families WHERE run = ?", first)), (0, 0))
    if tripwires.max_family and spawned >= tripwires.max_family:
        what = f"{spawned:,} times"
    elif tripwires.max_depth and depth > tripped_at + tripwires.max_depth:
        what, tripped_at = f"{depth - 1:,} levels deep", depth - 1
    else:
        tx.upsert("families", "run", run=first, spawned=spawned + 1, depth=tripped_at)
        return True
    tx.upsert("families", "run", run=first, spawned=0, depth=tripped_at)
    reason, detail = f"Tripwire: {agent} spawned itself {what} under run {first}.", {"agent": agent, "name": "spawn"}
    holds.place(tx, SYSTEM, Scope(ids=(first,)), reason, kind="tripwire", detail=detail)
    return False
