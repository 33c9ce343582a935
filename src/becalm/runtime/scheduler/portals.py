"""How blocking code makes calls: its thread waits, while a task of the run makes them on the worker's loop.

So a plain `def` has the same execution and the same gate as an `async def`.
"""

# The annotations of inner functions would otherwise be evaluated for every call.
from __future__ import annotations

import asyncio
import logging
import queue
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from contextvars import Context, ContextVar, Token, copy_context
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from becalm.model.errors import UsageError
from becalm.runtime import stacks
from becalm.runtime.scheduler.teardown import MAX_TURNED_AWAY
from becalm.runtime.scheduler.turns import Turns
from becalm.runtime.state.execution import Call, Frame, current, frame_for, outside

T = TypeVar("T")

ORIGIN_DEPTH = 4
"""How many of the frames that made it a coroutine remembers, to tell whether the line that drops it was one."""

Job = Callable[[], None]
Reply = tuple[Any, BaseException | None]

_of_thread: dict[int, Portal] = {}
_of_task: dict[object, Portal] = {}
_mailboxes: WeakKeyDictionary[asyncio.AbstractEventLoop, _Mailbox] = WeakKeyDictionary()


class _Request(NamedTuple):
    make: Callable[[], Awaitable[Any]]
    context: Context
    is_one_call: bool


