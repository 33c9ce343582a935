"""The moves that an execution may make."""

import pytest

from becalm.runtime.state.lifecycle import CLOSED, LIVE, MOVES, VALIDATING, Lifecycle, move


def test_an_execution_goes_live_only_through_validation():
    assert [stage for stage, moves in MOVES.items() if LIVE in moves] == [VALIDATING]


@pytest.mark.parametrize("stage", Lifecycle)
def test_an_execution_can_always_be_closed_and_stays_so(stage):
    assert (move(stage, CLOSED), move(CLOSED, stage)) == (CLOSED, CLOSED)


@pytest.mark.parametrize(
    ("now", "to"),
    [("REPLAYING", "LIVE"), ("VALIDATING", "CHECKPOINTING"), ("ENDING", "LIVE"), ("CHECKPOINTING", "LIVE")],
)
def test_a_move_that_would_break_a_promise_is_an_error(now, to):
    with pytest.raises(RuntimeError, match=f"from {now} to {to}"):
        move(Lifecycle[now], Lifecycle[to])
