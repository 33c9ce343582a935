"""What a worker's process does."""

import asyncio
import logging
import os
import signal
import sys

import becalm
from becalm.errors import StoreUnavailable
from becalm.store.workers import workers
from proof.soak import agents, world

DRAIN_S = 600
STORE_WAS_AWAY = 75
"""The exit status of a worker that could not reach the store to start."""


class Warnings(logging.Handler):
    def emit(self, record):
        world.note("warning", process=agents.this_process(), text=record.getMessage())


def watch_leases():
    """Note each worker whose runs this process takes because its lease has really run out.

    Only that, or its death, excuses a step that runs again. A busy machine can cause it as well as a fault can.
    """
    expire = workers.expire

    def noting(tx, id):
        worker = workers.get(tx, id)
        if tx.now - worker.seen_at > worker.lease_s:
            world.note("cut_off", process=f"{worker.pid}@{worker.process_start}")
        expire(tx, id)

    workers.expire = noting


def work(environment, url, release, options):
    os.environ.update(environment)
    os.dup2(os.open(world.folder() / "stderr", os.O_WRONLY | os.O_APPEND | os.O_CREAT), sys.stderr.fileno())
    logging.getLogger("becalm").addHandler(Warnings())
    watch_leases()
    worker = becalm.Worker(agents.shopper_of(release), url=url, drain=DRAIN_S, **options)
    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the soak, which ends its workers.
    try:
        asyncio.run(worker.run())
    except StoreUnavailable:
        sys.exit(STORE_WAS_AWAY)
