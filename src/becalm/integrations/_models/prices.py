"""What a model's work costs. genai-prices is slow to load, so it is imported on first use."""

import logging
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple

from becalm.model.errors import BadInput
from becalm.model.money import Usd, dollars, picos
from becalm.store.keyring import for_log

log = logging.getLogger("becalm")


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

STAND_IN_EACH = {
    "web_searches": Decimal("0.01"),
    "storage_searches": Decimal("0.0025"),
    "code_executions": Decimal("0.03"),
    "input_audio_tokens": Decimal("0.00004"),
    "output_audio_tokens": Decimal("0.00008"),
    "cache_write_1h_tokens": Decimal("0.000005"),
    "input_characters": Decimal("0.00003"),
    "audio_seconds": Decimal("0.0001"),
    "images": Decimal("0.25"),
    "video_seconds": Decimal("0.50"),
    "jobs": Decimal(1),
}
"""Dollars that are added for each of these, where the model's price does not cover them."""

_PRICE_KEYS = {
    "web_searches": "web_searches_kcount",
    "storage_searches": "storage_searches_kcount",
    "code_executions": "code_executions_kcount",
    "input_characters": "input_mchars",
    "audio_seconds": "audio_hours",
}
_STANDARD_TERMS = ("auto", "default", "standard", "scale", "on_demand", "flex", "batch", "global", "not_available")
_STAND_IN_FACTOR = {"service_tier": Decimal(2), "speed": Decimal(2), "inference_geo": Decimal("1.1")}
"""For other terms, where the model's price does not cover them."""


@dataclass(frozen=True)
class Item:
    """Something that is billed at one model's price."""

    counts: Mapping[str, float]
    """By genai-prices' names, or those in STAND_IN_EACH. Each detail is also inside its total."""
    model: str | None = None
    """If the answer names one."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """What changes the price, such as the service tier."""
    estimated: bool = False
    other_model: bool = False
    """The price of the model that was asked is no guide."""

    @property
    def tokens(self) -> int:
        return int(self.counts.get("input_tokens", 0) + self.counts.get("output_tokens", 0))


class Cost(NamedTuple):
    usd: Decimal
    estimated: bool
    unpriced: bool = False
    """The model has no price, so this rests on stand-ins alone."""


class Prices:
    """Prices usage: by the user's prices, else by genai-prices', else by stand-ins."""

    def __init__(self, own: Mapping[str, Price] | None) -> None:
        self._own = dict(own or {})
        for model, price in self._own.items():
            if not isinstance(price, Price):
                raise BadInput(
                    f"The price of {model} is {price!r}. Give becalm.integrations.Price(input=..., output=...)."
                )

    def cost(self, item: Item, asked: str, provider: str) -> Cost:
        """The cost at the price of the model that answered, or else of the one that was asked. It never raises."""
        models = [name for name in (item.model, None if item.other_model else asked) if name]
        try:
            return self._cost(item, models, provider)
        except Exception as error:
            log.warning("The usage of %r could not be priced, so it is estimated: %s", asked, for_log(repr(error)))
            return Cost(_stand_in(item), estimated=True)

    def _cost(self, item: Item, models: list[str], provider: str) -> Cost:
        own = next((self._own[model] for model in models if model in self._own), None)
        listed = _listed(models, provider) if own is None else None
        if own is not None:
            if not picos(own.input) and not picos(own.output):
                return Cost(Decimal(0), item.estimated)
            rates, covered = _rates(own), set(item.terms)
        elif listed is not None:
            rates = listed.get_prices(datetime.now(UTC), item.terms)
            variants = [variant.when for variant in listed.price_variants or ()]
            covered = {name for name, term in item.terms.items() if any(when.get(name) == term for when in variants)}
        else:
            return Cost(_stand_in(item), estimated=True, unpriced=True)
        usd, exact = _at(rates, item.counts)
        for name, term in item.terms.items():
            if name not in covered and term not in _STANDARD_TERMS:
                usd, exact = usd * _STAND_IN_FACTOR[name], False
        extra = _extras(item, rates)
        return Cost(usd + extra, item.estimated or not exact or bool(extra))


def provider_at(url: str, default: str) -> str:
    """Who serves this URL. Many providers speak OpenAI's format."""
    from genai_prices.data_snapshot import get_snapshot

    return next((each.id for each in get_snapshot().providers if re.match(each.api_pattern, url)), default)


def _listed(models: list[str], provider: str) -> Any:
    """genai-prices' entry for the first of these names that has one."""
    from genai_prices.data_snapshot import get_snapshot

    for provider_id in (provider, None):  # A gateway serves other makers' models.
        for model in models:
            try:
                return get_snapshot().find_provider_model(model, None, provider_id, None)[1]
            except LookupError:
                continue
    return None


def _rates(price: Price) -> Any:
    from genai_prices.types import ModelPrice

    return ModelPrice(**{f"{name}_mtok": dollars(picos(usd)) for name, usd in asdict(price).items() if usd is not None})


def _at(rates: Any, counts: Mapping[str, float]) -> tuple[Decimal, bool]:
    """The cost, and whether it is exact."""
    try:
        return rates.calc_price(counts)["total_price"], True
    except ValueError:
        # The details overlap, as cached and audio tokens may, and nothing says how far. Forgo the cache's discount.
        uncached = {unit: count for unit, count in counts.items() if not unit.endswith("read_tokens")}
        return rates.calc_price(uncached)["total_price"], False


def _extras(item: Item, rates: Any) -> Decimal:
    """The stand-ins for whatever these rates have no price for."""
    keys = {unit: _PRICE_KEYS.get(unit, unit.replace("_tokens", "_mtok")) for unit in item.counts}
    return _at_stand_ins({unit: item.counts[unit] for unit, key in keys.items() if vars(rates).get(key) is None})


def _at_stand_ins(counts: Mapping[str, float]) -> Decimal:
    return sum((usd * Decimal(str(counts.get(unit, 0))) for unit, usd in STAND_IN_EACH.items()), Decimal(0))


def _stand_in(item: Item) -> Decimal:
    """This uses nothing of genai-prices, so that it holds when that fails."""
    tokens = (
        (item.counts.get("input_tokens", 0), STAND_IN.input),
        (item.counts.get("output_tokens", 0), STAND_IN.output),
    )
    return sum(int(count) * Decimal(usd) for count, usd in tokens) / Decimal(1_000_000) + _at_stand_ins(item.counts)
