"""One run blocks its worker's event loop, or a process that a call started outlives it."""

import asyncio
import os
import sys
from types import SimpleNamespace

import psutil
import pytest
import uvloop
from support.embedded import working
from support.faults import kill
from support.processes import eventually, reaches
from support.world import did

import becalm

AGENTS = """
    @becalm.step
    async def read(name):
        await wait_at("page")
        return name

    @becalm.effect
    async def charge(name):
        await wait_at("page")
        did("charges", name)

    @becalm.step
    async def hog():
        while not lines("unblock"):  # The line to blame.
            pass

    @becalm.agent
    async def job(name: str):
        if name == "guilty":
            await becalm.receive("go")
            await hog()
            did("guilty", "went on")
        await (charge if name == "paying" else read)(name)
"""


def blocked_worker(fleet, cli, world, *options):
    cli.write(AGENTS)
    for name in ("reading", "paying", "guilty"):
        fleet.start("job", name, id=name)
    stuck = cli.worker(*options)
    world.arrival("page", 2)
    fleet.send("guilty", "go", None)
    eventually(lambda: fleet.workers()[0].state == "blocked", "the worker to say that it is blocked")
    return stuck


def test_a_run_that_blocks_the_loop_is_named_and_held_and_its_neighbours_move(fleet, cli, world):
    stuck = blocked_worker(fleet, cli, world, "--lease", "1s")
    paused = cli("pause", "guilty", "--reason", "test", "--id", "h", "--timeout", "1ms", status=None)
    for said in (paused.stderr, cli("status").stdout, cli("workers").stdout):
        assert "has blocked its event loop" in said and "in run guilty" in said
    fleet.resume("h", wait=False)
    (hold,) = eventually(lambda: fleet.status().holds)
    assert (hold.scope, hold.cause) == ("guilty", "tripwire:blocking")

    world.open("page")
    cli.worker()
    reaches(fleet, "reading", "done")
    assert fleet.show("paying").status == "running"  # Its effect is in flight, and would be in doubt elsewhere.
    did("unblock", "now")
    reaches(fleet, "paying", "done")
    assert fleet.pause(all=True, reason="test").quiet and stuck.poll() is None
    assert world.lines("charges") == ["paying"]


def test_a_run_that_blocks_the_loop_can_be_cancelled(fleet, cli, world):
    blocked_worker(fleet, cli, world, "--lease", "1s")
    fleet.cancel("guilty")
    reaches(fleet, "guilty", "cancelled")


def test_a_blocked_worker_that_is_told_to_stop_holds_the_run_so_that_the_next_is_spared(fleet, cli, world):
    stuck = blocked_worker(fleet, cli, world, "--lease", "5m", "--drain", "500ms")
    stuck.terminate()
    assert stuck.wait() == 3
    world.open("page")
    cli.work()
    assert [fleet.show(run).status for run in ("guilty", "reading")] == ["paused", "done"]


WRITER = "from support.world import *; block_at('writing'); did('log', 'wrote')"
STARTS = {
    "subprocess": "subprocess.run([sys.executable, '-c', WRITER])",
    "own environment": "subprocess.run([sys.executable, '-c', WRITER], env=bare, start_new_session=True)",
    "shell": "os.system(shlex.join([sys.executable, '-c', WRITER]))",
    "fork": "(p := multiprocessing.get_context('fork').Process(target=exec, args=[WRITER, {}])).start(); p.join()",
}


@pytest.mark.parametrize("way", STARTS)
def test_a_killed_workers_subprocess_stands_in_the_way_of_quiet_until_it_ends(way, fleet, cli, world):
    cli.write(f"""
        import multiprocessing, os, shlex, subprocess, sys
        WRITER, bare = {WRITER!r}, {{name: os.environ[name] for name in ("WORLD", "PYTHONPATH")}}

        @becalm.step
        def build():
            {STARTS[way]}

        @becalm.agent
        async def job():
            await build()
    """)
    fleet.start("job", id="r")
    worker = cli.worker()
    (orphan,) = world.arrival("writing")
    kill(worker)
    try:
        waited = fleet.pause(all=True, reason="migration", id="h", timeout="10ms")
        assert not waited.quiet and f"{orphan} (" in "".join(waited.stuck.values())
    finally:
        world.open("writing")
    assert fleet.pause(all=True, reason="migration", id="h").quiet and world.lines("log") == ["wrote"]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_step_that_is_interrupted_takes_its_processes_with_it(fleet, url, world, monkeypatch, run):
    monkeypatch.setattr("support.embedded.asyncio", SimpleNamespace(run=run))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))

    @becalm.step
    async def build():
        await (await asyncio.create_subprocess_exec(sys.executable, "-c", WRITER)).wait()

    @becalm.agent
    async def job():
        await build()

    fleet.start(job)
    with working(url, job):
        (child,) = world.arrival("writing")
        try:
            assert fleet.pause(all=True, reason="migration", interrupt_steps=0).quiet and not is_running(child)
        finally:
            world.open("writing")
