"""The console in a real browser, over a live fleet. With SCREENSHOTS=FOLDER, a picture of each page is kept there."""

import os
import re
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from playwright.sync_api import expect
from support import console_agents as troubled
from support import review_agents as agents
from support import talkers
from support.browsers import axe_source, chromium
from support.embedded import advance_clock, working
from support.front import in_front_of
from support.ledgers import sql
from support.marks import sqlite_only
from support.processes import PATIENCE_S, eventually, reaches

import becalm

PHONE, DESK = {"width": 360, "height": 700}, {"width": 1280, "height": 800}
DOORS = ("turn-1", "turn-2", "dock", "bank", "crunch")
FOR_A_TERMINAL = re.compile(r"JSON|--[a-z]|becalm [a-z]")


@pytest.fixture(scope="module")
def tab():
    """One for all the tests, since opening one costs more than most of them."""
    with chromium() as browser:
        tab = browser.new_page(ignore_https_errors=True, reduced_motion="reduce")
        tab.set_default_timeout(PATIENCE_S * 1000)
        tab.faults = faults = []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        tab.on("response", lambda response: response.status == 500 and faults.append(response.url))
        yield tab


@pytest.fixture
def worker(url, world):
    """Close it to stop the worker early."""
    with ExitStack() as stack:
        stack.enter_context(working(url, *troubled.AGENTS))
        stack.callback(lambda: [world.open(door) for door in DOORS])
        yield stack


@pytest.fixture
def page(tab, site, worker):
    """Signed in as the operator `desk`. Fails the test if a script raised, opened a dialog or broke the policy."""
    tab.site = site.url
    tab.set_viewport_size(DESK)
    sign_in(tab, site.token("operator", "desk", ["finance"]))
    yield tab
    tab.goto("about:blank")
    tab.emulate_media(color_scheme="light")
    tab.context.clear_cookies()
    faults, tab.faults[:] = list(tab.faults), []
    assert faults == []


def sign_in(page, token):
    page.context.add_cookies([{"name": f"becalm-{page.site.rpartition(':')[2]}", "value": token, "url": page.site}])


def visit(page, address):
    page.goto(page.site + address)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    button(page, name).click()


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def sees(page, *texts):
    for text in texts:
        expect(page.locator("main").get_by_text(text).locator("visible=true").first).to_be_visible()


def lacks(page, text):
    expect(page.locator("main").get_by_text(text).locator("visible=true")).to_have_count(0)


def error_beside(page, label):
    field = page.get_by_label(label, exact=True).first
    expect(field).to_have_attribute("aria-invalid", "true")
    text = page.locator(f"[id='{field.get_attribute('aria-describedby').split()[0]}']").inner_text()
    assert not FOR_A_TERMINAL.search(text)
    return text


def open_review(page, fleet, agent, *args):
    run = fleet.start(agent, *args).id
    (review,) = eventually(lambda: fleet.reviews(run))
    visit(page, f"/reviews/{review.id}")
    return review


def edit(page, name, text):
    if not page.get_by_label(name, exact=True).is_visible():
        page.get_by_text("Edit…").click()
    page.get_by_label(name, exact=True).fill(text)
    press(page, "Check the edit")


def trip(fleet, runs, **cap):
    fleet.set_budget("cap", agent="spender", **cap)
    ids = [fleet.start(troubled.spender, id=f"spender-{n}").id for n in range(runs)]
    eventually(lambda: len(fleet.ls(status="paused")) == runs)
    return ids


@pytest.fixture
def tap_twice(page, site):
    """Puts a slow link before the server, and gives what taps a button again while the first reply is on its way."""
    with in_front_of(site) as link:
        page.site = link.url
        sign_in(page, site.token("operator", "desk"))

        def tap_twice(name):
            button(page, name).scroll_into_view_if_needed()
            box, posts = button(page, name).bounding_box(), link.posts
            link.answering.clear()
            for tap in (1, 2):
                page.mouse.click(box["x"] + 9, box["y"] + 9)
                eventually(lambda tap=tap: link.posts == posts + tap)
            link.answering.set()

        yield tap_twice


# What you confirm is what you saw, once.


