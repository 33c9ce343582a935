"""Runs an agent once for each way of interrupting it, and compares what it did."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from inspect import isawaitable
from typing import Any

from becalm.fleet.fleet import Fleet
from becalm.fleet.runs.details import RunDetail
from becalm.model.errors import BadInput
from becalm.model.status import FINAL
from becalm.runtime.state.agents import Agent
from becalm.store.holds import holds
from becalm.store.runs import claims, runs
from becalm.testing.fakes import Fake
from becalm.testing.findings import Finding, Outcome, Report, Unsafe, differences, without
from becalm.testing.interrupting import HOLD, POLL_S, Interrupter, Interruption
from becalm.testing.sandbox import Sandbox

RUN = "stress"
MAX_FINDINGS = 5
INTERRUPTIONS: tuple[Interruption, ...] = ("pause", "crash")


@dataclass(frozen=True)
class Plan:
    agent: Agent[..., Any]
    args: Sequence[object]
    fakes: Mapping[str, Fake]
    observe: Callable[[], Iterable[object]] | None
    reset: Callable[[], object] | None
    messages: Mapping[str, Sequence[object]]
    attend: Callable[[Fleet, RunDetail], object] | None
    compare: Callable[[Any], object] | None
    limit: int


async def stress(plan: Plan) -> Report:
    __tracebackhide__ = True
    first, second = Trial(plan), Trial(plan)
    expected = await first.run()
    if first.interrupter.boundaries > plan.limit:
        raise BadInput(
            f"{plan.agent.name} passes more than {plan.limit} boundaries, and each costs two runs. "
            "Give it less work, let it come to rest waiting for a message, or raise max_boundaries."
        )
    if expected.run.status == "failed" and expected.run.calls == 0:
        raise BadInput(
            f"{plan.agent.name} fails before its first call, so there is nothing to test: {expected.run.error}"
        )
    if findings := _unrepeatable(expected, await second.run()):
        raise Unsafe(plan.agent.name, findings)
    tried: list[str] = []
    for interruption in INTERRUPTIONS:
        for at in range(1, first.interrupter.boundaries + 1):
            if len(findings) >= MAX_FINDINGS:
                break
            trial = Trial(plan, interruption, at)
            found = await trial.run()
            if (when := trial.interrupter.when) is not None:
                tried.append(when)
                findings += [Finding(kind, when, what) for kind, what in differences(expected, found)]
    if findings:
        raise Unsafe(plan.agent.name, findings)
    return Report(expected.run, tried)


def _unrepeatable(first: Outcome, second: Outcome) -> list[Finding]:
    if (refusal := first.refusal or second.refusal) is not None:
        return [Finding("refused", "no interruption but its own waits", refusal)]
    advice = "Fake what varies, restore the world with reset=, or leave part of the result out with compare=."
    for _, what in differences(first, second):
        what = what.replace(" without it", " in the first")
        return [Finding("unrepeatable", "no interruption", f"in a second run {what}\n{advice}")]
    return []


class Trial:
    """One run of the agent, on a store of its own, until nothing is left that could move it."""

    def __init__(self, plan: Plan, interruption: Interruption | None = None, at: int = 0) -> None:
        self._plan = plan
        self.interrupter = Interrupter(plan.fakes, interruption, at, plan.limit * (1 if interruption is None else 3))
        self._resolved: set[str] = set()

    async def run(self) -> Outcome:
        plan = self._plan
        if plan.reset is not None:
            await _done(plan.reset())
        before = self._observe()
        with closing(Sandbox(self.interrupter)) as sandbox:
            sandbox.serve(plan.agent)
            sandbox.fleet.start(plan.agent, *plan.args, id=RUN)
            for topic, values in plan.messages.items():
                for value in values:
                    sandbox.fleet.send(RUN, topic, value)
            await self._work(sandbox)
            while self.interrupter.boundaries <= self.interrupter.limit and await self._get_moving(sandbox):
                await self._work(sandbox)
            return self._outcome(sandbox, before)

    async def _work(self, sandbox: Sandbox) -> None:
        worker = sandbox.worker()
        self.interrupter.watch(worker)
        await worker.run_until_crash(until_idle=True)
        if worker.crashed:
            while self.interrupter.running:  # Threads outlive this kind of crash.
                await asyncio.sleep(POLL_S)
            await worker.declare_dead()

    async def _get_moving(self, sandbox: Sandbox) -> bool:
        """Do the first of these that helps: resume, resolve, attend, let time pass."""
        fleet = sandbox.fleet
        if any(hold.id == HOLD for hold in fleet.holds(lifted=0)):
            fleet.resume(HOLD, wait=False)
        parked = [run.id for run in fleet.ls()[::-1] if run.status not in FINAL]
        if not parked or fleet.ls(status="refused"):
            return False
        if _any_ready(fleet) or any(self._resolve(fleet, run) for run in parked):
            return True
        if self._plan.attend is not None:
            for run in parked:
                shown = sandbox.show(run)
                fleet._operator.doubts_shown = {call.version for call in shown.pending}
                await _done(self._plan.attend(fleet, shown))
        if _any_ready(fleet):
            return True
        with fleet._store.read() as tx:
            due, now = claims.next_due(tx), tx.now
        if due is not None:
            sandbox.advance(due - now)
        return due is not None or _any_ready(fleet)

    def _resolve(self, fleet: Fleet, run: str) -> bool:
        """Resolve a doubt that the crash caused, as a person would who had watched the effect."""
        detail, seen = fleet.show(run), self.interrupter
        for call in detail.pending if detail.status == "in_doubt" else ():
            if call.waits != "doubt" or call.key is None or call.key in self._resolved:
                continue
            if call.key in seen.returned:
                fleet.resolve(
                    run, happened=True, result=seen.returned[call.key], call=call.ref, if_version=call.version
                )
            elif call.key not in seen.unknown:
                fleet.resolve(run, happened=False, call=call.ref, if_version=call.version)
            else:
                continue
            self._resolved.add(call.key)
            return True
        return False

    def _observe(self) -> list[object]:
        return [] if self._plan.observe is None else list(self._plan.observe())

    def _outcome(self, sandbox: Sandbox, before: list[object]) -> Outcome:
        run, family, compare = sandbox.show(RUN), sandbox.fleet.ls(), self._plan.compare
        observed = without(self._observe(), before)
        result = compare(run.result) if compare and run.status == "done" else sandbox.fleet.show(RUN).result
        aspects = {
            "the status": run.status,
            "the result": result,
            "the error": run.error,
            "the list of pending calls": sorted(call.name for call in run.pending),
            "the list of children": sorted(f"{each.agent}: {each.status}" for each in family if each.id != RUN),
        }
        refusal = next((each.because for each in family if each.status == "refused"), None)
        refusal = refusal and refusal.partition("\nNothing ran.")[0]  # The rest is advice for an operator.
        return Outcome(replace(run, next=[]), aspects, [*observed, *self.interrupter.effects], refusal)


def _any_ready(fleet: Fleet) -> bool:
    with fleet._store.read() as tx:
        return any(row["ready"] and not row["held"] for row in claims.progress(tx, runs.UNFINISHED, holds.merged(tx)))


async def _done(result: object) -> None:
    if isawaitable(result):
        await result
