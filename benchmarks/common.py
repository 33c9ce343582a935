"""What the benchmarks share: fresh stores, a worker in another process, and the report's format."""

import asyncio
import mmap
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

import becalm

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import postgres

NewStore = Callable[[], AbstractContextManager[str]]
STORES = ("sqlite", "postgres")
_servers: list[Any] = []


@contextmanager
def stores(kind: str) -> Iterator[NewStore]:
    """A source of new, initialised stores of one kind, at their default durability."""
    if kind == "postgres":
        with postgres_server() as server:
            yield server.new_store
    else:
        yield _sqlite_store


@contextmanager
def postgres_server() -> Iterator[Any]:
    with postgres.running() as server:
        _servers.append(server)
        try:
            yield server
        finally:
            _servers.remove(server)


@contextmanager
def _sqlite_store() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/fleet.db"
        becalm.Fleet(url).init()
        yield url


@contextmanager
def worker_process(url: str, agent: Any, **options: Any) -> Iterator[int]:
    process = multiprocessing.get_context("spawn").Process(
        target=_work, args=(url, agent.fn.__module__, agent.name, options)
    )
    process.start()
    try:
        yield process.pid or 0
    finally:
        os.kill(process.pid or 0, signal.SIGTERM)
        process.join()


def _work(url: str, module: str, name: str, options: dict[str, Any]) -> None:
    worker = becalm.Worker(getattr(sys.modules[module], name), url=url, **options)
    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    asyncio.run(worker.run())


def work_until_idle(url: str, agent: Any, **options: Any) -> float:
    """The seconds from starting a worker here until it has finished every run and stopped."""
    worker = becalm.Worker(agent, url=url, **options)
    began = time.perf_counter()
    asyncio.run(worker.run(until_idle=True))
    return time.perf_counter() - began


def server_cpu_s() -> float:
    """The CPU time so far of the PostgreSQL servers that are running here, with their processes that have ended."""
    total = 0.0
    for server in _servers:
        first = psutil.Process(int((server.data / "postmaster.pid").read_text().split()[0]))
        for process in first.children():
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:2])
        total += sum(first.cpu_times()[:4])
    return total


@cache
def marks(path: str) -> "memoryview[float]":
    """The numbers in a file, in which agents of any process note what they have done."""
    with open(path, "r+b") as file:
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


def median(measure: Callable[[], float], times: int) -> float:
    return statistics.median(measure() for _ in range(times))


def report(what: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{what:<62} {figure:>14}  {target:<26} {verdict}".rstrip(), flush=True)
