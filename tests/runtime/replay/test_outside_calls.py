"""What agent code may and may not do outside calls."""

import asyncio
import importlib
import logging
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import copy_context

import httpx
import psycopg
import pytest
import uvloop
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter
from support.errands import go_on, send

import becalm
from becalm.runtime import journal

on_both_loops = pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


class Outside:
    """A server that counts connections, and a command that counts how often it ran."""

    def __init__(self, server, marks):
        self._server, self._marks, self.address = server, marks, server.getsockname()
        self.command = f"echo >> {marks}"

    def connect(self):
        socket.create_connection(self.address).close()

    def visits(self):
        count = len(self._marks.read_text())
        with suppress(BlockingIOError):
            while True:
                self._server.accept()[0].close()
                count += 1
        return count


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "marks").touch()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield Outside(server, tmp_path / "marks")


async def a_socket(outside):
    socket.create_connection(outside.address).close()


async def a_stream(outside):
    (await asyncio.open_connection(*outside.address))[1].close()


async def a_client_that_retries(outside):
    await httpx.AsyncHTTPTransport(retries=3, verify=False).handle_async_request(request_to(outside))


async def a_thread(outside):
    (await asyncio.to_thread(socket.create_connection, outside.address)).close()


async def a_pool(outside):
    ThreadPoolExecutor().submit(socket.create_connection, outside.address).result().close()


async def a_pool_in_context(outside):
    ThreadPoolExecutor().submit(copy_context().run, socket.create_connection, outside.address).result().close()


async def a_bare_thread(outside):
    (thread := threading.Thread(target=os.system, args=[outside.command])).start()
    thread.join()


async def a_process(outside):
    subprocess.run(outside.command, shell=True)


async def a_shell(outside):
    os.system(outside.command)


async def a_process_of_the_loop(outside):
    await (await asyncio.create_subprocess_shell(outside.command)).wait()


async def a_database(outside):
    psycopg.connect(host="127.0.0.1", port=outside.address[1], connect_timeout=2)


async def a_database_of_the_loop(outside):
    await psycopg.AsyncConnection.connect(host="127.0.0.1", port=outside.address[1], connect_timeout=2)


def request_to(outside):
    return httpx.Request("GET", f"http://127.0.0.1:{outside.address[1]}", extensions={"timeout": {"read": 0.1}})


WAYS = [a_socket, a_stream, a_thread, a_pool, a_bare_thread, a_process, a_shell, a_process_of_the_loop]


@on_both_loops
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("reach", [*WAYS, a_pool_in_context, a_client_that_retries, a_database, a_database_of_the_loop])
def test_reaching_outside_fails_the_run_with_its_line_even_if_the_error_is_caught(harness, world, outside, run, reach):
    @becalm.agent
    async def leaky():
        await send("before")
        with suppress(BaseException):
            await reach(outside)
        await send("after")

    failed = run(harness.run.aio(leaky))
    assert (outside.visits(), world.lines("sends"), failed.status) == (0, ["before"], "failed")
    assert failed.error.startswith(f"UsageError: {__file__}:{reach.__code__.co_firstlineno + 1} ")


def test_a_loop_that_tries_for_ever_does_not_block_the_worker(harness, outside):
    @becalm.agent
    async def stubborn():
        while True:
            with suppress(Exception):
                return outside.connect()

    assert (harness.run(stubborn).status, outside.visits()) == ("failed", 0)


@on_both_loops
def test_a_call_and_a_block_that_is_safe_to_repeat_may_reach_outside(harness, outside, run):
    @becalm.step
    async def proper():
        for reach in WAYS:
            await reach(outside)

    @becalm.agent
    async def careful():
        await proper()
        with becalm.safe_to_repeat():
            await asyncio.gather(*(reach(outside) for reach in WAYS))

    assert (run(harness.run.aio(careful)).status, outside.visits()) == ("done", 2 * len(WAYS))


def test_imports_log_handlers_and_tracing_exporters_may_reach_outside(harness, outside, tmp_path, monkeypatch):
    (tmp_path / "connects.py").write_text(f"import socket\nsocket.create_connection({outside.address}).close()")
    monkeypatch.syspath_prepend(tmp_path)

    class Handler(logging.Handler):
        def emit(self, record):
            outside.connect()

    class Exporter(SpanExporter):
        def export(self, spans):
            outside.connect()

    logger, tracing = logging.Logger("shop"), TracerProvider(shutdown_on_exit=False)
    logger.addHandler(Handler())
    tracing.add_span_processor(SimpleSpanProcessor(Exporter()))

    @becalm.agent
    async def observed():
        importlib.import_module("connects")
        logger.warning("Working.")
        with tracing.get_tracer("shop").start_as_current_span("work"):
            pass

    assert (harness.run(observed).status, outside.visits()) == ("done", 3)
    del sys.modules["connects"]


@pytest.mark.parametrize("before_the_park", [True, False])
def test_a_run_that_an_earlier_release_parked_waits_for_the_block_and_is_not_failed(
    harness, world, outside, monkeypatch, before_the_park
):
    def version(block):
        @becalm.agent(name="leaky", version=block.__name__)
        async def leaky():
            await send("first")
            if not before_the_park:
                await becalm.receive("go")
            with block():
                outside.connect()
            await send("second")
            if before_the_park:
                await becalm.receive("go")

        return leaky

    def as_format_1(ex, entry, note=journal.note):
        note(ex, {name: entry[name] for name in entry.keys() - {"code"}})

    with monkeypatch.context() as earlier:
        earlier.setattr(journal, "note", as_format_1)
        harness.run(version(becalm.safe_to_repeat), id="r")
    outside.visits()
    refused = go_on(harness, harness.run(version(nullcontext), id="r"))
    assert (refused.status, outside.visits()) == ("refused", 0)
    assert f"{__file__}:" in refused.because and "safe_to_repeat" in refused.because
    assert harness.run(version(becalm.safe_to_repeat), id="r").status == "done"
    assert world.lines("sends") == ["first", "second"]
