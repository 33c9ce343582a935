"""Commands and `Fleet` through a server: the same as beside the store, whatever the network does."""

import datetime
import enum
import json
import re
import signal
import socket
import subprocess
import sys
import threading
from collections import OrderedDict
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zoneinfo import ZoneInfo

import pytest
import typer
from fastapi import FastAPI
from support import cli_agents, embedded, in_process, review_agents, transports
from support.files import add_to
from support.marks import sqlite_only
from support.processes import PATIENCE_S, eventually, reaches
from support.web import hosting, serving

import becalm
from becalm import errors
from becalm.cli.app import build
from becalm.fleet.fleet import EVERY_ACTION
from becalm.fleet.remote import client, connection, wire
from becalm.fleet.remote.in_the_client import is_served
from becalm.journal.codec import Encoded
from becalm.store import keyring
from becalm.store.requests import RequestStore


@becalm.step
def write(folder):
    add_to(folder / "notes.txt", "hello\n")


@becalm.agent
async def writer():
    await write(await becalm.workspace())
    becalm.emit("written")


AGENTS = (cli_agents, review_agents.payer, review_agents.asker, review_agents.doubter, writer)

SCRIPT = """
start buyer --input {"items":["lamp"]} --id bought -l team=shop
start buyer --input {"items":["desk"]} --id bought
start payer --from rows.csv
start payer --from nowhere.csv
start asker --id asker
start doubter --id doubter
start fragile --id fragile
start writer --id writer
send chat inbox {"price":19.90} --start listener --id m
start listener --id idle
budget set cap --all --usd 0.10
WORK
status
ls -l team=shop --json
show bought
show writer --follow
show nobody
artifact chat image --json
files writer
files writer notes.txt --cat
files writer --to copy
diff writer
export writer -o bundle.json
replay bought support.cli_agents
check support.cli_agents
stop-turn idle
reviews
edit REVIEW:second {"cents":7}
approve REVIEW:first --edit {"cents":5}
approve REVIEW:first
reject REVIEW:second --reason no
answer REVIEW:asker true
resolve doubter --happened --result "sent"
retry fragile
accept fragile --name price
rewind fragile --to 0
pause --all --id deploy --reason why
holds
holds deploy
interrupt deploy
ls --count --search ought
resume deploy
window --all --id window --reason why -- true
window --agent byer --reason why -- true
cancel --all
history
spend
budget ls
budget rm cap
limit set pace --uses bank --rate 5/s
limit ls
limit rm pace
priority set first -l team=shop --level 1
priority turns team
priority ls
priority rm first
breaker set bank
breaker ls
breaker rm bank
schedule set daily fragile --every 24h
schedule ls
schedule rm daily
notify set pager RECEIVER --secret whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw
notify test
notify ls
notify rm pager
workers
workers effects nobody
workers forget nobody
doctor
key status
key new
ledger ls --limit 1
ledger receipt bought -o receipt.json
ledger verify
ledger verify --key KEY --against published
ledger verify receipt.json --key KEY
erase chat
prune --older-than 0s
"""


def alike(text):
    """Without what differs between two stores: their times, their random names, and the columns' widths."""
    text = re.sub(r"(\d+(\.\d+)? (ms|s|min) ?)+|\d{10}\.\d+|\d\d:\d\d:\d\d|-\d\dT\d\d(:\d\d)*|[\d,]+ bytes", "T", text)
    text = re.sub(r"\b(review|hold|worker)-\w+|becalm-key-\w+|\S+\+\w{8}\+\S+|\b[0-9a-f]{12,}\b", "X", text)
    text = re.sub(r" +", " ", text.replace("declared", "token"))
    return re.sub(r"(?m)^\d+ \d+ (?=\d{4}-)", "", text)  # The worker ends runs in any order.


