"""Journals whose hashes fit, and which becalm cannot have written."""

import pytest
from support.ledgers import buyer, rewrite_journal

from becalm.errors import Refused
from becalm.journal.history import History


@pytest.mark.parametrize("parents", [{"a": "a"}, {"a": "b", "b": "c", "c": "a"}, {"": ""}])
def test_a_call_inside_itself_is_refused(parents):
    calls = [
        {"is": "began", "call": call, "parent": parent, "name": "step", "nth": 0, "args": {}}
        for call, parent in parents.items()
    ]
    with pytest.raises(Refused, match="inside itself"):
        History([{"is": "start"}, *calls])


def test_an_entry_too_deep_to_parse_is_refused(fleet):
    fleet.start(buyer, "lamp", id="r")
    rewrite_journal(fleet, "r", b'"lamp"', b"[" * 100_000 + b'"timers_run"')
    with pytest.raises(Refused, match="cannot be read"):
        fleet.export("r")
