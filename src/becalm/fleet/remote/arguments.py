"""A call's arguments: as the client sends them, and as the server takes them."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

from becalm.fleet.actions import Action
from becalm.fleet.remote import wire
from becalm.fleet.runs import starting
from becalm.fleet.runs.starting import NOTHING, Described
from becalm.journal.codec import Encoded, Tree
from becalm.model.errors import BadInput
from becalm.model.names import brief
from becalm.model.numbers import Number
from becalm.runtime.state.agents import Agent, encode_value, input_schema

_JSON = (type(None), bool, int, float, str, Number)


def pack(action: Action[..., Any], given: inspect.BoundArguments) -> dict[str, Tree]:
    """A parameter of the type `object` takes a user's value, and that keeps its exact type."""
    named, agent = given.arguments, given.arguments.get("agent")
    fn = agent.fn if isinstance(agent, Agent) else None
    if isinstance(agent, Agent) and "labels" in given.signature.parameters:
        _check_input(agent, given)
        named["agent"] = Described(agent.name, input_schema(agent), agent.labels)
    for name, parameter in given.signature.parameters.items():
        if name in named and parameter.annotation is object:
            where = f"the {'input' if name == 'args' else name}"
            if name == "args":
                named[name] = tuple(_exact(each, where, fn) for each in named[name])
            else:
                named[name] = _exact(named[name], where, fn)
    parts = {"args": list(given.args), "kwargs": given.kwargs}
    try:
        return {name: wire.pack(part, _classes(action), _plain) for name, part in parts.items()}
    except RecursionError:
        raise BadInput(f"An argument of {action.name} is nested too deep, or contains itself. Flatten it.") from None


def unpack(action: Action[..., Any], body: Any) -> inspect.BoundArguments:
    try:
        args, kwargs = (wire.unpack(body[part], _classes(action)) for part in ("args", "kwargs"))
        return action.signature.bind(*args, **kwargs)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise BadInput(
            f"The server cannot read this call of {action.name}: {brief(str(error))}. "
            "Use the same release of becalm on both sides."
        ) from None


def _classes(action: Action[..., Any]) -> wire.Classes:
    taken = (each.annotation for each in action.signature.parameters.values() if each.name != "progress")
    return wire.classes_in(Described, *taken)


def _check_input(agent: Agent[..., Any], given: inspect.BoundArguments) -> None:
    """Only this side has the agent's annotations. With `time_as` the input is not whole until the server adds to it."""
    named = given.arguments
    if "input" in given.signature.parameters and named.get("time_as") is None:
        target = starting.Target(agent.name, input_schema(agent), agent.labels, agent)
        starting.read_input(target, named.get("args", ()), named.get("input", NOTHING))


def _exact(value: Any, where: str, fn: Any) -> object:
    """JSON stays as it is, so that the server can check it against the agent's schema."""

    def parts(each: Any) -> object:
        if type(each) is list:
            return list(map(parts, each))
        if type(each) is dict and all(type(key) is str for key in each):
            return {key: parts(item) for key, item in each.items()}
        return each if type(each) in _JSON else Encoded(encode_value(each, where, fn))

    encode_value(value, where, fn)  # It names the part that cannot be stored, and refuses a cycle.
    return parts(value)


def _plain(value: Any) -> object:
    """For an option that is given as another kind of text, mapping or sequence, such as an enum."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, Mapping):
        return dict(value)
    try:
        return os.fspath(value) if isinstance(value, os.PathLike) else to_jsonable_python(value)
    except ValueError:
        raise BadInput(f"{brief(value)} cannot be sent to a server. Give plain data.") from None
