"""The simulated agent: a generated program whose calls say what they do, in each of several releases."""

import asyncio
import os
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace

from support.generated.constructs import Constructs, Failure
from support.generated.programs import MAY_SKIP
from support.generated.world import Declined

import becalm
from becalm.model.errors import Unsettled
from becalm.runtime.adapters import effect_spec, recorded
from becalm.runtime.api.locks import locked
from proof.sim.stand_ins import present

FIRST, TIDIED, PATCHED, REWORDED = RELEASES = ("first", "tidied", "patched", "reworded")
"""The second makes the same calls, the third adds some behind `patched`, and the last gives steps other arguments."""
CENTS, PRICE, KEY_S, TIMEOUT_S = 2, 100, 0.2, 0.08
TWICE = becalm.Retry(attempts=2, backoff="5ms", on=(Declined, ConnectionError, TimeoutError))
MODEL = {"retry": TWICE, "uses": "model", "reserve_usd": "0.03"}
SHOP = {"retry": TWICE, "uses": "shop", "reserve_usd": "0.02", "not_happened": Declined}

_execution = ContextVar("execution")
_folder = ContextVar("folder", default=None)


@contextmanager
def attempt(site, kind, uses=None, **fields):
    """Gives the site's node, and whether this is its first attempt."""
    world = present.world
    node, around = world.sites[site]
    kinds, id = {outer.kind for outer in around}, world.fresh("attempt")
    if kind == "step" and not kinds.isdisjoint(MAY_SKIP):
        fields["cuttable"] = True
    within = [outer.site for outer in around if outer.kind in ("outer_step", "outer_effect")]
    if kind == "step" and within:
        fields |= {"within": within, "call": becalm.idempotency_key()}
    if kind == "effect":
        fields |= {"key": (key := becalm.idempotency_key()), "durable": present.database.journals_hold(key)}
    if uses is not None:
        becalm.spend(usd=f"0.0{CENTS}")
        if "outer_effect" not in kinds:  # Inside an effect nothing waits for a budget.
            fields["cost"] = {"usd": CENTS, "calls": 1}
    world.attempts[site] += 1
    world.observe("began", **_execution.get(), site=site, attempt=id, kind=kind, uses=uses, **fields)
    becalm.emit(id)
    if (folder := _folder.get()) is not None:
        _leave_a_file(folder, site, id)
    how = "raised"
    try:
        world.note_activity()
        if uses is not None:
            world.throttle(site, id)
        yield node, world.attempts[site] == 1
        how = "returned"
    except (Declined, becalm.errors.SlowDown, asyncio.CancelledError) as error:
        how = "cancelled" if isinstance(error, asyncio.CancelledError) else "declined"
        raise
    finally:
        world.observe("ended", attempt=id, how=how)


def _leave_a_file(folder, site, id):
    """Say which files the attempt finds, and add its own."""
    present.world.observe("found_files", **_execution.get(), site=site, attempt=id, files=sorted(os.listdir(folder)))
    (folder / site).write_text(id)
    os.utime(folder / site, ns=(0, 0))  # The real time would be in the journal's digests.


async def _think(site, **fields):
    with attempt(site, "step", "model", **fields) as (node, first):
        await asyncio.sleep(1 if first and node.kind == "timed" else node.seconds)
        if node.how == "failing" or (first and node.kind == "fragile"):
            raise Failure(present.world.fresh(site))
        if node.how == "flaky" and first:
            raise ConnectionError(site)
        return present.world.fresh(site)


async def _act(site, **fields):
    with attempt(site, "effect", "shop", **fields) as (node, first):
        await asyncio.sleep(node.seconds)
        receipt = present.world.act(node, becalm.idempotency_key(), first, honour_key="idempotent_s" in fields)
        await asyncio.sleep(1 if first and "cuttable" in fields else node.seconds)
        return receipt


