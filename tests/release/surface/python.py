"""Names, parameters, defaults, results and errors."""

import dataclasses
import importlib
import inspect
import pkgutil
import typing

from release.surface import shapes

import becalm
import becalm.integrations
from becalm import pytest_plugin
from becalm.integrations import kit, mcp, psycopg
from becalm.testing import Harness

GIVEN_TO_USERS = (
    kit.Outcome,
    becalm.testing.AdapterCase,
    becalm.Child,
    becalm.sync.Child,
    mcp.Session,
    becalm.errors.NotVerified,
    becalm.testing.Unsafe,
)
"""becalm makes these, so how they are made is no promise. The same goes for results."""
RESULTS = (becalm.testing.Finding, becalm.testing.Report)


def lines():
    adapters = [each.name for each in pkgutil.iter_modules(becalm.integrations.__path__) if each.name[0] != "_"]
    for suffix in (
        "",
        ".sync",
        ".errors",
        ".testing",
        ".integrations",
        *(f".integrations.{name}" for name in adapters),
    ):
        module = importlib.import_module(f"becalm{suffix}")
        for name in module.__all__:
            yield from _member(f"{module.__name__}.{name}", getattr(module, name))
    yield from _members("becalm.integrations.mcp.wrap()", mcp.Session)
    yield from _members("becalm.integrations.psycopg.Database()", psycopg.Database("orders", ""))
    yield from _objects()
    yield from (f"pytest fixture {name}" for name in vars(pytest_plugin) if name.startswith("becalm_"))


def _objects():
    """What only an instance shows."""

    async def body():
        pass

    agent = becalm.agent(body)
    made = {
        "becalm.agent()": agent,
        "becalm.step()": becalm.step(body),
        "becalm.effect()": becalm.effect(body),
        "becalm.Child": becalm.Child("id"),
        "becalm.Fleet": becalm.Fleet("unused.db"),
        "becalm.Worker": becalm.Worker(agent, url="unused.db"),
        "becalm.errors.Rejected": becalm.Rejected("no"),
        "becalm.errors.NotVerified": becalm.errors.NotVerified("no"),
        "becalm.integrations.kit.Recorder": kit.Recorder(),
        "becalm.integrations.kit.PerRun": kit.PerRun(None, None),
        "becalm.testing.Unsafe": becalm.testing.Unsafe("agent", []),
    }
    with Harness() as harness:
        for name, each in (made | {"becalm.testing.Harness": harness}).items():
            yield from _members(name, each)


def _member(name, value):
    yield name
    if value in RESULTS:
        yield from shapes.fields(value)
    elif inspect.isclass(value):
        yield from _class(name, value)
    elif callable(value):
        yield from _parameters(name, value)
        yield from [f"{name}.aio"] if hasattr(value, "aio") else []
        yield from [f"{name} is awaited"] if inspect.iscoroutinefunction(value) else []


def _class(name, cls):
    if issubclass(cls, BaseException):
        yield from (f"{name} is a {base.__name__}" for base in cls.__bases__)
    if cls not in GIVEN_TO_USERS and inspect.isfunction(cls.__init__):
        yield from _parameters(name, cls.__init__)
    yield from (f"{name}.{field.name}" for field in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()))


def _members(name, holder):
    for attribute in set(dir(holder)) - set(dir(BaseException)):
        if not attribute.startswith("_"):
            value = getattr(holder, attribute)
            is_method = callable(value) and attribute != "fn"
            yield from _member(f"{name}.{attribute}", value) if is_method else [f"{name}.{attribute}"]
    yield from (f"{name} takes {how}" for how, hook in _STATEMENTS.items() if hasattr(holder, hook))


_STATEMENTS = {"with": "__enter__", "async with": "__aenter__"}


def _parameters(name, fn):
    signature = inspect.signature(fn)
    for place, each in enumerate(each for each in signature.parameters.values() if each.name != "self"):
        if typing.get_origin(each.annotation) is typing.Unpack:
            (options,) = typing.get_args(each.annotation)
            yield from (f"{name}({option}) by name" for option in options.__annotations__)
        elif each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}({'*' if each.kind == each.VAR_POSITIONAL else '**'})"
        else:
            how = "by name" if each.kind == each.KEYWORD_ONLY else f"at {place}"
            given = ", required" if each.default is each.empty else f" = {shapes.default(each.default)}"
            yield f"{name}({each.name}) {how}{given}"
    if results := list(shapes.fields(signature.return_annotation)):
        yield f"{name} -> {shapes.spelt(signature.return_annotation)}"
        yield from results
