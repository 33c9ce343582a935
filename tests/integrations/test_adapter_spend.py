"""What every adapter's model calls and streams cost, and what a stream's reader sees."""

from decimal import Decimal

import pytest
from support.llm.rig import RUN, adapters
from support.llm.server import OPENING, Fault, answer
from support.llm.wires import CACHED, FRESH, OUTPUT, TOKENS
from support.processes import eventually

SEARCH = ("search", {"query": "lamp"})
MILLION = 1_000_000
# The providers' list prices for gpt-4o and claude-haiku-4-5.
OPENAI_USD = (FRESH * Decimal("2.50") + CACHED * Decimal("1.25") + OUTPUT * 10) / MILLION
ANTHROPIC_USD = (FRESH * 1 + CACHED * Decimal("0.10") + OUTPUT * 5) / MILLION


def estimated(run):
    return sum(each.estimated for each in run.spend.values())


@adapters(every_wire=True)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_real_usage_is_charged_once_with_cached_tokens_at_their_own_price(rig, stream):
    rig.start(stream=stream, then_wait=True)
    rig.work("waiting")
    rig.fleet.send(RUN, "go", None)
    run = rig.work("done")
    assert run.usd == (ANTHROPIC_USD if rig.job["wire"] == "anthropic" else OPENAI_USD)
    assert (run.tokens, estimated(run)) == (TOKENS, 0)


@adapters(sync=True)
def test_a_budget_trips_before_the_request_that_it_has_no_room_for(rig):
    # Output alone has a price, so each call reserves $1.024 and costs $0.02.
    rig.fleet.set_budget("models", all=True, usd="1.05")
    rig.start(SEARCH, SEARCH, price={"input": 0, "output": 1000})
    assert rig.work("paused").usd == Decimal("0.04")
    assert rig.server.turns() == [0, 1]
    rig.fleet.resume(rig.fleet.holds()[0].id, grant=1, wait=False)
    assert rig.work("done").usd == rig.fleet.budgets()[0].spent.usd == Decimal("0.06")
    assert rig.server.turns() == [0, 1, 2]


@adapters()
def test_a_model_with_no_price_is_reported_and_not_free(rig):
    rig.fleet.set_budget("models", all=True, usd=5)
    rig.start(model="home-made")
    run = rig.work("done")
    assert run.usd > 0
    assert (run.tokens, estimated(run)) == (TOKENS, 1)
    assert "'home-made' has no known price" in rig.log.read_text()
    assert rig.fleet.status().calls_without_cost == ["model home-made"]


@adapters(every_wire=True)
def test_hidden_retries_count_against_a_budget(rig):
    rig.fleet.set_budget("requests", all=True, calls=2)
    rig.server.faults[0] = [Fault(status=500), Fault(status=503)]
    rig.start()
    rig.work("paused")
    assert rig.server.turns() == [0, 0]
    assert rig.fleet.budgets()[0].spent.calls == 2


@adapters(every_wire=True, sync=True)
def test_a_stream_reaches_the_caller_live_and_replays_as_a_stream(rig):
    # The server sends the rest only once the agent has heard the first word, and so has a follower.
    rig.server.faults[0] = [Fault(mid_stream=lambda: not eventually(lambda: rig.world.lines("heard") and rig.shown))]
    rig.start(stream=True, then_wait=True)
    rig.work("waiting")
    assert rig.world.lines("heard") == OPENING
    rig.fleet.send(RUN, "go", None)
    assert rig.work("done").result == answer()
    assert rig.world.lines("heard") == OPENING * 2
    assert (rig.server.turns(), rig.shown) == ([0], answer())


@adapters(sync=True)
def test_a_user_stops_a_turn_in_mid_answer(rig):
    """The stream ends, the model request is closed, and its cost is estimated."""

    def stop():
        eventually(lambda: rig.world.lines("heard"))
        rig.fleet.stop_turn(RUN)

    rig.server.faults[0] = [Fault(mid_stream=stop, stalls=True)]
    rig.start(stream=True, stoppable=True, then_wait=True)
    rig.work("waiting")
    assert rig.world.lines("closed") == ["by the client"]
    rig.fleet.send(RUN, "go", None)
    run = rig.work("done")
    assert (run.result, rig.server.turns(), run.usd > 0, estimated(run)) == ("stopped", [0], True, 1)
    said = [(chunk.kind, chunk.value) for chunk in rig.fleet.stream(RUN) if chunk.kind != "status"]
    assert said == [("text", OPENING[0]), ("end", None)]


@adapters(every_wire=True, sync=True)
def test_a_cut_stream_is_charged_an_estimate_and_marked_as_one(rig):
    rig.server.faults[0] = [Fault(mid_stream=lambda: eventually(lambda: rig.world.lines("heard")))]
    rig.start(stream=True)
    cut = rig.work("failed")
    assert rig.world.lines("heard") == OPENING[:1]
    assert (cut.usd > 0, cut.tokens > 0, estimated(cut)) == (True, True, 1)
    rig.fleet.retry(RUN)
    run = rig.work("done")
    assert (run.result, run.tokens) == (answer(), cut.tokens + TOKENS)
    assert rig.server.repeated() == []


@adapters(every_wire=True)
def test_of_running_totals_the_last_one_counts(rig):
    rig.server.faults[0] = [Fault(running_totals=True)]
    rig.start(stream=True)
    run = rig.work("done")
    assert (run.tokens, estimated(run)) == (TOKENS, 0)


@adapters(sync=True)
def test_a_kill_mid_stream_leaves_no_effect_that_rests_on_the_lost_words(rig):
    rig.server.faults[0] = [Fault(mid_stream=lambda: eventually(lambda: rig.world.lines("died-stream")))]
    rig.start(stream=True, echo=True, die_in="stream")
    rig.work(killed=True)
    assert (rig.world.lines("heard"), rig.world.lines("echoed")) == (OPENING[:1], [])
    assert rig.work("done", die_in=None).result == answer()
    assert rig.world.lines("echoed") == OPENING


@adapters(sync=True)
def test_an_interrupted_stream_starts_again_from_its_first_word(rig):
    def interrupt():
        eventually(lambda: rig.world.lines("heard"))
        return rig.fleet.pause(all=True, reason="now", interrupt_steps=0).quiet

    rig.server.faults[0] = [Fault(mid_stream=interrupt)]
    rig.start(stream=True, echo=True)
    assert estimated(rig.work("paused")) == 1
    rig.resume()
    assert rig.work("done").result == answer()
    assert rig.world.lines("echoed") == OPENING


@adapters()
def test_a_provider_that_says_to_slow_down_slows_the_fleet_and_fails_nothing(rig):
    rig.server.faults[0] = [Fault(status=status, headers={"retry-after": "0"}) for status in (429, 529)]
    rig.start(stream=True)
    run = rig.work("done")
    assert (run.result, run.tokens, rig.server.turns()) == (answer(), TOKENS, [0, 0, 0])
    assert [limit.name.partition(":")[0] for limit in rig.fleet.limits()] == ["slowdown"]
