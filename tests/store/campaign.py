"""Pause a fleet on PostgreSQL again and again while its workers are killed, frozen and cut off and its server crashes.

    PYTHONPATH=tests python tests/store/campaign.py --workers 4 --agents 1000 --rounds 10

It exits 1 if an effect was doubled or lost, a run failed, or anything ran while a pause reported quiet.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

from support import postgres
from support.campaign_agents import KINDS
from support.processes import Cli, World, eventually
from support.proxy import Proxy

import becalm

LEASE_S = 2
PATIENCE_S = 300
FAULTS = ("kill", "freeze", "cut_off", "mute", "crash_server")


class Campaign:
    def __init__(self, stack, options):
        self.options = options
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.world = World(folder / "world")
        os.environ["WORLD"] = str(self.world.folder)
        self.server = stack.enter_context(postgres.running())
        self.fleet = becalm.Fleet(self.server.url())
        self.fleet.init()
        self.cli = Cli(self.server.url(), folder)
        stack.callback(self.kill_all)
        self.proxies = [stack.enter_context(Proxy(self.server.url())) for _ in range(options.workers)]
        self.workers = [self.new_worker(place) for place in range(options.workers)]
        self.kinds = {f"run-{n}": KINDS[n % len(KINDS)] for n in range(options.agents)}
        self.tally, self.broken = Counter(), []

    def new_worker(self, place):
        slots = 2 * self.options.agents // self.options.workers
        options = ("--url", self.proxies[place].url, "--lease", f"{LEASE_S}s", "--concurrency", slots)
        return self.cli.worker(*options, file="support.campaign_agents")

    def kill_all(self):
        for process in self.cli.started:
            process.kill()
            process.wait()

    def activity(self):
        log = self.world.folder / "activity"
        return log.stat().st_size if log.exists() else 0

    def run(self):
        for run, kind in self.kinds.items():
            self.fleet.start("payer", run, kind, self.options.pace, id=run)
        for number in range(self.options.rounds):
            self.round(FAULTS[number % len(FAULTS)], hold_first=number % 2 == 1)
        self.finish()
        self.audit()

    def round(self, fault, *, hold_first):
        """With `hold_first` the fault strikes while runs are parking. Otherwise others get time to take them over."""
        eventually(self.all_are_up, "the workers", PATIENCE_S)
        before = self.activity()
        eventually(lambda: self.activity() > before + 60 * self.options.agents, "the runs to move", PATIENCE_S)
        busiest = max(self.fleet.workers(), key=lambda worker: worker.runs)
        place = [process.pid for process in self.workers].index(busiest.pid)
        if hold_first:
            self.pause(wait=False)
        with getattr(self, fault)(place):
            if not hold_first and fault in ("freeze", "cut_off"):
                self.await_takeover(busiest.id)
            # Long enough for the healthy workers to park, so that only the struck one can be in the way.
            quiet_at = self.activity() if self.pause(timeout=1 + 3 * self.options.pace).quiet else None
        if quiet_at is None:
            self.tally["pauses that waited for a fault to end"] += 1
            self.expect(self.pause(timeout=PATIENCE_S).quiet, f"{fault}: the fleet never fell quiet")
            quiet_at = self.activity()
        self.settle_doubts()
        time.sleep(2 * self.options.pace + 0.2)  # Time for a call that should not be running to show itself.
        self.expect(self.activity() == quiet_at, f"{fault}: a call ran while the pause reported quiet")
        self.tally.update(["pauses", fault])
        print(f"Round {self.tally['pauses']}, {fault}: {len(self.broken)} broken so far.", file=sys.stderr)
        self.lift_holds()

    def all_are_up(self):
        return [worker.state for worker in self.fleet.workers()] == ["live"] * len(self.workers)

    def pause(self, **options):
        return self.fleet.pause(all=True, reason="campaign", id="campaign", **options)

    def await_takeover(self, worker):
        eventually(lambda: not any(each.runs for each in self.fleet.workers() if each.id == worker), "a takeover", 120)

    def lift_holds(self):
        for hold in self.fleet.holds(lifted=0):
            self.tally[f"holds placed for {hold.kind}"] += hold.kind != "pause"
            self.expect(hold.id != "lost-commits", "the store lost a commit")
            self.fleet.resume(hold.id, wait=False)

    @contextmanager
    def kill(self, place):
        self.workers[place].kill()
        self.workers[place].wait()
        self.workers[place] = self.new_worker(place)
        yield

    @contextmanager
    def freeze(self, place):
        self.workers[place].send_signal(signal.SIGSTOP)
        yield
        self.workers[place].send_signal(signal.SIGCONT)

    @contextmanager
    def cut_off(self, place):
        self.proxies[place].go_down()
        yield
        self.proxies[place].come_back()

    @contextmanager
    def mute(self, place):
        self.proxies[place].mute()
        yield

    @contextmanager
    def crash_server(self, place):
        self.server.stop("immediate")
        self.server.start()
        yield

    def settle_doubts(self):
        """Do what a person would: look in the world. Nothing may be in flight."""
        for run in self.fleet.ls(status="in_doubt"):
            for call in self.fleet.show(run.id).pending:
                happened = call.args["turn"] in self.payments(run.id)
                self.fleet.resolve(run.id, happened=happened)
                self.tally[f"doubts about {self.kinds[run.id]} effects"] += 1

    def payments(self, run):
        """How often each turn was paid. The idempotent upstream counts a key once."""
        lines = self.world.lines(f"payments-{run}")
        return Counter(int(line.split()[0]) for line in (set(lines) if self.kinds[run] == "idempotent" else lines))

    def finish(self):
        (self.world.folder / "closing").write_text("now\n")

        def ended():
            counts = self.fleet.status().runs
            if counts["in_doubt"] and self.pause(timeout=PATIENCE_S).quiet:
                self.settle_doubts()
            self.lift_holds()
            time.sleep(0.2)
            return counts["done"] + counts["failed"] + counts["refused"] == len(self.kinds)

        eventually(ended, "every run to end", PATIENCE_S)

    def audit(self):
        for process in self.workers:
            self.expect(process.poll() is None, f"a worker exited:\n{process.log.read_text()}")
        for run in self.kinds:
            found, paid = self.fleet.show(run, last=0), self.payments(run)
            self.expect(found.status == "done", f"{run} is {found.status}: {found.because}")
            self.expect(paid == Counter(range(found.result or 0)), f"{run} took {found.result} turns and paid {paid}")
            self.tally["effects"] += paid.total()

    def expect(self, holds, otherwise):
        if not holds:
            self.broken.append(otherwise)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--agents", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--pace", type=float, default=4.0, help="The longest that a call takes, in seconds.")
    with ExitStack() as stack:
        campaign = Campaign(stack, parser.parse_args())
        campaign.run()
    print(json.dumps({**dict(sorted((+campaign.tally).items())), "broken": campaign.broken}, indent=2))
    return int(bool(campaign.broken))


if __name__ == "__main__":
    sys.exit(main())
