"""What each page takes for granted, and what must be true once a reader has followed it.

A page needs a setting only if it does not work by itself in an empty folder. A setting yields where the reader begins.
"""

import asyncio
import json
import os
import re
import runpy
import shutil
import sys
from contextlib import closing, contextmanager
from dataclasses import make_dataclass
from decimal import Decimal

import mcp
from docs.pages import ROOT
from fastapi.testclient import TestClient
from support import postgres, temporal, web
from support.llm import claude
from support.llm.forks import QUIET
from support.llm.server import answer, script, serving
from support.processes import reaches
from support.receiver import receiving
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import becalm
from becalm.journal import codec
from becalm.testing import Harness

# By how the block begins. test_manual.py still checks the commands and flags in these.
NOT_RUN = {
    "README.md": {"pip install .": "It installs packages, and runs these tests. tests/demo runs the demo."},
    "CONTRIBUTING.md": {"make check": "It runs these tests."},
    "docs/guides/access.md": {"becalm serve --host 0.0.0.0": "It listens beyond loopback."},
    "docs/guides/deploying.md": {
        "[Unit]": "It needs systemd.",
        "apiVersion: apps/v1": "It needs Kubernetes.",
        "apiVersion: batch/v1": "It needs Kubernetes.",
    },
    "docs/guides/notifications.md": {"becalm notify set oncall": "It needs accounts with PagerDuty and Slack."},
    "docs/explanation/proof.md": {"make simulate": "It tries 100,000 seeds. tests/proof runs a sample."},
}
SETTINGS = {}


def setting(*pages):
    def register(steps):
        SETTINGS.update(dict.fromkeys(pages, contextmanager(steps)))

    return register


@contextmanager
def the_fleet():
    fleet = becalm.Fleet()
    with closing(fleet._store):
        yield fleet


def copy_the_shopper(reader):
    shutil.copy(ROOT / "examples/shopper.py", reader.folder)


def set_environment(request, **variables):
    for name, value in variables.items():
        request.getfixturevalue("monkeypatch").setenv(name, value)


@setting("README.md")
def readme(reader, request):
    reader.swaps["sleep(2,"] = "sleep(0.2,"
    yield
    with the_fleet() as fleet:
        reaches(fleet, "order-17", "done")
    assert re.findall(r"^charged (\w+)", reader.transcript(), re.MULTILINE) == ["lamp", "desk", "chair", "rug"]


@setting("docs/tutorial/README.md")
def tutorial(reader, request):
    # The reader's chance lasts until they take it, however slow the machine is.
    until_paused = "while not await becalm.Fleet().holds.aio(lifted=0): await asyncio.sleep(0.05)"
    reader.swaps["await asyncio.sleep(30)"] = until_paused
    yield


@setting("docs/guides/testing.md")
def testing(reader, request):
    copy_the_shopper(reader)
    # Loading every plugin that is installed here would take longer than the tests.
    set_environment(request, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_PLUGINS="becalm.pytest_plugin")
    yield


@setting("docs/guides/starting-runs.md")
def starting_runs(reader, request):
    copy_the_shopper(reader)
    (reader.folder / "orders.csv").write_text(reader.take("csv"))
    yield
    with the_fleet() as fleet:
        assert fleet.show("order-18").input == {"customer": "cus_2", "items": ["desk", "rug"]}


@setting("docs/guides/postmortem.md")
def postmortem(reader, request):
    copy_the_shopper(reader)
    # What the reader types to pdb comes from a pipe, which does not echo it.
    reader.swaps |= {"--pdb": r"--pdb <<< $'p item, offers\nquit'", " p item, offers\n": " ", "(Pdb) quit": "(Pdb)"}
    yield


@setting("docs/reference/values.md")
def values(reader, request):
    yield
    offer = make_dataclass("Offer", ["cents"])
    offer.__module__ = "shop"
    stored = [Decimal("1.50"), offer(5), {1: "a number as key", "$ref": "a key that starts with $"}]
    assert [json.loads(line) for line in reader.take("json").splitlines()] == [
        codec.encode(value, "the example", portable=False) for value in stored
    ]


@setting("docs/guides/console.md")
def console(reader, request):
    reader.swaps |= {"becalm serve": "becalm serve --port 0", ":8765": ":…"}
    yield
    with TestClient(reader.module.app, base_url="http://app.example.com") as client:
        assert client.get("/fleet/").url.path == "/fleet/sign-in"


@setting("docs/reference/http.md")
def http(reader, request):
    if not shutil.which("curl"):
        postgres.missing("curl", "apt-get install curl")
    set_environment(request, no_proxy="127.0.0.1")
    with the_fleet() as fleet:
        fleet.init()
        with web.serving(fleet) as site:
            reader.swaps["http://127.0.0.1:8765"] = site.url.rstrip("/")
            yield


