"""Targets for the files of `becalm start --from`."""

import csv
import io
import json
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Literal

import pydantic
from fuzz.target import Target

from becalm.errors import BadInput
from becalm.fleet.input_files.rows import read_file
from becalm.model.inputs import schema_of


class Order(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1)
    price: Decimal | None = None
    count: Literal[1, 2, 1999] = 1
    tags: list["Order | str"] = []


def by_parameters(name: str, price: float = 0, count: int = 1, due: date | None = None, **rest: list[str]): ...


def by_model(order: Order): ...


def by_text(first: str, second: str): ...


ROWS = [
    {"id": "a", "name": "José", "price": 19.9, "count": 1999, "due": "2030-01-31", "tags": ["x", "y"]},
    {"id": "b", "name": 'Ann "A"\nLee', "price": 5, "count": 2, "due": "2030-02-01", "tags": []},
]


def table(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


class Rows(Target):
    """The file is read for each agent, and counts as refused if none takes it."""

    SCHEMAS = (None, schema_of(by_parameters), schema_of(by_model))
    name: str

    def parse(self, data):
        path, readings = self.file(self.name, data), []
        for schema in self.SCHEMAS:
            with suppress(BadInput):
                readings.append((schema, read_file(path, "agent", schema).rows))
        if not readings:
            raise BadInput("No agent takes it.")
        return readings

    def check(self, parsed, data):
        for schema, rows in parsed:
            assert len({row.id for row in rows}) == len(rows) > 0
            assert [row.line for row in rows] == sorted(row.line for row in rows)
            inputs = [row.input for row in rows]
            written = json.dumps(inputs, allow_nan=False, ensure_ascii=False).encode()
            if schema is None:
                assert [row.input for row in read_file(self.file("again.json", written), "agent", None).rows] == inputs


class CsvRows(Rows):
    name = "rows.csv"

    def seeds(self):
        cells = [list(ROWS[0])] + [[json.dumps(v) if type(v) is list else v for v in row.values()] for row in ROWS]
        without_ids = [row[1:] for row in cells]
        return [
            table(cells).encode("utf-8-sig"),
            ("sep=;\nOrders for March\n\n" + table(without_ids, ";").replace("19.9", "19,90")).encode("cp1252"),
            table(without_ids, "\t").encode("utf-16"),
        ]


class JsonRows(Rows):
    name = "rows.json"

    def seeds(self):
        return [json.dumps(ROWS, indent=1).encode(), json.dumps([["Ann", 1.5], "Bo"]).encode()]


class JsonLines(Rows):
    name = "rows.jsonl"

    def seeds(self):
        return ["\n".join(map(json.dumps, rows)).encode() for rows in (ROWS, [["Ann", 1.5], "Bo"])]


class Cells(Target):
    """What the standard library writes is read back cell for cell, or refused. The input is cells between NULs."""

    SCHEMA = schema_of(by_text)

    def seeds(self):
        return [b'a\0b,c\0"d"\0e\nf', b'a;b\0=1\0\t|\0"']

    def rows(self, data):
        # The reader makes all line endings alike, and takes these two for the marks of a file's start and end.
        cells = data.decode(errors="replace").translate(dict.fromkeys(map(ord, "\r\ufeff\x1a"))).split("\0")
        return list(zip(cells[::2], cells[1::2], strict=False))

    def parse(self, data):
        text = table([("first", "second"), *self.rows(data)], ",;\t|"[len(data) % 4])
        return read_file(self.file("cells.csv", text.encode()), "agent", self.SCHEMA).rows

    def check(self, parsed, data):
        written = [(first.strip(), second.strip()) for first, second in self.rows(data)]
        assert [tuple(row.input.values()) for row in parsed] == [row for row in written if any(row)]
