"""Live output over HTTP: as becalm's own events, and in AG-UI from an application's route."""

import asyncio
import json
import re
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from ag_ui.core import Event
from fastapi import FastAPI, Request
from pydantic import TypeAdapter
from support.embedded import advance_clock, work, working
from support.marks import sqlite_only
from support.processes import PATIENCE_S, eventually
from support.proxy import Proxy
from support.talkers import chat
from support.web import hosting, serving

import becalm
from becalm.fleet.runs import following
from becalm.web import sse
from becalm.web.api import stream
from becalm.web.console import runs as console_runs

AG_UI_EVENT = TypeAdapter(Event)


class Events:
    """Reads a response as a browser's EventSource does."""

    def __init__(self, reply):
        assert reply.raise_for_status().headers["content-type"].startswith("text/event-stream")
        self.lines, self.last_id, self.heard = reply.iter_lines(), None, []

    def until(self, **fields):
        """Read up to the event that has these fields, or with none to the end."""
        for line in self.lines:
            name, _, value = line.partition(": ")
            if name == "id":
                self.last_id = value
            elif name == "data":
                self.heard.append(json.loads(value))
                if fields and fields.items() <= self.heard[-1].items():
                    return self
        assert not fields, f"It ended with no {fields}: {self.heard}"
        return self


@contextmanager
def events(client, path="/api/v1/stream?run=r", last_id=None, body=None):
    headers = {"last-event-id": last_id} if last_id else {}
    with client.stream("POST" if body else "GET", path, headers=headers, json=body) as reply:
        yield Events(reply)


def test_a_client_goes_on_from_its_last_event_and_is_told_when_to_give_up(site, fleet, url, world):
    client = site.client("viewer")
    fleet.start_or_send(chat, "r", "message", "one\n\ndata: \ud800 two")
    with working(url, chat):
        with events(client) as first:
            first.until(value="one\n\ndata: ")
        with events(client, "/api/v1/stream?run=r&after=0", first.last_id) as second:
            assert [each["value"] for each in second.until(value="two").heard] == ["running", "\ud800 ", "two"]
            world.open("first")
            second.until(kind="retract")
            world.open("second")
            second.until(kind="end")
            fleet.send("r", "message", "bye")
            assert second.until().heard[-1]["value"] == "done"

    with events(client, last_id=second.heard[-1]["id"]) as dropped_before_the_end:
        assert [each["value"] for each in dropped_before_the_end.until().heard] == ["done"]
    for run, last_id, status in [("r", second.last_id, 204), ("r", "nonsense", 400), ("other", "", 404)]:
        assert client.get(f"/api/v1/stream?run={run}", headers={"last-event-id": last_id}).status_code == status


@sqlite_only
def test_a_quiet_stream_is_kept_alive_until_its_token_is_revoked_or_the_server_stops(fleet, monkeypatch):
    monkeypatch.setattr(sse, "KEEP_ALIVE_S", 0.01)
    monkeypatch.setattr(stream, "WAKE_S", 0.02)
    monkeypatch.setattr(stream, "IDLE_TRUST_S", 0.02)
    fleet.start(chat, id="r")
    with ExitStack() as outlasting:
        with serving(fleet) as site:
            with events(site.client("viewer")) as revoked:
                assert next(line for line in revoked.lines if line.startswith(":"))
                fleet.revoke_token(fleet.tokens()[0].id)
                revoked.until()
            headers = {"authorization": f"Bearer {site.token()}"}
            client = outlasting.enter_context(httpx.Client(base_url=site.url, headers=headers, trust_env=False))
            cut_off = outlasting.enter_context(events(client)).until(value="queued")
        cut_off.until()  # A connection that was merely dropped would raise.


@sqlite_only
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_more_followers_than_threads_share_their_reads(site, fleet, monkeypatch):
    count, pages, read_page = 60, [], following._page
    monkeypatch.setattr(following, "_page", lambda *args: pages.append(args) or read_page(*args))
    fleet.start(chat, id="r")
    headers = {"authorization": f"Bearer {site.token()}"}

    async def follow():
        async with client.stream("GET", "/api/v1/stream?run=r") as reply:
            return [json.loads(line[5:])["value"] async for line in reply.aiter_lines() if line.startswith("data")]

    async with httpx.AsyncClient(base_url=site.url, headers=headers, timeout=PATIENCE_S, trust_env=False) as client:
        followers = asyncio.gather(*(follow() for _ in range(count)))
        await asyncio.to_thread(eventually, lambda: sum(len(it._waiting) for it in fleet._pollers.values()) == count)
        await client.post("/api/v1/cancel", json={"ids": ["r"]})
        assert await followers == [["queued", "cancelled"]] * count
    assert len(pages) < count * 1.5  # One each as it connects, and not another each for the change.


@sqlite_only
def test_a_long_output_arrives_whole_for_one_who_comes_late_and_one_who_falls_behind(
    app, site, fleet, url, monkeypatch
):
    monkeypatch.setattr(following, "PAGE", 3)
    monkeypatch.setattr(console_runs, "CHUNKS_SHOWN", 4)

    @becalm.agent
    async def counter():
        becalm.emit(0)
        await becalm.receive("go")
        for number in range(1, 11):
            becalm.emit(number)

    fleet.start(counter, id="r")
    work(url, counter)
    behind = fleet.stream("r")
    assert [next(behind).value, next(behind).value] == [0, "waiting"]
    fleet.send("r", "go", None)
    work(url, counter)

    assert [chunk.value for chunk in behind] == [*range(1, 11), "done"]
    with events(app, "/chat") as late:
        assert shown(late.until()) == [{"value": number} for number in range(11)]
    client = site.client("viewer")
    after = re.search(r'data-after="(\d+)"', client.get("/runs/r").text)[1]
    with events(client, f"/api/v1/stream?run=r&after={after}") as latest:
        assert [each["value"] for each in latest.until().heard] == [7, 8, 9, 10, "done"]


