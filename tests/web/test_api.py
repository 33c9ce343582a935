"""The HTTP API and the metrics."""

import inspect
import json
import os
import subprocess
import sys
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import review_agents as agents
from support.marks import sqlite_only
from support.world import did

from becalm.fleet.fleet import ACTIONS
from becalm.web.api.routes import router
from becalm.web.variants import VARIANTS

ROUTES = {route.operation_id: route for route in router.routes if route.operation_id != "stream"}


def test_every_fleet_action_has_a_route_or_a_reason():
    assert ACTIONS.keys() - ROUTES.keys() == {name for name, action in ACTIONS.items() if action.why_no_route}


def test_no_route_takes_a_path_on_the_servers_machine():
    for name, route in ROUTES.items():
        taken = inspect.signature(VARIANTS.get(name, ACTIONS[name].fn)).parameters.values()
        assert not [each for each in taken if "Path" in str(each.annotation)], route.path


def test_a_run_is_started_paused_resumed_repaired_and_pruned(site, work, world):
    client = site.client()

    def post(path, **body):
        return client.post(f"/api/v1/{path}", json=body).raise_for_status().json()

    def status(run):
        return client.get(f"/api/v1/runs/{run}").json()["status"]

    for agent in ("doubter", "stubborn", "stumbler", "wirer"):
        post("runs", agent=agent, id=agent, labels={"team": "shop"})
    assert post("pause", labels="team=shop", reason="Deploy.", dry_run=True)["covered"] == 4
    assert post("pause", labels={"team": "shop"}, reason="Deploy.", id="deploy")["quiet"]
    work()
    assert status("doubter") == "paused"
    assert post("resume", hold="deploy")["queued"] == 4
    work()
    post("resolve", run="doubter", happened=True, result="found")
    post("send", run="stubborn", topic="go", value=None)
    assert post("cancel", agent="wirer")["runs"] == ["wirer"]
    for review in client.get("/api/v1/reviews").json()["items"]:
        post(f"reviews/{review['id']}/approve")
    work()
    did("mended", "yes")
    assert post("accept", ids=["stumbler"], name="pay", dry_run=True)["runs"] == ["stumbler"]
    assert post("rewind", ids=["stumbler"], to=1, dry_run=True)["runs"] == ["stumbler"]
    assert post("retry", status=["failed"])["runs"] == ["stumbler"]
    work()
    assert [status(run) for run in ("doubter", "stubborn", "stumbler", "wirer")] == ["done"] * 3 + ["cancelled"]
    assert client.get("/api/v1/runs/doubter").json()["result"] == "found" and world.lines("mailed") == ["unsure"]
    assert client.get("/api/v1/export", params={"run": "doubter"}).json()["format"] == "becalm-bundle"
    assert len(post("prune", older_than="0s")["runs"]) == 4


def test_budgets_breakers_and_notifiers_are_set_listed_and_removed(site):
    client = site.client()
    for things, key, options in [
        ("budgets", {"name": "cap"}, {"all": True, "usd": "0.10", "per": "day"}),
        ("breakers", {"upstream": "cap"}, {"percent": 80}),
        ("limits", {"name": "cap"}, {"uses": "api", "rate": "50/s", "each": "tenant"}),
        ("notifiers", {"name": "cap"}, {"url": f"{site.url}/credential", "on": ["failed"]}),
    ]:
        client.post(f"/api/v1/{things}", json=key | options).raise_for_status()
        listed = client.get(f"/api/v1/{things}")
        assert listed.json()["items"][0].items() >= key.items() and "credential" not in listed.text
        client.post(f"/api/v1/{things}/remove", json=key).raise_for_status()
        assert client.get(f"/api/v1/{things}").json() == {"items": [], "next": None}


@pytest.mark.parametrize("things", ["runs", "reviews", "holds", "history"])
def test_pages_add_up_to_the_whole_list(site, fleet, busy, things):
    for n in range(3):
        fleet.resume(fleet.pause(agent="other", reason=f"Hold {n}.").hold)
    client, key, paged, cursor = site.client("viewer"), "n" if things == "history" else "id", [], {}
    while cursor is not None:
        page = client.get(f"/api/v1/{things}", params={"limit": 2, **cursor}).json()
        paged += page["items"]
        cursor = page["next"] and {"cursor": page["next"]}
    whole = client.get(f"/api/v1/{things}").json()["items"]
    assert client.get(f"/api/v1/{things}", params={"cursor": "\0"}).status_code == 400
    assert len(whole) > 2 and [each[key] for each in paged] == [each[key] for each in whole]


