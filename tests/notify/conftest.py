import os
import socket
from contextlib import ExitStack

import pytest
from support.receiver import receiving


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """A service whose address a test failed to replace must not be reached for real."""
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"A test looked up {host}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def new_receiver():
    with ExitStack() as stack:
        yield lambda: stack.enter_context(receiving())


@pytest.fixture
def receiver(new_receiver):
    return new_receiver()
