"""The upstreams and the pager, and the record of what is seen there."""

from collections import Counter
from itertools import count, dropwhile

from support.generated.world import Declined

from becalm.errors import SlowDown
from becalm.notify.senders import Failure
from proof.sim.stand_ins import Waiters


class World:
    def __init__(self, scheduler, plan):
        self.scheduler, self.plan, self.sites = scheduler, plan, plan.sites()
        self.observations, self.counts = [], Counter()
        self.attempts, self.receipts = Counter(), {}
        self.paged = {}
        """When the latest page came, by topic and by what it names."""
        self.skipped_s = 0.0
        """How far the store's clock has been put forward."""
        self.calm = self.restored = False
        self._serial, self._activity, self._wanted, self._waiters = count(1), 0, None, Waiters()

    @property
    def now(self):
        return self.scheduler.now + self.skipped_s

    def observe(self, kind, /, **fields):
        if not self.scheduler.over:
            self.observations.append({"at": self.now, "is": kind, **fields})

    def note_activity(self):
        """Something has happened on a worker, and whoever waits for that may strike before anything else does."""
        self._activity += 1
        if self._activity == self._wanted:
            self._waiters.wake()
            self.scheduler.block(0.0001)

    def wait_for_activity(self, number, timeout_s):
        wanted = self._wanted = self._activity + number
        return self._waiters.until(lambda: self._activity >= wanted, timeout_s)

    def fresh(self, site):
        return f"{site}#{next(self._serial)}#"

    def throttle(self, site, attempt):
        if "slow_down" in self.plan.features and not self.calm and self.scheduler.rng.random() < 0.25:
            self.counts["fault: upstream said to slow down"] += 1
            retry_after = self.scheduler.rng.choice((0.05, 0.3, 0.3, 12))
            self.observe("slowed", site=site, attempt=attempt, retry_after=retry_after)
            raise SlowDown(retry_after)

    def act(self, node, key, first, *, honour_key):
        if honour_key and key in self.receipts:
            return self.receipts[key]
        if node.mishap == "declined" or (first and node.mishap == "declined_once"):
            self.counts["fault: upstream declined"] += 1
            raise Declined(node.site)
        if first and node.mishap == "dropped":
            self.counts["fault: upstream dropped the request"] += 1
            raise ConnectionError(node.site)
        receipt = self.receipts[key] = self.fresh(node.site)
        self.observe("happened", site=node.site, receipt=receipt)
        self.note_activity()
        if first and node.mishap == "reply_lost":
            self.counts["fault: upstream's reply lost"] += 1
            raise ConnectionError(node.site)
        return receipt

    def receipt_of(self, site):
        """What an upstream's own records show, whatever the key was."""
        return next(
            (seen["receipt"] for seen in self.observations if (seen["is"], seen.get("site")) == ("happened", site)),
            None,
        )

    def acted_since_a_backup(self, family):
        since = dropwhile(lambda seen: seen["is"] != "backup", self.observations)
        return any(seen["is"] == "began" and (seen["kind"], seen["family"]) == ("effect", family) for seen in since)

    def page(self, message):
        self.note_activity()
        self.scheduler.sleep(0.02)
        if not self.calm and self.scheduler.rng.random() < 0.3:
            self.counts["fault: pager down"] += 1
            return Failure("The pager is down.")
        refs = [*message.runs, *message.holds, *message.reviews]
        self.paged |= {(message.topic, ref): self.now for ref in refs}
        self.observe("paged", topic=message.topic, refs=refs)
        return None
