"""Each checker can fail: with the mechanism behind its promise broken, a seed that passes otherwise is caught."""

import asyncio
import random
from itertools import count, islice
from types import SimpleNamespace

import pytest

from becalm.fleet.holds import pausing
from becalm.journal import chain, storage
from becalm.journal.file_changes import FileChanges
from becalm.journal.record import Record
from becalm.ledger import entries as ledger_entries
from becalm.model.actor import SYSTEM
from becalm.notify import alerts, outbox
from becalm.rules import budgets, limits, slowdowns
from becalm.runtime.calls import effects
from becalm.runtime.calls.output import Output
from becalm.runtime.gate import kept_reservations, reviews
from becalm.runtime.replay import validation
from becalm.runtime.state.execution import Call
from becalm.store import events, scopes
from becalm.store.group_commit.session import Session
from becalm.store.holds.in_force import InForce
from becalm.store.runs import claims, locks, runs
from becalm.store.schedules import ticks
from becalm.store.workers import early_validations
from becalm.workspaces.folder import Folder
from proof import checkers
from proof.sim.plan import Plan
from proof.sim.simulation import simulator

TRIES = 150


@pytest.fixture
def catch(monkeypatch):
    """Call it once the test has broken something, with the features, disruptions and kinds of call that show it."""

    def catch(checker, words, *needs):
        def is_caught(seed):
            return any(words in fault for fault in simulate(seed).faults.get(checker.__name__, ()))

        with simulator() as simulate:
            seeds = islice((seed for seed in count() if _ingredients(seed).issuperset(needs)), TRIES)
            seed = next(filter(is_caught, seeds), None)
            assert seed is not None, f"{checker.__name__} noticed nothing."
            monkeypatch.undo()
            assert not simulate(seed).faults

    return catch


def _ingredients(seed):
    plan = Plan.draw(random.Random(seed))
    nodes = [node for node, _ in plan.sites().values()]
    return {*plan.features, *plan.disruptions, *(word for node in nodes for word in (node.kind, node.how, node.mishap))}


def test_parking_with_a_call_in_flight_is_caught(catch, monkeypatch):
    monkeypatch.setattr(Call, "busy", False)
    catch(checkers.calls_finish_and_outcomes_are_durable, "cancelled in flight", "pause")


@pytest.mark.parametrize(
    ("method", "words"), [("_emit_for_agent", "emitted twice"), ("_retract", "attempts of"), ("go_live", "is lost")]
)
def test_output_that_is_doubled_or_lost_is_caught(catch, monkeypatch, method, words):
    def emit_again(self, task, kind, value):
        self._send(kind, None, value)

    monkeypatch.setattr(Output, method, emit_again if method == "_emit_for_agent" else lambda *args: None)
    catch(checkers.nothing_is_repeated_or_lost, words, "kill")


def test_delivering_an_outcome_before_its_commit_is_caught(catch, monkeypatch):
    def hasty(session, write, send=Session.send):
        if write.then is not None and write.calls:
            asyncio.get_running_loop().call_soon(write.then, None)
            write.then = lambda result: None
        send(session, write)

    monkeypatch.setattr(Session, "send", hasty)
    catch(checkers.calls_finish_and_outcomes_are_durable, "before the store had it")


def test_forgetting_outcomes_at_a_resume_is_caught(catch, monkeypatch):
    read = storage.from_bytes
    monkeypatch.setattr(storage, "from_bytes", lambda rows: [e for e in read(rows) if "nth" not in e or "kind" in e])
    catch(checkers.nothing_is_repeated_or_lost, "ran again", "pause")


def test_a_key_that_changes_doubles_an_effect_and_is_caught(catch, monkeypatch):
    key = Call.key.fget
    monkeypatch.setattr(Call, "key", property(lambda call: f"{key(call)}-{call.ex.run.fence}"))
    catch(checkers.nothing_is_repeated_or_lost, "doubled", "idempotent", "kill")


def test_taking_an_unknown_outcome_for_a_failure_is_caught(catch, monkeypatch):
    monkeypatch.setattr(Record, "unsure", False)
    catch(checkers.effects_are_never_retried_on_a_guess, "may have happened", "reply_lost")


def test_trusting_a_key_that_the_upstream_does_not_honour_is_caught(catch, monkeypatch):
    monkeypatch.setattr(effects, "_key_holds", lambda call: True)
    catch(checkers.effects_are_never_retried_on_a_guess, "may have happened", "dropped")


def test_skipping_the_hash_chain_is_caught(catch, monkeypatch):
    def unchecked(run, links, base, head, head_hash):
        return [body for seq, body, _ in links if seq >= base]

    monkeypatch.setattr(chain, "verify", unchecked)
    catch(checkers.no_call_runs_before_validation, "was damaged", "damage", "pause")


def test_going_on_from_an_early_validation_of_a_journal_that_was_edited_since_is_caught(catch, monkeypatch):
    monkeypatch.setattr(early_validations, "still_kept", lambda tx, worker, numbers: set(numbers))
    catch(checkers.no_call_runs_before_validation, "was damaged", "long_pause")


def test_going_on_from_an_early_validation_of_a_run_that_has_moved_is_caught():
    seen = [{"is": kind, "run": "r", "process": by} for kind, by in (("executing", 1), ("began", 2), ("taken_up", 1))]
    assert list(checkers.early_validations_are_up_to_date(SimpleNamespace(of=lambda *kinds: seen)))
    assert not list(checkers.early_validations_are_up_to_date(SimpleNamespace(of=lambda *kinds: seen[::2])))


def test_going_on_under_code_that_differs_is_caught(catch, monkeypatch):
    monkeypatch.setattr(validation, "explain", lambda *difference: None)
    catch(checkers.no_call_runs_before_validation, "as it was recorded", "deploy")


