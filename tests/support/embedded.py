"""Workers inside the test's process, for tests that need no signals."""

import asyncio
import threading
from contextlib import contextmanager

import becalm
from support.processes import PATIENCE_S, eventually


def work(url, *agents, **options):
    """Run a worker until the fleet is idle."""
    asyncio.run(becalm.Worker(agents, url=url, **options).run(until_idle=True))


def working(url, *agents, **options):
    return in_a_thread(becalm.Worker(agents, url=url, **options))


@contextmanager
def in_a_thread(worker):
    """Keep a worker running for the length of the block."""
    errors = []

    def run():
        try:
            asyncio.run(worker.run())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    eventually(lambda: worker._started.is_set() or errors, "the worker to start")
    try:
        yield worker
    finally:
        worker.stop()
        thread.join(PATIENCE_S)
        if errors:
            raise errors[0]


def advance_clock(fleet, seconds):
    """Move the store's clock forward."""
    with fleet._store.write() as tx:
        tx.run("UPDATE fleet SET clock_offset = clock_offset + ?", float(seconds))
        tx.run("UPDATE workers SET seen_at = seen_at + ?", float(seconds))
        tx.wake_workers()
