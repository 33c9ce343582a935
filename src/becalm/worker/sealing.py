"""What a worker does with the ledger's key: it seals journal heads, and signs new events in the background."""

import asyncio
import logging
import threading
from concurrent.futures import CancelledError, wait
from contextlib import closing, suppress

from becalm.ledger import keyfile, signing
from becalm.ledger.keyfile import Key
from becalm.model.errors import BecalmError, NotFound, Refused, StoreUnavailable
from becalm.model.names import visible
from becalm.store.database import Store
from becalm.store.group_commit.batch import Batch
from becalm.store.group_commit.session import LOCK_PATIENCE_S, Session
from becalm.store.ledger import seals
from becalm.store.workers import workers

log = logging.getLogger("becalm")

EVERY_S = 2.0


class Sealing:
    """Holds the key, and follows it when it is rotated."""

    def __init__(self, url: str, session: Session) -> None:
        self._store, self._session = Store(url, patience_s=LOCK_PATIENCE_S), session
        self._key: Key | None = None
        self._stopped = threading.Event()
        self._warned: str | None = None

    async def start(self) -> None:
        """Raises unless this worker can seal as the store requires. Call it before any claim."""
        await self._take_up(keyfile.find(self._store))
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._keep_up, args=[loop], name="becalm-ledger", daemon=True).start()

    async def finish(self) -> None:
        """Sign what the last executions logged."""
        self.stop()
        if self._key is not None:
            await asyncio.to_thread(self._sign_last, self._key)

    def stop(self) -> None:
        self._stopped.set()

    async def _take_up(self, key: Key | None) -> None:
        if key is None:
            if not self._session.rules.has_the_key:
                raise Refused(
                    "This store's journals are sealed, so a worker needs the ledger's key to take runs. Name its file "
                    f"with {keyfile.VARIABLE} or, if it is gone for good: becalm ledger rotate --lost"
                )
        elif await self._session.transact(lambda batch: self._seal_with(batch, key)):
            self._key = key
        else:
            raise Refused(
                f"The store does not accept the key at {key.path}, so this worker takes no runs. The key is old, "
                "damaged or another store's, or the store was changed. Find out which: becalm ledger verify"
            )

    def _seal_with(self, batch: Batch, key: Key) -> bool:
        tx, worker = batch.tx, self._session.worker
        if seals.sealed_by(tx) != key.seal.id:
            if not seals.has_ticket(tx, key.seal):
                return False
            if key.takes_over is not None and key.takes_over.id != seals.sealed_by(tx):
                return False  # Its file is damaged, and taking over would leave every parked run without a seal.
            if not keyfile.is_named() and any(each.machine != worker.machine for each in workers.all_workers(tx)):
                # A key that happens to lie on one machine must not shut out the workers of all the others.
                if key.takes_over is not None:
                    batch.seal_with(key.takes_over)
                return True
            seals.take_over(tx, key.seal, key.takes_over, worker.id)
        batch.seal_with(key.seal)
        return True

    def _keep_up(self, loop: asyncio.AbstractEventLoop) -> None:
        with closing(self._store):
            while not self._stopped.wait(EVERY_S):
                try:
                    self._follow_key(loop)
                    while self._key and not self._stopped.is_set() and signing.sign_some(self._store, self._key):
                        pass
                    self._warned = None
                except StoreUnavailable:
                    continue  # The writer reports outages.
                except BecalmError as error:
                    self._warn(error)
                except CancelledError:  # The event loop is closing.
                    return

    def _follow_key(self, loop: asyncio.AbstractEventLoop) -> None:
        """A key that is made or rotated is taken up without a restart. One that vanishes stays in use."""
        key = self._key
        with suppress(NotFound):
            key = keyfile.find(self._store) or key
        if (key and key.public) != (self._key and self._key.public) or not self._session.rules.has_the_key:
            taking = asyncio.run_coroutine_threadsafe(self._take_up(key), loop)
            while not wait([taking], EVERY_S).done:
                if self._stopped.is_set():
                    return
            taking.result()

    def _sign_last(self, key: Key) -> None:
        with closing(Store(self._store.url, patience_s=LOCK_PATIENCE_S)) as store:
            try:
                signing.sign_some(store, key)
            except BecalmError as error:
                self._warn(error)

    def _warn(self, error: BecalmError) -> None:
        if str(error) != self._warned:
            log.warning("The ledger needs attention. %s", visible(str(error)))
        self._warned = str(error)
