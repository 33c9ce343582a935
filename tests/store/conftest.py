from contextlib import closing

import pytest
from support import postgres
from support.proxy import Proxy

import becalm


@pytest.fixture
def pg_url(postgres_server):
    with postgres_server.new_store() as url:
        yield url


@pytest.fixture
def direct(pg_url):
    """The fleet, by a connection that nothing disturbs."""
    fleet = becalm.Fleet(pg_url, actor="tester")
    with closing(fleet._store):
        yield fleet


@pytest.fixture
def proxy(pg_url):
    with Proxy(pg_url) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def _own_server():
    with postgres.running() as server:
        yield server


@pytest.fixture
def server(_own_server):
    """A server that the test may stop, with a new store at `.store`."""
    with _own_server.new_store() as _own_server.store:
        yield _own_server
        if not (_own_server.data / "postmaster.pid").exists():
            _own_server.start()
