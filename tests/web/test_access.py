"""Who gets in, and what the guards turn away."""

import json
import re
import signal
import socket
from urllib.parse import urlsplit

import httpx
import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient
from support.marks import sqlite_only
from support.processes import PATIENCE_S, eventually
from support.web import form_of

import becalm
from becalm.web.app import ROUTERS

ROLES = ["viewer", "reviewer", "operator"]
ROUTES = [(method, route.path) for router in ROUTERS for route in router.routes for method in route.methods]
SAME_ORIGIN = {"sec-fetch-site": "same-origin"}
PAUSE = {"all": True, "reason": "Test."}


def least_role(method, path):
    if path == "/sign-in":
        return None
    if path == "/api/v1/doctor":
        return "operator"
    if method == "GET" or path == "/sign-out":
        return "viewer"
    return "reviewer" if re.search(r"/reviews/", path) else "operator"


def signed_in(site, role="operator", **token):
    browser = site.client(None)
    assert browser.post("/sign-in", data={"token": site.token(role, **token)}).status_code == 303
    return browser


@sqlite_only
@pytest.mark.parametrize("role", [None, *ROLES])
def test_every_route_admits_the_roles_that_it_should_and_no_others(site, role):
    client = site.client(role)
    for method, path in [*ROUTES, ("GET", "/api/v1/openapi.json")]:
        reply = client.request(method, re.sub(r"\{.*?\}", "x", path), json={} if method == "POST" else None)
        needed = least_role(method, path)
        if needed is None:
            assert reply.status_code in (200, 401) and "Your token" in reply.text
        elif role is None:
            turned_away = reply.status_code == 401 or reply.headers.get("location", "").startswith("/sign-in")
            assert turned_away, (method, path)
        elif ROLES.index(role) < ROLES.index(needed):
            assert reply.status_code == 403, (method, path)
        else:
            assert reply.status_code in (200, 303, 400, 404), (method, path)
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        assert "unsafe" not in reply.headers["content-security-policy"]


def test_the_tokens_owner_is_the_actor_until_the_token_is_revoked(cli, site, fleet):
    secret = cli("token", "create", "night-shift", "--role", "operator", "--group", "finance").stdout.strip()
    program, browser = site.client(None), site.client(None)
    program.headers["authorization"] = f"Bearer {secret}"
    browser.post("/sign-in", data={"token": secret})
    assert program.post("/api/v1/pause", json=PAUSE).json()["quiet"] and browser.get("/").status_code == 200
    assert (fleet.history()[0].actor, fleet.history()[0].via) == ("night-shift", "token")

    (listed,) = cli.json("token", "ls")
    assert (listed["actor"], listed["role"], listed["groups"]) == ("night-shift", "operator", ["finance"])
    with fleet._store.read() as tx:
        assert secret not in repr([tx.run("SELECT * FROM tokens"), tx.run("SELECT * FROM events")])
    assert secret not in cli("token", "revoke", secret, status=2).stderr
    cli("token", "revoke", listed["id"])
    assert (program.get("/api/v1/status").status_code, browser.get("/").status_code) == (401, 303)


@sqlite_only
def test_a_token_needs_a_known_role_and_a_name_that_is_not_the_systems(cli, fleet):
    assert "viewer, reviewer, operator" in cli("token", "create", "someone", "--role", "admin", status=2).stderr
    cli("token", "create", "becalm", "--role", "viewer", status=2)
    assert fleet.tokens() == []


def test_a_review_for_a_group_is_decided_only_by_its_members(site, fleet, busy):
    path = f"/api/v1/reviews/{busy['wirer']}"
    outsider = site.client("operator", "outsider", ["legal"])
    assert outsider.post(f"{path}/approve", json={}).status_code == 403
    assert outsider.post(f"{path}/reject", json={"reason": "No."}).status_code == 403
    assert "Only the group finance" in outsider.get(f"/reviews/{busy['wirer']}").text
    assert site.client("reviewer", "member", ["finance"]).post(f"{path}/approve", json={}).status_code == 200
    second_token = site.client("reviewer", "member", ["finance"])
    assert second_token.post(f"{path}/approve", json={}).status_code == 409
    assert fleet.review(busy["wirer"]).approvals == ["member"]


