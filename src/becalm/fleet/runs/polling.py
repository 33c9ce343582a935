"""One thread that looks at the store for all who wait, however many they are."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Generic, TypeVar

from becalm.model.errors import StoreUnavailable

K = TypeVar("K")
V = TypeVar("V")


class Poller(Generic[K, V]):
    """Calls `look` with every key that someone waits for, until it has a value for each. Equal keys share theirs."""

    def __init__(self, look: Callable[[Sequence[K]], Mapping[K, V]]) -> None:
        self.look = look
        self._lock = threading.Lock()
        self._waiting: dict[Future[V], tuple[K, float]] = {}
        self._thread: threading.Thread | None = None

    @contextmanager
    def waiting(self, key: K, interval_s: float) -> Iterator[Future[V]]:
        """Give a future for the key's value, which is looked for this often until the block ends."""
        future: Future[V] = Future()
        with self._lock:
            self._waiting[future] = (key, interval_s)
            if self._thread is None or not self._thread.is_alive():  # A forked child does not inherit it.
                self._thread = threading.Thread(target=self._run, args=[interval_s], name="becalm-poller", daemon=True)
                self._thread.start()
        try:
            yield future
        finally:
            with self._lock:
                self._waiting.pop(future, None)

    def _run(self, rest_s: float) -> None:
        while True:
            time.sleep(rest_s)
            with self._lock:
                if not (waiting := dict(self._waiting)):
                    self._thread = None
                    return
            self._answer({future: key for future, (key, _) in waiting.items()})
            rest_s = min(interval_s for _, interval_s in waiting.values())

    def _answer(self, keys: Mapping[Future[V], K]) -> None:
        try:
            found = self.look(list(set(keys.values())))
        except StoreUnavailable:
            return
        except Exception as error:
            for future in filter(self._claim, keys):
                future.set_exception(error)
        else:
            for future, key in keys.items():
                if key in found and self._claim(future):
                    future.set_result(found[key])

    def _claim(self, future: Future[V]) -> bool:
        """Stop looking for it, and say whether it is still wanted."""
        with self._lock:
            return self._waiting.pop(future, None) is not None and future.set_running_or_notify_cancel()
