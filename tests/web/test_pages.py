"""The console's pages, as HTML."""

import asyncio
import html
import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated
from urllib.parse import quote, urljoin

import pytest
from pydantic import AfterValidator
from support import embedded
from support import review_agents as agents
from support.embedded import advance_clock
from support.marks import sqlite_only
from support.processes import eventually
from support.review_agents import HOSTILE
from support.web import form_of, serving

import becalm
from becalm.errors import Conflict
from becalm.store.keyring import VARIABLE, new_key
from becalm.web.console.rendering import PER_PAGE
from becalm.web.console.values import as_html

PAGES = ["/", "/runs", "/reviews", "/doubts", "/holds", "/pause", "/budgets", "/schedules", "/workers", "/history"]
PAGES += ["/limits", "/pause?agent="]


def crawl(client):
    """Every page that links lead to."""
    pages, waiting = {}, list(PAGES)
    while waiting:
        if (address := waiting.pop()) not in pages:
            reply = pages[address] = client.get(address)
            assert reply.status_code == 200, (address, reply.text)
            if "text/html" in reply.headers["content-type"]:
                waiting += [html.unescape(found) for found in re.findall(r'(?:href|src)="([^"#]+)', reply.text)]
                assert all(each.startswith("/") for each in waiting), "The console loads nothing from elsewhere."
    return {address: reply.text for address, reply in pages.items() if "text/html" in reply.headers["content-type"]}


def test_every_page_of_an_empty_fleet_opens(site):
    assert "Nothing waits for a review" in crawl(site.client("viewer"))["/reviews"]


def test_what_agents_and_people_wrote_stays_text_on_every_page(site, fleet, busy, work):
    printable = HOSTILE.replace("\x1b", "")
    for id in (printable, "..", "a/b?c#d"):
        fleet.start(agents.payer, HOSTILE + "\ud800", 1, HOSTILE, id=id)
    fleet.start(printable, id="unknown")
    work()
    fleet.reject(fleet.reviews("..")[0].id, reason=HOSTILE)
    work()
    fleet.pause(printable, reason=HOSTILE, id=printable)
    fleet.set_budget(printable, agent=printable, calls=1)
    pages = crawl(site.client(actor=printable))
    assert {"/runs/?id=..", "/runs/a%2Fb%3Fc%23d"} <= pages.keys()
    for address, text in pages.items():
        assert "<script>" not in text and "<img src=x" not in text, address
        # A filter's field must keep its exact value.
        assert not re.search("[\u202e\u200b\x1b]", re.sub(r'value="[^"]*"', "", text)), address
    review = pages[f"/reviews/{fleet.reviews(printable)[0].id}"]
    assert '<mark class="unseen">U+202E</mark>' in review and "{{7*7}}" in review


def test_a_viewer_is_offered_no_action(site, busy):
    pages = crawl(site.client("viewer"))
    assert {found for text in pages.values() for found in re.findall(r'method="post" action="([^"]*)', text)} == {
        "/sign-out"
    }


def test_filters_come_from_the_address_and_a_bad_one_is_explained(site, busy):
    client = site.client("viewer")
    assert re.findall(r'class="id" href="/runs/(\w+)"', client.get("/runs?status=in_doubt&labels=team").text) == [
        "doubter"
    ]
    reply = client.get("/runs?since=5")
    assert reply.status_code == 400 and "has no unit" in reply.text


def test_an_edit_leaves_untouched_fields_exactly_as_they_were(site, fleet, work, world):
    fleet.start(agents.payer, "ada", 500, "\nline\r\nline\u200b")
    work()
    page, client = f"/reviews/{fleet.reviews()[0].id}", site.client()
    form = form_of(client.get(page), "edit")
    reply = client.post(page, data=form | {"argument:cents": "1,5"})
    assert reply.status_code == 400 and 'value="1,5"' in reply.text
    client.post(page, data=form | {"argument:cents": "15"})
    work()
    client.post(page, data=form_of(client.get(page), "approve"))
    work()
    assert world.lines("paid") == ["ada 15 '\\nline\\r\\nline\\u200b'"]


def test_a_form_without_its_version_approves_nothing(site, fleet, busy):
    assert site.client().post(f"/reviews/{busy['payer']}", data={"form": "approve", "once": "1"}).status_code == 409
    assert fleet.review(busy["payer"]).status == "open"


