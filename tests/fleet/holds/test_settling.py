"""What the console shows and does about a hold or an edit, by command and by `Fleet`."""

import json

import pytest
from support import console_agents as agents
from support import review_agents
from support.embedded import advance_clock, work, working
from support.in_process import command
from support.marks import sqlite_only
from support.processes import eventually

from becalm.errors import BadInput, Conflict


def test_the_time_to_resume_is_recorded_though_nobody_waits_for_it(fleet, url, world):
    fleet.start(agents.biller, id="r"), fleet.start(agents.biller, id="still held")
    fleet.pause(all=True, reason="Test.", id="all"), fleet.pause("still held", reason="Test.", id="one")
    fleet.resume("all", wait=False)
    assert fleet.hold("all").holds[0].seconds_to_resume is None
    advance_clock(fleet, 3600)
    work(url, agents.biller)
    advance_clock(fleet, 3600)
    detail = fleet.hold("all")
    assert detail.holds[0].seconds_to_quiet == 0 and 3600 <= detail.holds[0].seconds_to_resume < 7200
    assert [hold.id for hold in detail.other_holds] == ["one"]


@sqlite_only
def test_commands_show_a_stuck_pause_and_interrupt_its_steps(fleet, url, world):
    fleet.start(review_agents.thinker, id="hung")
    with working(url, review_agents.thinker):
        world.arrival("turn-1")
        fleet.pause(all=True, reason="Test.", id="h", wait=False)
        eventually(lambda: any(call.name for call in fleet.hold("h").in_flight))
        advance_clock(fleet, 60)
        assert "Hold h is not quiet after" in command(url, "status").stdout
        shown = command(url, "holds", "h").stdout
        assert "hung: step think" in shown and "becalm interrupt h" in shown
        assert "no effect in flight" in command(url, "workers", "effects", fleet.workers()[0].id).stderr
        assert command(url, "interrupt", "h").exit_code == 0
        eventually(lambda: fleet.hold("h").quiet)
    assert 60 <= fleet.holds()[0].seconds_to_quiet < 3600 and world.lines("thought") == []
    assert [event.data["hold"] for event in fleet.history(kind="interrupt", since="1h")] == ["h"]


def test_a_version_refuses_holds_and_caps_that_have_changed_since(fleet, url, world):
    budget = fleet.set_budget("cap", all=True, usd="0.02", each_run=True)
    versions = []
    for _ in range(2):
        fleet.start(agents.spender)
        work(url, agents.spender)
        versions.append(fleet.hold("budget:cap").version)
    with pytest.raises(Conflict, match="no longer as you saw it"):
        fleet.resume("budget:cap", grant=1, if_version=versions[0])
    fleet.set_budget("cap", usd=1, if_version=budget.version)
    with pytest.raises(Conflict, match="no longer as you saw it"):
        fleet.set_budget("cap", usd=2, if_version=budget.version)
    first, _ = fleet.resume("budget:cap", if_version=versions[1], wait=False).lifted
    assert "nothing was granted" in command(url, "resume", first, "--grant", "1", "--no-wait").stderr
    assert fleet.history(kind="grant") == [] and fleet.budgets()[0].usd == 1


@sqlite_only
def test_commands_edit_a_review_and_search_the_history_and_the_runs(fleet, url, world):
    fleet.start(agents.biller, id="bill-100%"), fleet.start("unknown", id="bill-1000")
    work(url, agents.biller)
    (review,) = fleet.reviews()
    command(url, "edit", review.id, '{"cents": 4500}', actor="editor")
    assert "yet to make it again" in command(url, "reviews").stdout
    work(url, agents.biller)
    assert "Charge $45.00" in command(url, "reviews").stdout and world.lines("charged") == []
    assert "cents 9000 → 4500" in command(url, "history", "--kind", "edit", "--since", "2020-01-01").stdout
    assert json.loads(command(url, "history", "--until", "2020-01-01T09:00Z", "--json").stdout) == []
    assert command(url, "ls", "--search", "100%", "--count").stdout == "1\n"
    for bad in ({"kind": "aprove"}, {"since": "2027-02-30"}, {"until": "yesterday"}):
        with pytest.raises(BadInput):
            fleet.history(**bad)
