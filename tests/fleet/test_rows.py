import json
from datetime import datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel

from becalm.fleet import rows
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
        return rows.read_rows(folder / name, agent, fn and schema_of(fn))

    return read


def test_cells_take_the_types_that_the_agent_asks_for(read):
    assert [(row.line, row.input) for row in read(CLEAN)] == [(2, INPUTS[0]), (3, INPUTS[1])]


@pytest.mark.parametrize("fn", [shopper, None], ids=["schema", "no schema"])
@pytest.mark.parametrize("form", SAVED)
def test_however_it_was_saved_a_file_gives_the_same_runs(read, form, fn):
    runs = {row.id: coerce_input("shopper", shopper, row.input) for row in read(SAVED[form], fn)}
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
    assert read(text, None) == [rows.Row(2, "007", {"id": "007", "url": "a"})]


def test_columns_can_fill_the_fields_of_one_model(read):
    class Order(BaseModel, extra="forbid"):
        unitPrice: Decimal
        tags: list[str] = []

    def agent(order: Order): ...

    text = 'id;Unit price;tags\na;19.90;"[""x"",\n""y""]"\nb;1;\n'
    assert read(text, agent)[0].input == {"order": {"unitPrice": "19.90", "tags": ["x", "y"]}}
    late = name_input("agent", schema_of(agent), read(text, None)[1].input)
    assert coerce_input("agent", agent, late) == {"order": Order(unitPrice=1)}
    assert [row.line for row in read(text, agent)] == [2, 4]


def test_one_column_keeps_semicolons_in_its_cells(read):
    text = "task\na;b\nc;d\n"
    assert [row.input for row in read(text, lambda task: None)] == [{"task": "a;b"}, {"task": "c;d"}]
    with pytest.raises(BadInput, match="line 1 can be a title"):
        read(text, None)


def test_json_rows_may_be_lists_or_plain_values(read):
    def agent(a: int, b: int = 0): ...

    expected = [{"a": 1, "b": 2}, {"a": 3}]
    assert [row.input for row in read("[[1, 2], 3]", agent)] == expected
    assert [row.input for row in read("[1, 2]\n3\n", agent)] == expected


def priced(price: float, due: datetime | None = None, count: int = 1): ...


def test_a_decimal_comma_is_read_where_it_cannot_mean_thousands(read):
    assert read("price;count\n19,90;1\n", priced) == read("price,count\n19.9,1\n", priced)


BAD = {
    "line 3: the id 'a' is also on line 2": "id,price\na,1\na,2\n",
    "line 2: the id is empty": "id,price\n,1\n",
    "line 2: a spreadsheet has rounded": "id,price\n1.23457E+15,1\n",
    "line 1: .*Did you mean 'count'": "price,cuont\n1,2\n",
    "line 1 has two columns": "price,Price\n1,2\n",
    "line 1 does not look like a header": "1,2\n3,4\n",
    "line 3: .* at price: expected a number": "price\n1\nn/a\n",
    "line 2: .*'1.234' can be read two ways": "price;count\n1.234;1\n",
    "line 2: .*'1.000' can be read two ways": "price,count\n1,1.000\n",
    "line 2: .*'1,234'": 'price\n"1,234"\n',
    "line 2: .*several dates": "price,due\n1,45352\n",
    "line 2: .*'01/02/2030'": "price,due\n1,01/02/2030\n",
    "line 2: .*finite": "price\nnan\n",
    "line 2 has '5' in a column with no name": "price,count\n1,2,5\n",
    "line 3 has 1 of the header's 2 cells": "price,count\n1,2\n3\n",
    "line 2 has a quote": 'price,count\n"1,2\n3,4\n',
    "line 3 repeats the header": "price\n1\nPrice\n2\n",
    "line 3 looks like a total": "id,price\na,1\nTotal,1\n",
    "line 2 is binary data, or text in an encoding": "price\nЖизнь\n".encode("cp1251"),
    "line 1 is binary": b"\x00\x01\x02\x03",
    "workbook": b"PK\x03\x04\x14\x00",
    "no rows": "price\n",
    "line 2, column 11: JSON has no NaN": '{"price": 1}\n{"price": NaN}\n',
    "line 2, column 13: .*cut short": '[\n{"price": 1}',
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_file_names_the_line_and_the_cause(read, message):
    with pytest.raises(BadInput, match=f"rows.txt: .*{message}"):
        read(BAD[message], priced)


def test_missing_and_oversized_files_are_refused(tmp_path):
    path = tmp_path / "rows.csv"
    with pytest.raises(BadInput, match="No such file"):
        rows.read_rows(path, "shopper", None)
    with path.open("wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(BadInput, match="256 MiB"):
        rows.read_rows(path, "shopper", None)


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 1)
    with pytest.raises(BadInput, match="more than 1 rows"):
        read(CLEAN)
