"""Everything that users' programs can depend on. A line may be added to surface.txt, and never changed or removed."""

import dataclasses
import importlib
import inspect
import os
import pkgutil
import typing
from pathlib import Path

import typer.main

import becalm
import becalm.integrations
from becalm.cli.app import build
from becalm.fleet.operator import action
from becalm.runtime.decorators import EffectOptions, StepOptions

PINNED = Path(__file__).with_name("surface.txt")


def parameters(name, fn):
    """One line for each, so that a new optional parameter only adds a line."""
    yield name
    try:
        found = [each for each in inspect.signature(fn).parameters.values() if each.name != "self"]
    except (TypeError, ValueError):
        return
    for place, each in enumerate(found):
        where = f"at {place}" if each.kind <= each.POSITIONAL_OR_KEYWORD else each.kind.name.lower()
        required = each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        yield f"{name}({each.name}) {where}{', required' if required else ''}"


def fields(name, annotation):
    """What an action returns, which is also what --json and the API print."""
    if dataclasses.is_dataclass(annotation):
        for field, inner in typing.get_type_hints(annotation).items():
            yield f"{name}.{field}"
            yield from fields(f"{name}.{field}", inner)
    for inner in typing.get_args(annotation):
        yield from fields(name, inner)


def member(name, value):
    if isinstance(value, action):
        yield from parameters(name, value.fn)
        yield from fields(f"{name} ->", typing.get_type_hints(value.fn)["return"])
        return
    yield from parameters(name, value) if callable(value) else [name]
    if inspect.isclass(value):
        for attribute, inner in vars(value).items():
            if not attribute.startswith("_"):
                yield from member(f"{name}.{attribute}", inner)


def python_names():
    adapters = [each.name for each in pkgutil.iter_modules(becalm.integrations.__path__) if each.name[0] != "_"]
    for suffix in ("", ".errors", ".testing", ".integrations", *(f".integrations.{name}" for name in adapters)):
        module = importlib.import_module(f"becalm{suffix}")
        for name in getattr(module, "__all__", ["wrap"]):
            yield from member(f"{module.__name__}.{name}", getattr(module, name))
    for name, options in (("step", StepOptions), ("effect", EffectOptions)):
        yield from (f"becalm.{name}({option}) keyword_only" for option in options.__annotations__)


def commands(name, command):
    yield name
    yield from (f"{name} {flag}" for each in command.params for flag in (*each.opts, *each.secondary_opts))
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def routes(tmp_path):
    from fastapi.testclient import TestClient

    fleet = becalm.Fleet(tmp_path / "fleet.db")
    fleet.init()
    headers = {"authorization": f"Bearer {fleet.create_token('tester', role='viewer').token}"}
    client = TestClient(becalm.web_app(tmp_path / "fleet.db"), base_url="http://127.0.0.1", headers=headers)
    for path, methods in client.get("/api/v1/openapi.json").json()["paths"].items():
        yield from (f"{method.upper()} {path}" for method in methods)


def test_the_public_surface_is_the_pinned_one(tmp_path):
    found = sorted({*python_names(), *commands("$ becalm", typer.main.get_command(build())), *routes(tmp_path)})
    pinned = PINNED.read_text().splitlines()
    if os.environ.get("PIN_SURFACE"):
        PINNED.write_text("".join(f"{line}\n" for line in sorted({*pinned, *found})))

    assert sorted(set(pinned) - set(found)) == [], "Users' programs depend on these."
    assert sorted(set(found) - set(pinned)) == [], "If these are meant to be public for good, run with PIN_SURFACE=1."
