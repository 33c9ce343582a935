"""A quick sample of the seeds that `make simulate` runs."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from proof.sim.simulation import simulator


@pytest.fixture
def simulate():
    with simulator() as simulate:
        yield simulate


@pytest.mark.parametrize("first", [0, 100])
def test_the_promises_hold_in_a_sample_that_is_far_from_trivial(simulate, first):
    counts = Counter()
    for seed in range(first, first + 100):
        outcome = simulate(seed)
        assert not outcome.faults, f'See it: make simulate ARGS="--seed {seed}"'
        counts += outcome.counts
    common = [f"disruption: {name}" for name in ("kill", "freeze", "deploy", "prune")]
    common += ["fault: lost reply", "seen: quiet", "holds: budget", "actions: rewind", "fault: transaction unsettled"]
    common += ["seen: taken_up"]
    assert min(counts[what] for what in common) > 0
    assert counts["seen: happened"] > 100


def test_the_promises_hold_on_a_store_whose_commits_mostly_fail(simulate):
    outcomes = {seed: simulate(seed, flaky=True) for seed in range(10)}
    assert [seed for seed, outcome in outcomes.items() if outcome.faults] == []
    assert sum(outcome.counts["fault: lost reply"] for outcome in outcomes.values()) > 50


def test_a_seed_gives_the_same_trace_whatever_ran_before_it(simulate):
    forwards = [simulate(seed).digest for seed in range(20)]
    assert [simulate(seed).digest for seed in reversed(range(20))] == forwards[::-1]
    assert len(set(forwards)) == 20


@pytest.mark.parametrize("seed", [1, 7])
def test_a_seed_gives_the_same_trace_in_another_process_with_other_hashes(simulate, seed):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])}
    command = [sys.executable, "-m", "proof.sim", "--seed", str(seed)]
    trace = subprocess.run(command, env=env | {"PYTHONHASHSEED": str(seed)}, capture_output=True, text=True, check=True)
    assert f"Digest: {simulate(seed).digest}" in trace.stdout
