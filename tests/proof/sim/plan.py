"""A seed becomes a plan. Each turns on a few features only, so that those few meet often."""

from dataclasses import dataclass, replace

from support.generated import programs
from support.generated.programs import MAY_SKIP, Node

LEAVES = programs.LEAVES | {"reviewed": 5, "ask": 1.5, "timed": 3, "patch": 3}
HOWS = programs.HOWS | {"reviewed": ("effect", "quorum", "step"), "timed": ("step", "effect", "key", "message")}
HOWS["effect"] += ("transactional",)
DISRUPTIONS = {
    "pause": 3,
    "long_pause": 3,
    "pause_upstream": 2,
    "interrupt_steps": 1,
    "drain": 2,
    "kill": 4,
    "freeze": 2,
    "isolate": 1,
    "outage": 1,
    "fail_commits": 2,
    "lose_replies": 2,
    "delay_reply": 1,
    "deploy": 2,
    "damage": 1,
    "cancel": 0.5,
    "stop_turn": 1,
    "rewind": 2,
    "prune": 1,
    "restore": 1.5,
}
SILENCING = {"freeze", "isolate", "outage", "delay_reply"}
"""These keep a live worker from renewing its lease."""
FEATURES = {
    "budget": 0.3,
    "pages": 0.15,
    "ledger": 0.05,
    "remote": 0.9,
    "machines": 0.15,
    "mishaps": 0.6,
    "tripwire": 0.1,
    "breaker": 0.05,
    "fragile": 0.1,
    "last_replay": 0.2,
    "blocking": 0.25,
    "lock": 0.1,
    "schedule": 0.08,
    "workspace": 0.12,
    "encrypted": 0.1,
    "limit": 0.15,
    "slow_down": 0.1,
    "repeats": 0.4,
}
BIG = 0.003


@dataclass(frozen=True)
class Plan:
    features: list[str]
    disruptions: list[str]
    programs: list[Node]
    workers: int
    concurrency: int
    lease_s: float
    dead_after_s: float
    drain_s: float
    commit_s: float

    @classmethod
    def draw(cls, rng):
        big = rng.random() < BIG
        features = [name for name, chance in FEATURES.items() if rng.random() < (0.6 if big else chance)]
        kinds = rng.choices(list(DISRUPTIONS), list(DISRUPTIONS.values()), k=12 if big else rng.randint(1, 4))
        disruptions = rng.choices(kinds, k=20 if big else rng.randint(1, 4))
        silences = not SILENCING.isdisjoint(disruptions)
        # Nothing but its lease tells of the death of a worker on another machine.
        short_lease = silences or (
            "machines" in features and not {"kill", "drain", "deploy", "restore"}.isdisjoint(disruptions)
        )
        lease_s = rng.choice((0.4, 1, 1)) if short_lease else 10
        return cls(
            features,
            disruptions,
            _programs(
                rng,
                5 if big else 1 + (rng.random() < 0.2 or "lock" in features),
                big,
                features,
                "deploy" in disruptions,
            ),
            workers=3 if big else 2 if silences or rng.random() < 0.2 else 1,
            concurrency=rng.choice((1, 2, 200, 200)),
            lease_s=lease_s,
            dead_after_s=lease_s if short_lease and rng.random() < 0.5 else 600,  # Most silences outlast the first.
            drain_s=rng.choice((0.02, 25, 25)),
            commit_s=rng.choice((0.0002, 0.002, 0.01)),
        )

    @property
    def tick_lasts_s(self):
        """With two workers, a scheduled run outlasts the next tick."""
        return 1.5 if self.workers > 1 else 0.01

    def sites(self):
        """Each node by its site, with the nodes around it in the same run, outermost first."""

        def walk(node, around):
            yield node.site, (node, around)
            for part in node.parts:
                yield from walk(part, (node,) if node.kind == "spawn" else (*around, node))

        return dict(each for program in self.programs for each in walk(program, ()))


def owed(root):
    """The calls that a run of this program cannot do without."""
    nodes = (node for part in root.parts for node in part.walk(skipping={*MAY_SKIP, "spawn"}))
    return [node.site for node in nodes if node.kind in ("step", "effect", "receive", "reviewed", "spawn")]


def _programs(rng, count, big, features, deploys):
    def some(weights, always):
        return {kind: weight for kind, weight in weights.items() if kind in always or rng.random() < 0.4}

    leaves, forks = some(LEAVES, ("step", "effect")), some(programs.FORKS, ("sequence",))
    if not deploys:
        leaves.pop("patch", None)
    mishaps = programs.MISHAPS[3:] if "mishaps" in features else ("none",)
    drawn = []
    for name in "abcde"[:count]:
        depth = 3 if big or (count == 1 and rng.random() < 0.2) else 2
        program = programs.draw(rng, name, depth=depth, leaves=leaves, forks=forks, hows=HOWS, mishaps=mishaps)
        if "repeats" in features and "budget" in features:
            steps = [Node(f"{name}.repeat{n}", "step", "plain", 0.002) for n in range(5)]
            last = Node(f"{name}.repeats", "sequence", parts=(program.parts[-1], *steps))
            program = replace(program, parts=(*program.parts[:-1], last))
        if "fragile" in features:
            last = Node(f"{name}.last", "sequence", parts=(program.parts[-1], Node(f"{name}.fragile", "fragile")))
            program = replace(program, parts=(*program.parts[:-1], last))
        drawn.append(program)
    return drawn
