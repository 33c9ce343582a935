import asyncio

import pytest
from support import throttled
from support.embedded import advance_clock, work, working
from support.in_process import command
from support.marks import sqlite_only
from support.processes import eventually, reaches
from support.world import did, wait_at

import becalm
from becalm.errors import BadInput, NotFound
from becalm.runtime.gate import limits
from becalm.store.engines import sqlite


@becalm.step(uses="api", retry=becalm.Retry(attempts=1), timeout="30s")
async def ask(who: str, door: str | None = None, tokens: int | None = None) -> None:
    did("asked", who)
    if tokens is not None:
        becalm.spend(tokens=tokens)
    if door:
        await wait_at(door)


@becalm.agent
async def asker(who: str, door: str | None = None, tokens: int | None = None) -> None:
    async with asyncio.timeout(60):
        await ask(who, door, tokens)


def parked(fleet):
    return sum(limit.parked for limit in fleet.limits())


def test_two_workers_keep_to_one_limit_and_a_killed_workers_slots_come_back(fleet, cli, world):
    agents = cli.write("""
        from support import throttled

        @becalm.step(uses="api")
        def post(url: str):
            throttled.post(url)

        @becalm.step(uses="api")
        async def hang():
            if not lines("hung"):
                did("hung", "once")
                await wait_at("never")

        @becalm.agent
        async def hog():
            await hang()

        @becalm.agent
        async def poster(url: str):
            for number in range(2):
                await post(f"{url}-{number}")
    """)
    fleet.set_limit("api", uses="api", rate="50/s", at_once=1)
    fleet.start("hog", id="hog")
    first = cli.spawn("worker", agents)
    world.arrival("never")
    with throttled.serving(takes_s=0.02) as upstream:
        runs = [fleet.start("poster", f"{upstream.url}/{number}").id for number in range(12)]
        eventually(lambda: fleet.limits()[0].waiting == 12)
        assert upstream.served == []
        first.kill()
        first.wait()
        for _ in range(2):
            cli.spawn("worker", agents, "--concurrency", 6)
        eventually(lambda: len(upstream.served) >= 6)
        assert upstream.most_at_once == 1
        fleet.set_limit("api", at_once=3)
        for run in (*runs, "hog"):
            reaches(fleet, run, "done")
    assert (len(upstream.served), upstream.most_at_once <= 3) == (24, True)


def test_a_long_wait_parks_names_its_limit_and_uses_up_nothing(fleet, url, world):
    fleet.set_limit("hourly", uses="api", rate="1/h")
    for who in "abc":
        fleet.start(asker, who, id=who)
    work(url, asker)
    assert (world.lines("asked"), parked(fleet)) == (["a"], 2)
    run = fleet.show("b")
    assert (run.status, run.next[0]) == ("waiting", "becalm limit ls")
    assert "ask waits for the limit hourly (calls at 1/h)." in run.because
    advance_clock(fleet, 3500)
    work(url, asker)
    assert world.lines("asked") == ["a"]
    advance_clock(fleet, 100)
    work(url, asker)
    assert world.lines("asked") == ["a", "b"]
    fleet.set_limit("hourly", rate="100/s")
    work(url, asker)
    assert (world.lines("asked"), fleet.status().runs["done"]) == (["a", "b", "c"], 3)


@sqlite_only
@pytest.mark.parametrize("change", ["remove", "rescope", "cancel"])
def test_a_parked_run_does_not_wait_for_a_limit_that_no_longer_concerns_it(fleet, url, world, change):
    fleet.set_limit("hourly", all=True, rate="1/h")
    for who in "ab":
        fleet.start(asker, who, id=who)
    work(url, asker)
    if change == "cancel":
        fleet.cancel("b")
    else:
        fleet.remove_limit("hourly") if change == "remove" else fleet.set_limit("hourly", agent="other", rate="1/h")
    work(url, asker)
    assert (fleet.show("b").status, parked(fleet)) == ("cancelled" if change == "cancel" else "done", 0)


def test_a_call_that_waits_is_shown_and_does_not_delay_quiet(fleet, url, world):
    fleet.set_limit("one", uses="api", at_once=1)
    with working(url, asker):
        fleet.start(asker, "first", "door", id="first")
        world.arrival("door")
        fleet.start(asker, "second", id="second")
        eventually(lambda: fleet.show("second").because == "ask waits for the limit one (1 at once).")
        (limit,) = eventually(lambda: [each for each in fleet.status().limits if each.waiting])
        assert (limit.in_flight, limit.waiting) == (1, 1)
        paused = fleet.pause("second", reason="test")
        assert (paused.quiet, fleet.show("second").status) == (True, "paused")
        world.open("door")
        reaches(fleet, "first", "done")
        assert world.lines("asked") == ["first"]
        fleet.resume(paused.hold)
        reaches(fleet, "second", "done")


@sqlite_only
def test_the_agents_timeout_stands_still_while_a_call_waits(fleet, url, world):
    @becalm.agent
    async def hasty():
        await ask("first")
        async with asyncio.timeout(0.5):
            await ask("second")

    fleet.set_limit("slow", uses="api", rate="1/s")
    run = fleet.start(hasty).id
    work(url, hasty)
    assert fleet.show(run).status == "done"


