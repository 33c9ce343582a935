"""Tests of the shopper, as you would write them for your own agent. Run them: pytest examples"""

from shopper import CHARGES, quote, shopper

from becalm.testing import Harness


def test_a_large_charge_waits_for_approval(becalm_harness: Harness) -> None:
    becalm_harness.fake(quote, lambda shop, item: 9000)
    run = becalm_harness.run(shopper, "cus_1", ["piano"])
    assert run.status == "review"

    (review,) = becalm_harness.fleet.reviews()
    becalm_harness.fleet.approve(review.id)
    assert becalm_harness.work(run.id).result == ["cus_1 paid 9000"]


def test_no_pause_or_crash_changes_what_is_charged(becalm_harness: Harness) -> None:
    report = becalm_harness.stress(shopper, "cus_1", ["lamp"], observe=CHARGES.values)
    assert report.run.result == ["cus_1 paid 604"]