@setting("docs/guides/remote.md")
def remote(reader, request):
    with the_fleet() as fleet:
        fleet.init()
        with web.serving(fleet) as site:
            reader.swaps["https://becalm.example.com"] = site.url
            yield
        assert fleet.history()[0].actor == "deploy-job"


@setting("docs/guides/notifications.md")
def notifications(reader, request):
    set_environment(request, no_proxy="127.0.0.1")
    secret = "whsec_" + "c2VjcmV0" * 4
    with receiving() as receiver:
        reader.swaps["set tickets https://example.com/hooks/becalm"] = f"set tickets {receiver.url} --secret {secret}"
        yield
    sent = receiver.requests[-1]
    page = reader.module.read_page(secret, sent.body, sent.headers)
    reader.expect(json.dumps(json.loads(reader.take("json"))), json.dumps(page))


@setting("docs/guides/postgresql.md")
def postgresql(reader, request):
    server = request.getfixturevalue("postgres_server")
    reader.swaps["postgresql://becalm@db.internal/shop"] = server.url(server.new_database())
    yield


@setting("docs/guides/backups.md")
def backups(reader, request):
    reader.type("becalm start shopper --id order-17")
    yield
    assert "nothing to recover" in reader.type("becalm recovery")


@setting("docs/guides/ledger.md")
def ledger(reader, request):
    copy_the_shopper(reader)
    yield


@setting("docs/guides/temporal.md")
def on_temporal(reader, request):
    async def check_out(client):
        checkout, runner = reader.module.Checkout, UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue="shop", workflows=[checkout], workflow_runner=runner, build_id="shop"):
            return await client.execute_workflow(checkout.run, "order-17", id="checkout", task_queue="shop")

    copy_the_shopper(reader)
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        request.getfixturevalue("monkeypatch").delenv(name)
    (reader.folder / "temporal.toml").touch()
    set_environment(request, TEMPORAL_CONFIG_FILE=str(reader.folder / "temporal.toml"))
    with temporal.running(reader.folder) as server:
        reader.swaps["localhost:7233"] = server.address
        yield
        assert server.call(check_out) == ["cus_1 paid 604"]


def borrow_from_the_example(reader):
    """An integration's page assumes the agent, the model and the tools of its example."""
    name = reader.page.removeprefix("docs/guides/integrations/").removesuffix(".md")
    names = runpy.run_path(str(ROOT / f"examples/integrations/with_{name.replace('deepagents', 'langgraph')}.py"))
    vars(reader.module).update({each: names[each] for each in names.keys() & {"agent", "model", "look_up", "refund"}})
    return names


@setting(
    *(
        f"docs/guides/integrations/{name}.md"
        for name in ("anthropic", "deepagents", "langgraph", "openai", "openai_agents", "pydantic_ai", "smolagents")
    )
)
def with_a_model(reader, request):
    async def ask_for_a_refund(harness):
        run = await harness.run.aio(reader.module.support, "Refund order 17")
        for review in harness.fleet.reviews():
            harness.fleet.approve(review.id)
        return await harness.work.aio(run.id)

    has_tools = reader.page != "docs/guides/integrations/openai.md"
    with serving() as model, Harness() as harness:
        model.plans["Refund order 17"] = script(("refund", {"order": 17})) if has_tools else script()
        set_environment(request, OPENAI_BASE_URL=f"{model.url}/v1", ANTHROPIC_BASE_URL=model.url, **QUIET)
        set_environment(request, OPENAI_API_KEY="sk-for-tests", ANTHROPIC_API_KEY="sk-for-tests")
        borrow_from_the_example(reader)
        yield
        run = asyncio.run(ask_for_a_refund(harness))
    assert run.result == (answer("Order 17 is refunded.") if has_tools else answer())


@setting("docs/guides/integrations/claude_agent_sdk.md")
def with_claude_code(reader, request):
    with serving() as model, Harness() as harness:
        model.plans = claude.Plans()
        set_environment(request, ANTHROPIC_BASE_URL=model.url, ANTHROPIC_API_KEY="sk-for-tests", **QUIET)
        yield
        run = harness.run(reader.module.coder, script(("Write", {"file_path": "a.txt", "content": "a"})))
        assert (run.status, harness.fleet.file(run.id, "a.txt")) == ("done", b"a")


@setting("docs/guides/integrations/mcp.md")
def with_an_mcp_server(reader, request):
    reader.module.client = mcp.Client(borrow_from_the_example(reader)["shop"])  # In this process, which is quicker.
    yield
    with Harness() as harness:
        assert harness.run(reader.module.support, 17).result == "Order 17 is refunded."


@setting("docs/guides/transactions.md")
def transactions(reader, request):
    from becalm.integrations._transactions.results import CREATE

    assert reader.take("sql").strip() == CREATE
    request.getfixturevalue("monkeypatch").syspath_prepend(reader.folder)
    request.addfinalizer(lambda: sys.modules.pop("shop", None))
    yield
