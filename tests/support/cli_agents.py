"""Agents for the tests of the commands."""

import asyncio
import threading

import becalm
from support.world import block_at, did, die_once, lines, wait_at


@becalm.step
async def price(item: str) -> int:
    did("priced", item)
    becalm.spend(usd="0.0000001", tokens=3)
    return len(item)


@becalm.effect(uses="bank")
async def pay(item: str, cents: int) -> str:
    if item == "slow":
        await wait_at("till")
    did("paid", item)
    if item == "fatal":
        die_once("till")
    return f"receipt-{item}"


@becalm.agent
async def buyer(items: list[str]) -> list[str]:
    receipts = []
    for position, item in enumerate(items):
        becalm.state()["position"] = position
        cents = await price(item)
        receipts.append(await pay(item, cents))
    return receipts


@becalm.step
async def errand(item: str) -> str:
    did("errands", item)
    return await pay(item, 1)


async def fetch(item: str) -> str:
    shouted = item.upper()
    return await errand(shouted.lower())


@becalm.agent
async def sender(items: list[str]) -> list[str]:
    wanted = len(items)
    return (await asyncio.gather(*map(fetch, items)))[:wanted]


@becalm.step
async def reach(text: str) -> str:
    if not lines("mended"):
        raise ConnectionError(text)
    return text


@becalm.agent
async def fragile(text: str = "it is down") -> str:
    cents = await price("first")
    return f"{cents} {await reach(text)}"


@becalm.agent
async def listener(note: str = "") -> object:
    print("listening")
    becalm.state()["note"] = note
    becalm.save_artifact("note", note)
    becalm.save_artifact("image", b"\xff\x00\x1b")
    try:
        return await becalm.receive("inbox")
    except asyncio.CancelledError:
        await pay("refund", 0)
        raise


@becalm.step
def stall_in_a_thread() -> None:
    block_at("stall")


@becalm.step
async def stall_the_loop() -> None:
    block_at("stall")


@becalm.step
async def leave_a_thread() -> None:
    threading.Thread(target=block_at, args=("never",), daemon=False).start()


@becalm.agent
async def awkward(how: str) -> None:
    await {"thread": stall_in_a_thread, "loop": stall_the_loop, "stray": leave_a_thread}[how]()


@becalm.agent
async def napper() -> int:
    await price("before")
    await asyncio.sleep(3600)
    return await price("after")
