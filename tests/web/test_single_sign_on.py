"""Signing in through a provider."""

import httpx
import pytest
from playwright.sync_api import expect
from support import oidc
from support.browsers import chromium
from support.embedded import advance_clock, working
from support.marks import sqlite_only
from support.postgres import free_port
from support.processes import reaches
from support.web import serving

import becalm
from becalm.errors import BadInput
from becalm.fleet.remote import wire

pytestmark = [sqlite_only, pytest.mark.server]

PEOPLE = [
    {"sub": "u-1", "email": "grace@example.com", "email_verified": True, "groups": ["staff", "cn=payments"]},
    {"sub": "u-2", "email": "grace@example.com", "email_verified": True, "groups": ["staff", "sre"]},
    {"sub": "u-3", "email": "grace@example.com", "email_verified": False, "groups": "staff"},
    {"sub": "u-4", "groups": ["guests"]},
    {"sub": "becalm", "groups": ["staff"]},
]


@becalm.effect(review=becalm.Review(by="finance"))
async def refund():
    return "refunded"


@becalm.agent
async def clerk():
    return await refund()


@pytest.fixture(scope="module")
def issuer():
    with oidc.running(*PEOPLE) as issuer:
        yield issuer


@pytest.fixture(autouse=True)
def settings(issuer, monkeypatch):
    given = {"ISSUER": issuer, "CLIENT_ID": "console", "CLIENT_SECRET": "secret", "GROUPS": "cn=payments=finance"}
    for name, value in (given | {"ROLES": "staff=viewer, cn=payments=reviewer, sre=operator"}).items():
        monkeypatch.setenv(f"BECALM_OIDC_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def way_back(browser, **form):
    """Begin, say who you are at the provider, and return where that sends the browser."""
    at_provider = browser.get("/sign-in/provider", params={"next": "/runs"}).headers["location"]
    return httpx.post(at_provider, data=form, trust_env=False).headers["location"]


def test_a_reviewer_follows_a_link_signs_in_approves_and_signs_out(site, fleet, url, issuer):
    fleet.init_ledger()
    with working(url, clerk), chromium() as browser:
        for width in (360, 1280):
            run = reaches(fleet, fleet.start(clerk).id, "review").id
            page = browser.new_page(viewport={"width": width, "height": 700})
            # The provider's pages link to a style sheet elsewhere.
            page.route(lambda address: not address.startswith("http://127.0.0.1:"), lambda route: route.abort())
            page.goto(f"{site.url}/reviews/{fleet.reviews()[0].id}")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            page.get_by_role("link", name="Sign in with your company").click()
            page.get_by_role("button", name="u-1").first.click()
            page.get_by_role("button", name="Approve", exact=True).click()
            expect(page.get_by_text("Approved by grace@example.com")).to_be_visible()
            (secret,) = [each["value"] for each in page.context.cookies(site.url) if each["name"].startswith("becalm")]
            page.get_by_role("button", name="Sign out").click()
            expect(page.get_by_role("link", name="Sign in with your company")).to_be_visible()
            copied = site.client(None).get("/api/v1/status", headers={"authorization": f"Bearer {secret}"})
            assert (copied.status_code, fleet.result(run, timeout=60)) == (401, "refunded")
    (approval,) = [each for each in fleet.ledger(run=run).entries if each.kind == "approve"]
    assert (approval.status, approval.data["issuer"], approval.data["subject"]) == ("verified", issuer, "u-1")
    fleet.verify_ledger()


def test_groups_give_the_role_and_no_two_people_share_a_name(site, fleet):
    for subject in ("u-1", "u-2", "u-3", "becalm", "u-2"):
        browser = site.client(None)
        assert browser.get(way_back(browser, sub=subject)).headers["location"] == "/runs"
    assert [(each.actor, each.role, each.groups) for each in fleet.tokens()] == [
        ("grace@example.com", "reviewer", ["finance"]),
        ("grace@example.com (u-2)", "operator", []),
        ("u-3", "viewer", []),
        ("becalm (becalm)", "viewer", []),
        ("grace@example.com (u-2)", "operator", []),
    ]
    assert browser.get("/runs").status_code == 200
    advance_clock(fleet, 12 * 3600)
    assert browser.get("/runs").status_code == 303


def test_nobody_else_is_let_in(site, fleet):
    def refusal(reply):
        assert reply.status_code == 401
        return reply.text

    browser, another = site.client(None), site.client(None)
    assert "in no group" in refusal(browser.get(way_back(browser, sub="u-4")))
    assert "did not sign you in" in refusal(browser.get(way_back(browser, action="deny")))
    way_back(another, sub="u-3")
    assert "not begun in this browser" in refusal(another.get(way_back(browser, sub="u-1")))
    assert "does not hold" in refusal(browser.get(way_back(browser, sub="u-1").replace("code=", "code=x")))
    back = way_back(browser, sub="u-1")
    (cookie,) = browser.cookies.jar
    cookie.value = cookie.value.replace("nonce=", "nonce=x")
    assert "nonce" in refusal(browser.get(back))
    assert site.client("operator").post(f"{wire.PATH}_sign_in", json={}).status_code == 404
    assert [each.actor for each in fleet.tokens()] == ["operator"]


def test_groups_that_the_provider_gives_for_another_subject_are_not_used(fleet, monkeypatch):
    said = {"teams": ["sre"]}

    async def userinfo(self, url, **_):
        return httpx.Response(200, json=said, request=httpx.Request("GET", url))

    monkeypatch.setenv("BECALM_OIDC_GROUPS_CLAIM", "teams")
    monkeypatch.setattr("authlib.integrations.starlette_client.StarletteOAuth2App.get", userinfo)
    with serving(fleet) as site:
        for said["sub"], status in (("u-2", 401), ("u-4", 303)):
            browser = site.client(None)
            assert browser.get(way_back(browser, sub="u-4")).status_code == status
    assert [(each.actor, each.role) for each in fleet.tokens()] == [("u-4", "operator")]


def test_while_the_provider_is_away_tokens_still_work(fleet, monkeypatch):
    monkeypatch.setenv("BECALM_OIDC_ISSUER", f"http://127.0.0.1:{free_port()}")
    with serving(fleet) as site:
        assert "could not be asked" in site.client(None).get("/sign-in/provider").text
        assert site.client("viewer").get("/runs").status_code == 200


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("ROLES", "", "needs BECALM_OIDC_ROLES"),
        ("ROLES", "sre=admin", "names the role 'admin'"),
        ("ROLES", "sre", "like sre=operator"),
        ("ISSUER", "http://login.example.com", "with https://"),
        ("ISSUER", "https://[login.example.com]", "with https://"),
        ("SECRET", "x", "no setting BECALM_OIDC_SECRET"),
    ],
)
def test_a_mistake_in_the_settings_stops_the_server_from_starting(url, monkeypatch, name, value, said):
    monkeypatch.setenv(f"BECALM_OIDC_{name}", value)
    with pytest.raises(BadInput, match=said):
        becalm.web_app(url)
