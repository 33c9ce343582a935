"""Reading the usage in a provider's own JSON."""

from typing import Any

from genai_prices.data_snapshot import get_snapshot

from becalm.integrations._meter import Meter


def report(meter: Meter, provider: str, flavor: str, data: dict[str, Any], *, final: bool = True) -> None:
    """genai-prices knows where each format counts cached tokens. Usage that it cannot read is estimated."""
    try:
        model, usage = (
            get_snapshot().find_provider(None, provider, None).extract_usage({"model": ""} | data, api_flavor=flavor)
        )
    except ValueError:
        return
    meter.report(usage, model, final=final)


def chars_in(value: Any) -> int:
    """The length of the text in part of an answer."""
    if isinstance(value, dict):
        return sum(chars_in(item) for key, item in value.items() if key not in ("type", "role", "id", "signature"))
    return sum(map(chars_in, value)) if isinstance(value, list) else len(value) if isinstance(value, str) else 0
