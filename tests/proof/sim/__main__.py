"""Run many seeds, or print the trace of one. `make simulate ARGS="--help"` lists the options."""

import argparse
import gc
import json
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from proof.sim.simulation import simulator

AT_ONCE = 200
FAULTS = ("fault: ", *(f"disruption: {each}" for each in ("kill", "freeze", "isolate", "outage", "damage", "restore")))
"""What is counted as a fault. Pauses, drains, deploys and the like are not."""


def main():
    parser = argparse.ArgumentParser(prog="make simulate", description="Simulate a fleet, and check the promises.")
    parser.add_argument("--seeds", type=seed_range, default="0:1000", metavar="FIRST:END", help="default 0:1000")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--seed", type=int, help="print the trace of this one seed")
    parser.add_argument("--journals", action="store_true", help="with --seed, print the journals too")
    parser.add_argument("--flaky", action="store_true", help="have most commits fail or lose their reply too")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1.")
    if options.seed is None:
        failed = hunt(options.seeds, options.jobs, options.flaky)
    else:
        failed = trace(options.seed, options.journals, options.flaky)
    sys.exit(1 if failed else 0)


def seed_range(text):
    first, _, end = text.partition(":")
    if not (first.isdecimal() and end.isdecimal() and int(first) < int(end)):
        raise argparse.ArgumentTypeError(f"{text} is not a range of seeds, such as 0:1000.")
    return range(int(first), int(end))


def hunt(seeds, jobs, flaky):
    counts, failed, done, cpu_s = Counter(), [], 0, 0.0
    batches = [seeds[start : start + AT_ONCE] for start in range(0, len(seeds), AT_ONCE)]
    with ProcessPoolExecutor(jobs) as pool:
        results = pool.map(partial(run_batch, flaky=flaky), batches)
        for batch, (counted, faults, seconds) in zip(batches, results, strict=True):
            counts, done, cpu_s = counts + counted, done + len(batch), cpu_s + seconds
            for seed, found in faults.items():
                failed.append(seed)
                for checker, (first, *_) in found.items():
                    print(f"Seed {seed} fails {checker}: {first.strip().splitlines()[-1]}")
            met = sum(count for what, count in counts.items() if what.startswith(FAULTS))
            so_far = f"{done:,} of {len(seeds):,} seeds, {met:,} faults"
            print(f"{so_far}, {len(failed)} seeds failed, {1000 * cpu_s / done:.0f} ms each", flush=True)
    print()
    for what, count in sorted(counts.items()):
        print(f"{count:>12,}  {what}")
    if failed:
        print("\nFailing seeds:", *failed)
        print(f'See one: make simulate ARGS="--seed {failed[0]}{" --flaky" * flaky}"')
    return bool(failed)


def run_batch(seeds, flaky):
    counts, faults, began = Counter(), {}, time.process_time()
    with simulator() as simulate:
        for seed in seeds:
            outcome = simulate(seed, flaky=flaky)
            counts.update(outcome.counts)
            if outcome.faults:
                faults[seed] = outcome.faults
    gc.collect()
    return counts, faults, time.process_time() - began


def trace(seed, journals, flaky):
    with simulator() as simulate:
        outcome = simulate(seed, flaky=flaky)
    print({name: value for name, value in vars(outcome.plan).items() if name != "programs"})
    for program in outcome.plan.programs:
        print(program.outline())
    for seen in outcome.observations:
        fields = " ".join(f"{name}={value}" for name, value in seen.items() if name not in ("at", "is"))
        print(f"{seen['at']:.5f} {seen['is']} {fields}")
    for run, journal in outcome.stored.journals.items() if journals else ():
        print("\n".join(f"{run} {json.dumps(entry)}" for entry in journal))
    print(f"Digest: {outcome.digest}")
    for checker, faults in outcome.faults.items():
        print("\n".join(f"FAILS {checker}: {fault}" for fault in faults))
    return bool(outcome.faults)


if __name__ == "__main__":
    main()
