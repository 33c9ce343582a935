"""The chat example in a real browser, with real worker processes."""

import os
import runpy
import signal

import pytest
from playwright.sync_api import expect
from support.browsers import chromium
from support.faults import kill
from support.forks import ForkServer
from support.llm.forks import QUIET
from support.processes import PATIENCE_S, TESTS, eventually
from support.proxy import Proxy
from support.web import hosting
from support.world import did

EXAMPLE = TESTS.parent / "examples" / "chat"
HELLO = "<b>Hello</b> <img src=x onerror=alert(1)>"
ASKING, REFUNDED = "I will ask a colleague to approve that.", "Order 17, a desk lamp for $39, is refunded."
STOPPED = "You stopped this answer."


@pytest.fixture
def start_worker(url, world, tmp_path, monkeypatch):
    monkeypatch.setenv("BECALM_URL", url)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    forks = ForkServer("support.chat_worker", str(EXAMPLE), env=os.environ | QUIET | {"PYTHONPATH": str(TESTS)})
    started = []
    with (tmp_path / "workers.log").open("w") as log:

        def start():
            job = ["worker", str(EXAMPLE / "agent.py")]
            started.append(forks.start(job, cwd=tmp_path, env=os.environ, stdout=log, stderr=log))
            return started[-1]

        yield start
    for worker in started:
        kill(worker)
    print((tmp_path / "workers.log").read_text())


@pytest.fixture
def network(start_worker):
    with hosting(runpy.run_path(str(EXAMPLE / "app.py"))["app"]) as url, Proxy(url) as proxy:
        yield proxy


@pytest.fixture
def page(network):
    faults = []
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.set_default_timeout(PATIENCE_S * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(network.url)
        yield page
    assert faults == []


def test_a_conversation_comes_through_deploys_a_drop_a_review_and_stops(
    page, network, start_worker, fleet, world, tmp_path
):
    whole = runpy.run_path(str(EXAMPLE / "stand_in.py"))["HELP"]
    said, status, conversation = page.locator("li"), page.get_by_role("status"), []

    def ask(text):
        page.get_by_label("Your message").fill(text)
        page.keyboard.press("Enter")
        conversation.append(text)

    def allow(words):
        did("allowed", len(world.lines("written")) + words)

    def first(words):
        return " ".join(whole.split()[:words])

    def turn_ends(*answers):
        conversation.extend(answers)
        expect(said).to_have_text(conversation)
        expect(page.get_by_role("button", name="Stop")).to_be_hidden()

    expect(page.get_by_text("A stand-in is answering")).to_be_visible()
    allow(4)
    killed = start_worker()
    ask(HELLO)
    expect(said).to_have_text([HELLO, first(4)])

    # A crash in mid-answer: the next worker asks the model again, and the page takes the first words back.
    drained = start_worker()
    kill(killed)
    expect(said).to_have_text([HELLO])
    allow(6)
    expect(said).to_have_text([HELLO, first(6)])

    network.go_down()
    expect(status).to_have_text("Reconnecting…")
    allow(3)
    eventually(lambda: len(world.lines("written")) == 13)
    network.come_back()
    expect(said).to_have_text([HELLO, first(9)])

    # A deploy in mid-answer: the old worker finishes it.
    start_worker()
    drained.send_signal(signal.SIGTERM)
    eventually(lambda: "draining" in [worker.state for worker in fleet.workers()])
    allow(1000)
    assert drained.wait(PATIENCE_S) == 0
    turn_ends(whole)
    assert world.lines("asked") == [whole] * 2

    fleet.pause(all=True, reason="Maintenance.", id="hold")
    ask("Please refund order 17")
    expect(status).to_contain_text("Paused")
    page.reload()
    expect(said).to_have_text(conversation)
    fleet.resume("hold")
    expect(status).to_contain_text("In review")
    assert not (tmp_path / "refunds.txt").exists()
    fleet.approve(fleet.reviews()[0].id)
    turn_ends(ASKING, REFUNDED)

    ask("And refund order 18")
    expect(status).to_contain_text("In review")
    page.get_by_role("button", name="Stop").click()
    turn_ends(ASKING, STOPPED)
    allow(2)
    ask("Tell me more")
    expect(said.last).to_have_text(first(2))
    page.get_by_role("button", name="Stop").click()
    turn_ends(first(2), STOPPED)

    allow(1000)
    ask("What did I say first?")
    turn_ends(f"The first thing that you wrote was: {HELLO}")
    page.reload()
    expect(said).to_have_text(conversation)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (tmp_path / "refunds.txt").read_text() == "17\n" and fleet.reviews() == []
