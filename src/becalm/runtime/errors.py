"""Which recorded errors led to the one that ended a run, so that `retry` can set just those aside."""

from collections import deque

from becalm.journal.entries import Entry

REMEMBERED = 256


class RaisedErrors:
    def __init__(self) -> None:
        self._raised: deque[tuple[BaseException, str, Entry]] | None = None

    def note(self, error: BaseException, call: str, outcome: Entry) -> None:
        if self._raised is None:
            self._raised = deque(maxlen=REMEMBERED)
        self._raised.append((error, call, outcome))

    def causes(self, error: BaseException) -> list[str]:
        return [id for _, call, outcome in self._behind(error) for id in (call, *outcome.get("causes", ()))]

    def trace(self, error: BaseException) -> str:
        """Where inside its call the error was first raised."""
        return next((outcome.get("trace", "") for raised, _, outcome in self._behind(error) if raised is error), "")

    def _behind(self, error: BaseException) -> list[tuple[BaseException, str, Entry]]:
        seen: set[int] = set()
        chain: list[BaseException | None] = [error]
        while chain and self._raised:
            link = chain.pop()
            if link is not None and id(link) not in seen:
                seen.add(id(link))
                chain += [link.__cause__, link.__context__]
                # An SDK raises an error of its own for a bad status. The recorded one comes along on the response.
                chain.append(getattr(getattr(link, "response", None), "__cause__", None))
                chain += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        return [raised for raised in self._raised or () if id(raised[0]) in seen]
