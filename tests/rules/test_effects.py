"""What is done next about an effect, for each state of its record."""

import pytest

from becalm.journal.record import Record
from becalm.rules.effects import Action, key_holds, may_take_over, next_action, retry_at

INTENT = {"at": 100.0, "idempotent_s": 60.0}
RETRY, FINAL = {"retry_at": 105.0}, {}


def record(**state):
    made = Record({"call": "c", "name": "charge", "kind": "effect", "nth": 0, "args": {}}, 1, 1, 0)
    vars(made).update(state)
    return made


RECORDS = {
    "new": None,
    "in review": record(review={}),
    "approved": record(review={}, decision={}),
    "cut off": record(intent=INTENT, attempting=True),
    "failed, may retry": record(intent=INTENT, failure=RETRY),
    "failed for good": record(intent=INTENT, failure=FINAL),
    "unclear, may retry": record(intent=INTENT, failure=RETRY, unknown=True),
    "unclear, no retry left": record(intent=INTENT, failure=FINAL, unknown=True),
    "happened, result lost": record(intent=INTENT, failure={"happened": True}, unknown=True),
    "ruled out": record(intent=INTENT),
    "resolved": record(intent=INTENT, known={"result": 1}),
}


@pytest.mark.parametrize(
    ("state", "with_key", "without_key", "after_a_restore"),
    [
        ("new", "TRY", "TRY", "TRY"),
        ("in review", "TRY", "TRY", "PRESUME"),
        ("approved", "TRY", "TRY", "TRY"),
        ("cut off", "TRY_AGAIN", "FIND_OUT", "TRY_AGAIN"),
        ("failed, may retry", "TRY_AGAIN", "TRY_AGAIN", "TRY_AGAIN"),
        ("failed for good", "RAISE", "RAISE", "RAISE"),
        ("unclear, may retry", "TRY_AGAIN", "FIND_OUT", "TRY_AGAIN"),
        ("unclear, no retry left", "FIND_OUT", "FIND_OUT", "TRY_AGAIN"),
        ("happened, result lost", "FIND_OUT", "FIND_OUT", "FIND_OUT"),
        ("ruled out", "TRY_AGAIN", "TRY_AGAIN", "TRY_AGAIN"),
        ("resolved", "RETURN", "RETURN", "RETURN"),
    ],
)
def test_the_next_action(state, with_key, without_key, after_a_restore):
    """After a restore, the gate stops TRY and TRY_AGAIN and records that the attempt may have been made."""

    def action(*, restored=False, key_holds=False):
        return next_action(RECORDS[state], reviewed=False, restored=restored, key_holds=key_holds).name

    assert (action(key_holds=True), action(), action(restored=True)) == (with_key, without_key, after_a_restore)


def test_a_restore_is_dealt_with_before_reviewers_are_asked():
    assert next_action(None, reviewed=True, restored=True, key_holds=False) is Action.PRESUME


@pytest.mark.parametrize(
    ("state", "declared_s", "now", "holds"),
    [
        (RECORDS["cut off"], 60, 159.9, True),
        (RECORDS["cut off"], 60, 160, False),
        (RECORDS["cut off"], 600, 160, False),
        (RECORDS["cut off"], 10, 110, False),
        (RECORDS["cut off"], None, 100, False),
        (record(intent={"at": 100.0, "idempotent_s": None}), 60, 100, False),
        (record(intent=INTENT, other_key=True), 60, 100, False),
        (None, 60, 100, False),
    ],
)
def test_a_key_holds_only_while_the_old_code_and_the_new_both_say_so(state, declared_s, now, holds):
    assert key_holds(state, declared_s, now) is holds


def test_only_an_effect_that_can_be_tried_again_backs_off():
    states = ("failed, may retry", "unclear, may retry", "failed for good")
    assert [retry_at(RECORDS[state], key_holds=False) for state in states] == [105, None, None]
    assert [retry_at(RECORDS[state], key_holds=True) for state in states] == [105, 105, None]


def test_only_a_call_that_has_changed_nothing_takes_over_an_unclaimed_effect():
    may = [state for state, each in RECORDS.items() if may_take_over(each)]
    assert may == ["new", "in review", "approved", "failed, may retry", "ruled out"]
