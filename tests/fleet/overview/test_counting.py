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
