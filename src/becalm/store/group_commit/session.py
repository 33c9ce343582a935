"""A worker's link to the store, as its event loop sees it."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from becalm.model.errors import StoreUnavailable
from becalm.store.connection import Tx
from becalm.store.database import Store
from becalm.store.group_commit.batch import Batch, Fault, Write
from becalm.store.group_commit.rules import Rules
from becalm.store.group_commit.writer import News, Writer
from becalm.store.runs.output import OutputRow
from becalm.store.workers import workers
from becalm.store.workers.workers import WorkerRow

T = TypeVar("T")

LOCK_PATIENCE_S = 2.0
READ_RETRY_S = 0.2
BUSY_WRITES, GIVE_WAY_S = 16, 0.003


class Session:
    """Hands a worker's writes to its writer. Those that gather during one commit go together in the next."""

    def __init__(
        self, url: str, worker: WorkerRow, *, on_news: Callable[[News], None], report: Callable[[], dict[str, Any]]
    ) -> None:
        self.worker = worker
        self.rules = Rules()
        self.parts: dict[type, Any] = {}
        """What checks keep for the whole worker, by its class."""
        self.may_block: Callable[[], bool] = lambda: False
        """Whether nothing else waits for the event loop, so that it may make a commit itself."""
        self._loop = asyncio.get_running_loop()
        self.failed: asyncio.Future[None] = self._loop.create_future()
        """Gets the error if the writer cannot go on."""
        self._store = Store(url, patience_s=LOCK_PATIENCE_S)
        self.keyring = self._store.keyring
        self.keyring.is_needed = False
        self.where = self._store.dialect.shown
        self._on_news = on_news
        self._context = contextvars.Context()
        self._writer = Writer(self._store, worker, partial(self._on_loop, self._receive), report)
        self._reader = ThreadPoolExecutor(1, "becalm-read")
        self._gathered: list[Write] = []
        self._committing: list[Write] | None = None
        self._clock = self._leased_until = 0.0
        self._reservation_freed: asyncio.Future[None] | None = None
        self._thread = threading.Thread(target=self._write, name="becalm-write", daemon=True)
        self._thread.start()
        self._stop_listening = self._store.dialect.listen(lambda: self._writer.work.put(None))

    def now(self) -> float:
        """The time on the store's clock."""
        return time.monotonic() + self._clock

    @property
    def leased(self) -> bool:
        """Whether the claims are surely still this worker's, so that a call may start."""
        return self._writer.away is None and time.monotonic() < self._leased_until

    def reservation_freed(self) -> asyncio.Future[None]:
        """Done when this worker next frees a reservation. It is shared, so never cancel it."""
        if self._reservation_freed is None:
            self._reservation_freed = self._loop.create_future()
        return self._reservation_freed

    def send(self, write: Write) -> None:
        """Have the write go in the next commit."""
        if not self._gathered and self._committing is None:
            self._loop.call_soon(self._flush, context=self._context)
        self._gathered.append(write)

    def emit(self, row: OutputRow) -> None:
        """Have a chunk stored soon, and no later than any write that is sent after it."""
        self._writer.output.append(row)
        if len(self._writer.output) == 1:
            self._writer.work.put(None)

    def submit(self, write: Write) -> asyncio.Future[Any]:
        """Gives the action's result, or LOST, once the write is durable. Raises what the action raised."""
        done = self._loop.create_future()

        def then(result: object) -> None:
            if done.cancelled():
                return
            if isinstance(result, Fault):
                done.set_exception(result.error)
            else:
                done.set_result(result)

        write.then = then
        self.send(write)
        return done

    async def transact(self, action: Callable[[Batch], T], *, exclusive: bool = True) -> T:
        """Do something in the next commit that needs no claim."""
        result: T = await self.submit(Write(None, action=lambda batch: (action(batch), ()), exclusive=exclusive))
        return result

    async def read(self, query: Callable[[Tx], T]) -> T:
        """Read beside the writer, waiting for the store if it is away."""

        def attempt() -> T:
            with self._store.read() as tx:
                return query(tx)

        while True:
            with suppress(StoreUnavailable):
                return await asyncio.wrap_future(self._reader.submit(attempt))
            await asyncio.sleep(READ_RETRY_S)

    async def retire(self) -> None:
        """Remove the worker from the store. Nothing of it may be in flight."""

        def remove(batch: Batch) -> None:
            self._writer.retiring = True
            workers.remove(batch.tx, self.worker.id)

        await self.transact(remove)

    def report_now(self) -> None:
        self._writer.report_due = 0.0
        self._writer.work.put(None)

    def close(self) -> None:
        """Stop writing. Whatever is not yet committed is lost, as in a crash."""
        self._writer.stopped = True
        self._writer.work.put(None)
        self._leased_until = 0.0
        self._stop_listening()
        self._reader.shutdown(wait=False, cancel_futures=True)
        self._thread.join(0.5)
        self._store.close()

    def _flush(self, delivering: int = 0) -> None:
        """`delivering` is how many writes have just committed, whose runs may soon write again."""
        if self._gathered and self._committing is None:
            # Once a stall has put all the runs in one batch, they would stay so, and the loop would wait for it.
            half = max(2 * BUSY_WRITES, (len(self._gathered) + delivering + 1) // 2)
            if len(self._gathered) > half and not any(write.release for write in self._gathered):
                self._committing, self._gathered = self._gathered[:half], self._gathered[half:]
            else:
                self._committing, self._gathered = self._gathered, []
            if self.may_block():
                self._writer.commit_on_loop(self._committing, self._receive_soon)
            else:
                self._writer.work.put(self._committing)

    def _flush_and_give_way(self, delivering: int) -> None:
        """Let the writer reach its sync before the loop takes the GIL for long, so that the two overlap."""
        self._writer.syncing.clear()
        self._flush(delivering)
        self._writer.syncing.wait(GIVE_WAY_S)

    def _write(self) -> None:
        try:
            self._writer.run()
        except Exception as error:
            self._writer.away = str(error)
            self._on_loop(self._fail, error)

    def _fail(self, error: Exception) -> None:
        if not self.failed.done() and not self._writer.stopped:
            self.failed.set_exception(error)

    def _on_loop(self, callback: Callable[[T], None], value: T) -> None:
        try:
            self._loop.call_soon_threadsafe(callback, value, context=self._context)
        except RuntimeError:  # The loop has closed.
            self._writer.stopped = True

    def _receive_soon(self, news: News) -> None:
        """From the loop's own thread. It waits its turn, since earlier news may be on the way."""
        self._loop.call_soon(self._receive, news, context=self._context)

    def _receive(self, news: News) -> None:
        if self._writer.stopped:
            return
        self.rules, self._clock = news.rules, news.clock
        # The lease is extended here and not in the thread, so that a gate never sees it before the news.
        if news.leased_until is not None:
            self._leased_until = news.leased_until
        self._on_news(news)
        if news.results is not None:
            committed, self._committing = self._committing or [], None
            if self._gathered and len(committed) >= BUSY_WRITES:
                self._flush_and_give_way(len(committed))
            for write, result in zip(committed, news.results, strict=True):
                if write.then is not None:
                    write.then(result)
            self._flush()
        if news.freed and self._reservation_freed is not None:
            self._reservation_freed.set_result(None)
            self._reservation_freed = None
