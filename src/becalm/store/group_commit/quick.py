"""A quick commit: one that only adds entries, and so needs to read nothing first.

It is sent whole, on the condition that the store is as the worker last saw it. Otherwise it changes nothing, and the
writes go in a full commit. It renews no lease.
"""

from collections.abc import Sequence

from becalm.store import migrations
from becalm.store.connection import BULK_ROWS, Query
from becalm.store.group_commit.appends import Appends
from becalm.store.group_commit.batch import Write, lost_claims
from becalm.store.group_commit.rules import Rules


def appends(writes: Sequence[Write], rules: Rules) -> Appends | None:
    """Return what the writes add, or None if any needs a full commit."""
    if len(writes) > BULK_ROWS:
        return None
    added = Appends()
    for write in writes:
        claim = write.claim
        if claim is None or not write.only_adds or (rules.fleet_keys and claim.run.key is None):
            return None
        added.add(claim, write.entries, write.calls)
    return added


def condition(worker: str, number: int, version: int, writes: Sequence[Write]) -> Query:
    """Return the statement that numbers the commit, unless there is news or a claim is lost."""
    lost = lost_claims(writes)
    sql = f"""UPDATE workers SET batch = ? WHERE id = ? AND batch = ? AND expired = 0
              AND EXISTS (SELECT 1 FROM fleet WHERE format = ? AND version = ?) AND NOT EXISTS ({lost.sql})"""
    return lost._replace(sql=sql, params=(number, worker, number - 1, migrations.FORMAT, version))
