"""Agents: their input, their result, and which of them this process defines."""

import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MethodType
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, Self, TypeVar, overload

from becalm.journal import codec
from becalm.journal.codec import Context, Tree
from becalm.journal.entries import Start
from becalm.model import inputs
from becalm.model.columns import read_row
from becalm.model.errors import BadInput, UsageError
from becalm.model.names import check_id, check_labels
from becalm.model.parameters import by_position
from becalm.model.secret_inputs import INSTEAD, secret_parameter, takes_secrets
from becalm.model.signatures import signature_of

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

_defined: "weakref.WeakKeyDictionary[Agent[..., Any], None]" = weakref.WeakKeyDictionary()
_kept: "ContextVar[list[Agent[..., Any]]]" = ContextVar("kept")


class Agent(Generic[P, R]):
    """A function that becalm can run, pause and resume. `fn` is the plain function."""

    def __init__(
        self,
        fn: Callable[P, Any],
        name: str | None,
        version: str | None,
        owner: str | None,
        labels: Mapping[str, str] | None,
    ) -> None:
        if not hasattr(fn, "__code__") or inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
            raise BadInput(
                f"An agent must be a function that returns, and {getattr(fn, '__name__', fn)!r} is not. "
                "Options go by name: @becalm.agent(name=...)."
            )
        functools.update_wrapper(self, fn, updated=())
        self.fn: Callable[..., Any] = fn
        self.name = check_id(fn.__name__ if name is None else name, "agent name")
        self.version = None if version is None else check_id(str(version), "agent version")
        self.owner = None if owner is None else check_id(owner, "agent owner")
        self.labels = check_labels(labels)
        _defined[self] = None
        _kept.get([]).append(self)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> NoReturn:
        raise UsageError(
            f"{self.name} is an agent, so it runs only as a run. Use becalm.run({self.name}, ...), "
            f"fleet.start({self.name}, ...) or, in another agent, becalm.spawn({self.name}, ...)."
        )

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self: "Agent[Concatenate[Any, Q], R]", instance: object, owner: type) -> "Agent[Q, R]": ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        bound = copy.copy(self)
        bound.fn = MethodType(self.fn, instance)
        vars(bound).pop("_schema", None)
        return bound

    def __repr__(self) -> str:
        return f"<agent {self.name}>"

    @functools.cached_property
    def _schema(self) -> dict[str, Any]:
        return inputs.schema_of(self.fn)

    @functools.cached_property
    def _takes_secrets(self) -> bool:
        return takes_secrets(self._schema)


# These are functions because users hold agents, and whatever they can reach on one becomes a promise.


def input_schema(agent: Agent[..., Any]) -> dict[str, Any]:
    return agent._schema


def encode_input(agent: Agent[..., Any], args: Sequence[object]) -> Tree:
    return encode_value(by_position(agent.name, agent._schema, args), f"the input of {agent.name}", agent.fn)


def decode_input(agent: Agent[..., Any], start: Start) -> tuple[list[Any], dict[str, Any]]:
    """What to call the function with. Raises BadInput or Refused."""
    given: Any = codec.decode(start["input"], Context(classes=codec.classes_near(agent.fn)))
    if start["json"]:
        row = read_row(agent.name, agent._schema, given, start.get("reading", {}))
        given = _coerced(agent, start, inputs.name_input(agent.name, agent._schema, row))
    elif isinstance(given, list):
        given = _coerced(agent, start, by_position(agent.name, agent._schema, given))
    return inputs.call_arguments(agent.fn, given)


def _coerced(agent: Agent[..., Any], start: Start, named: Mapping[str, object]) -> dict[str, object]:
    """A run of format 1 goes on with its input as it was first read."""
    recent = "reading" in start
    if recent and agent._takes_secrets and (name := secret_parameter(agent._schema, named)):
        raise BadInput(
            f"Agent {agent.name} is given a secret in {name}. It was stored, because no worker had published the "
            f"agent's parameters: replace the secret, and prune this run. {INSTEAD}"
        )
    return inputs.coerce_input(agent.name, agent.fn, named, exact=recent)


def encode_result(agent: Agent[..., Any], value: object) -> Tree:
    return encode_value(value, f"the result of {agent.name}", agent.fn)


def encode_value(value: object, where: str, fn: Callable[..., object] | None = None) -> Tree:
    tree = codec.encode(value, where, Context(classes=codec.classes_near(fn) if fn else {}))
    codec.check_size(len(codec.dumps(tree)), where)
    return tree


def defined_agents() -> list[Agent[..., Any]]:
    """Every agent in this process, oldest first. One that is a method needs its object, so it is left out."""
    alive = filter(None, (ref() for ref in _defined.keyrefs()))  # A snapshot: another thread may be defining one.
    return [each for each in alive if next(iter(signature_of(each.fn).parameters), None) != "self"]


@contextmanager
def keeping_agents() -> Iterator[None]:
    """An agent defined in this block stays among `defined_agents` until it ends, even if another takes its name."""
    token = _kept.set([])
    try:
        yield
    finally:
        _kept.reset(token)


def by_name(agents: Iterable[Agent[..., Any]]) -> dict[str, Agent[..., Any]]:
    found: dict[str, Agent[..., Any]] = {}
    for each in agents:
        other = found.setdefault(each.name, each)
        if other.fn != each.fn:
            places = " and ".join(
                f"{fn.__code__.co_filename}:{fn.__code__.co_firstlineno}" for fn in (other.fn, each.fn)
            )
            raise BadInput(
                f"Two different functions are both the agent {each.name}: {places}. "
                "Rename one: @becalm.agent(name=...)."
            )
    return found