def test_a_pause_that_is_sent_twice_is_one_hold_and_the_fleet_rests_and_resumes(page, tap_twice, fleet, world):
    runs = [fleet.start(agents.thinker).id for _ in range(5)]
    fleet.start(agents.asker)
    world.arrival("turn-1", 5)
    visit(page, "/")
    follow(page, "Pause…")
    page.get_by_label("Agent").fill("thinker")
    press(page, "Preview")
    sees(page, "This covers 5 unfinished runs")
    page.get_by_label("Reason").fill("Deploying.")
    tap_twice("Pause these runs")
    sees(page, "Coming to rest: 0 of 5 runs")
    assert len(fleet.holds()) == 1
    page.get_by_label("Let the runs go").focus()
    once = page.locator("#resume [name=once]").input_value()

    world.open("turn-1")
    expect(page.locator(".sea .is-paused")).to_have_count(5)
    sees(page, "Quiet:")
    expect(page.get_by_label("Let the runs go")).to_be_focused()
    assert world.lines("at-turn-2") == [] and page.locator("#resume [name=once]").input_value() == once

    world.open("turn-2")
    tap_twice("Resume")
    sees(page, "No unfinished run is in its scope", "to resume")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert {fleet.show(run).status for run in runs} == {"done"} and sorted(world.lines("thought")) == [*"1111122222"]


@sqlite_only
def test_a_second_tap_on_approve_or_on_run_it_again_reports_what_the_first_did(page, tap_twice, fleet, world):
    review = open_review(page, fleet, troubled.biller)
    tap_twice("Approve")
    sees(page, "Approved by desk")
    expect(page.get_by_role("alert")).to_have_count(0)
    run = reaches(fleet, fleet.start(troubled.collector).id, "in_doubt").id
    visit(page, f"/runs/{run}")
    press(page, "It did not happen…")
    tap_twice("Run it again")
    expect(page.locator("h1 .pill")).to_have_text("done")
    expect(page.get_by_role("alert")).to_have_count(0)
    reaches(fleet, review.run, "done")
    assert (world.lines("charged"), world.lines("collected")) == (["9000"], ["9000"] * 2)


@sqlite_only
def test_back_cannot_make_a_pause_differ_from_what_its_page_says(page, fleet):
    visit(page, "/pause")
    page.get_by_label("Labels").fill("team=a")
    press(page, "Preview")
    follow(page, "Change the scope")
    page.get_by_label("Labels").fill("team=b")
    press(page, "Preview")
    sees(page, "team=b")
    for field_is_shown in (True, False, True):
        page.go_back()
        expect(page.get_by_label("Labels")).to_have_count(int(field_is_shown))
        expect(page.get_by_label("Reason")).to_have_count(int(not field_is_shown))
    page.go_forward()
    expect(page.locator("h1")).to_contain_text("team=a")
    page.get_by_label("Reason").fill("Deploying.")
    button(page, "Pause these runs").dblclick()
    sees(page, "Quiet:")
    assert [(hold.scope, hold.active) for hold in fleet.holds()] == [("-l team=a", True)]


def test_an_edit_is_shown_with_its_new_summary_to_each_approver_before_it_runs(page, site, fleet, world):
    review = open_review(page, fleet, troubled.biller, 2)
    sees(page, "Charge $90.00")
    edit(page, "cents", "45.00")
    assert "whole number" in error_beside(page, "cents")
    expect(page.get_by_label("cents")).to_have_value("45.00")
    expect(page.locator("#approve")).to_be_hidden()
    edit(page, "cents", "4500")
    expect(page.locator("#edited .was")).to_contain_text(["9000", "Charge $90.00"])
    expect(page.locator("#edited .now")).to_contain_text(["4500", "Charge $45.00"])
    assert fleet.review(review.id).approvals == []
    press(page, "Approve with the edit")
    sees(page, "1 of 2 approvals")

    sign_in(page, site.token("reviewer", "second"))
    visit(page, "/reviews")
    follow(page, "Charge $45.00")
    expect(page.locator("#summary")).to_contain_text("Charge $45.00")
    sees(page, "Edited by desk")
    assert world.lines("charged") == []
    press(page, "Approve with the edit")
    reaches(fleet, review.run, "done")
    assert world.lines("charged") == ["4500"]