async def look_up(key, site):
    world = present.world
    receipt = world.receipts.get(key)
    world.observe("looked_up", site=site, found=receipt is not None)
    await asyncio.sleep(0.002)
    if receipt is None:
        raise becalm.errors.NotHappened
    return receipt


@becalm.step(**MODEL)
async def think(site, state):
    return await _think(site)


@becalm.step(**MODEL)
def think_in_thread(site, state):
    _, around = present.world.sites[site]
    lingers = any(outer.kind in (*MAY_SKIP, "outer_step", "outer_effect") for outer in around)
    with attempt(site, "step", "model", lingers=lingers) as (node, _):
        present.scheduler.sleep(node.seconds)
        return present.world.fresh(site)


@becalm.step(**MODEL)
async def added(site, state):
    return await _think(site)


@becalm.step(**MODEL, timeout=TIMEOUT_S)
async def timed_step(site, state):
    return await _think(site, cuttable=True)


@becalm.step(**MODEL, review=becalm.Review(editable="cents", timeout="30m"))
async def reviewed_step(site, state, cents: int):
    return await _think(site, reviewed={"site": site, "state": state, "cents": cents})


@becalm.effect(**SHOP)
async def plain(site, state):
    return await _act(site)


@becalm.effect(**SHOP, idempotent_for="1000d")
async def idempotent(site, state):
    return await _act(site, idempotent_s=1000 * 86_400)


def conclusive(fn):
    """Declared as a `Database` declares its effects."""
    spec = effect_spec(fn, SHOP | {"idempotent_for": "1000d", "not_happened": Exception})
    return recorded(replace(spec, conclusive=True))


@conclusive
async def transactional(site, state):
    """The receipts stand for the table of results. An error is final only if there is no result, and can be none."""
    world, key = present.world, becalm.idempotency_key()
    try:
        return await _act(site, idempotent_s=1000 * 86_400)
    except ConnectionError as error:
        world.counts["fault: transaction unsettled"] += 1
        raise Unsettled(site) from error
    except becalm.errors.SlowDown:
        if key in world.receipts:
            return world.receipts[key]
        raise


@becalm.effect(**SHOP, reconcile=look_up)
async def looked_up(site, state):
    return await _act(site)


@becalm.effect(**SHOP, reconcile=look_up)
def thread(site, state):
    with attempt(site, "effect", "shop") as (node, first):
        present.scheduler.sleep(node.seconds)
        return present.world.act(node, becalm.idempotency_key(), first, honour_key=False)


@becalm.effect(**SHOP, reconcile=look_up, timeout=TIMEOUT_S)
async def timed_effect(site, state):
    return await _act(site, cuttable=True)


@becalm.effect(**SHOP, idempotent_for=KEY_S)
async def timed_key(site, state):
    return await _act(site, idempotent_s=KEY_S)


@becalm.effect(**SHOP, review=becalm.Review(editable="cents"))
async def reviewed_effect(site, state, cents: int):
    return await _act(site, reviewed={"site": site, "state": state, "cents": cents})


@becalm.effect(**SHOP, review=becalm.Review(editable="cents", quorum=2), reconcile=look_up)
async def reviewed_quorum(site, state, cents: int):
    return await _act(site, reviewed={"site": site, "state": state, "cents": cents})


@becalm.step(retry=TWICE)
async def outer_step(site, state):
    with attempt(site, "step", outer=True, lingers=True, cuttable=True) as (node, first):
        await Code(top=False).sequence(node)
        if node.how == "flaky" and first:
            raise ConnectionError(site)
        return present.world.fresh(site)


@becalm.effect(idempotent_for="1000d")
async def outer_effect(site, state):
    with attempt(site, "effect", outer=True, idempotent_s=1000 * 86_400) as (node, _):
        await Code(top=False).sequence(node)
        return present.world.fresh(site)


STEPS = {"thread": think_in_thread}
EFFECTS = {each.__name__: each for each in (plain, idempotent, transactional, looked_up, thread)}
TIMED = {"step": timed_step, "effect": timed_effect, "key": timed_key}
REVIEWED = {"step": reviewed_step, "effect": reviewed_effect, "quorum": reviewed_quorum}


