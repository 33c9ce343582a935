"""Every adapter, paused and resumed in a new process."""

import pytest
from support.files import stored_bytes
from support.llm.jobs import API_KEY, MODELS
from support.llm.rig import RUN, adapters
from support.llm.server import Fault, answer, script
from support.llm.wires import TOKENS

SEARCH, CHARGE = ("search", {"query": "lamp"}), ("charge", {"cents": 50})


@adapters(every_wire=True, sync=True)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_pause_and_a_new_process_at_every_boundary_repeat_nothing(rig, stream):
    rig.server.on_request = rig.pause
    rig.start(SEARCH, CHARGE, stream=stream, pause_in_tools=True)
    for calls in range(1, 5):
        rig.work("paused")
        assert len(rig.server.requests) + len(rig.tools_run) == calls
        rig.resume()
    if rig.work().status == "paused":  # The hold came during the last answer.
        rig.resume()
    run = rig.work("done")
    assert run.result == answer("found lamp", "charged 50")
    assert rig.server.turns() == [0, 1, 2]
    assert rig.tools_run == ["search lamp", "charge 50"]
    assert run.tokens == 3 * TOKENS


@adapters(every_wire=True)
def test_a_hold_on_the_provider_stops_model_calls(rig):
    provider = "anthropic" if rig.job["wire"] == "anthropic" else "openai"
    rig.fleet.pause(uses=provider, reason="outage", wait=False)
    rig.start()
    assert [call.name for call in rig.work("paused").pending] == ["model"]
    assert rig.server.requests == []


@adapters(every_wire=True)
def test_new_instructions_and_a_new_model_do_not_refuse_a_parked_run(rig):
    rig.start(CHARGE, pause_in_tools=True)
    rig.work("paused")
    rig.resume()
    newer = MODELS[rig.job["wire"]] + "-next"
    assert rig.work("done", instructions="Be brief.", model=newer).result == answer("charged 50")
    assert rig.server.turns() == [0, 1]
    sent = rig.server.requests[1].body
    assert sent["model"] == newer
    assert "Be brief." in str(sent) or "thread" in sent  # A thread on Anthropic's server keeps its first instructions.


@adapters()
def test_a_different_conversation_refuses_a_parked_run(rig):
    rig.start(CHARGE, pause_in_tools=True)
    rig.work("paused")
    rig.resume()
    rig.work("refused", prompt=script(("charge", {"cents": 51})))
    assert rig.server.turns() == [0]
    assert rig.tools_run == ["charge 50"]


@adapters(every_wire=True, sync=True)
def test_a_hidden_retry_waits_for_a_hold(rig):
    rig.server.faults[0] = [Fault(status=500)]
    rig.server.on_request = rig.pause
    rig.start()
    rig.work("paused")
    assert rig.server.turns() == [0]
    rig.server.on_request = lambda request: None
    rig.resume()
    assert rig.work("done").tokens == TOKENS
    assert rig.server.turns() == [0, 0]


@adapters(sync=True)
def test_a_run_that_failed_on_a_model_error_can_be_retried(rig):
    rig.server.faults[1] = [Fault(status=400)]
    rig.start(CHARGE)
    assert "400" in rig.work("failed").error
    rig.fleet.retry(RUN)
    assert rig.work("done").result == answer("charged 50")
    assert rig.server.turns() == [0, 1, 1]
    assert rig.tools_run == ["charge 50"]


@adapters(every_wire=True)
def test_keys_and_cookies_never_reach_the_store(rig, tmp_path):
    rig.server.faults[1] = [Fault(status=401)]  # The server quotes the key in its error.
    rig.start(CHARGE)
    assert "Not now" in rig.work("failed").error
    stored = stored_bytes(tmp_path)
    assert b"charged 50" in stored
    assert API_KEY.encode() not in stored
    assert b"secret-cookie" not in stored


@adapters(sync=True)
@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_on_postgresql_a_streaming_agent_comes_through_a_pause_a_review_and_a_kill(rig):
    rig.server.on_request = lambda request: request.turn == 0 and rig.pause()
    rig.start(SEARCH, ("charge", {"cents": 500}), stream=True, die_in="charge", declare={"charge": "reviewed"})
    rig.work("paused")
    rig.resume()
    rig.work("review")
    rig.fleet.approve(rig.fleet.reviews()[0].id)
    rig.work(killed=True)
    rig.work("in_doubt")
    rig.fleet.resolve(RUN, happened=True, result="seen in the books")
    run = rig.work("done")
    assert (run.result, run.tokens) == (answer("found lamp", "seen in the books"), 3 * TOKENS)
    assert (rig.server.turns(), rig.tools_run) == ([0, 1, 2], ["search lamp", "charge 500"])
