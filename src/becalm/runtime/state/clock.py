"""What `loop.time()` says to an agent's own code.

It moves only when an outcome or a timer reaches the agent, and to a time that is recorded with it. So code that
compares it with a deadline, as anyio's timeouts do, decides the same in a replay. It leaves held time out.
"""

import asyncio
import math

from becalm.journal import entries

TICK_S = 2**-20
"""Each reading adds this, so that a loop which only polls the clock ends. Sums of it are exact in a float."""


def real_time(loop: asyncio.AbstractEventLoop) -> float:
    """The loop's own time, whoever asks."""
    return type(loop).time(loop)


class Clock:
    """A run's own clock."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.used = False
        """It starts at the agent's first reading. Until then, nothing is recorded of it."""
        self._start = float(math.floor(real_time(loop)))
        self._shown = 0.0
        self._elapsed = 0.0
        self._running_since: float | None = None

    def read(self) -> float:
        if not self.used:
            self.used = True
            self.skip(self._shown - self._elapsed_now())
        self._shown += TICK_S
        return self.shown

    @property
    def shown(self) -> float:
        return self._start + self._shown

    def ticks(self, deadline: float | None = None) -> int:
        """Return the present time, for an entry that will reach the agent. A timer's is past its deadline."""
        elapsed = self._elapsed_now() if deadline is None else max(self._elapsed_now(), deadline - self._start)
        return math.ceil(elapsed / TICK_S)

    def reach(self, entry: entries.Outcome | entries.Timer | None) -> None:
        """The entry is reaching the agent."""
        self._shown = max(self._shown, entry.get("clock", 0) * TICK_S if entry else 0)

    def reach_deadline(self, deadline: float | None) -> None:
        """A timer fires that has no time recorded."""
        if deadline is not None:
            self._shown = max(self._shown, math.ceil((deadline - self._start) / TICK_S) * TICK_S)

    def go_live(self, park: entries.Park | None, parked_s: float) -> None:
        self._elapsed = max(self._shown, park.get("clock", 0) * TICK_S if park else 0) + parked_s
        self.start()

    def skip(self, seconds: float) -> None:
        self._elapsed += seconds

    def start(self) -> None:
        self._elapsed, self._running_since = self._elapsed_now(), real_time(self._loop)

    def stop(self) -> None:
        self._elapsed, self._running_since = self._elapsed_now(), None

    def _elapsed_now(self) -> float:
        since = self._running_since
        return self._elapsed + (0.0 if since is None else real_time(self._loop) - since)
