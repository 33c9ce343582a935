"""The soak's own times stretch on a busy machine, where a commit can take longer than a short lease."""

import os
import time


def stretched(seconds):
    waiting_per_core = os.getloadavg()[0] / os.cpu_count()
    return seconds * min(max(1, waiting_per_core / 3), 8)


def within(seconds, look):
    """Whether `look` comes true in about this time."""
    deadline = time.monotonic() + stretched(seconds)
    while not look():
        if time.monotonic() > deadline:
            return False
        time.sleep(stretched(0.02))
    return True
