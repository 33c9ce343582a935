"""What is announced, what a page says, and how many pages a cause makes."""

from contextlib import suppress

import pytest
from standardwebhooks import Webhook
from support.embedded import advance_clock, work

import becalm
from becalm.notify import outbox
from becalm.store import scopes
from becalm.store.notifications import pages
from becalm.store.restores import restores
from becalm.store.runs import claims
from becalm.store.workers import workers

PRIVATE = "4242-private"


@becalm.step(uses="maps")
async def fetch(card: str) -> None:
    becalm.spend(usd="0.01")
    raise ConnectionError(f"no luck with {card}")


@becalm.agent
async def looper(card: str) -> None:
    becalm.state()["card"] = card
    while True:
        with suppress(ConnectionError):
            await fetch(card)


@becalm.agent
async def failer(card: str) -> None:
    await fetch(card)


@becalm.effect
async def charge(card: str) -> None:
    raise TimeoutError(card)


@becalm.agent
async def doubter(card: str) -> None:
    await charge(card)


@becalm.effect(review=becalm.Review(summary=lambda card: f"Refund {card}"))
async def refund(card: str) -> None: ...


@becalm.agent
async def refunder(card: str) -> None:
    await refund(card)


@becalm.agent
async def asker(card: str) -> str:
    return await becalm.ask(f"Is {card} yours?", str)


@pytest.fixture
def hook(fleet, receiver, monkeypatch):
    """Pages gather until the worker exits, however slow the machine is."""
    monkeypatch.setattr(outbox, "GATHER_S", 300)
    monkeypatch.setattr(outbox, "MAX_GATHER_S", 300)
    secret = fleet.set_notifier("hook", receiver.url, console="https://becalm.example.com/ops/").secret
    yield receiver
    for request in receiver.requests:
        assert Webhook(secret).verify(request.body, request.headers) == request.json
        assert PRIVATE not in request.body.decode()


def stop(fleet, url, agent, *ids):
    for id in ids:
        fleet.start(agent, PRIVATE, id=id)
    work(url, agent, max_failures=5)


def test_a_budget_warns_and_then_pages_with_a_command_that_works(fleet, url, hook):
    fleet.set_budget("night shift", agent="looper", usd="0.04")
    stop(fleet, url, looper, "a")
    pages = {page["type"]: page for page in hook.pages}
    assert pages.keys() == {"becalm.budget_warning", "becalm.budget"}
    page, (hold,) = pages["becalm.budget"], fleet.holds()
    assert page["title"] == "becalm: the runs in --agent looper paused by budget night shift"
    assert "it has spent $0.04 of $0.04" in page["why"]
    assert (page["holds"], page["commands"][-1]) == ([hold.id], f"becalm resume {hold.id} --grant USD")


@pytest.mark.parametrize(
    ("agent", "topic", "why", "command"),
    [
        (looper, "tripwire", "fetch failed 5 times in a row", "becalm replay 'run 1' FILE"),
        (failer, "failed", "failer raised ConnectionError.", "becalm retry 'run 1'"),
        (doubter, "in_doubt", "doubter stopped at charge", "becalm resolve 'run 1' --not-happened"),
        (refunder, "review", "refunder needs approval to call refund.", "becalm reviews"),
        (asker, "review", "asker has a question.", "becalm reviews"),
    ],
    ids=["tripwire", "failed", "in_doubt", "review", "question"],
)
def test_a_page_says_what_stopped_why_and_what_to_type(fleet, url, hook, agent, topic, why, command):
    stop(fleet, url, agent, "run 1")
    work(url, agent)
    (page,) = hook.pages
    assert (page["type"], page["runs"]) == (f"becalm.{topic}", ["run 1"])
    assert "run 1" in page["title"]
    assert why in page["why"]
    assert command in page["commands"]
    assert page["links"] == [f"https://becalm.example.com/ops/reviews/{each.id}" for each in fleet.reviews()]


def test_a_page_does_not_offer_a_retry_that_would_get_the_same_bad_answer(fleet, url, hook):
    @becalm.step
    async def guess():
        return "no number"

    @becalm.agent
    async def counter(card: str):
        return int(await guess())

    stop(fleet, url, counter, "r")
    (page,) = hook.pages
    assert (page["commands"], fleet.show("r").next) == (["becalm show r"], ["becalm rewind r --to 0"])


def test_a_refusal_is_paged_without_the_arguments_that_differ(fleet, url, hook):
    def version(suffix):
        async def changing(card: str) -> None:
            with suppress(ConnectionError):
                await fetch(card + suffix)
            await becalm.receive("go")

        return becalm.agent(changing)

    stop(fleet, url, version(""), "a")
    fleet.send("a", "go", None)
    work(url, version("!"))
    assert PRIVATE in fleet.show("a").because
    assert [page["type"] for page in hook.pages] == ["becalm.refused"]


