"""Who did what."""

from becalm.fleet.operator import Operator
from becalm.fleet.selection import check_limit
from becalm.model.events import Event
from becalm.model.names import check_id
from becalm.store import events, overview


def history(
    self: Operator,
    *,
    run: str | None = None,
    actor: str | None = None,
    everything: bool = False,
    before: int | None = None,
    limit: int = 50,
) -> list[Event]:
    """Holds and people's actions, newest first; with `everything`, also each start, park and ending."""
    check_limit(limit)
    which = overview.which_events(
        everything=everything,
        run=None if run is None else check_id(run, "run id"),
        actor=None if actor is None else check_id(actor, "actor"),
        before=before,
    )
    with self._store.read() as tx:
        return events.latest(tx, which, limit)
