from contextlib import closing

import pytest

import becalm


@pytest.fixture
def local(tmp_path):
    """A fleet on SQLite with a ledger, for what does not depend on the store."""
    fleet = becalm.Fleet(tmp_path / "local" / "fleet.db", actor="tester")
    fleet.init()
    fleet.init_ledger()
    with closing(fleet._store):
        yield fleet
