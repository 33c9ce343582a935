"""The short way through a replay accepts and refuses just what identifying each call does."""

import pytest
from support.embedded import work

import becalm
from becalm.runtime.calls import next_step

CALLS = {
    "the same": ((1, "a"), {}),
    "by keyword": ((1,), {"word": "a"}),
    "by keywords in another order": ((), {"word": "a", "number": 1}),
    "True for 1": ((True, "a"), {}),
    "1.0 for 1": ((1.0, "a"), {}),
    "another number": ((2, "a"), {}),
    "swapped": (("a", 1), {}),
    "a default for what was given": ((1,), {}),
    "one given twice": ((1,), {"number": 1}),
    "by a keyword that it does not take": ((), {"number": 1, "word": "a"}),
    "one too many": ((1, "a", None), {}),
}


@becalm.step
async def echo(number, word="a"):
    return {"got": (number, word)}


@becalm.step(name="echo")
async def echo_by_place(number, /, word="a"):
    return {"got": (number, word)}


def agent_that_calls(args, kwargs, echo=echo):
    @becalm.agent(name="caller")
    async def caller():
        got = [await echo(*args, **kwargs) for _ in range(3)]
        await becalm.receive("go")
        return [*got, await echo(*args, **kwargs)]

    return caller


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("how", CALLS)
def test_it_agrees_with_the_long_way(fleet, url, monkeypatch, how):
    def resumed(run, take):
        fleet.start("caller", id=run)
        work(url, agent_that_calls(*CALLS["the same"]))
        fleet.send(run, "go", 1)
        with monkeypatch.context() as patched:
            patched.setattr(next_step, "take", take)
            work(url, agent_that_calls(*CALLS[how], echo_by_place if "does not take" in how else echo))
        shown = fleet.show(run)
        fleet.cancel(run) if shown.status == "refused" else None
        return shown.status, shown.calls, fleet.result(run) if shown.status == "done" else None

    taken, real = [], next_step.take
    short = resumed("short", lambda *call: taken.append(real(*call)) or taken[-1])
    assert short == resumed("long", lambda *call: None)
    assert (short[0], sum(map(bool, taken))) == (("done", 3) if how in list(CALLS)[:3] else ("refused", 0))
