"""A page arrives at least once, whatever happens to workers and receivers."""

import signal
from contextlib import ExitStack

import pytest
from standardwebhooks import Webhook
from support.embedded import advance_clock, work, working
from support.processes import eventually, reaches

import becalm
from becalm.errors import BadInput
from becalm.notify import outbox, senders
from becalm.notify.dispatcher import Dispatcher
from becalm.store import events

AGENTS = """
    @becalm.step
    async def think(turn: int) -> None:
        becalm.spend(usd=0.01)

    @becalm.agent
    async def thinker() -> None:
        for turn in range(100):
            await think(turn)
"""


@becalm.agent
async def failer() -> None:
    raise ValueError


@becalm.agent
async def idler() -> None: ...


def notifier(fleet):
    return fleet.status().notifiers[0]


def test_a_worker_killed_between_a_trip_and_its_page_still_pages(cli, fleet, receiver):
    cli.write(AGENTS)
    # This worker's dispatcher never gets a turn, so the kill surely comes first.
    idle = "from becalm.notify.dispatcher import Dispatcher\nDispatcher._look = lambda *_, **__: False"
    cli.write(f"from agents import *\n{idle}", "late.py")
    fleet.set_budget("cap", all=True, usd="0.03")
    secret = fleet.set_notifier("hook", receiver.url, on="budget").secret
    run, worker = fleet.start("thinker").id, cli.worker(file="late.py")
    reaches(fleet, run, "paused")
    worker.kill()
    assert receiver.requests == []
    cli.work()
    (request,) = receiver.requests
    assert Webhook(secret).verify(request.body, request.headers)["type"] == "becalm.budget"


def test_a_worker_killed_while_sending_has_the_same_page_sent_again(cli, fleet, receiver):
    cli.write(AGENTS)
    fleet.set_budget("cap", all=True, usd="0.03")
    fleet.set_notifier("hook", receiver.url, on="budget")
    fleet.start("thinker")
    receiver.answering.clear()
    worker = cli.worker()
    eventually(lambda: receiver.requests)
    worker.kill()
    worker.wait()
    receiver.answering.set()
    cli.work()
    assert len(receiver.requests) >= 2
    assert len({(request.headers["webhook-id"], request.body) for request in receiver.requests}) == 1
    assert notifier(fleet).unsent == 0


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_run_that_keeps_killing_its_worker_is_paged(cli, fleet, receiver):
    cli.write("""
        import os

        @becalm.step
        async def explode() -> None:
            os.kill(os.getpid(), 9)

        @becalm.agent
        async def killer() -> None:
            await explode()
    """)
    fleet.set_notifier("hook", receiver.url)
    fleet.start("killer", id="k")
    for _ in range(5):
        cli.work(status=-signal.SIGKILL)
    cli.work()
    assert [page["title"] for page in receiver.pages] == ["becalm: run k paused after repeated crashes"]


def test_of_many_senders_one_sends(fleet, url, receiver, monkeypatch):
    monkeypatch.setattr(outbox, "GATHER_S", 0)
    fleet.set_notifier("hook", receiver.url)
    with ExitStack() as dispatchers:
        for _ in range(5):
            dispatchers.enter_context(Dispatcher(url))
        fleet.start(failer)
        work(url, failer)
        eventually(lambda: notifier(fleet).last_sent_at)
    assert len(receiver.requests) == 1


def test_a_failing_page_shows_in_status_and_is_retried_with_back_off(fleet, url, receiver, monkeypatch):
    monkeypatch.setattr(outbox, "FIRST_RETRY_S", 200)
    receiver.replies += [(500, {}), (302, {"location": receiver.url})]
    fleet.set_notifier("hook", receiver.url)
    fleet.start(failer)
    work(url, failer)
    assert (notifier(fleet).failing, notifier(fleet).error) == (1, "The receiver answered HTTP 500.")
    for attempts in (2, 2, 3):
        advance_clock(fleet, 210)
        work(url, failer)
        assert len(receiver.requests) == attempts
    assert (notifier(fleet).unsent, notifier(fleet).failing, notifier(fleet).error) == (0, 0, None)


def test_a_receiver_that_asks_for_time_gets_it(fleet, url, receiver):
    receiver.replies.append((429, {"retry-after": "500"}))
    fleet.set_notifier("hook", receiver.url)
    fleet.start(failer)
    for attempts in (1, 1, 2):
        work(url, failer)
        assert len(receiver.requests) == attempts
        advance_clock(fleet, 260)


