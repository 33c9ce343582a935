"""Code that a framework runs again from its top within one execution, as LangGraph does after an `interrupt()`."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from becalm.journal.entries import Outcome
from becalm.runtime.state.execution import Call, Frame

Made = tuple[Call, Outcome]

rerunning: ContextVar["Reruns | None"] = ContextVar("becalm_reruns", default=None)


class Reruns:
    """Hands a later run of the code the outcomes of the calls that an earlier one made, so that none is made twice."""

    def __init__(self, frame: Frame) -> None:
        outer = rerunning.get()
        self.frame, self._outer = frame, outer if outer is not None and outer.frame is frame else None
        self._made: dict[tuple[bytes, int], asyncio.Future[Made]] = {}
        self._counts: Counter[bytes] = Counter()

    @contextmanager
    def another(self) -> Iterator[None]:
        self._counts.clear()
        token = rerunning.set(self)
        try:
            yield
        finally:
            rerunning.reset(token)

    async def once(self, key: bytes, make: Callable[[], Awaitable[Made]]) -> Made:
        place = (key, self._counts[key])
        self._counts[key] += 1
        if (earlier := self._made.get(place)) is not None:
            await asyncio.wait([earlier])  # A branch of the earlier one may still be waiting for it.
            if not earlier.cancelled():
                return earlier.result()
        made: asyncio.Future[Made] = self.frame.ex.loop.create_future()
        self._made[place] = made
        try:
            made.set_result(await (make() if self._outer is None else self._outer.once(key, make)))
        finally:
            made.cancel()
        return made.result()
