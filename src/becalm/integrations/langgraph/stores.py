"""A graph's store of long-term memories. Its reads are steps, and its writes are effects that are safe to repeat."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, SearchItem, SearchOp

from becalm import sync
from becalm.integrations.langgraph.drafts import FOR_EVER_S
from becalm.integrations.langgraph.running import is_on_loop
from becalm.integrations.langgraph.savers import use
from becalm.model.errors import UsageError
from becalm.runtime.adapters import CallSpec, current, make_call, patched


class RecordedStore(BaseStore):
    """Outside a run, and inside an effect, it only passes calls on."""

    def __init__(self, store: BaseStore) -> None:
        self._store, self.supports_ttl, self.ttl_config = store, store.supports_ttl, store.ttl_config

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        frame = current.get()
        if frame is None or not _is_recorded():
            return self._store.batch(ops)
        if not is_on_loop():
            return sync.call(self.abatch, ops)
        if frame.call is None:
            raise UsageError("In an async node, await the store's aget, aput or asearch, so that a replay can skip it.")
        return self._store.batch(ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        if not _is_recorded():
            return await self._store.abatch(ops)
        return [await self._call(op) for op in ops]

    async def _call(self, op: Op) -> Any:
        frame, run = current.get(), partial(self._do, op)
        if isinstance(op, PutOp):
            # Not by its value, which often holds the time. A step that is entered again may well draw another key.
            spec = _PUT if frame is not None and frame.call is None else _PUT_IN_A_STEP
            return await make_call(spec, ({"namespace": op.namespace, "key": op.key}, run), {})
        if isinstance(op, ListNamespacesOp):
            conditions = [list(condition) for condition in op.match_conditions or ()]
            return await make_call(_LIST, (op._asdict() | {"match_conditions": conditions}, run), {})
        if isinstance(op, SearchOp):
            return [SearchItem(**found) for found in await make_call(_SEARCH, (op._asdict(), run), {})]
        found = await make_call(_GET, (op._asdict(), run), {})
        return found and Item(**found)

    async def _do(self, op: Op) -> Any:
        [result] = await use(self._store, "batch", [op])
        if isinstance(op, GetOp):
            return result and result.dict()
        return [each.dict() for each in result] if isinstance(op, SearchOp) else result


def _is_recorded() -> bool:
    frame = current.get()
    if frame is None or frame.in_effect:
        return False
    return not frame.ex.history.parked_in_format_1 or patched("becalm-store-calls")


async def _use_store(what: object, run: Callable[[], Awaitable[Any]]) -> Any:
    return await run()


_RUN = frozenset({"run"})
_GET, _SEARCH, _LIST, _PUT_IN_A_STEP = (
    CallSpec(_use_store, f"store {name}", "step", ignore=_RUN) for name in ("get", "search", "list", "put")
)
_PUT = CallSpec(_use_store, "store put", "effect", idempotent_s=FOR_EVER_S, ignore=_RUN)
