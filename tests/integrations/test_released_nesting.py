"""Runs that the release with store format 1 parked go on, although more of their code is now gated."""

import gzip

import pytest
from support.embedded import work
from support.llm.nested_by_format_1 import STORE, agents


@pytest.fixture
def store_file(store_file):
    store_file.write_bytes(gzip.decompress(STORE.read_bytes()))
    return store_file


def test_released_runs_resume_past_what_was_not_gated_then(url, fleet, server, world, tmp_path):
    fleet.send("only_its_client_wrapped", "go", None)
    fleet.approve(fleet.reviews()[0].id)
    work(url, *agents(server, tmp_path))
    runs = [fleet.show(id) for id in ("only_its_client_wrapped", "deep")]
    assert [(run.status, run.because) for run in runs] == [("done", None)] * 2
    assert [(request.name, request.turn) for request in server.requests] == [("deep", 3)]
    assert world.lines("tools") == ["refund 5"]
