"""Apprise's own plugins, pointed at local servers."""

import asyncio
import email
import email.policy
import logging
import re

import apprise
import pytest
from aiosmtpd.smtp import SMTP
from support.embedded import advance_clock, work

import becalm

pytestmark = pytest.mark.parametrize("url", ["sqlite"], indirect=True)

MARKUP = "<!channel> <a href=x>&</a> *b* @everyone"
PAGERDUTY, SLACK = "pagerduty://routingkey@hunter2", "slack://T000/B000/hunter2"


@becalm.agent
async def failer() -> None:
    raise ValueError("private")


def fail(fleet, url, target, *ids):
    fleet.set_notifier("people", target)
    for id in ids:
        fleet.start(failer, id=id)
    work(url, failer)


@pytest.fixture
def pagerduty(receiver, monkeypatch):
    addresses = type(apprise.Apprise.instantiate(PAGERDUTY)).send.__globals__["PAGERDUTY_API_LOOKUP"]
    monkeypatch.setitem(addresses, "us", receiver.url)
    return receiver


def test_pagerduty_gets_one_event_that_fits_its_limits(fleet, url, pagerduty):
    fail(fleet, url, PAGERDUTY, *(letter * 255 for letter in "abcd"))
    event = pagerduty.requests[0].json
    assert (event["routing_key"], event["event_action"]) == ("routingkey", "trigger")
    assert event["dedup_key"].startswith("page-")
    assert "failer raised ValueError." in event["payload"]["summary"]
    assert "becalm retry" in event["payload"]["summary"]
    assert len(event["payload"]["summary"]) <= 1024


def test_a_services_failure_is_reported_without_its_credentials(fleet, url, pagerduty, caplog):
    caplog.set_level(logging.DEBUG, "apprise")
    fleet.set_notifier("people", PAGERDUTY)
    caplog.clear()
    pagerduty.replies.append((429, {}))
    assert fleet.try_notifier("people").error == "Pager Duty answered HTTP 429."
    pagerduty.shutdown()
    pagerduty.server_close()
    assert fleet.try_notifier("people").error == "Pager Duty could not be reached."
    assert "hunter2" not in caplog.text + repr(fleet.status())


@pytest.mark.parametrize("options", ["", "?blocks=yes", "?format=markdown"])
def test_in_slack_a_users_text_is_no_markup(fleet, url, receiver, monkeypatch, options):
    monkeypatch.setattr(type(apprise.Apprise.instantiate(SLACK)), "webhook_url", receiver.url)
    fail(fleet, url, SLACK + options, MARKUP)
    (request,) = receiver.requests
    sent = request.body.decode()
    assert request.path == "/hook/T000/B000/hunter2"
    assert "becalm retry" in sent
    assert "&lt;!channel&gt;" in sent.replace("\\\\", "")
    assert not any(markup in sent for markup in ("<", "@everyone", "private"))


@pytest.mark.parametrize("mention", ["@**all**", "@room", "@ALL", "x@Here", "@_**all**", "@*oncall*", "(@ada)"])
def test_no_services_mention_in_a_users_text_calls_anyone(fleet, url, receiver, mention):
    fail(fleet, url, f"json://{receiver.address}/hook", f"{mention} ada@example.com")
    (request,) = receiver.requests
    for text in (request.json["title"], request.json["message"]):
        assert re.findall("@[^\N{ZERO WIDTH SPACE}]", text.replace("ada@example.com", "")) == []
        assert "ada@example.com" in text


class Inbox(list):
    unknown = ()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


def test_one_bad_address_does_not_repeat_a_page_to_the_good_ones(fleet, url):
    def page_and_retry(port):
        to = "ada@example.com,gone@example.com,grace@example.com"
        fail(fleet, url, f"mailto://127.0.0.1:{port}?from=a@example.com&to={to}", "r")
        for unknown in (["gone@example.com"], []):
            inbox.unknown = unknown
            assert fleet.notifiers()[0].error
            advance_clock(fleet, 601)
            work(url, failer)

    async def receive_mail():
        listening = asyncio.get_running_loop().create_server(lambda: SMTP(inbox, hostname="localhost"), "127.0.0.1", 0)
        async with await listening as server:
            await asyncio.to_thread(page_and_retry, server.sockets[0].getsockname()[1])

    inbox = Inbox()
    inbox.unknown = ["gone@example.com"]
    asyncio.run(receive_mail())
    assert [mail["to"] for mail in inbox] == ["ada@example.com", "grace@example.com", "gone@example.com"]
    assert not fleet.notifiers()[0].error


def test_in_an_email_a_users_text_is_no_markup(fleet, url):
    async def receive_mail():
        listening = asyncio.get_running_loop().create_server(lambda: SMTP(inbox, hostname="localhost"), "127.0.0.1", 0)
        async with await listening as server:
            target = f"mailto://127.0.0.1:{server.sockets[0].getsockname()[1]}?from=a@example.com&to=ops@example.com"
            await asyncio.to_thread(fail, fleet, url, target, "<b>x</b>")

    inbox = Inbox()
    asyncio.run(receive_mail())
    (mail,) = inbox
    assert (mail["to"], mail["subject"]) == ("ops@example.com", "becalm: run <b>x</b> failed")
    assert "becalm retry '<b>x</b>'" in mail.get_body(("plain",)).get_content()
    assert not any("<b>" in part.get_content() for part in mail.walk() if part.get_content_type() == "text/html")
