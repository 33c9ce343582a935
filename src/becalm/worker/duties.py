"""What every kind of worker does for the fleet between claims. A new duty is a class, and a line in `Duties`."""

import math
import time
from typing import Protocol

from becalm.store import scopes
from becalm.store.scopes import Sql
from becalm.worker.early_validation import EarlyValidation
from becalm.worker.host import Host
from becalm.worker.long_histories import tell_if_long
from becalm.worker.recalls import Recalls
from becalm.worker.ticker import Ticker


class Duty(Protocol):
    """Most make runs ready. One must ask nothing of the store in a fleet that has no use for it."""

    more_soon: bool
    """Whether runs will be ready so soon that the worker is not idle."""

    async def look(self, *, may_be_idle: bool) -> float:
        """Do what is due, and return how long until the next look. With `may_be_idle`, there may be no next one."""


class LongHistories:
    """Looks at the runs that stay on the worker. The host looks at each that leaves."""

    more_soon = False

    def __init__(self, host: Host) -> None:
        self._host, self._due = host, 0.0

    async def look(self, *, may_be_idle: bool) -> float:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + 1
            for ex in self._host.executions.values():
                tell_if_long(ex)
        return math.inf


class Duties:
    """`among` are the runs that the worker takes."""

    def __init__(self, host: Host, among: Sql = scopes.TRUE) -> None:
        self._all: list[Duty] = [
            Ticker(host, among),
            Recalls(host, among),
            EarlyValidation(host, among),
            LongHistories(host),
        ]

    async def look(self, *, may_be_idle: bool) -> float:
        return min([await duty.look(may_be_idle=may_be_idle) for duty in self._all])

    @property
    def more_soon(self) -> bool:
        return any(duty.more_soon for duty in self._all)
