"""Several statements in one round trip, sent through libpq without the cost of a psycopg cursor for each."""

import select
import time
from collections import Counter
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult
from psycopg.waiting import Ready, Wait

PREPARE_AFTER = 10
"""Planning is half the cost of a group commit's statements."""
MAX_PREPARED, MAX_COUNTED = 100, 1000
PLAN_LASTS_S = 1.0
_UNPLANNED = (b"BEGIN", b"COMMIT")
_FAILED, _FINISHED, _BINARY = ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_SYNC, Format.BINARY


class _Statement(NamedTuple):
    sql: bytes
    types: tuple[int, ...] = ()


class Pipeline:
    """Statements wait here until `exchange`. One that fails skips the rest."""

    def __init__(self, db: psycopg.Connection[Any]) -> None:
        self.may_prepare = False
        self.queued: list[tuple[_Statement, Sequence[Any] | None, Sequence[int] | None]] = []
        self._db, self._values = db, Transformer(db)
        self._uses: Counter[_Statement] = Counter()
        self._prepared: dict[_Statement, bytes] = {}
        self._planned_at = time.monotonic()
        self._results: list[PGresult] = []
        self._failure: psycopg.Error | None = None
        self._is_finished = self._was_between = True

    def add(self, sql: str, params: Sequence[object] = ()) -> None:
        if params:
            values = self._values.dump_sequence(params, [PyFormat.AUTO] * len(params))
            self.queued.append((_Statement(sql.encode(), self._values.types or ()), values, self._values.formats))
        else:
            self.queued.append((_Statement(sql.encode()), None, None))

    def drop_old_plans(self) -> None:
        """The server keeps a plan that suits a small table until it next analyses it, however much that grows."""
        if self._prepared and time.monotonic() > self._planned_at + PLAN_LASTS_S:
            self._planned_at = time.monotonic()
            self.add("DISCARD PLANS")

    def exchange(self) -> list[PGresult]:
        """Run what is queued, and return the results of those statements that have columns."""
        self.send()
        return self.receive()

    def send(self) -> None:
        """Hand what is queued to libpq, which sends as much as it can with no wait."""
        wire, queued, self.queued = self._db.pgconn, self.queued, []
        self._results, self._failure, self._is_finished, self._was_between = [], None, False, True
        try:
            wire.enter_pipeline_mode()
            for statement, values, formats in queued:
                if self.may_prepare and statement not in self._prepared and not statement.sql.startswith(_UNPLANNED):
                    self._prepare_if_frequent(statement)
                if (name := self._prepared.get(statement)) is not None:
                    wire.send_query_prepared(name, values, formats, _BINARY)
                else:
                    wire.send_query_params(statement.sql, values, statement.types, formats, _BINARY)
            wire.pipeline_sync()
        except BaseException:
            self._db.close()
            raise

    def is_answered(self, within_s: float) -> bool:
        """Wait so long at most. Return True if `receive` has all its results, with no error among them."""
        wire, deadline, socket = self._db.pgconn, time.monotonic() + within_s, select.poll()
        try:
            socket.register(wire.socket, select.POLLIN)
            while not self._is_finished and socket.poll(max(0.0, deadline - time.monotonic()) * 1000):
                self._read()
        except psycopg.Error as error:
            self._failure = error
        return self._is_finished

    def receive(self) -> list[PGresult]:
        """Wait for the results of what was sent."""
        try:
            if self._failure is not None:
                raise self._failure
            if not self._is_finished:
                self._db.wait(self._rest())
        except BaseException:
            self._db.close()  # It may be in the middle of a message, and its transaction is lost in any case.
            raise
        return self._results

    def rows(self, result: PGresult) -> list[tuple[Any, ...]]:
        if not result.ntuples:
            return []
        self._values.set_pgresult(result)
        return self._values.load_rows(0, result.ntuples, tuple)

    def _rest(self) -> Generator[Wait, Ready | int, None]:
        wire = self._db.pgconn
        while wire.flush():
            if ((yield Wait.RW) or 0) & Ready.R:
                wire.consume_input()
        self._take_results()
        while not self._is_finished:
            if (yield Wait.R):
                self._read()

    def _read(self) -> None:
        self._db.pgconn.consume_input()
        self._take_results()

    def _take_results(self) -> None:
        wire = self._db.pgconn
        while not self._is_finished and not wire.is_busy():
            if (result := wire.get_result()) is None:  # One follows each statement's result.
                if self._was_between:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == _FAILED:
                raise psycopg.errors.error_from_result(result)
            elif result.status == _FINISHED:
                wire.exit_pipeline_mode()
                self._is_finished = True
            elif result.nfields:
                self._results.append(result)
            self._was_between = result is None

    def _prepare_if_frequent(self, statement: _Statement) -> None:
        if len(self._uses) >= MAX_COUNTED:
            self._uses.clear()
        self._uses[statement] += 1
        if self._uses[statement] > PREPARE_AFTER and len(self._prepared) < MAX_PREPARED:
            name = self._prepared[statement] = b"becalm_%d" % len(self._prepared)
            self._db.pgconn.send_prepare(name, statement.sql, statement.types)