@sqlite_only
def test_an_edit_cannot_be_approved_until_the_code_has_taken_it(page, fleet, world):
    review = open_review(page, fleet, troubled.biller)
    hold = fleet.pause(all=True, reason="Deploying.").hold
    edit(page, "cents", "45")
    sees(page, "make the summary again")
    lacks(page, "Charge $90.00")
    expect(page.locator("#approve")).to_have_count(0)
    fleet.resume(hold)
    sees(page, "must be a multiple of ten")
    expect(page.locator("#approve")).to_have_count(0)
    press(page, "Undo the edit")
    sees(page, "Charge $90.00")

    fleet.approve(review.id, {"cents": 45})
    eventually(lambda: fleet.review(review.id).replaced_by)
    page.reload()
    sees(page, "Dropped: nothing ran", "must be a multiple of ten")
    lacks(page, "Approved")
    follow(page, "Open the new review")
    press(page, "Approve")
    expect(page.locator(".was, .now")).to_contain_text(["45", "9000"])
    assert world.lines("charged") == [] and fleet.reviews()[0].approvals == []


@sqlite_only
def test_a_doubt_takes_only_a_result_of_its_type_and_runs_nothing_again_unasked(page, fleet, world):
    visit(page, "/doubts")
    run = fleet.start(troubled.collector).id
    page.get_by_text("collect may have happened").click()
    page.get_by_label("How you know").fill("The bank has no record.")
    page.keyboard.press("Enter")
    sees(page, "Run collect again?", "9000", "Nothing has been done yet")
    press(page, "Go back")
    expect(page.get_by_label("How you know")).to_have_value("The bank has no record.")
    for typed, said in (("", "Fill this in"), ("ch_1", "whole number")):
        page.get_by_label("number").fill(typed)
        press(page, "It happened…")
        expect(page.locator(".error")).to_contain_text(said)
    assert [event.kind for event in fleet.history(run=run)] == []

    for typed in ("7", "70"):  # Only its validator can refuse the first.
        page.get_by_label("number").fill(typed)
        press(page, "It happened…")
        press(page, "Record it")
        if typed == "7":
            sees(page, "happened. What did it return?", "multiple of ten")
            expect(button(page, "It did not happen…")).to_have_count(0)
    expect(page.locator("h1 .pill")).to_have_text("done")
    assert (fleet.result(run), world.lines("collected")) == (70, ["9000"])


@sqlite_only
def test_a_stale_decision_or_grant_is_refused_aloud(page, fleet, url, world):
    review = open_review(page, fleet, agents.wirer)
    becalm.Fleet(url, actor="other").approve(review.id, {"cents": 99999})
    sees(page, "This has changed since you opened it")
    lacks(page, "99999")
    press(page, "Approve")
    sees(page, "nothing was done", "99999")
    assert fleet.review(review.id).approvals == ["other"] and world.lines("paid") == []

    trip(fleet, 1, usd="0.02")
    visit(page, f"/holds/{fleet.holds()[0].id}")
    page.get_by_label("Add once").fill("$5")
    fleet.resume("budget:cap", grant=1)
    sees(page, "This has changed since you opened it")
    press(page, "Resume")
    sees(page, "nothing was done", "Lifted by tester")
    assert fleet.budgets()[0].granted_usd == 1


# Every stop can be understood and settled.


@sqlite_only
def test_a_pause_names_the_run_that_blocks_its_worker_and_then_interrupts_hung_steps(page, fleet, world):
    for _ in range(12):
        fleet.start(agents.thinker)
    world.arrival("turn-1", 12)
    fleet.start(troubled.shipper, id="shipping")
    world.arrival("dock")
    visit(page, "/runs/shipping")
    expect(page.locator(".timeline .pill")).to_have_text(["in flight"])
    fleet.start(troubled.cruncher, id="guilty")
    world.arrival("crunch")
    fleet.pause(all=True, reason="Deploying.", id="deploy", wait=False)
    visit(page, "/workers")
    expect(page.locator("#workers .pill")).to_have_text("blocked")
    visit(page, "/")
    follow(page, "Hold deploy is not quiet")
    sees(page, "has blocked its event loop", f"end process {os.getpid()}")
    rows = page.locator("#stragglers tbody tr")
    expect(rows.nth(0)).to_contain_text(re.compile(r"guilty\s+blocks its worker"))
    expect(rows.nth(1)).to_contain_text("shipping")
    photograph(page, "hold-blocked")

    world.open("crunch")
    press(page, "Interrupt the steps…")
    sees(page, "runs again from its start")
    press(page, "Interrupt them")
    expect(rows).to_contain_text(["shipping"])
    expect(rows).to_have_count(1)
    world.open("dock")
    sees(page, "Quiet:")
    assert world.lines("thought") == [] and len(world.lines("at-dock")) == 1


