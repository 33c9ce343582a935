"""becalm beside DBOS, LangGraph and Absurd: the same work, fully synced, in one run."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import publishing
from common import STORES, median, postgres, report, stores
from throughput import bare

TRIAL = Path(__file__).parent / "peers" / "trial.py"
SYSTEMS = {"becalm": STORES, "DBOS": STORES, "LangGraph": STORES, "Absurd": ("postgres",)}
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


def measure(server: postgres.Server, system: str, store: str) -> Figures:
    # Each trial lasts a few seconds. A longer journal only works against becalm.
    scale = 10 if system == "becalm" else 1
    figures = {}
    for name, runs, steps in (("one", 1, 600 * scale), ("many", 200, 12 * scale)):
        with empty_database(server, store) as (url, _):
            figures[name] = trial(system, "throughput", url, runs, steps)["rate"]
    with empty_database(server, store) as (url, _):
        figures |= trial(system, "pause", url)
    with empty_database(server, store) as (url, folder):
        trial(system, "charge", url, f"{folder}/charges", killed=True)
        return figures | trial(system, "charge", url, f"{folder}/charges")


def judge(results: Results) -> None:
    peers = [figures for (system, _), figures in results.items() if system in SYSTEMS and system != "becalm"]
    lossless = [figures for figures in peers if not figures["repeated"]]
    for store, many, one in (("sqlite", 15, 3), ("postgres", 8, 1.5)):
        own = results["becalm", store]
        for what, name, times in (("200 runs", "many", many), ("one run", "one", one)):
            ratio = own[name] / max(figures[name] for figures in peers)
            report(f"{store}: steps a second, {what}", f"{ratio:.1f}x", f"{times}x the best peer", ratio >= times)
        limit_s = min(0.12, min(figures["quiet"] for figures in lossless) / 2)
        report(f"{store}: quiet", f"{own['quiet'] * 1000:.0f} ms", f"{limit_s * 1000:.0f} ms", own["quiet"] <= limit_s)
        best_s = min(figures["resumed"] for figures in peers)
        target = f"under {best_s * 1000:.0f} ms"
        report(f"{store}: resumed", f"{own['resumed'] * 1000:.0f} ms", target, own["resumed"] < best_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="put the table and the chart in docs/")
    options = parser.parse_args()
    results: Results = {}
    with postgres.running() as server:
        for system, store in [(system, store) for system, kinds in SYSTEMS.items() for store in kinds]:
            rounds = [measure(server, system, store) for _ in range(options.times)]
            results[system, store] = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
            print(system, store, results[system, store], file=sys.stderr, flush=True)
    for store in STORES:
        with stores(store) as new_store:
            results["Bare database, a commit per step", store] = {
                "one": median(partial(bare, new_store), options.times)
            }
    print(publishing.table(results))
    judge(results)
    if options.write:
        publishing.write(results)


if __name__ == "__main__":
    main()
