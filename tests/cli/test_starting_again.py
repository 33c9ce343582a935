"""Starting what may have been started before: no row is dropped on a guess, and no work is done twice."""

import datetime as dt
import json

import pydantic
import pytest
from support.embedded import advance_clock, work
from support.world import did, lines

import becalm
from becalm.errors import Conflict
from becalm.journal import codec
from becalm.store import events
from becalm.store.runs import runs

MONDAY = "customer,item\nann,lamp\nbo,desk\n"


@becalm.effect
async def ship(what):
    did("shipped", what)


@becalm.agent
async def shipper(customer: str, item: str, due: dt.date | None = None):
    await ship(f"{customer} {item}")


@becalm.agent
async def keeper(row: dict):
    await ship(json.dumps(row))


@becalm.agent
async def spreader(**row):
    await ship(json.dumps(row))


class Order(pydantic.BaseModel):
    customer: str
    item: str


@becalm.agent
async def modeller(order: Order):
    await ship(f"{order.customer} {order.item}")


@becalm.agent
async def parent(id: str):
    await becalm.spawn(shipper, "ann", "lamp", id=id)


AGENTS = (shipper, keeper, spreader, modeller, parent)


@pytest.fixture
def start(here, url):
    """Start a file, and work on its runs."""

    def start(text, *options, agent="shipper", status=0, name="rows.csv"):
        (here.folder / name).write_text(text)
        done = here("start", agent, "--from", name, *options, status=status)
        work(url, *AGENTS)
        return done.stderr

    return start


@pytest.fixture(params=["schema", "no schema"])
def either_way(request, url):
    if request.param == "schema":
        work(url, *AGENTS)


def shipped():
    return sorted(lines("shipped"))


def prune(fleet):
    advance_clock(fleet, 60)
    assert fleet.prune(older_than="1s").runs


@pytest.mark.parametrize("tuesday", ["ann,lamp\ncy,rug\n", "ann,lamp\n"], ids=["overlap", "subset"])
def test_a_repeat_order_in_another_file_is_refused_and_then_shipped_once(start, tuesday):
    start(MONDAY)
    text = f"customer,item\n{tuesday}"
    refusal = start(text, status=1)
    assert all(part in refusal for part in ("line 2", "--shared-rows start", "--shared-rows skip"))
    assert shipped() == ["ann lamp", "bo desk"]
    for options in (["--shared-rows", "start"], ["--shared-rows", "start"], [], ["--shared-rows", "skip"]):
        start(text, *options)
    assert shipped() == sorted(["ann lamp", "bo desk", *tuesday.replace(",", " ").splitlines()])


def test_a_file_that_has_grown_starts_its_new_rows_when_told_to_skip(start):
    start(MONDAY)
    start(MONDAY + "cy,rug\n", status=1)
    assert "Started 1 run. 2 had been started already." in start(MONDAY + "cy,rug\n", "--shared-rows", "skip")
    assert "first started" in start(MONDAY + "cy,rug\n")
    assert shipped() == ["ann lamp", "bo desk", "cy rug"]


def test_rows_of_two_earlier_files_are_not_taken_for_either(start):
    start(MONDAY)
    start("customer,item\ncy,rug\n")
    start("customer,item\nann,lamp\ncy,rug\n", status=1)


