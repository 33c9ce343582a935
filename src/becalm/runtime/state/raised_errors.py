"""Which recorded errors led to the one that ended a run, so that `retry` can set just those aside."""

from collections import deque
from contextlib import suppress

from becalm.journal.entries import Error
from becalm.runtime.state.execution import Execution, Part

REMEMBERED = 256


class RaisedErrors(Part):
    """The latest recorded errors that were raised in the run's code."""

    def __init__(self, ex: Execution) -> None:
        super().__init__(ex)
        self._raised: deque[tuple[BaseException, str, Error]] = deque(maxlen=REMEMBERED)
        self._as_data: tuple[BaseException, int] | None = None

    def note(self, error: BaseException, call: str, outcome: Error) -> None:
        self._raised.append((error, call, outcome))

    def note_as_data(self, error: BaseException) -> None:
        """Count a recorded error that reached the code as data as a cause of any error, until the next outcome."""
        self._as_data = (error, self.ex.received)

    def causes(self, error: BaseException) -> list[str]:
        return [id for _, call, outcome in self._behind(error) for id in (call, *outcome.get("causes", ()))]

    def is_passed_on(self, error: BaseException, kind: type[BaseException]) -> bool:
        """Whether it is of this kind and came from a call just as it is, or is a group with such a member."""
        if isinstance(error, BaseExceptionGroup):
            return any(self.is_passed_on(member, kind) for member in error.exceptions)
        return isinstance(error, kind) and any(raised is error for raised, _, _ in self._raised)

    def trace(self, error: BaseException) -> str:
        """Where inside its call the error was first raised."""
        return next((outcome.get("trace", "") for raised, _, outcome in self._behind(error) if raised is error), "")

    def _behind(self, error: BaseException) -> list[tuple[BaseException, str, Error]]:
        seen: set[int] = set()
        as_data = self._as_data[0] if self._as_data and self._as_data[1] == self.ex.received else None
        chain: list[BaseException | None] = [error, as_data]
        while chain and self._raised:
            link = chain.pop()
            if link is not None and id(link) not in seen:
                seen.add(id(link))
                chain += [link.__cause__, link.__context__]
                # An SDK raises an error of its own for a bad status. The recorded one comes along on the response.
                # For an error inside a stream, it is on the request.
                chain += [getattr(_carried(link, name), "__cause__", None) for name in ("response", "request")]
                chain += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        return [raised for raised in self._raised if id(raised[0]) in seen]


def _carried(error: BaseException, name: str) -> object:
    with suppress(RuntimeError):  # httpx raises this for a request that was never set.
        return getattr(error, name, None)
    return None
