"""Scopes and holds as SQL conditions on `runs r`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from becalm.model.scope import Scope
from becalm.model.selector import Term
from becalm.rules.holds import Hold


class Sql(NamedTuple):
    """A condition or an expression, with its parameters."""

    text: str
    params: tuple[object, ...] = ()


TRUE, FALSE = Sql("1 = 1"), Sql("1 = 0")
_TAG = "EXISTS (SELECT 1 FROM tags t WHERE t.run = r.n AND t.key = ?"
_HAS_STALE_CLAIM = Sql("EXISTS (SELECT 1 FROM ghosts g WHERE g.run = r.n)")
_GROUP = 50

ON_SINGLE_RUNS = Hold(0, "", Scope(ids=("",)), "pause", "", "", {}, 0.0, None, None, None, None, 0.0, None)
"""Among the holds that `held` is given, it stands for every active hold on a single run, which SQL then looks up."""
RAMPING_ON_SINGLE_RUNS = replace(ON_SINGLE_RUNS, lifted_at=0.0)
"""Likewise for those that were lifted, and whose ramp is still running."""
UNMARKED = Sql("coalesce(r.held_for NOT IN ('', coalesce(r.needs, '')), true)")
"""False for most runs that a hold of their own stops. A query must say this to use the indexes of ready runs."""
HAS_A_WORKER = "coalesce(r.worker, '') <> ''"
"""For runs that are found by their number. Statistics from a pause say that the index of claimed runs is empty, and
PostgreSQL would then read all of it for each run."""
# Multiples of the golden ratio spread any set of consecutive runs evenly over a ramp.
_PLACE_IN_RAMP = "(r.n * 6181) % 10000"


def both(*parts: Sql) -> Sql:
    return FALSE if FALSE in parts else _join(" AND ", [part for part in parts if part != TRUE]) or TRUE


def either(*parts: Sql) -> Sql:
    return TRUE if TRUE in parts else _join(" OR ", [part for part in parts if part != FALSE]) or FALSE


def negate(part: Sql) -> Sql:
    return FALSE if part == TRUE else TRUE if part == FALSE else Sql(f"NOT ({part.text})", part.params)


def _join(word: str, parts: Sequence[Sql]) -> Sql | None:
    if len(parts) > _GROUP:  # SQLite limits an expression's depth, and a flat chain is as deep as it is long.
        groups = (_join(word, parts[at : at + _GROUP]) for at in range(0, len(parts), _GROUP))
        return _join(word, [group for group in groups if group])
    if not parts:
        return None
    text = word.join(f"({part.text})" for part in parts)
    return Sql(f"({text})", tuple(param for part in parts for param in part.params))


def covered(scope: Scope) -> Sql:
    """The runs that a standing scope covers, with their descendants. Mirrors `Scope.covers`."""
    parts = [_term(term) for term in scope.terms]
    if scope.ids:
        parts.append(_or_ancestor("r.id", "@run", list(scope.ids)))
    if scope.agent is not None:
        parts.append(_or_ancestor("r.agent", "@agent", [scope.agent]))
    return both(*parts)


def covered_by_index(scope: Scope) -> Sql:
    """As `covered`, for a query that wants all of those runs: it finds them, and does not test every run.

    Only AND it with other conditions. Under OR or NOT, PostgreSQL may search the whole list for each run.
    """
    parts = [_term(term) if term.negated else _tagged(term.key, term.values) for term in scope.terms]
    if scope.ids:
        family = """SELECT n FROM runs WHERE id IN (?...)
                    UNION ALL SELECT run FROM tags WHERE key = '@run' AND value IN (?...)"""
        parts.append(Sql(f"r.n IN ({family})", (list(scope.ids), list(scope.ids))))
    return both(*parts, covered(Scope(agent=scope.agent)))


def covered_by_ids(scope: Scope) -> Sql:
    """As `covered_by_index` if the scope names runs, which are then fewer than any other index would give."""
    return covered_by_index(scope) if scope.ids else covered(scope)


def selected(scope: Scope, holds: Sequence[Hold], now: float) -> Sql:
    """The runs that an action which happens once applies to."""
    parts = [_term(term) for term in scope.terms]
    if scope.ids:
        parts.append(Sql("r.id IN (?...)", (list(scope.ids),)))
    if scope.agent is not None:
        parts.append(Sql("r.agent = ?", (scope.agent,)))
    if scope.since_s is not None:
        parts.append(Sql("r.updated_at >= ?", (now - scope.since_s,)))
    if scope.status:
        derived = {"queued", "paused", "running", "waiting"} & set(scope.status)
        stored = {*scope.status, *(("queued", "waiting") if derived else ())}
        parts.append(either(*(Sql("r.status = ?", (status,)) for status in sorted(stored))))
        if derived:
            shown = status(holds, now)
            parts.append(Sql(f"{shown.text} IN (?...)", (*shown.params, list(scope.status))))
    return both(*parts)


def covered_by_any(scopes: Iterable[Scope], *, by_index: bool = False) -> Sql:
    """There can be a scope for every run, so those that only name runs share a condition.

    With `by_index` it is as `covered_by_index`, if all are of that kind.
    """
    parts: list[Sql] = []
    ids: list[str] = []
    for scope in scopes:
        if scope.ids and scope.agent is None and scope.selector is None:
            ids += scope.ids
        else:
            parts.append(covered(scope))
    named = covered_by_index if by_index and not parts else covered
    return either(*parts, named(Scope(ids=tuple(ids))) if ids else FALSE)


def held(holds: Iterable[Hold], now: float) -> Sql:
    """The runs that may not be claimed."""
    alike: dict[tuple[str | None, float], list[Scope]] = {}
    parts = []
    for hold in holds:
        if hold is ON_SINGLE_RUNS:
            parts.append(_has_own_hold(Sql("h.lifted_at IS NULL")))
        elif hold is RAMPING_ON_SINGLE_RUNS:
            not_reached = f"({_PLACE_IN_RAMP} + 1) * h.ramp_s > (? - h.lifted_at) * 10000"
            parts.append(_has_own_hold(Sql(f"h.ends_at + 0 > ? AND {not_reached}", (now, now))))
        elif (share := hold.released_share(now)) < 1:
            alike.setdefault((hold.scope.uses, share), []).append(hold.scope)
    parts += [both(covered_by_any(scopes), _not_let_go(*how)) for how, scopes in alike.items()]
    return either(*parts)


def stand_ins(*, active: bool, ramping: bool) -> list[Hold]:
    """What to give `held` in place of the holds on single runs, if there are such."""
    return [ON_SINGLE_RUNS] * active + [RAMPING_ON_SINGLE_RUNS] * ramping


def _has_own_hold(which: Sql) -> Sql:
    """The run or an ancestor. `which` must suit no index, so that holds are looked up by their run."""
    stops = f"{which.text} AND (h.uses IS NULL OR h.uses = r.needs)"
    return Sql(
        f"""EXISTS (SELECT 1 FROM holds h WHERE h.run = r.id AND {stops}) OR (r.parent IS NOT NULL AND EXISTS (
                SELECT 1 FROM tags t CROSS JOIN holds h
                WHERE t.run = r.n AND t.key = '@run' AND h.run = t.value AND {stops}))""",
        which.params * 2,
    )


def _not_let_go(uses: str | None, share: float) -> Sql:
    needs = TRUE if uses is None else Sql("coalesce(r.needs, '') = ?", (uses,))
    return both(needs, TRUE if share == 0 else Sql(f"{_PLACE_IN_RAMP} >= ?", (int(share * 10000),)))


def status(holds: Iterable[Hold], now: float) -> Sql:
    """The status that people see. A run is not called paused while a lost worker may be in one of its calls."""
    stopped = held(holds, now)
    return Sql(
        f"""CASE WHEN r.status NOT IN ('queued', 'waiting') OR r.ready_at IS NULL THEN r.status
                 WHEN r.status = 'waiting' AND r.ready_at > ? THEN 'waiting'
                 WHEN NOT ({stopped.text}) THEN 'queued'
                 WHEN {_HAS_STALE_CLAIM.text} THEN 'running' ELSE 'paused' END""",
        (now, *stopped.params),
    )


def _or_ancestor(column: str, key: str, values: list[str]) -> Sql:
    inherited = f"r.parent IS NOT NULL AND {_TAG} AND t.value IN (?...))"
    return Sql(f"{column} IN (?...) OR ({inherited})", (values, key, values))


def _tagged(key: str, values: Sequence[str] | None) -> Sql:
    among = TRUE if values is None else Sql("value IN (?...)", (list(values),))
    return Sql(f"r.n IN (SELECT run FROM tags WHERE key = ? AND {among.text})", (key, *among.params))


def _term(term: Term) -> Sql:
    if term.values is None:
        found = Sql(f"{_TAG})", (term.key,))
    else:
        found = Sql(f"{_TAG} AND t.value IN (?...))", (term.key, list(term.values)))
    return negate(found) if term.negated else found
