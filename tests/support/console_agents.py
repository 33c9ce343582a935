"""Agents that get into each state which the console must explain."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

import becalm
from support import review_agents
from support.world import block_at, did, lines, wait_at

CITIES = [f"City {letter}" for letter in "ABCDEFGHIJKLMN"]


def in_dimes(cents: int) -> int:
    if cents % 10:
        raise ValueError("must be a multiple of ten")
    return cents


def _charging(name, **policy):
    @becalm.effect(
        name=name,
        review=becalm.Review(summary=lambda cents: f"Charge ${cents / 100:.2f}", editable=["cents"], **policy),
    )
    async def charge(customer: str, cents: Annotated[int, AfterValidator(in_dimes)]) -> None:
        did("charged", cents)

    return charge


charge, charge_by_two = _charging("charge"), _charging("charge_by_two", quorum=2)


@becalm.agent
async def biller(quorum: int = 1, notes: int = 0) -> None:
    becalm.state().update({f"note {n}": "Something that the agent learnt." for n in range(notes)})
    await (charge if quorum == 1 else charge_by_two)("cus_17", 9000)


class Receipt(BaseModel):
    number: Annotated[int, AfterValidator(in_dimes)]


@becalm.effect
async def collect(cents: int) -> Receipt:
    did("collected", cents)
    if len(lines("collected")) == 1:
        raise ConnectionError("The line went dead.")
    return Receipt(number=10)


@becalm.agent
async def collector() -> int:
    return (await collect(9000)).number


class Line(BaseModel):
    item: str
    count: int = Field(ge=1)


class Order(BaseModel):
    name: str = Field(description="As on the parcel.", max_length=20)
    price: Decimal = Field(le=100)
    city: Literal[tuple(CITIES)]
    tags: list[str]
    lines: list[Line]
    note: str | None
    parcels: int = 3


@becalm.agent
async def orderer() -> dict:
    return (await becalm.ask("What is the order?", Order)).model_dump()


@becalm.step(reserve_usd="0.0149")
async def ponder(turn: int) -> None:
    becalm.spend(usd="0.0149", tokens=100)
    did("pondered", turn)


@becalm.agent
async def spender(turns: int = 2) -> None:
    for turn in range(turns):
        await ponder(turn)


@becalm.effect
async def ship(door: str) -> None:
    await wait_at(door)


@becalm.agent
async def shipper(door: str = "dock") -> None:
    await ship(door)


@becalm.step(uses="bank")
async def ask_the_bank() -> None:
    await wait_at("bank")


@becalm.agent
async def banker() -> None:
    await ask_the_bank()
    await review_agents.think(2)


@becalm.step
async def crunch() -> None:
    block_at("crunch")


@becalm.agent
async def cruncher() -> None:
    await crunch()


@becalm.step
async def draft(folder: Path) -> None:
    (folder / "notes.txt").write_text("one\ntwo\n")


@becalm.agent
async def drafter() -> None:
    await draft(await becalm.workspace())
    await charge("cus_18", 4000)


AGENTS = [biller, collector, orderer, spender, shipper, banker, cruncher, drafter, *review_agents.AGENTS]
