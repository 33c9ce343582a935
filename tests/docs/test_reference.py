"""The reference pages have all of the public surface, and nothing that is not in it."""

import pkgutil
import re
import tomllib
from collections import defaultdict

import pytest
from fastapi.testclient import TestClient

import becalm
from becalm.integrations.kit import PerRun, Recorder
from becalm.testing import Harness
from docs import generated, pages
from docs.reference import facts, first_column, rows, spans, spelt

PYTHON, FLEET, RESULTS = "docs/reference/python.md", "docs/reference/fleet.md", "docs/reference/results.md"
COMMANDS, HTTP = "docs/reference/commands.md", "docs/reference/http.md"
ROLES = ("viewer", "reviewer", "operator")
FLAG = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")


def grouped(pairs):
    groups = defaultdict(set)
    for key, *rest in pairs:
        groups[key].add(rest[0] if len(rest) == 1 else tuple(rest))
    return groups


@pytest.mark.parametrize("page", [FLEET, HTTP])
def test_the_generated_tables_are_up_to_date(page):
    assert pages.read(page) == generated.page(page), "Run: make reference"


def _with_its_module(name):
    return re.sub("^(?=Recorder|PerRun)", "integrations.kit.", re.sub("^(?=Harness)", "testing.", name))


def python_entries():
    """Each entry as it is written, by its full name."""
    written = first_column(PYTHON, "Name") | first_column(FLEET, "Name", "Method")
    names = {each: re.match(r"(?:await )?([\w.]+)", each)[1] for each in written}
    return {"becalm." + _with_its_module(name.removeprefix("becalm.")): (name, each) for each, name in names.items()}


def test_python_has_every_public_name():
    names = {name for (name,) in facts(r"(becalm[\w.]+)(?<!\.aio)")} - {"becalm.errors", "becalm.sync"}
    entries = python_entries()
    rows_by_entry = {spans(row[0])[0]: " ".join(row) for row in rows(pages.read(PYTHON), "Name")}

    def is_attribute_in_its_owners_row(name):
        owner, _, attribute = name.rpartition(".")
        row = rows_by_entry.get(entries[owner][1], "") if owner in entries else ""
        return re.search(rf"`{attribute}`|[( ]{attribute}[=,]", row)

    assert set(entries) - names == set()
    assert [name for name in names - set(entries) if not is_attribute_in_its_owners_row(name)] == []
    for (member,) in facts(r"becalm[\w.]+\(\)\.(\w+)") | facts(r"pytest fixture (\w+)"):
        assert f"`{member}`" in pages.read(PYTHON)


def test_python_gives_the_real_signatures():
    @becalm.agent
    async def unused():
        pass

    with Harness() as harness:
        worker, child = becalm.Worker(unused, url="unused.db"), becalm.Child("id")
        instances = {"Fleet": harness.fleet, "Harness": harness, "Worker": worker, "Child": child}
        instances |= {"Recorder": Recorder(), "PerRun": PerRun(None, None)}
        for full_name, (name, written) in python_entries().items():
            owner, _, member = name.partition(".")
            found = getattr(instances[owner], member) if owner in instances else pkgutil.resolve_name(full_name)
            if written != name or not isinstance(found, type):  # A class that only becalm makes needs no signature.
                assert written == spelt(name, found)


def test_python_explains_every_option_that_no_signature_shows():
    hidden = {option for (option,) in facts(r"becalm[\w.]+\((\w+)\) by name")}
    every = {option for (option,) in facts(r"becalm[\w.]+\((\w+)\) .*")}

    assert hidden <= first_column(PYTHON, "Option") | first_column(FLEET, "Option") <= every


def test_python_gives_the_errors_their_bases():
    table = [row for row in rows(pages.read(PYTHON), "Name") if row[0].startswith("`errors.")]
    bases = {(*spans(row[0]), base) for row in table for base in spans(row[1])}

    assert bases == facts(r"becalm\.(errors\.\w+) is a (\w+)")


def test_python_names_the_extras():
    extras = tomllib.loads(pages.read("pyproject.toml"))["project"]["optional-dependencies"]

    assert first_column(PYTHON, "Extra") == set(extras) - {"dev", "test"}


def linked_types(cell):
    return re.findall(r"\[`(\w+)`\]\((?:results\.md)?#", cell)


def test_fleet_names_the_result_of_each_method():
    written = {
        (re.match(r"`Fleet\.(\w+)", row[0])[1], f"list[{name}]" if row[1].startswith("list of") else name)
        for row in rows(pages.read(FLEET), "Method")
        for name in linked_types(row[1])
    }

    assert written == facts(r"becalm\.Fleet\.(\w+) -> (.*)")


def result_fields():
    """Each result's fields, with their types."""
    found = defaultdict(set)
    for section in pages.read(RESULTS).split("\n### ")[1:]:
        name = section.split()[0]
        for base in linked_types(section):
            found[name] |= found[base]
        for row in rows(section, "Field"):
            fields, types = spans(row[0]), spans(row[1])
            found[name] |= set(zip(fields, types * len(fields) if len(types) == 1 else types, strict=True))
    return found


def test_results_has_every_field_with_its_type():
    assert result_fields() == grouped(facts(r"result (\w+)\.(\w+): (.*)"))


def test_results_has_every_word_that_a_field_can_be():
    sections = grouped((section.split()[0], section) for section in pages.read(RESULTS).split("\n### ")[1:])
    words = facts(r"result (?!Run\.|RunDetail\.|BudgetSet\.|Output\.)(\w+)\.\w+ may be (\w+)")
    statuses = {(status,) for status in first_column("docs/concepts.md", "Status")}
    words |= {("Event", kind) for (kind,) in facts(r"event (\w+)")}

    assert [(name, word) for name, word in words if f"`{word}`" not in "".join(sections[name])] == []
    assert statuses == facts(r"result Run\.status may be (\w+)")


