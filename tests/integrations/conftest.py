from contextlib import closing

import pytest
from support.llm.forks import QUIET
from support.llm.requests import Asker
from support.llm.rig import Rig
from support.llm.server import serving

import becalm


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def store_file(tmp_path):
    """A test module overrides this to start from a stored file."""
    return tmp_path / "fleet.db"


@pytest.fixture
def url(request, store_file):
    """Adapters know nothing of the store, so only a sample of their tests asks for "postgres"."""
    if getattr(request, "param", None) == "postgres":
        with request.getfixturevalue("reused_store").lend() as url:
            yield url
        return
    url = f"sqlite:///{store_file}"
    fleet = becalm.Fleet(url)
    with closing(fleet._store):
        fleet.init()
    yield url


@pytest.fixture
def charges():
    return []


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
def rig(request, url, fleet, server, world, tmp_path):
    adapter, wire, *style = request.param
    log = tmp_path / "workers.log"
    log.touch()
    job = {"store": url, "server": server.url, "wire": wire, "sync": style == ["sync"]}
    yield Rig(fleet, server, world, adapter, log, job)
    print(log.read_text())
    assert "outside any call" not in log.read_text()
    assert "never retrieved" not in log.read_text()


@pytest.fixture
def asker(request, url, fleet, server, world):
    return Asker(fleet, url, server, *request.param)
