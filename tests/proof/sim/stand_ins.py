"""What becalm's modules get in place of the clock, threads, chance and the outside world.

Only the names in becalm's own modules are swapped, so the rest of the process, such as pytest, is untouched.
"""

import concurrent.futures
import gc
import importlib
import logging
import queue
import secrets
import sys
import threading
import time
import uuid
from collections import deque
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

from greenlet import GreenletExit, getcurrent

from becalm.runtime import execution
from proof.sim.scheduler import EPOCH

OVERSLEEP_S = 0.25

present = SimpleNamespace(scheduler=None, database=None, world=None)
"""The parts of the simulation that is running."""


def sleep(seconds):
    scheduler = present.scheduler
    if scheduler.over:
        raise GreenletExit
    scheduler.sleep(seconds)
    if scheduler.process.release is None:  # Any sleep may be late. An operator's polls would find nothing new sooner.
        present.database.wait_for_a_commit(OVERSLEEP_S)


class Waiters:
    def __init__(self):
        self._scheduler, self._threads = present.scheduler, []

    def until(self, ready, timeout=None):
        scheduler, thread = self._scheduler, getcurrent()
        deadline = None if timeout is None else scheduler.now + timeout
        while not ready() and not scheduler.over and (deadline is None or scheduler.now < deadline):
            self._threads.append(thread)
            scheduler.block(None if deadline is None else deadline - scheduler.now)
            if thread in self._threads:
                self._threads.remove(thread)
        return bool(ready())

    def wake(self):
        while self._threads:
            self._scheduler.wake(self._threads.pop())


class Event:
    def __init__(self):
        self._set, self._waiters = False, Waiters()

    def is_set(self):
        return self._set

    def set(self):
        self._set = True
        self._waiters.wake()

    def clear(self):
        self._set = False

    def wait(self, timeout=None):
        return self._waiters.until(self.is_set, timeout)


class Lock:
    def __init__(self):
        self._free = Event()
        self._free.set()

    def acquire(self, blocking=True, timeout=-1):
        if got := self._free.wait(0 if not blocking else None if timeout < 0 else timeout):
            self._free.clear()
        return got

    def release(self, *error):
        self._free.set()

    __enter__, __exit__ = acquire, release


class Queue:
    def __init__(self):
        self._items, self._waiters = deque(), Waiters()

    def empty(self):
        return not self._items

    def put(self, item):
        self._items.append(item)
        self._waiters.wake()

    def get(self, block=True, timeout=None):
        if not self._waiters.until(self._items.__len__, timeout if block else 0):
            raise queue.Empty
        return self._items.popleft()

    def get_nowait(self):
        return self.get(block=False)


class Thread:
    def __init__(self, *, target, args=(), name=None, daemon=None):
        self._target, self._args, self._done = target, args, Event()

    def start(self):
        present.scheduler.start(self._run)

    def join(self, timeout=None):
        self._done.wait(timeout)

    def _run(self):
        self._target(*self._args)
        self._done.set()


class Executor:
    def __init__(self, *options, **more):
        self._scheduler = present.scheduler

    def submit(self, fn, *args):
        future = concurrent.futures.Future()

        def work():
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args))
                except Exception as error:
                    future.set_exception(error)

        self._scheduler.start(work)
        return future

    def shutdown(self, wait=True, *, cancel_futures=False):
        pass


class Watermarks:
    """Each machine has its own."""

    def __init__(self, folders):
        self._kept = present.database.marks[present.scheduler.process.machine]

    def read(self, fleet):
        return list(self._kept.values())

    def write(self, mark, *, keep_open=False):
        self._kept[mark.name] = mark

    def delete(self, mark):
        self._kept.pop(mark.name, None)

    def close(self):
        pass


def wait(futures, timeout):
    (future,), done = futures, Event()
    future.add_done_callback(lambda _: done.set())
    return SimpleNamespace(done={future} if done.wait(timeout) else set())


def _but(module, **changes):
    return SimpleNamespace(**vars(module) | changes)


def _random_bytes(size):
    return present.scheduler.rng.randbytes(size)


def _is_gone(machine, pid, name):
    other, own = present.scheduler.processes[name], present.scheduler.process
    return other.dead and other.machine == own.machine


def _take_up(ex, claimed, real=execution.take_up):
    present.world.observe("taken_up", run=ex.run.id, process=present.scheduler.process.name)
    real(ex, claimed)


_SWAPS = {
    time: _but(time, sleep=sleep, monotonic=lambda: present.scheduler.now, time=lambda: EPOCH + present.scheduler.now),
    threading: _but(threading, Thread=Thread, Event=Event, Lock=Lock, get_ident=lambda: id(getcurrent())),
    queue: _but(queue, SimpleQueue=Queue),
    uuid: _but(uuid, uuid4=lambda: uuid.UUID(bytes=_random_bytes(16), version=4)),
    secrets: SimpleNamespace(
        token_bytes=_random_bytes,
        token_hex=lambda size: _random_bytes(size).hex(),
        choice=lambda among: present.scheduler.rng.choice(among),
    ),
    queue.SimpleQueue: Queue,
    concurrent.futures.ThreadPoolExecutor: Executor,
    concurrent.futures.wait: wait,
}
_OUTSIDE = {
    "becalm.runtime.policies._jitter": SimpleNamespace(uniform=lambda a, b: present.scheduler.rng.uniform(a, b)),
    "becalm.store.database.dialect_for": lambda url: present.database,
    "becalm.store.database.Watermarks": Watermarks,
    "becalm.store.workers.process.start_of": lambda pid: present.scheduler.process.name,
    "becalm.store.workers.process.descendants": lambda tag, open_file: [],
    "becalm.runtime.scheduler.subprocesses.tag_new_processes": lambda patches: None,
    "becalm.workspaces.folder.Folder._now": lambda self: 0,  # Or the real clock would decide what is read again.
    "becalm.store.workers.process.is_gone": _is_gone,
    "becalm.notify.senders.send": lambda notifier, message, reached: present.world.page(message),
    "becalm.runtime.execution.take_up": _take_up,
    "becalm.worker.early_validation.QUIET_S": 0.01,  # Simulated holds are short.
    "becalm.worker.early_validation.LOOK_S": 0.02,
    "becalm.worker.loading.code_digest": lambda agents: present.scheduler.process.release,
    "becalm.worker.watchdog.watching": lambda loop, tell: nullcontext(),
}


@contextmanager
def installed():
    for name in ("becalm.fleet.fleet", "becalm.worker.worker"):
        importlib.import_module(name)
    swaps = {id(real): stand_in for real, stand_in in _SWAPS.items()}
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            for attribute, value in list(vars(module).items()) if name.startswith("becalm.") else ():
                if id(value) in swaps:
                    stack.enter_context(patch.object(module, attribute, swaps[id(value)]))
        for target, stand_in in _OUTSIDE.items():
            stack.enter_context(patch(target, stand_in))
        stack.enter_context(patch.object(logging.getLogger("becalm"), "disabled", True))
        stack.callback(sys.set_asyncgen_hooks, *sys.get_asyncgen_hooks())  # The loops do not stop in order.
        stack.callback(gc.enable)
        gc.disable()  # When it runs depends on what ran before.
        yield
