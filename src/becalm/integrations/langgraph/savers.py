"""Reading checkpoints out of one of LangGraph's checkpointers, and putting them into another."""

import asyncio
from collections.abc import Collection
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

Saver = BaseCheckpointSaver[Any]
Stored = dict[str, Any]
"""A checkpoint with all that loading it takes. Its values are in the checkpointer's format, encrypted if that is."""


async def use(target: Any, method: str, *args: Any, **kwargs: Any) -> Any:
    """Call a checkpointer's or a store's method in the form that it has. SqliteSaver, for one, has no async form."""
    # One that is tied to another loop passes its plain methods on to that.
    if getattr(target, "loop", None) in (None, asyncio.get_running_loop()):
        try:
            result = getattr(target, f"a{method}")(*args, **kwargs)
            return [each async for each in result] if method == "list" else await result
        except NotImplementedError:
            pass

    def plain() -> Any:
        result = getattr(target, method)(*args, **kwargs)
        return list(result) if method == "list" else result

    return await asyncio.to_thread(plain)


def address(thread: str, namespace: str, id: str | None) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace} | ({"checkpoint_id": id} if id else {})}


async def read(saver: Saver, found: CheckpointTuple, delta_channels: Collection[str]) -> Stored:
    """`delta_channels` keep their values as writes to earlier checkpoints, as deepagents' messages and files do."""
    checkpoint, config = found.checkpoint, found.config
    values = checkpoint["channel_values"]
    deltas = sorted(name for name in delta_channels if name in checkpoint["channel_versions"] and name not in values)
    histories = await use(saver, "get_delta_channel_history", config=config, channels=deltas) if deltas else {}

    async def packed(value: Any) -> Any:
        if isinstance(value, _TranscriptRef):
            entries = (await use(saver, "get_transcript", config=config, ref=value)).entries
            return {"transcript": value.transcript_id, "items": [pack(saver, list(entry)) for entry in entries]}
        # Item by item, so that the journal keeps once the messages that every turn reads.
        return {"items": [pack(saver, item) for item in value]} if type(value) is list else pack(saver, value)

    return {
        "namespace": config["configurable"].get("checkpoint_ns", ""),
        "id": checkpoint["id"],
        "parent": found.parent_config and found.parent_config["configurable"]["checkpoint_id"],
        "head": pack(saver, [{**checkpoint, "channel_values": {}}, found.metadata]),
        "values": {name: await packed(value) for name, value in values.items()},
        "writes": [[task, name, pack(saver, value)] for task, name, value in found.pending_writes or ()],
        "seeds": {name: await packed(history["seed"]) for name, history in histories.items() if "seed" in history},
        "deltas": [[name, pack(saver, value)] for each in histories.values() for _, name, value in each["writes"]],
    }


def plant(saver: InMemorySaver, thread: str, stored: Stored) -> None:
    """Put a checkpoint that was read into a checkpointer that lacks it, and perhaps its ancestors."""
    namespace, id, parent = stored["namespace"], stored["id"], stored["parent"]
    if id in saver.storage[thread][namespace]:
        return
    checkpoint, metadata = unpack(saver, stored["head"])
    if stored["seeds"] or stored["deltas"]:  # One checkpoint, whose id sorts before all others, stands for them all.
        parent = f"0{id}"
        versions: Any = dict.fromkeys(stored["seeds"], parent)
        before = empty_checkpoint()
        before.update({"id": parent, "channel_values": _values(saver, stored["seeds"]), "channel_versions": versions})
        at = InMemorySaver.put(saver, address(thread, namespace, None), before, {"step": -2}, versions)
        InMemorySaver.put_writes(saver, at, [(name, unpack(saver, value)) for name, value in stored["deltas"]], parent)
    checkpoint["channel_values"] = _values(saver, stored["values"])
    at = InMemorySaver.put(
        saver, address(thread, namespace, parent), checkpoint, metadata, checkpoint["channel_versions"]
    )
    tasks: dict[str, list[tuple[str, Any]]] = {}
    for task, name, value in stored["writes"]:
        tasks.setdefault(task, []).append((name, unpack(saver, value)))
    for place, (task, writes) in enumerate(tasks.items()):
        InMemorySaver.put_writes(saver, at, writes, task, f"{place:010}")


def pack(saver: Saver, value: object) -> list[Any]:
    return list(saver.serde.dumps_typed(value))


def unpack(saver: Saver, packed: list[Any]) -> Any:
    return saver.serde.loads_typed((packed[0], packed[1]))


def _values(saver: Saver, values: dict[str, Any]) -> dict[str, Any]:
    def value(packed: Any) -> Any:
        if isinstance(packed, list):
            return unpack(saver, packed)
        items = [unpack(saver, item) for item in packed["items"]]
        if "transcript" not in packed:
            return items
        return _TranscriptWrite(packed["transcript"], 0, len(items), [_TranscriptEntry(*item) for item in items])

    return {name: value(packed) for name, packed in values.items()}
