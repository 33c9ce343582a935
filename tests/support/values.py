"""Agents that describe the values and errors that they are handed, live and in every replay."""

import collections
import dataclasses
import datetime as dt
import enum
import pathlib
import uuid
import zoneinfo
from decimal import Decimal

import pydantic

import becalm
from support.world import did


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass(frozen=True)
class Offer:
    cents: int


@dataclasses.dataclass(frozen=True)
class Bargain(Offer):
    until: dt.date


class Item(pydantic.BaseModel):
    price: Decimal


class Gift(Item):
    wrapped: tuple[Colour, ...]


class Basket(pydantic.BaseModel):
    items: list[Item]


class Declined(Exception):
    def __init__(self, code, *, retry_after):
        super().__init__(f"declined with {code}")
        self.code, self.retry_after = code, retry_after


GIFT = Gift(price=Decimal("1.50"), wrapped=(Colour.RED,))
SAMPLES = [
    *(None, True, 1, 1.0, -0.0, float("nan"), float("inf"), 2**53 + 1, -(2**200), 1j, Decimal("1.50")),
    *("", "\0 \ud83d \U0001f600 \\u0000", "long " * 2000, b"\xff\0", uuid.UUID(int=5), pathlib.Path("/a")),
    *((), (1, [2]), {"b", "a", "c", 1}, frozenset({Colour.RED}), collections.Counter("abb")),
    *({"b": 1, "a": 2}, {1: "a", "1": "b", (2,): None, Offer(1): Colour.RED}, {"$": "tuple", "$part": 0}),
    *(dt.date(2030, 1, 2), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3), dt.datetime(2030, 1, 2)),
    dt.datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris")),
    *(Colour.RED, Offer(5), Bargain(5, dt.date(2030, 1, 2)), GIFT, Basket(items=[GIFT])),
]


def describe(value):
    """The same in every process: a set's own order depends on the hash seed."""
    return ascii((type(value), sorted(map(ascii, value)) if isinstance(value, set) else value))


@becalm.step
async def sample(number):
    did("made", number)
    return SAMPLES[number]


@becalm.effect
def echo(value: Item | Offer) -> Item | Offer:
    """Annotated with base classes, which must change nothing."""
    return value


@becalm.agent
async def collector():
    values = [await echo(await sample(number)) for number in range(len(SAMPLES))]
    for value in values:
        did("seen", describe(value))
    await becalm.receive("go")
    return values


@becalm.step
async def decline():
    did("made", "error")
    raise Declined(402, retry_after=dt.timedelta(seconds=5)) from KeyError("card")


@becalm.agent
async def catcher():
    try:
        await decline()
    except Declined as error:
        did("seen", ascii((type(error), str(error), error.code, error.retry_after, error.__cause__)))
    await becalm.receive("go")
