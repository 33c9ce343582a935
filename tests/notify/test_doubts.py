"""A run in doubt is paged whatever else happens to it meanwhile."""

from support.embedded import work

import becalm
from becalm.store import events


@becalm.effect
async def charge() -> None:
    raise TimeoutError


@becalm.step
async def greet(words: str) -> None: ...


def payer(words):
    @becalm.agent(name="payer", version=words)
    async def pay() -> None:
        await greet(words)
        await charge()

    return pay


def doubts_announced(fleet):
    with fleet._store.read() as tx:
        return len(events.between(tx, 0, events.last(tx), ["in_doubt"]))


def test_an_effect_that_is_cut_off_again_after_it_was_resolved_is_announced_again(fleet, cli):
    cli.write("""
        @becalm.effect
        async def charge():
            did("tries", 1)
            die_once(len(lines("tries")))

        @becalm.agent
        async def payer():
            await charge()
    """)
    fleet.start("payer", id="a")
    for doubts in (1, 2):
        cli.work(status=-9)
        cli.work()
        assert (fleet.show("a").status, doubts_announced(fleet)) == ("in_doubt", doubts)
        fleet.resolve("a", happened=False, if_version=fleet.show("a").pending[0].version)


def test_a_doubt_that_is_only_looked_at_again_is_announced_once(fleet, url):
    fleet.start("payer", id="a")
    work(url, payer("hello"))
    fleet.send("a", "news", None)
    work(url, payer("hello"))
    assert (fleet.show("a").status, doubts_announced(fleet)) == ("in_doubt", 1)


def test_a_doubt_is_not_taken_as_dealt_with_while_its_run_has_another_status(fleet, url, receiver):
    fleet.set_notifier("hook", receiver.url, on="in_doubt")
    for id in "ab":
        fleet.start("payer", id=id)
        work(url, payer("hello"))
    assert [page["runs"] for page in receiver.pages] == [["a"]]
    fleet.send("b", "news", None)
    work(url, payer("other words"))
    assert fleet.show("b").status == "refused"
    fleet.resolve("a", happened=True)
    work(url, payer("other words"))
    work(url, payer("hello"))
    assert (fleet.show("a").status, fleet.show("b").status) == ("done", "in_doubt")
    assert [page["runs"] for page in receiver.pages] == [["a"], ["b"]]


def test_a_doubt_that_a_restore_brings_back_is_paged_again(fleet, url, receiver, tmp_path):
    fleet.set_notifier("hook", receiver.url, on="in_doubt")
    fleet.start("payer", id="a")
    work(url, payer("hello"))
    fleet.backup(tmp_path / "backup")
    fleet.resolve("a", happened=True)
    fleet.restore(tmp_path / "backup")
    work(url, payer("hello"))
    assert [page["runs"] for page in receiver.pages] == [["a"], ["a"]]
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 2
