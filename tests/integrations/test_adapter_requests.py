"""With every adapter, a recorded answer goes only to the request that it answered, and an error is no answer."""

import asyncio
import time

import pytest
from support.llm.jobs import MODELS
from support.llm.requests import askers
from support.llm.rig import RUN
from support.llm.server import OPENING, Fault, answer, script

import becalm

DRAFT = "Write a short and friendly reply to the customer of our shop."
MODERATE = "Say whether this message breaks the rules, with one word."
WIRES = ("chat", "responses", "anthropic")
FIRST, SECOND, THIRD = (f"{answer()}#{number}" for number in range(3))


@pytest.fixture(autouse=True)
def numbered(server):
    server.numbered = True


@becalm.effect
async def send(text):
    return text


def asking(asker, *instructions, then, **job):
    """Code that puts one conversation to the model with each of these instructions."""

    async def code():
        answers = {each: await asker.ask(each, **job) for each in instructions}
        await then(answers[instructions[-1]])
        return answers

    return code


async def wait(_):
    await becalm.receive("go")


@askers()
@pytest.mark.parametrize("draft", [DRAFT, f"{DRAFT} Sign it."], ids=["as it was", "edited too"])
@pytest.mark.parametrize("parked_by", ["a pause", "a wait"])
def test_an_added_request_never_takes_a_recorded_answer(asker, draft, parked_by):
    then = send if parked_by == "a pause" else wait
    asker.pause_at_request(1 if parked_by == "a pause" else None)
    asker.deploy(asking(asker, DRAFT, then=then), "paused" if parked_by == "a pause" else "waiting")
    asker.fleet.send(RUN, "go", None)
    asker.deploy(asking(asker, MODERATE, draft, then=then), "refused")
    assert len(asker.server.requests) == 1


@askers()
def test_after_a_rewind_an_added_request_gets_an_answer_of_its_own(asker):
    asker.pause_at_request(1)
    asker.deploy(asking(asker, DRAFT, then=send), "paused")
    assert "becalm rewind" in asker.deploy(asking(asker, MODERATE, DRAFT, then=send), "refused").because
    asker.fleet.rewind(RUN)
    assert asker.deploy(asking(asker, MODERATE, DRAFT, then=send)).result == {MODERATE: SECOND, DRAFT: THIRD}


@askers()
def test_an_added_request_is_refused_although_the_answer_leads_it_past_the_recorded_one(asker):
    async def moderated():
        if await asker.ask(MODERATE) != "fine":
            return await send("Your message was blocked.")
        return await send(await asker.ask(DRAFT))

    asker.pause_at_request(1)
    asker.deploy(asking(asker, DRAFT, then=send), "paused")
    assert "the send that was pending" in asker.deploy(moderated, "refused").because
    asker.fleet.accept(RUN, name="model")
    assert asker.deploy(moderated).result == "Your message was blocked."


@becalm.effect(review=True)
async def send_reviewed(text):
    return text


@pytest.mark.parametrize("asker", [("openai", "chat")], indirect=True)
@pytest.mark.parametrize("where", [lambda code: code, becalm.step(name="reply")], ids=["in the agent", "in a step"])
@pytest.mark.parametrize("then", [send, send_reviewed], ids=["a pause", "a review"])
@pytest.mark.parametrize("apologises", [False, True])
def test_an_added_request_may_not_lead_the_code_past_a_pending_call(asker, where, then, apologises):
    async def moderated():
        if await asker.ask(MODERATE) != "fine":
            return await send("Your message was blocked.") if apologises else None
        return await then(await asker.ask(DRAFT))

    asker.pause_at_request(1 if then is send else None)
    asker.deploy(where(asking(asker, DRAFT, then=then)), "paused" if then is send else "review")
    for review in asker.fleet.reviews():
        asker.fleet.approve(review.id)
    assert f"the {then.__name__} that was pending" in asker.deploy(where(moderated), "refused").because
    asker.fleet.retry(RUN)
    assert asker.deploy(where(asking(asker, "Be brief.", then=then))).result == {"Be brief.": FIRST}


@pytest.mark.parametrize("asker", [("openai", "chat")], indirect=True)
@pytest.mark.parametrize("where", [lambda code: code, becalm.step(name="reply")], ids=["in the agent", "in a step"])
def test_another_request_does_not_pass_for_the_one_that_was_pending(asker, where):
    async def reply(draft=DRAFT, polish="Polish it."):
        return [await asker.ask(draft), await asker.ask(polish, script(name="polish"))]

    async def moderated():
        if await asker.ask(MODERATE) != "fine":
            return await asker.ask("Apologise.", script(name="apology"))
        return await reply()

    async def edited():
        return await reply("Be brief.", "Shorten it.")

    async def first():
        return await reply()

    asker.pause_at_request(1)
    asker.deploy(where(first), "paused")
    assert "the model that was pending" in asker.deploy(where(moderated), "refused").because
    asker.fleet.retry(RUN)
    assert asker.deploy(where(edited)).result == [FIRST, SECOND]


