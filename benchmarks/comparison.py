"""becalm beside DBOS, LangGraph and Absurd: the same work, fully synced, in one run."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import publishing
from common import STORES, postgres, report, stores
from throughput import bare

TRIAL = Path(__file__).parent / "peers" / "trial.py"
SYSTEMS = {"becalm": STORES, "DBOS": STORES, "LangGraph": STORES, "Absurd": ("postgres",)}
PEERS = [system for system in SYSTEMS if system != "becalm"]
RECORDED, HELD_S = 1000, 5
Figures = dict[str, float]
Results = dict[tuple[str, str], Figures]


@contextmanager
def empty_database(server: postgres.Server, store: str) -> Iterator[tuple[str, str]]:
    """Its URL, and a scratch folder."""
    with tempfile.TemporaryDirectory() as folder:
        yield f"sqlite:///{folder}/store.db" if store == "sqlite" else server.url(server.new_database()), folder


def trial(system: str, *arguments: object, killed: bool = False) -> Figures:
    env = os.environ | {"LANGSMITH_TRACING": "false", "PATH": f"{os.environ['PATH']}:{postgres.programs()}"}
    command = [sys.executable, str(TRIAL), system, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=600)
    if done.returncode != (-9 if killed else 0):
        raise RuntimeError(f"{system} {arguments[0]} exited {done.returncode}:\n{done.stderr[-3000:]}")
    return {} if killed else json.loads(done.stdout.splitlines()[-1])


def throughput(name: str, runs: int, steps: int, system: str, url: str, folder: str) -> Figures:
    # Each trial lasts a few seconds. A longer journal only works against becalm.
    return {name: trial(system, "throughput", url, runs, steps * (10 if system == "becalm" else 1))["rate"]}


def converse(system: str, url: str, folder: str) -> Figures:
    return trial(system, "converse", url)


def pause(system: str, url: str, folder: str) -> Figures:
    return trial(system, "pause", url)


def pause_long_runs(system: str, url: str, folder: str) -> Figures:
    """The peers would take many minutes to record so many steps, so they are judged by their short runs."""
    return {"resumed_long": trial(system, "pause", url, RECORDED, HELD_S)["resumed"]} if system == "becalm" else {}


def charge(system: str, url: str, folder: str) -> Figures:
    trial(system, "charge", url, f"{folder}/charges", killed=True)
    return trial(system, "charge", url, f"{folder}/charges")


ONE, MANY = partial(throughput, "one", 1, 600), partial(throughput, "many", 200, 12)
WORKLOADS = (ONE, MANY, converse, pause, pause_long_runs, charge)


def play_round(server: postgres.Server, number: int) -> Results:
    """Every system does one workload before any does the next, so a change in the machine's speed touches all alike."""
    entrants = [(system, store) for system, kinds in SYSTEMS.items() for store in kinds]
    results: Results = {entrant: {} for entrant in entrants}
    for workload in WORKLOADS:
        for system, store in random.Random(number).sample(entrants, len(entrants)):
            with empty_database(server, store) as (url, folder):
                results[system, store] |= workload(system, url, folder)
    for store in STORES:
        with stores(store) as new_store:
            results["Bare database, a commit per step", store] = {"one": bare(new_store)}
    return results


def judge(rounds: list[Results]) -> None:
    """becalm is set against the best peer of the same round."""

    def against(store: str, name: str, best: Callable[[Iterable[float]], float]) -> list[float]:
        theirs, peers = name.removesuffix("_long"), [(peer, kind) for peer in PEERS for kind in SYSTEMS[peer]]
        return [results["becalm", store][name] / best(results[peer][theirs] for peer in peers) for results in rounds]

    for store, many, one in (("sqlite", 20, 3), ("postgres", 14, 2)):
        for what, name, times in (("200 runs", "many", many), ("one run", "one", one), ("agents", "agents", 1)):
            ratios = against(store, name, max)
            met = statistics.median(ratios) >= times
            report(f"{store}: {what}, times the best peer", publishing.spread(ratios, "{:.1f}"), f"{times}", met)
        quiet = [results["becalm", store]["quiet"] * 1000 for results in rounds]
        report(f"{store}: ms to quiet", publishing.spread(quiet, "{:.0f}"), "80", statistics.median(quiet) <= 80)
        for what, name in (("resuming", "resumed"), (f"that after {RECORDED:,} steps", "resumed_long")):
            ratios = against(store, name, min)
            figure, met = publishing.spread(ratios, "{:.2f}"), statistics.median(ratios) < 1
            report(f"{store}: {what}, times the best peer's time", figure, "under 1", met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the table and the chart in docs/")
    options = parser.parse_args()
    rounds = []
    with postgres.running() as server:
        for number in range(options.times):
            rounds.append(play_round(server, number))
            print(f"Round {number + 1}:", rounds[-1], file=sys.stderr, flush=True)
    print(publishing.table(rounds))
    judge(rounds)
    if options.write:
        publishing.write(rounds)


if __name__ == "__main__":
    main()