def test_a_tenant_at_its_limit_holds_up_no_other(fleet, url, world):
    fleet.set_limit("tenants", uses="api", at_once=1, each="tenant")
    for number in range(12):
        fleet.start(asker, "big", "door", labels={"tenant": "big"}, id=f"big-{number}")
    small = fleet.start(asker, "small", labels={"tenant": "small"}).id
    with working(url, asker, concurrency=4):
        reaches(fleet, small, "done")
        assert world.lines("asked") == ["big", "small"]
        assert any("for tenant=big" in (run.because or "") for run in fleet.ls(status="waiting"))
        world.open("door")
        eventually(lambda: fleet.status().runs["done"] == 13)
    advance_clock(fleet, 5)
    fleet.prune(older_than=0)
    with fleet._store.read() as tx:
        assert [tx.value(f"SELECT count(*) FROM {table}") for table in ("limit_waits", "buckets")] == [0, 0]


@sqlite_only
def test_tokens_are_counted_as_they_were_used(fleet, url, world):
    fleet.set_limit("tokens", uses="api", tokens="10,000/h")
    for who, tokens in (("cheap", 10), ("cheap again", 10), ("dear", 5000), ("late", 10)):
        fleet.start(asker, who, None, tokens)
        work(url, asker)
    assert world.lines("asked") == ["cheap", "cheap again", "dear"]
    advance_clock(fleet, 1800)
    work(url, asker)
    assert world.lines("asked")[-1] == "late"


def test_a_run_keeps_its_place_among_the_runs_at_once_between_calls(fleet, url, world):
    @becalm.agent
    async def thrice(who: str):
        await asyncio.gather(ask(who), ask(who))
        await ask(who)

    fleet.set_limit("runs", uses="api", runs=1)
    for who in "abc":
        fleet.start(thrice, who)
    work(url, thrice)
    assert "".join(world.lines("asked")) == "aaabbbccc"


@sqlite_only
def test_a_parent_gives_way_to_its_child_and_a_call_to_its_inner_calls(fleet, url, world):
    @becalm.effect(uses="api")
    async def outer():
        await asyncio.gather(ask("inner"), ask("inner"))

    @becalm.agent
    async def parent():
        await outer()
        await (await becalm.spawn(asker, "child")).result()

    fleet.set_limit("one", all=True, at_once=1, runs=1)
    run = fleet.start(parent).id
    work(url, parent, asker)
    assert (fleet.show(run).status, world.lines("asked")) == ("done", ["inner", "inner", "child"])


@sqlite_only
def test_a_call_that_a_budget_turns_back_has_used_none_of_the_limit(fleet, url, world):
    fleet.set_limit("hourly", all=True, rate="1/h", at_once=1)
    fleet.set_budget("none", "broke", calls=0)
    for who in ("broke", "rich"):
        fleet.start(asker, who, id=who)
        work(url, asker)
    assert (fleet.show("broke").status, world.lines("asked")) == ("paused", ["rich"])


@sqlite_only
def test_a_fleet_with_no_limit_reads_and_writes_nothing_for_them_at_each_call(fleet, url, world, monkeypatch):
    @becalm.agent
    async def busy():
        for number in range(20):
            await ask(str(number))

    statements, fetch = [], sqlite._Connection._fetch
    fleet.start(busy)
    monkeypatch.setattr(sqlite._Connection, "_fetch", lambda *args: statements.append(args[1]) or fetch(*args))
    work(url, busy)
    about_limits = [sql for sql in statements if any(word in sql for word in ("limit", "bucket", "priorit", "turn "))]
    assert len(world.lines("asked")) == 20
    assert len(about_limits) == 2  # As the worker first reads the rules.


@sqlite_only
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"all": True}, "needs an amount"),
        ({"rate": "5/s"}, "Say which runs"),
        ({"all": True, "rate": "50"}, "such as 50/s"),
        ({"all": True, "rate": 50}, "such as 50/s"),
        ({"all": True, "rate": "0.5/s"}, "1/10s"),
        ({"all": True, "rate": "0/s"}, "becalm pause"),
        ({"all": True, "rate": "5/10ms"}, "at least 1s"),
        ({"all": True, "tokens": "5/fortnight"}, "period of --tokens"),
        ({"all": True, "at_once": 0}, "from 1 to"),
        ({"all": True, "runs": True}, "from 1 to"),
        ({"all": True, "runs": 1, "each": "tenant=a"}, "label key"),
    ],
)
def test_a_bad_limit_is_refused_with_its_cause(fleet, options, cause):
    with pytest.raises(BadInput, match=cause):
        fleet.set_limit("bad", **options)
    assert fleet.limits() == []