@askers()
def test_a_request_that_is_added_inside_a_step_never_takes_a_recorded_answer(asker):
    def in_a_step(*instructions):
        @becalm.step
        async def reply():
            return await asking(asker, *instructions, then=send)()

        return reply

    asker.pause_at_request(1)
    asker.deploy(in_a_step(DRAFT), "paused")
    asker.deploy(in_a_step(MODERATE, DRAFT), "refused")
    asker.fleet.retry(RUN)
    assert asker.deploy(in_a_step(DRAFT)).result == {DRAFT: FIRST}


@askers()
@pytest.mark.parametrize("answered", [1, 2])
def test_a_removed_request_leaves_its_answer_to_no_other(asker, answered):
    asker.pause_at_request(answered)
    asker.deploy(asking(asker, MODERATE, DRAFT, then=send), "paused")
    asker.deploy(asking(asker, DRAFT, then=send), "refused")
    assert len(asker.server.requests) == answered


@pytest.mark.parametrize("asker", [("openai", "chat")], indirect=True)
def test_a_pause_lets_a_short_thread_reach_the_request_that_tells_a_removal_from_an_edit(asker):
    async def code():
        await asker.ask(MODERATE)
        await asyncio.to_thread(time.sleep, 0.2)
        await asker.ask(DRAFT)

    asker.pause_at_request(1)
    asker.deploy(code, "paused")
    asker.deploy(asking(asker, DRAFT, then=send), "refused")


@askers()
@pytest.mark.parametrize("edit", ["", " Be brief."], ids=["as they were", "edited too"])
def test_reordered_requests_keep_their_own_answers(asker, edit):
    asker.deploy(asking(asker, MODERATE, DRAFT, then=wait), "waiting")
    asker.fleet.send(RUN, "go", None)
    run = asker.deploy(asking(asker, DRAFT + edit, MODERATE + edit, then=wait, model=f"{MODELS[asker.wire]}-next"))
    assert (run.result, len(asker.server.requests)) == ({MODERATE + edit: FIRST, DRAFT + edit: SECOND}, 2)


@askers()
@pytest.mark.parametrize("answered", [1, 2])
def test_rewritten_prompts_keep_their_answers(asker, answered):
    asker.pause_at_request(answered)
    asker.deploy(asking(asker, MODERATE, DRAFT, then=send), "paused")
    run = asker.deploy(asking(asker, "Moderate.", "Draft.", then=send))
    assert (run.result, len(asker.server.requests)) == ({"Moderate.": FIRST, "Draft.": SECOND}, 2)


@askers()
def test_a_deploy_may_edit_a_recorded_prompt_and_the_pending_conversation_at_once(asker):
    async def code(instructions, name):
        return [await asker.ask(instructions), await asker.ask(instructions, script(name=name))]

    asker.pause_at_request(1)
    asker.deploy(lambda: code(DRAFT, "old"), "paused")
    assert asker.deploy(lambda: code("Be brief.", "new")).result == [FIRST, SECOND]


@askers()
def test_the_same_request_twice_inside_a_step_is_sent_twice(asker):
    @becalm.step
    async def sample():
        return [await asker.ask(), await asker.ask()]

    assert asker.deploy(sample).result == [FIRST, SECOND]


@askers(*WIRES)
def test_an_error_inside_a_stream_is_a_failed_attempt_that_retry_sends_again(asker):
    async def code():
        try:
            return await asker.ask(stream=True)
        except UnboundLocalError:  # A loop over the Responses API's events, which saw no completed response.
            raise RuntimeError("No answer.") from None

    asker.server.faults[0] = [Fault(error_event=True)]
    assert asker.deploy(code, "failed").tokens > 0
    asker.fleet.retry(RUN)
    assert asker.deploy(code).result == SECOND


@askers(*WIRES)
def test_replaying_is_true_while_the_last_recorded_stream_replays(asker, monkeypatch):
    heard = []

    async def hear(job, text):
        heard.append((text, becalm.replaying()))
        await asyncio.sleep(0)

    async def code():
        await send(await asker.ask(stream=True))
        heard.append(("sent", becalm.replaying()))
        await asker.ask(MODERATE, stream=True)

    monkeypatch.setattr("support.llm.jobs.Job.heard", hear)
    asker.pause_at_request(1)
    asker.deploy(code, "paused")
    assert heard == [(word, False) for word in [*OPENING, "#0"]]
    heard.clear()
    asker.deploy(code)
    assert heard == [(word, True) for word in [*OPENING, "#0"]] + [(word, False) for word in ["sent", *OPENING, "#1"]]
