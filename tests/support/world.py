"""The world outside becalm, as agents under test touch it: files in the folder that $WORLD names."""

import asyncio
import os
import signal
import time
from pathlib import Path


def _path(name):
    return Path(os.environ["WORLD"], name)


def did(log, line):
    """Leave a mark that no crash can undo."""
    with _path(log).open("a") as file:
        file.write(f"{line}\n")


def lines(log):
    return _path(log).read_text().splitlines() if _path(log).exists() else []


async def wait_at(door):
    """Say that the code is here, and stay until the test opens the door."""
    did(f"at-{door}", os.getpid())
    while not _path(f"open-{door}").exists():
        await asyncio.sleep(0.005)


def block_at(door):
    did(f"at-{door}", os.getpid())
    while not _path(f"open-{door}").exists():
        time.sleep(0.005)


def die_once(place):
    """SIGKILL this process, the first time that any process gets here."""
    if not lines(f"died-{place}"):
        did(f"died-{place}", os.getpid())
        os.kill(os.getpid(), signal.SIGKILL)
