"""When a run's history has grown so long that its agent should call `continue_as_new`."""

LONG_ENTRIES = 50_000
"""Since the run's latest start. A resume of so many takes half a second of its worker's event loop, or more."""
REMEDY = "Have its agent call becalm.continue_as_new(...) now and then, with its position as the input."


def describe(run: str, entries: int) -> str:
    return f"Run {run} has {entries:,} journal entries, and every resume replays them all."