class Portal:
    """One thread's way to the loop. `counted` says that the thread is among its frame's `threads` while it runs."""

    def __init__(
        self,
        frame: Frame,
        *,
        counted: bool = True,
        takes_turns: bool = False,
        on_first_call: Callable[[], object] | None = None,
    ) -> None:
        self.frame, self.counted, self._on_first_call = frame, counted, on_first_call
        self.task: asyncio.Task[Any] | None = None
        self.turns = Turns.of(frame.ex) if takes_turns else None
        self._to_thread: queue.SimpleQueue[Reply | Job] = queue.SimpleQueue()
        self._from_thread: _Request | Reply | None = None
        self._heard: asyncio.Future[None] | None = None
        self._request: _Request | None = None
        self._has_own_task = self._is_serving = self._closed = self._cancelled = False
        self._ident = self._turned_away = self._cancels_since_close = 0
        self._variables: dict[ContextVar[Any], tuple[object, Token[Any]]] = {}

    # In the thread.

    def work(self, fn: Callable[[], T]) -> T:
        """Run `fn` in this thread. Its first call starts the portal's task."""
        ident = self._ident = threading.get_ident()
        outer, _of_thread[ident] = _of_thread.get(ident), self
        depth = sys.get_coroutine_origin_tracking_depth()
        sys.set_coroutine_origin_tracking_depth(max(depth, ORIGIN_DEPTH))
        try:
            return fn()
        finally:
            sys.set_coroutine_origin_tracking_depth(depth)
            if outer is None:
                del _of_thread[ident]
            else:
                _of_thread[ident] = outer
            if self._has_own_task:
                self.post(partial(self._hear, (None, None)))

    def call(self, make: Callable[[], Awaitable[T]], *, is_one_call: bool = False) -> T:
        """Block until the loop has awaited `make()`. Raises CancelledError once the run has left its worker."""
        if self.task is None and not self._has_own_task:
            self._has_own_task = True
            if self._on_first_call is not None:
                self._on_first_call()
        if self._closed or not self.post(partial(self._hear, _Request(make, copy_context(), is_one_call))):
            self._turned_away += 1
            if self._turned_away <= MAX_TURNED_AWAY:
                raise asyncio.CancelledError
        while callable(message := self._to_thread.get()):
            message()
        value: T = message[0]
        if message[1] is not None:
            raise message[1]
        return value

    def post(self, job: Job) -> bool:
        return post(self.frame.ex.loop, job)

    # On the loop.

    async def run(self, fn: Callable[[], T], start: Callable[[Job], object]) -> T:
        """Run `fn` in the thread that `start` hands it to, and make its calls in this task."""
        self.task, context = asyncio.current_task(), copy_context()

        def job() -> None:
            try:
                reply: Reply = (context.run(self.work, fn), None)
            except BaseException as error:
                reply = (None, error)
            self.post(partial(self._hear, reply))

        self._resume(partial(_start_or_fail, self, start, job))
        value: T = await self._serve()
        return value

    @property
    def is_blocked(self) -> bool:
        return self._request is not None

    def lend(self, job: Job) -> None:
        """Have the thread, which only waits, do this first."""
        self._to_thread.put(job)

    async def _serve(self) -> Any:
        task, self._is_serving = self.task, True
        outer, _of_task[task] = _of_task.get(task), self  # A thread's call may itself run code in a thread.
        try:
            while isinstance(request := await self._next(), _Request):
                self._resume(partial(self._to_thread.put, await self._answer(request)))
        finally:
            self._closed, self._is_serving = True, False
            if outer is None:
                del _of_task[task]
            else:
                _of_task[task] = outer
            stacks.blocked.pop(task, None)
            if (unheard := self._from_thread) is not None:
                self._hear(unheard)
        if request[1] is not None:
            raise request[1]
        return request[0]

    async def _next(self) -> _Request | Reply:
        """Wait until the thread blocks or ends. It cannot be interrupted, so a cancel waits for its next call."""
        while (heard := self._from_thread) is None:
            self._heard = self.frame.ex.loop.create_future()
            try:
                await self._heard
            except asyncio.CancelledError:
                self._cancelled = True
                if self._is_given_up():
                    raise
        self._from_thread = self._heard = None
        self._stopped(heard)
        return heard

    async def _answer(self, request: _Request) -> Reply:
        if self._cancelled:
            self._cancelled = False
            return None, asyncio.CancelledError()
        self._take_variables(request.context)
        self._request, stacks.blocked[self.task] = request, self._ident
        try:
            return await request.make(), None
        except GeneratorExit:
            raise
        except BaseException as error:
            self._closed |= isinstance(error, asyncio.CancelledError) and self._is_given_up()
            return None, error
        finally:
            self._request = None

    def _is_given_up(self) -> bool:
        """Count a cancellation. Once the run has left, the first lets the thread unwind and the second leaves it.

        A task that the thread made for itself may get only one, when the loop closes, and nobody needs its result.
        """
        self._cancels_since_close += self.frame.ex.closed
        return self._cancels_since_close > (0 if self._has_own_task else 1)

    def _take_variables(self, context: Context) -> None:
        """Repeat in this task what the thread has done to its context variables since its last call."""
        taken = self._variables
        for variable, value in context.items():
            if (known := taken.get(variable)) is None:
                taken[variable] = value, variable.set(value)
            elif known[0] is not value:
                variable.set(value)
                taken[variable] = value, known[1]
        if len(taken) != len(context):
            for variable in taken.keys() - context.keys():
                variable.reset(taken.pop(variable)[1])

    def _resume(self, go: Job) -> None:
        self.frame.threads += self.counted
        if self.turns is None:
            go()
        else:
            self.turns.ask(self, go)

    def _stopped(self, heard: _Request | Reply) -> None:
        # Whoever started a thread that made its own task also counts its end.
        if isinstance(heard, _Request) or not self._has_own_task:
            self.frame.threads -= self.counted
        if self.turns is not None:
            self.turns.end(self)
        self.frame.ex.changed()

    def _hear(self, heard: _Request | Reply) -> None:
        if self._closed and not self._is_serving:
            if isinstance(heard, _Request):
                self._to_thread.put((None, asyncio.CancelledError()))
            else:
                self._stopped(heard)
            return
        self._from_thread = heard
        if self.task is None and self._has_own_task:
            context = outside()
            context.run(current.set, self.frame)
            self.task = self.frame.ex.loop.create_task(self._serve(), context=context)
            self.task.add_done_callback(self._never_served)
        elif self._heard is not None and not self._heard.done():
            self._heard.set_result(None)

    def _never_served(self, task: object) -> None:
        if not self._closed and self._from_thread is not None:
            self._closed = True
            self._hear(self._from_thread)


def own() -> Portal | None:
    """Return this thread's portal."""
    return _of_thread.get(threading.get_ident())


