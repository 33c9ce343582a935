"""Reading the reference pages' tables, and the public surface that they must agree with."""

import inspect
import re
from functools import cache

from docs import pages


@cache
def pinned():
    """One fact a line. tests/release checks that these are the product's."""
    return pages.read("tests/release/surface.txt").splitlines()


def facts(pattern):
    """The groups of each pinned line that fits."""
    return {found.groups() for line in pinned() if (found := re.fullmatch(pattern, line))}


def rows(text, *headers):
    """The cells of each row, in the tables whose first column has one of these headers."""
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _, *body = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in table.splitlines()
        )
        found += body if header[0] in headers else []
    return found


def spans(text):
    return [span.replace("\\|", "|") for span in re.findall(r"`([^`]+)`", text)]


def first_column(page, *headers):
    return {span for row in rows(pages.read(page), *headers) for span in spans(row[0])}


def spelt(name, function):
    """Its signature as the reference writes it: with defaults, and without types."""
    signature = inspect.signature(function)
    parameters = [
        each.replace(
            annotation=each.empty, default=each.empty if each.default is each.empty else _Default(each.default)
        )
        for each in signature.parameters.values()
    ]
    plain = signature.replace(parameters=parameters, return_annotation=signature.empty)
    return f"{'await ' * inspect.iscoroutinefunction(function)}{name}{plain}"


class _Default:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        if type(self.value) is object:
            return "..."
        return self.value.__name__ if isinstance(self.value, type) else repr(self.value).replace("'", '"')
