"""With every adapter, everything that an answer says is billed is charged."""

from decimal import Decimal

import pytest
from support.llm.requests import askers
from support.llm.server import Fault, answer

pytestmark = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def charged(asker, stream, model, **fields):
    """The dollars for one answer with these fields under a dollar budget, and whether they are an estimate."""
    asker.fleet.set_budget("models", all=True, usd=100)
    asker.server.faults[0] = [Fault(fields=fields)]
    run = asker.deploy(lambda: asker.ask(model=model, stream=stream))
    assert (run.result, len(asker.server.requests)) == (answer(), 1)
    return run.usd, any(each.estimated for each in run.spend.values())


def usage(wire, tokens_in, tokens_out, **more):
    total = {"total_tokens": tokens_in + tokens_out}
    if wire == "chat":
        return {"prompt_tokens": tokens_in, "completion_tokens": tokens_out} | total | more
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    cache = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    return (
        {"input_tokens": tokens_in, "output_tokens": tokens_out}
        | (cache if wire == "anthropic" else details | total)
        | more
    )


@askers("anthropic")
def test_compaction_and_advice_are_charged_at_their_own_models_prices(asker, stream):
    passes = [
        usage("anthropic", 200_000, 4000, type="compaction"),  # $0.22
        usage("anthropic", 100_000, 10_000, type="advisor_message", model="claude-opus-4-8"),  # $0.75
        usage("anthropic", 5000, 500, type="message"),  # $0.0075, and the only one in the totals.
    ]
    used = usage("anthropic", 5000, 500, iterations=passes)
    assert charged(asker, stream, "claude-haiku-4-5", usage=used) == (Decimal("0.9775"), False)


@askers("anthropic")
def test_a_fallback_is_charged_for_each_model_that_took_part(asker, stream):
    passes = [
        usage("anthropic", 10_000, 0, type="message", model="claude-opus-4-8"),
        usage("anthropic", 10_000, 1000, type="fallback_message", model="claude-haiku-4-5"),
    ]
    used = usage("anthropic", 10_000, 1000, iterations=passes)
    assert charged(asker, stream, "claude-haiku-4-5", usage=used) == (Decimal("0.065"), True)


@askers("anthropic")
@pytest.mark.parametrize(
    ("model", "terms", "cost"),
    [
        ("claude-opus-4-8", {"speed": "fast"}, (Decimal(1), False)),
        ("claude-opus-4-6", {"speed": "fast"}, (Decimal(1), True)),
        ("claude-opus-4-8", {"inference_geo": "us"}, (Decimal("0.55"), True)),
    ],
)
def test_speed_and_place_raise_the_price(asker, stream, model, terms, cost):
    assert charged(asker, stream, model, usage=usage("anthropic", 100_000, 0, **terms)) == cost


@askers("anthropic")
def test_one_hour_cache_writes_and_searches_are_charged(asker, stream):
    written = {"ephemeral_1h_input_tokens": 500_000, "ephemeral_5m_input_tokens": 0}
    searches = {"web_search_requests": 10, "web_fetch_requests": 0}
    more = {"cache_creation_input_tokens": 500_000, "cache_creation": written, "server_tool_use": searches}
    assert charged(asker, stream, "claude-haiku-4-5", usage=usage("anthropic", 0, 0, **more)) == (Decimal("1.1"), False)


@askers("chat")
def test_reasoning_that_is_outside_the_completion_tokens_is_charged(asker, stream):
    used = usage("chat", 0, 100, total_tokens=5100, completion_tokens_details={"reasoning_tokens": 5000})
    assert charged(asker, stream, "grok-4-0709", usage=used) == (Decimal("0.0765"), False)


@askers("chat", "responses")
def test_the_priority_tier_is_charged_at_its_price(asker, stream):
    used = usage(asker.wire, 100_000, 0)
    assert charged(asker, stream, "gpt-5.4", usage=used, service_tier="priority") == (Decimal("0.5"), False)


@askers("responses")
@pytest.mark.parametrize("told", [False, True], ids=["in the output", "in tool_usage"])
def test_hosted_searches_are_charged(asker, stream, told):
    actions = [{"type": "search", "query": "lamps"}] * 5 + [{"type": "open_page", "url": "http://shop.test"}]
    calls = [{"type": "web_search_call", "id": f"ws_{n}", "action": action} for n, action in enumerate(actions)]
    fields = {"tool_usage": {"web_search": {"num_requests": 5}}} if told else {"output": calls}
    assert charged(asker, stream, "gpt-4o", usage=usage("responses", 0, 0), **fields) == (Decimal("0.05"), False)


@askers("responses")
def test_a_hosted_image_is_charged_an_estimate(asker, stream):
    drawn = usage("responses", 0, 5000, input_tokens_details={"image_tokens": 0, "text_tokens": 0})
    fields = {"usage": usage("responses", 0, 0), "tool_usage": {"image_gen": drawn, "web_search": {"num_requests": 0}}}
    assert charged(asker, stream, "gpt-4o", **fields) == (Decimal("0.2"), True)


@askers("chat", "responses", "anthropic")
def test_an_explicit_usage_of_zero_is_free(asker, stream):
    model = "claude-haiku-4-5" if asker.wire == "anthropic" else "gpt-4o"
    assert charged(asker, stream, model, usage=usage(asker.wire, 0, 0)) == (0, False)


@askers("chat")
@pytest.mark.filterwarnings("ignore:.*(cost|price)")  # pydantic-ai cannot price it either.
def test_usage_that_cannot_be_priced_exactly_is_estimated_and_keeps_its_answer(asker, stream):
    used = usage("chat", 1000, 0, prompt_tokens_details={"cached_tokens": 400, "audio_tokens": 500})
    # Its audio at $40 a million, and the rest at $5, with no discount for the cache.
    assert charged(asker, stream, "gpt-4o-realtime-preview", usage=used) == (Decimal("0.0225"), True)
