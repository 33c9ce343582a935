"""Saying in the log that a run's history has grown long. Only the execution that takes it over the mark does."""

import logging
from weakref import WeakSet

from becalm.model.names import visible
from becalm.rules import long_histories
from becalm.runtime.state.execution import Execution

log = logging.getLogger("becalm")

_told: WeakSet[Execution] = WeakSet()


def tell_if_long(ex: Execution) -> None:
    run = ex.run
    before, entries = run.head_seq - run.base_seq, ex.claim.seq - run.base_seq
    if before < long_histories.LONG_ENTRIES <= entries and ex not in _told and ex.ending is None:
        _told.add(ex)
        said = long_histories.describe(visible(run.id), entries)
        log.warning("%s %s", said, long_histories.REMEDY, extra={"run": run.id})
