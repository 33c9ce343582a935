import json
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, BeforeValidator

from becalm.fleet.input_files import rows
from becalm.model.columns import read_row
from becalm.model.errors import BadInput
from becalm.model.inputs import coerce_input, name_input, schema_of


def shopper(customer_name: str, zip: str, cents: int, rush: bool = False): ...


CLEAN = "customer_name,zip,cents,rush\nJosé,00123,1999,true\nAnn,90210,5,\n"
INPUTS = [
    {"customer_name": "José", "zip": "00123", "cents": 1999, "rush": True},
    {"customer_name": "Ann", "zip": "90210", "cents": 5},
]
SAVED = {
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "sep line": "sep=|\n" + CLEAN.replace(",", "|"),
    "header case": CLEAN.replace("customer_name,zip", "Customer Name,ZIP"),
    "padding": CLEAN.replace(",", " , ").replace("Ann", ' "Ann"'),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": "Orders for March\n" + CLEAN,
    "padded title": "Orders,,,\nExported:,2030-01-31,,\n" + CLEAN,
    "resaved": CLEAN.replace("true", "TRUE").replace("1999", "1999.00").replace("00123", '="00123"'),
    "reordered": "rush,cents,zip,customer_name\n,5,90210,Ann\ntrue,1999,00123,José",
    "json": json.dumps(INPUTS, indent=2),
    "json lines": "\n\n".join(map(json.dumps, INPUTS)),
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")

    def read(content, fn=shopper, name="rows.txt", agent="shopper"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        read.last = rows.read_file(folder / name, agent, fn and schema_of(fn))
        return read.last.rows

    return read


def as_a_worker_reads(fn, row, file):
    given = read_row("agent", schema_of(fn), row.input, file.reading)
    return coerce_input("agent", fn, name_input("agent", schema_of(fn), given))


def test_cells_take_the_types_that_the_agent_asks_for(read):
    assert [(row.line, row.input) for row in read(CLEAN)] == [(2, INPUTS[0]), (3, INPUTS[1])]


@pytest.mark.parametrize("fn", [shopper, None], ids=["schema", "no schema"])
@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved_a_file_gives_the_same_runs(read, form, fn):
    runs = {row.id: as_a_worker_reads(shopper, row, read.last) for row in read(SAVED[form], fn)}
    assert runs == {row.id: row.input for row in read(CLEAN)}


def test_derived_ids_stay_the_same_between_releases(read):
    assert read(CLEAN)[0].id == "run-tqrsezxoh5domtjh"


def test_equal_rows_are_separate_runs_and_appending_keeps_earlier_ids(read):
    ids = [row.id for row in read(CLEAN + "Ann,90210,5,\n")]
    assert len(set(ids)) == 3
    assert ids[:2] == [row.id for row in read(CLEAN)]
    assert not set(ids) & {row.id for row in read(CLEAN, agent="other")}


def test_an_id_column_names_the_run_and_is_input_only_if_asked_for(read):
    def asks(id: int, url: str): ...

    text = "ID,url\n007,a\n"
    assert read(text, lambda url: None) == [rows.Row(2, "007", {"url": "a"})]
    assert read(text, asks) == [rows.Row(2, "007", {"id": 7, "url": "a"})]
    assert read(text, None) == [rows.Row(2, "007", {"ID": "007", "url": "a"})]


def test_columns_can_fill_the_fields_of_one_model(read):
    class Order(BaseModel, extra="forbid"):
        unitPrice: Decimal
        tags: list[str] = []

    def agent(order: Order): ...

    text = 'id;Unit price;tags\na;19.90;"[""x"",\n""y""]"\nb;1;\n'
    assert read(text, agent)[0].input == {"order": {"unitPrice": "19.90", "tags": ["x", "y"]}}
    assert as_a_worker_reads(agent, read(text, None)[1], read.last) == {"order": Order(unitPrice=1)}
    assert [row.line for row in read(text, agent)] == [2, 4]


def test_one_column_keeps_semicolons_in_its_cells(read):
    text = "task\na;b\nc;d\n"
    assert [row.input for row in read(text, lambda task: None)] == [{"task": "a;b"}, {"task": "c;d"}]
    with pytest.raises(BadInput, match="line 1 can be a title"):
        read(text, None)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("cell", ["£5", "Acme™", "½ kg", "É"])
def test_a_short_file_is_read_in_its_own_encoding(read, cell, encoding):
    assert read(f"task\n{cell}\n".encode(encoding), lambda task: None)[0].input == {"task": cell}


def test_a_long_cell_and_padded_quotes_are_read_whole(read):
    long = "x" * 200_000
    (row,) = read(f'a,b,c\n{long}, "one, ""two"" ,\nthree" ,="0,7"\n', lambda a, b, c: None)
    assert row.input == {"a": long, "b": 'one, "two" ,\nthree', "c": "0,7"}


def test_json_rows_may_be_lists_or_plain_values(read):
    def agent(a: int, b: int = 0): ...

    expected = [{"a": 1, "b": 2}, {"a": 3}]
    assert [row.input for row in read("[[1, 2], 3]", agent)] == expected
    assert [row.input for row in read("[1, 2]\n3\n", agent)] == expected


def priced(price: float, due: datetime | None = None, count: int = 1): ...


def test_a_decimal_comma_is_read_where_it_cannot_mean_thousands(read):
    assert read("price;count\n19,90;1\n", priced) == read("price,count\n19.9,1\n", priced)


DATES = {
    "2025-05-11 09:55:16 -0400": "2025-05-11T09:55:16-04:00",
    "31.01.2030": "2030-01-31T00:00:00",
    "2030/01/31": "2030-01-31T00:00:00",
    "2030/02/01": "2030-02-01T00:00:00",
    "31 Jan 2030": "2030-01-31T00:00:00",
    '"February 1, 2030 9:30 PM UTC"': "2030-02-01T21:30:00+00:00",
    "1 Feb 2030 09:30 GMT+0100": "2030-02-01T09:30:00+01:00",
    "01/02/2030\n1,31/01/2030": "2030-02-01T00:00:00",
    "01/02/2030\n1,01/31/2030": "2030-01-02T00:00:00",
    "NULL": None,
    "\\N": None,
}


@pytest.mark.parametrize("fn", [priced, None], ids=["schema", "no schema"])
@pytest.mark.parametrize("cell", DATES)
def test_a_date_that_has_one_meaning_is_read(read, cell, fn):
    due = as_a_worker_reads(priced, read(f"price,due\n1,{cell}\n", fn)[0], read.last)["due"]
    assert (due and due.isoformat()) == DATES[cell]


@pytest.mark.parametrize("fn", [priced, None], ids=["schema", "no schema"])
def test_dates_in_json_rows_are_read_as_cells_are(read, fn):
    first, _ = read('{"price": 1, "due": "01.02.2030"}\n{"price": 1, "due": "31.01.2030"}', fn)
    assert as_a_worker_reads(priced, first, read.last)["due"] == datetime(2030, 2, 1)


def test_a_validator_of_the_agents_own_gets_a_date_as_it_is_written(read):
    def agent(due: Annotated[datetime, BeforeValidator(lambda text: datetime.strptime(text, "%d/%m/%Y"))]): ...

    assert [row.input for row in read("due\n01/02/2030\n", agent)] == [{"due": "01/02/2030"}]


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.txt"])
@pytest.mark.parametrize("filling", ['"{}"', '["{}"]', '[{{"{}": 1}}, NaN]'], ids=["text", "list", "bad end"])
def test_a_huge_row_is_refused_before_all_of_it_is_parsed(read, name, filling):
    """Whatever lies beyond the limit is never seen, so a fault there is not the one that is reported."""
    row = '{"price": ' + filling.format("x" * 21 * 2**20) + "}"
    with pytest.raises(BadInput, match="line 2, column 1: the value is over 16 MiB"):
        read(f'[{{"price": 1}},\n{row}]' if name == "rows.json" else f'{{"price": 1}}\n{row}\n', priced, name)


def test_rows_are_read_whole_across_a_file_that_is_larger_than_a_row_may_be(read):
    tasks = [str(n) * 3 * 2**20 for n in range(9)]
    found = read(json.dumps([{"id": n + 1, "task": task} for n, task in enumerate(tasks)]), lambda task: None)
    assert [row.input["task"] for row in found] == tasks


BAD = {
    "line 3: the id 'a' is also on line 2": "id,price\na,1\na,2\n",
    "line 2: the id is empty": "id,price\n,1\na,2\n",
    "line 2: a spreadsheet has rounded": "id,price\n1.23457E+15,1\n",
    "line 1: .*Did you mean 'count'": "price,cuont\n1,2\n",
    "line 1 has two columns": "price,Price\n1,2\n",
    "line 1 does not look like a header": "1,2\n3,4\n",
    "line 3: .* at price: expected a number": "price\n1\nn/a\n",
    "line 2: .*'1.234' can be read two ways": "price;count\n1.234;1\n",
    "line 2: .*'1.000' can be read two ways": "price,count\n1,1.000\n",
    "line 2: .*'1,234'": 'price\n"1,234"\n',
    "line 2: .*several dates": "price,due\n1,45352\n",
    "line 2: .*'01/02/2030' can be read as several": "price,due\n1,01/02/2030\n",
    "line 4: .*'01/02/2030' can be read as several": "price,due\n1,31/01/2030\n1,01/31/2030\n1,01/02/2030\n",
    "line 2: .*'31.01.30'": "price,due\n1,31.01.30\n",
    "line 2: .*'31 Jan 30'": "price,due\n1,31 Jan 30\n",
    "line 2: .*'Jan 2030'": "price,due\n1,Jan 2030\n",
    "line 2: .*'2030/31/01'": "price,due\n1,2030/31/01\n",
    "line 2: .*the zone CST": "price,due\n1,31 Jan 2030 09:00 CST\n",
    "line 2: .*finite": "price\nnan\n",
    "line 2 has '5' in a column with no name": "price,count\n1,2,5\n",
    "line 3 has 1 of the header's 2 cells": "price,count\n1,2\n3\n",
    "line 2 has a quote": 'price,count\n"1,2\n3,4\n',
    "line 3 repeats the header": "price\n1\nPrice\n2\n",
    "line 3 looks like a total": "id,price\na,1\nTotal,1\n",
    "line 2 is binary data, or text in an encoding": "price\nЖизнь\n".encode("cp1251"),
    "line 3 is binary data": b"\xef\xbb\xbfprice\n1\n\xa35\n",
    "line 1 is binary": b"\x00\x00\x00\x18ftypmp42",
    "workbook": b"PK\x03\x04\x14\x00",
    "no rows": "price\n",
    "line 2, column 1: JSON has no NaN": '{"price": 1}\n{"price": NaN}\n',
    "line 2, column 13: .*cut short": '[\n{"price": 1}',
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_names_the_line_and_the_cause(read, message):
    with pytest.raises(BadInput, match=f"rows.txt: .*{message}"):
        read(BAD[message], priced)


def test_missing_and_oversized_files_are_refused(tmp_path):
    path = tmp_path / "rows.csv"
    with pytest.raises(BadInput, match="No such file"):
        rows.read_file(path, "shopper", None)
    with path.open("wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(BadInput, match="256 MiB"):
        rows.read_file(path, "shopper", None)


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 1)
    with pytest.raises(BadInput, match="more than 1 rows"):
        read(CLEAN)