def command_rows():
    """Each command's synopsis and JSON, by its name."""
    options = " ".join(first_column(COMMANDS, "Worker option"))
    return {
        re.match(r"[a-z-]+( [a-z]+)?", synopsis)[0]: (synopsis.replace("WORKER OPTIONS", options), row[2])
        for row in rows(pages.read(COMMANDS), "Command")
        for synopsis in spans(row[0])
    }


def test_commands_has_every_command_with_its_flags():
    flags = grouped(facts(r"\$ becalm (\w[a-z -]*?) (-[a-z-]+).*"))
    everywhere, scope = {"--url", "--json"}, set(FLAG.findall(" ".join(first_column(COMMANDS, "Part"))))

    assert set(command_rows()) == set(flags)
    for name, (synopsis, _) in command_rows().items():
        assert ("SCOPE" in synopsis) == ("--all" in flags[name]), name
        assert set(FLAG.findall(synopsis)) == flags[name] - everywhere - (scope if "SCOPE" in synopsis else set()), name
    assert scope <= set().union(*flags.values())


def test_commands_gives_the_real_defaults_and_required_flags():
    written = command_rows()
    defaults = {
        (name, flag, value)
        for name, (synopsis, _) in written.items()
        for flag, value in re.findall(r"\[(--[a-z-]+) ([a-z0-9.]+)\]", synopsis)
    }
    for option, default, _ in rows(pages.read(COMMANDS), "Worker option"):
        defaults |= facts(rf"\$ becalm (worker) ({FLAG.search(option)[0]}) VALUE = ({re.escape(default)})")

    assert defaults == facts(r"\$ becalm ([a-z ]+) (--[a-z-]+) VALUE = (.*)")
    for name, flag in facts(r"\$ becalm ([a-z ]+) (--[a-z-]+) VALUE, required"):
        assert f" {flag} " in written[name][0], name


def test_commands_has_every_field_that_each_prints():
    fields, printed = result_fields(), grouped(facts(r"\$ becalm ([a-z -]+) prints \[?(\w+)\]?"))
    for name, (_, cell) in command_rows().items():
        types = linked_types(cell)
        written = {field for each in types for field, _ in fields[each]} | set(spans(cell)) - set(types)

        assert written == printed[name], name


@pytest.mark.parametrize(
    ("page", "header", "pattern"),
    [
        (COMMANDS, "Variable", r"variable (.*)"),
        ("docs/guides/monitoring.md", "Metric", r"metric (\w+) \w+"),
        ("docs/guides/monitoring.md", "Path", r"probe (.*)"),
        ("docs/guides/notifications.md", "`--on` (by default all)", r"notify --on (.*)"),
    ],
)
def test_a_table_has_every_name_of_its_kind(page, header, pattern):
    assert {(name,) for name in first_column(page, header)} == facts(pattern)


def routes():
    return {spans(row[0])[0].replace(" ", " /api/v1"): row[1:] for row in rows(pages.read(HTTP), "Route")}


def test_http_has_every_route_with_its_fields_and_its_answer():
    assert {(route, spans(row[1])[0]) for route, row in routes().items()} == facts(r"((?:GET|POST) \S+) is (\w+)")
    for route, (_, _, takes, answer) in routes().items():
        takes = takes.replace("a scope", "`ids=[]`, `all=false`, `agent`, `labels`")
        takes = takes.replace("paging", "`limit=100`, `cursor`")
        written = {(span.replace("=", " = "),) for span in spans(re.sub(r"\*\*`(\w+)`\*\*", r"`\1, required`", takes))}
        assert written == facts(rf"{re.escape(route)} [?.](.*)"), route
        types = ["Page"] if answer.startswith("page of") else linked_types(answer)
        assert {(name,) for name in types} == facts(rf"{re.escape(route)} -> (\w+)"), route


@pytest.fixture
def send(tmp_path):
    """Makes a request with a token of some role."""
    fleet = becalm.Fleet(tmp_path / "fleet.db")
    fleet.init()
    tokens = {role: fleet.create_token(role, role=role).token for role in ROLES}

    def send(route, role, host="127.0.0.1", body=b"{}"):
        headers = {"authorization": f"Bearer {tokens.get(role)}", "host": host, "content-type": "application/json"}
        return client.request(*route.split(), headers=headers, content=body)

    with TestClient(becalm.web_app(tmp_path / "fleet.db")) as client:
        yield send


def test_http_gives_the_least_role_that_each_route_accepts(send):
    for route, (role, *_) in routes().items():
        assert next(each for each in ROLES if send(route, each).status_code != 403) == role, route


def test_http_has_every_error(send):
    written = {(status, spans(kind)[0]) for status, kind, _ in rows(pages.read(HTTP), "Status")}
    turned_away = [
        send("GET /api/v1/status", "stranger"),
        send("POST /api/v1/pause", "viewer"),
        send("PUT /api/v1/status", "operator"),
        send("POST /api/v1/pause", "operator", body=bytes(16 * 2**20 + 1)),
        send("GET /api/v1/status", "viewer", host="other.example"),
    ]
    raised = facts(r"becalm\.errors\.\w+ answers (\d+) (\w+)")

    assert written == raised | {(str(reply.status_code), reply.json()["error"]) for reply in turned_away}
