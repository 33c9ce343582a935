"""Schedules and later starts, through the real store and real workers. The store's clock is moved."""

from contextlib import ExitStack
from datetime import datetime, timedelta

import pytest
from support.embedded import advance_clock, work, working
from support.in_process import command
from support.processes import eventually, reaches
from support.web import serving
from support.world import did

import becalm
from becalm.errors import BadInput, NotFound
from becalm.store.schedules import schedules

HOUR = 3600
on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@becalm.effect
async def send(text: str) -> None:
    did("sent", text)


@becalm.agent(labels={"team": "reports"})
async def report(day: datetime) -> None:
    await send(day.isoformat())


@becalm.agent
async def slow() -> None:
    await becalm.receive("go")


@becalm.agent
async def quick(name: str = "") -> str:
    return name


@pytest.fixture(autouse=True)
def at_half_past(fleet, world):
    set_clock(fleet, "2027-01-01T00:30Z")


def set_clock(fleet, time):
    advance_clock(fleet, datetime.fromisoformat(time).timestamp() - fleet._tally().now)


def hours(fleet):
    """The hour of each run's tick."""
    return sorted(int(run.id[-7:-5]) for run in fleet.ls())


def skips(fleet):
    return [(skip.ticks, skip.cause) for skip in reversed(fleet.schedules()[0].skips)]


@pytest.mark.parametrize(
    ("eve", "ticks"),
    [
        ("2027-03-27T23:00Z", ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]),
        ("2027-10-30T23:00Z", ["2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"]),
    ],
)
def test_half_past_two_in_berlin_starts_one_run_on_the_day_that_the_clocks_change(fleet, url, world, eve, ticks):
    set_clock(fleet, eve)
    fleet.set_schedule("nightly", report, cron="30 2 * * *", zone="Europe/Berlin", time_as="day")

    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(working(url, report))
        for step_s in [*[HOUR / 2] * 8, 23 * HOUR]:
            advance_clock(fleet, step_s)
            eventually(lambda: not fleet.schedules()[0].due and all(run.status == "done" for run in fleet.ls()))

    assert world.lines("sent") == ticks
    assert fleet.schedules()[0].skipped == 0
    assert fleet.ls()[0].labels == {"team": "reports", "schedule": "nightly"}


@pytest.mark.parametrize(
    ("url", "policies", "started", "skipped"),
    [
        ("sqlite", {}, [10], 9),
        ("postgres", {}, [10], 9),
        ("sqlite", {"missed": "skip"}, [], 10),
        ("sqlite", {"missed": "all", "overlap": "wait"}, list(range(1, 11)), 0),
        ("postgres", {"missed": "all", "overlap": "allow"}, list(range(1, 11)), 0),
    ],
    indirect=["url"],
)
def test_a_hold_over_ten_ticks(fleet, url, world, policies, started, skipped):
    fleet.set_schedule("hourly", report, every="1h", time_as="day", **policies)
    fleet.pause(labels="schedule=hourly", reason="Migration", id="migration")
    advance_clock(fleet, 10 * HOUR)
    work(url, report)

    assert fleet.ls() == []
    assert "Schedule hourly has 10 ticks due: Held by migration" in command(url, "status").output

    fleet.resume("migration", wait=False)
    work(url, report)

    assert hours(fleet) == started
    assert len(world.lines("sent")) == len(started)
    said = f"Schedule hourly skipped {skipped} ticks: a hold covered it"
    assert (said in command(url, "status").output) == bool(skipped)
    events = [event for event in fleet.history(everything=True) if event.kind == "skipped"]
    assert sum(event.data["ticks"] for event in events) == skipped


@on_sqlite
def test_a_hold_on_the_agents_own_label_stops_ticks_and_one_on_an_upstream_does_not(fleet, url):
    fleet.set_schedule("hourly", report, every="1h", time_as="day")
    work(url, report)
    fleet.pause(labels="team=reports", reason="Why", id="team")
    fleet.pause(uses="mail", reason="Why")
    advance_clock(fleet, HOUR)
    work(url, report)
    assert hours(fleet) == []

    fleet.resume("team", wait=False)
    work(url, report)
    assert hours(fleet) == [1]


@on_sqlite
@pytest.mark.parametrize("times", [{"cron": "* * * * *"}, {"every": "1m"}])
def test_after_a_long_outage_one_run_starts_and_the_rest_are_counted(fleet, url, times):
    fleet.set_schedule("often", quick, **times)
    advance_clock(fleet, 72 * HOUR)
    work(url, slow)
    assert fleet.ls() == []

    work(url, quick)

    assert [run.id for run in fleet.ls()] == ["often-20270104T003000Z"]
    assert skips(fleet) == [(72 * 60 - 1, "outage")]


