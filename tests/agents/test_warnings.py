import socket
import subprocess
import sys
import threading

from support.errands import go_on

import becalm


def here():
    return f"{__file__}:{sys._getframe(1).f_lineno}"


def warnings(caplog, words):
    return [record.getMessage() for record in caplog.records if words in record.getMessage()]


def test_io_outside_a_call_is_warned_of_once_with_its_line_and_io_inside_is_not(harness, caplog):
    lines = []

    with socket.create_server(("127.0.0.1", 0)) as server:

        @becalm.step
        async def proper():
            socket.create_connection(server.getsockname()).close()

        @becalm.agent
        async def leaky():
            await proper()
            lines.append((socket.create_connection(server.getsockname()).close(), here())[1])
            lines.append((subprocess.run(["true"], check=True), here())[1])
            await becalm.receive("go")

        assert go_on(harness, harness.run(leaky)).status == "done"
    said = [text.partition(" outside any call")[0] for text in warnings(caplog, "outside any call")]
    assert said == [f"{lines[0]} opens a connection", f"{lines[1]} starts a process"]


def test_a_call_that_blocks_the_event_loop_is_warned_of_with_its_line(harness, caplog, monkeypatch):
    warned = threading.Event()
    monkeypatch.setattr(caplog.handler, "flush", warned.set)

    @becalm.step
    async def hog():
        return (here(), warned.wait(60))[0]

    @becalm.agent
    async def rude():
        return await hog()

    line = harness.run(rude).result
    assert warnings(caplog, "blocks the event loop")[0].startswith(f"{line} blocks")
