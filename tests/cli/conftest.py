"""The command inside the test's process, for whatever needs no signal."""

import json
import sys
from pathlib import Path

import pytest
from support import cli_agents, embedded, in_process


class Here:
    agents = cli_agents.__name__

    def __init__(self, url, folder, transport):
        self.url, self.folder, self._transport = url, folder, transport

    def __call__(self, *args, status=0, input=None):
        done = in_process.command(self.url, *args, input=input, transport=self._transport)
        allowed = status if isinstance(status, tuple) else (status,)
        assert done.exit_code in allowed, f"Exit {done.exit_code}:\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *args, status=0):
        return json.loads(self("--json", *args, status=status).stdout)

    def work(self, agents=cli_agents):
        embedded.work(self.url, agents)

    def changed(self, old, new):
        """The agents' file as a deploy has changed it."""
        source = Path(cli_agents.__file__).read_text()
        assert old in source
        path = self.folder / f"release_{len(list(self.folder.glob('release_*')))}.py"
        path.write_text(source.replace(old, new))
        return str(path)


@pytest.fixture
def here(url, world, transport, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield Here(url, tmp_path, transport)
    for name in [name for name in sys.modules if name.startswith("release_")]:
        del sys.modules[name]


@pytest.fixture
def at_the_till(here, fleet):
    """The run "r" has priced its item, and is parked before paying for it."""
    fleet.pause(uses="bank", id="outage", reason="the bank is down")
    fleet.start(cli_agents.buyer, ["lamp", "desk"], id="r", labels={"team": "shop"})
    here.work()