def play(transport, folder, monkeypatch, receiver):
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "rows.csv").write_text("id;to;cents\nfirst;Zoë;1\nsecond;Bob;2\n", encoding="utf-16")
    fleet = becalm.Fleet(url := str(folder / "fleet.db"))
    fleet.init()
    names = {"KEY": fleet.init_ledger().public_key, "RECEIVER": receiver}
    fleet.publish_ledger("published")
    with transports.through(transport, url, fleet.create_token("tester", role="operator").token) as through:
        for line in SCRIPT.strip().splitlines():
            if line == "WORK":
                embedded.work(url, *AGENTS)
                names |= {f"REVIEW:{review.run}": review.id for review in fleet.reviews()}
                continue
            done = in_process.command(url, *(names.get(word, word) for word in line.split()), transport=through)
            yield line, done.exit_code, *(alike(it.replace(str(folder), "")) for it in (done.stdout, done.stderr))
    assert (folder / "copy/notes.txt").read_text() == "hello\n"


def every_command(group=None, path=()):
    for name, command in (group or typer.main.get_command(build())).commands.items():
        yield from every_command(command, (*path, name)) if hasattr(command, "commands") else [" ".join((*path, name))]


def test_every_command_says_and_exits_the_same_through_a_server(tmp_path, monkeypatch, world):
    lines = SCRIPT.strip().splitlines()
    for command in every_command():
        assert transports.is_beside_the_store([command]) or any(f"{it} ".startswith(f"{command} ") for it in lines)
    with answering(200) as (receiver, _):
        here, there = (list(play(each, tmp_path / each, monkeypatch, receiver)) for each in ("store", "http"))
    for local, remote in zip(here, there, strict=True):
        assert remote == local
    assert sum(status != 0 for _, status, *_ in here) == 7


@pytest.fixture
def site(fleet):
    with serving(fleet) as site:
        yield site


@pytest.fixture
def remote(site):
    return becalm.Fleet(site.url, token=site.token(actor="on-call"))