@sqlite_only
def test_a_silent_worker_is_declared_dead_in_sight_of_its_effects(page, worker, cli, fleet, url, world):
    worker.close()
    for n in range(4):
        fleet.start(troubled.shipper, "far", id=f"parcel-{n}")
    process = cli.worker("--lease", "1s", file="support.console_agents")
    world.arrival("far", 4)
    sql(fleet, "UPDATE workers SET machine = 'elsewhere'")  # So that nobody here can tell that it has died.
    process.kill()
    fleet.pause(all=True, reason="Deploying.", id="deploy", wait=False)
    with working(url, agents.thinker):
        eventually(lambda: any(each.lost == 4 for each in fleet.workers()))
    visit(page, "/")
    sees(page, "Hold deploy is not quiet")
    follow(page, "is silent")
    sees(page, "may still act on 4 runs")
    photograph(page, "workers-silent")
    visit(page, "/holds/deploy")
    expect(page.locator("#stragglers .tag")).to_have_text(["effect"] * 4)
    photograph(page, "hold-silent")
    press(page, "Declare it dead…")
    sees(page, *(f"ship in parcel-{n}" for n in range(4)), "could happen twice")
    photograph(page, "confirm-dead")
    press(page, "It is dead")
    sees(page, "Quiet:", "to quiet")


def test_eight_tripped_token_budgets_are_listed_raised_and_lifted_together(page, fleet):
    runs = trip(fleet, 8, tokens=100, each_run=True)
    visit(page, "/")
    expect(page.locator("#needs li")).to_contain_text([need.what for need in fleet.status().attention])
    follow(page, "8 holds placed by budget:cap")
    expect(page.get_by_label("dollars")).to_have_count(0)
    press(page, "Resume all 8")
    expect(page.get_by_role("alert")).to_contain_text("has no room")
    assert not FOR_A_TERMINAL.search(page.get_by_role("alert").inner_text())
    page.get_by_label("Cap in tokens").fill("1000")
    press(page, "Change the cap…")
    expect(page.locator(".was, .now")).to_contain_text(["100", "1,000"])
    press(page, "Change it")
    press(page, "Resume all 8")
    sees(page, "Lifted by desk")
    assert {reaches(fleet, run, "done").tokens for run in runs} == {200}


@sqlite_only
def test_a_shared_budget_names_who_tripped_it_and_a_lifted_hold_says_what_still_holds(page, fleet):
    trip(fleet, 1, usd="0.02")
    (first,) = fleet.holds()
    visit(page, f"/holds/{first.id}")
    sees(page, "tripped by spender-0")
    follow(page, "spender-0")
    expect(page.locator(".facts dd").nth(2)).to_contain_text("$0.0149")
    page.go_back()
    fleet.pause(all=True, reason="A migration.")
    page.get_by_label("Add once").fill("$45")
    page.get_by_label("Let the runs go").select_option(label="Over 10 minutes")
    press(page, "Resume")
    expect(page.locator(".was, .now")).to_contain_text(["$0.02", "$45.02"])
    press(page, "Add it and resume")
    sees(page, "Lifted by desk", "Other holds still keep its runs paused", "A migration.", "a few at a time")
    assert fleet.budgets()[0].granted_usd == 45


# Forms are made from types.


