"""Nodes and `@task`s that do their own I/O, and so are steps or effects."""

import dataclasses
import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph._internal._constants import CONFIG_KEY_SEND
from langgraph.func import _TaskFunction
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from becalm.integrations.langgraph.models import said
from becalm.integrations.langgraph.results import Writes, from_send, to_send, with_targets
from becalm.model.errors import BadInput
from becalm.runtime.adapters import CallSpec, is_library, make_call, spec_of, tracking

Declare = Callable[[Any], Any]
NodeOptions = Mapping[str, Declare | None]
"""By the name of a node or a task, the decorator that it would have. None leaves a task as agent code."""


async def call(
    name: str,
    declare: Declare,
    arguments: Mapping[str, object],
    config: RunnableConfig,
    run: Callable[[RunnableConfig], Awaitable[Any]],
) -> Any:
    """Make the call. `arguments` identify it and are shown, but `run` has the objects themselves."""
    writes = Writes({}, config)
    config = {**config, "configurable": {**config["configurable"], CONFIG_KEY_SEND: writes.send}}

    async def body(**_: object) -> Any:
        return with_targets(await run(config), from_send)

    parameters = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in arguments]
    vars(body)["__signature__"] = inspect.Signature(parameters)
    with tracking(writes):
        result = await make_call(
            spec(name, declare, body), (), {key: _plain(value) for key, value in arguments.items()}
        )
    return with_targets(result, to_send)


def spec(name: str, declare: Declare, body: Callable[..., Any]) -> CallSpec:
    body.__name__ = body.__qualname__ = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip("_.-") or "task"
    found = spec_of(declare(body)) if callable(declare) and spec_of(declare) is None else None
    if found is None:
        raise BadInput(f"nodes[{name!r}] takes becalm.step or becalm.effect, bare or with options.")
    if found.review is not None and found.review.editable:
        raise BadInput(f"A reviewer cannot edit what {name} is given. Put the decorator on a function that it calls.")
    return found


def _plain(value: Any) -> Any:
    """Without what differs from one process to the next: ids of messages, the order of sets, and addresses."""
    if isinstance(value, BaseMessage):
        return said(value)
    if isinstance(value, BaseModel):
        return _plain(dict(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, Iterator):  # Reading it would use it up.
        return type(value).__name__
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda other: type(other).__name__)


def named_by(fn: object, seen: set[int] | None = None) -> Iterator[BaseTool | _TaskFunction[Any, Any]]:
    """The tools and tasks that a function of the user's refers to, itself or through others."""
    seen = set() if seen is None else seen
    if id(fn) in seen:
        return
    seen.add(id(fn))
    inner: list[object] = []
    if isinstance(fn, BaseTool | _TaskFunction):
        yield fn
        inner = [fn.func] if isinstance(fn, _TaskFunction) else []
    elif type(fn) in (list, tuple, dict):
        items: Any = fn.values() if isinstance(fn, dict) else fn
        inner = [item for item in items if callable(item) or isinstance(item, BaseTool)]
    elif inspect.ismethod(fn):
        inner = [fn.__func__, *getattr(fn.__self__, "__dict__", {}).values()]
    elif isinstance(fn, FunctionType) and not is_library(fn.__code__.co_filename):
        inner = [*_captured(fn), *(fn.__globals__.get(name) for name in _names(fn.__code__))]
    for each in inner:
        yield from named_by(each, seen)


def _captured(fn: FunctionType) -> Iterator[object]:
    for cell in fn.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # It is assigned later.
            continue


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
