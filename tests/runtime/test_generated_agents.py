"""Random agents under random pauses and crashes.

GENERATED_AGENTS=10000 runs more of them, and GENERATED_AGENTS=4200:4300 just those seeds. A seed fixes a program
and the order of the disruptions, but not their timing, so a fault may take a few tries to show again.
"""

import asyncio
import os

import pytest
from support.generated.programs import program
from support.generated.storm import Storm
from support.marks import sqlite_only

from becalm.journal.record import Record
from becalm.runtime.replay import validation
from becalm.runtime.state import execution

pytestmark = pytest.mark.slow

BATCH = 100
SEEDS = range(*map(int, os.environ.get("GENERATED_AGENTS", "200").split(":")))
BATCHES = [SEEDS[at : at + BATCH] for at in range(0, len(SEEDS), BATCH)]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seeds", BATCHES, ids=lambda seeds: f"{seeds.start}:{seeds.stop}")
def test_no_effect_is_doubled_or_lost_and_no_run_is_refused(fleet, url, seeds):
    storm = Storm(fleet, url, seeds)
    faults = asyncio.run(storm.blow())
    print(dict(storm.counts))
    assert not faults, "\n\n".join("\n".join([*found, program(seed).outline()]) for seed, found in faults.items())


def faults_with_only(disruption, fleet, url):
    return " ".join(map(str, asyncio.run(Storm(fleet, url, range(40), disruptions=[disruption]).blow()).values()))


@sqlite_only
def test_the_check_notices_effects_that_are_repeated_on_a_guess(fleet, url, monkeypatch):
    monkeypatch.setattr(Record, "unsure", False)
    assert "was doubled" in faults_with_only("crash", fleet, url)


@sqlite_only
def test_the_check_notices_effects_that_are_lost_to_a_shared_key(fleet, url, monkeypatch):
    monkeypatch.setattr(execution.Call, "key", "always the same")
    assert "was lost" in faults_with_only("pause", fleet, url)


@sqlite_only
def test_the_check_notices_a_replay_in_the_wrong_order(fleet, url, monkeypatch):
    def latest_first(self):
        if self.waiting:
            self._early.add(record := next(reversed(self.waiting)))
            self._deliver(record)
            return True
        return in_order(self)

    in_order = validation.Replay._advance
    monkeypatch.setattr(validation.Replay, "_advance", latest_first)
    monkeypatch.setattr(validation, "BRANCH_GRACE_S", 0.05)
    monkeypatch.setattr(validation, "BLIND_GRACE_S", 0.05)
    assert "is refused" in faults_with_only("pause", fleet, url)
