"""A conversation whose answers are cut off once, for the tests of those who follow it."""

import re

import becalm
from becalm.runtime.adapters import emit_text
from support.world import lines, wait_at


@becalm.step(retry=becalm.Retry(attempts=2, backoff="10ms"))
async def answer(question):
    """Says it all and waits at "first". The first time it then fails, says it again, and waits at "second"."""
    for word in re.findall(r"[^ ]+ ?", question):
        emit_text(word)
    if not lines("at-first"):
        await wait_at("first")
        raise ConnectionError("Cut off.")
    await wait_at("second")


@becalm.effect(review=True)
async def refund():
    becalm.emit({"refunded": 2**53 + 1})


@becalm.agent
async def chat():
    while (question := await becalm.receive("message")) != "bye":
        becalm.emit({"id": f"asked-{len(question)}", "role": "user", "content": question})
        async with becalm.stoppable() as turn:
            if question == "refund":
                await becalm.sleep("1h")
                await refund()
            elif question == "fail":
                raise ValueError("The password is hunter2.")
            else:
                await answer(question)
        if turn.stopped:
            becalm.emit({"stopped": True})
