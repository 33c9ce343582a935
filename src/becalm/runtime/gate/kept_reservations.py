"""A run that repeats one step keeps its reservation from each outcome to the next call, which saves a commit."""

import asyncio
from typing import TYPE_CHECKING

from becalm.rules.budgets import Amounts
from becalm.runtime.state.attempts import Attempt
from becalm.runtime.state.execution import Call, Execution, Part, outside
from becalm.store.budgets.accounts import Charge, Reservation
from becalm.store.group_commit.batch import Write

if TYPE_CHECKING:
    from becalm.store.group_commit.session import Session

REPEATS = 2
"""How often in a row a step must have been repeated before another repeat is expected."""
REPEATS_AFTER_A_MISS = 20
LOOK_EVERY_S, LOOKS = 0.01, 4
"""A reservation that no call takes goes back after so many looks. Counting them gives a busy loop its turns too."""


class KeptReservation(Part):
    """The run's latest step under a budget, and the reservation that it may have kept."""

    _step: tuple[str, str | None, Amounts] | None = None
    _repeats_needed = REPEATS
    _last: tuple[Call, Charge] | None = None
    """The call whose outcome asked to keep its reservation."""
    _looks = 0

    def take(self, attempt: Attempt, estimate: Amounts) -> Reservation | None:
        """Note the attempt, and return the kept reservation if it is the very one that the store would make."""
        call = attempt.call
        step = (call.spec.name, call.spec.uses, estimate)
        if step == self._step:
            self._repeats_needed -= 1
        else:
            self._step, self._repeats_needed = step, max(self._repeats_needed, REPEATS)
        if self._last is None or self._last[0] in self.ex.open:
            return None
        earlier, charge = self._last
        kept = charge.reservation if charge.kept else None
        if (
            kept is None
            or (kept.name, earlier.spec.uses, kept.estimate) != step
            or kept.rules != self.ex.session.rules.version
            or attempt.is_effect
        ):
            self.give_back()
            return None
        self._last = None
        return kept

    def ask_to_keep(self, call: Call, charge: Charge) -> None:
        """Have a step's outcome keep its reservation, if the same step is likely to come next."""
        ex = self.ex
        if self._repeats_needed <= 0 and self._last is None and len(ex.open) == 1 and ex.paths is None:
            charge.keep, self._last, self._looks = True, (call, charge), 0
            (ex.session.parts.get(_Watch) or _Watch(ex.session)).add(self)

    def give_back(self) -> None:
        """Free a reservation that was kept in vain. Until its outcome is durable, there is none."""
        if self._last is not None and self._last[0] not in self.ex.open:
            (_, charge), self._last = self._last, None
            if charge.kept and charge.reservation is not None:
                self._repeats_needed = REPEATS_AFTER_A_MISS
                self.ex.session.send(
                    Write(self.ex.claim, charge=Charge.unused(charge.reservation), budgets=charge.budgets)
                )

    def look(self) -> bool:
        """Give back what has lain unused. Returns whether to look again."""
        if self._last is None or self.ex.over:
            return False
        self._looks += self._last[0] not in self.ex.open
        if self._looks >= LOOKS:
            self.give_back()
        return True


def before_leaving(ex: Execution) -> None:
    """What a run has reserved when it leaves its worker would be charged."""
    if KeptReservation in ex.parts:
        KeptReservation.of(ex).give_back()


class _Watch:
    """Looks at all of a worker's kept reservations with one timer."""

    def __init__(self, session: "Session") -> None:
        self._runs: dict[KeptReservation, None] = {}
        session.parts[_Watch] = self

    def add(self, run: KeptReservation) -> None:
        if not self._runs:
            self._look_later()
        self._runs[run] = None

    def _look_later(self) -> None:
        outside().run(asyncio.get_running_loop().call_later, LOOK_EVERY_S, self._look)

    def _look(self) -> None:
        self._runs = {run: None for run in self._runs if run.look()}
        if self._runs:
            self._look_later()
