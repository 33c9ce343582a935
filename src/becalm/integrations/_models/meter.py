"""What one attempt at a model call has used, and the charge for it."""

import logging
from contextvars import ContextVar
from dataclasses import replace
from decimal import Decimal
from functools import cache

from becalm.integrations._models.answers import Answer
from becalm.integrations._models.conversations import CHARS_PER_TOKEN, Request
from becalm.integrations._models.prices import STAND_IN, Item, Prices
from becalm.runtime.adapters import MAX_SPEND_USD, MAX_TOKENS, Call, has_dollar_cap, pass_gate_again, spend

log = logging.getLogger("becalm")

_NO_PRICE = (
    "The model %r has no known price, so dollar budgets charge it an estimate of $%s a million tokens in and $%s "
    "out. Set its price: wrap(..., prices={%r: becalm.integrations.Price(input=..., output=...)})"
)

metering: ContextVar["Meter | None"] = ContextVar("becalm_meter", default=None)
"""Set while a model call is being made, so that a wrapped client inside a wrapped framework is not counted twice."""


class Meter:
    """Adds up what an attempt uses, as an adapter reports it. With no word from the adapter, it costs nothing.

    The provider's own answers come before a framework's account of them, which leaves out much that is billed.
    """

    def __init__(self, call: Call, request: Request, prices: Prices) -> None:
        self._call, self.request, self._prices = call, request, prices
        self._answers: list[Answer] = []
        self._reported: list[Item] = []
        self._output_chars: int | None = None
        self._final = False
        self.refused = False
        """The server's last word was that it did not act."""

    @property
    def stream_error(self) -> str | None:
        return self._answers[-1].error if self._answers else None

    def began(self) -> None:
        """The provider has taken the request, so it may bill for it."""
        self.output(0)

    def answer(self) -> Answer:
        """An answer is arriving. Returns what reads it."""
        self.began()
        self._answers.append(Answer(self.request.provider))
        return self._answers[-1]

    def output(self, chars: int) -> None:
        """More of the answer has reached the framework."""
        self._output_chars = (self._output_chars or 0) + chars

    def report(self, items: list[Item], *, final: bool = True) -> None:
        """The framework's totals so far, which replace any earlier ones."""
        if any(count for item in items for count in item.counts.values()):  # They give zeros if a server says nothing.
            self._reported, self._final = items, final

    def usd(self) -> Decimal:
        """What the attempt has cost so far."""
        costs = (self._prices.cost(item, self.request.model, self.request.provider) for item in self._items())
        return sum((cost.usd for cost in costs), Decimal(0))

    def charge(self) -> None:
        """Charge the attempt, with an estimate for whatever was not reported."""
        call, request = self._call, self.request
        if request.billed and (items := self._items()):
            priced = [self._prices.cost(item, request.model, request.provider) for item in items]
            if has_dollar_cap(call):
                for item in (item for item, cost in zip(items, priced, strict=True) if cost.unpriced):
                    call.spend.unpriced = True
                    if item.tokens:
                        model = item.model if item.other_model else request.model
                        warn_once(_NO_PRICE, model, STAND_IN.input, STAND_IN.output, model)
            else:
                priced = [cost for cost in priced if not cost.unpriced]
            call.spend.estimated = call.spend.estimated or any(item.estimated for item in items)
            call.spend.estimated = call.spend.estimated or any(cost.estimated for cost in priced)
            usd = min(sum((cost.usd for cost in priced), Decimal(0)), Decimal(MAX_SPEND_USD)) if priced else None
            spend(usd=usd, tokens=min(sum(item.tokens for item in items), MAX_TOKENS))
        self._answers, self._reported, self._output_chars, self._final = [], [], None, False

    async def retrying(self) -> None:
        """The library is about to send the request again. Close this attempt's account and pass the gate anew."""
        call = self._call
        if call.spec.kind == "effect":
            if not self.refused:
                raise RuntimeError("The request got no answer, and the provider may have acted on it.")
            return
        self.charge()
        await pass_gate_again(call)

    def _items(self) -> list[Item]:
        read = [each for each in self._answers if each.items]
        if read and (read[-1].final or not self._final):
            return [item for each in read for item in self._completed(each.items, each.final, each.chars)]
        if not self._reported and self._output_chars is None:
            return []
        chars = max(self._output_chars or 0, sum(each.chars for each in self._answers))
        return self._completed(self._reported, self._final, chars)

    def _completed(self, items: list[Item], final: bool, chars: int) -> list[Item]:
        """The items, with an estimate of what was still to be reported."""
        if final:
            return items
        if self.request.expected is not None:
            return list(self.request.expected)
        first, *others = items or [Item({}, None, self.request.terms)]
        counts = {
            **first.counts,
            "input_tokens": first.counts.get("input_tokens") or self.request.input_tokens,
            "output_tokens": max(first.counts.get("output_tokens", 0), -(-chars // CHARS_PER_TOKEN)),
        }
        return [replace(first, counts=counts, estimated=True), *others]


@cache
def warn_once(message: str, *args: object) -> None:
    log.warning(message, *args)