@becalm.agent
async def simulated(site, cycle=0):
    """A run's id is the site of its program, and its family is the letter that its sites begin with."""
    return await program(Code(top=True), site, cycle)


async def program(code, site, cycle):
    world = present.world
    node, _ = world.sites[site]
    execution = world.fresh("execution")
    _execution.set({"run": site, "family": site[0], "execution": execution, "process": world.scheduler.process.name})
    world.observe("executing", **_execution.get(), cycle=cycle, release=world.scheduler.process.release)
    if "workspace" in world.plan.features:
        world.observe("seeding", **_execution.get())
        _folder.set(await code.workspace())
    if "lock" in world.plan.features and node in world.plan.programs:  # A child would wait for its parent.
        await code.do_locked(site, node.parts[cycle])
    else:
        await code.do(node.parts[cycle])
    if "last_replay" in world.plan.features:
        await code.receive_last(f"end-{cycle}")
    if cycle + 1 < len(node.parts):
        becalm.continue_as_new(site, cycle + 1)
    return f"{site} is done"


class Code(Constructs):
    def call(self, fn, node, *args):
        if self.top:
            present.world.observe("asked", execution=_execution.get()["execution"], site=node.site, args=list(args))
        return fn(node.site, *args)

    async def take(self, node, call, expected=()):
        try:
            value, failed = str(await call), False
        except (Declined, Failure, becalm.Rejected, *expected) as error:
            value, failed = str(error), True
        world, execution = present.world, _execution.get()
        # What upstreams give is unique, and so can be searched for.
        stored = {"durable": present.database.journals_hold(value)} if "#" in value else {}
        stored["emitted"] = self.top
        world.observe("saw", **execution, site=node.site, value=value, failed=failed, inner=not self.top, **stored)
        if self.top:
            becalm.emit(node.site)
        self.shared.append(value)

    async def do_locked(self, run, node):
        async with locked("shared") as turn:
            await self.do_in_turn(run, turn, node)

    async def do_in_turn(self, run, turn, node):
        present.world.observe("locked", run=run, turn=turn)
        try:
            await self.do(node)
        except Exception:  # A run that parks is cancelled, and keeps the lock.
            present.world.observe("unlocking", turn=turn)
            raise
        present.world.observe("unlocking", turn=turn)

    def workspace(self):
        return becalm.workspace()

    def receive_last(self, topic):
        return becalm.receive(topic)

    def act(self, node, terms):
        return self.call(EFFECTS[node.how], node, terms)

    async def step(self, node):
        state = self.state + (present.scheduler.process.release == REWORDED and node.how != "thread")
        await self.take(node, self.call(STEPS.get(node.how, think), node, state))

    async def timeout(self, node):
        async with becalm.stoppable() if self.top else nullcontext():
            await super().timeout(node)

    async def patch(self, node):
        if present.scheduler.process.release == PATCHED and becalm.patched(node.site):
            await self.call(added, node, 0)

    async def fragile(self, node):
        await think(node.site, self.state)

    async def timed(self, node):
        if node.how == "message":
            await self.take(node, becalm.receive(node.site, timeout=TIMEOUT_S), expected=[TimeoutError])
        else:
            await self.take(node, self.call(TIMED[node.how], node, self.terms), expected=[TimeoutError])

    async def reviewed(self, node):
        await self.take(node, self.call(REVIEWED[node.how], node, self.terms, PRICE))

    async def ask(self, node):
        await self.take(node, becalm.ask(node.site))

    async def outer_step(self, node):
        await self.take(node, self.call(outer_step, node, self.state))

    async def outer_effect(self, node):
        await self.take(node, self.call(outer_effect, node, self.terms))

    async def spawn(self, node):
        child = await becalm.spawn(simulated, node.site, id=node.site)
        await self.take(node, child.result())
