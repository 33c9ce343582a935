"""What deepagents adds to LangGraph: tools whose kind is known, sub-agents, and middleware that uses files."""

import asyncio
import inspect
import sys
import uuid
from collections.abc import Awaitable, Callable, Iterator
from functools import cache, partial
from hashlib import sha256
from types import SimpleNamespace
from typing import Any

from langchain_core.tools import BaseTool

from becalm import sync
from becalm.integrations._tools.nesting import hook, in_force, to_gate
from becalm.integrations.langgraph.running import in_thread
from becalm.runtime.adapters import CallSpec, current, make_call, step

_STEPS = ("task", "ls", "read_file", "glob", "grep", "check_async_task", "list_async_tasks")
_WRITING = ("write_file", "edit_file", "delete")
# Writing a whole file again changes nothing.
_BACKEND_STEPS = ("ls", "read", "grep", "glob", "download_files", "write", "upload_files")
_BACKEND_EFFECTS = ("edit", "delete", "execute")


def default_for(tool: BaseTool) -> Callable[[Any], Any] | None:
    """`step` for deepagents' tools that only read, delegate, or write to the graph's state."""
    if (closure := _closure(tool)) is None:
        return None
    backend = getattr(closure.get("self"), "backend", None)
    in_state = type(backend) is sys.modules["deepagents.backends"].StateBackend
    return step if tool.name in _STEPS or (tool.name in _WRITING and in_state) else None


def sub_agents(tool: BaseTool) -> list[Any]:
    """The graphs that the `task` tool chooses from. Only its closure holds them."""
    return list((_closure(tool) or {}).get("subagent_graphs", {}).values())


def _closure(tool: BaseTool) -> dict[str, Any] | None:
    fn: Any = getattr(tool, "coroutine", None)
    if not str(getattr(fn, "__module__", "")).startswith("deepagents."):
        return None
    return dict(inspect.getclosurevars(inspect.unwrap(fn)).nonlocals)


def record_files() -> None:
    """Make calls of what middleware does with a backend: loading memory and skills, and moving long text to files."""
    if (backends := sys.modules.get("deepagents.backends")) is None:
        return
    _repeat_ids()
    _report_bad_paths(backends.FilesystemBackend)
    for kind in _family(backends.BackendProtocol):
        _record_backend(kind)


def _family(kind: type[Any]) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _family(subclass)


@cache
def _record_backend(kind: type) -> None:
    names = (*_BACKEND_STEPS, *_BACKEND_EFFECTS)
    hook(kind, *(f"a{name}" for name in names if f"a{name}" in vars(kind)))(_awaited_backend_call)
    hook(kind, *(name for name in names if name in vars(kind)))(_plain_backend_call)


async def _awaited_backend_call(method: Callable[..., Any], backend: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = partial(method, backend, *args, **kwargs)
    return await (_backend_call(method.__name__[1:], run, *args, *kwargs.values()) if _is_recorded(backend) else run())


def _plain_backend_call(method: Callable[..., Any], backend: Any, /, *args: Any, **kwargs: Any) -> Any:
    run = partial(method, backend, *args, **kwargs)
    if asyncio._get_running_loop() is not None or not _is_recorded(backend):
        return run()
    return sync.call(_backend_call, method.__name__, partial(in_thread, run), *args, *kwargs.values())


def _is_recorded(backend: object) -> bool:
    backends, scope = sys.modules["deepagents.backends"], in_force()
    # A replay builds the state anew, and a composite only passes the call on.
    unrecorded = isinstance(backend, backends.StateBackend | backends.CompositeBackend)
    return not (unrecorded or scope is None or scope.in_tool or to_gate() is None)


async def _backend_call(name: str, run: Callable[[], Awaitable[object]], first: Any = None, *rest: object) -> Any:
    # The path alone identifies the call, because what is written holds the time.
    target = [path for path, _ in first or ()] if name == "upload_files" else first
    kind: Any = "step" if name in _BACKEND_STEPS else "effect"
    return await make_call(CallSpec(_use_backend, f"files {name}", kind, ignore=frozenset({"run"})), (target, run), {})


async def _use_backend(target: object, run: Callable[[], Awaitable[object]]) -> object:
    return await run()


class BadPath(ValueError, OSError):
    """The backend tells the model of an OSError. Any other would put a write that never began in doubt."""


@cache
def _report_bad_paths(backend: type) -> None:
    @hook(backend, "_resolve_path")
    def _resolve(resolve: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return resolve(*args, **kwargs)
        except ValueError as error:
            if current.get() is None:
                raise
            raise BadPath(str(error)) from None


@cache
def _repeat_ids() -> None:
    """These modules name files with `uuid4` and tell the model the names, so a replay must draw the same ones."""
    for name in ("summarization", "filesystem"):
        module = sys.modules[f"deepagents.middleware.{name}"]
        vars(module)["uuid"] = SimpleNamespace(**vars(uuid) | {"uuid4": _uuid4})


def _uuid4() -> uuid.UUID:
    frame = current.get()
    if frame is None or frame.call is None:
        return uuid.uuid4()  # In the agent's own code, the run sees to it.
    nth = frame.count("file name") + 1
    return uuid.UUID(bytes=sha256(f"{frame.call.key} {nth}".encode()).digest()[:16], version=4)
