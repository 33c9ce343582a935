"""Moving the store's clock, for tests."""

from becalm.store.connection import Tx


def advance(tx: Tx, seconds: float) -> None:
    """Later transactions see the new time. No lease runs out because of it."""
    tx.run("UPDATE fleet SET clock_offset = clock_offset + ?", float(seconds))
    tx.run("UPDATE workers SET seen_at = seen_at + ?", float(seconds))
    tx.wake_workers()
