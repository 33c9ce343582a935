"""The thread that sends a store's pages. Any number of processes may run one: the store gives each page to one."""

import logging
import os
import threading
from contextlib import suppress
from contextvars import Context
from typing import Self

from becalm.model.errors import StoreError, StoreUnavailable
from becalm.model.names import visible
from becalm.notify import outbox, senders
from becalm.notify.outbox import Delivery
from becalm.store.database import Store
from becalm.store.keyring import fault_for_log
from becalm.store.notifications import notifiers

log = logging.getLogger("becalm")

POLL_S, BUSY_POLL_S = 0.5, 0.1
LOCK_PATIENCE_S = 2.0
FINISH_S = 2.0


class Dispatcher:
    """Sends pages while it is entered. Each attempt has a thread of its own, so a slow receiver holds up no other."""

    def __init__(self, url: str | os.PathLike[str] | None = None) -> None:
        self._store = Store(url, patience_s=LOCK_PATIENCE_S)
        self._thread = threading.Thread(target=Context().run, args=(self._run,), name="becalm-notify", daemon=True)
        self._sending: set[str] = set()
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._finishing = self._in_use = False
        self._told: set[str] = set()

    def start(self) -> None:
        self._thread.start()

    def finish(self, patience_s: float = FINISH_S) -> None:
        """Send what is due or still gathering, for at most this long, and stop. The rest stays in the store."""
        self._finishing = True
        self._wake.set()
        self._thread.join(patience_s)
        self.stop()

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._wake.clear()
            finishing, was_sending = self._finishing, bool(self._sending)
            more = self._look(hurry=finishing)
            if finishing and not more and not was_sending:
                break
            self._wake.wait(BUSY_POLL_S if more else POLL_S)
        self._store.close()

    def _look(self, *, hurry: bool) -> bool:
        """Returns whether there may be more to do at once."""
        try:
            return self._take_turns(hurry)
        except StoreUnavailable:
            return self._in_use
        except Exception as error:  # The thread must outlive any fault, or nobody would ever be paged again.
            self._tell_once(f"Notifications cannot be sent just now: {fault_for_log(error)!r}")
            return False

    def _take_turns(self, hurry: bool) -> bool:
        with self._store.read() as tx:
            known = notifiers.all_notifiers(tx)
            self._in_use = bool(known)
            news = [each.name for each in known if outbox.has_news(tx, each)]
            due = [each for each in known if each.name not in self._sending and outbox.next_page(tx, each, hurry=hurry)]
            ready = [each.name for each in due if not outbox.resting(tx, each)]
        if due and not senders.installed():
            self._tell_once(senders.NOT_INSTALLED)
            due, ready = [], []
        if news or ready:
            with self._store.write() as tx:
                for each in notifiers.all_notifiers(tx):
                    outbox.gather(tx, each)
                claimed = [outbox.claim(tx, each, hurry) for each in notifiers.all_notifiers(tx) if each.name in ready]
            for delivery in filter(None, claimed):
                self._sending.add(delivery.notifier.name)
                threading.Thread(target=self._send, args=(delivery,), name="becalm-page", daemon=True).start()
        return bool(news or due)

    def _send(self, delivery: Delivery) -> None:
        name, failure = delivery.notifier.name, senders.send(delivery.notifier, delivery.message, delivery.reached)
        if failure is not None:
            log.warning("A page to %s was not delivered, and is kept. %s", visible(name), failure.why)
        try:
            while True:
                with suppress(StoreError), self._store.write() as tx:
                    return outbox.record(tx, delivery, failure)
                if self._stopped.wait(POLL_S):
                    return None
        finally:
            self._sending.discard(name)
            self._wake.set()

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            log.warning("%s", visible(text))
