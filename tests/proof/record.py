"""What the checkers judge: observations made outside becalm, and what the store holds at the end.

An observation is a dict of JSON values. Each has `is` (its kind) and `at` (seconds on a clock that all processes
share). A field in [brackets] may be left out. A campaign leaves out the kinds that it has no use for.

A `site` names one call in an agent's code, and is unique among all runs. An `execution` is a name that the agent's
code makes up each time that it starts from the top. A `process` is a worker's. A `scope` is a dict of fields that a
`began` must have for it to be covered, such as {}, {"uses": "shop"} or {"group": "1"}.

From agents' own code:
  executing  run, execution, [cycle]     It starts from the top. `cycle` counts continue_as_new.
  asked      execution, site, args       It is about to make a top-level call.
  saw        run, execution, site, value, [failed], [inner], [durable]
                                         It was given an outcome. `inner` is for code inside a call, and `durable`
                                         says whether the store had the outcome at that moment.
  locked     run, turn                   It has the lock. `unlocking` (turn) comes just before it lets go.
  ticked     tick, token                 A scheduled run is executing. The token tells runs apart, whatever their ids.
  seeding    run, any fields that scopes name   It asks for its workspace, which may be a call of becalm's own.
  owed       run, site                   The run cannot be done without having seen this.

From workers:
  taken_up   run, process                The run goes on from its last execution there, validated under a hold.

From calls' bodies, and the upstreams:
  began      run, execution, process, site, attempt, kind ("step" or "effect"), any fields that scopes name,
             [key], [idempotent_s], [durable]   An effect's key, how long it is honoured, whether its intent is stored.
             [cost]       What it spends, by unit, such as {"usd": 3, "calls": 1}. No more than it reserves.
             [reviewed]   Its arguments, if it needs approval.
             [cuttable]   The agent's own code, or a timeout, may give up on it.
             [within]     For a step inside other calls: their sites.
             [call]       Tells such steps apart. One is new if its arguments, or those around it, have changed.
             [lingers]    It may outlast a park: a step around other calls, or a thread that was given up on.
             [outer]      All that it does is make other calls.
  ended      attempt, how                "returned", "declined" (a `not_happened` error), "raised" or "cancelled".
  happened   site, receipt               The world changed. The effect returns the receipt.
  looked_up  site, found
  slowed     site, attempt, retry_after  The upstream said to slow down. The attempt ends as declined.
  paged      topic, refs                 A page arrived, naming these runs, holds and reviews.

From whoever injects faults, just before doing so:
  died       process                     Also when it exits with a call in flight.
  cut_off    process                     It is frozen or cannot reach the store, so it may lose its lease.
  stopping   process, drain_s
  damaged    run                         Its journal is edited while it is parked. `repaired` (run) ends that.
  backup                                 A backup is taken. `restored` follows once every worker has died and the store
                                         has gone back to it. The agents and operators start again from there.

From operators. Those in -ing come just before the action, and the others just after it has succeeded:
  interrupting                           A pause with interrupt_steps. `interrupted` follows once it is lifted.
  quiet      hold, scope
  lifting    hold
  capping    budget, scope, caps, [each_run]   A budget is set before its runs start, or is raised to these caps.
  limiting   scope, unit, most           A limit is set before its runs start. A rate is for one second.
  approving  site, args                  `unapproved` (site, args) follows if that certainly failed.
  rejected   site
  resolving  site, happened
  repeating  run                         A retry, a rewind or an accept.
  pruning    run, status, journal        What the store had of a finished run. From `before_pruning`.
  cancelling run                         For each run that it may reach.
  acted      event, actor                The action is due an event of this kind.
  scheduled  first, overlap, missed      A schedule ticks each second from `first`. `unscheduled` (until) ends that.
  listening                              A notifier is set for everything, before any run starts.
  needed     topic, ref, [since]         This has waited for a person for longer than a page can take. A page from
                                         before `since` was about something earlier in the same run.
  audited    sound, noticed              From `audit`.
"""

import json
import os
import zlib
from collections import defaultdict
from dataclasses import dataclass, replace

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.keywrap import aes_key_unwrap

from becalm.errors import NotVerified


