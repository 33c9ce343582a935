"""Values and errors are the same live and replayed, on every store."""

import dataclasses
import datetime as dt
import threading

import pydantic
import pytest
from support import values
from support.embedded import work, working
from support.processes import reaches
from support.world import did, lines

import becalm
from becalm.errors import Conflict, Unstorable
from becalm.journal import codec


def replay_elsewhere(fleet, cli):
    fleet.send("r", "go", None)
    cli.env["PYTHONHASHSEED"] = "12345"
    cli.work(file="support.values")


def nested(depth):
    return [] if depth == 0 else [nested(depth - 1)]


def test_every_kind_of_value_is_the_same_live_and_replayed_in_another_process(fleet, cli, url):
    expected = [values.describe(value) for value in values.SAMPLES]
    becalm.run(values.collector, id="r", url=url)
    assert lines("seen") == expected
    replay_elsewhere(fleet, cli)
    assert lines("seen") == expected * 2
    assert [values.describe(value) for value in fleet.result("r", timeout=0)] == expected
    assert len(lines("made")) == len(expected)


def test_an_error_with_its_own_constructor_reaches_the_same_handler_on_replay(fleet, cli, url):
    expected = ascii((values.Declined, "declined with 402", 402, dt.timedelta(seconds=5), KeyError("card")))
    becalm.run(values.catcher, id="r", url=url)
    replay_elsewhere(fleet, cli)
    assert (fleet.show("r").status, lines("seen"), lines("made")) == ("done", [expected] * 2, ["error"])


def test_a_value_of_another_type_is_refused_with_its_field_named(url):
    @becalm.step
    async def connect(options=None):
        return {"offers": [values.Offer(threading.Lock())]}

    @becalm.agent
    async def caller():
        with pytest.raises(Unstorable, match=r"argument options of connect.*lock.*ignore=\['options'\]"):
            await connect({"lock": threading.Lock()})
        await connect()

    run = becalm.run(caller, url=url)
    assert (run.status, run.calls) == ("failed", 1)
    assert 'the result of connect: ["offers"][0].cents' in run.error


def test_changing_a_value_after_it_was_recorded_changes_nothing_that_is_stored(fleet, url, world):
    kept, given = ["from the step"], ["input"]

    @becalm.step
    async def fetch(query):
        return kept

    @becalm.agent
    async def meddler(query: list[str]):
        found = await fetch(query)
        did("seen", (query, found))
        for changed in (found, kept, query):
            changed.append("changed")
        await becalm.receive("go")

    fleet.start(meddler, given, id="r")
    given.append("changed")
    work(url, meddler)
    fleet.send("r", "go", None)
    work(url, meddler)
    run = fleet.show("r")
    assert (run.status, run.input) == ("done", {"query": ["input"]})
    assert (run.timeline[0].args, run.timeline[0].result) == ({"query": ["input"]}, ["from the step"])
    assert lines("seen") == [str((["input"], ["from the step"]))] * 2


@pytest.mark.parametrize(
    ("make", "size", "limit"),
    [(lambda: "x" * 17 * 2**20, "17", "16"), (lambda: nested(codec.MAX_DEPTH + 5), "", str(codec.MAX_DEPTH))],
    ids=["size", "depth"],
)
def test_a_value_past_a_limit_is_one_error_and_no_retry(url, world, make, size, limit):
    @becalm.step(retry=becalm.Retry(attempts=5, backoff="1ms"))
    async def download():
        did("attempts", "x")
        return make()

    @becalm.agent
    async def greedy():
        await download()

    run = becalm.run(greedy, url=url)
    assert (run.status, lines("attempts")) == ("failed", ["x"])
    assert all(part in run.error for part in ("Unstorable", "download", size, limit)), run.error


def test_starting_an_id_twice_is_one_run_and_other_input_is_an_error(fleet, url, world):
    @becalm.agent
    async def once(items: list[str], note: str = ""):
        did("runs", items)

    fleet.start(once, ["a"], id="r")
    fleet.start(once, input={"items": ["a"]}, id="r")
    work(url, once)
    assert fleet.start("once", ["a"], id="r").status == "done"
    for other in ((once, ["b"]), ("another", ["a"])):
        with pytest.raises(Conflict, match="already exists"):
            fleet.start(*other, id="r")
    work(url, once)
    assert (len(fleet.ls()), lines("runs")) == (1, ["['a']"])


def test_secrets_and_ignored_arguments_are_live_and_never_stored(fleet, url, world):
    @dataclasses.dataclass
    class Login:
        user: str
        password: pydantic.SecretStr

    @becalm.effect(ignore="token", idempotent_for="1h")
    async def sign_in(login, token, pin=pydantic.SecretStr("hunter-pin")):  # noqa: B008
        did("used", [login.password.get_secret_value(), token, pin.get_secret_value()])
        if len(lines("used")) == 1:
            raise ConnectionError

    @becalm.agent
    async def user():
        edition = len(lines("used"))
        becalm.state()["login"] = login = Login("ops", pydantic.SecretStr(f"hunter-{edition}"))
        await sign_in(login, f"hunter-token-{edition}")
        await becalm.receive("go")

    assert "hunter" not in repr(becalm.run(user, id="r", url=url))
    fleet.send("r", "go", None)
    assert becalm.run(user, id="r", url=url).status == "done"
    assert lines("used") == [str(["hunter-0", "hunter-token-0", "hunter-pin"])] * 2
    with fleet._store.read() as tx:
        stored = repr([tx.run(f"SELECT * FROM {table}") for table in ("journal", "runs", "events", "workers")])
    assert "ops" in stored and "hunter" not in stored


def test_any_text_in_an_error_or_the_state_can_be_stored(url):
    awkward = "\0 \ud83d"

    @becalm.effect
    async def send():
        raise ConnectionError(awkward)

    @becalm.agent
    async def talker(doubtful: bool):
        becalm.state().update({awkward: awkward, 1: threading.Lock(), "$": "tuple"})
        if doubtful:
            await send()
        raise ValueError(awkward)

    for doubtful, status in ((True, "in_doubt"), (False, "failed")):
        run = becalm.run(talker, doubtful, url=url)
        assert (run.status, run.state[awkward]) == (status, awkward)
        assert "Cannot record" in run.state["1"]


@pytest.mark.parametrize("inside", ["agent", "step", "effect"])
def test_a_result_that_the_new_code_cannot_load_refuses_the_run(fleet, url, world, inside):
    def deploy(*fields):
        Quote = dataclasses.make_dataclass("Quote", fields)

        @becalm.step
        async def quote():
            return Quote(*fields)

        async def work_with_it():
            await quote()
            if len(fields) == 1:
                await (fail() if inside == "effect" else becalm.receive("go"))

        async def fail():
            fleet.pause(all=True, reason="deploy", id="h", wait=False)
            raise ConnectionError

        wrap = {"agent": lambda fn: fn, "step": becalm.step, "effect": becalm.effect(idempotent_for="1h")}[inside]

        @becalm.agent(version=str(len(fields)))
        async def quoter():
            await wrap(work_with_it)()

        return quoter

    becalm.run(deploy("cents"), id="r", url=url)
    if inside == "effect":
        fleet.resume("h")
    else:
        fleet.send("r", "go", None)
    with working(url, deploy("cents", "currency")):
        assert "currency" in reaches(fleet, "r", "refused").because
