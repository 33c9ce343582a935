"""The store as a confined token sees it: as if it held only the runs of one scope, and what belongs to them.

Every query is given tables of the same names that have only those rows. So a count, a listing or a suggestion cannot
forget the scope, and a table that is not named here is empty.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from becalm.model.errors import Forbidden
from becalm.model.scope import Scope, Subject
from becalm.store import migrations, scopes
from becalm.store.connection import Columns, FleetRow, Mode, Query, Row, Rows, Tx
from becalm.store.database import Store, Wrapped
from becalm.store.runs import runs
from becalm.store.schedules import schedules
from becalm.store.scopes import FALSE, TRUE, Sql, both, either

_ALL = set(re.findall(r"CREATE TABLE (\w+)", migrations.schema({}, "*")))
_SHARED = {"fleet", "fleet_keys"}
_BY_RUN_NUMBER = {
    "artifacts",
    "contents",
    "early_validations",
    "ghosts",
    "inbox",
    "journal",
    "limit_waits",
    "output",
    "reservations",
    "restored_runs",
    "reviews",
    "spend",
    "tags",
}


class ConfinedStore(Wrapped):
    """Reads see only the scope. A write sees everything, so `check` must first pass in its transaction."""

    def __init__(self, store: Store, scope: Scope, check: Callable[[Tx], None] | None, *, reads_all: bool) -> None:
        super().__init__(store)
        self._scope, self._check, self._reads_all = scope, check, reads_all

    @property
    def whole(self) -> Store:
        return self.inner

    @contextmanager
    def write(self) -> Iterator[Tx]:
        check = self._check_of_writes()
        with self.inner.write() as tx:
            check(tx)
            yield tx

    @contextmanager
    def transaction(self, mode: Mode, queries: Sequence[Query] = ()) -> Iterator[Tx]:
        if mode != "read" or queries:
            self._check_of_writes()
        with self.inner.transaction(mode, queries) as tx:
            yield ConfinedTx(tx, self._scope) if mode == "read" and not self._reads_all else tx

    def _check_of_writes(self) -> Callable[[Tx], None]:
        if self._check is None:
            raise Forbidden(f"This would change the store, and your token is confined to {self._scope}.")
        return self._check


class ConfinedTx(Tx):
    """It only reads."""

    def __init__(self, tx: Tx, scope: Scope) -> None:
        self._tx, self._rows = tx, Visible(tx, scope)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tx, name)

    def run(self, sql: str, *params: object) -> Rows:
        tables = self._rows.tables_for(sql)
        return self._tx.run(f"WITH {tables.text} {sql}" if tables.text else sql, *tables.params, *params)

    def rows(self, sql: str, *params: object) -> list[Row]:
        tables = self._rows.tables_for(sql)
        return self._tx.rows(f"WITH {tables.text} {sql}" if tables.text else sql, *tables.params, *params)

    def bulk(self, sql: str, shape: Columns, given: Sequence[Sequence[object]], *params: object) -> Rows:
        tables = self._rows.tables_for(sql)  # They follow `given` in its WITH.
        return self._tx.bulk(f", {tables.text} {sql}" if tables.text else sql, shape, given, *tables.params, *params)

    def _unused(self, *_: Any, **__: Any) -> Any:
        raise TypeError("A confined transaction only reads.")

    begin_migration = send_if = committed = script = commit = rollback = close = _unused

    def _begin(self, mode: Mode, queries: Sequence[Query]) -> tuple[FleetRow, list[Rows]]:
        return self._unused()  # type: ignore[no-any-return]


class Visible:
    """Which rows of each table a scope's token may see. In a condition, `x` is the row."""

    def __init__(self, tx: Tx, scope: Scope) -> None:
        self._tx, self._scope, self._tables = tx, scope, dict[str, Sql]()
        self._runs = self._real(scopes.covered(scope))

    def tables_for(self, sql: str) -> Sql:
        """The definitions of the tables that this query names."""
        names = _tables_in(sql)
        self._tables |= {name: self._table(name) for name in names if name not in self._tables}
        text = ", ".join(f"{name} AS NOT MATERIALIZED ({self._tables[name].text})" for name in names)
        return Sql(text, tuple(param for name in names for param in self._tables[name].params))

    def owns(self, scope: Scope) -> bool:
        """Whether every run that this scope can ever cover is one of the token's."""
        if scope.is_within(self._scope) or not scope.ids:
            return scope.is_within(self._scope)
        return runs.count(self._tx, both(Sql("r.id IN (?...)", (list(scope.ids),)), self._runs)) == len(scope.ids)

    def _table(self, name: str) -> Sql:
        if name == "holds":
            return self._changed(name, "number", *self._others_holds(), also=self._holds_of_own_runs)
        if name == "workers":
            return self._changed(name, "id", *self._workers())
        # Without its pepper there is no ledger to read, but seals can be checked.
        columns = "sealed_by, NULL AS pepper" if name == "ledger" else "*"
        where = self._where(name)
        alias = "r" if name == "runs" else "x"
        return Sql(f"SELECT {columns} FROM {self._tx.schema}.{name} {alias} WHERE {where.text}", where.params)

    def _where(self, table: str) -> Sql:
        match table:
            case "runs":
                return self._runs
            case "ledger":
                return TRUE
            case "run_keys":
                return either(
                    self._of_run("r.id = x.run"), _among("x.run", [*map(schedules.key_name, self._schedules())])
                )
            case "events":
                return either(self._of_run("r.id = x.run AND r.created_at <= x.at"), self._events_of_own_holds())
            case "agents":
                return self._agents()
            case "budgets" | "limits" | "priorities":
                return _among("x.name", self._owned(table))
            case "accounts":
                return _among("x.budget", self._owned("budgets"))
            case "buckets":
                return _among("x.name", self._owned("limits"))
            case "schedules":
                return _among("x.name", self._schedules())
        return self._of_run("r.n = x.run") if table in _BY_RUN_NUMBER else FALSE

    def _of_run(self, link: str) -> Sql:
        runs = f"{self._tx.schema}.runs"
        return Sql(f"EXISTS (SELECT 1 FROM {runs} r WHERE {link} AND {self._runs.text})", self._runs.params)

    def _real(self, condition: Sql) -> Sql:
        return Sql(condition.text.replace("FROM tags ", f"FROM {self._tx.schema}.tags "), condition.params)

    def _owned(self, table: str) -> list[str]:
        return [name for name, scope in self._tx.run(f"SELECT name, scope FROM {table}") if self.owns(_scope(scope))]

    def _schedules(self) -> list[str]:
        found = self._tx.run("SELECT name, agent, labels FROM schedules")
        return [name for name, *starts in found if self._covers(*starts, schedule=name)]

    def _covers(self, agent: str, labels: str, **more: str) -> bool:
        return self._scope.covers(Subject((), (agent,), json.loads(labels) | more))

    def _agents(self) -> Sql:
        declared = [
            name for name, labels in self._tx.run("SELECT name, labels FROM agents") if self._covers(name, labels)
        ]
        return either(_among("x.name", declared), self._of_run("r.agent = x.name"))

    @cached_property
    def _own_holds(self) -> Sql:
        """Every run may have a hold of its own, so SQL deals with those."""
        wide = self._tx.column("SELECT DISTINCT scope FROM holds x WHERE x.run IS NULL")
        own = [text for text in wide if self.owns(_scope(text))]
        return either(self._of_run("r.id = x.run"), _among("x.scope", own))

    @cached_property
    def _holds_of_own_runs(self) -> Sql:
        """A child may be in the scope although its parent is not."""
        below = f"r.n IN (SELECT run FROM {self._tx.schema}.tags WHERE key = '@run' AND value = x.run)"
        return either(self._own_holds, self._of_run(below))

    def _events_of_own_holds(self) -> Sql:
        own, holds = self._own_holds, f"{self._tx.schema}.holds"
        same = (
            f"h.id = x.data{self._tx.as_json} ->> 'hold' AND x.at BETWEEN h.placed_at AND coalesce(h.lifted_at, x.at)"
        )
        found = f"EXISTS (SELECT 1 FROM (SELECT * FROM {holds} x WHERE {own.text}) h WHERE {same})"
        return Sql(f"CASE WHEN x.kind IN ('hold', 'interrupt', 'release') THEN {found} ELSE 1 = 0 END", own.params)

    def _others_holds(self) -> tuple[list[Row], tuple[str, ...]]:
        """Those that stop the token's runs, without what they say of others. A review's clock needs recent ones too."""
        oldest = self._tx.value("SELECT opened_at FROM reviews WHERE status = 'open' ORDER BY n LIMIT 1")
        sql = "SELECT * FROM holds x WHERE ends_at > ? AND x.run IS NULL"
        found = []
        for row in self._tx.rows(sql, oldest or self._tx.now):
            scope = _scope(row["scope"])
            stopped = both(runs.UNFINISHED, scopes.covered(scope), self._runs)
            if self.owns(scope) or not (scope == Scope(uses=scope.uses) or runs.exists(self._tx, stopped)):
                continue
            if scope.ids:
                seen = {id for run in runs.find(self._tx, stopped) for id in run.subject.ids}
                row["scope"] = json.dumps(replace(scope, ids=tuple(sorted(seen.intersection(scope.ids)))).to_json())
            if row["kind"] != "pause":
                detail = {name: it for name, it in json.loads(row["detail"]).items() if name in ("budget", "upstream")}
                row.update(reason=f"A {row['kind']} that other runs share has tripped.", detail=json.dumps(detail))
            found.append(row)
        return found, ("scope", "reason", "detail")

    def _workers(self) -> tuple[list[Row], tuple[str, ...]]:
        """Those that know one of the token's agents, without what they say of other agents and runs."""
        agents, found = self._agents(), []
        known = set(self._tx.column(f"SELECT name FROM agents x WHERE {agents.text}", *agents.params))
        claimed = Sql("r.worker IS NOT NULL OR r.n IN (SELECT run FROM ghosts)")
        sql = f"SELECT id FROM runs r WHERE ({claimed.text}) AND {self._runs.text}"
        own = set(self._tx.column(sql, *self._runs.params))
        for row in self._tx.rows("SELECT * FROM workers"):
            if names := [name for name in json.loads(row["agents"]) if name in known]:
                found.append(row | {"agents": json.dumps(names), "report": _report(json.loads(row["report"]), own)})
        return found, ("agents", "report")

    def _changed(self, table: str, key: str, rows: list[Row], changed: Sequence[str], also: Sql = FALSE) -> Sql:
        """A table of these rows, in which some columns were changed, and of those that meet `also` as they are."""
        columns, params = list(rows[0]) if rows else ["*"], list[object]()
        for place, name in enumerate(columns):
            if name in changed:
                columns[place] = f"CASE x.{key} {'WHEN ? THEN ? ' * len(rows)}ELSE x.{name} END AS {name}"
                params += [value for row in rows for value in (row[key], row[name])]
        where = either(_among(f"x.{key}", [row[key] for row in rows]), also)
        sql = f"SELECT {', '.join(columns)} FROM {self._tx.schema}.{table} x WHERE {where.text}"
        return Sql(sql, (*params, *where.params))


def _report(report: dict[str, Any], own: set[str]) -> str:
    shown: dict[str, Any] = {name: report[name] for name in ("rules", "delays", "draining") if name in report}
    shown["in_flight"] = [call for call in report.get("in_flight", ()) if call["run"] in own]
    shown["waits"] = {run: waits for run, waits in report.get("waits", {}).items() if run in own}
    if block := report.get("blocked"):
        shown["blocked"] = block if block["run"] in own else {**block, "run": None, "line": "Other code"}
    return json.dumps(shown)


def _among(column: str, values: list[Any]) -> Sql:
    return Sql(f"{column} IN (?...)", (values,)) if values else FALSE


@lru_cache(maxsize=4096)
def _scope(text: str) -> Scope:
    return Scope.from_json(json.loads(text))


@lru_cache(maxsize=512)
def _tables_in(sql: str) -> list[str]:
    """Any word counts, since a table that is defined and not used costs nothing."""
    return sorted((_ALL - _SHARED).intersection(re.findall(r"\w+", sql.lower())))
