"""Agent code outside calls may not connect, start a process or use its workspace: each resume would do it again."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial, wraps
from importlib import import_module
from typing import Any

from becalm.model.errors import UsageError
from becalm.runtime import stacks
from becalm.runtime.calls import abandon
from becalm.runtime.libraries import is_allowed, only_imports_or_logs, safe
from becalm.runtime.scheduler import threads
from becalm.runtime.scheduler.patching import Patches
from becalm.runtime.scheduler.portals import Portal
from becalm.runtime.state.execution import Frame, current, outside

log = logging.getLogger("becalm")

_CONNECTS, _SENDS, _STARTS = "opens a connection", "sends a datagram", "starts a process"
_EVENTS = {
    "socket.connect": _CONNECTS,
    "socket.sendto": _SENDS,
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty", "os.exec"), _STARTS),
}
_FILE_EVENTS = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rmdir", "os.truncate"), 1),
    **dict.fromkeys(("os.chmod", "os.utime", "os.chdir", "shutil.rmtree", "sqlite3.connect"), 1),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink"), 2),
}
"""Each with the number of its arguments that are paths."""
_LOOP_METHODS = {
    **dict.fromkeys(("create_connection", "create_unix_connection", "create_datagram_endpoint"), _CONNECTS),
    "sock_connect": _CONNECTS,
    **dict.fromkeys(("subprocess_exec", "subprocess_shell"), _STARTS),
}
"""uvloop does these in C, where there is no audit event."""

_submitter: ContextVar[Frame | None] = ContextVar("becalm_submitter", default=None)
"""In a thread, which is given no context: the agent code that gave it its job."""
_job = threading.local()
"""Its `line` is the one that did so. A context would lose it, since `asyncio.to_thread` runs the job in its own."""


@contextmanager
def safe_to_repeat() -> Iterator[None]:
    """Let agent code in this block, and the tasks that it starts, open connections and start processes.

    It runs again at every resume, and in `becalm check` and `becalm replay`. No hold stops it.
    """
    if (frame := _submitter.get() or current.get()) is not None:
        frame.ex.reach_outside()
    token = safe.set(True)
    try:
        yield
    finally:
        safe.reset(token)


def watch_loop(patches: Patches) -> None:
    loop = asyncio.get_running_loop()
    if not isinstance(loop, asyncio.BaseEventLoop):
        for name, act in _LOOP_METHODS.items():
            patches.replace(loop, name, partial(_checked, act, getattr(loop, name)))


def watch_psycopg(patches: Patches) -> None:
    """Watch the first thing that `connect` calls. It connects in C, with no audit event, and is imported by name."""
    psycopg = import_module("psycopg")
    for kind in (psycopg.Connection, psycopg.AsyncConnection):
        if (method := vars(kind).get("_get_connection_params")) is not None:
            patches.replace(kind, "_get_connection_params", classmethod(partial(_checked, _CONNECTS, method.__func__)))


@cache
def _add_audit_hook() -> None:
    sys.addaudithook(_audit)  # Python has no way to remove one. Outside a run it does nothing.


def watch_process(patches: Patches) -> None:
    _add_audit_hook()
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_as_agent(pool: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(job := getattr(fn, "__self__", None), threads.ThreadJob):
            job.pool = pool
        if (frame := current.get()) is not None and frame.call is not None:
            # The job is part of the call, as with `asyncio.to_thread`, and so meets the same guards.
            return submit(pool, copy_context().run, threads.for_call, frame, partial(fn, *args, **kwargs))
        if frame is not None and not is_allowed(sys._getframe()):
            return submit(pool, _run_for, frame, _line(frame), partial(fn, *args, **kwargs))
        return submit(pool, fn, *args, **kwargs)

    patches.replace(ThreadPoolExecutor, "submit", submit_as_agent)
    start = threading.Thread.start

    @wraps(start)
    def start_as_agent(thread: threading.Thread) -> None:
        # A library's own thread may go on to serve calls and other runs.
        frame, caller = current.get(), stacks.starter()
        if frame is not None and not stacks.is_library(caller.f_code.co_filename):
            if frame.call is not None:
                vars(thread)["run"] = partial(Portal(frame, counted=False).work, thread.run)
            elif not is_allowed(caller):
                vars(thread)["run"] = partial(_run_for, frame, _line(frame), thread.run)
        start(thread)

    patches.replace(threading.Thread, "start", start_as_agent)


def _run_for(submitter: Frame, line: str, job: Callable[[], Any]) -> Any:
    token, _job.line = _submitter.set(submitter), line
    try:
        return job()
    finally:
        _submitter.reset(token)
        del _job.line


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    if event in _EVENTS:
        _check(_EVENTS[event])
    elif event in _FILE_EVENTS and (frame := _submitter.get() or current.get()) is not None and frame.call is None:
        if frame.ex.early and _may_change_files(event, arguments) and not only_imports_or_logs(sys._getframe()):
            frame.ex.reach_outside()
        paths = (
            os.fsdecode(each)
            for each in arguments[: _FILE_EVENTS[event]]
            if isinstance(each, str | bytes | os.PathLike)
        )
        if frame.ex.paths is not None and any(map(frame.ex.paths.is_in_workspace, paths)):
            _fail(
                frame,
                "uses the workspace's files outside any call. A replay would find other files there, and no "
                "checkpoint would cover a change. Move it into a @becalm.step.",
            )


def _may_change_files(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "open":
        return bool(arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT))
    return event not in ("os.listdir", "os.scandir")


def _checked(act: str, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if options.get("sock") is None:
        _check(act)
    return method(*args, **options)


def _check(act: str) -> None:
    frame = _submitter.get() or current.get()
    if frame is None or frame.call is not None:
        return
    if frame.ex.early and not only_imports_or_logs(sys._getframe()):
        frame.ex.reach_outside()
    if not is_allowed(sys._getframe()):
        _fail(
            frame,
            f"{act} outside any call, where every resume would do it again and no hold could stop it. "
            "Move it into a @becalm.step or @becalm.effect or, if doing it again is harmless, into "
            "`with becalm.safe_to_repeat():`. Runs that have passed that line need the latter.",
        )


def _fail(frame: Frame, mistake: str) -> None:
    ex, line = frame.ex, stacks.users_line(sys._getframe()) or getattr(_job, "line", None) or _line(frame)
    error = UsageError(f"{line} {mistake}")
    if ex.closed:
        log.warning("Run %s was stopped as it unwound: %s", ex.run.id, error)
    if ex.closed or ex.failed_with is not None:
        raise asyncio.CancelledError  # Or a loop that catches Exception and tries again would never end.
    # The run is told directly, because libraries wrap errors and agents catch them.
    if threading.get_ident() == ex.thread:
        outside().run(abandon.fail, ex, error)
    else:
        with suppress(RuntimeError):  # The loop has closed.
            ex.loop.call_soon_threadsafe(abandon.fail, ex, error, context=outside())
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