@on_sqlite
def test_with_missed_skip_a_tick_that_is_on_time_starts(fleet, url):
    fleet.set_schedule("hourly", quick, "ada", every="1h", missed="skip")
    advance_clock(fleet, HOUR / 2)
    work(url, quick)

    assert fleet.result("hourly-20270101T010000Z") == "ada"


@pytest.mark.parametrize(
    ("overlap", "started", "skipped"),
    [("skip", [1], [(2, "overlap")]), ("wait", [1, 3], [(1, "overlap")]), ("allow", [1, 2, 3], [])],
)
def test_ticks_while_an_earlier_run_has_not_ended(fleet, url, overlap, started, skipped):
    fleet.set_schedule("hourly", slow, every="1h", overlap=overlap)
    for _ in range(3):
        advance_clock(fleet, HOUR)
        work(url, slow)
    if overlap == "wait":
        assert "It waits for hourly-20270101T010000Z to end." in fleet.schedules()[0].because

    fleet.send("hourly-20270101T010000Z", "go", None)
    work(url, slow)

    assert (hours(fleet), skips(fleet)) == (started, skipped)


@on_sqlite
def test_a_clock_that_goes_back_gives_no_tick_a_second_run_and_stalls_nothing(fleet, url, world):
    fleet.set_schedule("hourly", report, every="1h", time_as="day")
    for time in ("2027-01-01T01:30Z", "2028-01-01T05:30Z"):
        set_clock(fleet, time)
        work(url, report)
    fleet.prune(older_than="30d")

    for time in ("2027-01-01T00:30Z", "2027-01-01T01:30Z", "2027-01-01T02:30Z"):
        set_clock(fleet, time)
        work(url, report)

    assert [line[:13] for line in world.lines("sent")] == ["2027-01-01T01", "2028-01-01T05", "2027-01-01T02"]


@on_sqlite
@pytest.mark.parametrize("policies", [{}, {"missed": "all", "overlap": "allow"}])
def test_a_tick_whose_run_a_restore_forgot_is_not_done_again(fleet, url, world, tmp_path, policies):
    fleet.set_schedule("hourly", report, every="1h", time_as="day", **policies)
    fleet.backup(tmp_path / "backup")
    advance_clock(fleet, HOUR)
    work(url, report)
    fleet.restore(tmp_path / "backup")
    advance_clock(fleet, HOUR)  # The test's clock went back with the store.
    fleet.backup(tmp_path / "later")
    fleet.restore(tmp_path / "later")

    fleet.resume("lost-commits", wait=False)
    work(url, report)
    advance_clock(fleet, HOUR)
    work(url, report)

    assert [line[11:13] for line in world.lines("sent")] == ["01", "02"]
    assert skips(fleet) == ([] if policies else [(1, "restore")])
    assert [run.status for run in fleet.ls()] == (["done", "in_doubt"] if policies else ["done"])


@on_sqlite
def test_setting_it_again_keeps_a_due_tick_unless_the_times_change(fleet, url):
    fleet.set_schedule("hourly", quick, "old", every="1h")
    advance_clock(fleet, HOUR)
    fleet.set_schedule("hourly", quick, "new", every="60m")
    work(url, quick)
    advance_clock(fleet, 2 * HOUR)
    fleet.set_schedule("hourly", quick, every="1d", dry_run=True)
    assert (fleet.schedules()[0].due, skips(fleet)) == (2, [])

    fleet.set_schedule("hourly", quick, every="1d")
    work(url, quick)

    assert [fleet.result(run.id) for run in fleet.ls()] == ["new"]
    assert skips(fleet) == [(2, "change")]


@on_sqlite
def test_a_zone_that_this_machine_lacks_stops_only_its_own_schedule(fleet, url, caplog):
    fleet.set_schedule("far", quick, cron="@hourly", zone="Asia/Tokyo")
    fleet.set_schedule("near", quick, cron="@hourly")
    with fleet._store.write() as tx:
        tx.run("UPDATE schedules SET zone = 'Asia/Newer' WHERE name = 'far'")
    advance_clock(fleet, HOUR)
    work(url, quick)

    assert [run.labels["schedule"] for run in fleet.ls()] == ["near"]
    assert "lacks the time zone Asia/Newer" in caplog.text
    assert "lacks the time zone" in fleet.remove_schedule("far").because


