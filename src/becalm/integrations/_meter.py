"""What one attempt at a model call has used, and the charge for it."""

import logging
from contextvars import ContextVar
from functools import cache

from genai_prices import Usage

from becalm.integrations._conversations import CHARS_PER_TOKEN, Request
from becalm.integrations._prices import STAND_IN, Prices, at
from becalm.runtime import costs, gate
from becalm.runtime.frames import Abandoned, Call
from becalm.runtime.helpers import spend
from becalm.store.batch import Write

log = logging.getLogger("becalm")

metering: ContextVar["Meter | None"] = ContextVar("becalm_meter", default=None)
"""Set while a model call is being made, so that a wrapped client inside a wrapped framework is not counted twice."""


class Meter:
    """An adapter tells it what arrives. With no word from the adapter, an attempt costs nothing."""

    def __init__(self, call: Call, request: Request, prices: Prices) -> None:
        self._call, self._request, self._prices = call, request, prices
        self._usage: Usage | None = None
        self._model: str | None = None
        self._output_chars: int | None = None
        self._final = False

    def began(self) -> None:
        """The provider has taken the request, so it may bill for it."""
        self.output(0)

    def output(self, chars: int) -> None:
        """More of the answer has arrived."""
        self._output_chars = (self._output_chars or 0) + chars

    def report(self, usage: object, model: str | None = None, *, final: bool = True) -> None:
        """The totals so far, which replace any earlier ones.

        `usage` has genai-prices' attributes, with cached tokens counted inside `input_tokens`.
        """
        counts = Usage.from_raw(usage)
        if counts.input_tokens or counts.output_tokens:  # Libraries fill in zeros where a server says nothing.
            self._usage, self._final = counts, final
        self._model = model or self._model

    def charge(self) -> None:
        """Charge the attempt, with an estimate for whatever was not reported."""
        call, request, usage = self._call, self._request, self._usage
        if not request.billed or (usage is None and self._output_chars is None):
            return
        if usage is None or not self._final:
            usage = Usage(input_tokens=request.input_tokens) if usage is None else usage
            usage.output_tokens = max(usage.output_tokens, -(-(self._output_chars or 0) // CHARS_PER_TOKEN))
            call.estimated = True
        usd = self._prices.cost(usage, [name for name in (self._model, request.model) if name], request.provider)
        if usd is None and any(budget.cap.usd is not None for budget in costs.budgets_for(call)):
            _warn_of_no_price(request.model)
            usd, call.estimated, call.unpriced = at(STAND_IN, usage), True, True
        spend(usd=usd, tokens=int(usage.input_tokens) + int(usage.output_tokens))
        self._usage, self._output_chars, self._final = None, None, False

    async def retrying(self) -> None:
        """The library is about to send the request again. Close this attempt's account and pass the gate anew."""
        call = self._call
        self.charge()
        call.started_at = None
        costs.settle(call, "failed")
        try:
            await call.ex.log.commit(Write(call.ex.claim))  # A step learns of new holds from the commit before it.
            while not await gate.admit(call, call.arguments.trees):
                pass
        except Abandoned:
            # An SDK would catch an error and send the request after all. The runtime cancels this wait.
            await call.ex.loop.create_future()


@cache
def _warn_of_no_price(model: str) -> None:
    log.warning(
        "The model %r has no known price, so dollar budgets charge it an estimate of $%s a million tokens in and $%s "
        "out. Set its price: wrap(..., prices={%r: becalm.integrations.Price(input=..., output=...)})",
        model,
        STAND_IN.input,
        STAND_IN.output,
        model,
    )
