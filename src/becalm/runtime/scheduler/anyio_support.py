"""anyio keeps cancel scopes in sets, and has threads of its own. A run needs the order of one and news of the other."""

from functools import partial, wraps
from importlib import import_module
from typing import Any

from becalm.runtime.scheduler.patching import Patches
from becalm.runtime.scheduler.portals import Portal, post
from becalm.runtime.state.execution import current


class _InOrder(dict[Any, None]):
    """As much of a set as a cancel scope uses."""

    def add(self, item: object) -> None:
        self[item] = None

    def remove(self, item: object) -> None:
        del self[item]

    def discard(self, item: object) -> None:
        self.pop(item, None)


def install(patches: Patches) -> None:
    backend = import_module("anyio._backends._asyncio")
    init, to_thread = backend.CancelScope.__init__, backend.AsyncIOBackend.run_sync_in_worker_thread

    @wraps(init)
    def cancel_in_order(scope: Any, *args: Any, **kwargs: Any) -> None:
        init(scope, *args, **kwargs)
        if (frame := current.get()) is not None and frame.call is None:
            for name in ("_tasks", "_child_scopes"):
                if type(getattr(scope, name, None)) is set:
                    setattr(scope, name, _InOrder())

    async def count_thread(fn: Any, args: tuple[Any, ...], *more: Any, **options: Any) -> Any:
        if (frame := current.get()) is None:
            return await to_thread(fn, args, *more, **options)
        shared = None if options.get("limiter") else backend.AsyncIOBackend.current_default_thread_limiter()
        grown = ended = False

        def grow() -> None:
            """Make up for this thread while it blocks in calls. They may need one too, and so do other runs."""
            nonlocal grown
            if shared is not None and not ended:
                grown, shared.total_tokens = True, shared.total_tokens + 1

        portal = Portal(frame, on_first_call=partial(post, frame.ex.loop, grow))
        frame.threads += 1
        try:
            return await to_thread(portal.work, (partial(fn, *args),), *more, **options)
        finally:
            ended = True
            if shared is not None and grown:
                shared.total_tokens -= 1
            frame.threads -= 1
            frame.ex.changed()

    patches.replace(backend.CancelScope, "__init__", cancel_in_order)
    patches.replace(backend.AsyncIOBackend, "run_sync_in_worker_thread", staticmethod(count_thread))
