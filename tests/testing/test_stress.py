import asyncio
from itertools import count

import pytest

import becalm
from becalm.errors import BadInput, NotHappened
from becalm.testing import Unsafe

pytestmark = pytest.mark.slow


def findings(harness, agent, **options):
    with pytest.raises(Unsafe) as caught:
        harness.stress(agent, **options)
    assert all(finding.when in str(caught.value) for finding in caught.value.findings)
    return caught.value.findings


def test_a_sound_agent_passes_with_a_pause_and_a_crash_at_every_boundary(harness):
    charges, mails = {}, []

    @becalm.step
    def price(item):
        return len(item)

    @becalm.effect(idempotent_for="1h")
    async def charge(cents):
        return charges.setdefault(becalm.idempotency_key(), cents)

    @becalm.effect
    async def mail(text):
        mails.append(text)

    @becalm.agent
    async def shopper(item):
        cents = await price(item)
        paid = await charge(cents)
        await mail("Thanks")
        return paid

    report = harness.stress(shopper, "lamp", observe=lambda: [*charges.values(), *mails])
    assert report.run.result == 4
    tried = {when.partition(" (")[0] for when in report.interruptions}
    for upset in ("pause", "crash"):
        for name in ("price", "charge", "mail"):
            assert f"a {upset} as {name} began" in tried
            assert f"a {upset} after {name} returned, before that was recorded" in tried
            assert f"a {upset} after {name} was recorded" in tried
    assert len(mails) == len(charges) == 2 + len(report.interruptions)


def test_parallel_effects_and_an_effect_with_inner_calls_raise_no_false_alarm(harness):
    mails = []

    @becalm.effect
    async def mail(text):
        mails.append(text)
        await asyncio.sleep(0.005)

    @becalm.effect
    async def announce():
        mails.append("heading")
        await mail("inner")

    @becalm.agent
    async def herald():
        await asyncio.gather(mail("outer"), announce())

    assert harness.stress(herald, observe=lambda: mails).run.status == "done"


def test_a_charge_in_a_step_is_reported_as_doubled(harness):
    charges = []

    @becalm.step
    async def charge():
        charges.append({"cents": 5})

    @becalm.agent
    async def careless():
        await charge()

    (finding,) = findings(harness, careless, observe=lambda: charges)
    assert finding.kind == "doubled"
    assert finding.when.startswith("a crash after charge returned")
    assert finding.what == "{'cents': 5} happened twice, and once without it."


def test_a_send_outside_any_call_is_reported_as_doubled_by_a_pause(harness):
    sent = []

    @becalm.agent
    async def chatty():
        sent.append("hello")
        await becalm.uuid()

    first = findings(harness, chatty, observe=lambda: sent, reset=sent.clear)[0]
    assert (first.kind, first.when[:7]) == ("doubled", "a pause")


def test_an_argument_that_is_not_deterministic_is_reported_as_refused(harness):
    ticks = count()

    @becalm.step
    async def look(at):
        return "nothing"

    @becalm.agent
    async def restless():
        await look(next(ticks))
        await look(0)

    found = findings(harness, restless)
    assert {finding.kind for finding in found} == {"refused"}
    assert "recorded  look(at=" in found[0].what


def test_an_idempotent_effect_that_ignores_its_key_is_reported_as_doubled(harness):
    charges = []

    @becalm.effect(idempotent_for="24h")
    def charge(cents):
        charges.append(cents)

    @becalm.agent
    async def trusting():
        await charge(5)

    assert [finding.kind for finding in findings(harness, trusting, observe=lambda: charges)] == ["doubled"]


def test_a_look_up_that_misses_its_effect_is_reported_with_nothing_observed(harness):
    def never_found(key):
        raise NotHappened

    @becalm.effect(reconcile=never_found)
    async def publish():
        return "post-1"

    @becalm.agent
    async def publisher():
        await publish()

    (finding,) = findings(harness, publisher)
    assert finding.what == "the effect publish happened twice, and once without it."


def test_a_look_up_that_invents_its_effect_is_reported_as_lost(harness):
    @becalm.effect(reconcile=lambda key: "post-1")
    async def publish():
        return "post-1"

    @becalm.agent
    async def publisher():
        await publish()

    assert {finding.kind for finding in findings(harness, publisher)} == {"lost"}


def test_state_that_a_step_leaves_in_memory_is_reported_as_a_different_result(harness):
    @becalm.agent
    async def forgetful():
        @becalm.step
        async def research():
            notes.append("found")

        notes = []
        await research()
        await becalm.uuid()
        return notes

    first = findings(harness, forgetful)[0]
    assert (first.kind, first.what) == ("differed", "the result was [], and ['found'] without it.")


def test_a_result_that_varies_by_itself_is_said_to_and_can_be_left_out(harness):
    @becalm.agent
    async def ticketer():
        return {"ticket": await becalm.uuid(), "seat": 4}

    assert [finding.kind for finding in findings(harness, ticketer)] == ["unrepeatable"]
    assert harness.stress(ticketer, compare=lambda result: result["seat"]).run.status == "done"


def test_a_faked_effect_never_reaches_its_real_look_up(harness):
    asked = []

    @becalm.effect(reconcile=asked.append)
    async def publish():
        raise AssertionError("It was really published.")

    @becalm.agent
    async def publisher():
        return await publish()

    harness.fake(publish, lambda: "post-1")
    assert (harness.stress(publisher).run.result, asked) == ("post-1", [])


@pytest.mark.timeout(600)
def test_messages_reviews_doubts_timers_and_children_are_seen_through_in_an_async_test(harness):
    @becalm.effect(review=True)
    async def refund(order):
        raise ConnectionError

    @becalm.agent
    async def waiter():
        await becalm.sleep("2d")
        return "waited"

    @becalm.agent
    async def clerk():
        child = await becalm.spawn(waiter)
        return await refund(await becalm.receive("order")), await child.result()

    def attend(fleet, run):
        if run.status == "review":
            fleet.approve(run.pending[0].ref)
        elif run.status == "in_doubt":
            fleet.resolve(run.id, happened=True, result="refund-1")

    report = asyncio.run(harness.stress.aio(clerk, messages={"order": [17]}, attend=attend))
    assert report.run.result == ("refund-1", "waited")


def test_an_agent_that_never_rests_is_turned_down(harness):
    @becalm.agent
    async def endless():
        while True:
            await becalm.sleep("1h")

    with pytest.raises(BadInput, match="more than 10 boundaries"):
        harness.stress(endless, max_boundaries=10)
