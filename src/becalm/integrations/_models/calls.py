"""A model call as a step: it reserves an estimate, and is charged what it really used."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any, TypedDict, TypeVar

from becalm.integrations._models.answers import StreamError
from becalm.integrations._models.conversations import Request, likeness, without_files
from becalm.integrations._models.meter import Meter, metering, warn_once
from becalm.integrations._models.prices import Item, Price, Prices
from becalm.integrations._models.streams import Emit, Stream
from becalm.model.errors import NotHappened
from becalm.model.money import Usd, picos
from becalm.model.names import check_id
from becalm.runtime.adapters import CallSpec, enclosing_call, make_call

T = TypeVar("T")


class ModelOptions(TypedDict, total=False):
    prices: Mapping[str, Price] | None
    """By model name. They come before genai-prices' own."""
    uses: str | None
    """The upstream that holds and budgets name. The default is the provider, such as "openai"."""
    reserve_usd: Usd | None
    """What each model call reserves, in place of the estimate."""


class Models:
    """Makes the model calls of one wrapped object."""

    def __init__(self, options: ModelOptions) -> None:
        if unknown := options.keys() - ModelOptions.__optional_keys__:
            raise TypeError(f"wrap() has no option {min(unknown)!r}.")
        self._prices, self._reserve_usd = Prices(options.get("prices")), options.get("reserve_usd")
        self.uses = options.get("uses")
        if self.uses is not None:
            check_id(self.uses, "upstream")
        if self._reserve_usd is not None:
            picos(self._reserve_usd, "reserve_usd")
        self._specs: dict[tuple[str, str, bool], CallSpec] = {}

    async def call(self, request: Request, send: Callable[[Meter], Awaitable[T]]) -> T:
        """`send` asks the model, tells the meter what that used, and returns a value that can be stored."""
        recorded = (without_files(request.conversation), request.model, request.setup_digest, request.wording)
        result: T = await make_call(self._spec(request), (*recorded, request, send), {})
        return result

    def stream(self, request: Request, send: Callable[[Meter, Emit], Awaitable[Any]]) -> Stream:
        """As `call`, but `send` also emits each chunk as it comes, as plain JSON. Read or close the stream."""
        return Stream(lambda produce: self.call(request, lambda meter: produce(partial(send, meter))))

    async def metered(self, request: Request, send: Callable[[Meter], Awaitable[T]]) -> T:
        """Make one attempt, inside its call, and charge what it used."""
        call = enclosing_call("A model call")
        call.spend.billed_as = f"{request.name} {request.model}"
        meter = Meter(call, request, self._prices)
        token = metering.set(meter)
        try:
            result = await send(meter)
            if meter.stream_error is not None:  # The framework has let it pass.
                raise StreamError(meter.stream_error)
            return result
        except Exception as error:
            if request.changes_state and meter.refused and not isinstance(error, call.spec.not_happened):
                raise NotHappened(f"The provider refused the request: {error}") from error
            raise
        finally:
            meter.charge()
            metering.reset(token)

    def estimate_usd(self, request: Request) -> Decimal:
        tokens = {"input_tokens": request.input_tokens, "output_tokens": request.output_tokens}
        items = request.expected or [Item(tokens, None, request.terms)]
        costs = (self._prices.cost(item, request.model, request.provider) for item in items)
        return sum((cost.usd for cost in costs), Decimal(0))

    def _spec(self, request: Request) -> CallSpec:
        key = (request.name, self.uses or request.provider, request.changes_state)
        if key not in self._specs:
            self._specs[key] = CallSpec(
                self._ask,
                request.name,
                "effect" if request.changes_state else "step",
                uses=key[1],
                reserve_usd=self.estimate_usd if self._reserve_usd is None else self._reserve_usd,
                reserve_tokens=lambda request: request.input_tokens + request.output_tokens,
                ignore=frozenset({"request", "send"}),
                loose=frozenset({"model", "setup", "wording"}),
                likeness=likeness,
                workspace=False,
                not_happened=_refusals() if request.changes_state else (),
            )
        return self._specs[key]

    async def _ask(
        self,
        conversation: Any,
        model: str,
        setup: str,
        wording: str,
        request: Request,
        send: Callable[[Meter], Awaitable[T]],
    ) -> T:
        return await self.metered(request, send)


def _refusals() -> tuple[type[Exception], ...]:
    """The errors that show that OpenAI, which alone keeps conversations, did not act."""
    import httpx2
    import openai

    names = ("BadRequest", "Authentication", "PermissionDenied", "NotFound", "Conflict", "UnprocessableEntity")
    refused = (getattr(openai, f"{name}Error") for name in (*names, "RateLimit"))
    return (*refused, httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)


def warn_of_hosted_tools(names: Iterable[str]) -> None:
    for name in names:
        warn_once(
            "The provider runs the tool %r itself, inside a model call. becalm cannot hold or review it, and a crash "
            "during that call runs it again. If it changes anything, give the agent a tool of your own instead.",
            name,
        )
