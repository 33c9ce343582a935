"""Fixtures for every test. A test that takes `url`, `fleet` or `cli` runs on both stores."""

import compileall
import gc
import os
import sys
from contextlib import closing

import pytest
from support import postgres, sampling, transports
from support.processes import TESTS, Cli, World

import becalm


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run one form of some tests: see support/sampling.py")


def pytest_sessionstart():
    """Compile what the tests' many processes import, and have those write no bytecode of their own.

    Python would miss an edit that a test makes to an agent's file within a second, if the size stayed the same.
    """
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    for folder in (*becalm.__path__, TESTS / "support", TESTS / "proof"):
        compileall.compile_dir(folder, quiet=1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports every framework. Keep its bytecode, and keep the garbage collector away from its objects."""
    sys.dont_write_bytecode = False
    gc.disable()
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = True
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark the tests that use the shared PostgreSQL server. A test that starts another server has its own mark."""
    for item in items:
        params = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if "postgres_server" in item.fixturenames or any(type(each) is str and each == "postgres" for each in params):
            item.add_marker("server")
    if config.getoption("sample"):
        left_out = sampling.left_out(items)
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))  # A ledger on PostgreSQL keeps its key there.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in [name for name in os.environ if name.startswith("BECALM_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.running() as server:
        yield server


@pytest.fixture(scope="session")
def reused_store(postgres_server):
    return postgres.ReusedStore(postgres_server)


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    """An empty, initialised store."""
    if request.param == "postgres":
        with request.getfixturevalue("reused_store").lend() as url:
            yield url
    else:
        url = f"sqlite:///{tmp_path}/fleet.db"
        becalm.Fleet(url).init()
        yield url


@pytest.fixture
def fleet(url):
    fleet = becalm.Fleet(url, actor="tester")
    with closing(fleet._store):
        yield fleet


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path / "world")
    monkeypatch.setenv("WORLD", str(world.folder))
    return world


@pytest.fixture
def transport(request, url):
    """How commands reach the store. With TRANSPORT=http, every test's go through a server."""
    with transports.through(getattr(request, "param", os.environ.get("TRANSPORT", "store")), url) as transport:
        yield transport


@pytest.fixture
def cli(url, world, transport, tmp_path):
    with Cli(url, tmp_path, transport) as cli:
        yield cli


@pytest.fixture
def harness(becalm_harness):
    return becalm_harness
