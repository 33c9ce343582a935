"""One try of a call."""

from collections.abc import Mapping
from typing import Literal

from becalm.journal.codec import Tree
from becalm.journal.entries import Intent
from becalm.runtime.state.execution import Call

Ended = Literal["done", "failed", "excused", "timed_out", "interrupted", "unused", "inner_call", "parked"]
"""How an attempt ended. With the last two a step is only set aside: for a call of its own, or by a checkpoint."""


class Attempt:
    """The arguments that go to the call's function, and what comes back."""

    value: object = None
    error: BaseException | None = None
    timed_out = False
    """The error is that of the call's own timeout."""
    interrupted = False
    """becalm cancelled it, so whatever it returned or raised does not count."""
    excused = False
    """A check has found that its error is no failure, such as an upstream's "slow down"."""
    fault: str | None = None
    """A mistake in the function that a replay could not repeat."""

    def __init__(self, call: Call, arguments: Mapping[str, Tree], is_effect: bool = False) -> None:
        self.call, self.arguments, self.is_effect = call, arguments, is_effect

    @property
    def ended(self) -> Ended:
        if self.excused:
            return "excused"
        return "done" if self.error is None else "timed_out" if isinstance(self.error, TimeoutError) else "failed"

    def intent(self) -> Intent:
        """Return the entry that must be durable before an effect's attempt starts. The first fixes its arguments."""
        call, record = self.call, self.call.record
        intent = call.entry("intent", key=call.key, idempotent_s=call.spec.idempotent_s)
        if not (record and record.intent) and (record is not None or self.arguments != call.arguments.trees):
            intent["sent"] = dict(self.arguments)
        return intent
