"""Runs that the release with store format 1 parked go on, and send no request again."""

import gzip
import json

import pytest
from support.embedded import work
from support.llm.parked_by_format_1 import CASES, STORE, THREADS, agents
from support.llm.server import answer


@pytest.fixture
def store_file(store_file):
    store_file.write_bytes(gzip.decompress(STORE.read_bytes()))
    return store_file


@pytest.mark.parametrize("deploy", [{}, {"instructions": "Be brief."}], ids=["as it was", "edited"])
@pytest.mark.parametrize(("adapter", "wire"), CASES)
def test_a_released_run_resumes_with_no_request_sent_again(url, fleet, server, world, adapter, wire, deploy):
    server.threads = json.loads(THREADS.read_text())
    ids = [f"{adapter}-{wire}-{stream}" for stream in (False, True)]
    for hold in fleet.holds():
        if any(id in str(hold.scope) for id in ids):
            fleet.resume(hold.id, wait=False)
    work(url, *agents(url, server, **deploy))
    assert [(run.because, run.result) for run in map(fleet.show, ids)] == [
        (None, answer("found lamp", "charged 50"))
    ] * 2
    assert (server.turns(), world.lines("tools")) == ([2, 2], ["charge 50"] * 2)


def test_released_requests_that_are_now_recorded_otherwise_are_not_sent_again(url, fleet, server):
    fleet.send("errands", "go", None)
    work(url, *agents(url, server))
    run = fleet.show("errands")
    assert (run.status, len(set(run.result or ()))) == ("done", 9), run.because
    assert (server.requests, server.others) == ([], [])
