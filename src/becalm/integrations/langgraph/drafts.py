"""The checkpointer that a graph is given in place of the user's, so that a replay never touches that one."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.base.id import UUID
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptWrite
from langgraph.pregel import Pregel, _checkpoint

from becalm.integrations._tools.nesting import hook
from becalm.integrations.langgraph import savers
from becalm.integrations.langgraph.savers import Saver, Stored, address, use
from becalm.model.errors import Conflict
from becalm.runtime.adapters import (
    CallSpec,
    Execution,
    Part,
    Retry,
    current,
    enclosing_call,
    frame_for,
    holder,
    make_call,
)

_TICKS_BEFORE_1970 = 0x01B21DD213814000
"""A checkpoint's id begins with the time, in ticks of 100 ns since 1582."""
FOR_EVER_S = 100 * 365 * 86400.0

drafting: ContextVar["Draft | None"] = ContextVar("becalm_draft", default=None)
_in_memory: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()
"""By checkpointer in memory: the keys of the turns that it has been given."""


class _Replayed(Part):
    """The turns that this execution has only replayed, if their checkpointer is in memory."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self.drafts: list[Draft] = []


class Draft(InMemorySaver):
    """One turn's view of a thread. What it reads is recorded, and what it is given stays here until `write`."""

    def __init__(self, saver: Saver, config: RunnableConfig, key: str | None = None) -> None:
        """`key` comes from the thread's lock, if this turn has that."""
        super().__init__(serde=saver.serde)
        self.saver, self.frame, self.key = saver, frame_for("A wrapped graph"), key
        self.thread = str(config["configurable"]["thread_id"])
        self._config, self._locked = config, key is not None
        self.is_resuming = True
        """Whether the graph's tasks may have checkpoints from an earlier turn."""
        self.is_left = False
        """Whether the turn's stream has been closed before its end."""
        self._delta_channels: set[str] = set()
        self._asked: set[tuple[str, str | None]] = set()
        self._read: dict[tuple[str, str], Stored] = {}
        self._heads: dict[str, str | None] = {}
        self._given: list[Callable[[Saver], Awaitable[object]]] = []
        self._ticks = [0]  # LangGraph may make a shallow copy.

    def serve(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        self._delta_channels.update(name for name, each in graph.channels.items() if isinstance(each, DeltaChannel))

    def next_id(self) -> UUID:
        """An id that is later than the thread's others. A replay draws the same, so a turn is never written twice."""
        self._ticks[0] += 1
        return UUID(int=(self._ticks[0] >> 12 << 80) | ((self._ticks[0] & 0xFFF) << 64) | self._mark, version=6)

    @property
    def _mark(self) -> int:
        return int((self.key or "0")[-12:], 16)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.saver.get_next_version(current, channel)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        namespace, id = config["configurable"].get("checkpoint_ns", ""), config["configurable"].get("checkpoint_id")
        is_new = (":" in namespace and not self.is_resuming) or id in self.storage[self.thread][namespace]
        if not is_new and (namespace, id) not in self._asked:
            found = await self.fetch(namespace, {"id": id})
            self._asked.add((namespace, id))
            if id is None:
                self._heads[namespace] = found[0] if found else None
        return self._local(namespace, id)

    async def alist(
        self, config: Any, *, filter: Any = None, before: Any = None, limit: Any = None
    ) -> AsyncIterator[Any]:
        namespace, id = config["configurable"].get("checkpoint_ns", ""), config["configurable"].get("checkpoint_id")
        before = before and before["configurable"]["checkpoint_id"]
        for each in await self.fetch(namespace, {"id": id, "filter": filter, "before": before, "limit": limit}):
            yield self._local(namespace, each)

    def put(self, config: RunnableConfig, checkpoint: Any, metadata: Any, new_versions: Any) -> RunnableConfig:
        at = super().put(config, checkpoint, metadata, new_versions)
        appended = {k: v for k, v in checkpoint["channel_values"].items() if isinstance(v, _TranscriptWrite)}

        async def put(saver: Saver) -> object:
            kept: Any = self.get_tuple(at)  # As it was then: a node may since have changed the values in place.
            kept.checkpoint["channel_values"] |= appended
            return await use(saver, "put", config, kept.checkpoint, kept.metadata, new_versions)

        self._keep(put)
        return at

    def put_writes(self, config: RunnableConfig, writes: Any, task_id: str, task_path: str = "") -> None:
        super().put_writes(config, writes, task_id, task_path)
        kept = [(name, savers.pack(self, value)) for name, value in writes]

        async def put_writes(saver: Saver) -> object:
            writes = [(name, savers.unpack(self, value)) for name, value in kept]
            return await use(saver, "put_writes", config, writes, task_id, task_path)

        self._keep(put_writes)

    def was_read(self, namespace: str, id: str) -> bool:
        """Whether this checkpoint is from an earlier turn."""
        return (namespace, id) in self._read

    async def fetch(self, namespace: str, which: dict[str, Any]) -> list[str]:
        """Read checkpoints from the user's checkpointer, as a step. Returns their ids."""
        turn = self.key if self._locked else None
        read = await make_call(_READ, (self.thread, namespace, which, turn, partial(self._fetch, namespace, which)), {})
        self.key = self.key or read["key"]
        ticks = [int(read["at"] * 10**7) + _TICKS_BEFORE_1970, *(_ticks_of(each["id"]) for each in read["found"])]
        self._ticks[0] = max(self._ticks[0], *ticks)
        for stored in read["found"]:
            self._read[namespace, stored["id"]] = stored
            savers.plant(self, self.thread, stored)
        return [stored["id"] for stored in read["found"]]

    async def write(self, ending: str, *, failed: bool = False) -> None:
        """Give the user's checkpointer all that this one was given."""
        if self._given:
            await make_call(_WRITE_FAILED if failed else _WRITE, (self.thread, self.key, ending, self._write), {})
            if isinstance(self.saver, InMemorySaver) and self.key not in _in_memory.get(self.saver.stack, ()):
                _Replayed.of(self.frame.ex).drafts.append(self)

    def _keep(self, give: Callable[[Saver], Awaitable[object]]) -> None:
        if current.get() is self.frame:  # A replay skips whatever comes from inside a call.
            self._given.append(give)

    def _local(self, namespace: str, id: str | None) -> CheckpointTuple | None:
        found = self.get_tuple(address(self.thread, namespace, id))
        if found is not None and (stored := self._read.get((namespace, found.checkpoint["id"]))) is not None:
            return found._replace(parent_config=stored["parent"] and address(self.thread, namespace, stored["parent"]))
        return found

    def _at(self, namespace: str, id: str | None) -> RunnableConfig:
        """With the user's other settings, which a checkpointer of their own may need."""
        settings = {name: value for name, value in self._config["configurable"].items() if name != "checkpoint_id"}
        return {"configurable": settings | address(self.thread, namespace, id)["configurable"]}

    async def _fetch(self, namespace: str, which: dict[str, Any]) -> dict[str, Any]:
        await self._refill_memory()
        config, call = self._at(namespace, which["id"]), enclosing_call("Reading a thread")
        if "limit" in which:
            before = which["before"] and address(self.thread, namespace, which["before"])
            found = await use(self.saver, "list", config, filter=which["filter"], before=before, limit=which["limit"])
        else:
            found = [await use(self.saver, "get_tuple", config)]
        stored = [await savers.read(self.saver, each, self._delta_channels) for each in found if each is not None]
        return {"at": call.ex.now(), "key": call.key, "found": stored}

    async def _write(self) -> None:
        await self._refill_memory(self)
        ex = self.frame.ex
        if self._locked and (run := await holder(ex, lock_name(self.thread))) != ex.run.id:
            raise self._conflict(f"run {run} has begun a turn")
        for namespace, began_at in self._heads.items():
            found = await use(self.saver, "get_tuple", self._at(namespace, None))
            head = found and found.checkpoint["id"]
            if head != began_at and not (head and head.endswith(f"{self._mark:012x}")):
                raise self._conflict("something else has written to it" if head else "it has been deleted")
        for give in self._given:
            await give(self.saver)

    def _conflict(self, what: str) -> Conflict:
        return Conflict(
            f"This turn was not added to the thread {self.thread!r}, because {what} since the turn began. "
            "Its calls stand. See them with `becalm show`, and send the message again if it is still wanted."
        )

    async def _refill_memory(self, *writing: "Draft") -> None:
        """Give a checkpointer in memory what this run has read and written in other processes."""
        saver = self.saver
        if not isinstance(saver, InMemorySaver):
            return
        given = _in_memory.setdefault(saver.stack, set())  # Its copies share the stack.
        for draft in (*_Replayed.of(self.frame.ex).drafts, *writing):
            if getattr(draft.saver, "stack", None) is saver.stack and str(draft.key) not in given:
                given.add(str(draft.key))
                for stored in draft._read.values():
                    savers.plant(saver, draft.thread, stored)
                for give in () if draft in writing else draft._given:
                    await give(saver)


def lock_name(thread: str) -> str:
    return f"the thread {thread!r}"


def _ticks_of(id: str) -> int:
    return UUID(id).time if UUID(id).version == 6 else 0


@hook(_checkpoint, "uuid6")
def _checkpoint_id(uuid6: Callable[..., UUID], /, **options: Any) -> UUID:
    draft = drafting.get()
    return draft.next_id() if draft is not None and current.get() is draft.frame else uuid6(**options)


async def _read(thread: str, namespace: str, which: object, turn: str | None, run: Callable[[], Awaitable[Any]]) -> Any:
    return await run()


async def _write(thread: str, turn: str, ending: str, run: Callable[[], Awaitable[None]]) -> None:
    await run()


_RUN = frozenset({"run"})
_READ = CallSpec(_read, "thread read", "step", retry=Retry(attempts=3), ignore=_RUN)
# An effect, so that it runs to its end even if the agent returns or is cancelled meanwhile.
_WRITE = CallSpec(_write, "thread write", "effect", idempotent_s=FOR_EVER_S, not_happened=(Conflict,), ignore=_RUN)
# After `retry`, an effect that the run no longer asks for would put the turn's real write in doubt.
_WRITE_FAILED = CallSpec(_write, "thread write", "step", ignore=_RUN)
