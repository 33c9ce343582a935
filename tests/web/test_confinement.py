"""A confined token sees and changes only its own runs, on every route."""

import inspect
import re
from dataclasses import asdict

import pytest
from support import embedded, review_agents
from support.files import add_to
from support.marks import sqlite_only
from support.processes import eventually, reaches
from support.web import form_of

import becalm
from becalm.errors import BadInput, Conflict, Forbidden, NotFound
from becalm.fleet import confinement
from becalm.fleet.fleet import EVERY_ACTION
from becalm.fleet.remote import wire
from becalm.fleet.remote.in_the_client import is_served
from becalm.model.actor import Actor
from becalm.model.scope import Scope
from becalm.store import tables
from becalm.web.app import ROUTERS

SHOP, RIVAL = {"team": "shop"}, {"team": "rival"}
ROUTES = [(method, route) for router in ROUTERS for route in router.routes for method in route.methods]
NO_DATA = ("/sign-in", "/sign-out")
SERVED_BELOW = wire.PATH + "{name}"

WIDE = {
    **dict.fromkeys(("name", "path", "topic", "upstream", "worker", "label", "reason", "version", "value"), "x"),
    "agent": "payer",
    "url": "http://127.0.0.1:9/",
    "older_than": "0s",
    "level": 1,
    "to": 0,
    "call": "1",
    "happened": True,
    "placed": 1,
    "edit": {"cents": 1},
    "all": True,
    "usd": "1",
    "rate": "1/s",
    "every": "1h",
}
"""A value for each parameter that names no run, review or hold. A route that requires another fails the test."""


@becalm.step
def rival_step(folder):
    add_to(folder / "rival.txt", "rival")
    becalm.spend(usd="7", tokens=7)


@becalm.agent(labels=RIVAL)
async def rival_agent():
    becalm.emit("rival")
    await becalm.save_artifact("x", "rival")
    await rival_step(await becalm.workspace())
    await review_agents.pay("rival", 1)


@becalm.agent
async def spender():
    await review_agents.think(1)
    await review_agents.think(2)


@pytest.fixture
def secret(fleet):
    return fleet.create_token("shopper", role="operator", labels="team=shop").token


@pytest.fixture
def shop(site, secret):
    return becalm.Fleet(site.url, token=secret)


def bring_in_the_rival(fleet, url):
    """Returns the names that a request could give, which are as long as those of `ABSENT`."""
    fleet.set_budget("rival-cap", labels=RIVAL, usd=100)
    fleet.set_limit("rival-pace", labels=RIVAL, rate="50/s")
    fleet.set_priority("rival-first", labels=RIVAL, level=1)
    fleet.set_breaker("rival-upstream")
    fleet.set_notifier("rival-pager", "http://127.0.0.1:9/rival", "never-started")
    fleet.set_schedule("rival-daily", rival_agent, every="24h")
    fleet.start(rival_agent, id="rival-run")
    fleet.start(review_agents.doubter, id="rival-doubt", labels=RIVAL)
    embedded.work(url, rival_agent, review_agents.doubter)
    fleet.resume(fleet.pause(agent="rival_agent", reason="rival").hold, wait=False)
    fleet.pause("rival-run", id="rival-hold", reason="rival")
    fleet.pause(labels=RIVAL, reason="rival")
    fleet.pause(agent="rival_agent", reason="rival")
    return {"run": "rival-run", "hold": "rival-hold", "review": fleet.reviews("rival-run")[0].id}


def absent(named):
    return {kind: name[:-4] + "zzzz" for kind, name in named.items()}


