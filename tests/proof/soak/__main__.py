"""Inject faults into a working fleet of real processes, and check every promise. Exits 1 if one was broken."""

import argparse
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack

from proof.soak import faults, worker
from proof.soak.soak import Soak
from proof.soak.stores import STORES

SHOWN = 10


def soak_on(store, options):
    # Not the user's own temporary folder, which PostgreSQL's user may be unable to enter.
    folder, wrong = tempfile.mkdtemp(prefix="becalm-soak-", dir="/tmp"), None
    os.environ.update(WORLD=folder, BECALM_LEDGER_KEY=f"{folder}/ledger-key", NO_PROXY="127.0.0.1")
    try:
        with ExitStack() as stack:
            soak, began = Soak(stack, store, seed=options.seed, agents=options.agents), time.monotonic()
            if wrong := soak.run(options.faults):
                soak.store.keep_a_copy()
        return {
            "store": store,
            "seed": options.seed,
            "seconds": round(time.monotonic() - began),
            "faults": {name: _tally(struck) for name, struck in soak.injected.items()},
            "left_out": [] if faults.FULL_DISK.name in soak.injected else [faults.FULL_DISK.name],
            "work": _work(soak.world),
            "wrong": wrong,
            "kept": folder if wrong else None,
        }
    finally:
        if not wrong:
            shutil.rmtree(folder)


def _tally(struck):
    return {
        "injected": len(struck),
        "on a call": sum(map(bool, struck)),
        "on an effect": sum("effect" in kinds for kinds in struck),
    }


def _work(world):
    acted = Counter(seen["event"] for seen in world.of("acted"))
    ended = {seen["attempt"] for seen in world.of("ended")}
    killed = Counter(seen["kind"] for seen in world.of("began") if seen["attempt"] not in ended)
    warnings = [seen["text"] for seen in world.of("warning")]
    return {
        "runs": acted["start"],
        "attempts": len(world.of("began")),
        "effects": len(world.of("happened")),
        "steps killed in flight": killed["step"],
        "effects killed in flight": killed["effect"],
        "leases lost": len(world.of("cut_off")),
        "look-ups": len(world.of("looked_up")),
        "doubts resolved": acted["resolve"],
        "quiet pauses": len(world.of("quiet")),
        "budgets tripped": len(
            {ref for page in world.of("paged") if page["topic"] == "budget" for ref in page["refs"]}
        ),
        "reviews decided": acted["approve"] + acted["reject"],
        "refusals after deploys": sum(" is refused: " in text for text in warnings),
        "pages": len(world.of("paged")),
    }


def show(report):
    print(f"\n{report['store']}, seed {report['seed']}, {report['seconds']} s")
    total = sum(map(Counter, report["faults"].values()), Counter())
    columns = list(_tally([]))
    print(f"  {'':30}" + "".join(f"{column:>14}" for column in columns))
    for name, tally in {**report["faults"], "all": total}.items():
        print(f"  {name:30}" + "".join(f"{tally[column]:14,}" for column in columns))
    print("  " + ", ".join(f"{count:,} {what}" for what, count in report["work"].items()))
    if report["left_out"]:
        print("  The full disk was left out, because this user may not mount a tmpfs.")
    for checker, found in report["wrong"].items():
        print(f"  BROKEN {checker} ({len(found):,})", *found[:SHOWN], sep="\n    ")
    print(
        f"  What was observed is in {report['kept']}." if report["wrong"] else "  Every promise was kept.", flush=True
    )


def main():
    parser = argparse.ArgumentParser(prog="make soak ARGS=...", description=__doc__)
    parser.add_argument("--store", choices=STORES, help="By default, each in turn.")
    parser.add_argument("--faults", type=int, default=1000, help="At least this many on each store (1000).")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="Picks the agents and the faults.")
    parser.add_argument("--agents", type=int, default=40, help="How many runs are at work at once (40).")
    parser.add_argument("--json", action="store_true", help="Print each store's report as a line of JSON.")
    options = parser.parse_args()
    if options.agents < 10:
        parser.error("--agents must be 10 or more, to keep every worker busy.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the disk is unmounted and the server stopped.
    worker.watch_leases()
    broken = False
    for store in [options.store] if options.store else STORES:
        report = soak_on(store, options)
        print(json.dumps(report)) if options.json else show(report)
        broken = broken or bool(report["wrong"])
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