@sqlite_only
def test_the_cookie_changes_nothing_for_a_request_from_another_site(site, fleet):
    browser = signed_in(site)
    form = form_of(browser.get("/pause?agent="), "pause") | {"reason": "Test."}
    for headers in [
        {},
        {"origin": "https://elsewhere.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ]:
        assert browser.post("/pause?agent=", data=form, headers=headers).status_code == 403, headers
        assert browser.post("/api/v1/pause", json=PAUSE, headers=headers).status_code == 403, headers
    assert fleet.holds() == []
    for headers in (SAME_ORIGIN, {"origin": site.url}):
        assert browser.post("/pause?agent=", data=form, headers=headers).status_code == 303


@sqlite_only
def test_a_foreign_host_header_is_refused(site):
    client = site.client()
    for host in ("elsewhere.example", "localhost.elsewhere.example", "localhost@elsewhere.example"):
        assert client.get("/api/v1/status", headers={"host": host}).status_code == 421
    assert client.get("/api/v1/status", headers={"host": "LOCALHOST:80"}).status_code == 200


@sqlite_only
def test_a_body_past_the_limit_is_refused_whether_or_not_its_length_is_declared(site):
    address = urlsplit(site.url)
    with socket.create_connection((address.hostname, address.port), PATIENCE_S) as connection:
        head = f"POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {site.token()}\r\n"
        connection.sendall(f"{head}Content-Length: {16 * 2**20 + 1}\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert site.client(None).post("/sign-in", content=iter([b"x" * 9000] * 2)).status_code == 413


@sqlite_only
def test_signing_in_leads_back_to_the_page_that_was_wanted_and_never_elsewhere(site):
    browser, form = site.client(None), {"token": site.token()}
    way_in = browser.get("/runs?status=failed").headers["location"]
    reply = browser.post(way_in, data=form)
    assert reply.headers["location"] == "/runs?status=failed"
    assert "HttpOnly" in reply.headers["set-cookie"] and "SameSite=lax" in reply.headers["set-cookie"]
    for elsewhere in ("//elsewhere.example", "https://elsewhere.example", "/\\elsewhere.example", "/\t/elsewhere"):
        reply = browser.post("/sign-in", params={"next": elsewhere}, data=form, headers=SAME_ORIGIN)
        assert reply.headers["location"] == "/"
    browser.post("/sign-out", headers=SAME_ORIGIN)
    assert browser.get("/sign-in", params={"key": form["token"]}).status_code == 401
    assert browser.get("/").status_code == 303


@sqlite_only
def test_serve_prints_a_link_that_signs_in_and_stops_cleanly(cli):
    server = cli.spawn("serve", "--port", "0", "--json")
    eventually(lambda: server.log.read_text().endswith("}\n"), "the address")
    told = json.loads(server.log.read_text())
    with httpx.Client(follow_redirects=True, timeout=PATIENCE_S, trust_env=False) as browser:
        assert "<b>tester</b>" in browser.get(told["sign_in"]).text
    assert "Choose another" in cli("serve", "--port", urlsplit(told["url"]).port, status=1).stderr
    server.send_signal(signal.SIGTERM)
    assert server.wait(PATIENCE_S) == 0 and json.loads(server.log.read_text()) == told
    cli("serve", "--port", "0", "--url", cli.folder / "missing.db", status=1)


@sqlite_only
def test_it_mounts_under_a_prefix_in_another_app(fleet, url, busy):
    app = FastAPI()
    app.mount("/ops/fleet", becalm.web_app(url, hosts=["app.example"]))
    browser = TestClient(app, "https://app.example", headers=SAME_ORIGIN)
    assert browser.get("/ops/fleet/api/v1/status").status_code == 401
    way_in = browser.get(f"/ops/fleet/reviews/{busy['payer']}").url
    page = browser.post(way_in, data={"token": fleet.create_token("someone", role="reviewer").token})
    assert "Exactly what would run" in page.text and "Secure" in page.history[0].headers["set-cookie"]
    addresses = re.findall(r'(?:href|src|action)="(/[^"]*)"', page.text)
    assert addresses and all(address.startswith("/ops/fleet/") for address in addresses)
    assert browser.get("/ops/fleet/static/live.js").status_code == 200
    assert browser.get("/ops/fleet/api/v1/openapi.json").json()["servers"] == [{"url": "/ops/fleet"}]


def test_a_store_that_cannot_be_used_is_a_503_that_does_not_say_where_it_is(tmp_path):
    client = TestClient(becalm.web_app(tmp_path / "missing.db"), "http://localhost")
    reply = client.get("/api/v1/status", headers={"authorization": "Bearer x"})
    assert reply.status_code == 503 and "missing.db" not in reply.text
