"""A worker that can crash without taking the process with it."""

import asyncio
from contextlib import closing

from becalm.store.workers import workers
from becalm.worker.host import Host
from becalm.worker.worker import Worker


class _Crashed(Exception):
    pass


class CrashableWorker(Worker):
    """A worker that `crash` stops as a kill would, while the test goes on."""

    host: Host | None = None
    crashed = False

    async def run_until_crash(self, *, until_idle: bool) -> None:
        """As `run`, but it also returns after `crash`. Call `declare_dead` then."""

        self.crashed = False
        try:
            await self._serve(lambda host: self._place_runs(host, until_idle))
        except _Crashed:
            self.crashed = True

    def crash(self) -> None:
        """From this instant nothing is written, nothing is delivered and no call starts."""
        if self.host is not None and not self.host.session.failed.done():
            self.host.halt()
            self.host.session.failed.set_exception(_Crashed())

    async def declare_dead(self) -> None:
        """Do what a peer does on seeing that the process is gone."""
        if (host := self.host) is None:
            return
        if host.tasks:
            await asyncio.wait(list(host.tasks))

        def remove() -> None:
            host.session._thread.join()  # A commit that is under way could claim runs after its removal.
            with closing(self._store), self._store.write() as tx:
                workers.remove(tx, host.session.worker.id)

        await asyncio.to_thread(remove)

    async def _place_runs(self, host: Host, until_idle: bool) -> None:
        self.host = host
        await self._claim_runs(host, until_idle)
