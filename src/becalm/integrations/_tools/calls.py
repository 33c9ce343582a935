"""A framework's tool as a becalm call: an effect, unless the user or the framework says that it is a step."""

import copy
import json
import sys
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from becalm.integrations._models.calls import Models
from becalm.integrations._tools.failures import undisguised
from becalm.integrations._tools.nesting import declared, hook_libraries, to_gate, within
from becalm.integrations._tools.signatures import signature_for
from becalm.model import numbers
from becalm.model.errors import BadInput, Rejected, UsageError
from becalm.model.names import suggestion
from becalm.runtime.adapters import (
    CallSpec,
    Review,
    current,
    edit_listener,
    effect,
    fail,
    frame_for,
    make_call,
    portals,
    spec_of,
    step,
    threaded,
)

ToolOptions = Mapping[str, Callable[[Any], Any]]
"""By tool name, the decorator that it would have: `becalm.step`, `becalm.effect(review=True)` and so on."""
Run = Callable[[dict[str, Any]], Awaitable[Any]]

_NOT_APPROVED = "A reviewer did not approve this call, so it did not run."
_undeclared_effect: ContextVar[str | None] = ContextVar("becalm_undeclared_effect", default=None)


@dataclass(frozen=True, kw_only=True)
class Tool:
    """What the framework knows of a tool."""

    name: str
    schema: Mapping[str, Any] = field(default_factory=dict)
    fn: object = None
    """The user's function, if it is at hand. One that is already a step or an effect is not wrapped again."""
    default: Callable[[Any], Any] | None = None
    """The decorator for a tool that the user says nothing of, if the framework knows better than `effect`."""
    tells_model: tuple[type[BaseException], ...] = ()
    """The framework's errors that are meant for the model. They leave no doubt, and are raised to the adapter."""


@dataclass(frozen=True)
class Outcome:
    """How a tool call ended: with a result, or rejected by a reviewer."""

    result: Any = None
    rejection: str | None = None
    """What to tell the model in place of a result, if the tool did not run."""
    edit: Mapping[str, object] = field(default_factory=dict)
    """The arguments that a reviewer changed."""

    @property
    def note(self) -> str | None:
        """What to tell the model along with the result."""
        if not self.edit:
            return None
        return f"A reviewer changed these arguments before the tool ran: {json.dumps(dict(self.edit))}"


class Tools:
    """Makes the tool calls of one wrapped object."""

    def __init__(self, options: ToolOptions | None, *, uses: str | None = None, models: Models | None = None) -> None:
        """`uses` is the upstream of each tool that names none. `models` is for agents that the tools run."""
        hook_libraries()
        self._options, self._uses, self.models = dict(options or {}), uses, models
        self._unchecked = sorted(self._options)
        """The names in the options, until tools have been seen to check them against."""
        for name, declare in self._options.items():
            if not callable(declare) or spec_of(declare) is not None:
                raise BadInput(_not_a_decorator(name))

    def check(self, known: Collection[Tool], *, complete: bool = True) -> None:
        """Refuse options that fit none of these tools. `complete` says that the agent has no others."""
        names = sorted({tool.name for tool in known})
        if complete and (unknown := sorted(self._options.keys() - set(names))):
            raise BadInput(
                f"tools names {unknown[0]!r}, but there is no such tool.{suggestion(unknown[0], names)} "
                f"The tools are: {', '.join(names) or 'none'}."
            )
        for tool in known:
            if tool.name in self._options:
                if spec_of(tool.fn) is not None:
                    raise BadInput(f"The tool {tool.name} is already a becalm call. Set its options on its decorator.")
                self._spec(tool, _do_nothing)
        self._unchecked = []

    def refuse_unchecked(self, runner: str) -> None:
        """Raise if the options name tools that the SDK's tool runner, called `runner`, has not been given."""
        if self._unchecked:
            raise UsageError(
                f"tools names {self._unchecked[0]!r}, but those options apply only to {runner}. "
                "In a loop of your own, put the decorator on the function."
            )

    def applied(self) -> AbstractContextManager[None]:
        """Goes around the wrapped agent's own code."""
        return within(self.models, self._options)

    def declares(self, name: str) -> bool:
        return name in self._options

    async def call(self, tool: Tool, arguments: Mapping[str, Any], run: Run, *, review: bool = False) -> Outcome:
        """Run the tool through the gate. `arguments` and what `run` returns must be values that can be stored.

        `run` gets the arguments to use, which a reviewer may have edited. `review` says that the framework
        wants this call approved. The result may also be one that `reconcile` or a person gave.
        """
        own = spec_of(tool.fn)
        edit: dict[str, object] = {}
        if review and own is not None:
            approval = await self.approve(tool, arguments)
            if approval.rejection is not None:
                return approval
            edit.update(approval.edit)
        try:
            with _listening(edit):
                if own is not None:
                    with within(self.models, self._options, in_tool=True, own=own):
                        return Outcome(await run({**arguments, **edit}), edit=edit)
                spec = self._spec(tool, run)
                spec = replace(spec, review=_always(spec.review)) if review else spec
                return Outcome(await make_call(spec, (), dict(arguments)), edit=edit)
        except Rejected as rejected:
            return _told(rejected)

    def call_sync(self, tool: Tool, arguments: Mapping[str, Any], run: Callable[[dict[str, Any]], Any]) -> Outcome:
        """As `call`, for blocking code. A tool with no timeout runs in this thread, as it would without becalm."""

        def body(given: dict[str, Any]) -> Awaitable[Any]:
            return threaded(frame_for(tool.name), tool.name, partial(run, given))

        if (own := spec_of(tool.fn)) is None:
            return portals.call(f"The tool {tool.name}", partial(self.call, tool, arguments, body), is_one_call=True)
        edit: dict[str, object] = {}
        try:
            with _listening(edit), within(self.models, self._options, in_tool=True, own=own):
                return Outcome(run(dict(arguments)), edit=edit)
        except Rejected as rejected:
            return _told(rejected)

    async def approve(self, tool: Tool, arguments: Mapping[str, Any], *, editable: bool | None = None) -> Outcome:
        """Only ask for approval, for a framework that will then run the tool. It must apply the outcome's edit.

        `editable` is the framework's word on edits, if it has one. A tool's own review may allow fewer.
        """
        policy = (spec_of(tool.fn) or self._spec(tool, _do_nothing)).review
        if policy is not None and policy.when is None:
            return Outcome()  # The tool's own call asks, and nobody should be asked twice.
        if editable and policy is None:
            policy = Review(editable=[name for name in tool.schema.get("properties", ()) if name.isidentifier()])
        elif editable is False and policy is not None:
            policy = replace(policy, editable=())
        asking = Tools({tool.name: step(name=tool.name, review=_always(policy))})
        return await asking.call(replace(tool, fn=None), arguments, _do_nothing)

    def _spec(self, tool: Tool, run: Run) -> CallSpec:
        declare = self._options.get(tool.name) or declared(tool.name) or tool.default

        async def body(**arguments: Any) -> Any:
            if declare is None:
                _undeclared_effect.set(tool.name)
            if "mcp.client.session" in sys.modules:
                from becalm.integrations._tools.mcp_failures import watch_requests

                watch_requests()
            with within(self.models, self._options, in_tool=True):
                # A tool may change what it is given: a replay takes the arguments from the model's recorded answer.
                return await undisguised(tool.fn, lambda: run(copy.deepcopy(arguments)))

        body.__name__ = body.__qualname__ = tool.name
        vars(body)["__signature__"] = signature_for(tool.schema)
        spec = spec_of((declare or effect)(body))
        if spec is None:
            raise BadInput(_not_a_decorator(tool.name))
        if spec.uses is None and self._uses is not None:
            spec = replace(spec, uses=self._uses)
        if spec.kind == "effect":
            spec = replace(spec, not_happened=(*spec.not_happened, *tool.tells_model))
        return spec


