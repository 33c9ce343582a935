"""The Harness."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from becalm.fleet.fleet import Fleet
from becalm.fleet.runs.details import RunDetail
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput
from becalm.runtime.api.decorators import Recorded, spec_of
from becalm.runtime.state.agents import Agent
from becalm.testing import trials
from becalm.testing.fakes import Fake, Substitutes
from becalm.testing.findings import Report
from becalm.testing.sandbox import Sandbox
from becalm.worker.blocking import blocking_method

R = TypeVar("R")


class Harness:
    """Runs agents on a temporary store, whatever BECALM_URL says. Use it in a `with`, or as the fixture.

    `run`, `work` and `stress` block; in an async test, await their `.aio` forms.
    """

    def __init__(self) -> None:
        self._fakes: dict[str, Fake] = {}
        self._sandbox = Sandbox(Substitutes(self._fakes))
        self.fleet: Fleet = self._sandbox.fleet
        """For what an operator would do: `send`, `approve`, `resolve`, `pause` and the rest."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Delete the store."""
        self._sandbox.close()

    def fake(
        self,
        call: Recorded[..., R] | str,
        body: Callable[..., R | Awaitable[R]],
        *,
        reconcile: Callable[..., R | Awaitable[R]] | None = None,
    ) -> None:
        """Run `body` in place of a step's or an effect's own. Holds, reviews, budgets and retries still apply.

        A faked effect's look-ups go to `reconcile`, or else are answered from what `body` returned.
        """
        name = call if isinstance(call, str) else getattr(spec_of(call), "name", None)
        if name is None:
            raise BadInput(f"{call!r} is not a step or an effect. Give the decorated function, or its name.")
        if not callable(body):
            raise BadInput(f"A fake is a function of the call's arguments, such as lambda *args: {body!r}.")
        self._fakes[name] = Fake(body, reconcile)

    def advance(self, duration: Duration) -> None:
        """Move the store's clock forward. What falls due happens at the next `work`."""
        self._sandbox.advance(seconds(duration, "advance"))

    @blocking_method
    async def run(
        self, agent: Agent[..., Any], *args: object, id: str | None = None, labels: Mapping[str, str] | None = None
    ) -> RunDetail:
        """Start a run, or pick it up with this code if the id exists, and work until every run has ended or parked."""
        self._sandbox.serve(agent)
        return await self.work.aio(self.fleet.start(agent, *args, id=id, labels=labels).id)

    @blocking_method
    async def work(self, run: str) -> RunDetail:
        """Work until every run has ended or parked, and return this one with its exact result."""
        self.fleet.ls(run)  # A wrong id fails before anything runs.
        await self._sandbox.worker().run_until_crash(until_idle=True)
        return self._sandbox.show(run)

    @blocking_method
    async def stress(
        self,
        agent: Agent[..., Any],
        *args: object,
        observe: Callable[[], Iterable[object]] | None = None,
        reset: Callable[[], object] | None = None,
        messages: Mapping[str, Sequence[object]] | None = None,
        attend: Callable[[Fleet, RunDetail], object] | None = None,
        compare: Callable[[Any], object] | None = None,
        max_boundaries: int = 200,
    ) -> Report:
        """Run the agent undisturbed, then with a pause at each boundary in turn, then with a crash at each.

        Raises Unsafe if an effect is doubled or lost, a run is refused, or the outcome differs.

        `observe` lists what has been done to the world so far, and `reset` is called before each run.
        `messages` are sent by topic as each run starts. `attend(fleet, run)` plays the operator for a parked run;
        if that moves nothing, the clock jumps to the next deadline. `compare` picks what must match in the result.
        """
        __tracebackhide__ = True
        for topic, values in (messages or {}).items():
            if not isinstance(values, list | tuple):
                raise BadInput(f"messages gives a list for each topic, such as {{{topic!r}: [{values!r}]}}.")
        plan = trials.Plan(agent, args, self._fakes, observe, reset, messages or {}, attend, compare, max_boundaries)
        return await trials.stress(plan)