def request(client, method, route, named):
    """With `named`, every parameter that can name something does. Without, only what is required is given."""
    kind = "review" if "review" in route.path else "hold" if "hold" in route.path else "run"
    values = WIDE | (named or absent({"run": "none", "hold": "none", "review": "none"}))
    values |= {"id": values[kind], "ids": [values["run"]]}
    optional = ("run", "ids", "review") if named else ("all", "usd", "rate", "every")
    wanted = lambda name, field: field.is_required() or name in optional  # noqa: E731
    query = {it.alias: values[it.alias] for it in route.dependant.query_params if wanted(it.alias, it.field_info)}
    fields = [pair for it in route.dependant.body_params for pair in it.field_info.annotation.model_fields.items()]
    body = {name: values[name] for name, field in fields if wanted(name, field)}
    path = re.sub(r"\{(\w+).*?\}", lambda found: values[found[1]], route.path)
    if method == "POST" and not route.path.startswith("/api/"):
        return client.post(path, params=query, data={"form": "cancel", "version": "", "once": "x"})
    return client.request(method, path, params=query, json=body if method == "POST" else None)


def timeless(text):
    text = re.sub(r"\d\d:\d\d:\d\d|\d+(\.\d+)? (ms|s|min)\b|\d+\.\d+(e-\d+)?", "T", text)
    return re.sub(r'(name="once" value=)"[^"]*"', r"\1", text)


def contents(fleet):
    with fleet._store.read() as tx:
        kept = (table for table in tables.all_tables() if table.name not in ("commits", "forms"))
        return {table.name: tables.sum_of(tx, table) for table in kept}


def test_every_route_refuses_what_is_outside_the_scope_and_shows_no_sign_of_it(site, fleet, url, work, secret):
    client = site.client(None)
    client.headers["authorization"] = f"Bearer {secret}"
    routes = [(method, route) for method, route in ROUTES if not route.path.startswith((*NO_DATA, SERVED_BELOW))]
    fleet.start(review_agents.payer, id="own", labels=SHOP)
    work()
    look = lambda: {it.path: request(client, how, it, None) for how, it in routes if how == "GET"}  # noqa: E731
    alone = look()
    named = bring_in_the_rival(fleet, url)
    before = contents(fleet)

    for path, reply in look().items():
        assert reply.status_code in (200, 400, 403, 404) and (reply.status_code != 400 or path == "/pause"), path
        assert timeless(reply.text) == timeless(alone[path].text), path
    assert all("own" in alone[path].text for path in ("/runs", "/api/v1/runs", "/reviews", "/api/v1/reviews"))

    for method, route in routes:
        wide, theirs, nobodys = (request(client, method, route, each) for each in (None, named, absent(named)))
        said = theirs.text
        for name, other in zip(named.values(), absent(named).values(), strict=True):
            said = said.replace(name, other)
        assert timeless(said) == timeless(nobodys.text), route.path
        assert "rival" not in nobodys.text.replace("rival-zzzz", "").replace("rivalzzzz", ""), route.path
        if method == "POST":  # A page that is not about one thing says that it offers no such form.
            refusals = {403, 404} if route.path.startswith("/api/") or "{" in route.path else {409}
            assert {wide.status_code, theirs.status_code} <= refusals, (route.path, wide.text, theirs.text)
    assert contents(fleet) == before


@sqlite_only
def test_the_console_offers_a_team_its_own_forms_and_refuses_the_others_aloud(site, fleet, secret):
    client = site.client(None)
    client.headers["authorization"] = f"Bearer {secret}"
    fleet.set_budget("own", labels=SHOP, calls=1)
    assert "data-version" not in client.get("/budgets").text
    wide, own = (
        client.post(page, data=form_of(client.get(page), "pause") | {"reason": "Test."})
        for page in ("/pause?agent=", "/pause?labels=team%3Dshop")
    )
    assert (wide.status_code, own.status_code) == (403, 303) and "nothing was done" in wide.text
    assert [hold.scope for hold in fleet.holds()] == ["-l team=shop"]