@sqlite_only
def test_an_answer_is_typed_into_fields_whose_errors_keep_it(page, fleet):
    review = open_review(page, fleet, troubled.orderer)
    sees(page, "As on the parcel. At most 20 characters.", "At most 100.", "If left empty: 3.")
    expect(page.get_by_label("city").locator("option")).to_have_count(15)
    typed = {"name": 'Ada "A" L', "price": "$145.10", "tags": "red\nfragile, small", "item": "lamp", "count": "0"}
    for label, text in typed.items():
        page.get_by_label(label, exact=True).fill(text)
    press(page, "Send the answer")
    errors = [error_beside(page, label) for label in ("price", "city", "count")]
    assert errors == ["Expected at most 100.", "Choose one.", "Expected at least 1."]
    expect(page.get_by_label("price")).to_be_focused()
    photograph(page, "answer-with-errors")
    page.get_by_label("price").fill("$45.10")
    page.get_by_label("city").select_option(label="City N")
    page.get_by_label("count").first.fill("2")
    page.get_by_label("item", exact=True).last.fill("bulb")
    page.get_by_label("count").last.fill("6")
    press(page, "Add another item")
    expect(page.get_by_label("count")).to_have_count(3)
    press(page, "Send the answer")
    lines = [{"item": "lamp", "count": 2}, {"item": "bulb", "count": 6}]
    assert fleet.result(review.run, timeout=PATIENCE_S) == {
        "name": 'Ada "A" L',
        "price": Decimal("45.10"),
        "city": "City N",
        "tags": ["red", "fragile, small"],
        "lines": lines,
        "note": None,
        "parcels": 3,
    }


# The record is shown truly.


def test_the_time_to_quiet_is_the_one_that_was_recorded(page, fleet, world):
    fleet.start(troubled.banker, id="r")
    world.arrival("bank")
    fleet.pause(uses="bank", reason="The bank is down.", id="bank", wait=False)
    eventually(lambda: [call.name for call in fleet.hold("bank").in_flight] == ["ask_the_bank"])
    advance_clock(fleet, 2 * 3600)
    world.open("bank")
    eventually(lambda: fleet.holds()[0].seconds_to_quiet)
    advance_clock(fleet, 5 * 3600)
    world.open("turn-2")
    reaches(fleet, "r", "done")
    visit(page, "/holds")
    expect(page.locator("td[data-label='To quiet']")).to_have_text(re.compile(r"^2 h( 1 m)?$"))


@sqlite_only
def test_the_history_says_who_edited_and_approved_what_and_can_be_searched(page, fleet, url):
    review = open_review(page, fleet, troubled.biller, 2)
    for person, change in (("first", None), ("editor", {"cents": 4500}), ("last", None)):
        becalm.Fleet(url, actor=person).approve(review.id, change, if_version=fleet.review(review.id).version)
    reaches(fleet, review.run, "done")
    visit(page, "/history")
    page.get_by_label("Kind").select_option("approve")
    press(page, "Search")
    events = page.locator(".events > li")
    expect(events).to_have_count(3)
    last, editor, first = events.all_inner_texts()
    assert "last gave approval 2 of 2" in last and "Charge $45.00" in last and "edit" not in last
    assert "editor edited and gave approval 1 of 2" in editor and "cents from 9000 to 4500" in editor
    assert "which a later edit voided" in first and "Charge $90.00" in first
    today = datetime.fromtimestamp(review.opened_at, UTC).date()
    searches = [("Person", "editor", 1), ("Run", review.run, 1), ("To (UTC)", today + timedelta(1), 1)]
    for label, text, count in [*searches, ("From (UTC)", today + timedelta(2), 0)]:
        page.get_by_label(label, exact=True).fill(str(text))
        with page.expect_navigation():
            press(page, "Search")
        expect(events).to_have_count(count)


@sqlite_only
def test_the_history_warns_of_whatever_was_edited_deleted_or_damaged(page, worker, fleet):
    review = open_review(page, fleet, troubled.biller)
    fleet.approve(review.id)
    reaches(fleet, review.run, "done")
    worker.close()
    for id in ("edited", "deleted", "damaged", "sound"):
        fleet.pause(agent=id, reason=id, id=id)
    fleet.init_ledger()
    visit(page, "/history")
    sees(page, "each one shown here is checked")

    ((response,),) = sql(fleet, "SELECT response FROM reviews")
    sql(fleet, "UPDATE reviews SET response = ?", response.replace(b"tester", b"nobody"))
    page.reload()
    sees(page, "does not bear out its approvers", "1 event on this page cannot be trusted")
    follow(page, "Verify all of it")
    sees(page, f"Review {review.id} was changed")
    visit(page, f"/reviews/{review.id}")
    sees(page, "Do not rely on what it says")

    sql(fleet, "UPDATE events SET actor = 'nobody' WHERE reason = 'edited'")
    sql(fleet, "DELETE FROM events WHERE reason = 'deleted'")
    sql(fleet, "UPDATE events SET data = '[' WHERE reason = 'damaged'")
    visit(page, "/history")
    sees(page, "4 events on this page cannot be trusted", "was signed, and has been deleted", "does not verify")
    lacks(page, "each one shown here is checked")
    photograph(page, "history-changed")
    visit(page, "/")
    sees(page, "Needs a person", "The ledger does not bear this event out")