def block(name: str, make: Callable[[], Awaitable[T]], *, is_one_call: bool = False) -> T:
    """Await `make()` as part of this thread's run. `name` is for the error if it has none."""
    # A thread that a call started may outlive it, and be handed the work of other calls with their context.
    if (portal := own()) is not None and current.get() in (None, portal.frame):
        return portal.call(make, is_one_call=is_one_call)
    portal = Portal(frame_for(name), counted=False)  # Some library has copied the context to a thread of its own.
    return portal.work(partial(portal.call, make))


def call(name: str, make: Callable[[], Awaitable[T]], *, is_one_call: bool = False) -> T:
    """As `block`, for what a user may well call from async code by mistake."""
    if own() is None and frame_for(name).ex.thread == threading.get_ident():
        raise UsageError(
            f"{name} was called without `await` in async code, where it would block every run on the worker. "
            "Use its async form, or call it from a plain `def` agent or step."
        )
    return block(name, make, is_one_call=is_one_call)


def leave(manager: AbstractAsyncContextManager[Any], *raised: Any) -> bool | None:
    """Leave an async context. A cancel that has been waiting for this thread is raised inside it, not in its place."""
    began = False

    def begin() -> Awaitable[bool | None]:
        nonlocal began
        began = True
        return manager.__aexit__(*raised)

    try:
        return call("A `with` block", begin)
    except asyncio.CancelledError as error:
        if began or not call("A `with` block", partial(manager.__aexit__, type(error), error, error.__traceback__)):
            raise
        return raised[0] is None


def not_awaited(frame: Frame, line: str, coroutine: Any) -> None:
    """Have the run fail, because its blocking code has thrown a coroutine away."""
    frame.forgotten = frame.forgotten or UsageError(
        f"{line} calls {coroutine.__qualname__}, which is async, and never awaits it, so it did not run. "
        "Run it with becalm.sync.call. If a decorator made it async, put becalm.sync.step or effect under that."
    )


def serves(task: object) -> bool:
    """Whether this task makes a thread's calls."""
    return task in _of_task


def on_loop(name: str, fn: Callable[[], T]) -> T:
    """Call `fn` on the run's loop, from wherever this is. Only the loop may change an execution."""
    if (frame := current.get()) is not None and frame.ex.thread == threading.get_ident():
        return fn()

    async def make() -> T:
        return fn()

    return block(name, make)


def waiting_only_for(call: Call) -> Portal | None:
    """Return the portal of a thread that is blocked in this very call, and so is free to run its function."""
    if asyncio.current_task() is not call.task:  # The function has begun, and may be running in that very thread.
        return None
    portal = _of_task.get(call.asker)
    is_free = portal and portal._request and portal._request.is_one_call and call in call.frame.calls
    return portal if is_free else None


def _start_or_fail(portal: Portal, start: Callable[[Job], object], job: Job) -> None:
    try:
        start(job)
    except RuntimeError as error:  # The system has no thread to spare. That is no outcome of the agent's.
        portal.frame.ex.crash(error)
        portal.post(partial(portal._hear, (None, asyncio.CancelledError())))


class _Mailbox:
    """Jobs for a loop. Waking it costs a system call, so one wake-up does for all that come meanwhile."""

    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()
        self.woken = False

    def empty(self) -> None:
        self.woken = False
        for _ in range(len(self.jobs)):  # Later ones wake the loop again, so a busy thread cannot keep it here.
            try:
                self.jobs.popleft()()
            except Exception:  # The rest are other runs'.
                logging.getLogger("becalm").exception("A thread's request failed on the event loop.")


def post(loop: asyncio.AbstractEventLoop, job: Job) -> bool:
    """Have the loop do a job, after those posted before. Returns False if it has closed."""
    mailbox = _mailboxes.get(loop) or _mailboxes.setdefault(loop, _Mailbox())
    mailbox.jobs.append(job)
    if not mailbox.woken:
        mailbox.woken = True
        try:
            loop.call_soon_threadsafe(mailbox.empty, context=outside())
        except RuntimeError:
            mailbox.jobs.clear()
    return not loop.is_closed()
