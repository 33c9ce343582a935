"""An upstream goes down: only the calls that need it wait, and they come back without a stampede."""

from becalm.demo.releases.shop import mailer
from becalm.demo.stage import Stage

EARLY, LATER = 5, 35


def story(stage: Stage) -> None:
    fleet = stage.fleet
    recipients = [f"customer-{number}@example.com" for number in range(EARLY + LATER)]
    stage.heading("An outage")
    stage.app.run("INSERT INTO outages VALUES ('mail')")
    for recipient in recipients[:EARLY]:
        fleet.start(mailer, recipient)
    stage.wait_for_agent("mailer")
    stage.say(f"The mail service is down, and {len(fleet.ls(agent='mailer', status='failed'))} runs have failed.")

    stage.typed('pause --uses mail --id outage --reason "mail is down"')
    fleet.pause(uses="mail", id="outage", reason="mail is down")
    for recipient in recipients[EARLY:]:
        fleet.start(mailer, recipient)
    stage.wait_for_agent("mailer")
    stage.say(f"{len(fleet.ls(agent='mailer', status='paused'))} more wrote their drafts, and parked at the send.")

    stage.app.run("DELETE FROM outages")
    stage.typed("resume outage --ramp 1s")
    fleet.resume("outage", ramp="1s")
    stage.typed("retry --agent mailer --status failed")
    fleet.retry(agent="mailer", status="failed")
    stage.wait_for_agent("mailer")
    stage.tally("mails", [(each,) for each in recipients], stage.app.run("SELECT recipient FROM mails"))
