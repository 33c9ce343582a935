import sys
import threading

import becalm


def here():
    return f"{__file__}:{sys._getframe(1).f_lineno}"


def warnings(caplog, words):
    return [record.getMessage() for record in caplog.records if words in record.getMessage()]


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