def tools_of(client: object) -> Tools | None:
    """The gate of a wrapped OpenAI or Anthropic client. Its HTTP client has it, since copies share that."""
    return getattr(getattr(client, "_client", None), "becalm_tools", None)


def any_reviewed(tools: Iterable[Tool]) -> bool:
    """Whether a wrap around this code declares a review for one of these tools, and the code is not inside it."""
    if (frame := current.get()) is None:
        return False
    passed = {call.spec.name for call in frame.enclosing()}
    named = (tool for tool in tools if declared(tool.name) is not None and tool.name not in passed)
    return any(Tools(None)._spec(tool, _do_nothing).review is not None for tool in named)


def require_pausable(what: str) -> None:
    """Raise if `what`, such as "runs an agent", happens in a tool that is an effect only by default."""
    frame, name = current.get(), _undeclared_effect.get()
    if name is not None and frame is not None and frame.in_effect:
        raise UsageError(
            f"The tool {name} {what}, and a run cannot park inside an effect. "
            f"Declare it a step: wrap(..., tools={{{name!r}: becalm.step}})."
        )


@contextmanager
def failing_on_misuse() -> Iterator[None]:
    """Goes around a tool call, in a framework that would hand a UsageError to the model and carry on."""
    try:
        yield
    except UsageError as error:
        # A run that an earlier release parked may have gone on from there.
        if (frame := current.get()) is not None and not frame.ex.history.parked_in_format_1:
            portals.on_loop("A tool", partial(fail, frame.ex, error))
        raise


def refuse_ungated(what: str, client: object, *, instead: str = "Give a tool runner functions instead") -> None:
    """For tools that an SDK would run and becalm cannot gate. Returns only if the call around them answers for them."""
    scope = to_gate(recorded_model=tools_of(client) is not None)
    if scope is not None and (scope.own is None or (tools_of(client) is not None and scope.own.kind == "step")):
        raise UsageError(
            f"becalm cannot gate {what}, so a resume could run them again and no review would apply. "
            f"{instead}, or do all of this inside a @becalm.effect."
        )


def _told(rejected: Rejected) -> Outcome:
    return Outcome(rejection=f"{_NOT_APPROVED} The reason: {rejected.reason}")


def _always(policy: Review | None) -> Review:
    return Review() if policy is None else replace(policy, when=None)


@contextmanager
def _listening(edit: dict[str, object]) -> Iterator[None]:
    token = edit_listener.set((current.get(), edit))
    try:
        yield
    finally:
        edit_listener.reset(token)
        edit.update(numbers.shown(edit))


async def _do_nothing(arguments: dict[str, Any]) -> None:
    return None


def _not_a_decorator(name: str) -> str:
    return f"tools[{name!r}] takes becalm.step or becalm.effect, bare or with options: becalm.effect(review=True)."
