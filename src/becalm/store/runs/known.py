"""The agents and labels that a store has met, in runs or from workers."""

import json

from becalm.store.connection import Tx

RECENT_LABELS = 2000


def agents(tx: Tx) -> list[str]:
    return tx.column("SELECT name FROM agents UNION SELECT agent FROM runs")


def has_label(tx: Tx, key: str, value: str | None) -> bool:
    """With no value, any will do."""
    if value is None:
        tagged = tx.run("SELECT 1 FROM tags WHERE key = ? LIMIT 1", key)
    else:
        tagged = tx.run("SELECT 1 FROM tags WHERE key = ? AND value = ? LIMIT 1", key, value)
    declared = map(json.loads, tx.column("SELECT labels FROM agents"))
    return bool(tagged) or any(key in labels and value in (None, labels[key]) for labels in declared)


def recent_labels(tx: Tx) -> set[str]:
    found = tx.run("SELECT key, value FROM tags WHERE key NOT LIKE '@%' ORDER BY run DESC LIMIT ?", RECENT_LABELS)
    return {f"{key}={value}" for key, value in found}