def test_the_same_file_says_when_it_was_first_started_however_it_is_saved(start, fleet, either_way):
    start("customer,item,due\nann,lamp,2030-01-31\nbo,desk,2030-02-01\n")
    first = dt.datetime.fromtimestamp(fleet.ls()[0].created_at, dt.UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    resaved = "Item;Customer;Due\ndesk;bo;01.02.2030\nlamp;ann;31.01.2030\n"
    assert f"first started {first}" in start(resaved)
    prune(fleet)
    assert f"first started {first}" in start(resaved)
    assert shipped() == ["ann lamp", "bo desk"]


# As format 1 read this file for `keeper`: the id that it derived, and the input with a schema and without.
EXPORT = "orderID,Body (HTML),Notes\n1,x,\n"
AS_FIRST_READ = {"order_id": "1", "body_(html)": "x"}


@pytest.mark.parametrize("input", [AS_FIRST_READ, {"row": AS_FIRST_READ}], ids=["no schema", "schema"])
@pytest.mark.parametrize(
    ("text", "id"), [(EXPORT, "run-4ilnzzds5qy542cy"), ("id,orderID,Body (HTML),Notes\na,1,x,\n", "a")]
)
def test_a_file_that_format_1_started_stays_harmless(start, fleet, url, input, text, id):
    if id == "a":
        input = {"row": {"id": id, **AS_FIRST_READ}} if "row" in input else {"id": id, **input}
    entry = {"is": "start", "run": id, "agent": "keeper", "input": input, "json": True, "nonce": "0"}
    with fleet._store.write() as tx:
        runs.create(tx, [runs.NewRun(id, "keeper", {}, codec.dumps(entry))])
        events.add(tx, fleet._actor, "start", run=id, agent="keeper")
        tx.run("UPDATE fleet SET unlisted_upto = ?", events.last(tx))
    work(url, *AGENTS)
    assert "first started" in start(text, agent="keeper")
    prune(fleet)
    assert "first started" in start(text, agent="keeper")
    assert len(shipped()) == 1


@pytest.mark.parametrize("agent", ["keeper", "spreader"])
def test_keys_and_empty_cells_arrive_as_written(start, either_way, agent):
    start(EXPORT, agent=agent)
    assert shipped() == ['{"orderID": "1", "Body (HTML)": "x", "Notes": ""}']


@pytest.mark.parametrize("agent", ["shipper", "modeller"])
def test_columns_that_the_agent_does_not_take_are_left_out_and_named(start, fleet, either_way, agent, request):
    said = start("Customer,Region,Item,Created At\nann,EU,lamp,2030\n", agent=agent)
    assert ("will be left out" if "no schema" in request.node.name else "'Region', 'Created At'") in said
    assert shipped() == ["ann lamp"]


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_ids_come_from_the_named_column_or_from_none(start, fleet, either_way, name):
    def file(*rows):
        header = ["Id", "Order No", "customer", "item"] if len(rows[0]) == 4 else ["Id", "customer", "item"]
        if name == "rows.csv":
            return "".join(",".join(row) + "\n" for row in (header, *rows))
        return "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)

    numbered = file(("7", "a-1", "ann", "lamp"), ("7", "a-2", "bo", "desk"))
    assert "no column 'Order'" in start(numbered, "--id-column", "Order", name=name, status=1)
    start(numbered, "--id-column", "order_no", name=name)
    assert {run.id for run in fleet.ls()} == {"a-1", "a-2"}
    repeated = file(("7", "cy", "rug"), ("7", "di", "rug"))
    assert "--no-id-column" in start(repeated, name=name, status=1)
    start(repeated, "--no-id-column", name=name)
    start(file(("", "ed", "rug"), ("", "fay", "rug")), name=name)
    assert shipped() == ["ann lamp", "bo desk", "cy rug", "di rug", "ed rug", "fay rug"]


def test_a_pruned_id_is_never_started_again(here, start, fleet, url):
    given = ["--id", "order-17", "--input", '{"customer": "ann", "item": "lamp"}']
    work(url, *AGENTS)
    here("start", "shipper", *given)
    work(url, *AGENTS)
    prune(fleet)
    assert "was pruned" in here("start", "shipper", *given, status=1).stderr
    for again in (fleet.start, lambda *args, id: becalm.run(*args, id=id, url=url)):
        with pytest.raises(Conflict, match="order-17 has already run and was pruned"):
            again(shipper, "ann", "lamp", id="order-17")
    fleet.start(parent, "order-17", id="p")
    assert "line 2 may be other work" in start("id,customer,item\norder-17,ann,desk\n", status=1)
    assert "was pruned" in fleet.show("p").error
    start("id,customer,item\norder-17,ann,lamp\norder-18,bo,desk\n")
    assert shipped() == ["ann lamp", "bo desk"]
