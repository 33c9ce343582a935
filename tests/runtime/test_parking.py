"""When a run with no call in flight leaves its worker."""

import pytest

from becalm.runtime.calls.attempts import BACKOFF
from becalm.runtime.gate.holds import HOLD
from becalm.runtime.gate.leases import STORE
from becalm.runtime.parking import GRACE_S, THREAD_GRACE_S, Idle, stay_s
from becalm.runtime.scheduler.waiting import POLL_S

NOW, UNTIL_SOMETHING_CHANGES = 0, None
CASES = {
    "between calls": (Idle(), UNTIL_SOMETHING_CHANGES),
    "in a long asyncio.sleep": (Idle(timers=[3600]), UNTIL_SOMETHING_CHANGES),
    "ended": (Idle(ended=True), NOW),
    "void": (Idle(void=True, agent_threads=True), NOW),
    "held at a call": (Idle(waits=[(HOLD, None)], stopped=True), NOW),
    "held by an upstream": (Idle(waits=[(HOLD, None)]), NOW),
    "held between calls": (Idle(stopped=True), GRACE_S),
    "held with a branch asleep": (Idle(waits=[(HOLD, None)], timers=[3600]), GRACE_S),
    "held in a thread": (Idle(stopped=True, agent_threads=True), THREAD_GRACE_S),
    "held at a call, and in a thread": (Idle(waits=[(HOLD, None)], agent_threads=True), GRACE_S),
    "held without its lease": (Idle(waits=[(STORE, None), (HOLD, None)], stopped=True), UNTIL_SOMETHING_CHANGES),
    "in a short back-off": (Idle(waits=[(BACKOFF, 5)]), 5 + POLL_S),
    "in a long back-off": (Idle(waits=[(BACKOFF, 300)]), NOW),
    "held in a short back-off": (Idle(waits=[(BACKOFF, 5)], stopped=True), NOW),
    "waiting, with a timeout due soon": (Idle(waits=[(BACKOFF, 300)], timers=[0.5]), 0.5 + POLL_S),
    "waiting while its step works in a thread": (Idle(waits=[(BACKOFF, 300)], step_threads=True), None),
}


@pytest.mark.parametrize("case", CASES)
def test_how_long_it_stays(case):
    run, expected = CASES[case]
    assert stay_s(run, grace_began=0, now=0) == expected


def test_a_held_run_leaves_once_its_grace_is_over():
    assert stay_s(Idle(stopped=True), grace_began=0, now=GRACE_S) == NOW