@sqlite_only
def test_runs_are_found_by_a_part_of_an_id_counted_paged_both_ways_and_cancelled_by_name(page, fleet):
    for n in range(53):
        fleet.start("unknown", id=f"Order_{n}" if n else "order-0")
    visit(page, "/runs")
    page.get_by_label("Changed within").fill("5")
    page.get_by_label("Id, or a part of it").fill("der_")
    press(page, "Filter")
    assert "has no unit" in error_beside(page, "Changed within")
    page.get_by_label("Changed within").fill("1h")
    press(page, "Filter")
    sees(page, "52 runs")
    follow(page, "Older")
    expect(page.locator("tbody tr")).to_have_count(2)
    follow(page, "Newer")
    expect(page.locator("tbody tr")).to_have_count(50)
    follow(page, "Order_52")
    page.get_by_text("Cancel this run…").click()
    page.get_by_label("Reason").fill("A duplicate.")
    press(page, "Cancel it and its children, for good")
    sees(page, "Cancelled by desk: A duplicate.")


# A phone, a keyboard and a proxy.


@sqlite_only
def test_behind_tls_a_revoked_token_leads_back_to_the_review_by_keyboard(page, site, fleet, world, tmp_path):
    with in_front_of(site, tmp_path) as proxy:
        page.site = proxy.url
        review = open_review(page, fleet, agents.payer)

        def type_a_token():
            expect(page.get_by_label("Your token")).to_be_focused()
            page.keyboard.insert_text(site.token("reviewer", "night"))
            page.keyboard.press("Enter")
            sees(page, review.id)

        type_a_token()
        assert any(cookie["secure"] for cookie in page.context.cookies(proxy.url))
        fleet.revoke_token(fleet.tokens()[-1].id)
        sees(page, "This page has stopped updating")
        press(page, "Approve")
        type_a_token()
        reject = page.get_by_text("Reject…")
        for _ in range(40):
            page.keyboard.press("Tab")
            if reject.evaluate("it => it === document.activeElement"):
                break
        for key in ("Enter", "Tab", "N", "o", "Tab", "Enter"):
            page.keyboard.press(key)
        sees(page, "Rejected by night")
    assert "Rejected: No" in reaches(fleet, review.run, "failed").error and world.lines("paid") == []


@sqlite_only
def test_on_a_phone_approve_comes_before_a_long_state_and_hostile_text_stays_text(page, fleet, world):
    page.set_viewport_size(PHONE)
    open_review(page, fleet, troubled.biller, 1, 100)
    assert (
        button(page, "Approve").bounding_box()["y"] < PHONE["height"] < page.locator("#state").bounding_box()["height"]
    )
    review = open_review(page, fleet, agents.payer, "a" * 300, 500, agents.HOSTILE)
    expect(page.locator("mark")).to_have_text(["U+202E", "U+200B", "U+001B"])
    assert sticking_out(page) == []
    press(page, "Approve")
    reaches(fleet, review.run, "done")
    assert world.lines("paid") == [f"{'a' * 300} 500 {agents.HOSTILE!r}"]


def sticking_out(page):
    """The links, controls, cells and labels that the page's edge, or a card's, cuts off."""
    return page.evaluate(
        """() => [...document.querySelectorAll("a, button, input, select, textarea, td, h1, .tag, .pill")]
            .filter((it) =>
                it.getBoundingClientRect().right > it.closest(".card, body").getBoundingClientRect().right + 1)
            .map((it) => it.outerHTML.slice(0, 120))
            .concat(document.documentElement.scrollWidth > innerWidth ? ["the page"] : [])"""
    )


def photograph(page, name):
    for size in (PHONE, DESK) if (folder := os.environ.get("SCREENSHOTS")) else ():
        page.set_viewport_size(size)
        page.screenshot(path=f"{folder}/{name}-{size['width']}.png", full_page=True)


