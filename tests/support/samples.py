"""One value of every kind that the codec stores."""

import collections
import dataclasses
import datetime as dt
import enum
import functools
import ipaddress
import pathlib
import uuid
import zoneinfo
from decimal import Decimal
from fractions import Fraction
from typing import Generic, NamedTuple, TypeVar

import pydantic

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    OPAQUE = object()


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: int = 0


class Sku(str):
    pass


class Cents(int):
    pass


class Ratio(float):
    pass


@dataclasses.dataclass(frozen=True, slots=True)
class Offer:
    cents: int


@dataclasses.dataclass
class Basket(Generic[T]):
    offers: list[T]
    total: int = dataclasses.field(init=False)
    later: int = dataclasses.field(init=False, repr=False, compare=False)

    def __post_init__(self):
        self.total = len(self.offers)
        self.note = "not a field"

    @functools.cached_property
    def client(self):
        return object()


@pydantic.dataclasses.dataclass
class Checked:
    count: int = 1


class Item(pydantic.BaseModel):
    name: str = pydantic.Field(alias="Name")
    price: Decimal = Decimal(0)

    @pydantic.field_validator("name")
    @classmethod
    def shout(cls, name):
        return name + "!"

    @functools.cached_property
    def client(self):
        return object()


class OpenItem(Item, extra="allow"):
    _seen: list[int] = pydantic.PrivateAttr(default_factory=lambda: [1])


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Names(pydantic.RootModel[list[str]]):
    pass


class Link(pydantic.BaseModel):
    url: pydantic.HttpUrl
    database: pydantic.PostgresDsn
    at: dt.datetime


def cached(value):
    assert value.client
    return value


def samples():
    paris = zoneinfo.ZoneInfo("Europe/Paris")
    return [
        *(None, True, 1, 1.0, -0.0, float("nan"), float("-inf"), 2**70, complex(1, float("inf"))),
        *("", "\ud83d\ude00 \U0001f600 \x00", b"\xff", bytearray(b"a"), Decimal("1.50"), Fraction(1, 3)),
        *((), (1, [2]), {"b", "a", 1, (2,)}, frozenset({Colour.RED}), range(1, 9, 2), Point(1, 2)),
        *({"b": 1, "a": 2}, {"$": "tuple", "$part": 1, "": 0}, {2: "a", "2": "b", Offer(1): None}),
        *(collections.OrderedDict(b=1, a=2), collections.defaultdict(list, a=[1])),
        *(collections.Counter("abb"), collections.deque([1], 3)),
        *(dt.date(2030, 1, 2), dt.time(1, 2, fold=1), dt.time(1, tzinfo=paris), dt.timedelta(-1, 2, 3)),
        *(dt.datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=paris), dt.datetime(2030, 1, 1, tzinfo=dt.UTC)),
        dt.datetime(2030, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=2), "Home")),
        *(uuid.UUID(int=5), pathlib.Path("/a"), pathlib.PurePosixPath("a"), pathlib.PureWindowsPath("C:/a")),
        *(ipaddress.ip_address("::1"), ipaddress.ip_network("10.0.0.0/8"), ipaddress.ip_interface("::1/8")),
        *(Colour.RED, Colour.OPAQUE, Access.READ | Access.WRITE, Access(0), Sku("a"), Cents(5), Ratio(0.5)),
        *(Offer(5), cached(Basket[Offer]([Offer(1)])), Checked(2), cached(Item(Name="lamp"))),
        *(OpenItem(Name="lamp", **{"$ref": (1,)}), Names(["a"]), pydantic.RootModel[int](1)),
        *(Page[Item](items=[OpenItem(Name="a")]), Page[list[int] | None](items=[None])),
        Link(url="https://example.com", database="postgres://a,b/c", at="2030-01-01T00:00:00+02:00"),
        [ValueError("gathered"), 1],
    ]
