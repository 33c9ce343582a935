"""The console in a real browser, over a live fleet."""

import pytest
from playwright.sync_api import expect
from support import review_agents as agents
from support import talkers
from support.browsers import chromium
from support.embedded import advance_clock, working
from support.marks import sqlite_only
from support.processes import PATIENCE_S, eventually, reaches

import becalm

pytestmark = sqlite_only


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, site, url, world):
    """Fails the test if a script raised, opened a dialog or broke the content security policy."""
    faults = []
    with working(url, *agents.AGENTS), browser.new_context(base_url=site.url) as context:
        context.set_default_timeout(PATIENCE_S * 1000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
        world.open("turn-1")
        world.open("turn-2")
    assert faults == []


def open_review(page, site, fleet, agent, *args):
    """Follow the link to a new review as a reviewer who has yet to sign in."""
    run = fleet.start(agent, *args).id
    (review,) = eventually(lambda: fleet.reviews(run))
    page.goto(f"/reviews/{review.id}")
    page.get_by_label("Your token").fill(site.token("reviewer", "desk", ["finance"]))
    page.keyboard.press("Enter")
    expect(page.get_by_text(review.id)).to_be_visible()
    return review


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_an_operator_watches_the_fleet_come_to_rest_and_resumes_it(page, site, fleet, world):
    runs = [fleet.start(agents.thinker).id for _ in range(5)]
    fleet.start(agents.asker)
    world.arrival("turn-1", 5)
    page.goto(site.sign_in)
    page.get_by_role("link", name="Pause…").click()
    page.get_by_label("Agent").fill("thinker")
    expect(page.locator("#place")).to_have_attribute("inert", "")
    press(page, "Preview")
    expect(page.get_by_text("This covers 5 unfinished runs")).to_be_visible()
    page.get_by_label("Reason").fill("Deploying.")
    press(page, "Pause these runs")
    expect(page.get_by_text("Coming to rest: 0 of 5 runs")).to_be_visible()
    expect(page.locator(".sea .is-running")).to_have_count(5)
    page.get_by_label("Let the runs go").focus()

    world.open("turn-1")
    expect(page.locator(".sea .is-paused")).to_have_count(5)
    expect(page.get_by_text("Quiet:")).to_be_visible()
    expect(page.get_by_label("Let the runs go")).to_be_focused()
    assert world.lines("at-turn-2") == []

    world.open("turn-2")
    press(page, "Resume")
    expect(page.get_by_text("No unfinished run is in its scope")).to_be_visible()
    assert {fleet.show(run).status for run in runs} == {"done"} and sorted(world.lines("thought")) == [*"1111122222"]


def test_a_reviewer_approves_hostile_text_on_a_phone(page, site, fleet, world):
    page.set_viewport_size({"width": 360, "height": 700})
    review = open_review(page, site, fleet, agents.payer, "a" * 300, 500, agents.HOSTILE)
    expect(page.locator("mark")).to_have_text(["U+202E", "U+200B", "U+001B"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    press(page, "Approve")
    expect(page.get_by_text("Approved by desk")).to_be_visible()
    reaches(fleet, review.run, "done")
    assert world.lines("paid") == [f"{'a' * 300} 500 {agents.HOSTILE!r}"]


def test_a_reviewer_edits(page, site, fleet, world):
    review = open_review(page, site, fleet, agents.payer, "ada", 500, "\ntwo\nlines")
    page.get_by_role("link", name="Edit…").click()
    page.get_by_label("cents").fill("300")
    press(page, "Approve with these edits")
    reaches(fleet, review.run, "done")
    assert world.lines("paid") == ["ada 300 '\\ntwo\\nlines'"] and fleet.review(review.id).edited == {"cents": 500}


def test_a_reviewer_rejects_by_keyboard(page, site, fleet, world):
    review = open_review(page, site, fleet, agents.payer)
    page.get_by_text("Reject…").focus()
    for key in ("Enter", "Tab", "N", "o", "Tab", "Enter"):
        page.keyboard.press(key)
    assert "Rejected: No" in reaches(fleet, review.run, "failed").error and world.lines("paid") == []


def test_a_reviewer_answers_questions_without_writing_json(page, site, fleet):
    review = open_review(page, site, fleet, agents.asker)
    page.get_by_label("Yes").check()
    press(page, "Send the answer")
    page.get_by_role("link", name="Back to the inbox").click()
    page.get_by_text("How should it ship?").click()
    page.get_by_label("fast").check()
    page.get_by_label("parcels").fill("2")
    press(page, "Send the answer")
    assert reaches(fleet, review.run, "done").result == "(True, Delivery(speed='fast', parcels=2, note=''))"


def test_a_decision_from_a_stale_page_is_refused(page, site, fleet, url, world):
    review = open_review(page, site, fleet, agents.wirer)
    becalm.Fleet(url, actor="other").approve(review.id, {"cents": 99999})
    expect(page.get_by_text("This has changed since you opened it")).to_be_visible()
    expect(page.get_by_text("99999")).to_have_count(0)
    press(page, "Approve")
    expect(page.get_by_text("your decision was not recorded")).to_be_visible()
    expect(page.get_by_text("99999", exact=True)).to_be_visible()
    assert fleet.review(review.id).approvals == ["other"] and world.lines("paid") == []


def test_an_operator_resolves_a_doubt(page, site, fleet, world):
    page.goto(site.sign_in)
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Doubts").click()
    run = fleet.start(agents.doubter).id
    page.get_by_text("mail may have happened").click()
    page.get_by_label("What it returned").fill('"found"')
    press(page, "It happened")
    expect(page.locator("h1 .pill")).to_have_text("done")
    assert (fleet.result(run), world.lines("mailed")) == ("found", ["unsure"])


def test_a_live_page_keeps_what_is_unfolded_and_says_when_it_stops_updating(page, site, fleet, world):
    world.open("turn-1")
    run = fleet.start(agents.thinker).id
    page.set_extra_http_headers({"authorization": f"Bearer {site.token()}"})
    page.goto(f"/runs/{run}")
    page.locator("#call-1 summary").click()
    world.open("turn-2")
    expect(page.locator("h1 .pill")).to_have_text("done")
    expect(page.locator("#call-1 h3").first).to_be_visible()
    expect(page.locator(".timeline > li")).to_have_count(2)
    fleet.revoke_token(fleet.tokens()[0].id)
    expect(page.get_by_text("This page has stopped updating")).to_be_visible()


def test_a_runs_page_shows_its_output_as_text_and_takes_back_what_is_retracted(page, site, fleet, url, world):
    page.goto(site.sign_in)
    fleet.start_or_send(talkers.chat, "r", "message", "<img src=x onerror=alert(1)> \u202etwo")
    page.goto("/runs/r")
    with working(url, talkers.chat):
        expect(page.locator("#output .text")).to_have_text("<img src=x onerror=alert(1)> U+202Etwo")
        first = page.locator("#output .text").element_handle()
        world.open("first")
        first.wait_for_element_state("hidden")
        world.open("second")
        fleet.send("r", "message", "refund")
        eventually(lambda: [call for call in fleet.show("r").pending if call.waits == "timer"])
        advance_clock(fleet, 3600)
        fleet.approve(eventually(fleet.reviews)[0].id)
        expect(page.locator("#output .literal").last).to_have_text('{"refunded":9007199254740993}')
        expect(page.locator("#output .text")).to_have_text("<img src=x onerror=alert(1)> U+202Etwo")
