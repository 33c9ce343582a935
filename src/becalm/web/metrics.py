"""Prometheus metrics, read from the store at each scrape, so that any one server speaks for the whole fleet."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import get_args

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from becalm.fleet.fleet import Fleet
from becalm.fleet.overview import Measures
from becalm.fleet.workers import State
from becalm.rules.holds import HoldKind
from becalm.web.access import AsViewer

router = APIRouter(include_in_schema=False)

_SPANS = {
    "to_quiet": "From placing a hold until its scope was quiet.",
    "held": "From placing a hold until it was lifted.",
    "to_resume": "From lifting a hold until its runs were validated.",
}


@router.get("/metrics")
def metrics(fleet: AsViewer) -> Response:
    return Response(generate_latest(_FleetCollector(fleet)), media_type=CONTENT_TYPE_LATEST)


@dataclass(frozen=True)
class _FleetCollector(Collector):
    fleet: Fleet

    def collect(self) -> Iterator[Metric]:
        now = self.fleet._measures()
        tally, states = now.tally, Counter[str](worker.state for worker in now.workers)
        oldest_s = tally.now - (tally.oldest_review_at or tally.now)
        yield _by("becalm_runs", "Runs in the store.", "status", now.runs)
        workers = {state: states[state] for state in get_args(State)}
        yield _by("becalm_workers", "Workers that the store knows.", "state", workers)
        yield GaugeMetricFamily("becalm_reviews_open", "Reviews that wait for a person.", tally.reviews)
        yield GaugeMetricFamily("becalm_oldest_review_age_seconds", "Age of the oldest open review, or 0.", oldest_s)
        yield GaugeMetricFamily("becalm_doubts", "Runs with an effect in doubt.", tally.doubts)
        yield from _holds(now)
        yield from _money(now)
        yield from _schedules(now)
        yield from _limits(now)


def _holds(now: Measures) -> Iterator[Metric]:
    # By kind and not by id: there can be a hold for every run.
    held = {kind: now.holds.get(kind, (0, now.tally.now)) for kind in get_args(HoldKind)}
    kinds = {kind: count for kind, (count, _) in held.items()}
    ages = {kind: now.tally.now - oldest for kind, (_, oldest) in held.items()}
    yield _by("becalm_holds", "Holds that are not lifted.", "kind", kinds)
    yield _by("becalm_oldest_hold_age_seconds", "Age of the oldest hold that is not lifted, or 0.", "kind", ages)
    for span, (count, total_s) in now.hold_durations.items():
        yield SummaryMetricFamily(f"becalm_hold_{span}_seconds", _SPANS[span], count_value=count, sum_value=total_s)


def _money(now: Measures) -> Iterator[Metric]:
    # Gauges, because pruning a run takes its spend away.
    spent = now.spend_by_agent.items()
    yield _by("becalm_spend_usd", "Dollars spent by stored runs.", "agent", {k: float(v.usd) for k, v in spent})
    yield _by("becalm_spend_tokens", "Tokens used by stored runs.", "agent", {k: v.tokens for k, v in spent})
    used = {budget.name: float(budget.spent.usd) for budget in now.budgets}
    caps = {b.name: float(b.usd + b.granted_usd) for b in now.budgets if b.usd is not None and not b.each_run}
    yield _by("becalm_budget_spent_usd", "Dollars spent in a budget's present period.", "budget", used)
    yield _by("becalm_budget_cap_usd", "A shared budget's dollar cap, with grants.", "budget", caps)


def _schedules(now: Measures) -> Iterator[Metric]:
    ticks = CounterMetricFamily("becalm_schedule_ticks", "Ticks that were dealt with.", labels=["schedule", "outcome"])
    for each in now.schedules:
        ticks.add_metric([each.name, "started"], each.started)
        ticks.add_metric([each.name, "skipped"], each.skipped)
    yield ticks
    late = {each.name: now.tally.now - (each.due_since or now.tally.now) for each in now.schedules}
    yield _by("becalm_schedule_late_seconds", "Age of the oldest tick that is still due, or 0.", "schedule", late)


def _limits(now: Measures) -> Iterator[Metric]:
    # By limit and not by the label's value: there can be one for every customer.
    for name, about, values in (
        ("calls_waiting", "Calls that wait for a limit on workers.", {it.name: it.waiting for it in now.limits}),
        ("runs_parked", "Runs that have parked until a limit has room.", {it.name: it.parked for it in now.limits}),
        ("in_flight", "Calls that hold a limit's slots.", {it.name: it.in_flight for it in now.limits if it.at_once}),
    ):
        yield _by(f"becalm_limit_{name}", about, "limit", values)
    rates = {each.name: each.learnt_rate for each in now.limits if each.learnt_rate}
    yield _by("becalm_slowdown_calls_per_second", "The rate of an upstream that said to slow down.", "limit", rates)


def _by(name: str, about: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