@sqlite_only
def test_a_doubtful_request_changes_nothing(site, fleet, busy):
    client, approve = site.client(), f"/api/v1/reviews/{busy['payer']}/approve"
    for path, body in [
        (approve, ""),
        (approve, "null"),
        (approve, '{"approved": false}'),
        (approve, '{"if_version": null}'),
        (approve, '{"edit": {"cents": 1, "cents": 2}}'),
        (approve, '{"edit": {"cents": NaN}}'),
        (approve, "[" * 5000),
        ("/api/v1/cancel", "{}"),
        ("/api/v1/cancel", '{"all": "false"}'),
        ("/api/v1/cancel", '{"all": true, "dryrun": true}'),
        ("/api/v1/cancel?dry_run=true", '{"all": true}'),
        ("/api/v1/resolve", '{"run": "doubter", "happened": null}'),
        ("/api/v1/pause", '{"all": true, "reason": "Test.", "timeout": "1h"}'),
        ("/api/v1/resume", '{"hold": "deploy", "ramp": "1h"}'),
        ("/api/v1/resume", '{"hold": "deploy", "reason": " "}'),
    ]:
        reply = client.post(path, content=body, headers={"content-type": "application/json"})
        assert (reply.status_code, reply.json()["error"]) == (400, "bad_input"), body
    assert (len(fleet.reviews()), len(fleet.holds()), fleet.show("doubter").status) == (3, 1, "in_doubt")


def test_any_run_id_and_any_value_can_be_read_and_an_artifact_only_downloads(site, fleet, work):
    id, client = "a/b?c#d%2F é", site.client("viewer")
    fleet.start(agents.payer, "\ud800", 2**80, "<script>alert(1)</script>", id=id)
    work()
    shown = client.get(f"/api/v1/runs/{quote(id, safe='')}").json()
    assert (shown["id"], shown["pending"][0]["args"]["to"], shown["input"]["cents"]) == (id, "\ud800", 2**80)
    reply = client.get("/api/v1/artifact", params={"run": id, "name": "draft.html"})
    assert reply.content == b"<script>alert(1)</script>"
    assert reply.headers["content-disposition"] == "attachment; filename*=UTF-8''draft.html"
    assert (reply.headers["content-type"], reply.headers["x-content-type-options"]) == (
        "application/octet-stream",
        "nosniff",
    )


def test_the_ledger_is_verified_and_a_receipt_from_the_api_holds(site, fleet, busy, tmp_path, monkeypatch):
    monkeypatch.setenv("BECALM_LEDGER_KEY", str(tmp_path / "ledger.key"))
    client, key = site.client("viewer"), fleet.init_ledger().public_key
    assert client.get("/api/v1/ledger/verify").json()["public_key"] == key
    (tmp_path / "receipt").write_bytes(client.get("/api/v1/receipt", params={"run": "payer"}).content)
    assert fleet.verify_ledger(tmp_path / "receipt", key=key).run == "payer"
    assert 'data-source=""' in client.get("/history/verify").text, "A live page would verify again every second."


def test_metrics_describe_the_fleet(site, fleet, busy, work, world):
    world.open("turn-1")
    world.open("turn-2")
    fleet.start(agents.thinker)
    work()
    fleet.resume(fleet.pause(all=True, reason="Deploy.").hold)
    families = text_string_to_metric_families(site.client("viewer").get("/metrics").text)
    found = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert (
        found.items()
        >= {
            ("becalm_runs", "review"): 3,
            ("becalm_runs", "done"): 1,
            ("becalm_runs", "failed"): 0,
            ("becalm_holds", "pause"): 1,
            ("becalm_hold_held_seconds_count",): 1,
            ("becalm_hold_to_quiet_seconds_count",): 2,
            ("becalm_reviews_open",): 3,
            ("becalm_doubts",): 1,
            ("becalm_spend_usd", "thinker"): 0.02,
            ("becalm_budget_cap_usd", "cap"): 5,
            ("becalm_limit_runs_parked", "pace"): 0,
        }.items()
    )
    assert found["becalm_oldest_review_age_seconds",] > found["becalm_oldest_hold_age_seconds", "pause"] > 0


def test_schemathesis_finds_no_server_error(site, fleet, busy, tmp_path, monkeypatch):
    """`set_notifier` is left out, so that no generated address is ever sent a page. `stream` would not end."""
    monkeypatch.setenv("BECALM_LEDGER_KEY", str(tmp_path / "ledger.key"))
    fleet.init_ledger()
    known = {"query.name": "draft.html", "path.run": "payer", "query.run": "payer", "path.review": busy["wirer"]}
    settings = "\n".join(f"{json.dumps(name)} = {json.dumps(value)}" for name, value in known.items())
    (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{settings}\n")
    options = {
        "--header": f"Authorization: Bearer {site.token(groups=['finance'])}",
        "--checks": "not_a_server_error,content_type_conformance,response_schema_conformance",
        "--phases": "examples,fuzzing",
        "--max-examples": os.environ.get("FUZZ_EXAMPLES", "10"),
        "--seed": "1",
        "--generation-database": "none",
        "--suppress-health-check": "all",
        "--request-timeout": "120",
        "--exclude-operation-id-regex": "^(set_notifier|stream)$",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{site.url}/api/v1/openapi.json"]
    command += [word for option in options.items() for word in option]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and f"Tested: {len(ROUTES) - 1}" in done.stdout, done.stdout + done.stderr
