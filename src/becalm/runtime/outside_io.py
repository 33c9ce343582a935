"""Agent code outside calls may not open a connection or start a process: each resume would do it again."""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial, wraps
from importlib import import_module
from types import FrameType
from typing import Any

from becalm.model.errors import UsageError
from becalm.runtime import stacks
from becalm.runtime.state.execution import Frame, current, outside

log = logging.getLogger("becalm")

_CONNECTS, _SENDS, _STARTS = "opens a connection", "sends a datagram", "starts a process"
_EVENTS = {
    "socket.connect": _CONNECTS,
    "socket.sendto": _SENDS,
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty", "os.exec"), _STARTS),
}
_LOOP_METHODS = {
    **dict.fromkeys(("create_connection", "create_unix_connection", "create_datagram_endpoint"), _CONNECTS),
    "sock_connect": _CONNECTS,
    **dict.fromkeys(("subprocess_exec", "subprocess_shell"), _STARTS),
}
"""uvloop does these in C, where there is no audit event."""

_CALLING_BACK = (
    # Imports, logging and tracing exporters. They may do it through the user's own code, such as a handler.
    "importlib._bootstrap.",
    "_frozen_importlib.",
    "logging.",
    "loguru._handler.",
    "opentelemetry.sdk.trace.export.",
    "opentelemetry.sdk._logs.",
    "opentelemetry.sdk.metrics.",
    "agents.tracing.",
    "langchain_core.tracers.langchain.",
)
_ALLOWED = (
    *_CALLING_BACK,
    "opentelemetry.exporter.",
    "opentelemetry.sdk.resources.",
    "langsmith.client.",
    "langsmith.env.",
    "langsmith._internal._background_thread.",
    "sentry_sdk.client.",
    "ddtrace.internal.writer.",
    # The sessions that the integrations' libraries open, and what they fetch to make a request.
    "mcp.client.",
    "fastmcp.client.",
    "pydantic_ai.mcp.",
    "agents.mcp.",
    "google.auth.",
    "azure.identity.",
    "botocore.credentials.",
    "openai.auth.",
    "anthropic.lib.credentials.",
    "tiktoken.",
    "becalm.store.",
    # These ask a program what machine this is.
    "platform.",
    "distro.",
    "uuid.",
    "ctypes.util.",
)

_safe: ContextVar[bool] = ContextVar("becalm_safe_to_repeat", default=False)
_submitter: ContextVar[tuple[Frame, str] | None] = ContextVar("becalm_submitter", default=None)
"""In a thread, which is given no context: the agent code that gave it its job, and the line."""


@contextmanager
def safe_to_repeat() -> Iterator[None]:
    """Let agent code in this block, and the tasks that it starts, open connections and start processes.

    It runs again at every resume, and in `becalm check` and `becalm replay`. No hold stops it.
    """
    token = _safe.set(True)
    try:
        yield
    finally:
        _safe.reset(token)


def is_allowed(code: FrameType) -> bool:
    """Whether this running code may reach outside although it is in no call."""
    if _safe.get():
        return True
    allowed: tuple[str, ...] = _ALLOWED
    for frame in stacks.running(code):
        if _module(frame).startswith(allowed):
            return True
        if not stacks.is_library(frame.f_code.co_filename):
            allowed = _CALLING_BACK
    return False


def context_for_task(context: Context | None) -> Context | None:
    """A task that an allowed library starts is allowed too. Libraries connect in tasks of their own."""
    for frame in stacks.running(sys._getframe()):
        if _module(frame).startswith(_ALLOWED):
            context = copy_context() if context is None else context.copy()
            context.run(_safe.set, True)
            break
        if not stacks.is_library(frame.f_code.co_filename):
            break
    return context


def watch(loop: asyncio.AbstractEventLoop) -> None:
    _watch_process()
    if not isinstance(loop, asyncio.BaseEventLoop):
        for name, deed in _LOOP_METHODS.items():
            setattr(loop, name, partial(_checked, deed, getattr(loop, name)))


