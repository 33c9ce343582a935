"""What a transactional effect needs of a database library.

All of it is written once, as coroutines. With a blocking library they never suspend, and `finish` runs them.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

from becalm.model.errors import UsageError

R = TypeVar("R")

_PASSING_STATES = ("08", "40", "53300", "57P0", "25P03")
"""PostgreSQL's codes for a lost connection, a deadlock or a conflict, no room, a shutdown, and too long a silence."""


class Link(ABC):
    """A connection, in a transaction."""

    is_postgres: bool

    @abstractmethod
    async def run(self, sql: str, **params: object) -> list[tuple[Any, ...]]:
        """Run a statement whose parameters are written :name."""

    @abstractmethod
    async def lend(self, body: Callable[[Any], Any]) -> Any:
        """Run the user's function in this transaction, which it must not be able to end."""


class Driver(ABC):
    """One database, as one library reaches it."""

    @abstractmethod
    def transaction(self) -> AbstractAsyncContextManager[Link]:
        """It commits at the end of the block, or rolls back after an error."""

    @abstractmethod
    def may_pass(self, error: BaseException) -> bool:
        """Whether the error is of the moment, so that the same transaction may well commit next time."""


def is_passing_state(sqlstate: str | None) -> bool:
    return (sqlstate or "").startswith(_PASSING_STATES)


def ended_too_soon() -> UsageError:
    return UsageError(
        "A transactional effect tried to end its transaction, or went on after a statement had failed, so it was "
        "rolled back. becalm commits when the function returns. To undo a part, use a savepoint."
    )


async def done(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


@asynccontextmanager
async def entered(manager: Any) -> AsyncIterator[Any]:
    if hasattr(manager, "__aenter__"):
        async with manager as value:
            yield value
    else:
        with manager as value:
            yield value


def finish(work: Coroutine[Any, Any, R]) -> R:
    try:
        work.send(None)
    except StopIteration as stop:
        result: R = stop.value
        return result
    work.close()
    raise UsageError("This Database was given an async connection or function. Use AsyncDatabase.")
