from collections import Counter

from support.embedded import advance_clock, work

import becalm


@becalm.agent
async def sleeper(hours: int) -> None:
    await becalm.sleep(f"{hours}h")


def test_status_counts_each_run_as_ls_shows_it(fleet, url):
    for team in ("held", "free"):
        for hours in (0, 1, 9):
            fleet.start(sleeper, hours, labels={"team": team})
    work(url, sleeper)
    for team in ("held", "free"):
        fleet.start(sleeper, 0, labels={"team": team})
    fleet.pause(labels="team=held", reason="a deploy")
    advance_clock(fleet, 2 * 3600)

    counted = {status: count for status, count in fleet.status().runs.items() if count}
    assert counted == Counter(run.status for run in fleet.ls()) == {"done": 2, "waiting": 2, "queued": 2, "paused": 2}


@becalm.step(uses="bank")
async def ask() -> None: ...


@becalm.agent
async def elder() -> None:
    await becalm.spawn(sleeper, 1)
    await ask()


def test_counts_by_scope_agree_with_the_list_under_every_kind_of_hold(fleet, url):
    fleet.pause(uses="bank", reason="Test.", id="bank")
    for n in range(6):
        fleet.start(elder, id=f"elder-{n}", labels={"team": "ab"[n % 2]})
    work(url, elder, sleeper)
    advance_clock(fleet, 2 * 3600)
    steps = [
        lambda: fleet.pause("elder-0", reason="Test.", id="one"),
        lambda: fleet.pause("elder-1", uses="bank", reason="Test."),
        lambda: fleet.resume("bank", wait=False),
        lambda: fleet.pause(labels="team!=a", agent="sleeper", reason="Test.", id="wide"),
        lambda: fleet.pause("elder-2", "elder-3", reason="Test."),
        lambda: [fleet.resume(hold, ramp="2h", wait=False) for hold in ("one", "wide")],
        lambda: advance_clock(fleet, 3600),
    ]
    seen = set()
    for step in steps:
        step()
        for where in ({}, {"labels": "team=a"}, {"labels": "team,team!=a", "agent": "sleeper"}, {"search": "der-"}):
            listed = Counter(run.status for run in fleet.ls(**where))
            assert {status: fleet.count(status=status, **where).runs for status in ("queued", "paused")} == {
                status: listed[status] for status in ("queued", "paused")
            }
        seen.add(fleet.status().runs["paused"])
    assert len(seen) > 3