def test_a_breaker_is_paged_and_an_operators_own_pause_is_not(fleet, url, hook):
    fleet.set_notifier("hook", hook.url, on="breaker,budget")
    fleet.set_breaker("maps", runs=2)
    fleet.pause("other", reason="mine")
    stop(fleet, url, failer, "a", "b")
    assert [page["title"] for page in hook.pages] == ["becalm: calls to maps paused by a breaker"]


def test_a_worker_that_stays_silent_with_a_run_is_paged(fleet, url, hook):
    fleet.start("elsewhere", id="r")
    with fleet._store.write() as tx:
        workers.register(tx, workers.WorkerRow(["elsewhere"], "", 1, 0.1, 0.1, id="lost", machine="elsewhere"), 1)
        claims.claim(tx, "lost", scopes.TRUE, 1)
        tx.run("UPDATE workers SET seen_at = seen_at - 1")
        workers.sweep(tx, watched_s=1)
        workers.sweep(tx, watched_s=1)
    work(url, failer)
    (page,) = hook.pages
    assert (page["type"], page["commands"][-1]) == ("becalm.silent_worker", "becalm workers forget lost")


def test_the_hold_for_lost_commits_is_paged(fleet, url, hook):
    with fleet._store.write() as tx:
        restores.hold(tx, "a test says so")
    work(url, failer)
    (page,) = hook.pages
    assert page["title"] == "becalm: all runs paused because the store lost commits"
    assert (page["type"], page["commands"][-1]) == ("becalm.lost_commits", "becalm resume lost-commits")


def test_a_refused_run_is_not_dealt_with_while_other_code_tries_it(fleet):
    fleet.start(failer, "x", id="a")
    with fleet._store.write() as tx:
        pages.add(tx, pages.Page("page", "hook", "refused", "cause", {}, None, tx.now, tx.now))
        pages.add_items(tx, "page", [pages.Item(1, "a", None)])
        tx.run("UPDATE runs SET status = 'running', refused_by = 'old code'")
        assert pages.stands(tx, "page")
        tx.run("UPDATE runs SET refused_by = ''")
        assert not pages.stands(tx, "page")


def test_200_runs_stopped_by_one_cause_make_one_page(fleet, url, hook):
    fleet.set_budget("cap", all=True, calls=1, each_run=True)
    fleet.set_notifier("hook", hook.url, on="budget")
    stop(fleet, url, looper, *(f"r{n}" for n in range(200)))
    (page,) = hook.pages
    assert (page["title"], page["count"]) == ("becalm: 200 runs paused by budget cap", 200)
    assert page["commands"][1:] == ["becalm budget set cap --calls N", "becalm resume budget:cap"]


def test_later_runs_with_a_cause_that_nobody_has_dealt_with_share_a_later_page(fleet, url, hook):
    for id in "abc":
        stop(fleet, url, failer, id)
    assert [page["runs"] for page in hook.pages] == [["a"]]
    advance_clock(fleet, outbox.REPEAT_S)
    work(url, failer)
    assert [page["title"] for page in hook.pages[1:]] == ["becalm: 2 more runs failed"]


def test_once_a_page_is_dealt_with_the_next_trip_is_paged_at_once_and_stale_ones_never(fleet, url, hook):
    stop(fleet, url, looper, "a")
    stop(fleet, url, looper, "b")
    fleet.cancel("a", "b")
    fleet.resume("tripwire:fetch")
    work(url, looper)
    assert fleet.notifiers()[0].unsent == 0
    stop(fleet, url, looper, "c")
    assert [page["runs"] for page in hook.pages] == [["a"], ["c"]]


def test_a_run_that_fails_again_after_a_retry_is_paged_again(fleet, url, hook):
    stop(fleet, url, failer, "a")
    fleet.retry("a")
    work(url, failer)
    assert [page["runs"] for page in hook.pages] == [["a"], ["a"]]


def test_an_open_review_does_not_hold_back_the_next(fleet, url, hook):
    stop(fleet, url, refunder, "a")
    stop(fleet, url, refunder, "b")
    assert [page["runs"] for page in hook.pages] == [["a"], ["b"]]


def test_a_notifier_hears_only_of_its_scope_and_of_nothing_earlier(fleet, url, new_receiver):
    ours, theirs = new_receiver(), new_receiver()
    fleet.start(failer, "x", id="earlier", labels={"team": "a"})
    work(url, failer)
    fleet.set_notifier("ours", ours.url, labels="team=a")
    fleet.set_notifier("theirs", theirs.url, agent="nobody")
    fleet.start(failer, "x", id="ours", labels={"team": "a"})
    fleet.start(failer, "x", id="neither")
    work(url, failer)
    fleet.set_budget("cap", all=True, calls=0)
    stop(fleet, url, failer, "capped")
    assert [(page["type"], page["runs"]) for page in ours.pages] == [("becalm.failed", ["ours"]), ("becalm.budget", [])]
    assert theirs.pages == []
