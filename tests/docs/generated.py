"""The tables of the Fleet and HTTP references, made from the declared actions. `make reference` writes them."""

import dataclasses
import inspect
import json
import re
from functools import cache
from typing import get_args, get_origin

import becalm
from becalm.fleet.fleet import ACTIONS
from becalm.web.app import build
from docs import pages
from docs.reference import spelt

FLEET, HTTP = "docs/reference/fleet.md", "docs/reference/http.md"
TABLE = re.compile(r"(<!-- Generated: (\w+) ?(.*?) -->\n\n)(?:\|.*\n)*")
"""A comment names each table: its function here, and that function's arguments."""
SCOPE, PAGING = ("ids", "all", "agent", "labels"), ("limit", "cursor")


def page(name):
    """The page with each of its generated tables as it should be."""
    tables = {"methods": methods, "routes": routes, "routeless": routeless}
    return TABLE.sub(lambda found: found[1] + _table(*tables[found[2]](*found[3].split())), pages.read(name))


def methods(*modules):
    """The actions whose functions are in these modules of becalm.fleet, unless another table names one more exactly."""
    fleet = becalm.Fleet("unused.db")
    yield "Method", "Returns", "Meaning"
    for name, action in ACTIONS.items():
        if _place(action)[0] in modules:
            meaning = " ".join(inspect.getdoc(action.fn).split())
            yield (
                f"`{spelt(f'Fleet.{name}', getattr(fleet, name))}`",
                _type(action.signature.return_annotation),
                meaning,
            )


def routes(method):
    yield "Route", "Role", "Operation", "Query" if method == "GET" else "JSON body", "Answer"
    for name, action in ACTIONS.items():
        if action.route and action.route.startswith(method):
            route = action.route.replace(":path", "")
            operation = _openapi()["paths"][f"/api/v1{route.split()[1]}"][method.lower()]
            yield f"`{route}`", action.role, _link(name), _takes(operation), _answer(operation)


def routeless():
    yield "Without a route", "Why"
    for why in dict.fromkeys(action.why_no_route for action in ACTIONS.values() if not action.route):
        yield ", ".join(_link(name) for name, action in ACTIONS.items() if action.why_no_route == why), why


def _table(header, *rows):
    lines = ["| " + " | ".join(row) + " |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def _place(action):
    """The module under which fleet.md lists it, and the heading there."""
    headings = {
        module: section.partition("\n")[0]
        for section in pages.read(FLEET).split("\n## ")
        for found in TABLE.finditer(section)
        for module in found[3].split()
    }
    module = action.fn.__module__.removeprefix("becalm.fleet.")
    listed = module if module in headings else module.partition(".")[0]
    assert listed in headings, f"Name {listed} above one of the tables in {FLEET}."
    return listed, headings[listed]


def _link(name):
    return f"[`{name}`](fleet.md#{_place(ACTIONS[name])[1].lower().replace(' ', '-')})"


def _result(name):
    return f"[`{name}`](results.md#{name.lower()})"


def _type(annotation):
    if get_origin(annotation) is list:
        return f"list of {_type(get_args(annotation)[0])}"
    if dataclasses.is_dataclass(annotation):
        return _result(annotation.__name__)
    return f"`{getattr(annotation, '__name__', annotation)}`"


@cache
def _openapi():
    return build(becalm.Fleet("unused.db")).openapi()


def _named(schema):
    return _openapi()["components"]["schemas"][schema["$ref"].rpartition("/")[2]]


def _takes(operation):
    query = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
    fields, required = {each["name"]: each["schema"] for each in query}, [e["name"] for e in query if e["required"]]
    if "requestBody" in operation:
        body = _named(operation["requestBody"]["content"]["application/json"]["schema"])
        fields, required = body["properties"], body.get("required", [])
    groups = {word: names for word, names in (("a scope", SCOPE), ("paging", PAGING)) if fields.keys() >= set(names)}
    optional = [
        f"`{name}={json.dumps(schema['default'])}`" if "default" in schema else f"`{name}`"
        for name, schema in fields.items()
        if name not in sum(groups.values(), tuple(required))
    ]
    return ", ".join([*(f"**`{name}`**" for name in required), *groups, *optional])


def _answer(operation):
    content = operation["responses"]["200"]["content"]
    if "application/json" not in content:
        return "The file"
    if "$ref" not in (schema := content["application/json"]["schema"]):
        return "An object"
    if (result := _named(schema))["title"] == "Page":
        return f"page of {_result(_named(result['properties']['items']['items'])['title'])}"
    return _result(result["title"])


if __name__ == "__main__":
    for each in (FLEET, HTTP):
        (pages.ROOT / each).write_text(page(each))