def plain(tx, run, body, *, hash_bytes=32):
    """A stored value as it was written. With a key, one that is not encrypted is an error."""
    if not (key := os.environ.get("BECALM_ENCRYPTION_KEY")):
        return _expanded(bytes(body))
    wrapped = tx.value("SELECT wrapped FROM run_keys WHERE run = ?", run)
    own = aes_key_unwrap(bytes.fromhex(key.removeprefix("becalm-key-")[:64]), wrapped)
    return _expanded(AESGCM(own).decrypt(body[4:16], body[16:], None)[: -hash_bytes or None])


def _expanded(body):
    return zlib.decompress(body[4:]) if body.startswith(b"\0bcz") else body


@dataclass(frozen=True)
class Stored:
    """Read with plain SQL, so that a fault in becalm's own reading hides nothing."""

    statuses: dict[str, str]
    journals: dict[str, list[dict]]
    events: list[dict]
    holds: list[dict]
    reservations: int
    calls_counted: dict[str, int]
    """By budget. For one that has periods, in one of them."""
    output: list[dict]

    @classmethod
    def read(cls, tx):
        journals = defaultdict(list)
        for run, body in tx.run("SELECT r.id, j.body FROM journal j JOIN runs r ON r.n = j.run ORDER BY j.run, j.seq"):
            journals[run].append(json.loads(plain(tx, run, body)))
        output = tx.rows("SELECT id AS run, source, body FROM output JOIN runs ON n = run WHERE kind = 'value'")
        accounts = tx.run("SELECT budget, account FROM accounts WHERE run = ''")
        return cls(
            dict(tx.run("SELECT id, status FROM runs ORDER BY n")),
            journals,
            tx.rows("SELECT kind, actor, run, data FROM events ORDER BY n"),
            tx.rows("SELECT id, lifted_at FROM holds ORDER BY number"),
            tx.value("SELECT count(*) FROM reservations"),
            {name: json.loads(account)["spent"][2] for name, account in accounts},
            [row | {"body": plain(tx, row["run"], row["body"], hash_bytes=0)} for row in output],
        )


class Record:
    def __init__(self, observations, stored):
        pruned = {seen["run"]: seen for seen in observations if seen["is"] == "pruning"}
        self.stored = replace(
            stored,
            statuses={run: seen["status"] for run, seen in pruned.items()} | stored.statuses,
            journals={run: seen["journal"] for run, seen in pruned.items()} | stored.journals,
        )
        self._by_kind = defaultdict(list)
        for place, seen in enumerate(_after_restores(sorted(observations, key=lambda seen: seen["at"]))):
            self._by_kind[seen["is"]].append((place, seen))

    def of(self, *kinds):
        """The observations of these kinds, in order."""
        return [seen for _, seen in sorted(each for kind in kinds for each in self._by_kind[kind])]


def _after_restores(observations):
    """What was done to the world stays, and what only the store knew between a backup and its restore is gone."""
    kept, forgetting = [], False
    for seen in reversed(observations):
        if seen["is"] in ("backup", "restored"):
            forgetting = seen["is"] == "restored"
            kept.append(seen)
        elif forgetting and seen["is"] in ("began", "ended"):
            kept.append(seen | {"forgotten": True, "cost": {}})
        elif not (forgetting and seen["is"] in ("saw", "acted", "quiet", "needed")):
            kept.append(seen)
    return kept[::-1]


def before_pruning(tx, limit):
    """The fields of a `pruning` observation for each of the oldest runs that have ended as they were meant to."""
    ended = tx.run("SELECT n, id, status FROM runs WHERE status IN ('done', 'cancelled') ORDER BY n LIMIT ?", limit)
    found = []
    for n, run, status in ended:
        bodies = tx.column("SELECT body FROM journal WHERE run = ? ORDER BY seq", n)
        entries = [json.loads(plain(tx, run, body)) for body in bodies]
        journal = [{"is": entry["is"], "key": entry.get("key")} for entry in entries]
        found.append({"run": run, "status": status, "journal": journal})
    return found


def audit(fleet, actor):
    """Verify the ledger, put the last action of `actor` in another's name, verify again, and undo the edit."""

    def verifies():
        try:
            fleet.verify_ledger()
        except NotVerified:
            return False
        return True

    def rename(old, new):
        with fleet._store.write() as tx:
            tx.run("UPDATE events SET actor = ? WHERE n = (SELECT max(n) FROM events WHERE actor = ?)", new, old)

    sound = verifies()
    rename(actor, "somebody-else")
    noticed = not verifies()
    rename("somebody-else", actor)
    return {"sound": sound, "noticed": noticed}
