"""The stages of an execution, and the moves between them."""

from enum import IntEnum, auto


class Lifecycle(IntEnum):
    """How far an execution has come. The stages are in order, and so can be compared."""

    REPLAYING = auto()
    """The agent is being handed its recorded outcomes. No call runs and nothing is written."""
    VALIDATING = auto()
    """The replay has passed, and the commit that says so is under way."""
    LIVE = auto()
    ENDING = auto()
    """The agent has ended. It makes no more calls, and the effects that it began run to their end."""
    CHECKPOINTING = auto()
    """The last write is decided. Nothing more is delivered or recorded."""
    CLOSED = auto()
    """The claim is given up, and the agent's tasks are being cancelled."""


REPLAYING, VALIDATING, LIVE, ENDING, CHECKPOINTING, CLOSED = Lifecycle

MOVES = {
    REPLAYING: {VALIDATING, CHECKPOINTING, CLOSED},
    VALIDATING: {LIVE, REPLAYING, CLOSED},  # Back, if the claim is lost with that commit.
    LIVE: {ENDING, CHECKPOINTING, CLOSED},
    ENDING: {CHECKPOINTING, CLOSED},
    CHECKPOINTING: {CLOSED},
}


def move(now: Lifecycle, to: Lifecycle) -> Lifecycle:
    """Return the stage after this move. A worker may close an execution at any point, and it then stays closed."""
    if now is CLOSED:
        return now
    if to not in MOVES[now]:
        raise RuntimeError(f"An execution cannot go from {now.name} to {to.name}.")
    return to
