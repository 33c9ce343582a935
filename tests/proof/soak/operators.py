"""The operators. The one at the desk deals only with what a page has named, so a lost page strands its run."""

import random
import time
from contextlib import suppress
from functools import partial
from itertools import count

import becalm
from becalm.errors import BecalmError, Conflict, Refused, StoreUnavailable
from proof.record import before_pruning
from proof.soak import agents, world

TEAMS = 6
BATCH = 60
"""Each batch of runs has a budget of its own, since what killed calls had reserved makes an old one ever slacker."""
PATIENCE_S = 300


class Person:
    def __init__(self, url, actor):
        self.fleet, self.actor = becalm.Fleet(url, actor=actor), actor

    def insist(self, action, *args, **options):
        """Repeat the action until the store answers. Every action here is safe to repeat."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return action(*args, **options)
            except StoreUnavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def act(self, event, action, *args, **options):
        result = self.insist(action, *args, **options)
        world.note("acted", event=event, actor=self.actor)
        return result

    def set_budget(self, budget):
        """`budget` has the fields of a `capping` observation."""
        world.note("capping", **budget)
        options = {"labels": budget["scope"], "each_run": budget["each_run"], **budget["caps"]}
        self.act("budget_set", self.fleet.set_budget, budget["budget"], **options)

    def lift(self, hold):
        world.note("lifting", hold=hold)
        self.act("release", self.fleet.resume, hold, wait=False)


class Dispatcher(Person):
    def __init__(self, url, budgets, *, seed, agents, pace_s):
        super().__init__(url, "dispatcher")
        self._budgets, self._seed, self._agents, self._pace_s = budgets, seed, agents, pace_s
        self._started = 0

    def top_up(self):
        ready = self.insist(self.fleet.ls, status=["queued", "running", "paused"])
        for _ in range(self._agents - len(ready)):
            self._start()

    def _start(self):
        batch, place = divmod(self._started, BATCH)
        if place == 0:
            self._cap(batch)
        run, labels = f"run-{self._seed}-{self._started}", {"team": str(place % TEAMS), "batch": str(batch)}
        for turn in agents.plan(run):
            for _, site in turn:
                world.note("owed", run=run, site=site)
        self.act("start", self.fleet.start, "shopper", run, labels, self._pace_s, world.size(), id=run, labels=labels)
        self._started += 1

    def _cap(self, batch):
        name, each_run = f"batch-{batch}", batch % 2 == 1
        caps = {"calls": 8} if each_run else {"usd": 15 * agents.USD}
        scope = {"batch": str(batch), "team": "1"}
        self._budgets[name] = {"budget": name, "scope": scope, "caps": caps, "each_run": each_run}
        self.set_budget(self._budgets[name])


class Pauser(Person):
    def __init__(self, url, *, seed, pace_s):
        super().__init__(url, "pauser")
        self._dice, self._pace_s, self._pauses = random.Random(seed), pace_s, 0

    def pause_for_a_while(self):
        team = {"team": str(self._dice.randrange(TEAMS))}
        choices = [({}, {"all": True}), ({"uses": "shop"}, {"uses": "shop"}), (team, {"labels": team})]
        scope, where = self._dice.choices(choices, (1, 1, 4))[0]
        self._pauses += 1
        hold = f"pause-{self._pauses}"
        pause = partial(self.fleet.pause, reason="soak", id=hold, timeout=PATIENCE_S, **where)
        assert self.act("hold", pause).quiet, f"{hold} never fell quiet."
        world.note("quiet", hold=hold, scope=scope)
        time.sleep(self._dice.uniform(1, 3) * self._pace_s)  # Time for a call that should not run to show itself.
        self.lift(hold)


class Janitor(Person):
    """Each of its actions returns whether it changed a run."""

    def __init__(self, url, *, seed):
        super().__init__(url, "janitor")
        self._dice, self._holds = random.Random(seed), count()

    def rewind_a_run(self):
        if not (under_way := [run for run in self.insist(self.fleet.ls, status=["running", "queued"]) if run.calls]):
            return False
        run, hold = self._dice.choice(under_way), f"rewind-{next(self._holds)}"
        try:
            self.act("hold", self.fleet.pause, run.id, reason="soak", id=hold, timeout=10)
            world.note("repeating", run=run.id)
            return bool(self.act("rewind", self.fleet.rewind, run.id, to=self._dice.randrange(run.calls)).runs)
        except Conflict:  # It has ended, or has not parked.
            return False
        finally:
            self.lift(hold)

    def prune(self):
        def look():
            with self.fleet._store.read() as tx:
                return before_pruning(tx, 20)

        ended = self.insist(look)
        for each in ended:
            world.note("pruning", **each)
        return bool(ended and self.insist(self.fleet.prune, *(each["run"] for each in ended), older_than=0).runs)


class Desk(Person):
    def __init__(self, url, budgets, world):
        super().__init__(url, "desk")
        self._budgets, self._world = budgets, world
        self.paged = set()

    def waiting(self):
        """The (topic, ref) of all that waits for a person."""
        holds = [(hold.kind, hold.id) for hold in self.fleet.holds(lifted=0) if hold.kind != "pause"]
        doubts = [("in_doubt", run.id) for run in self.fleet.ls(status="in_doubt")]
        return [*holds, *doubts, *(("review", review.id) for review in self.fleet.reviews())]

    def answer_pages(self):
        deal = {"in_doubt": self._resolve, "review": self._decide, "budget": self._make_room, "crashes": self.lift}
        for topic, ref in self.insist(self.waiting):
            if (topic, ref) in self.paged:
                deal[topic](ref)

    def _resolve(self, run):
        for call in self.insist(self.fleet.show, run, last=0).pending:
            # A look-up must resolve its own doubts, but it knows nothing of another key or of other arguments.
            beyond_a_look_up = "another key" in call.why or "may repeat" in call.why
            if call.waits == "doubt" and (call.name not in ("reconciled", "threaded") or beyond_a_look_up):
                with suppress(Conflict, Refused, StoreUnavailable):
                    self._tell_the_truth(run, call)

    def _tell_the_truth(self, run, call):
        site, resolve = call.args["site"], partial(self.fleet.resolve, run, call=call.ref, if_version=call.version)
        if self._world.receipt(site) is None:
            # Refused while a lost worker may yet make the effect. So only what the world says after this is final.
            resolve(happened=False, dry_run=True)
        receipt = self._world.receipt(site)
        world.note("resolving", site=site, happened=receipt is not None)
        self.paged.discard(("in_doubt", run))  # Its next doubt needs a page of its own.
        try:
            resolve(**{"happened": True, "result": receipt} if receipt else {"happened": False})
        except BecalmError:
            self.paged.add(("in_doubt", run))
            raise
        world.note("acted", event="resolve", actor=self.actor)

    def _decide(self, id):
        review = self.insist(self.fleet.review, id)
        site, choice = review.args["site"], random.choice(("approve", "edit", "reject"))
        with suppress(Conflict):  # An earlier try had landed after all.
            if choice == "reject":
                self.act("reject", self.fleet.reject, id, reason="soak")
                world.note("rejected", site=site)
            else:
                edit = {"cents": 99} if choice == "edit" else {}
                world.note("approving", site=site, args=review.args | edit)
                self.act("approve", self.fleet.approve, id, edit or None)

    def _make_room(self, id):
        try:
            self.lift(id)
        except Refused:
            hold = next(hold for hold in self.insist(self.fleet.holds, lifted=0) if hold.id == id)
            budget = self._budgets[hold.cause.removeprefix("budget:")]
            budget["caps"] = {unit: cap + cap // 2 for unit, cap in budget["caps"].items()}
            self.set_budget(budget)