@pytest.fixture
def app(fleet):
    """A client of an application that serves AG-UI from a route of its own."""
    app = FastAPI()

    @app.api_route("/chat", methods=["GET", "POST"])
    async def route(request: Request, values: bool = True):
        if request.method == "POST" and (messages := (await request.json())["messages"]):
            await fleet.start_or_send.aio(chat, "r", "message", messages[-1]["content"], id=messages[-1]["id"])
        return await becalm.ag_ui_response(fleet, "r", request, only=lambda chunk: values or chunk.kind == "text")

    with hosting(app) as url, httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False, verify=False) as client:
        yield client


def shown(*connections, held=()):
    """What a front end has after these events, which must fit AG-UI's own models and its rules of order."""
    messages = {each["id"]: each["content"] for each in held}
    for connection in connections:
        running, open = False, set()
        for event in connection.heard:
            assert not AG_UI_EVENT.validate_python(event).model_extra
            kind, id = event["type"], event.get("messageId")
            assert running != (kind == "RUN_STARTED")
            running = kind not in ("RUN_FINISHED", "RUN_ERROR")
            assert running or not open
            if kind == "MESSAGES_SNAPSHOT":
                messages = {each["id"]: each["content"] for each in event["messages"]}
            elif kind == "ACTIVITY_SNAPSHOT":
                messages[id] = event["content"]
            elif kind == "TEXT_MESSAGE_START":
                assert id not in open
                open.add(id)
                messages.setdefault(id, "")
            elif kind == "TEXT_MESSAGE_CONTENT":
                assert id in open
                messages[id] += event["delta"]
            elif kind == "TEXT_MESSAGE_END":
                open.remove(id)
    return list(messages.values())


def turn(text):
    message = {"id": f"asked-{len(text)}", "role": "user", "content": text}
    return {"threadId": "thread", "runId": text, "messages": [message]}


@sqlite_only
def test_a_page_follows_a_conversation_through_a_drop_a_retraction_a_pause_and_a_review(app, fleet, url, world):
    with working(url, chat):
        with events(app, "/chat") as first:
            first.until(type="RUN_FINISHED")
            fleet.start_or_send(chat, "r", "message", "one two")
            first.until(delta="one ")
        world.arrival("first")
        eventually(lambda: fleet.output("r").chunks[-1].value == "two")
        with events(app, "/chat") as second:
            assert shown(first, second.until(value="running")) == ["one two"] * 2
            world.open("first")
            assert shown(first, second.until(type="MESSAGES_SNAPSHOT")) == ["one two"]
            world.open("second")
            second.until(type="RUN_FINISHED")
            fleet.pause("r", reason="Test.", id="hold")
            fleet.send("r", "message", "refund")
            second.until(name="becalm.status", value="paused")
            fleet.resume("hold")
            second.until(value="waiting")  # For a timer, which does not end the turn.
            advance_clock(fleet, 3600)
            second.until(value="review")
            assert [each["type"] for each in second.heard].count("RUN_FINISHED") == 1
            fleet.approve(fleet.reviews()[0].id)
            second.until(type="RUN_FINISHED")
            fleet.cancel("r")
            assert second.until().heard[-1]["outcome"] == {"type": "cancelled"}

    expected = ["one two", "one two", "refund", {"value": {"refunded": 2**53 + 1}}]
    with events(app, "/chat") as reloaded, events(app, "/chat?values=false") as picked:
        assert shown(first, second) == shown(reloaded.until()) == expected and shown(picked.until()) == ["one two"]
    assert app.get("/chat", headers={"last-event-id": second.last_id}).status_code == 204


@sqlite_only
def test_a_post_is_answered_until_its_turn_ends_and_may_be_sent_again(app, fleet, url, world):
    world.open("first")
    world.open("second")
    body = turn("one two")
    with working(url, chat):
        for path in ("/chat", "/chat", "/chat?values=false"):  # In the last, the agent does not repeat the question.
            with events(app, path, body=body) as answer:
                assert shown(answer.until(), held=body["messages"]) == ["one two"] * 2
            assert answer.heard[-1] == answer.heard[-1] | {"type": "RUN_FINISHED", "runId": "one two"}
        with events(app, "/chat", body=turn("fail")) as failed:
            assert shown(failed.until()) == ["one two", "one two", "fail"]
    assert failed.heard[-1]["type"] == "RUN_ERROR" and "hunter2" not in str(failed.heard)
    assert app.post("/chat", json={"messages": [], "runId": 7}).status_code == 400


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_stream_outlasts_an_outage_of_the_store(fleet, url):
    fleet.start(chat, id="r")
    with Proxy(url) as proxy, serving(becalm.Fleet(proxy.url)) as site, events(site.client("viewer")) as heard:
        heard.until(value="queued")
        looks, look = [], site.fleet._pollers[None].look
        site.fleet._pollers[None].look = lambda positions: looks.append(proxy.down) or look(positions)
        proxy.go_down()
        eventually(lambda: looks.count(True) > 1)
        fleet.cancel("r")
        proxy.come_back()
        assert [each["value"] for each in heard.until().heard] == ["queued", "cancelled"]
