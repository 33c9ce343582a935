"""What calls have cost, by run, agent, call and hour."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from becalm.rules.budgets import Cost
from becalm.store.connection import Query, Tx, columns
from becalm.store.scopes import TRUE, Sql, both

_SPEND = columns("run int, name text, agent text, usd money, tokens int, calls int, estimated int")
_NAME = columns("name text")
_PRICE = columns("name text, usd money, tokens int, silent int, calls int")


@dataclass(frozen=True, slots=True)
class Total:
    cost: Cost
    estimated: int
    """How many of the calls were charged an estimate, because their real cost never arrived."""


@dataclass(frozen=True, slots=True)
class Price:
    usd: int
    tokens: int
    silent: bool
    calls: int
    """How many calls it was learnt from."""


def add(tx: Tx, totals: Mapping[tuple[int, str, str], Total]) -> None:
    """Add to the totals of each (run, call name, agent)."""
    tx.bulk(
        """INSERT INTO spend (run, name, agent, usd, tokens, calls, estimated, hour) SELECT *, ? FROM given WHERE true
           ON CONFLICT (run, name, hour) DO UPDATE SET usd = spend.usd + excluded.usd,
               tokens = spend.tokens + excluded.tokens, calls = spend.calls + excluded.calls,
               estimated = spend.estimated + excluded.estimated""",
        _SPEND,
        [(*key, *total.cost, total.estimated) for key, total in totals.items()],
        int(tx.now // 3600),
    )


def totals(
    tx: Tx,
    by: Literal["run", "agent", "name"],
    *,
    run: int | None = None,
    since: float | None = None,
    limit: int = 1000,
) -> dict[str | int, Total]:
    """The costliest first."""
    where, params = both(
        TRUE if run is None else Sql("run = ?", (run,)),
        TRUE if since is None else Sql("hour >= ?", (int(since // 3600),)),
    )
    if by == "run":  # There may be very many, so only those that make the list get every sum.
        usd = tx.rough_sum_of_usd
        top = f"SELECT run FROM spend WHERE {where} GROUP BY 1 ORDER BY {usd} DESC, sum(tokens) DESC, 1 LIMIT ?"
        where, params = both(Sql(where, params), Sql("run IN (?...)", (tx.column(top, *params, limit),)))
    sql = f"SELECT {by}, {_sums(tx)} FROM spend WHERE {where} GROUP BY 1 ORDER BY 2 DESC, 3 DESC, 4 DESC, 1 LIMIT ?"
    return {key: _total(*sums) for key, *sums in tx.run(sql, *params, limit)}


def by_hour_agent_and_call(tx: Tx, since: float | None) -> dict[tuple[int, str, str], Total]:
    sql = f"SELECT hour, agent, name, {_sums(tx)} FROM spend WHERE hour >= ? GROUP BY 1, 2, 3"
    return {(hour, agent, name): _total(*sums) for hour, agent, name, *sums in tx.run(sql, int((since or 0) // 3600))}


def _sums(tx: Tx) -> str:
    return f"{tx.sum_of_usd}, sum(tokens), sum(calls), sum(estimated)"


def _total(micros: int, picos: int, tokens: int, calls: int, estimated: int) -> Total:
    return Total(Cost(int(micros) * 1_000_000 + int(picos), int(tokens), int(calls)), int(estimated))


def ask_prices(names: Collection[str]) -> Query:
    sql = "SELECT given.name, usd, tokens, silent, calls FROM given LEFT JOIN prices p ON p.name = given.name"
    return Query(sql, (), _NAME, [(name,) for name in names])


def prices_in(answer: Iterable[Sequence[Any]]) -> dict[str, Price | None]:
    """Read the answer to `ask_prices`."""
    return {
        name: None if usd is None else Price(int(usd), tokens, bool(silent), calls)
        for name, usd, tokens, silent, calls in answer
    }


def price(tx: Tx, name: str) -> Price | None:
    return prices_in(tx.ask(ask_prices([name])))[name]


def save_prices(tx: Tx, prices: Mapping[str, Price]) -> None:
    """A worker under another budget may have learnt a higher price meanwhile, and that stands."""
    tx.bulk(
        """INSERT INTO prices (name, usd, tokens, silent, calls) SELECT * FROM given WHERE true
           ON CONFLICT (name) DO UPDATE SET silent = excluded.silent,
               usd = CASE WHEN prices.usd > excluded.usd THEN prices.usd ELSE excluded.usd END,
               tokens = CASE WHEN prices.tokens > excluded.tokens THEN prices.tokens ELSE excluded.tokens END,
               calls = CASE WHEN prices.usd > excluded.usd OR prices.tokens > excluded.tokens
                            THEN prices.calls ELSE excluded.calls END""",
        _PRICE,
        sorted((name, price.usd, price.tokens, int(price.silent), price.calls) for name, price in prices.items()),
    )


def silent_calls(tx: Tx) -> list[str]:
    """Calls under a dollar budget that report no cost."""
    return tx.column("SELECT name FROM prices WHERE silent = 1 ORDER BY name")
