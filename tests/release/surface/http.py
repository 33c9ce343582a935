"""Routes, their parameters and results, errors and metrics, as a client finds them."""

import json
import shutil
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from release import stored_agents
from support.web import serving

import becalm
from becalm.web import problems

LINKED_TO = ("/", "/runs/done", "/reviews", "/metrics", "/api/v1/openapi.json", "/ledger/checkpoint")
"""Addresses outside the API that bookmarks, scrapers and verifiers hold."""


def lines(folder):
    fleet = becalm.Fleet(shutil.copy(Path(stored_agents.__file__).with_name("format-1.db"), folder))
    fleet.init()
    fleet.init_ledger()
    with serving(fleet, public_ledger=True) as site:
        client = site.client("viewer")
        yield from (f"GET {path}" for path in LINKED_TO if client.get(path).is_success)
        yield from ["GET /reviews/REVIEW"] * client.get(f"/reviews/{fleet.reviews()[0].id}").is_success
        yield from _api(client.get("/api/v1/openapi.json").json())
        for family in text_string_to_metric_families(client.get("/metrics").text):
            yield f"metric {family.name} {family.type}"
            yield from (f"metric {family.name} label {label}" for each in family.samples for label in each.labels)
    for name in becalm.errors.__all__:
        status, problem = problems.describe(getattr(becalm.errors, name)("why"))
        if name == "BadInput" or status != 400:  # The rest are an agent's own, and no route raises them.
            yield f"becalm.errors.{name} answers {status} {problem.error}"


def _api(document):
    def named(schema):
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]

    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield f"{route} is {operation['operationId']}"
            for each in operation.get("parameters", ()):
                if each["in"] == "query":
                    yield f"{route} ?{each['name']}{_given(each['schema'], each['required'])}"
            if "requestBody" in operation:
                body = named(operation["requestBody"]["content"]["application/json"]["schema"])
                for name, schema in body["properties"].items():
                    yield f"{route} .{name}{_given(schema, name in body.get('required', ()))}"
            result = operation["responses"]["200"]["content"].get("application/json", {}).get("schema", {})
            if "$ref" in result:
                yield f"{route} -> {named(result)['title']}"
    for name in ("Event", "Problem", "Page_Run_"):  # The other results are pinned with the Fleet's.
        schema = document["components"]["schemas"][name]
        yield from (f"result {name.partition('_')[0]}.{field}" for field in schema["properties"])


def _given(schema, required):
    return ", required" if required else f" = {json.dumps(schema['default'])}" if "default" in schema else ""
