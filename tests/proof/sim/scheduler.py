"""Processes whose threads are greenlets. One runs at a time, and the clock moves only as the scheduler says."""

import asyncio
import heapq
from itertools import count

from greenlet import GreenletExit, getcurrent, greenlet

EPOCH = 1_800_000_000.0
TURN_S = 0.00002
"""Every turn takes some time, so that code which polls the clock without sleeping gets somewhere."""
MAX_SPINS = 20_000


class Process:
    def __init__(self, name, *, machine="here", release=None):
        self.name, self.machine, self.release = name, machine, release
        self.dead = False
        self.frozen_until = 0.0


class Thread(greenlet):
    def __init__(self, process, work):
        super().__init__(work)
        self.process = process
        self.ticket = None
        """Which entry in the scheduler's queue is to wake it. Earlier ones are stale."""


class Scheduler:
    def __init__(self, rng):
        self.rng, self.now, self.over = rng, 1000.0, False
        self.processes, self.at_the_end = {}, []
        self._hub, self._queue, self._tickets, self._threads = getcurrent(), [], count(), []

    @property
    def process(self):
        return getattr(getcurrent(), "process", None) or Process("nobody")

    def start(self, work, process=None):
        thread = Thread(process or self.process, work)
        thread.parent = self._hub
        self.processes[thread.process.name] = thread.process
        self._threads.append(thread)
        self.wake(thread)
        return thread

    def wake(self, thread, after_s=0.0):
        """Threads that are due together go in a random order."""
        thread.ticket = next(self._tickets)
        heapq.heappush(self._queue, (self.now + after_s + self.rng.random() * TURN_S, thread.ticket, thread))

    def block(self, timeout_s=None):
        """Return once this thread is woken, or after the timeout."""
        if self.over:
            return
        thread, loop = getcurrent(), asyncio._get_running_loop()
        thread.ticket = None
        if timeout_s is not None:
            self.wake(thread, timeout_s)
        asyncio._set_running_loop(None)
        try:
            self._hub.switch()
        finally:
            asyncio._set_running_loop(loop)

    def sleep(self, seconds):
        deadline = self.now + seconds
        self.block(seconds)
        while self.now < deadline and not self.over:
            self.block(deadline - self.now)

    def run(self, main, process):
        """Returns when `main` does. An error in any thread is raised here."""
        first = self.start(main, process)
        try:
            while not first.dead:
                self._turn(*heapq.heappop(self._queue))
        finally:
            self._unwind()

    def _turn(self, due, ticket, thread):
        if ticket != thread.ticket or thread.process.dead or thread.dead:
            return
        self.now = max(self.now, due)
        if thread.process.frozen_until > self.now:
            self.wake(thread, thread.process.frozen_until - self.now)
        else:
            thread.switch()

    def _unwind(self):
        """Left to the garbage collector, what was killed would run its `finally` blocks in a later simulation."""
        self.over = True
        for thread in self._threads:
            while thread:
                thread.throw(GreenletExit)
        for clean_up in self.at_the_end:
            clean_up()


class Loop(asyncio.BaseEventLoop):
    """asyncio's own event loop, with the scheduler in place of the operating system."""

    def __init__(self, scheduler):
        super().__init__()
        self._scheduler, self._selector, self._sleeper, self._spins = scheduler, self, None, 0
        self.set_exception_handler(lambda loop, context: None)  # Generated agents leave tasks' errors unread.

    def time(self):
        return self._scheduler.now

    def run_in_executor(self, executor, fn, *args):
        future = self.create_future()

        def hand_back(set_outcome, outcome):
            if not future.done():
                set_outcome(outcome)

        def work():
            try:
                self.call_soon_threadsafe(hand_back, future.set_result, fn(*args))
            except Exception as error:
                self.call_soon_threadsafe(hand_back, future.set_exception, error)

        self._scheduler.start(work)
        return future

    def select(self, timeout_s):
        scheduler = self._scheduler
        if scheduler.over and isinstance(getcurrent(), Thread):
            raise GreenletExit  # Again, because a task swallowed it.
        scheduler.now += TURN_S
        self._spins = self._spins + 1 if timeout_s == 0 else 0
        if self._spins == MAX_SPINS:
            raise RuntimeError(f"The event loop never rests: {list(self._ready)}")
        if timeout_s != 0 or scheduler.rng.random() < 0.05:
            self._sleeper = getcurrent()
            scheduler.block(timeout_s)
            self._sleeper = None
        return ()

    def unwind(self):
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.call_soon(self.stop)
            self.run_forever()
        self.close()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        if self._sleeper is not None:
            self._scheduler.wake(self._sleeper)
            self._sleeper = None