@on_sqlite
def test_a_worker_asks_nothing_about_schedules_that_are_not_its_own_and_run_starts_no_tick(fleet, url, monkeypatch):
    fleet.set_schedule("hourly", quick, every="1h")
    advance_clock(fleet, HOUR)
    monkeypatch.delattr(schedules, "all_schedules")

    work(url, slow)
    becalm.run(quick, id="only", url=url)

    assert [run.id for run in fleet.ls()] == ["only"]


@on_sqlite
@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("two words", {}, "Use letters, digits"),
        ("n" * 201, {}, "at most 200"),
        ("ok", {"labels": {"schedule": "other"}}, "Use another key"),
        ("ok", {"overlap": "queue"}, "skip, wait or allow"),
        ("ok", {"missed": "all"}, "--overlap wait"),
        ("ok", {"missed": "skip", "overlap": "wait"}, "would drop it"),
        ("ok", {"input": {"nam": "ada"}}, "nam"),
        ("ok", {"time_as": "when"}, "when"),
        ("ok", {"time_as": "name", "input": ["ada"]}, "by name"),
    ],
)
def test_a_bad_schedule_is_refused_and_nothing_is_set(fleet, name, options, words):
    with pytest.raises(BadInput, match=words):
        fleet.set_schedule(name, quick, every="1h", **options)
    assert fleet.schedules() == []


@on_sqlite
def test_http_the_console_the_metrics_and_the_ledger(fleet, url):
    fleet.init_ledger()
    with serving(fleet) as site:
        client = site.client()
        body = {"name": "hourly", "agent": "quick", "every": "1h", "input": ["ada"]}
        assert client.post("/api/v1/schedules", json=body).json()["upcoming"][0] == "2027-01-01T01:00:00+00:00"
        advance_clock(fleet, 3 * HOUR)
        assert 'becalm_schedule_late_seconds{schedule="hourly"} 90' in client.get("/metrics").text
        work(url, quick)

        assert client.get("/api/v1/schedules").json()["items"][0]["last_run"] == "hourly-20270101T030000Z"
        assert "Skipped 2 ticks: no worker was there" in client.get("/schedules").text
        assert 'becalm_schedule_ticks_total{outcome="skipped",schedule="hourly"} 2.0' in client.get("/metrics").text
        assert client.post("/api/v1/schedules/remove", json={"name": "hourly"}).status_code == 200
        later = client.post("/api/v1/runs", json={"agent": "quick", "at": "2027-03-01T09:00+01:00"}).json()

    assert later["because"] == "It starts at 2027-03-01 08:00:00 UTC."
    assert {"schedule_set", "skipped", "schedule_removed"} <= {entry.kind for entry in fleet.ledger().entries}
    fleet.verify_ledger()
    with pytest.raises(NotFound):
        fleet.remove_schedule("hourly")


def test_a_run_waits_for_its_time_whatever_it_is_sent(fleet, url):
    fleet.start(slow, id="later", at="2027-01-01T03:00+01:00")
    fleet.start(slow, id="later", after="30d")
    fleet.start(quick, id="dropped", after=timedelta(days=1))
    fleet.start(quick, id="past", at="2020-01-01T00:00Z")
    fleet.send("later", "go", None)
    fleet.cancel("dropped", clean_up=True)
    advance_clock(fleet, HOUR)
    work(url, slow, quick)
    assert {run.id: run.status for run in fleet.ls()} == {"later": "waiting", "dropped": "cancelled", "past": "done"}

    advance_clock(fleet, HOUR)
    work(url, slow)

    assert reaches(fleet, "later", "done").because is None


def test_a_priority_on_a_schedules_label_puts_its_runs_before_a_backlog(fleet, url, world):
    fleet.set_priority("timely", labels="schedule=hourly", level=5)
    fleet.set_schedule("hourly", report, every="1h", time_as="day")
    fleet.start(report, datetime.fromisoformat("2000-01-01T00:00Z"))
    advance_clock(fleet, HOUR)
    work(url, report, concurrency=1)
    assert [day[:4] for day in world.lines("sent")] == ["2027", "2000"]


@on_sqlite
def test_a_schedule_whose_input_is_damaged_stops_no_worker_and_no_other_schedule(fleet, url, caplog):
    for name in ("damaged", "sound"):
        fleet.set_schedule(name, quick, every="1h")
    with fleet._store.write() as tx:
        tx.run("UPDATE schedules SET input = ? WHERE name = 'damaged'", b"{")
    advance_clock(fleet, HOUR)
    work(url, quick)
    assert [run.labels["schedule"] for run in fleet.ls()] == ["sound"]
    assert "becalm schedule set" in caplog.text
    assert "becalm schedule set" in fleet.schedules()[0].because
