"""`becalm worker --processes`, with real processes and signals."""

import json
import os
import signal

import psutil
import pytest
from support.marks import sqlite_only
from support.probes import address_of, probe
from support.processes import PATIENCE_S, eventually

AGENTS = """
@becalm.effect
async def pay(run: str) -> None:
    await wait_at("till")
    did("paid", run)

@becalm.step
async def wrap(run: str) -> None:
    did("wrapped", run)

@becalm.agent
async def shopper(run: str) -> None:
    await pay(run)
    await wrap(run)
"""


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def at_the_till(cli, fleet, world):
    """Starts two processes, each in a call of its one run. Gives the supervisor and their ids."""

    def start(*options):
        cli.write(AGENTS)
        for run in "ab":
            fleet.start("shopper", run, id=run)
        supervisor = cli.worker("--processes", 2, "--concurrency", 1, *options)
        return supervisor, world.arrival("till", 2)

    return start


def test_all_drain_once_however_many_signals_come_and_the_probes_speak_for_all(at_the_till, fleet, world):
    supervisor, pids = at_the_till("--health", "127.0.0.1:0", "--drain", "5m", "--json")
    address = address_of(supervisor)
    eventually(lambda: probe(address, "/readyz") == (200, None))
    supervisor.terminate()
    eventually(lambda: [worker.state for worker in fleet.workers()] == ["draining"] * 2)
    for pid in (supervisor.pid, *pids):  # As Ctrl-C does.
        os.kill(pid, signal.SIGINT)
    assert (probe(address, "/readyz"), probe(address, "/livez")) == ((503, "The worker is draining."), (200, None))
    world.open("till")
    assert supervisor.wait(PATIENCE_S) == 0
    assert (len(set(pids)), sorted(world.lines("paid")), world.lines("wrapped")) == (2, ["a", "b"], [])
    assert ([run.status for run in fleet.ls()], fleet.workers()) == (["queued"] * 2, [])
    printed = supervisor.log.read_text()
    assert json.loads(printed[printed.index("{") :]) == {"agents": ["shopper"], "stopped": "drained"}


@sqlite_only
def test_a_call_that_outlasts_the_drain_and_a_frozen_process_make_it_exit_3(at_the_till):
    supervisor, pids = at_the_till("--drain", "100ms", "--health", "127.0.0.1:0", "--lease", "2s")
    address = address_of(supervisor)
    eventually(lambda: probe(address, "/readyz")[0] == 200)
    os.kill(pids[0], signal.SIGSTOP)
    eventually(lambda: probe(address, "/readyz") == (503, f"Process {pids[0]}: It does not answer."))
    supervisor.terminate()
    assert supervisor.wait(PATIENCE_S) == 3
    printed = supervisor.log.read_text()
    assert "The drain took longer" in printed and f"process {pids[0]} outlasted the drain" in printed
    assert all(map(is_gone, pids))


@sqlite_only
def test_a_crash_during_the_drain_makes_it_exit_1(at_the_till, fleet, world):
    supervisor, pids = at_the_till("--drain", "5m")
    supervisor.terminate()
    eventually(lambda: [worker.state for worker in fleet.workers()] == ["draining"] * 2)
    os.kill(pids[0], signal.SIGKILL)
    world.open("till")
    assert supervisor.wait(PATIENCE_S) == 1
    assert f"process {pids[0]} was killed by signal 9. It had not parked" in supervisor.log.read_text()


@sqlite_only
def test_no_process_outlives_a_supervisor_that_is_killed(at_the_till):
    supervisor, pids = at_the_till()
    supervisor.kill()
    eventually(lambda: all(map(is_gone, pids)))


@sqlite_only
def test_a_process_that_crashes_is_replaced_after_a_longer_wait_each_time(cli, fleet, world):
    cli.write("""
        @becalm.step
        async def risky() -> None:
            die_once("first"), die_once("second")

        @becalm.agent
        async def unlucky() -> None:
            await risky()
    """)
    fleet.start("unlucky", id="r")
    printed = cli.work("--processes", 1).stderr
    assert fleet.show("r").status == "done"
    assert [line.partition("signal 9. ")[2] for line in printed.splitlines() if "killed" in line] == [
        "Another starts in 500 ms.",
        "Another starts in 1 s.",
    ]


@sqlite_only
def test_what_keeps_the_processes_from_starting_is_reported_once(cli):
    cli.write("import missing_library")
    assert cli("worker", "agents.py", "--processes", 2, status=1).stderr.count("failed to import") == 1
    assert "from 1 to" in cli("worker", "agents.py", "--processes", 0, status=2).stderr


@sqlite_only
def test_long_lines_of_several_processes_stay_whole(cli, fleet, world):
    cli.write("""
        import sys

        @becalm.step
        async def shout(letter: str) -> None:
            did("shouting", letter)
            while len(lines("shouting")) < 2:
                await asyncio.sleep(0.005)
            for _ in range(5):
                for _ in range(10):
                    sys.stdout.write(letter * 10_000)
                    await asyncio.sleep(0.001)
                print()

        @becalm.agent
        async def crier(letter: str) -> None:
            await shout(letter)
    """)
    for letter in "ab":
        fleet.start("crier", letter)
    done = cli.work("--processes", 2, "--concurrency", 1, "--log-format", "json")
    assert sorted(done.stdout.splitlines()) == ["a" * 100_000] * 5 + ["b" * 100_000] * 5
    assert json.loads(done.stderr.splitlines()[-1])["message"] == "No run is running or ready."
