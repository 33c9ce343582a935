"""How the thread that works on a workspace reaches the store."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import wait
from typing import Any, TypeVar

from becalm.model.errors import StoreUnavailable
from becalm.runtime import journal
from becalm.runtime.state.execution import Abandoned, Execution
from becalm.store import run_keys
from becalm.store.connection import Tx
from becalm.store.group_commit.batch import Write
from becalm.store.runs import contents
from becalm.workspaces import outside

T = TypeVar("T")

log = logging.getLogger("becalm")

POLL_S = 0.2


class Storing:
    """Fetches and keeps a run's objects. Its writes go with the worker's commits, and are fenced like any other."""

    def __init__(self, ex: Execution) -> None:
        self._ex, self._outside = ex, outside.configured()
        self._folder = f"{ex.run.n}-{secrets.token_hex(8)}"
        """Never used twice, so that `prune` cannot delete an object that has since been put there again."""

    def fetch(self, digest: str) -> bytes | None:
        ex = self._ex
        return contents.fetched(self._on_loop(lambda: ex.session.read(lambda tx: contents.find(tx, ex.run.n, digest))))

    def keep(self, objects: Mapping[str, bytes], large: bool) -> None:
        if not (large and self._outside and all(self._put_outside(*each) for each in objects.items())):
            self._commit(lambda tx: contents.add(tx, self._ex.run, objects))

    def _put_outside(self, digest: str, data: bytes) -> bool:
        url = f"{self._outside}/{self._folder}/{digest}"
        try:
            where, key = self._commit(lambda tx: contents.add_outside(tx, self._ex.run, digest, url))
            outside.put(where, run_keys.under(key, data))
        except StoreUnavailable as error:  # The call has been made, and a pause may be waiting for its outcome.
            log.warning("%s Until run %s next parks, its files go in the store.", error, self._ex.run.id)
            self._outside = None
        return self._outside is not None

    def _commit(self, change: Callable[[Tx], T]) -> T:
        result: T = self._on_loop(lambda: journal.commit(self._ex, Write.doing(self._ex.claim, change)))
        return result

    def _on_loop(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        ex = self._ex
        if ex.over:
            raise Abandoned
        future = asyncio.run_coroutine_threadsafe(work(), ex.loop)
        while not wait([future], POLL_S).done:
            if ex.closed or ex.loop.is_closed():
                future.cancel()
                raise Abandoned
        return future.result()