@cache
def watch_psycopg() -> None:
    """It connects in C, where there is no audit event. Programs keep references to `connect`, which begins so."""
    psycopg = import_module("psycopg")
    for kind in (psycopg.Connection, psycopg.AsyncConnection):
        if (method := vars(kind).get("_get_connection_params")) is not None:
            kind._get_connection_params = classmethod(partial(_checked, _CONNECTS, method.__func__))


@cache
def _watch_process() -> None:
    sys.addaudithook(_audit)
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_as_agent(pool: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (frame := current.get()) is not None and frame.call is not None:
            # The job is part of the call, as with `asyncio.to_thread`, and so meets the same guards.
            return submit(pool, copy_context().run, partial(fn, *args, **kwargs))
        if frame is not None and not is_allowed(sys._getframe()):
            return submit(pool, _run_for, (frame, _line(frame)), partial(fn, *args, **kwargs))
        return submit(pool, fn, *args, **kwargs)

    setattr(ThreadPoolExecutor, "submit", submit_as_agent)  # noqa: B010
    start = threading.Thread.start

    @wraps(start)
    def start_as_agent(thread: threading.Thread) -> None:
        # A library's own thread may go on to serve calls and other runs.
        frame, caller = current.get(), sys._getframe(1)
        users = frame is not None and frame.call is None and not stacks.is_library(caller.f_code.co_filename)
        if frame is not None and users and not is_allowed(caller):
            vars(thread)["run"] = partial(_run_for, (frame, _line(frame)), thread.run)
        start(thread)

    setattr(threading.Thread, "start", start_as_agent)  # noqa: B010


def _run_for(submitter: tuple[Frame, str], job: Callable[[], Any]) -> Any:
    token = _submitter.set(submitter)
    try:
        return job()
    finally:
        _submitter.reset(token)


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    if event in _EVENTS:
        _check(_EVENTS[event])


def _checked(deed: str, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if options.get("sock") is None:
        _check(deed)
    return method(*args, **options)


def _check(deed: str) -> None:
    frame, line = _submitter.get() or (current.get(), None)
    if frame is None or frame.call is not None or is_allowed(sys._getframe()):
        return
    ex = frame.ex
    error = UsageError(
        f"{stacks.users_line(sys._getframe()) or line or _line(frame)} {deed} outside any call, where every resume "
        "would do it again and no hold could stop it. Move it into a @becalm.step or @becalm.effect or, if doing it "
        "again is harmless, into `with becalm.safe_to_repeat():`. Runs that have passed that line need the latter."
    )
    if ex.closed:
        log.warning("Run %s was stopped as it unwound: %s", ex.run.id, error)
    if ex.closed or ex.failed_with is not None:
        raise asyncio.CancelledError  # Or a loop that catches Exception and tries again would never end.
    # The run is told directly, because libraries wrap errors and agents catch them.
    if threading.get_ident() == ex.thread:
        outside().run(ex.fail, error)
    else:
        with suppress(RuntimeError):  # The loop has closed.
            ex.loop.call_soon_threadsafe(ex.fail, error, context=outside())
        ex.failed_with = error
    raise error


def _line(frame: Frame) -> str:
    """The user's line. In a library's own task, that is where the task which started it waits."""
    ex, line = frame.ex, stacks.users_line(sys._getframe())
    task = asyncio.current_task(ex.loop) if threading.get_ident() == ex.thread else None
    while line is None and task is not None and (task := frame.tasks.get(task)) is not None:
        line = stacks.suspended_line(task)
    if line is None and (line := stacks.suspended_line(ex.root)) is None:
        # The agent is itself installed as a library.
        own = getattr(getattr(ex.agent.fn, "__code__", None), "co_filename", None)
        frames = [*stacks.running(sys._getframe()), *reversed(list(stacks.suspended(ex.root)))]
        line = next((f"{own}:{each.f_lineno}" for each in frames if each.f_code.co_filename == own), ex.agent.name)
    return line


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."