def test_a_form_that_reaches_two_servers_at_once_acts_once_and_only_as_first_sent(site, fleet, url):
    with serving(becalm.Fleet(url)) as other, ThreadPoolExecutor() as pool:
        clients = [each.client() for each in (site, other) * 2]
        form = form_of(clients[0].get("/pause?agent="), "pause") | {"reason": "Deploy."}
        replies = list(pool.map(lambda client: client.post("/pause?agent=", data=form), clients))
    (hold,) = fleet.holds()
    assert [reply.headers["location"] for reply in replies] == [f"/holds/{hold.id}"] * 4
    reply = clients[0].post("/pause?agent=", data=form | {"reason": "Another."})
    assert reply.status_code == 409 and "already been sent" in reply.text and len(fleet.holds()) == 1


def test_a_form_that_was_cut_off_is_not_dealt_with_again(fleet):
    assert fleet._begin_form("form", "said") is None
    advance_clock(fleet, 60)
    with pytest.raises(Conflict, match="cut off"):
        fleet._begin_form("form", "said")


def test_an_old_page_cannot_resolve_a_later_doubt_about_the_same_call(site, busy, work, world):
    client = site.client()
    first, second = (form_of(client.get("/runs/doubter"), "did-not") | {"then": "confirm"} for _ in range(2))
    assert client.post("/runs/doubter", data=first).status_code == 303
    work()
    assert client.post("/runs/doubter", data=second).status_code == 409
    work()
    assert world.lines("mailed") == ["unsure"] * 2


def test_an_old_page_cannot_lift_a_later_hold_with_the_same_id(site, fleet, busy):
    client = site.client()
    form = form_of(client.get("/holds/deploy"), "resume")
    fleet.resume("deploy")
    fleet.pause(all=True, reason="Again.", id="deploy")
    assert client.post("/holds/deploy", data=form).status_code == 409 and fleet.holds()[0].active


def test_a_run_is_retried_and_a_limit_changed_from_their_pages(site, fleet, busy, work):
    client = site.client()
    fleet.reject(busy["payer"], reason="No.")
    work()
    form = form_of(client.get("/runs/payer"), "retry")
    assert "try an effect again" in client.post("/runs/payer", data=form).text
    client.post("/runs/payer", data=form | {"then": "confirm"})
    work()
    assert len(fleet.reviews("payer")) == 1
    client.post("/limits", data=form_of(client.get("/limits"), "limit-pace") | {"at_once": "20", "then": "confirm"})
    assert [(limit.rate, limit.at_once) for limit in fleet.limits()] == [("50/s", 20)]


@sqlite_only
@pytest.mark.parametrize(("form", "thoughts"), [("accept", ["1"]), ("rewind", ["1", "2"])])
def test_a_refused_run_is_settled_from_its_page(site, fleet, url, world, form, thoughts):
    def release(turn):
        @becalm.agent(name="changing")
        async def changing():
            await agents.think(turn)
            await becalm.receive("go")

        embedded.work(url, changing)

    world.open("turn-1"), world.open("turn-2"), fleet.start("changing", id="r")
    release(1)
    fleet.send("r", "go", None)
    release(2)
    client = site.client()
    client.post("/runs/r", data=form_of(client.get("/runs/r"), form) | {"name": "think", "then": "confirm"})
    release(2)
    assert (fleet.show("r").status, world.lines("thought")) == ("done", thoughts)


def test_the_exact_value_is_whole_where_the_page_is_cut(site, fleet, work):
    fleet.start(agents.payer, "ada", 1, "x" * 1_100_000 + "the end", id="run")
    work()
    (review,), client = fleet.reviews(), site.client()
    assert "The rest is too long" in client.get(f"/reviews/{review.id}").text
    for address in (f"/reviews/{review.id}/exact", "/exact?run=run&call=1"):
        assert json.loads(client.get(address).text)["args"]["memo"].endswith("the end")


