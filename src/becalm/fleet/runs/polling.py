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

    def __init__(self, look: Callable[[Sequence[K]], Mapping[K, V]], tick_s: float) -> None:
        self.look, self._tick_s = look, tick_s
        self._lock = threading.Lock()
        self._waiting: dict[Future[V], tuple[K, float]] = {}
        self._looked: dict[float, float] = {}
        """When the keys of each interval were last looked for."""
        self._thread: threading.Thread | None = None

    @contextmanager
    def waiting(self, key: K, interval_s: float) -> Iterator[Future[V]]:
        """Give a future for the key's value, which is looked for this often, or at each tick, until the block ends."""
        future: Future[V] = Future()
        with self._lock:
            self._waiting[future] = (key, interval_s)
            if self._thread is None or not self._thread.is_alive():  # A forked child does not inherit it.
                self._thread = threading.Thread(target=self._run, name="becalm-poller", daemon=True)
                self._thread.start()
        try:
            yield future
        finally:
            with self._lock:
                self._waiting.pop(future, None)

    def _run(self) -> None:
        while True:
            began = time.monotonic()
            with self._lock:
                if not self._waiting:
                    self._thread = None
                    return
                due = {every for _, every in self._waiting.values() if began - self._looked.get(every, 0) >= every}
                keys = {future: key for future, (key, every) in self._waiting.items() if every in due}
            self._looked |= dict.fromkeys(due, began)
            if keys:
                self._answer(keys)
            time.sleep(max(began + self._tick_s - time.monotonic(), self._tick_s / 4))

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
