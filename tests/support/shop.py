"""A payment provider in the test's world, and the three ways to call it. Worker processes can import it."""

import asyncio

import becalm
from becalm.errors import NotHappened
from support.world import did, lines, wait_at


def charges():
    """The cents of every charge that the provider made."""
    return [int(line.split()[1]) for line in lines("charges")]


def keys():
    return [line.split()[0] for line in lines("charges")]


async def _pay(cents, door, *, honours_keys=False):
    key = becalm.idempotency_key()
    did("requests", key)
    if door == "before-charge":
        await wait_at(door)
    if not (honours_keys and key in keys()):
        did("charges", f"{key} {cents}")
    if door == "after-charge":
        await wait_at(door)
    return f"paid {cents}"


def find_charge(key, cents):
    did("look-ups", key)
    if key not in keys():
        raise NotHappened
    return f"paid {cents}"


@becalm.effect(name="charge")
async def plain(cents, door=None):
    return await _pay(cents, door)


@becalm.effect(name="charge", idempotent_for="1h")
async def idempotent(cents, door=None):
    return await _pay(cents, door, honours_keys=True)


@becalm.effect(name="charge", reconcile=find_charge)
async def reconciled(cents, door=None):
    return await _pay(cents, door)


WAYS = {"plain": plain, "idempotent": idempotent, "reconciled": reconciled}


@becalm.step
async def browse(page, door=None):
    did("pages", page)
    if door:
        await wait_at(door)
    return page


async def until(look):
    """For use inside a call."""
    while not look():
        await asyncio.sleep(0.005)


@becalm.agent
async def buyer(way: str, cents: int, door: str | None = None):
    receipt = await WAYS[way](cents, door)
    await browse("thanks")
    return receipt


@becalm.agent
async def browser(name: str, door: str | None = None):
    return [await browse(f"{name} 1", door), await browse(f"{name} 2")]
