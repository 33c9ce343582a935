"""What a model's tokens cost. genai-prices is slow to load, so it is imported on first use."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any

from becalm.model.errors import BadInput
from becalm.model.money import Usd, dollars, picos


@dataclass(frozen=True, kw_only=True)
class Price:
    """Dollars for a million tokens. Cached tokens cost as much as other input unless they have a price."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None

    def __post_init__(self) -> None:
        for name, amount in asdict(self).items():
            if amount is not None or name in ("input", "output"):
                picos(amount, f"{name} price")


STAND_IN = Price(input=15, output=75)
"""For a model with no price under a dollar budget. High, so that the budget errs towards pausing."""


class Prices:
    def __init__(self, own: Mapping[str, Price] | None) -> None:
        self._own = dict(own or {})
        for model, price in self._own.items():
            if not isinstance(price, Price):
                raise BadInput(
                    f"The price of {model} is {price!r}. Give becalm.integrations.Price(input=..., output=...)."
                )

    def cost(self, usage: Any, models: list[str], provider: str) -> Decimal | None:
        """The cost at the price of the first of these names that has one. `usage` is as genai-prices takes it."""
        import genai_prices

        for model in models:
            if model in self._own:
                return at(self._own[model], usage)
        for provider_id in (provider, None):  # A gateway serves other makers' models.
            for model in models:
                try:
                    return genai_prices.calc_price(usage, model, provider_id=provider_id).total_price
                except LookupError:
                    continue
        return None


def at(price: Price, usage: Any) -> Decimal:
    from genai_prices.types import ModelPrice

    rates = {f"{name}_mtok": dollars(picos(amount)) for name, amount in asdict(price).items() if amount is not None}
    return ModelPrice(**rates).calc_price(usage)["total_price"]


def provider_at(url: str, default: str) -> str:
    """Who serves this URL. Many providers speak OpenAI's format."""
    from genai_prices.data_snapshot import get_snapshot

    return next((each.id for each in get_snapshot().providers if re.match(each.api_pattern, url)), default)
