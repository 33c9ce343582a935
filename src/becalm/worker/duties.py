"""What every kind of worker does for the fleet between claims. A new duty is a class, and a line in `Duties`."""

from typing import Protocol

from becalm.store import scopes
from becalm.store.scopes import Sql
from becalm.worker.early_validation import EarlyValidation
from becalm.worker.host import Host
from becalm.worker.recalls import Recalls
from becalm.worker.ticker import Ticker


class Duty(Protocol):
    """Makes runs ready, or quicker to resume. It must ask nothing of the store in a fleet that has no use for it."""

    more_soon: bool
    """Whether runs will be ready so soon that the worker is not idle."""

    async def look(self, *, may_be_idle: bool) -> float:
        """Do what is due, and return how long until the next look. With `may_be_idle`, there may be no next one."""


class Duties:
    """`among` are the runs that the worker takes."""

    def __init__(self, host: Host, among: Sql = scopes.TRUE) -> None:
        self._all: list[Duty] = [Ticker(host, among), Recalls(host, among), EarlyValidation(host, among)]

    async def look(self, *, may_be_idle: bool) -> float:
        return min([await duty.look(may_be_idle=may_be_idle) for duty in self._all])

    @property
    def more_soon(self) -> bool:
        return any(duty.more_soon for duty in self._all)
