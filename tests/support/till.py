"""Agents for the tests of outages. Everything that they do leaves a line in the world."""

import becalm
from support.world import did, wait_at


@becalm.step
async def price(order: str, door: str | None) -> int:
    did("priced", order)
    if door:
        await wait_at(door)
    did("priced-in-full", order)
    return 7


@becalm.effect
async def charge(order: str, cents: int) -> str:
    did("charged", order)
    return f"{order}:{cents}"


@becalm.agent
async def buyer(order: str, door: str | None = None) -> str:
    return await charge(order, await price(order, door))


@becalm.agent
async def patient(order: str) -> str:
    cents = await price(order, None)
    await becalm.receive("go")
    return await charge(order, cents)


def served_once(world, *orders):
    return sorted(world.lines("priced")) == sorted(world.lines("charged")) == sorted(orders)
