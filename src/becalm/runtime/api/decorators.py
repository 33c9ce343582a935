"""The `agent`, `step` and `effect` decorators."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Concatenate, Generic, Literal, ParamSpec, Protocol, Self, TypedDict, TypeVar, Unpack, overload

from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput
from becalm.model.money import Usd, picos
from becalm.model.names import check_id
from becalm.runtime.calls.dispatch import make_call
from becalm.runtime.calls.unawaited import awaited_or_blocking
from becalm.runtime.policies import Errors, Retry, Review, error_types
from becalm.runtime.state.agents import Agent
from becalm.runtime.state.specs import CallSpec

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Gated(Protocol, Generic[P, R_co]):
    """A step or an effect. Calling it goes through the gate; `fn` is the plain function."""

    __name__: str
    fn: Callable[..., Any]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self: "Gated[Concatenate[Any, Q], R]", instance: object, owner: type) -> "Gated[Q, R]": ...


Recorded = Gated[P, Coroutine[Any, Any, R]]
"""The same, as async code sees it."""


class Decorator(Protocol):
    """`step` or `effect`, once it has its options."""

    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, R]], /) -> Recorded[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Recorded[P, R]: ...


class AgentDecorator(Protocol):
    """`agent`, once it has its options."""

    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, R]], /) -> Agent[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Agent[P, R]: ...


class CallOptions(TypedDict, total=False):
    """The options of steps and effects alike."""

    name: str | None
    retry: Retry | None
    timeout: Duration | None
    uses: str | None
    reserve_usd: Usd | Callable[..., Usd] | None
    review: Review | bool | None
    ignore: str | Sequence[str]
    workspace: bool


class StepOptions(CallOptions, total=False):
    """The options of `step`."""

    on_change: Literal["refuse", "keep"]


class EffectOptions(CallOptions, total=False):
    """The options of `effect`."""

    idempotent_for: Duration | None
    not_happened: Errors
    reconcile: Callable[..., Any] | None


@overload
def agent(fn: Callable[P, Coroutine[Any, Any, R]], /) -> Agent[P, R]: ...
@overload
def agent(fn: Callable[P, R], /) -> Agent[P, R]: ...
@overload
def agent(
    *,
    name: str | None = None,
    version: str | None = None,
    owner: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> AgentDecorator: ...
def agent(
    fn: Any = None,
    /,
    *,
    name: str | None = None,
    version: str | None = None,
    owner: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Any:
    """Mark a function as an agent. A plain `def` runs in a thread of its own, where calls block.

    Its code outside calls runs again at every resume, so it must make the same calls given the same outcomes.
    `labels` go on each of its runs. `version` and `owner` are recorded with them, and decide nothing.
    """

    def decorate(fn: Any) -> Agent[..., Any]:
        return Agent(fn, name, version, owner, labels)

    return decorate if fn is None else decorate(fn)


@overload
def step(fn: Callable[P, Coroutine[Any, Any, R]], /) -> Recorded[P, R]: ...
@overload
def step(fn: Callable[P, R], /) -> Recorded[P, R]: ...
@overload
def step(**options: Unpack[StepOptions]) -> Decorator: ...
def step(fn: Any = None, /, **options: Unpack[StepOptions]) -> Any:
    """Mark a function as a recorded call that is safe to repeat if a crash cuts it off.

    Once its outcome is recorded it never runs again. `timeout` limits each attempt, `uses` names an upstream
    that a hold can target, `ignore` lists parameters that are neither recorded nor compared, and
    `on_change="keep"` lets the recorded outcome stand when a deploy changes the arguments. `workspace=False` says that
    it never touches the run's files, so that it need not wait its turn at them.
    """
    return (lambda fn: recorded(step_spec(fn, options))) if fn is None else recorded(step_spec(fn, options))


@overload
def effect(fn: Callable[P, Coroutine[Any, Any, R]], /) -> Recorded[P, R]: ...
@overload
def effect(fn: Callable[P, R], /) -> Recorded[P, R]: ...
@overload
def effect(**options: Unpack[EffectOptions]) -> Decorator: ...
def effect(fn: Any = None, /, **options: Unpack[EffectOptions]) -> Any:
    """Mark a function as a recorded call that changes the world, and so is never repeated on a guess.

    If it is cut off, or raises anything but a `not_happened` error, its outcome is unknown. It is then
    tried again under the same key for as long as `idempotent_for`, or looked up by `reconcile(key, **args)`.
    Failing both, the run waits in doubt for a person.
    """
    return (lambda fn: recorded(effect_spec(fn, options))) if fn is None else recorded(effect_spec(fn, options))


def step_spec(fn: Any, options: StepOptions) -> CallSpec:
    common = _common(fn, options, StepOptions, "step")
    if options.get("on_change", "refuse") not in ("refuse", "keep"):
        raise BadInput(f'on_change is "refuse" or "keep", not {options["on_change"]!r}.')
    return CallSpec(kind="step", keep=options.get("on_change") == "keep", **common)


def effect_spec(fn: Any, options: EffectOptions) -> CallSpec:
    common = _common(fn, options, EffectOptions, "effect")
    window, reconcile = options.get("idempotent_for"), options.get("reconcile")
    if reconcile is not None and not callable(reconcile):
        raise BadInput("reconcile must be a function: reconcile(key, **arguments).")
    return CallSpec(
        kind="effect",
        idempotent_s=None if window is None else seconds(window, "idempotent_for"),
        not_happened=error_types(options.get("not_happened") or (), "not_happened"),
        reconcile=reconcile,
        **common,
    )


def recorded(spec: CallSpec, *, looks_async: bool = True) -> Any:
    """Return the function that makes the call. It is really async or plain, since frameworks inspect their tools."""

    @awaited_or_blocking(spec.name, looks_async=looks_async, start=functools.partial(make_call, spec))
    @functools.wraps(spec.fn)
    def call(*args: object, **kwargs: object) -> Any:
        return make_call(spec, args, kwargs)

    vars(call).update(fn=spec.fn, __wrapped__=spec.fn, _becalm_spec=spec)
    return call


def spec_of(fn: object) -> CallSpec | None:
    """The options of a function that is a step or an effect."""
    spec = getattr(fn, "_becalm_spec", None)
    return spec if isinstance(spec, CallSpec) else None


def _common(fn: Any, options: CallOptions, allowed: Any, what: str) -> dict[str, Any]:
    if not callable(fn) or isinstance(fn, staticmethod | classmethod) or inspect.isclass(fn):
        raise BadInput(
            f"@becalm.{what} goes directly on a function, and its options go by name: @becalm.{what}(name=...)."
        )
    if unknown := options.keys() - allowed.__optional_keys__:
        raise TypeError(
            f"{what}() has no option {min(unknown)!r}. Its options are: {', '.join(sorted(allowed.__optional_keys__))}."
        )
    retry, timeout, uses = options.get("retry"), options.get("timeout"), options.get("uses")
    review, reserve, ignore = options.get("review"), options.get("reserve_usd"), options.get("ignore", ())
    if not isinstance(retry, Retry | None):
        raise BadInput(f"retry takes a policy, such as retry=becalm.Retry(attempts=3), not {retry!r}.")
    if not isinstance(review, Review | bool | None):
        raise BadInput(f"review takes True or a policy, such as review=becalm.Review(when=...), not {review!r}.")
    if reserve is not None and not callable(reserve):
        picos(reserve, "reserve_usd")
    return {
        "fn": fn,
        "name": check_id(options.get("name") or getattr(fn, "__name__", ""), f"{what} name"),
        "retry": retry,
        "timeout_s": None if timeout is None else seconds(timeout, "timeout"),
        "uses": None if uses is None else check_id(uses, "upstream"),
        "reserve_usd": reserve,
        "review": Review() if review is True else review or None,
        "ignore": frozenset([ignore] if isinstance(ignore, str) else ignore),
        "workspace": bool(options.get("workspace", True)),
    }
