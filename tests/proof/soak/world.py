"""Everything outside becalm: one file that every process appends its observations to.

The file is the upstream too. An effect has happened if, and only if, its `happened` line is there.
"""

import json
import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from becalm.store.workers import process


def folder():
    return Path(os.environ["WORLD"])


def _file():
    return f"{os.environ['WORLD']}/observations"


def name_of(pid):
    """A process's name. Its id alone would not do, because a long soak sees ids used again."""
    return f"{pid}@{process.start_of(pid)}"


def note(kind, /, **fields):
    # SIGKILL can cut a write short, so each line begins with a newline as well.
    line = f"\n{json.dumps({'is': kind, 'at': time.monotonic(), **fields})}\n"
    with open(_file(), "ab", buffering=0) as file:
        file.write(line.encode())


def size():
    return os.path.getsize(_file())


def receipt_for(key, since):
    """Ask the upstream what it did under this key, after the file had reached this size."""
    with open(_file(), "rb") as file:
        file.seek(since)
        for line in file:
            if key.encode() in line and (seen := _parse(line)) and seen["is"] == "happened":
                return seen["receipt"]
    return None


def _parse(line):
    with suppress(ValueError):
        return json.loads(line)
    return None


class World:
    """Follows the file, for the process that runs the soak."""

    def __init__(self):
        Path(_file()).touch()
        self._lock, self._read_to = threading.Lock(), 0
        self._observations, self._by_kind = [], defaultdict(list)
        self._flying, self._receipts = {}, {}

    def observations(self):
        self._catch_up()
        return self._observations

    def of(self, kind):
        self._catch_up()
        return self._by_kind[kind]

    def in_flight(self, process=None):
        """The kinds of the calls that this process, or any, has begun and not ended."""
        self._catch_up()
        with self._lock:
            return [began["kind"] for began in self._flying.values() if process in (None, began["process"])]

    def end_calls_of(self, process):
        """Returns the kinds of the calls that the process's death cut off."""
        cut_off = self.in_flight(process)
        with self._lock:
            self._flying = {attempt: began for attempt, began in self._flying.items() if began["process"] != process}
        return cut_off

    def receipt(self, site):
        self._catch_up()
        return self._receipts.get(site)

    def _catch_up(self):
        with self._lock, open(_file(), "rb") as file:
            file.seek(self._read_to)
            whole_lines, _, _ = file.read().rpartition(b"\n")
            self._read_to += len(whole_lines)
            for seen in filter(None, map(_parse, filter(None, whole_lines.split(b"\n")))):
                self._take(seen)

    def _take(self, seen):
        if seen["is"] == "began":
            self._flying[seen["attempt"]] = seen
        elif seen["is"] == "ended":
            del self._flying[seen["attempt"]]
        elif seen["is"] == "happened":
            if self._receipts.get(seen["site"]) == seen["receipt"] == seen["key"]:
                return  # Only the idempotent upstream gives its key as the receipt, and it acts on a key once.
            self._receipts[seen["site"]] = seen["receipt"]
        self._observations.append(seen)
        self._by_kind[seen["is"]].append(seen)
