"""A seed becomes a tree of the constructs that people write agents with."""

import random
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

HOUR = 3600
DELAYS = (0, 0, 0.001, 0.003, 0.01, 0.03)
PATIENCE = (0.001, 0.005, 0.02, 0.1, 0.4)

LEAVES = {"step": 5, "effect": 7, "nap": 2, "sleep": 1, "receive": 1, "recorded": 0.5, "insist": 1.5}
FORKS = {
    "sequence": 4,
    "gather": 3,
    "group": 2,
    "as_completed": 2,
    "wait": 1,
    "semaphore": 2,
    "queue": 1.5,
    "either": 1,
    "race": 1.5,
    "failing_group": 1,
    "timeout": 2,
    "outer_step": 3,
    "outer_effect": 0.5,
    "spawn": 1,
}
HOWS = {
    "step": ("plain", "plain", "thread", "flaky", "failing"),
    "effect": ("plain", "idempotent", "looked_up", "thread"),
    "recorded": ("now", "uuid"),
    "as_completed": ("tasks", "coroutines"),
    "semaphore": ("gather", "as_completed"),
    "timeout": ("wait_for", "timeout"),
    "outer_step": ("plain", "flaky"),
}
UNKNOWN = ("dropped", "reply_lost")
"""After these, the caller cannot tell whether the effect happened."""
MISHAPS = ("none",) * 6 + ("declined_once", "declined", *UNKNOWN)
MAY_SKIP = {"either", "race", "failing_group", "timeout"}
"""What is inside these need not happen."""
PARKING = {"sleep", "receive", "spawn", "reviewed", "ask", "timed"}
"""An effect cannot contain these."""


@dataclass(frozen=True)
class Node:
    site: str
    """Unique among all programs, and reached at most once by an agent that nothing interrupts."""
    kind: str
    how: str = ""
    seconds: float = 0
    mishap: str = "none"
    parts: tuple["Node", ...] = ()

    def walk(self, *, skipping=()):
        yield self
        for part in () if self.kind in skipping else self.parts:
            yield from part.walk(skipping=skipping)

    def outline(self, depth=0):
        line = f"{'  ' * depth}{self.site} {self.kind} {self.how} {self.seconds} {self.mishap}".removesuffix(" none")
        return "\n".join([line, *(part.outline(depth + 1) for part in self.parts)])


@lru_cache(maxsize=1024)
def program(seed):
    return draw(random.Random(seed), seed)


def draw(rng, name, *, depth=3, leaves=LEAVES, forks=FORKS, hows=HOWS, mishaps=MISHAPS):
    """A program whose sites begin with `name`. Its parts are the cycles, with a `continue_as_new` between them."""
    numbers = count(1)

    def grow(depth, in_effect=False, kind=None):
        if kind is None:
            kinds = forks if rng.random() < (0, 0.35, 0.7, 1)[depth] else leaves
            kinds = {name: weight for name, weight in kinds.items() if not (in_effect and name in PARKING)}
            (kind,) = rng.choices(list(kinds), list(kinds.values()))
        site, how = f"{name}.{next(numbers)}", rng.choice(hows.get(kind, ("",)))
        seconds = rng.choice(PATIENCE if kind in ("timeout", "insist") else DELAYS)
        if kind == "sleep" and rng.random() < 0.3:
            seconds = HOUR
        possible = [mishap for mishap in mishaps if not (in_effect and mishap in UNKNOWN)]
        mishap = rng.choice(possible) if kind == "effect" else "none"
        parts = ()
        if kind == "insist":
            parts = (grow(0, in_effect, "effect" if in_effect or rng.random() < 0.7 else "receive"),)
        elif kind in forks:
            width = rng.randint(1, 2) if kind in ("timeout", "spawn") or "outer" in kind else rng.randint(2, 3)
            parts = tuple(grow(depth - 1, in_effect or kind == "outer_effect") for _ in range(width))
        return Node(site, kind, how, seconds, mishap, parts)

    return Node(f"{name}.0", "sequence", parts=tuple(grow(depth) for _ in range(rng.choice((1, 1, 1, 2)))))


def seed_of(site):
    return int(site.partition(".")[0])


@lru_cache(maxsize=16384)
def find(site):
    return next(node for node in program(seed_of(site)).walk() if node.site == site)