def test_a_transcript_reads_as_a_conversation_and_hides_no_field():
    shown = as_html([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": None, "extra": "seen"}])
    assert re.findall(r'class="from-(\w+)"', shown) == ["user", "assistant"] and "seen" in shown


@pytest.mark.parametrize(
    "value",
    ["x" * 10**6, list(range(10**5)), dict.fromkeys(map(str, range(10**5))), [{"role": "user", "content": ""}] * 10**5],
    ids=["text", "list", "object", "transcript"],
)
def test_a_large_value_is_cut_and_says_so(value):
    shown = as_html(value, 3000)
    assert len(shown) < 30_000 and "The rest is too long" in shown


@sqlite_only
@pytest.mark.parametrize("id", ["./b", "a/../b", "b/."])
def test_a_form_is_sent_to_its_own_run_though_browsers_resolve_the_dots_in_an_address(site, fleet, id):
    fleet.start("payer", id="b"), fleet.start("payer", id=id)
    client = site.client()
    page = client.get("/runs/" + quote(id, safe=""))
    (action,) = re.findall(r'<form id="cancel"[^>]*action="([^"]*)"', page.text)
    client.post(urljoin(site.url, action), data=form_of(page, "cancel"))
    assert [run.id for run in fleet.ls(status="queued")] == ["b"]


@becalm.step
async def count(number):
    return number


@sqlite_only
def test_a_retry_asks_before_an_effect_that_is_earlier_than_the_calls_on_the_page(site, fleet, url, world):
    @becalm.agent
    async def tidy():
        try:
            await agents.pay("ada", 1)
        finally:
            await asyncio.gather(*map(count, range(PER_PAGE)))

    fleet.start(tidy, id="r")
    embedded.work(url, tidy)
    fleet.reject(fleet.reviews()[0].id, reason="No.")
    embedded.work(url, tidy)
    client = site.client()
    assert "1. pay" in client.post("/runs/r", data=form_of(client.get("/runs/r"), "retry")).text
    assert fleet.show("r").status == "failed"


@sqlite_only
def test_a_call_that_is_earlier_than_those_on_the_page_can_be_let_stand(site, fleet, url, world):
    def release(text):
        @becalm.agent(name="changing")
        async def changing():
            await agents.mail(text)
            await asyncio.gather(*map(count, range(PER_PAGE)))
            await becalm.receive("go")

        embedded.work(url, changing)

    fleet.start("changing", id="r")
    release("one")
    fleet.send("r", "go", None)
    release("two")
    client = site.client()
    client.post("/runs/r", data=form_of(client.get("/runs/r"), "accept") | {"name": "mail", "then": "confirm"})
    release("two")
    assert (fleet.show("r").status, world.lines("mailed")) == ("done", ["one"])


@sqlite_only
def test_a_validators_own_words_reach_the_reviewer_whole(site, fleet, url, world):
    def checked(body):
        if body != "{}":
            raise ValueError("It must be JSON. Leave out --force.")
        return body

    @becalm.effect(review=becalm.Review(summary=lambda body: body, editable=["body"]))
    async def post(body: Annotated[str, AfterValidator(checked)]): ...

    @becalm.agent
    async def poster():
        await post("{}")

    fleet.start(poster)
    embedded.work(url, poster)
    review = fleet.edit(fleet.reviews()[0].id, {"body": "{"})
    embedded.work(url, poster)
    assert "It must be JSON. Leave out --force." in site.client().get(f"/reviews/{review.id}").text


@sqlite_only
def test_a_pause_shows_all_of_a_long_scope(site):
    labels = f"team in ({','.join(f'team-{n}' for n in range(30))}),env!=prod"
    assert "env!=prod" in re.findall("<h1>.*</h1>", site.client().get("/pause", params={"labels": labels}).text)[0]


@sqlite_only
def test_a_server_without_the_encryption_key_can_declare_a_worker_dead(site, fleet, cli, world):
    cli.env[VARIABLE] = new_key()
    process = cli.worker("--lease", "1s", file="support.console_agents")
    eventually(fleet.workers)
    cli("start", "shipper")
    world.arrival("dock")
    process.kill(), process.wait(), advance_clock(fleet, 60)
    client = site.client()
    form = form_of(client.get("/workers"), "forget")
    assert "could happen twice" in client.post("/workers", data=form).text
    assert client.post("/workers", data=form | {"then": "confirm"}).status_code == 303 and fleet.workers() == []


@sqlite_only
def test_an_argument_with_very_many_parts_gets_no_fields_and_the_others_can_be_edited(site, fleet, url):
    @becalm.effect(review=becalm.Review(editable=["rows", "table"]))
    async def load(rows: list[dict[str, int]], table: str): ...

    @becalm.agent
    async def loader():
        await load([{"n": n} for n in range(400)], "orders")

    fleet.start(loader)
    embedded.work(url, loader)
    address, client = f"/reviews/{fleet.reviews()[0].id}", site.client()
    page = client.get(address)
    assert page.text.count("<textarea") == 2 and "too many parts" in page.text
    client.post(address, data=form_of(page, "edit") | {"argument:table": "drafts"})
    assert fleet.reviews()[0].edited == {"table": "orders"}
