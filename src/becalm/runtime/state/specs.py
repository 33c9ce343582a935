"""What is fixed about a call: its function, its name and its options."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from becalm.journal import codec
from becalm.journal.entries import Kind
from becalm.model.errors import BadInput
from becalm.model.money import Usd
from becalm.model.signatures import signature_of
from becalm.runtime.policies import Retry, Review


@dataclass(frozen=True, eq=False)
class CallSpec:
    """A step, an effect or one of becalm's own calls, as it was declared."""

    fn: Callable[..., Any]
    name: str
    kind: Kind
    retry: Retry | None = None
    timeout_s: float | None = None
    uses: str | None = None
    reserve_usd: Usd | Callable[..., Usd | None] | None = None
    reserve_tokens: Callable[..., int | None] | None = None
    review: Review | None = None
    ignore: frozenset[str] = frozenset()
    keep: bool = False
    workspace: bool = True
    """Whether it may use the run's files, and so has to take its turn."""
    loose: frozenset[str] = frozenset()
    """Parameters that are recorded but may change. They only tell apart calls that are otherwise the same."""
    likeness: Callable[[Any, Any], float] | None = None
    """How alike two calls' loose arguments are, from 0 to 1. More than 1 if what matters of them is the same."""
    idempotent_s: float | None = None
    not_happened: tuple[type[BaseException], ...] = ()
    reconcile: Callable[..., Any] | None = None
    conclusive: bool = False
    """An error of the effect proves that no attempt so far has happened, or can. But Unsettled asks for another."""
    builtin: Callable[[Any], Awaitable[Any]] | None = None
    """For becalm's own calls: what takes the Call and gives its outcome. `fn` gives only the signature."""

    def __post_init__(self) -> None:
        if inspect.isasyncgenfunction(self.fn) or inspect.isgeneratorfunction(self.fn):
            raise BadInput(f"{self.name} is a generator, so it has no one result to record. Return a list instead.")
        names = self.signature.parameters
        editable = self.review.editable if self.review else ()
        for option, given in (("ignore", self.ignore), ("editable", editable)):
            if unknown := sorted(set(given) - names.keys()):
                raise BadInput(
                    f"{option} names {unknown[0]!r}, but the parameters of {self.name} are: {', '.join(names)}."
                )
        if hidden := sorted(self.ignore.intersection(editable)):
            raise BadInput(f"{hidden[0]!r} of {self.name} is ignored, so it cannot also be editable.")
        for name in editable:
            if names[name].kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD):
                raise BadInput(
                    f"{name!r} of {self.name} gathers any number of arguments, so it cannot be editable. "
                    "Make it a list or a dict."
                )

    @cached_property
    def signature(self) -> inspect.Signature:
        return signature_of(self.fn)

    @cached_property
    def plain_names(self) -> tuple[str, ...] | None:
        """The parameters, if each of them can be given by position."""
        parameters = self.signature.parameters.values()
        return tuple(self.signature.parameters) if all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) else None

    @cached_property
    def plain_step_names(self) -> tuple[str, ...] | None:
        """The same, if it is also a step whose arguments all count and can be given by name, and nobody reviews it."""
        is_plain = self.kind == "step" and not self.ignore and not self.loose and self.review is None
        by_name = all(p.kind is not p.POSITIONAL_ONLY for p in self.signature.parameters.values())
        return self.plain_names if is_plain and by_name else None

    @cached_property
    def is_async(self) -> bool:
        return is_async(self.fn)

    @cached_property
    def classes(self) -> dict[str, type]:
        return codec.classes_near(self.fn)


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)