@sqlite_only
def test_every_page_fits_a_phone_and_has_no_serious_fault_of_accessibility(page, fleet, world):
    fleet.init_ledger()
    fleet.set_limit("pace", uses="upstream", rate="50/s", at_once=10)
    fleet.set_breaker("upstream")
    fleet.set_priority("shop", labels="team=shop", level=1)
    fleet.set_schedule("nightly", troubled.biller, cron="30 2 29 2 *")
    trip(fleet, 2, usd="0.02", tokens=5000, each_run=True)
    for agent in (troubled.drafter, troubled.orderer, troubled.collector, agents.thinker, troubled.shipper):
        fleet.start(
            agent, id=agent.name, labels={"team": "shop", "batch": "b" * 255 if agent is agents.thinker else "7"}
        )
    world.arrival("turn-1"), world.arrival("dock"), reaches(fleet, "collector", "in_doubt")
    reviews = eventually(lambda: len(found := {each.run: each.id for each in fleet.reviews()}) == 2 and found)
    fleet.edit(reviews["drafter"], {"cents": 2000})
    eventually(lambda: fleet.review(reviews["drafter"]).summary)
    fleet.pause(labels="team=shop", reason="Migrating the orders database.", id="deploy", wait=False)
    eventually(lambda: any(call.kind == "step" for call in fleet.hold("deploy").in_flight))
    pages = {name: f"/{name}" for name in ("runs", "reviews", "doubts", "holds", "pause", "budgets", "schedules")}
    pages |= {name: f"/{name}" for name in ("limits", "workers", "history", "sign-in", "nowhere")}
    pages |= {"fleet": "/", "preview": "/pause?labels=team", "hold": "/holds/deploy", "cause": "/holds/budget:cap"}
    pages |= {"review": f"/reviews/{reviews['drafter']}", "question": f"/reviews/{reviews['orderer']}"}
    pages |= {"run": "/runs/drafter", "files": "/files?run=drafter", "diff": "/diff?run=drafter"}
    pages |= {"verified": "/history/verify", "doubt": "/runs/collector", "confirm": None}
    axe, faults = axe_source(), {}
    for name, address in pages.items():
        visit(page, address) if address else (press(page, "It did not happen…"), sees(page, "Run collect again?"))
        page.evaluate("document.querySelectorAll('details').forEach((it) => (it.open = true))")
        photograph(page, name)
        found = sticking_out(page)
        page.set_viewport_size(PHONE)
        found += sticking_out(page)
        if name == "history":
            expect(page.get_by_role("link", name="Verify all of it")).to_be_visible()
        page.evaluate(axe)
        found += page.evaluate(SERIOUS_FAULTS, {})
        page.set_viewport_size(DESK)
        if name in ("fleet", "review", "history"):  # Between them they have every colour.
            page.emulate_media(color_scheme="dark")
            found += page.evaluate(SERIOUS_FAULTS, {"runOnly": ["color-contrast", "link-in-text-block"]})
            page.emulate_media(color_scheme="light")
        faults |= {name: found} if found else {}
    assert faults == {}


SERIOUS_FAULTS = """async (options) => (await axe.run({ ...options, resultTypes: ["violations"] })).violations
    .filter((fault) => ["serious", "critical"].includes(fault.impact))
    .flatMap((fault) => fault.nodes.map((node) => `${fault.id}: ${node.html.slice(0, 120)}`))"""


# Live pages.


@sqlite_only
def test_a_live_page_keeps_what_is_unfolded(page, fleet, world):
    world.open("turn-1")
    run = fleet.start(agents.thinker).id
    visit(page, f"/runs/{run}")
    page.locator("#call-1 summary").click()
    world.open("turn-2")
    expect(page.locator("h1 .pill")).to_have_text("done")
    expect(page.locator("#call-1 h3").first).to_be_visible()
    expect(page.locator(".timeline > li")).to_have_count(2)


@sqlite_only
def test_a_runs_page_shows_its_output_as_text_and_takes_back_what_is_retracted(page, fleet, url, world):
    fleet.start_or_send(talkers.chat, "r", "message", "<img src=x onerror=alert(1)> \u202etwo")
    visit(page, "/runs/r")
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
