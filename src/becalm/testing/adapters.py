"""The promises that every adapter keeps, as checks that its author can run."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import wraps
from typing import Any

from becalm import sync
from becalm.fleet.runs.details import RunDetail
from becalm.integrations import Price
from becalm.runtime.api import waits
from becalm.runtime.api.decorators import agent, effect, step
from becalm.runtime.api.stoppable import stoppable
from becalm.runtime.policies import Review
from becalm.runtime.state.execution import Call
from becalm.testing.fakes import Substitutes
from becalm.testing.interrupting import POLL_S
from becalm.testing.sandbox import Sandbox
from becalm.testing.scripted_model import PATIENCE_S, Turn, serving
from becalm.testing.wires import TOKENS

RUN, MODEL, WORDS = "check", "scripted", ["All ", "is ", "done."]
ANSWER = "".join(WORDS)
SEARCH, CHARGE, BIG_CHARGE = ("search", {"query": "lamp"}), ("charge", {"cents": 50}), ("charge", {"cents": 500})

ToolCall = tuple[str, dict[str, Any]]


@dataclass(frozen=True)
class AdapterCase:
    """The agent that `check_adapter` wants built, wrapped and run."""

    url: str
    """Of a model that speaks OpenAI's formats below `/v1`, and Anthropic's. It takes any key."""
    model: str
    prompt: str
    tools: Sequence[Callable[..., Any]]
    """Functions with annotations and docstrings. They are async if `chat` is."""
    options: dict[str, Any]
    """For `wrap`: `tools` and `prices`."""
    stream: bool


def check_adapter(
    chat: Callable[[AdapterCase], Any],
    *,
    final_tool: str | None = None,
    write_call: Callable[[str, dict[str, Any]], str] | None = None,
) -> None:
    """Raise AssertionError unless the adapter keeps its promises under pauses, a crash, reviews, a budget and a stop.

    `chat` is a plain or async function that builds the case's agent, wraps it, runs it and returns its answer.
    `final_tool` names a tool that the model must call with its `answer`. `write_call(name, arguments)` gives the text
    by which the model calls a tool, for a framework that reads calls from text.
    """
    __tracebackhide__ = True
    subject = _Subject(chat, final_tool, write_call)
    _pauses(subject, stream=False)
    _pauses(subject, stream=True)
    for check in (_crash, _unknown_outcome, _reviews, _budget, _stop):
        check(subject)


@dataclass(frozen=True)
class _Subject:
    chat: Callable[[AdapterCase], Any]
    final_tool: str | None
    write_call: Callable[[str, dict[str, Any]], str] | None

    @contextmanager
    def trial(self, *calls: ToolCall, stream: bool = False) -> Iterator["_Trial"]:
        """A run in which the model makes these calls, one in each answer, and then ends."""
        last = [(self.final_tool, {"answer": ANSWER})] if self.final_tool else []
        turns: list[Turn] = [*(([], [call]) for call in calls), (WORDS, last)]
        if (write := self.write_call) is not None:
            turns = [([*words, *(write(*call) for call in made)], []) for words, made in turns]
        with serving(turns) as model:
            trial = _Trial(self.chat, model, stream)
            with closing(trial.sandbox):
                yield trial


class _Trial(Substitutes):
    """One run. Each `work` has a new worker, which replays it."""

    def __init__(self, chat: Callable[[AdapterCase], Any], model: Any, stream: bool) -> None:
        super().__init__({})
        self.model, self.sandbox = model, Sandbox(self)
        self.fleet = self.sandbox.fleet
        self.tools_run: list[str] = []
        self.on_tool: Callable[[], object] = lambda: None
        self.crash_after: str | None = None
        is_async = inspect.iscoroutinefunction(chat)
        reviewed = effect(review=Review(when=lambda cents: cents > 100, editable=["cents"]))
        # Output alone has a price, so each answer costs $0.02.
        options = {"tools": {"search": step, "charge": reviewed}, "prices": {MODEL: Price(input=0, output=1000)}}
        case = AdapterCase(model.url, MODEL, "Buy a lamp.", self._tools(is_async), options, stream)

        async def awaiting() -> Any:
            answer = None
            async with stoppable():
                answer = await chat(case)
            await waits.receive("end")
            return answer

        def blocking() -> Any:
            answer = None
            with stoppable():
                answer = chat(case)
            sync.receive("end")
            return answer

        self.sandbox.serve(agent(name="subject")(awaiting if is_async else blocking))
        self.fleet.start("subject", id=RUN)

    def _tools(self, is_async: bool) -> list[Callable[..., Any]]:
        def search(query: str) -> str:
            """Look for an item.

            Args:
                query: What to look for.
            """
            self._note_tool(f"search {query}")
            return f"found {query}"

        def charge(cents: int) -> str:
            """Charge the customer.

            Args:
                cents: How much.
            """
            self._note_tool(f"charge {cents}")
            if cents < 0:
                raise ConnectionResetError("The bank hung up.")
            return f"charged {cents}"

        return [_made_async(tool) if is_async else tool for tool in (search, charge)]

    def _note_tool(self, what: str) -> None:
        self.tools_run.append(what)
        self.on_tool()

    async def after(self, call: Call, how: str) -> None:
        await super().after(call, how)
        if call.spec.name == self.crash_after:
            self.crash_after = None
            self._worker.crash()
            raise asyncio.CancelledError

    def work(self) -> RunDetail:
        async def work() -> None:
            self._worker = self.sandbox.worker()
            await self._worker.run_until_crash(until_idle=True)
            if self._worker.crashed:
                await self._worker.declare_dead()

        asyncio.run(work())
        return self.sandbox.show(RUN)

    def reach(self, status: str, promise: str) -> RunDetail:
        __tracebackhide__ = True
        run = self.work()
        _expect(promise, "the status", run.status, status, "\n".join(filter(None, [run.because, run.error, run.trace])))
        return run

    def finish(self, promise: str, tools_run: list[str], result: str | None = ANSWER) -> RunDetail:
        """Work to the answer, replay all of it once more, and see that nothing was done twice."""
        __tracebackhide__ = True
        self.reach("waiting", promise)
        self.fleet.send(RUN, "end", None)
        run = self.reach("done", promise)
        _expect(promise, "the answer", run.result, result)
        _expect(promise, "the list of tools that ran", self.tools_run, tools_run)
        _expect(promise, "the number of requests", len(self.model.requests), len(self.model.turns))
        return run

    def told(self, promise: str, *texts: str) -> None:
        __tracebackhide__ = True
        untold = [text for text in texts if not any(text in request for request in self.model.requests)]
        _expect(promise, "what the model was never told", untold, [])

    def shown(self) -> str:
        return "".join(str(chunk.value) for chunk in self.fleet.output(RUN).chunks if chunk.kind == "text")

    def pause(self) -> None:
        self.fleet.pause(all=True, reason="A check.", wait=False)

    def resume(self, **options: Any) -> None:
        for hold in self.fleet.holds():
            self.fleet.resume(hold.id, wait=False, **options)


def _made_async(tool: Callable[..., str]) -> Callable[..., Any]:
    @wraps(tool)
    async def awaited(*args: Any, **kwargs: Any) -> str:
        return tool(*args, **kwargs)

    return awaited


def _expect(promise: str, what: str, found: object, wanted: object, detail: str = "") -> None:
    __tracebackhide__ = True
    if found != wanted:
        raise AssertionError(f"{promise} But {what} is {found!r}, and should be {wanted!r}.\n{detail}".strip())


def _pauses(subject: _Subject, *, stream: bool) -> None:
    promise = f"A pause lands after each {'streamed ' * stream}request and each tool, and none is repeated."
    with subject.trial(SEARCH, CHARGE, stream=stream) as trial:
        trial.model.on_request = trial.on_tool = trial.pause
        for calls in range(1, 6):
            trial.reach("paused", promise)
            _expect(promise, "the number of calls made", len(trial.model.requests) + len(trial.tools_run), calls)
            trial.resume()
        run = trial.finish(promise, ["search lamp", "charge 50"])
        trial.told(promise, "found lamp", "charged 50")
        _expect("Each answer is charged once.", "the spend", (run.tokens, run.usd), (3 * TOKENS, Decimal("0.06")))
        said = "".join(word for words, _ in trial.model.turns for word in words) if stream else ""
        _expect("A stream's text is shown once.", "the live output", trial.shown(), said)


def _crash(subject: _Subject) -> None:
    promise = "A tool that a crash cuts off waits in doubt, and the model is told what a person found."
    with subject.trial(CHARGE) as trial:
        trial.crash_after = "charge"
        trial.work()
        trial.reach("in_doubt", promise)
        trial.fleet.resolve(RUN, happened=True, result="seen in the books")
        trial.finish(promise, ["charge 50"])
        trial.told(promise, "seen in the books")


def _unknown_outcome(subject: _Subject) -> None:
    promise = "An effect's error leaves it in doubt, and the model gets no chance to try again."
    with subject.trial(("charge", {"cents": -1})) as trial:
        trial.reach("in_doubt", promise)
        _expect(promise, "the number of requests", len(trial.model.requests), 1)


def _reviews(subject: _Subject) -> None:
    promise = "A reviewed tool waits, runs only as approved, and the model is told of a rejection or an edit."
    with subject.trial(BIG_CHARGE, BIG_CHARGE) as trial:
        trial.reach("review", promise)
        trial.fleet.reject(trial.fleet.reviews()[0].id, reason="Too dear")
        trial.reach("review", promise)
        trial.fleet.approve(trial.fleet.reviews()[0].id, {"cents": 70})
        trial.finish(promise, ["charge 70"])
        trial.told(promise, "Too dear", "A reviewer changed", "charged 70")


def _budget(subject: _Subject) -> None:
    promise = "A budget stops the request that it has no room for."
    with subject.trial(SEARCH) as trial:
        trial.fleet.set_budget("models", all=True, usd="0.001")
        trial.reach("paused", promise)
        _expect(promise, "the number of requests", len(trial.model.requests), 0)
        trial.resume(grant=1000)
        trial.finish(promise, ["search lamp"])


def _stop(subject: _Subject) -> None:
    promise = "A stream is shown as it comes, and a stop closes its request and charges an estimate."
    with subject.trial(stream=True) as trial:
        shown_in_time = []

        def stop() -> None:
            deadline = time.monotonic() + PATIENCE_S
            while not trial.shown() and time.monotonic() < deadline:
                time.sleep(POLL_S)
            shown_in_time.append(trial.shown())
            trial.fleet.stop_turn(RUN)

        trial.model.on_first_word = stop
        run = trial.finish(promise, [], result=None)
        _expect(promise, "what was shown before the stop", shown_in_time, WORDS[:1])
        _expect(promise, "whether the request was closed", trial.model.hung_up.wait(PATIENCE_S), True)
        _expect(promise, "the number of estimates", sum(each.estimated for each in run.spend.values()), 1)
