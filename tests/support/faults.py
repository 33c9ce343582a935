"""Doing harm to worker processes, and watching what the store makes of it."""

import signal

import psutil

from becalm.store.holds import holds
from becalm.store.workers import workers
from support.processes import eventually


def kill(process):
    process.kill()
    process.wait()


def kill_on_another_machine(fleet, process):
    with fleet._store.write() as tx:
        tx.run("UPDATE workers SET machine = 'elsewhere' WHERE pid = ?", process.pid)
    kill(process)


def freeze(fleet, process):
    # A process that stopped in the middle of a transaction would block every other writer.
    with fleet._store.write():
        process.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED, "the process to stop")


def thaw(process):
    process.send_signal(signal.SIGCONT)


def worker_of(fleet, process):
    return eventually(lambda: next((each for each in fleet.workers() if each.pid == process.pid), None), "the worker")


def heard(fleet, hold):
    """Wait until every worker's gates enforce the hold."""

    def look():
        with fleet._store.read() as tx:
            number = holds.named(tx, hold).number
            return all(worker.report.get("rules", -1) >= number for worker in workers.all_workers(tx))

    eventually(look, "the workers to hear of the hold")
