"""Operators and reviewers. They see the world as it is, and tell the truth about it."""

import json
from base64 import b64decode
from contextlib import suppress

from cryptography.exceptions import InvalidTag

import becalm
from becalm.errors import Conflict, NotFound, Refused, StoreUnavailable
from becalm.store.keyring import TEXT_MARK
from proof.record import plain
from proof.sim.agent import PRICE
from proof.sim.scheduler import EPOCH

MOST_GRANTED = 500
ACTORS = ("ada", "grace")


class Operators:
    def __init__(self, world, database, url):
        self.world, self.rng, self.direct = world, world.scheduler.rng, database.direct
        self.fleets = {actor: becalm.Fleet(url, actor=actor) for actor in ACTORS}
        self.fleet = self.fleets[ACTORS[0]]
        self.budget = None
        self._sent, self._looked_at = set(), {}

    def do(self, event, action, *args, actor=None, **options):
        """What the action returns, or None if it was turned down. `event` is what it must put on record."""
        actor = actor or self.rng.choice(ACTORS)
        try:
            result = getattr(self.fleets[actor], action)(*args, **options)
        except (StoreUnavailable, Conflict, Refused, NotFound) as error:
            self.world.observe("turned_down", action=action, why=str(error))
            return None
        if event is not None and getattr(result, "lifted", True) and getattr(result, "runs", True):
            self.world.observe("acted", event=event, actor=actor, action=action, args=[str(arg) for arg in args])
        return result or True

    def set_budget(self):
        unit, scope = self.rng.choice(("usd", "usd", "calls")), self.rng.choice(({}, {"family": "a"}, {"uses": "shop"}))
        cap, each_run = self.rng.randint(1, 6) * (2 if unit == "usd" else 1), self.rng.random() < 0.3
        cap *= self.rng.choice((1, 3, 10)) if "repeats" in self.world.plan.features else 1  # Room to keep reservations.
        self.budget = {"budget": "cap", "scope": scope, "caps": {unit: cap}, "each_run": each_run}
        self._granting = unit == "usd" and self.rng.random() < 0.5
        self.world.observe("capping", **self.budget)
        self.do("budget_set", "set_budget", "cap", each_run=each_run, **_caps(self.budget), **where(scope))

    def set_limit(self):
        scope = self.rng.choice(({}, {"uses": "model"}, {"uses": "shop"}))
        unit, most = self.rng.choice((("at_once", 1), ("at_once", 1), ("at_once", 2), ("rate", 3), ("runs", 1)))
        self.world.observe("limiting", scope=scope, unit=unit, most=most)
        amount = {unit: f"{most}/s" if unit == "rate" else most}
        self.do("limit_set", "set_limit", "pace", **amount, **where(scope))
        if self.rng.random() < 0.5:
            self.do("turns_set", "take_turns", "family")
            self.do("priority_set", "set_priority", "first", labels="family=b", level=1)

    def send(self, run, topic):
        if (run, topic) not in self._sent and self.do("send", "send", run, topic, f"{topic}#sent", id=topic):
            self._sent.add((run, topic))

    def forget_what_was_sent(self):
        kept = "SELECT r.id, i.id FROM inbox i JOIN runs r ON r.n = i.run WHERE i.kind = 'message'"
        self._sent, self._looked_at = set(self.direct.run(kept)), {}

    def resume(self, hold, **options):
        self.world.observe("lifting", hold=hold)
        return self.do("release", "resume", hold, **{"wait": False} | options)

    def needs(self):
        """(topic, what it is about) for everything that waits for a person."""
        return self.direct.run(
            """SELECT status, id FROM runs WHERE status IN ('in_doubt', 'refused', 'failed')
               UNION ALL SELECT 'review', id FROM reviews WHERE status = 'open'
               UNION ALL SELECT kind, id FROM holds WHERE lifted_at IS NULL AND kind <> 'pause'"""
        )

    def since(self, topic, ref):
        """A time before which no page can have been about this need."""
        if topic != "in_doubt" or not (shown := self.do(None, "show", ref, last=1000)):
            return 0
        doubts = {call.ref for call in shown.pending if call.waits == "doubt"}
        return max((call.at - EPOCH for call in shown.timeline if call.id in doubts and call.at), default=0)

    def attend(self):
        """Deal with all that waits, but for refused runs."""
        for topic, ref in self.needs():
            if topic == "review":
                self._decide(ref)
            elif topic == "in_doubt":
                self._resolve(ref)
            elif topic == "failed":
                self._retry(ref)
            elif topic == "budget":
                self._make_room(ref)
            elif topic != "refused":
                self.resume(ref)
        self._send_what_is_awaited()
        self.forget_the_dead()

    def _because(self, run):
        text = self.direct.value("SELECT coalesce(because, '') FROM runs WHERE id = ?", run)
        if not text.startswith(TEXT_MARK):
            return text
        return plain(self.direct, run, b64decode(text.removeprefix(TEXT_MARK)), hash_bytes=0).decode()

    def _send_what_is_awaited(self):
        parked = """SELECT r.id, j.body FROM runs r JOIN journal j ON j.run = r.n AND j.seq = r.head_seq
                    WHERE r.status IN ('waiting', 'review', 'in_doubt') ORDER BY r.n"""
        for run, stored in self.direct.run(parked):
            body = stored
            with suppress(InvalidTag):  # It is damaged on purpose.
                body = plain(self.direct, run, stored)
            if (
                b'"message"' in body
                and self._looked_at.get(run) != body
                and (shown := self.do(None, "show", run, last=0))
            ):
                topics = [call.ref for call in shown.pending if call.waits == "message"]
                for topic in topics:
                    self.send(run, topic)
                if topics and all((run, topic) in self._sent for topic in topics):
                    self._looked_at[run] = body

    def forget_the_dead(self):
        if "machines" in self.world.plan.features:
            for worker, name in self.direct.run("SELECT id, process_start FROM workers WHERE expired > 0 ORDER BY id"):
                if self.world.scheduler.processes[name].dead:
                    self.do("forget", "forget_worker", worker)

    def _retry(self, run):
        if f"{run[0]}.fragile" in self._because(run):
            self.do("retry", "retry", run)

    def _make_room(self, hold):
        ((unit, cap),) = self.budget["caps"].items()
        more = self.rng.randint(2, 5) * (3 if unit == "usd" else 1)
        self.budget = self.budget | {"caps": {unit: cap + more}}
        self.world.observe("capping", **self.budget)
        if cap > MOST_GRANTED:  # Calls inside an effect can overspend by more than any one grant makes up for.
            self._granting = False
        if not self._granting:
            self.do("budget_set", "set_budget", "cap", **_caps(self.budget))
        self.resume(hold, grant=more / 100 if self._granting else None)

    def _decide(self, id):
        review = self.do(None, "review", id)
        if not review or review.status != "open":
            return
        if review.question:
            self.do("answer", "answer", id, self.world.fresh(review.question))
        elif self.rng.random() < 0.2:
            if self.do("reject", "reject", id, reason="No.", if_version=review.version):
                self.world.observe("rejected", site=review.args["site"])
        else:
            self._approve(review)

    def _approve(self, review):
        edit = {"cents": self.rng.randrange(PRICE)} if self.rng.random() < 0.3 else None
        if edit and self.rng.random() < 0.4:  # As the console does: the worker checks it, and approvals come later.
            self.do("edit", "edit", review.id, edit, if_version=review.version)
            return
        args = review.args | (edit or {})
        standing = review.approvals if args == review.args else []
        completes = len(standing) + 1 == review.quorum
        actor = self.rng.choice([actor for actor in ACTORS if actor not in standing])
        if completes:
            self.world.observe("approving", site=args["site"], args=args)
        if not self.do("approve", "approve", review.id, edit, actor=actor, if_version=review.version) and completes:
            self.world.observe("unapproved", site=args["site"], args=args)

    def _resolve(self, run):
        shown = self.do(None, "show", run, last=1000)
        doubts = [call for call in shown.pending if call.waits == "doubt"] if shown else []
        if not doubts or shown.status != "in_doubt":
            return
        call = doubts[-1]  # One inside an effect comes after that effect.
        earlier = next(each for each in shown.timeline if each.id == call.ref)
        if _site(earlier) != _site(call):
            answer = {"happened": False, "call": call.id}
        elif earlier.status != "unknown":
            answer = {"happened": True}
        else:
            world = self.world
            receipt = world.receipt_of(_site(earlier)) if world.restored else world.receipts.get(earlier.key)
            answer = {"happened": False} if receipt is None else {"happened": True, "result": receipt}
            self.world.observe("resolving", site=_site(earlier), happened=answer["happened"])
        self.do("resolve", "resolve", run, **{"call": call.ref, "if_version": call.version} | answer)


def where(scope):
    """A scope of the record's, as the options of an action."""
    if "family" in scope:
        return {"labels": f"family={scope['family']}"}
    return scope or {"all": True}


def _caps(budget):
    return {unit: cap / 100 if unit == "usd" else cap for unit, cap in budget["caps"].items()}


def _site(call):
    return call.args.get("site") or call.args.get("id") or json.dumps(call.args)
