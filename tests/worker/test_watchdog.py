"""How long the watchdog takes a block to have lasted."""

import os
import signal
import subprocess
import sys
import time

FREEZES = """
import asyncio, queue, signal
from becalm.worker.watchdog import watching

async def main():
    told = queue.Queue()
    with watching(asyncio.get_running_loop(), told.put):
        while (before := told.get()) is None:
            pass
        signal.raise_signal(signal.SIGSTOP)
        print(told.get().seconds - before.seconds)

asyncio.run(main())
"""


def test_the_time_that_a_process_was_frozen_is_not_blamed_on_its_run(tmp_path):
    (tmp_path / "freezes.py").write_text(FREEZES)
    with subprocess.Popen([sys.executable, tmp_path / "freezes.py"], stdout=subprocess.PIPE) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        time.sleep(2)  # The length of the freeze.
        process.send_signal(signal.SIGCONT)
        assert float(process.stdout.read()) == 0.5
