"""Start-up is quick because of what is not imported. Timing it would depend on the machine."""

import importlib
import json
import subprocess
import sys

import pytest

import becalm
from becalm.cli import index

EXTRAS = {"psycopg", "fastapi", "cryptography", "apprise", "temporalio", "opentelemetry", "rich.console"}
AGENT = """
import becalm

@becalm.step(retry=becalm.Retry(attempts=2))
async def search(item: str) -> list[int]: ...

@becalm.agent
async def shopper(item: str) -> None: ...
"""


def loaded_by(code, *args):
    report = "import atexit, json, sys; atexit.register(lambda: print(json.dumps(list(sys.modules))))"
    done = subprocess.run([sys.executable, "-c", f"{report}\n{code}", *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout.splitlines()[-1]))


def loaded_by_command(*args):
    return loaded_by("from becalm.cli import main; main()", *args)


def test_importing_becalm_loads_nothing_more():
    assert {name for name in loaded_by("import becalm") if "becalm" in name} == {"becalm"}


def test_defining_an_agent_loads_no_store_driver_operator_or_worker():
    loaded = loaded_by(AGENT)
    assert "becalm.runtime.api.decorators" in loaded
    assert not loaded & {"pydantic", "apsw", "typer", "becalm.fleet", "becalm.worker", "becalm.web", *EXTRAS}


def test_help_loads_only_the_index_of_commands():
    loaded = loaded_by_command("--help")
    assert {name for name in loaded if name.startswith(("becalm.", "typer"))} == {
        "becalm.cli",
        "becalm.cli.index",
        "becalm.cli.signals",
    }


@pytest.mark.parametrize("words", ["status", "pause --all --reason why"])
def test_an_everyday_command_loads_no_other_command_and_nothing_that_runs_agents(words, tmp_path):
    becalm.Fleet(tmp_path / "fleet.db").init()
    loaded = loaded_by_command("--url", str(tmp_path / "fleet.db"), *words.split())
    assert "apsw" in loaded
    assert not loaded & {
        "becalm.cli.workers.work",
        "becalm.cli.ledger",
        "becalm.runtime.calls.dispatch",
        "becalm.worker",
        *EXTRAS,
    }


def test_the_index_lists_every_command_that_its_modules_define():
    defined = {
        command: module
        for module in set(index.MODULES.values())
        for command in importlib.import_module(f"becalm.cli.{module}").commands.attachers
    }
    assert defined == index.MODULES