def test_every_call_of_a_client_is_confined_too(shop, fleet, url, world):
    named = bring_in_the_rival(fleet, url)
    number, before = fleet._to_check(Scope(("rival-run",)))[0][0], contents(fleet)
    with fleet._store.read() as tx:
        digest = tx.value("SELECT digest FROM contents")
    assert fleet._object(number, digest) and shop._object(number, digest) is None
    assert shop._checkpoints([number]) == shop._to_check(Scope()) == []
    assert shop._unknown_name(Scope(selector="team=rivl")) is None
    with pytest.raises(NotFound):
        list(shop.stream("rival-run"))
    values = WIDE | named | {"file": "x.csv", "content": b"to\nx\n", "key": None, "witness": None}
    tried = ("_object", "_checkpoints", "_to_check", "_unknown_name", "_news")

    for name, action in EVERY_ACTION.items():
        if not is_served(action) or name in tried:
            continue
        taken = action.signature.parameters
        plain = (it for it in taken.values() if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD))
        required = [it for it in plain if it.default is inspect.Parameter.empty]
        args = [values[it.name] for it in required if it.kind is not it.KEYWORD_ONLY] + [named["run"]] * (
            "ids" in taken
        )
        try:
            said = getattr(shop, name)(
                *args, **{it.name: values[it.name] for it in required if it.kind is it.KEYWORD_ONLY}
            )
        except (Forbidden, NotFound):
            continue
        assert not action.changes and "rival" not in repr(said), name
    assert contents(fleet) == before


def test_an_action_that_has_not_said_how_it_is_confined_is_refused(fleet, monkeypatch):
    assert confinement.LOOKING | confinement.CHANGING.keys() <= EVERY_ACTION.keys()
    shop = fleet._acting_as(Actor("shopper", "token", (), Scope(selector="team=shop")))
    monkeypatch.setattr(confinement, "LOOKING", {"set_breaker"})
    with pytest.raises(Forbidden, match="whole fleet"):
        shop.ls()
    with pytest.raises(Forbidden, match="would change the store"):
        shop.set_breaker("bank")


def test_a_team_runs_pauses_and_decides_its_own_runs(shop, fleet, url, world, work, tmp_path):
    fleet.init_ledger()
    fleet.start(review_agents.payer, id="theirs", labels=RIVAL)
    shop.start(review_agents.payer, id="own", labels=SHOP)
    (tmp_path / "rows.csv").write_text("id,to\nrow,bob\n")
    assert shop.start_from("payer", tmp_path / "rows.csv", labels=SHOP).started == ["row"]
    work()
    assert shop.cancel("row").runs == ["row"]
    with embedded.working(url, review_agents.payer, rival_agent):
        paused = shop.pause(labels="team=shop", reason="Deploy.")
        assert (paused.quiet, paused.covered) == (True, 1)
        shop.approve(shop.reviews()[0].id, {"cents": 5})
        assert [worker.agents for worker in shop.workers()] == [["payer"]]
        assert (shop.show("own").status, shop.resume(paused.hold).resumed) == ("paused", 1)
        assert shop.result("own") == "paid 5"
    assert [chunk.value for chunk in shop.stream("own")] == ["done"]
    assert [event.kind for event in shop.history()] == ["release", "approve", "hold", "cancelled", "cancel"]
    assert (fleet.show("theirs").status, len(world.lines("paid"))) == ("review", 1)


@sqlite_only
def test_a_wider_scope_is_refused_and_never_narrowed(shop, fleet):
    fleet.start("payer", id="own", labels=SHOP)
    for wider in ({"all": True}, {"agent": "payer"}, {"uses": "bank"}, {"labels": "team in (shop,rival)"}):
        with pytest.raises(Forbidden, match="give at least that scope: -l team=shop"):
            shop.pause(reason="x", **wider)
    assert fleet.holds() == []
    for narrower in ({"labels": "team=shop,env!=dev"}, {"labels": SHOP, "uses": "bank"}):
        assert shop.pause(reason="x", **narrower).quiet


@sqlite_only
def test_what_is_another_teams_cannot_be_taken_over(shop, fleet, url, tmp_path):
    embedded.work(url, rival_agent)
    fleet.start("payer", id="theirs", labels=RIVAL)
    fleet.pause(labels=RIVAL, id="deploy", reason="x")
    (tmp_path / "rows.csv").write_text("id\ntheirs\n")
    before = contents(fleet)
    for attempt in (
        lambda: shop.start("payer", id="theirs", labels=SHOP),
        lambda: shop.start_or_send("payer", "theirs", "inbox", 1, labels=SHOP),
        lambda: shop.start_from("payer", tmp_path / "rows.csv", labels=SHOP),
        lambda: shop.pause(labels=SHOP, id="deploy", reason="x"),
        lambda: shop.pause(labels=SHOP, id=confinement.LOST_COMMITS, reason="x"),
    ):
        with pytest.raises(Conflict, match="is taken") as refused:
            attempt()
        assert "rival" not in str(refused.value)
    with pytest.raises(Forbidden):
        shop.start("rival_agent", labels=SHOP)
    assert contents(fleet) == before


