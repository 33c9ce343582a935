"""What each system under comparison must provide. All of them work and are paused inside one process."""

from collections.abc import Awaitable, Callable
from typing import Protocol

Body = Callable[[int, int], Awaitable[int]]
"""The work of one step, given the run's number and the step's."""

Ask = Callable[[int, list[str]], Awaitable[str]]
"""A model's reply, given the run's number and its transcript so far."""

Pay = Callable[[int], Awaitable[None]]
"""What a run does once a person has approved, given its number."""

LANES = 4
"""Connections for a peer whose client uses one at a time, so that it can overlap its commits."""


class System(Protocol):
    async def open(self, url: str, body: Body, *, charging: bool) -> None:
        """Get ready. With `charging`, the body changes the world, and the process may be killed in it."""

    async def start(self, runs: int, steps: int) -> None: ...

    async def pause(self) -> None:
        """Return once the system says that every run has stopped."""

    async def resume(self) -> None: ...

    async def finish(self) -> None:
        """Return once no run can go further."""

    async def recover(self) -> None:
        """Go on with the one run that a killed process left."""


class Conversations(Protocol):
    """Runs that look like agents: each grows a transcript turn by turn, waits for approval, and pays."""

    async def open(self, url: str, ask: Ask, pay: Pay) -> None: ...

    async def start(self, runs: int, turns: int) -> None: ...

    async def approve(self) -> None:
        """Approve every run. They have all begun their last turn, but may not be waiting yet."""
