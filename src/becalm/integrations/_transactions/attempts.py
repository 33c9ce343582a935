"""One attempt of a transactional effect: it returns the result that committed, or proves that none ever will."""

import asyncio
from collections.abc import Callable
from typing import Any

from becalm.integrations._transactions import results
from becalm.integrations._transactions.links import Driver
from becalm.integrations._transactions.results import Found, Mark
from becalm.journal import codec
from becalm.model.duration import human
from becalm.model.errors import Unsettled
from becalm.runtime.adapters import Call, encode_result


class _Overtaken(Exception):
    """Another attempt got to the effect's row first."""


class Table:
    """The results of one database."""

    def __init__(self, name: str, driver: Driver) -> None:
        self.database, self.driver = name, driver
        self._name: str | None = None

    async def name(self) -> str:
        if (name := self._name) is None:
            async with self.driver.transaction() as link:
                name = await results.find_table(link)
            self._name = name
        return name

    async def attempt(self, call: Call, mark: Mark, body: Callable[[Any], Any], timeout_s: float | None) -> Any:
        """Raises Unsettled if it must be tried again. Any other error means that it has not happened, and cannot."""
        try:
            table = await self.name()
        except Exception as error:
            raise self._unsettled(call, error) from error
        try:
            return await _within(timeout_s, call, self._commit(table, call, mark, body))
        except GeneratorExit:
            raise
        except BaseException as error:
            if call.ex.closed:  # The worker is stopping at once. The next one finds out.
                raise
            if (found := await self._settle(table, call, mark)) is not None:
                return found[0]
            if isinstance(error, _Overtaken) or self.driver.may_pass(error):
                raise self._unsettled(call, error) from error
            raise

    async def _commit(self, table: str, call: Call, mark: Mark, body: Callable[[Any], Any]) -> Any:
        async with self.driver.transaction() as link:
            await results.configure(link)
            if (found := await results.look_up(link, table, mark.key)) is not None:
                return _decoded(call, found)
            async with results.no_commit(link):
                value = await link.lend(body)
            # Last, so that a worker which freezes in the user's code does not keep its successor from the key.
            if not await results.write(link, table, mark, Found(encode_result(call, value))):
                raise _Overtaken("Another attempt came first.")
            return value

    async def _settle(self, table: str, call: Call, mark: Mark) -> tuple[Any] | None:
        """After an error, return the result if there is one. A commit's reply may be lost, or a rival may have won."""
        try:
            async with self.driver.transaction() as link:
                await results.configure(link)
                await results.write(link, table, mark, None)
                found = await results.look_up(link, table, mark.key)
            return None if found is None else (_decoded(call, found),)
        except Exception as error:
            self._name = None  # The table may be what is missing.
            raise self._unsettled(call, error) from error

    def _unsettled(self, call: Call, error: BaseException) -> Unsettled:
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        return Unsettled(f"{call.spec.name} will be tried again on the database {self.database}. {cause}")


async def _within(timeout_s: float | None, call: Call, work: Any) -> Any:
    """The runtime's own timeout would leave no time to find out what became of the transaction."""
    if timeout_s is None:
        return await work
    try:
        async with asyncio.timeout(timeout_s) as deadline:
            return await work
    except TimeoutError:
        if deadline.expired():
            raise TimeoutError(f"{call.spec.name} did not finish within {human(timeout_s)}.") from None
        raise


def _decoded(call: Call, found: Found) -> Any:
    return codec.decode(found.result, call.arguments.result_context())
