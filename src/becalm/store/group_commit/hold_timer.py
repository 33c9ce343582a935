"""Deciding which of a worker's commits look whether a hold has fallen quiet, or its runs have resumed."""

import time
from collections.abc import Sequence

from becalm.rules.holds import Hold
from becalm.store import hold_timing
from becalm.store.connection import Tx
from becalm.store.group_commit.batch import Write

REST = 50
"""A hold's runs may take hours to resume, so after each look it waits this many times as long as the look took."""


class HoldTimer:
    """Asks nothing of the store while no hold awaits either moment."""

    def __init__(self) -> None:
        self._rules = -1
        self._pausing: list[Hold] | None = None
        """The holds that may await quiet, or None if that is yet to be asked."""
        self._resuming = self._moved = False
        self._rested_at = 0.0

    def note(self, tx: Tx, writes: Sequence[Write], *, reported: bool, last: bool) -> float | None:
        """Call after a commit's writes. Returns the monotonic time by which another commit should follow, if any."""
        if tx.rules != self._rules:
            self._rules, self._pausing, self._resuming = tx.rules, None, True
        if self._pausing != []:
            self._note_quiet(tx, reported=reported, left=any(write.release or write.exclusive for write in writes))
        moves_now = self._resuming and any(write.validated or write.release for write in writes)
        self._moved = self._resuming and (self._moved or moves_now)
        if self._moved and (last or time.monotonic() >= self._rested_at):
            began = time.monotonic()
            self._resuming = hold_timing.note_resumed(tx)
            # Two workers that move the last runs together each see the other's, so each looks once more.
            self._moved = self._resuming and moves_now and not tx.is_alone
            self._rested_at = time.monotonic() + REST * (time.monotonic() - began)
        return self._rested_at if self._moved else None

    def _note_quiet(self, tx: Tx, *, reported: bool, left: bool) -> None:
        """`left` says that a claim may have ended. A report says that an upstream's calls have."""
        if not reported and not left:
            return
        if self._pausing is None or reported:
            self._pausing = hold_timing.awaiting(tx, "quiet")
        if self._pausing:
            tx.lock_fleet_row()  # Or two workers that take the last obstacles away would each see the other's.
            self._pausing = hold_timing.note_quiet(tx, self._pausing)
