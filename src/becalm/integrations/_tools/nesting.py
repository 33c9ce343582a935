"""A wrap's options follow into whatever its agent and tools run, and what nobody wrapped is wrapped as it starts.

Nothing shows beforehand which agents a tool will run, so each adapter hooks the places where its library starts one.
Outside a run, and in a step or an effect that uses a library wholly by itself, the hooks do nothing.
"""

import importlib
import inspect
import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from typing import Any

from becalm.integrations._models.calls import Models
from becalm.runtime.adapters import CallSpec, Frame, current, patched

log = logging.getLogger("becalm")

# By a module that only that library has. Many programs have an `agents` of their own.
_ADAPTERS = {
    "pydantic_ai.agent": "pydantic_ai",
    "agents.run_internal": "openai_agents",
    "langgraph.pregel": "langgraph",
    "langchain_core.language_models.chat_models": "langgraph",
    "smolagents.agents": "smolagents",
    "openai._client": "openai",
    "anthropic._client": "anthropic",
}


@dataclass(frozen=True)
class Scope:
    """The code of a wrapped agent or of one of its tools, and the options that apply there."""

    frame: Frame | None
    models: Models = field(default_factory=lambda: Models({}))
    declared: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    in_tool: bool = False
    own: CallSpec | None = None
    """Set for a tool that the user made a step or an effect. The code is then that call's, which `frame` makes."""

    def covers(self, frame: Frame) -> bool:
        if self.own is None:
            return frame is self.frame
        return frame.call is not None and frame.call.frame is self.frame and frame.call.spec.name == self.own.name


_NOWHERE = Scope(None)
_scope: ContextVar[Scope] = ContextVar("becalm_scope", default=_NOWHERE)


@contextmanager
def within(
    models: Models | None,
    declared: Mapping[str, Callable[[Any], Any]],
    *,
    in_tool: bool = False,
    own: CallSpec | None = None,
) -> Iterator[None]:
    """Apply these options to what the block runs. They come before those of the wraps around it."""
    hook_libraries()
    outer = _scope.get()
    _scope.set(Scope(current.get(), models or outer.models, {**outer.declared, **declared}, in_tool, own))
    try:
        yield
    finally:
        _scope.set(outer)  # Not `reset`: a library may leave the block in another task.


def leave_alone() -> None:
    """For the rest of a tool that the user made a step or an effect, if it runs an agent that cannot be wrapped."""
    _scope.set(replace(_scope.get(), frame=None))


def declared(name: str) -> Callable[[Any], Any] | None:
    """The decorator that a wrap around this code has for a tool."""
    return _scope.get().declared.get(name)


def in_force() -> Scope | None:
    """The scope, if this is the code of a wrapped agent or of one of its tools."""
    frame, scope = current.get(), _scope.get()
    return scope if frame is not None and scope.covers(frame) else None


def to_gate(*, recorded_model: bool = False, reviewed: bool = False) -> Scope | None:
    """The options for something unwrapped that starts here, or None if the call around it answers for it.

    `recorded_model` says that its model's calls are recorded. A run can then park inside a step that runs it.
    `reviewed` says that a wrap around it wants one of its tools reviewed, which no call between them can answer for.
    """
    frame, scope = current.get(), in_force()
    if frame is None:
        return None
    if scope is None and (frame.call is None or reviewed or (recorded_model and not frame.in_effect)):
        scope = Scope(frame, _scope.get().models, _scope.get().declared)
    # What a run of the first release has done unrecorded cannot be recorded now.
    if scope is not None and frame.ex.history.parked_in_format_1 and not patched("becalm-nested-calls"):
        return None
    return scope


def has_asked_a_model() -> bool:
    """Whether this code has made a recorded model call, which may be what chose the tool that it now runs."""
    frame = current.get()
    return frame is not None and "model" in frame.nths


def hook(owner: Any, *names: str) -> Callable[[Callable[..., Any]], None]:
    """Put a function in the place of these attributes. It is given the original, then the original's arguments."""

    def install(around: Callable[..., Any]) -> None:
        for name in names:
            setattr(owner, name, _hooked(getattr(owner, name), around))

    return install


def _hooked(original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
    # Libraries ask whether a method is a coroutine function before they await it.
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await around(original, *args, **kwargs)

    def called(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    return wraps(original)(awaited if inspect.iscoroutinefunction(original) else called)


def hook_libraries() -> None:
    """Load the adapter of each library that the program has loaded: one library's tool may run another's agent."""
    for module, adapter in _ADAPTERS.items():
        if module in sys.modules:
            _load(adapter)


@cache
def _load(adapter: str) -> None:
    try:
        importlib.import_module(f"becalm.integrations.{adapter}")
    except (ImportError, AttributeError) as error:
        log.warning(
            "becalm cannot gate what a tool does with %s (%s). Install it: pip install 'becalm[%s]'",
            adapter,
            error,
            adapter.replace("_", "-"),
        )
