"""Agents that need people, for the tests of reviews and of the console."""

import asyncio
from dataclasses import dataclass
from typing import Literal

import becalm
from support.world import did, lines, wait_at

HOSTILE = '<script>alert(1)</script>"><img src=x onerror=alert(1)>\u202egnp.exe\u200b\x1b[2J{{7*7}}'


@dataclass
class Delivery:
    speed: Literal["slow", "fast"]
    parcels: int
    note: str = ""


@becalm.effect(review=becalm.Review(summary=lambda cents: f"Pay {cents} cents", editable=["cents", "memo"]))
async def pay(to: str, cents: int, memo: str = "thanks") -> str:
    did("paid", f"{to} {cents!r} {memo!r}")
    return f"paid {cents}"


@becalm.effect(review=becalm.Review(by="finance", quorum=2, editable=["cents"]))
async def wire(to: str, cents: int) -> None:
    did("paid", f"{to} {cents!r}")


@becalm.effect(review=becalm.Review(timeout="1h"))
async def publish(items: list[str]) -> None:
    did("published", ",".join(items))


@becalm.effect(review=becalm.Review(when=lambda amount: amount > 5))
async def misruled(cents: int) -> None:
    did("paid", cents)


@becalm.effect
async def mail(text: str) -> str:
    did("mailed", text)
    if text == "unsure" and not lines("mended"):
        raise ConnectionError("The line went dead.")
    return "sent"


@becalm.step
async def fragile() -> None:
    if not lines("mended"):
        raise ValueError("Not yet.")


@becalm.step
async def think(turn: int) -> None:
    await wait_at(f"turn-{turn}")
    becalm.spend(usd="0.01", tokens=10)
    did("thought", turn)


@becalm.agent
async def payer(to: str = "ada", cents: int = 500, memo: str = "thanks") -> str:
    becalm.state().update(stage="paying", to=to)
    await becalm.save_artifact("draft.html", memo)
    return await pay(to, cents, memo)


@becalm.agent
async def pair() -> list[object]:
    outcomes = await asyncio.gather(pay("ada", 1), pay("bob", 2), return_exceptions=True)
    return [each.reason if isinstance(each, becalm.Rejected) else each for each in outcomes]


@becalm.agent
async def siblings() -> None:
    await asyncio.gather(mail("hello"), pay("ada", 1))


@becalm.agent
async def wirer() -> None:
    await wire("ada", 500)


@becalm.agent
async def publisher() -> str:
    items = ["shown"]
    publishing = asyncio.create_task(publish(items))
    await asyncio.sleep(0)
    items.append("slipped in")
    try:
        await publishing
    except becalm.Rejected as rejected:
        return rejected.reason
    return "published"


@becalm.agent
async def misruler() -> None:
    await misruled(1)


@becalm.agent
async def stubborn() -> None:
    try:
        await pay("ada", 1)
    except becalm.Rejected as rejected:
        did("heard", f"{rejected.by}: {rejected.reason}")
    await becalm.receive("go")


@becalm.agent
async def stumbler() -> None:
    await pay("ada", 1)
    await fragile()


@becalm.agent
async def endless(cycles: int) -> None:
    await pay("ada", 1)
    if cycles > 1:
        await becalm.continue_as_new(cycles - 1)


@becalm.agent
async def asker() -> str:
    return repr((await becalm.ask("Go on?", bool), await becalm.ask("How should it ship?", Delivery)))


@becalm.agent
async def doubter() -> str:
    return await mail("unsure")


@becalm.agent
async def thinker() -> None:
    await think(1)
    await think(2)


AGENTS = [
    payer, pair, siblings, wirer, publisher, misruler, stubborn, stumbler, endless, asker, doubter, thinker
]  # fmt: skip
