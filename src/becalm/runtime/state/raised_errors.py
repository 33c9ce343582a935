"""Which recorded errors led to the one that ended a run, so that `retry` can set just those aside."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

from becalm.journal.entries import Entry

REMEMBERED = 256


class RaisedErrors:
    def __init__(self) -> None:
        self._raised: deque[tuple[BaseException, str, Entry]] | None = None
        self._suspect: tuple[BaseException, Callable[[], bool]] | None = None

    def note(self, error: BaseException, call: str, outcome: Entry) -> None:
        if self._raised is None:
            self._raised = deque(maxlen=REMEMBERED)
        self._raised.append((error, call, outcome))

    def suspect(self, error: BaseException, still: Callable[[], bool]) -> None:
        """A recorded error has reached the code as data. It counts as a cause of any error while `still()` holds."""
        self._suspect = (error, still)

    def causes(self, error: BaseException) -> list[str]:
        return [id for _, call, outcome in self._behind(error) for id in (call, *outcome.get("causes", ()))]

    def trace(self, error: BaseException) -> str:
        """Where inside its call the error was first raised."""
        return next((outcome.get("trace", "") for raised, _, outcome in self._behind(error) if raised is error), "")

    def _behind(self, error: BaseException) -> list[tuple[BaseException, str, Entry]]:
        seen: set[int] = set()
        chain: list[BaseException | None] = [error, self._suspect[0] if self._suspect and self._suspect[1]() else None]
        while chain and self._raised:
            link = chain.pop()
            if link is not None and id(link) not in seen:
                seen.add(id(link))
                chain += [link.__cause__, link.__context__]
                # An SDK raises an error of its own for a bad status. The recorded one comes along on the response.
                # For an error inside a stream, it is on the request.
                chain += [getattr(_carried(link, name), "__cause__", None) for name in ("response", "request")]
                chain += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        return [raised for raised in self._raised or () if id(raised[0]) in seen]


def _carried(error: BaseException, name: str) -> object:
    with suppress(RuntimeError):  # httpx raises this for a request that was never set.
        return getattr(error, name, None)
    return None
