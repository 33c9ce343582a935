"""The standard library's types, each stored as a tag and a simpler value."""

import base64
import collections
import datetime
import decimal
import fractions
import ipaddress
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any, NamedTuple

from becalm.model.numbers import Number


class Leaf(NamedTuple):
    """How one type is stored, and restored."""

    tag: str
    cls: type
    simple: type
    """What `simplify` returns and `restore` takes."""
    simplify: Callable[[Any], object]
    restore: Callable[[Any], object]


class Placeholder:
    """Stands for an error's argument that could not be stored, and prints as that argument did."""

    def __init__(self, text: str, representation: str) -> None:
        self.text = text
        self.representation = representation

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.representation


def _as_text(tag: str, cls: type) -> Leaf:
    return Leaf(tag, cls, str, str, cls)


def _as_arguments(tag: str, cls: type, *names: str) -> Leaf:
    def restore(parts: list[object]) -> object:
        # With fewer, a constructor may do something else: Fraction("1e999999999") works out every digit.
        if len(parts) != len(names):
            raise ValueError(f"a {tag} has {len(names)} parts, not {len(parts)}")
        return cls(*parts)

    return Leaf(tag, cls, list, lambda value: [getattr(value, name) for name in names], restore)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


LEAVES = (
    Leaf("bytes", bytes, str, _base64, base64.b64decode),
    Leaf("bytearray", bytearray, str, _base64, lambda text: bytearray(base64.b64decode(text))),
    Leaf("date", datetime.date, str, datetime.date.isoformat, datetime.date.fromisoformat),
    Leaf(
        "timezone",
        datetime.timezone,
        list,
        lambda zone: list(zone.__getinitargs__()),
        lambda parts: datetime.timezone(*parts),
    ),
    Leaf("zoneinfo", zoneinfo.ZoneInfo, str, lambda zone: zone.key, zoneinfo.ZoneInfo),
    Leaf("counter", collections.Counter, dict, dict, collections.Counter),
    Leaf(
        "ordereddict",
        collections.OrderedDict,
        list,
        lambda mapping: [list(pair) for pair in mapping.items()],
        collections.OrderedDict,
    ),
    _as_arguments("complex", complex, "real", "imag"),
    _as_arguments("fraction", fractions.Fraction, "numerator", "denominator"),
    _as_arguments("range", range, "start", "stop", "step"),
    _as_arguments("timedelta", datetime.timedelta, "days", "seconds", "microseconds"),
    _as_arguments("placeholder", Placeholder, "text", "representation"),
    _as_text("decimal", decimal.Decimal),
    _as_text("number", Number),
    _as_text("uuid", uuid.UUID),
    _as_text("path", pathlib.PosixPath),
    _as_text("pureposixpath", pathlib.PurePosixPath),
    _as_text("purewindowspath", pathlib.PureWindowsPath),
    _as_text("ipv4address", ipaddress.IPv4Address),
    _as_text("ipv6address", ipaddress.IPv6Address),
    _as_text("ipv4network", ipaddress.IPv4Network),
    _as_text("ipv6network", ipaddress.IPv6Network),
    _as_text("ipv4interface", ipaddress.IPv4Interface),
    _as_text("ipv6interface", ipaddress.IPv6Interface),
)
LEAF_BY_CLASS = {leaf.cls: leaf for leaf in LEAVES}
LEAF_BY_TAG = {leaf.tag: leaf for leaf in LEAVES}

FACTORIES = {cls.__name__: cls for cls in (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)}
