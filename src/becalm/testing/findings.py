"""What a stress test found, and how an interrupted run is compared with an undisturbed one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from becalm.fleet.runs.details import RunDetail

Kind = Literal["doubled", "lost", "differed", "refused", "unrepeatable"]
SHORT = 300


@dataclass(frozen=True)
class Finding:
    """One way in which an interruption changed what the agent did."""

    kind: Kind
    when: str
    """The interruption that caused it, such as "a crash after charge returned"."""
    what: str

    def __str__(self) -> str:
        return f"With {self.when}: {self.what}"


@dataclass(frozen=True)
class Report:
    """What a stress test tried, when it found nothing."""

    run: RunDetail
    """The run that nothing interrupted, with its exact result."""
    interruptions: list[str]
    """Each pause and crash that was tried."""


class Unsafe(AssertionError):
    """A pause or a crash changed what an agent did."""

    def __init__(self, agent: str, findings: Sequence[Finding]) -> None:
        lines = (str(finding).replace("\n", "\n    ") for finding in findings)
        super().__init__("\n  ".join([f"{agent} is not safe to interrupt.", *lines]))
        self.findings = list(findings)


@dataclass(frozen=True)
class Outcome:
    """What one trial's run did."""

    run: RunDetail
    aspects: dict[str, object]
    """What must be equal, by the name that a finding gives it."""
    effects: list[object]
    refusal: str | None


def differences(expected: Outcome, found: Outcome) -> Iterator[tuple[Kind, str]]:
    def counted(effects: Sequence[object]) -> Iterator[str]:
        for effect in _distinct(effects):
            count, usual = found.effects.count(effect), expected.effects.count(effect)
            yield f"{_short(effect)} happened {_times(count)}, and {_times(usual)} without it."

    yield from (("doubled", what) for what in counted(without(found.effects, expected.effects)))
    if found.refusal is not None:
        yield "refused", f"the run was refused, so its code outside calls is not deterministic.\n{found.refusal}"
        return
    yield from (("lost", what) for what in counted(without(expected.effects, found.effects)))
    for name, value in found.aspects.items():
        if value != expected.aspects[name]:
            why = f"\n{found.run.because}" if found.run.because else ""
            yield "differed", f"{name} was {_short(value)}, and {_short(expected.aspects[name])} without it.{why}"
            return


def without(these: Sequence[object], those: Sequence[object]) -> list[object]:
    """By equality alone, because what a test observes is often a dict."""
    left = list(these)
    for each in those:
        if each in left:
            left.remove(each)
    return left


def _distinct(values: Sequence[object]) -> list[object]:
    return [each for at, each in enumerate(values) if each not in values[:at]]


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= SHORT else f"{text[:SHORT]}…"
