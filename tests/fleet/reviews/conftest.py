"""The two ways in for a reviewer, behind one face, so that each case runs through both."""

import json

import pytest
from support import in_process
from support.web import serving

EXITS = {0: "ok", 1: "conflict", 2: "bad_input"}


class CommandLine:
    def __init__(self, url):
        self._url = url

    def reviews(self):
        return json.loads(in_process.command(self._url, "reviews", "--json").stdout)

    def decide(self, verb, review, who="first", **fields):
        """Returns the kind of error, or "ok", and what the person was told."""
        args = [verb, review]
        for name, value in fields.items():
            text = json.dumps(value) if name in ("edit", "value") else value
            args += [text] if name == "value" else [f"--{name.replace('_', '-')}", text]
        return self._run(args, who)

    def _run(self, args, who):
        done = in_process.command(self._url, *args, actor=who)
        return EXITS[done.exit_code], done.stdout + done.stderr


class Processes(CommandLine):
    """For people who type at the same time."""

    def __init__(self, url, cli):
        super().__init__(url)
        self._cli = cli

    def _run(self, args, who):
        done = self._cli(*args, status=None, env=self._cli.env | {"BECALM_ACTOR": who})
        return EXITS[done.returncode], done.stdout + done.stderr


class Http:
    def __init__(self, site):
        self._site = site

    def reviews(self):
        return self._site.client("viewer").get("/api/v1/reviews").json()["items"]

    def decide(self, verb, review, who="first", **fields):
        reply = self._site.client("reviewer", who, ["finance"]).post(f"/api/v1/reviews/{review}/{verb}", json=fields)
        return ("ok", reply.text) if reply.is_success else (reply.json()["error"], reply.json()["message"])


@pytest.fixture(params=["command", "http"])
def door(request, fleet, url, cli):
    if request.param == "command":
        yield CommandLine(url)
    elif request.param == "processes":
        yield Processes(url, cli)
    else:
        with serving(fleet) as site:
            yield Http(site)
