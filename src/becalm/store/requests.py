"""Making a client's change once, however often it is sent: the reply is stored in the commit that makes the change."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import sha256

from becalm.model.errors import BecalmError
from becalm.store.connection import Mode, Query, Tx
from becalm.store.database import Store, Wrapped
from becalm.store.keyring import RunKey

KEPT_S = 7 * 86_400


class _Answered(Exception):
    """Another attempt has made the change."""


class _NotCommitted(Exception):
    """Carries a commit's error past code that would take it for that of its next transaction, and go on."""


class RequestStore(Wrapped):
    """The store, for one attempt at one request.

    A reply is known only after the block that makes the change has ended. So within `once` a write stays open until the
    store is next used, and the last one takes the reply with it.
    """

    def __init__(self, store: Store, secret: bytes) -> None:
        super().__init__(store)
        self.id, self._key = sha256(b"id" + secret).hexdigest(), RunKey(sha256(b"reply" + secret).digest())
        self.has_written = self._within_once = False
        self._open: tuple[ExitStack, Tx] | None = None

    def once(self, change: Callable[[], bytes]) -> bytes:
        """Return the reply of the attempt that made the change, which is this one if no other has."""
        if (earlier := self._earlier()) is not None:
            return earlier
        self._within_once = True
        try:
            try:
                return self._stored(change())
            finally:
                self._within_once = False
                self._commit()
        except _NotCommitted as error:
            raise error.args[0] from None
        except (_Answered, BecalmError):  # What it was refused for may be the other attempt's doing.
            if (earlier := self._earlier()) is None:
                raise
            return earlier

    @contextmanager
    def write(self) -> Iterator[Tx]:
        self._commit()
        with ExitStack() as stack:
            tx = stack.enter_context(self.inner.write())
            if self._within_once and self._reply(tx) is not None:
                raise _Answered
            yield tx
            self.has_written = True
            if self._within_once:
                self._open = stack.pop_all(), tx

    @contextmanager
    def transaction(self, mode: Mode, queries: Sequence[Query] = ()) -> Iterator[Tx]:
        self._commit()
        with self.inner.transaction(mode, queries) as tx:
            yield tx

    def wipe_free_space(self) -> None:
        self._commit()
        self.inner.wipe_free_space()

    def _stored(self, reply: bytes) -> bytes:
        if self._open is None and self.has_written:  # It worked in parts, and read last.
            with self.write():
                pass
        if self._open is not None:
            (stack, tx), self._open = self._open, None
            with stack:
                tx.run("DELETE FROM requests WHERE at < ?", tx.now - KEPT_S)
                tx.insert("requests", id=self.id, at=tx.now, reply=self._key.encrypt(reply))
        return reply

    def _commit(self) -> None:
        if self._open is not None:
            (stack, _), self._open = self._open, None
            try:
                stack.close()
            except BecalmError as error:
                raise _NotCommitted(error) from None

    def _earlier(self) -> bytes | None:
        with self.inner.read() as tx:
            return self._reply(tx)

    def _reply(self, tx: Tx) -> bytes | None:
        stored = tx.value("SELECT reply FROM requests WHERE id = ?", self.id)
        return None if stored is None else self._key.decrypt(bytes(stored))
