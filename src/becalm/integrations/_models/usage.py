"""Reading what an answer used, from the provider's own JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

from becalm.integrations._models.prices import Item

COUNTS: dict[str, tuple[str, ...]] = {
    "input_tokens": ("input_tokens",),
    "output_tokens": ("output_tokens",),
    # OpenAI counts each detail inside its total.
    "prompt_tokens": ("input_tokens",),
    "prompt_tokens_details.audio_tokens": ("input_audio_tokens",),
    "prompt_tokens_details.image_tokens": ("input_image_tokens",),
    "prompt_tokens_details.cached_tokens": ("cache_read_tokens",),
    "prompt_tokens_details.cache_write_tokens": ("cache_write_tokens",),
    "completion_tokens": ("output_tokens",),
    "completion_tokens_details.audio_tokens": ("output_audio_tokens",),
    "completion_tokens_details.reasoning_tokens": ("output_reasoning_tokens",),
    "input_tokens_details.image_tokens": ("input_image_tokens",),
    "input_tokens_details.cached_tokens": ("cache_read_tokens",),
    "input_tokens_details.cache_write_tokens": ("cache_write_tokens",),
    "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens": ("cache_write_1h_tokens",),
    "input_token_details.audio_tokens": ("input_audio_tokens",),
    "output_tokens_details.image_tokens": ("output_image_tokens",),
    "output_tokens_details.reasoning_tokens": ("output_reasoning_tokens",),
    "cached_tokens": ("cache_read_tokens",),
    "cached_tokens_details.cached_image_tokens": ("cache_image_read_tokens",),
    "seconds": ("audio_seconds", "input_audio_seconds"),
    # Anthropic counts cached tokens on top of its total.
    "cache_read_input_tokens": ("input_tokens", "cache_read_tokens"),
    "cache_creation_input_tokens": ("input_tokens", "cache_write_tokens"),
    "cache_creation.ephemeral_1h_input_tokens": ("cache_write_1h_tokens",),
    "output_tokens_details.thinking_tokens": ("output_reasoning_tokens",),
    "server_tool_use.web_search_requests": ("web_searches",),
}
"""For each field of `usage`, the counts that it adds to, by genai-prices' names."""

TERMS = ("service_tier", "speed", "inference_geo")
"""The fields that change the price of a token."""

_HOSTED_CALLS = {
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "web_search_call": "web_searches",
    "image_generation_call": "images",
}
_HOSTED_IMAGE_MODEL = "gpt-image-1"


def items_in(answer: Mapping[str, Any], provider: str) -> list[Item]:
    """Everything in an answer that is billed. Empty if it does not say what it used."""
    usage = mapping(answer.get("usage"))
    if not (counts := _counts(usage)):
        return []
    if "prompt_tokens" in usage:
        counts["output_tokens"] = _chat_output(usage, counts, provider)
    model = _name(answer.get("model"))
    terms = terms_in(answer) | terms_in(usage)
    rounds = objects(usage.get("iterations"))
    if any(each.get("type") == "fallback_message" for each in rounds):
        # Several models took part, each at its own price. Nothing says whether one that declined is billed.
        items = [Item({"web_searches": counts.get("web_searches", 0)}, model, estimated=True)]
    else:
        # Compaction and advice are outside the totals.
        items, rounds = [Item(counts, model, terms)], [each for each in rounds if each.get("type") != "message"]
    for each in rounds:
        by = _name(each.get("model")) or model
        items.append(Item(_counts(each), by, terms, other_model=by != model))
    return [*items, *hosted_items(answer)]


def hosted_items(answer: Mapping[str, Any]) -> Iterator[Item]:
    """The tools that OpenAI ran for a response. It may say what they used, and otherwise the output shows them."""
    counts: dict[str, float] = {}
    for each in objects(answer.get("output")):
        searches = mapping(each.get("action")).get("type", "search") == "search"  # Opening a page is free.
        if searches and (unit := _HOSTED_CALLS.get(str(each.get("type")))):
            counts[unit] = counts.get(unit, 0) + 1
    used = mapping(answer.get("tool_usage"))
    if (searched := _number(used, "web_search.num_requests")) is not None:
        counts["web_searches"] = searched
    if any((drawn := _counts(mapping(used.get("image_gen")))).values()):
        counts.pop("images", None)
        models = (tool.get("model") for tool in objects(answer.get("tools")) if tool.get("type") == "image_generation")
        model = _name(next(models, None))
        yield Item(drawn, model or _HOSTED_IMAGE_MODEL, estimated=model is None, other_model=True)
    if any(counts.values()):
        yield Item(counts, _name(answer.get("model")))


def terms_in(fields: Mapping[str, Any]) -> dict[str, str]:
    return {name: term for name in TERMS if (term := _name(fields.get(name)))}


def chars_in(value: Any) -> int:
    """The length of the text in part of an answer."""
    if isinstance(value, dict):
        return sum(chars_in(item) for key, item in value.items() if key not in ("type", "role", "id", "signature"))
    return sum(map(chars_in, value)) if isinstance(value, list) else len(value) if isinstance(value, str) else 0


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _counts(usage: Mapping[str, Any]) -> dict[str, float]:
    counts: dict[str, float] = {}
    # A gateway may give the same usage in two formats.
    is_chat = _number(usage, "prompt_tokens") is not None
    for path, units in COUNTS.items():
        if path.startswith(("prompt_", "completion_")) != is_chat and not path.startswith("server_tool_use"):
            continue
        if (number := _number(usage, path)) is not None:
            counts |= {unit: counts.get(unit, 0) + number for unit in units}
    if is_chat and (written := _number(usage, "cache_creation_input_tokens")):
        counts.setdefault("cache_write_tokens", written)
    return counts if counts.keys() & {"input_tokens", "output_tokens", "audio_seconds"} else {}


def _chat_output(usage: Mapping[str, Any], counts: Mapping[str, float], provider: str) -> float:
    """xAI and Google bill for reasoning that they leave out of `completion_tokens`."""
    output, reasoning = counts.get("output_tokens", 0), counts.get("output_reasoning_tokens", 0)
    if provider == "x-ai" or reasoning > output:
        output += reasoning
    return max(output, (_number(usage, "total_tokens") or 0) - counts.get("input_tokens", 0))


def _number(value: Any, path: str) -> float | None:
    for name in path.split("."):
        value = mapping(value).get(name)
    return value if type(value) in (int, float) and 0 <= value < float("inf") else None


def _name(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None
