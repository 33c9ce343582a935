"""What the generated agents did, kept where becalm cannot see it."""

from collections import Counter, defaultdict
from itertools import count

from support.generated.programs import seed_of


class Declined(Exception):
    pass


class World:
    def __init__(self):
        self.receipts = defaultdict(list)
        """By site: one for each time that its effect happened."""
        self.by_key = {}
        self.attempts = Counter()
        self.seen = {}
        """By site: the outcome that an agent's own code was given."""
        self.quiet = {}
        """By hold: which (seed, upstream) it has been reported quiet for."""
        self.faults = defaultdict(list)
        self.bodies = 0
        self._serial = count()

    def fault(self, site, what):
        self.faults[seed_of(site)].append(f"{site} {what}")

    def begin(self, site, upstream=None):
        """A call's body starts. Returns whether that is its first attempt."""
        self.bodies += 1
        self.attempts[site] += 1
        if site in self.seen:
            self.fault(site, "ran again after its outcome was delivered")
        self.touch(site, upstream)
        return self.attempts[site] == 1

    def touch(self, site, upstream=None):
        if any(covers(seed_of(site), upstream) for covers in list(self.quiet.values())):
            self.fault(site, "ran under a hold that was reported quiet")

    def fresh(self, site):
        return f"{site}#{next(self._serial)}"

    def act(self, node, key, first, *, honour_key=False):
        self.touch(node.site, "shop")
        if honour_key and key in self.by_key:
            return self.by_key[key]
        if node.mishap == "declined" or (first and node.mishap == "declined_once"):
            raise Declined(node.site)
        if first and node.mishap == "dropped":
            raise ConnectionError(node.site)
        receipt = self.by_key[key] = self.fresh(node.site)
        self.receipts[node.site].append(receipt)
        if first and node.mishap == "reply_lost":
            raise ConnectionError(node.site)
        return receipt

    def see(self, site, outcome):
        if self.seen.setdefault(site, outcome) != outcome:
            self.fault(site, f"gave {self.seen[site]} and then {outcome}")