def test_a_hold_that_others_share_is_shown_without_them_and_cannot_be_lifted(shop, fleet, url, world):
    fleet.set_budget("shared", all=True, calls=1)
    fleet.start(spender, id="rival-run", labels=RIVAL)
    world.open("turn-1")
    embedded.work(url, spender)
    fleet.start(spender, id="own", labels=SHOP)
    fleet.pause("own", "rival-run", id="both", reason="Incident.")
    assert "rival" in repr([fleet.holds(), fleet.history()])
    shown = shop.show("own")
    assert (shown.status, len(shown.holds), "Incident." in shown.because) == ("paused", 2, True)
    assert "rival" not in repr([asdict(shop.status()), shop.holds(), shop.history(everything=True), shown])
    for hold in ("both", "budget:shared"):
        with pytest.raises(Forbidden, match="covers other runs too"):
            shop.resume(hold)


def test_another_teams_call_in_flight_is_neither_shown_nor_interrupted(shop, fleet, url, world):
    for run, labels in (("own", SHOP), ("rival-run", RIVAL)):
        fleet.start(spender, id=run, labels=labels)
    with embedded.working(url, spender):
        world.arrival("turn-1", 2)
        fleet.pause(labels=RIVAL, id="rival-hold", reason="x", wait=False)
        fleet.pause(all=True, id="all", reason="x", wait=False)
        eventually(lambda: [call.name for call in fleet.hold("all").in_flight] == ["think"] * 2)
        (worker,) = shop.workers()
        assert (worker.runs, [call.run for call in shop.hold("all").in_flight]) == (1, ["own"])
        assert "rival" not in repr([shop.status(), shop.hold("all"), shop.at_risk(worker.id), shop.history()])
        for hold, refusal in (("rival-hold", NotFound), ("all", Forbidden)):
            with pytest.raises(refusal):
                shop.interrupt_steps(hold)
            assert fleet.hold(hold).interrupt_at is None
        shop.interrupt_steps(shop.pause("own", reason="x", wait=False).hold)
        assert [event.kind for event in shop.history()] == ["interrupt", "hold"]
        world.open("turn-1")


@sqlite_only
def test_a_token_for_an_agent_has_that_agents_children_too(site, fleet, url, world):
    @becalm.agent
    async def parent():
        await becalm.spawn(review_agents.payer, id="child")

    mine = becalm.Fleet(site.url, token=fleet.create_token("x", role="operator", agent="parent").token)
    mine.start(parent, id="own")
    fleet.start(review_agents.payer, id="theirs")
    with embedded.working(url, parent, review_agents.payer):
        eventually(mine.reviews)
        reaches(fleet, "theirs", "review")
    assert [run.id for run in mine.ls(agent="payer")] == [review.run for review in mine.reviews()] == ["child"]


@sqlite_only
def test_a_token_expires_and_its_scope_is_listed(cli, site, fleet):
    made = cli("token", "create", "ci", "--role", "viewer", "--expires", "1h", "--agent", "payer", "-l", "team=shop")
    remote = becalm.Fleet(site.url, token=made.stdout)
    assert remote.ls() == [] and re.search(r"--agent payer -l team=shop .* in (59 m|1 h)", cli("token", "ls").stdout)
    embedded.advance_clock(fleet, 3601)
    with pytest.raises(Forbidden, match="has expired"):
        remote.ls()
    for bad in ({"labels": "team!=rival"}, {"labels": ""}, {"expires": "0s"}):
        with pytest.raises(BadInput):
            fleet.create_token("x", role="viewer", **bad)