def test_limits_are_set_changed_listed_and_removed_on_the_record(fleet, url):
    said = command(url, "limit", "set", "api", "--uses", "api", "--rate", "500/min", "--each", "tenant").stdout
    assert said == "Set limit api on --uses api (0 unfinished runs): calls at 500/m, for each tenant.\n"
    command(url, "limit", "set", "api", "--at-once", 3)
    command(url, "limit", "set", "api", "--at-once", 9, "--dry-run")
    assert "calls at 500/m; 3 at once, for each tenant" in command(url, "status").stdout
    with pytest.raises(NotFound, match="Did you mean"):
        fleet.remove_limit("apis")
    command(url, "limit", "rm", "api")
    assert [event.kind for event in fleet.history()] == ["limit_removed", "limit_set", "limit_set"]


@sqlite_only
def test_a_limit_that_is_removed_just_as_a_run_parks_for_it_strands_nothing(fleet, url, world, monkeypatch):
    def remove_first(*args, park=limits._park):
        fleet.remove_limit("hourly")
        park(*args)

    monkeypatch.setattr(limits, "_park", remove_first)
    fleet.set_limit("hourly", all=True, rate="1/h")
    for who in "ab":
        fleet.start(asker, who)
        work(url, asker)
    assert world.lines("asked") == ["a", "b"]


@sqlite_only
@pytest.mark.parametrize("rate", ["1000/s", "5/s"])
def test_a_limit_does_not_make_a_call_wait_for_a_hold_on_another_branchs_upstream(fleet, url, world, rate):
    @becalm.effect(uses="bank")
    async def pay() -> None: ...

    async def ask_twice():
        await ask("a")
        await ask("b")

    @becalm.agent
    async def both():
        await asyncio.gather(pay(), ask_twice())

    fleet.set_limit("api", uses="api", rate=rate)
    fleet.pause(uses="bank", reason="test")
    run = fleet.start(both).id
    work(url, both)
    assert (fleet.show(run).status, world.lines("asked")) == ("paused", ["a", "b"])


@sqlite_only
def test_a_long_wait_parks_however_little_is_left_of_the_timers_that_it_stops(fleet, url, world):
    @becalm.agent
    async def hasty():
        await ask("first")
        async with asyncio.timeout(0.9):
            await ask("second")

    fleet.set_limit("hourly", uses="api", rate="1/h")
    run = fleet.start(hasty).id
    with working(url, hasty):
        reaches(fleet, run, "waiting")


@sqlite_only
def test_paused_runs_do_not_keep_those_that_parked_behind_them_waiting(fleet, url, world, monkeypatch):
    fleet.set_limit("hourly", uses="api", rate="1/h")
    for who in ("first", "held", "held", "held", "free"):
        fleet.start(asker, who, labels={"tenant": who})
        work(url, asker)
    hold = fleet.pause(labels="tenant=held", reason="test").hold
    monkeypatch.setattr("becalm.rules.limits.RECALL_EVERY_S", 600)
    advance_clock(fleet, 3700)
    with working(url, asker):
        eventually(lambda: world.lines("asked") == ["first", "free"])
    fleet.resume(hold, wait=False)
    fleet.remove_limit("hourly")
    work(url, asker)
    assert fleet.status().runs["done"] == 5


@sqlite_only
@pytest.mark.parametrize("unit", ["rate", "tokens"])
def test_a_rate_that_is_changed_does_not_pay_off_what_the_old_one_allowed(fleet, url, world, unit):
    fleet.set_limit("api", uses="api", **{unit: "1000/d"})
    for number in range(10):
        fleet.start(asker, str(number), None, 1)
    work(url, asker)
    fleet.set_limit("api", **{unit: "2/m"})
    advance_clock(fleet, 60)
    fleet.start(asker, "next", None, 1)
    work(url, asker)
    assert world.lines("asked")[-1] == "next"


@sqlite_only
def test_a_call_keeps_its_slot_while_its_inner_call_waits_only_for_a_rate(fleet, url, world):
    @becalm.effect(uses="fragile")
    async def outer(who: str):
        did("outer", who)
        await ask(who)
        await ask(who)
        did("outer", who)

    @becalm.agent
    async def caller(who: str):
        await outer(who)

    fleet.set_limit("one", uses="fragile", at_once=1)
    fleet.set_limit("api", uses="api", rate="5/s")
    for who in "ab":
        fleet.start(caller, who)
    work(url, caller)
    assert "".join(world.lines("outer")) in ("aabb", "bbaa")


@sqlite_only
def test_two_runs_that_need_each_others_place_inside_their_effects_both_finish(fleet, url, world):
    def effect_for(own, other):
        inner = becalm.step(lambda: None, name=f"inner_{own}", uses=other)

        @becalm.effect(name=own, uses=own)
        async def outer():
            await wait_at("both")
            await inner()

        fleet.set_limit(own, uses=own, runs=1)
        return outer

    effects = [effect_for("a", "b"), effect_for("b", "a")]

    @becalm.agent
    async def crossing(which: int):
        await effects[which]()

    runs = [fleet.start(crossing, which).id for which in (0, 1)]
    with working(url, crossing, concurrency=2):
        world.arrival("both", 2)
        world.open("both")
        for run in runs:
            reaches(fleet, run, "done")
