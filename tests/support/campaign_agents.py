"""The campaign's agents. Every call writes to the world's log `activity` as it begins and as it ends."""

import asyncio
import random

import becalm
from support.world import did, lines

KINDS = ("plain", "idempotent", "reconciled")


@becalm.step
async def think(run: str, turn: int, pace_s: float) -> bool:
    did("activity", f"begin {run}")
    await asyncio.sleep(random.uniform(0, pace_s))
    did("activity", f"end {run}")
    return not lines("closing")


async def pay(run: str, turn: int, pace_s: float) -> None:
    did("activity", f"begin {run}")
    await asyncio.sleep(random.uniform(0, pace_s / 2))
    did(f"payments-{run}", f"{turn} {becalm.idempotency_key()}")
    await asyncio.sleep(random.uniform(0, pace_s / 2))
    did("activity", f"end {run}")


async def look_up(key: str, run: str, turn: int, pace_s: float) -> None:
    did("activity", f"look {run}")
    if f"{turn} {key}" not in lines(f"payments-{run}"):
        raise becalm.errors.NotHappened


PAY = {
    "plain": becalm.effect(name="plain")(pay),
    "idempotent": becalm.effect(name="idempotent", idempotent_for="1h")(pay),
    "reconciled": becalm.effect(name="reconciled", reconcile=look_up)(pay),
}


@becalm.agent
async def payer(run: str, kind: str, pace_s: float) -> int:
    turn = 0
    while await think(run, turn, pace_s):
        await PAY[kind](run, turn, pace_s)
        turn += 1
    return turn