@sqlite_only
def test_what_needs_the_store_says_so(site, fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("BECALM_TOKEN", site.token())
    monkeypatch.chdir(tmp_path)
    for words in (
        *("init", "backup x", "restore x", "recovery", "recovery clear r", "move x", "key encrypt", "key rotate"),
        *("token create x --role viewer", "token ls", "token revoke x", "ledger init", "ledger publish x"),
        *("ledger rotate", "serve", "worker support.cli_agents", "run support.cli_agents:fragile"),
    ):
        done = in_process.command(site.url, *words.split())
        assert done.exit_code in (1, 2) and "the store itself" in done.stderr, words
    assert not (tmp_path / "x").exists() and fleet.ls() == []


def test_the_server_runs_nothing_for_a_client_that_takes_a_path_or_sql():
    for name, action in EVERY_ACTION.items():
        assert not (is_served(action) and re.search("Path|Sql", str(action.signature.parameters))), name


@sqlite_only
def test_the_token_gives_the_actor_and_the_role(site, fleet, remote):
    remote.pause(all=True, reason="x", id="h")
    assert (fleet.history()[0].actor, fleet.history()[0].via) == ("on-call", "token")
    viewer = becalm.Fleet(site.url, token=site.token("viewer"))
    assert viewer.holds()[0].active
    for token, said in ((site.token("reviewer"), "role operator"), ("", "BECALM_TOKEN"), ("a\nb", "one line")):
        with pytest.raises(errors.Forbidden, match=said):
            becalm.Fleet(site.url, token=token).resume("h")
    with pytest.raises(errors.Forbidden, match="role operator"):
        viewer.start("reader", "x" * 2**23)
    assert remote.start("reader", "\0" * 2**21, id="large").id == "large"


class Colour(enum.StrEnum):
    RED = "red"


@dataclass
class Order:
    total: Decimal
    colour: Colour
    scan: bytes


@becalm.agent
async def echo(order: Order, more: object = None):
    return order, more, await becalm.receive("inbox")


def test_values_keep_their_exact_types_both_ways(remote, fleet, url):
    order = Order(Decimal("19.90"), Colour.RED, b"\xff\0")
    at = datetime.datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Paris"))
    more = [{"$": "decimal", "value": "1"}, {1: (2, {3})}, 10**5000, "\ud83d\ude00\n\u2028", at, float("inf")]
    remote.start(echo, order, more, id="r", labels=OrderedDict(colour=Colour.RED), after=datetime.timedelta(0))
    assert fleet.start(echo, order, more, id="r").labels == {"colour": "red"}
    remote.start("echo", order, more, id="by-name")
    for run in ("r", "by-name"):
        remote.send(run, "inbox", [order, Decimal("0.10")])
    embedded.work(url, echo)
    for run in ("r", "by-name"):
        got = remote.result(run)
        assert got == (order, more, [order, Decimal("0.10")]) and got[1][4].tzinfo is at.tzinfo
        assert (type(got[0].colour), str(got[2][1])) == (Colour, "0.10")
    for mistake in (
        lambda it: it.start(echo),
        lambda it: it.start(echo, input={"order": 1}),
        lambda it: it.start(echo, threading.Lock()),
        lambda it: it.ls(colour="red"),
    ):
        with pytest.raises(Exception) as here:
            mistake(fleet)
        with pytest.raises(here.type, match=re.escape(str(here.value))):
            mistake(remote)


@sqlite_only
def test_the_server_loads_no_class_that_a_client_names(site, remote, tmp_path, monkeypatch):
    (tmp_path / "named_by_client.py").write_text("class Thing: ...\n")
    monkeypatch.syspath_prepend(tmp_path)
    tree = {"$": "dataclass", "class": "Thing", "$module": "named_by_client", "fields": {"a": 1}}
    remote.start("anything", Encoded(tree), id="r")
    assert remote.show("r").input == [{"a": 1}] and "named_by_client" not in sys.modules

    for value in ({"$": "Store", "value": {}}, {"$": "Encoded", "value": {"$": "dataclass"}}):
        body = {"args": ["anything", value], "kwargs": {}, "earlier_s": 0}
        assert "cannot read" in site.client().post(f"{wire.PATH}start", json=body, headers={wire.KEY: "k" * 32}).text
    assert len(remote.ls()) == 1


@pytest.fixture
def lossy(monkeypatch):
    """Loses the answer to the first attempt at each call, once `meanwhile` has run."""
    post, seen, meanwhile = connection.Connection.post, set(), []

    @contextmanager
    def losing(self, name, body, key, **options):
        with post(self, name, body, key, **options) as events:
            if key in seen:
                yield events
                return
            seen.add(key)
            next(events)
        while meanwhile:
            meanwhile.pop()()
        raise connection.Unanswered("Lost.", delivered=True)

    monkeypatch.setattr(connection.Connection, "post", losing)
    return meanwhile


def test_a_change_whose_answer_is_lost_is_made_once(remote, fleet, url, world, lossy):
    fleet.set_budget("cap", all=True, usd="0.005")
    run = remote.start(review_agents.thinker).id
    world.open("turn-1")
    embedded.work(url, review_agents.thinker)
    assert len(remote.resume("budget:cap", grant=1).lifted) == 1 and fleet.budgets()[0].granted_usd == 1
    assert remote.send(run, "inbox", 1).new and remote.cancel(run).runs == [run]

    fleet.start(review_agents.payer, "marker-of-a-customer", id="payer")
    embedded.work(url, review_agents.payer)
    assert remote.approve(fleet.reviews()[0].id).args["to"] == "marker-of-a-customer"
    assert remote.remove_budget("cap").name == "cap"
    remote.pause(all=True, reason="x")
    lossy.append(lambda: fleet.resume("lifted"))
    with pytest.raises(errors.Conflict, match="was lifted while"):
        remote.pause("payer", reason="x", id="lifted")

    done = [event.kind for event in fleet.history(actor="on-call", everything=True)[::-1]]
    once = ["start", "grant", "release", "send", "cancel", "cancelled", "approve", "budget_removed", "hold", "hold"]
    assert done == once
    with fleet._store.read() as tx:
        assert not any(b"marker" in bytes(reply) for reply in tx.column("SELECT reply FROM requests"))


@sqlite_only
def test_a_confined_token_hears_what_its_lost_resume_came_to(site, fleet, url, world, lossy):
    fleet.set_budget("cap", agent="thinker", usd="0.005", each_run=True)
    fleet.start(review_agents.thinker)
    world.open("turn-1")
    embedded.work(url, review_agents.thinker)
    fleet.set_budget("cap", usd=1)
    confined = becalm.Fleet(site.url, token=fleet.create_token("x", role="operator", agent="thinker").token)
    assert len(confined.resume("budget:cap").lifted) == 1


@sqlite_only
def test_a_client_needs_no_encryption_key(url, world, monkeypatch):
    monkeypatch.setenv(keyring.VARIABLE, keyring.new_key())
    fleet = becalm.Fleet(url)
    fleet.start(cli_agents.buyer, ["lamp"], id="r")
    embedded.work(url, cli_agents)
    monkeypatch.delenv(keyring.VARIABLE)
    with serving(fleet) as site:
        for scope in ({}, {"agent": "buyer"}):
            remote = becalm.Fleet(site.url, token=fleet.create_token("x", role="viewer", **scope).token)
            assert remote.result("r") == ["receipt-lamp"]
    with serving(becalm.Fleet(url)) as site, pytest.raises(errors.NoKey):
        becalm.Fleet(site.url, token=site.token()).result("r")


def test_the_reply_is_in_the_commit_that_makes_the_change(fleet):
    def change(store, then):
        with store.write() as tx:
            tx.run("UPDATE fleet SET turns = coalesce(turns, '') || 'x'")
        with fleet._store.read() as tx:
            assert tx.value("SELECT turns FROM fleet") is None
        return then

    first, overtaken = (RequestStore(fleet._store, b"one key") for _ in range(2))
    late = lambda: first.once(lambda: change(first, b"first")) and change(overtaken, b"second")  # noqa: E731
    assert overtaken.once(late) == b"first" and fleet.priorities().turns == "x"


@sqlite_only
def test_window_outlasts_the_server_being_killed_at_each_stage(cli, fleet, world, url):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def serve():
        server = cli.spawn("serve", "--port", port, "--url", url)
        eventually(lambda: "The console is at" in server.log.read_text())
        return server

    fleet.start(cli_agents.buyer, ["slow", "lamp"], id="r")
    cli.env |= {
        "BECALM_URL": f"http://127.0.0.1:{port}",
        "BECALM_TOKEN": fleet.create_token("ci", role="operator").token,
    }
    migration = "from support.world import *; block_at('migration'); did('paid', 'migrated')"
    with embedded.working(url, cli_agents):
        server = serve()
        world.arrival("till")
        window = cli.spawn("window", "--all", "--reason", "x", "--", sys.executable, "-c", migration)
        eventually(lambda: "0 of 1 parked" in window.log.read_text())
        server.kill()
        server.wait()
        world.open("till")
        server = serve()
        world.arrival("migration")
        server.kill()
        server.wait()
        world.open("migration")
        eventually(lambda: len(world.lines("paid")) == 2)
        serve()
        assert window.wait(PATIENCE_S) == 0
        reaches(fleet, "r", "done")
    assert (world.lines("paid"), [hold.active for hold in fleet.holds()]) == (["slow", "migrated", "lamp"], [False])


@sqlite_only
def test_a_wait_that_loses_its_server_can_be_interrupted_and_ends_at_its_timeout(cli, fleet, world, url):
    fleet.start(cli_agents.buyer, ["slow"], id="r")
    with embedded.working(url, cli_agents):
        world.arrival("till")
        server = cli.spawn("serve", "--port", "0", "--json")
        eventually(lambda: server.log.read_text().endswith("}\n"))
        token = fleet.create_token("ci", role="operator").token
        cli.env |= {"BECALM_URL": json.loads(server.log.read_text())["url"], "BECALM_TOKEN": token}
        stopped, patient = (cli.spawn("pause", "--all", "--reason", "x", "--timeout", it) for it in ("1h", "2s"))
        eventually(lambda: all("Placed hold" in each.log.read_text() for each in (stopped, patient)))
        server.terminate()
        assert server.wait(PATIENCE_S) == 0 and "Traceback" not in server.log.read_text()
        stopped.terminate()
        assert stopped.wait(PATIENCE_S) == 128 + signal.SIGTERM and patient.wait(PATIENCE_S) in (3, 4)
        world.open("till")
    assert [hold.active for hold in fleet.holds()] == [True, True] and "stays in place" in stopped.log.read_text()


@contextmanager
def answering(status, body=b"", then=None, reads=2**20, **headers):
    """A server that is not becalm's. Gives its address, and the paths that it was asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.path)
            self.rfile.read(min(reads, int(self.headers["content-length"])))
            self.send_response(then if then and asked[1:] else status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_the_token_goes_only_to_the_address_that_was_given(monkeypatch):
    for address in ("http://becalm.invalid", "http://localhost.invalid", "https://me:secret@localhost", "https://"):
        with pytest.raises(errors.BadInput) as refused:
            becalm.Fleet(address, token="t")
        assert "secret" not in str(refused.value)
    with answering(200) as (elsewhere, reached):
        monkeypatch.setenv("http_proxy", elsewhere)
        monkeypatch.setenv("no_proxy", "")
        for status in (302, 307):
            with answering(status, location=elsewhere) as (url, _), pytest.raises(errors.StoreError, match="redirects"):
                becalm.Fleet(url, token="t").status()
        assert reached == []
        with pytest.raises(errors.StoreError, match="not as `becalm serve`"):
            becalm.Fleet(elsewhere, token="t").status()


def test_an_address_without_its_https_is_not_taken_for_a_new_store(tmp_path, monkeypatch):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("BECALM_TOKEN", "t")
    for address in ("becalm.invalid", "127.0.0.1:8765/ops"):
        done = in_process.command(address, "start", "reader")
        assert (done.exit_code, f"https://{address}" in done.stderr, list(folder.iterdir())) == (2, True, [])
    assert in_process.command("fleet.db", "start", "reader").exit_code == 0


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (504, b"<html>Gateway Time-out</html>"),
        (524, b"<html>A timeout occurred</html>"),
        (504, b'{"message": "Endpoint request timed out"}'),
        (503, b'{"error": "Service Unavailable", "message": "The upstream went away."}'),
    ],
)
def test_a_proxy_that_gives_up_is_tried_again_and_the_doubt_is_named(monkeypatch, status, body):
    monkeypatch.setattr(client, "PATIENCE_IN_DOUBT_S", 0.01)
    with answering(status, body) as (url, asked), pytest.raises(errors.StoreUnavailable, match="may or may not"):
        becalm.Fleet(url, token="t").cancel("r")
    assert len(asked) > 1


@pytest.mark.parametrize("then", [302, 404])
def test_the_doubt_is_named_when_a_proxy_turns_the_repeat_away(then):
    with answering(502, then=then) as (url, _), pytest.raises(errors.StoreError, match="may or may not"):
        becalm.Fleet(url, token="t").cancel("r")


def test_a_proxys_limit_on_bodies_is_named(monkeypatch):
    with answering(413, b"<html>Too Large</html>") as (url, _), pytest.raises(errors.BadInput, match="limit on bodies"):
        becalm.Fleet(url, token="t").start("reader", "x")
    monkeypatch.setattr(client, "PATIENCE_S", 0)
    with (
        answering(200, reads=0, **{"content-type": "text/event-stream"}) as (url, _),
        pytest.raises(errors.StoreUnavailable, match="limit on bodies"),
    ):
        becalm.Fleet(url, token="t").start("reader", "x" * 15 * 2**20)


@sqlite_only
def test_tls_trusts_a_private_ca_only_when_it_is_named(fleet, url, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key], check=True)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    app = FastAPI()
    app.mount("/ops", becalm.web_app(url))
    with hosting(app, ssl_certfile=certificate, ssl_keyfile=key) as address:
        address, token = f"{address.replace('http', 'https')}ops/", fleet.create_token("x", role="viewer").token
        with pytest.raises(errors.StoreError, match="SSL_CERT_FILE"):
            becalm.Fleet(address, token=token).ls()
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert becalm.Fleet(address, token=token).ls() == []
