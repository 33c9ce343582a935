"""Budget rows and their accounts."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from becalm.model.scope import Scope
from becalm.rules.budgets import Account, Amounts, Bucket, Budget, Cost
from becalm.store.connection import Query, Tx, columns

_NAME = columns("name text")
_BUCKET = columns("budget text, period text, run text")
_ACCOUNT = columns("budget text, period text, run text, account text")


def all_budgets(tx: Tx) -> list[Budget]:
    return [
        Budget(name, Scope.from_json(json.loads(scope)), Amounts(*json.loads(cap)), bool(each_run), per)
        for name, scope, cap, each_run, per in tx.run(
            "SELECT name, scope, cap, each_run, per FROM budgets ORDER BY name"
        )
    ]


def named(tx: Tx, name: str) -> Budget | None:
    return next((budget for budget in all_budgets(tx) if budget.name == name), None)


def save(tx: Tx, budget: Budget) -> None:
    """A budget that is set again keeps what it has counted."""
    tx.change_rules()
    scope, cap = json.dumps(budget.scope.to_json()), json.dumps(budget.cap)
    tx.upsert("budgets", "name", name=budget.name, scope=scope, cap=cap, each_run=int(budget.each_run), per=budget.per)


def remove(tx: Tx, name: str) -> None:
    tx.change_rules()
    tx.run("DELETE FROM budgets WHERE name = ?", name)
    tx.run("DELETE FROM accounts WHERE budget = ?", name)


def lock(names: Collection[str]) -> Query:
    """Those of these budgets that exist. A budget's row stands for all its accounts, which may not exist yet."""
    sql = "SELECT name FROM budgets WHERE name IN (SELECT name FROM given) ORDER BY name"
    return Query(sql, (), _NAME, [(name,) for name in names], locking=True)


def ask_accounts(buckets: Sequence[Bucket]) -> Query:
    sql = """SELECT budget, period, run, (SELECT account FROM accounts a WHERE a.budget = given.budget
                                          AND a.period = given.period AND a.run = given.run) FROM given"""
    return Query(sql, (), _BUCKET, buckets)


def accounts_in(answer: Iterable[Sequence[Any]]) -> dict[Bucket, Account]:
    """Read the answer to `ask_accounts`."""
    return {Bucket(*key): Account() if text is None else _account(text) for *key, text in answer}


def accounts(tx: Tx, buckets: Sequence[Bucket]) -> dict[Bucket, Account]:
    """The account of each, which is empty if it has none yet."""
    return accounts_in(tx.ask(ask_accounts(buckets)))


def accounts_by_period(tx: Tx, budget: Budget, limit: int) -> dict[str, Account]:
    """The accounts of all its runs together, latest first, without those from when it had another `per`."""
    sql = """SELECT period, account FROM accounts WHERE run = '' AND budget = ? AND length(period) = ?
             ORDER BY period DESC LIMIT ?"""
    found = tx.run(sql, budget.name, len(budget.bucket("", tx.now).period), limit)
    return {period: _account(text) for period, text in found}


def granted(tx: Tx) -> Counter[str]:
    """What has been added to each budget, over all its periods and runs."""
    total = Counter[str]()
    for name, text in tx.run("SELECT budget, account FROM accounts WHERE account NOT LIKE ?", '%"granted": 0,%'):
        total[name] += _account(text).granted
    return total


def reserved(tx: Tx, name: str) -> Cost:
    """What calls in flight hold of a budget."""
    total = Cost()
    for _, amount, places in map(json.loads, tx.column("SELECT reservation FROM reservations")):
        if any(Bucket(*bucket).budget == name for bucket, _ in places):
            total = total.plus(Cost(*amount))
    return total


def save_accounts(tx: Tx, changed: Mapping[Bucket, Account]) -> None:
    tx.bulk(
        """INSERT INTO accounts (budget, period, run, account) SELECT * FROM given WHERE true
           ON CONFLICT (budget, period, run) DO UPDATE SET account = excluded.account""",
        _ACCOUNT,
        [(*bucket, json.dumps(vars(account))) for bucket, account in changed.items()],
    )


def _account(text: str) -> Account:
    data = json.loads(text)
    data.pop("probes", None)  # Format 1 had this count in place of `guesses`.
    return Account(**data | {"spent": Cost(*data["spent"]), "reserved": Cost(*data["reserved"])})