def test_reporting_quiet_too_soon_is_caught(catch, monkeypatch):
    monkeypatch.setattr(pausing, "obstacles", lambda tx, hold: set())
    catch(checkers.quiet_stays_quiet, "was in flight", "pause")


def test_workers_that_ignore_a_hold_are_caught(catch, monkeypatch):
    monkeypatch.setattr(scopes, "held", lambda holds, now: scopes.FALSE)
    monkeypatch.setattr(InForce, "covering", lambda holds, run: [])
    catch(checkers.quiet_stays_quiet, "began under", "pause", "kill")


def test_a_budget_that_overlooks_reservations_is_caught(catch, monkeypatch):
    def spent_only(budget, account, need):
        return "trip" if budgets.short_of(budget, account, account.spent, need) else "go"

    monkeypatch.setattr(budgets, "decide", spent_only)
    catch(checkers.budgets_are_reserved_first, "took budget", "budget", "gather")


def test_keeping_reservations_up_to_the_cap_and_past_it_is_caught(catch, monkeypatch):
    monkeypatch.setattr(budgets, "has_plenty", lambda budget, account, cost: True)
    catch(checkers.budgets_are_reserved_first, "took budget", "budget", "repeats")


def test_charging_a_kept_reservation_that_no_call_took_is_caught(catch, monkeypatch):
    monkeypatch.setattr(kept_reservations, "before_leaving", lambda ex: None)
    catch(checkers.budgets_are_reserved_first, "was charged for", "budget", "repeats")


def test_dropping_a_reviewers_edit_is_caught(catch, monkeypatch):
    edited = reviews._edited
    monkeypatch.setattr(reviews, "_edited", lambda call, edit: edited(call, {}))
    catch(checkers.only_what_was_approved_runs, "what was approved is", "reviewed")


def test_taking_a_failed_page_for_sent_is_caught(catch, monkeypatch):
    record = outbox.record
    monkeypatch.setattr(outbox, "record", lambda tx, delivery, failure: record(tx, delivery, None))
    catch(checkers.what_needs_a_person_is_announced, "nobody was told", "pages", "budget", "pause")


def test_keeping_quiet_about_a_doubt_is_caught(catch, monkeypatch):
    monkeypatch.setattr(alerts, "EVENT_KINDS", [kind for kind in alerts.EVENT_KINDS if kind != "in_doubt"])
    catch(checkers.what_needs_a_person_is_announced, "in_doubt", "pages", "reply_lost", "plain")


def test_logging_an_action_under_another_name_is_caught(catch, monkeypatch):
    add_all = events.add_all
    monkeypatch.setattr(events, "add_all", lambda tx, actor, told: add_all(tx, SYSTEM, told))
    catch(checkers.actions_carry_an_actor_and_cannot_be_altered, "not on record")


def test_a_ledger_that_does_not_compare_its_events_is_caught(catch, monkeypatch):
    monkeypatch.setattr(ledger_entries, "stands_for", lambda entry, salt, text: True)
    catch(checkers.actions_carry_an_actor_and_cannot_be_altered, "actor was altered", "ledger")


def test_a_run_that_is_never_woken_is_caught(catch, monkeypatch):
    monkeypatch.setattr(runs, "wake", lambda tx, numbers: None)
    catch(checkers.every_run_ends, "still waiting", "last_replay")


def test_a_lock_that_a_parked_run_lets_go_of_is_caught(catch, monkeypatch):
    release = claims.release

    def release_and_unlock(tx, released, *actor):
        release(tx, released, *actor)
        locks.leave_all(tx, [run.n for run, *_ in released])

    monkeypatch.setattr(claims, "release", release_and_unlock)
    catch(checkers.runs_take_turns_at_a_lock, "got the lock while", "lock", "pause")


@pytest.mark.parametrize(
    ("name", "broken", "words", "needs"),
    [
        ("skip", lambda tx, actor, schedule, skips: schedule, "skipped 0 times", "freeze"),
        ("in_the_way", lambda tx, schedule: None, "overlaps", "freeze"),
        ("holds_on", lambda tx, schedule, in_force: [], "started under", "pause"),
        ("restores", SimpleNamespace(standing=lambda tx: SimpleNamespace(restored_at=0)), "two runs", "restore"),
    ],
)
def test_a_tick_that_breaks_a_schedules_rules_is_caught(catch, monkeypatch, name, broken, words, needs):
    monkeypatch.setattr(ticks, name, broken)
    catch(checkers.each_tick_starts_one_run_or_is_skipped, words, "schedule", needs)


def test_a_checkpoint_that_forgets_files_is_caught(catch, monkeypatch):
    monkeypatch.setattr(FileChanges, "lists", lambda self, before=None: [])
    catch(checkers.files_follow_the_journal, "did not find what", "workspace")


def test_a_failed_attempt_whose_files_stay_is_caught(catch, monkeypatch):
    monkeypatch.setattr(Folder, "restore", lambda self, *args, **options: self._make())
    catch(checkers.files_follow_the_journal, "an earlier attempt", "workspace", "flaky")


@pytest.mark.parametrize("words", ["at once", "a second"])
def test_a_limit_that_always_has_room_is_caught(catch, monkeypatch, words):
    monkeypatch.setattr(limits.Bucket, "opens_in", lambda *args: 0.0)
    catch(checkers.limits_are_kept, words, "limit")


def test_ignoring_retry_after_is_caught(catch, monkeypatch):
    monkeypatch.setattr(slowdowns, "note_refusal", lambda bucket, refusal: None)
    catch(checkers.limits_are_kept, "Retry-After", "slow_down")
