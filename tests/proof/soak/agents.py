"""The soak's agent. It and its calls tell the world of everything that they do."""

import asyncio
import os
import random
import secrets
import signal
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from functools import cache

import becalm
from proof.soak import world

MOMENTS = ("around the intent", "after the intent", "after the effect", "around the record", "after the record")
USD = 2
IDEMPOTENT_S = 3600
COMMIT_S = 0.003


class Declined(Exception):
    pass


@dataclass
class Job:
    """What calls need besides their arguments. It is an ignored parameter."""

    run: str
    execution: str
    labels: dict[str, str]
    pace_s: float
    world_size: int


@cache
def this_process():
    return world.name_of(os.getpid())


@cache
def aim_file(process, moment):
    return world.folder() / f"aim {process} {moment}"


def reach(moment):
    """If a fault is aimed at this moment, freeze, and so wait to be killed or woken."""
    with suppress(FileNotFoundError):
        aim_file(this_process(), moment).unlink()
        signal.raise_signal(signal.SIGSTOP)


@contextmanager
def attempt(job, site, kind, **fields):
    id, how = secrets.token_hex(8), "cancelled"
    about = {"run": job.run, "execution": job.execution, "process": this_process(), **job.labels, **fields}
    world.note("began", site=site, attempt=id, kind=kind, cost={"usd": USD, "calls": 1}, **about)
    becalm.spend(usd=USD)
    try:
        yield
        how = "returned"
    except Exception as error:
        how = "declined" if isinstance(error, Declined) else "raised"
        raise
    finally:
        world.note("ended", attempt=id, how=how)


def sometimes(error):
    if random.random() < 0.01:
        raise error


@becalm.step(ignore=["job"], reserve_usd=USD, uses="model", retry=becalm.Retry(backoff="10ms"))
async def think(job, site, prompt):
    with attempt(job, site, "step", uses="model"):
        await asyncio.sleep(random.uniform(0, job.pace_s))
        sometimes(ConnectionError)
        return secrets.token_hex(4)


async def charge(job, site, *, idempotent_s=None, **fields):
    key = becalm.idempotency_key()
    receipt = key if idempotent_s else secrets.token_hex(8)
    reach("after the intent")
    with attempt(job, site, "effect", uses="shop", key=key, idempotent_s=idempotent_s, **fields):
        await asyncio.sleep(random.uniform(0, job.pace_s / 2))
        sometimes(Declined)
        sometimes(ConnectionError)
        world.note("happened", site=site, key=key, receipt=receipt)
        reach("after the effect")
        await asyncio.sleep(random.uniform(0, job.pace_s / 2))
        sometimes(ConnectionError)
    soon_reach("around the record")
    return receipt


def soon_reach(moment):
    """Reach it at some point of the commit that is about to begin."""
    if aim_file(this_process(), moment).exists():
        # In a context of its own, or the timer would be the run's and go into its journal.
        asyncio.get_running_loop().call_later(random.uniform(0, COMMIT_S), reach, moment, context=Context())


def look_up(key, job, site):
    receipt = world.receipt_for(key, job.world_size)
    world.note("looked_up", site=site, found=receipt is not None)
    if receipt is None:
        raise becalm.errors.NotHappened
    return receipt


EFFECT = {"ignore": ["job"], "reserve_usd": USD, "uses": "shop", "not_happened": Declined}


@becalm.effect(**EFFECT)
async def plain(job, site, cents):
    return await charge(job, site)


@becalm.effect(**EFFECT, idempotent_for=IDEMPOTENT_S)
async def idempotent(job, site, cents):
    return await charge(job, site, idempotent_s=IDEMPOTENT_S)


@becalm.effect(**EFFECT, reconcile=look_up)
async def reconciled(job, site, cents):
    return await charge(job, site)


@becalm.effect(**EFFECT, review=becalm.Review(editable=["cents"]))
async def reviewed(job, site, cents):
    return await charge(job, site, reviewed={"site": site, "cents": cents})


@becalm.effect(**EFFECT, reconcile=look_up)
def threaded(job, site, cents):
    return asyncio.run(charge(job, site))


WEIGHTS = {think: 40, idempotent: 25, reconciled: 15, plain: 12, threaded: 7, reviewed: 1}


async def make(job, call, site, argument):
    world.note("asked", execution=job.execution, site=site, args=argument)
    if call is not think and not becalm.replaying():
        soon_reach("around the intent")
    try:
        outcome = {"value": await call(job, site, argument)}
    except (Declined, ConnectionError, becalm.Rejected) as error:
        outcome = {"value": type(error).__name__, "failed": True}
    world.note("saw", run=job.run, execution=job.execution, site=site, **outcome)
    if call is not think and not becalm.replaying():
        reach("after the record")


def plan(run):
    """A run's turns, each a list of (call, site) to make at once."""
    dice = random.Random(run)
    turns = [dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=dice.choice((1, 1, 2, 3))) for _ in range(6)]
    return [[(call, f"{run}/{turn}.{n}") for n, call in enumerate(calls)] for turn, calls in enumerate(turns)]


def shopper_of(release):
    """Each release refuses the runs of team 0 that the other began, and goes on with all the rest."""

    @becalm.agent(version=release)
    async def shopper(run: str, labels: dict[str, str], pace_s: float, world_size: int) -> None:
        job = Job(run, secrets.token_hex(8), labels, pace_s, world_size)
        world.note("executing", run=run, execution=job.execution)
        await make(job, think, f"{run}/first", release if labels["team"] == "0" else "")
        for turn in plan(run):
            await asyncio.gather(*(make(job, call, site, 100) for call, site in turn))

    return shopper
