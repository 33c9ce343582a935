"""Connections to PostgreSQL on which neither side waits for ever for the other."""

import threading
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from typing import Any

import psycopg

CHANNEL = "becalm"
SILENCE_S = 3.0
"""How long the server may say nothing before it is asked whether it is still working."""
LISTEN_AGAIN_S = 10.0
_TICK_S = 0.1


class Link(psycopg.Connection[Any]):
    """A connection that gives up on silence. TCP keepalives miss a proxy that takes bytes and never answers."""

    options: Mapping[str, Any]
    silence_s = SILENCE_S
    backend: int | None = None
    """The server's process for the open transaction, once that is known."""
    _listening = False

    @classmethod
    def open(cls, options: Mapping[str, Any]) -> "Link":
        link = cls.connect(**options, autocommit=True, prepare_threshold=None)
        link.options = options
        return link

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **kwargs: Any) -> Any:
        return super().wait(gen if self._listening else self._watched(gen), *args, **kwargs)

    def hear(self, wake: Callable[[], None], for_s: float) -> None:
        """Call `wake` for each notification. Silence is no fault meanwhile."""
        self._listening = True
        for _ in self.notifies(timeout=for_s):
            wake()
        self._listening = False

    def _watched(self, gen: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        # psycopg wakes every tick. Counting those, not the clock, leaves out time that this process was frozen.
        ticks = 0
        try:
            wanted = next(gen)
            while True:
                ready = yield wanted
                ticks = 0 if ready else ticks + 1
                if ticks * _TICK_S > self.silence_s:
                    if not self._server_is_working():
                        self.close()
                        raise psycopg.OperationalError("the server stopped answering")
                    ticks = 0
                wanted = gen.send(ready)
        except StopIteration as stop:
            return stop.value

    def _server_is_working(self) -> bool:
        """A slow statement must be left to finish, or it would be tried again for ever."""
        if self.backend is None:
            return False
        working = """SELECT 1 FROM pg_stat_activity
                     WHERE pid = %s AND state IS NOT NULL AND wait_event_type IS DISTINCT FROM 'Client'"""
        with suppress(psycopg.Error), Link.open(self.options) as other:
            return bool(other.execute(working, [self.backend]).fetchall())
        return False


def end_stalled_holders(options: Mapping[str, Any], lock_key: int, stalled_s: float) -> None:
    """End the sessions that hold the lock while their client is stuck in the middle of a message.

    The server's own timeouts do not cover that, so a frozen or cut-off process would stop the whole fleet.
    """
    end = """SELECT pg_terminate_backend(a.pid) FROM pg_locks l JOIN pg_stat_activity a ON a.pid = l.pid
             WHERE l.locktype = 'advisory' AND l.granted AND ((l.classid::int8 << 32) | l.objid::int8) = %s
               AND a.datname = current_database() AND a.state = 'active' AND a.wait_event_type = 'Client'
               AND a.state_change < clock_timestamp() - make_interval(secs => %s)"""
    with suppress(psycopg.Error), Link.open(options) as link:
        link.execute(end, [lock_key, stalled_s])


def relay(options: Mapping[str, Any], wake: Callable[[], None], stopped: threading.Event) -> None:
    """Call `wake` for each notification until `stopped` is set."""
    while not stopped.is_set():
        with suppress(psycopg.Error), Link.open(options) as link:
            # Behind a pooler, LISTEN would stay on a connection that others share, and never reach this one.
            if link.execute("SELECT pg_backend_pid()").fetchone() != (link.info.backend_pid,):
                return
            while not stopped.is_set():
                link.execute(f"LISTEN {CHANNEL}")  # Repeating it shows whether the connection is still there.
                again_at = time.monotonic() + LISTEN_AGAIN_S
                while not stopped.is_set() and time.monotonic() < again_at:
                    link.hear(wake, 0.5)
        stopped.wait(1.0)
