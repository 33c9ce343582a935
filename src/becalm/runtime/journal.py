"""Adding to the run's journal."""

# The annotations of inner functions would otherwise be evaluated for every call.
from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from becalm.journal import codec, storage
from becalm.journal.codec import Tree
from becalm.journal.entries import Entry, Evidence, Failed, Outcome
from becalm.model.errors import Unstorable
from becalm.rules.budgets import Budget
from becalm.runtime.state.execution import Abandoned, Call, Execution
from becalm.store.group_commit.batch import LOST, Batch, Write
from becalm.store.runs import inbox

T = TypeVar("T")
E = TypeVar("E", bound=Entry)

PACK_FROM_BYTES = 1024
MAX_UNWRITTEN = 256
_PACKED = ("args", "result", "sent", "state", "pending", "changes")


def add(ex: Execution, entry: Entry) -> None:
    """Add an entry to the history, and have it go with the next write."""
    if ex.paths is not None and entry["is"] != "parts":
        entry = ex.recorded(entry)
    body = storage.to_bytes(entry)
    if len(body) >= PACK_FROM_BYTES and entry["is"] != "parts":
        entry = _pack(ex, entry)
        body = storage.to_bytes(entry)
    ex.history.apply(entry)  # First, so that an entry which cannot be read is never written.
    ex.unwritten.append(body)


def note(ex: Execution, entry: Entry) -> None:
    """Add an entry that need not be durable until a later one is."""
    add(ex, entry)
    if len(ex.unwritten) >= MAX_UNWRITTEN and ex.live:
        send(ex, Write(ex.claim))


async def append(ex: Execution, entry: Entry, write: Write | None = None) -> None:
    """Add an entry, and wait until it is durable."""
    add(ex, entry)
    await commit(ex, write or Write(ex.claim))


async def decide(
    ex: Execution,
    action: Callable[[Batch], tuple[T, E | None]],
    *,
    exclusive: bool = False,
    budgets: Sequence[Budget] = (),
    calls: int = 0,
) -> tuple[T, E | None]:
    """Decide something in the store, and in the same commit add the entry that the action returns."""

    def encoded(batch: Batch) -> tuple[tuple[T, E | None], Sequence[bytes]]:
        result, entry = action(batch)
        return (result, entry), () if entry is None else (storage.to_bytes(entry),)

    result, entry = await commit(ex, Write(ex.claim, calls=calls, action=encoded, exclusive=exclusive, budgets=budgets))
    if entry is not None:
        ex.history.apply(entry)
    return result, entry


async def commit(ex: Execution, write: Write) -> Any:
    """Wait until the write is durable. Raises Abandoned if the execution is over, or has lost its run."""
    if ex.over:  # A step that was waiting when the run parked may end before it is cancelled. That must not count.
        raise Abandoned
    result = await submit(ex, write)
    if result is LOST:
        ex.lose()
        raise Abandoned
    return result


def send(ex: Execution, write: Write) -> None:
    ex.session.send(_with_unwritten(ex, write))


def submit(ex: Execution, write: Write) -> asyncio.Future[Any]:
    return ex.session.submit(_with_unwritten(ex, write))


def packed(ex: Execution, entry: E) -> E:
    """Make an entry ready for `decide`, which cannot pack it inside the commit."""
    return entry if len(storage.to_bytes(entry)) < PACK_FROM_BYTES else _pack(ex, entry)


def leave_evidence(call: Call, entry: Outcome | Failed) -> None:
    """Store what was learned of an effect whose run is another worker's now, for whoever resolves the doubt."""
    ex, key = call.ex, call.key
    if call.spec.kind == "effect":
        evidence = cast(Evidence, {**entry, "name": call.spec.name, "worker": ex.session.worker.id})
        ex.session.send(Write.doing(None, lambda tx: inbox.add_evidence(tx, ex.run.n, key, evidence), exclusive=True))


def state_tree(ex: Execution) -> Tree:
    """Encode `becalm.state()`. It is only ever shown, so a value that cannot be stored must not stop a checkpoint."""
    tree = {}
    for name, value in list(ex.state.items()):
        try:
            encoded = codec.encode(value, f"state[{name!r}]", codec.Context(secrets=[]), portable=False)
            codec.check_size(len(codec.dumps(encoded)), f"state[{name!r}]")
        except (Unstorable, RuntimeError) as error:  # A thread may be changing it.
            encoded = f"<{error}>"
        tree[str(name).replace("$", "＄", 1) if str(name).startswith("$") else str(name)] = encoded  # noqa: RUF001
    return ex.recorded(tree)


def _pack(ex: Execution, entry: E) -> E:
    """Replace what the journal already holds of the entry's large values by references."""
    fields: Mapping[str, object] = entry
    values, parts = ex.history.parts.pack({name: fields[name] for name in _PACKED if name in fields})
    if parts:
        note(ex, {"is": "parts", "parts": parts})
    return cast(E, {**fields, **values})


def _with_unwritten(ex: Execution, write: Write) -> Write:
    write.entries, ex.unwritten = [*ex.unwritten, *write.entries] if write.entries else ex.unwritten, []
    return write
