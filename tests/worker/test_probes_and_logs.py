"""What a platform sees of a worker."""

import json
import logging
import signal
import socket

import pytest
from support.embedded import working
from support.probes import address_of, probe
from support.processes import PATIENCE_S, eventually
from support.proxy import Proxy
from support.till import buyer

import becalm
from becalm.errors import BadInput, BecalmError
from becalm.worker import health
from becalm.worker.logs import JsonFormatter

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@on_sqlite
def test_a_draining_worker_is_live_and_not_ready(cli, fleet, world):
    fleet.start(buyer, "a", "shop")
    worker = cli.worker("--health", "127.0.0.1:0", "--drain", "5m", file="support.till")
    address = address_of(worker)
    world.arrival("shop")
    eventually(lambda: probe(address, "/readyz") == (200, None))
    assert probe(address, "/other")[0] == 404
    worker.send_signal(signal.SIGTERM)
    eventually(lambda: probe(address, "/readyz") == (503, "The worker is draining."))
    assert probe(address, "/livez") == (200, None)
    world.open("shop")
    assert worker.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_worker_without_its_store_is_live_and_not_ready(url):
    with (
        Proxy(url) as proxy,
        working(proxy.url, buyer) as worker,
        health.serving("127.0.0.1:0", health.WorkerProbes(worker)) as address,
    ):
        proxy.go_down()
        eventually(lambda: probe(address, "/readyz")[0] == 503)
        assert probe(address, "/livez") == (200, None)
        proxy.come_back()
        eventually(lambda: probe(address, "/readyz")[0] == 200)


@on_sqlite
def test_a_blocked_event_loop_fails_liveness(cli, fleet, world):
    cli.write("""
        @becalm.step
        async def hog():
            block_at("loop")

        @becalm.agent
        async def blocker():
            await hog()
    """)
    fleet.start("blocker")
    address = address_of(cli.worker("--health", "127.0.0.1:0", "--lease", "200ms"))
    world.arrival("loop")
    eventually(lambda: probe(address, "/livez") == (503, "The event loop is blocked."))
    world.open("loop")
    eventually(lambda: probe(address, "/livez") == (200, None))


def test_an_address_that_cannot_be_used_is_explained(tmp_path):
    worker = becalm.Worker(buyer, url=tmp_path / "fleet.db")
    for address in ("8080", ":8080", "127.0.0.1:", "127.0.0.1:70000", "http://127.0.0.1:8080"):
        with pytest.raises(BadInput, match="HOST:PORT"), health.serving(address, health.WorkerProbes(worker)):
            pass
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(BecalmError, match="Cannot listen"), health.serving(address, health.WorkerProbes(worker)):
            pass


@on_sqlite
@pytest.mark.parametrize("set_up", ["", "logging.basicConfig(level='INFO')"], ids=["bare", "configured"])
def test_json_logs_name_the_run_and_the_call(cli, fleet, set_up):
    cli.write(f"""
        import logging
        {set_up}
        log = logging.getLogger("shop")

        @becalm.step
        def look():
            log.info("two\\nlines", extra={{"cents": float("nan"), "items": [1], "level": "forged"}})

        @becalm.agent
        async def shopper():
            log.info("begun")
            await look()
            await becalm.receive("go")
            raise ValueError("no stock")
    """)
    fleet.start("shopper", id="a")
    first = [json.loads(line) for line in cli.work("--log-format", "json").stderr.splitlines()]
    (inside,) = [line for line in first if line["message"] == "two\nlines"]
    assert inside.items() >= {"run": "a", "agent": "shopper", "call": "look", "level": "info", "items": [1]}.items()
    assert (inside["call_id"], inside["cents"]) == (fleet.show("a").timeline[0].id, "nan")
    assert "run" not in first[0]
    fleet.send("a", "go", None)
    second = [json.loads(line) for line in cli.work("--log-format", "json").stderr.splitlines()]
    assert [(line["run"], line["replaying"]) for line in second if line["message"] == "begun"] == [("a", True)]
    assert [line["run"] for line in second if "no stock" in line["message"]] == ["a"]
    assert "replaying" not in next(line for line in first if line["message"] == "begun")


def test_neither_a_dict_message_nor_an_extra_replaces_a_field_of_the_line():
    error = (ValueError, ValueError("no stock"), None)
    fields = {"name": "shop", "levelname": "ERROR", "msg": {"name": "x"}, "exc_info": error, "exception": "forged"}
    line = json.loads(JsonFormatter().format(logging.makeLogRecord(fields)))
    assert (line["logger"], line["message"], line["exception"]) == ("shop", "{'name': 'x'}", "ValueError: no stock")