def test_after_410_nothing_is_sent_until_the_notifier_is_set_again(fleet, url, new_receiver):
    gone, new = new_receiver(), new_receiver()
    gone.replies.append((410, {}))
    secret = fleet.set_notifier("hook", gone.url).secret
    fleet.start(failer)
    work(url, failer)
    advance_clock(fleet, 86_400)
    work(url, failer)
    assert (len(gone.requests), notifier(fleet).stopped) == (1, True)
    assert fleet.set_notifier("hook", new.url).secret is None
    work(url, failer)
    assert Webhook(secret).verify(new.requests[0].body, new.requests[0].headers) == gone.requests[0].json


def test_a_receiver_that_hangs_holds_up_no_agent_and_no_other_receiver(fleet, url, new_receiver, monkeypatch):
    monkeypatch.setattr(outbox, "GATHER_S", 0)
    monkeypatch.setattr(senders, "TIMEOUT_S", 600)
    hung, well = new_receiver(), new_receiver()
    hung.answering.clear()
    fleet.set_notifier("a hung one", hung.url)
    fleet.set_notifier("well", well.url)
    with working(url, failer, idler):
        fleet.start(failer)
        eventually(lambda: hung.requests and well.requests)
        reaches(fleet, fleet.start(idler).id, "done")
        hung.answering.set()


def test_an_attempt_that_never_ends_is_given_up_and_made_again(fleet, url, receiver, monkeypatch):
    monkeypatch.setattr(outbox, "GATHER_S", 0)
    monkeypatch.setattr(senders, "TIMEOUT_S", 600)  # As with an answer that trickles, no single read times out.
    monkeypatch.setattr(senders, "GIVE_UP_S", 0.05)
    receiver.answering.clear()
    fleet.set_notifier("hook", receiver.url)
    with working(url, failer):
        fleet.start(failer)
        eventually(lambda: len(receiver.requests) > 1)
        assert "did not finish answering" in notifier(fleet).error


def test_a_worker_without_the_extra_says_so_and_leaves_the_page_to_others(fleet, url, receiver, monkeypatch, caplog):
    fleet.set_notifier("hook", receiver.url)
    fleet.start(failer)
    with monkeypatch.context() as patch:
        patch.setattr(senders, "find_spec", lambda name: None)
        work(url, failer)
    assert ("pip install 'becalm[notify]'" in caplog.text, notifier(fleet).unsent) == (True, 1)
    work(url, failer)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_the_commands_never_show_or_record_a_credential(cli, fleet, receiver):
    cli.write("@becalm.agent\nasync def failer(): raise ValueError")
    receiver.replies += [(401, {})] * 100
    target = f"http://me:hunter2@{receiver.address}/hunter2?key=hunter2"
    said = [cli("notify", "set", "hook", "-", input=target + "\n")]
    assert "whsec_" in said[0].stdout
    said += [cli("run", "agents.py:failer", status=1), cli("notify", "test", status=1), cli("status")]
    assert "1 page to hook failed to be delivered. The receiver answered HTTP 401." in said[-1].stdout
    said += [cli("notify", "ls", "--json"), cli("notify", "rm", "hook")]
    with fleet._store.read() as tx:
        recorded = repr(events.after(tx, 0, 100))
    later = recorded + "".join(done.stdout + done.stderr for done in said[1:])
    assert "hunter2" not in said[0].stdout + later
    assert "whsec_" not in later
    assert (receiver.requests[0].path, fleet.notifiers()) == ("/hunter2?key=hunter2", [])


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_bad_input_is_refused_without_being_echoed(fleet, receiver, caplog):
    for name, target, options, says in [
        ("n", "nosuch://me:hunter2@127.0.0.1", {}, "not a URL to notify"),
        ("n", "hunter2", {}, "not a URL to notify"),
        ("n", "http://127.0.0.1:hunter2/", {}, "not a URL to notify"),
        ("n", "http://127.0.0.1/hunter2\nx: y", {}, "not a URL to notify"),
        ("slack://hunter2", "n", {}, "name comes first"),
        ("n", receiver.url, {"secret": "hunter2"}, "base64"),
        ("n", receiver.url, {"on": "trip"}, "not an event"),
        ("n", receiver.url, {"console": "http://me:hunter2@127.0.0.1"}, "--console"),
    ]:
        with pytest.raises(BadInput, match=says) as refusal:
            fleet.set_notifier(name, target, **options)
        assert "hunter2" not in str(refusal.value) + caplog.text
    assert fleet.set_notifier("n", receiver.url, dry_run=True).secret is None
    assert fleet.notifiers() == []
