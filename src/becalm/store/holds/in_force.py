"""The holds in force as a worker keeps them. There can be one on every run, so no look or change goes through all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from becalm.model.scope import Subject
from becalm.rules.holds import Hold, covering, only_run
from becalm.store import scopes

SHARDS = 256


@dataclass(frozen=True, slots=True, eq=False)
class InForce:
    """It never changes, since two threads read it and a commit may be rolled back. A change copies only one shard."""

    wide: Sequence[Hold] = ()
    """Those that are not on a single run, oldest first, with the lifted ones whose ramp may still be running."""
    _shards: Sequence[Mapping[str, Sequence[Hold]]] = ({},) * SHARDS
    """The active holds on single runs, by run."""
    _on_single_runs: int = 0
    _their_ramps_end: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.wide or self._on_single_runs)

    def covering(self, run: Subject) -> list[Hold]:
        """The active holds on this run, oldest first."""
        found = covering(self.wide, run)
        if self._on_single_runs and (own := [hold for id in run.ids for hold in self._on(id)]):
            return sorted(found + own, key=_number)
        return found

    def merged(self, now: float) -> list[Hold]:
        """As `holds.merged`."""
        return [*self.wide, *scopes.stand_ins(active=self._on_single_runs > 0, ramping=now < self._their_ramps_end)]

    def is_ramping(self, now: float) -> bool:
        return now < self._their_ramps_end or any(hold.is_ramping(now) for hold in self.wide)

    def after(self, changed: Iterable[Hold], now: float) -> "InForce":
        """Return what is in force once these have been placed, changed or lifted."""
        wide = {hold.number: hold for hold in self.wide}
        copies: dict[int, dict[str, Sequence[Hold]]] = {}
        count, ramps_end = self._on_single_runs, self._their_ramps_end
        for hold in changed:
            if (run := only_run(hold.scope)) is None:
                wide[hold.number] = hold
                continue
            if (place := hash(run) % SHARDS) not in copies:
                copies[place] = dict(self._shards[place])
            before = copies[place].pop(run, ())
            own = [each for each in before if each.number != hold.number]
            if hold.lifted_at is None:
                own.append(hold)
            elif hold.ramp_s > 0:
                ramps_end = max(ramps_end, hold.lifted_at + hold.ramp_s)
            if own:
                copies[place][run] = own
            count += len(own) - len(before)
        shards = list(self._shards)
        for place, shard in copies.items():
            shards[place] = shard
        kept = sorted((hold for hold in wide.values() if hold.released_share(now) < 1), key=_number)
        return InForce(kept, shards, count, ramps_end)

    def _on(self, run: str) -> Sequence[Hold]:
        return self._shards[hash(run) % SHARDS].get(run, ())


def _number(hold: Hold) -> int:
    return hold.number
