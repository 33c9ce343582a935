"""The step that every release shares."""

import hashlib
import os
import random
import time
from dataclasses import dataclass

import becalm
from becalm.demo.app import database

READ_BYTES = 4 * 2**20


@dataclass
class Facts:
    lines: int
    sha256: str


@becalm.step
def read(path: str, think_s: float) -> Facts:
    """Stands in for a model that reads the file, and takes about `think_s` over it."""
    database().run("INSERT INTO reads VALUES (?)", os.fsencode(path))
    time.sleep(think_s * random.uniform(0.5, 1.5))
    try:
        with open(path, "rb") as file:
            content = file.read(READ_BYTES)
    except OSError:
        return Facts(0, "unreadable")
    return Facts(content.count(b"\n"), hashlib.sha256(content).hexdigest())
