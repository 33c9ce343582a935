"""What a page says: what stopped, why, and what to type."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import quote

from becalm.model.names import shell, visible
from becalm.model.scope import Scope
from becalm.notify.alerts import HOLD_TOPICS
from becalm.store.notifications.pages import Item, Page

LISTED, NAMED = 100, 3


@dataclass(frozen=True)
class Message:
    id: str
    topic: str
    timestamp: str
    title: str
    why: str
    commands: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    count: int = 0
    """How many runs it concerns, or 0 if it concerns a whole scope."""
    runs: list[str] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)
    reviews: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        """The least needed part is last, because some services cut a long text."""
        more = f" and {self.count - NAMED:,} more" if self.count > NAMED else ""
        runs = [f"Runs: {visible(', '.join(self.runs[:NAMED]))}{more}"] if self.count > 1 else []
        return "\n".join([self.why, *self.links[:NAMED], *self.commands, *runs])


def compose(page: Page, items: Sequence[Item], console: str | None) -> Message:
    if page.topic == "silent_worker":
        return _silent_worker(page)
    runs = list(dict.fromkeys(item.run for item in items if item.run))
    refs = [item.ref for item in items if item.ref]
    reviews = refs[:LISTED] if page.topic == "review" else []
    if page.topic == "review":
        what, why, commands = _review(page, refs)
    elif page.topic in HOLD_TOPICS:
        what, why, commands = _hold(page, runs, refs)
    elif page.topic == "budget_warning":
        what, why, commands = "near a cap", page.facts["reason"], ["becalm budget ls"]
    else:
        what, why, commands = _status(page, runs)
    return Message(
        page.id,
        page.topic,
        timestamp(page.opened_at),
        visible(f"becalm: {_subject(page, runs)} {what}"),
        visible(why),
        commands,
        [f"{console}/reviews/{quote(id, safe='')}" for id in reviews] if console else [],
        len(runs),
        runs[:LISTED],
        [] if reviews else refs[:LISTED],
        reviews,
    )


def trial(id: str, notifier: str, now: float) -> Message:
    return Message(
        id, "test", timestamp(now), "becalm: a test page", f"Notifier {notifier} works. Nothing has stopped."
    )


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _silent_worker(page: Page) -> Message:
    worker = page.facts["worker"]
    why = (
        f"Process {page.facts['pid']} on {page.facts['host']} may still be in a call, so no pause of its runs can "
        "be quiet. Make sure that it has stopped before you forget it."
    )
    commands = ["becalm workers", f"becalm workers forget {shell(worker)}"]
    title = f"becalm: worker {worker} is silent"
    return Message(page.id, page.topic, timestamp(page.opened_at), visible(title), visible(why), commands)


def _subject(page: Page, runs: Sequence[str]) -> str:
    if len(runs) == 1:
        return f"run {runs[0]}"
    if runs:
        return f"{len(runs):,} {'more ' if page.follows else ''}runs"
    scope = Scope.from_json(page.facts["scope"])
    if scope == Scope(uses=scope.uses):
        return "all runs" if scope.uses is None else f"calls to {scope.uses}"
    return f"the runs in {scope}"


def _hold(page: Page, runs: Sequence[str], holds: Sequence[str]) -> tuple[str, str, list[str]]:
    look = f"becalm show {shell(runs[0])}" if runs else "becalm status"
    resume = f"becalm resume {shell(holds[0] if len(holds) == 1 else page.cause)}"
    name, why = page.cause.partition(":")[2], page.facts["reason"]
    if len(runs) > 1:
        why = f"The first of them: {why}"
    if page.topic == "budget" and page.facts["unit"] == "usd":
        return f"paused by budget {name}", why, [look, f"{resume} --grant USD"]
    if page.topic == "budget":
        raise_it = f"becalm budget set {shell(name)} --{page.facts['unit']} N"
        return f"paused by budget {name}", why, [look, raise_it, resume]
    if page.topic == "breaker":
        return "paused by a breaker", why, [look, f"{resume} --ramp 60s"]
    if page.topic == "tripwire":
        return f"paused by the tripwire on {name}", why, [look, f"becalm replay {shell(runs[0])} FILE", resume]
    if page.topic == "lost_commits":
        return "paused because the store lost commits", why, ["becalm recovery", resume]
    return "paused after repeated crashes", why, [look, resume]


def _review(page: Page, reviews: Sequence[str]) -> tuple[str, str, list[str]]:
    agent, id = page.facts["agent"], shell(reviews[0] if len(reviews) == 1 else "REVIEW")
    if page.facts["question"]:
        return "waiting for an answer", f"{agent} has a question.", ["becalm reviews", f"becalm answer {id} JSON"]
    commands = ["becalm reviews", f"becalm approve {id}", f"becalm reject {id} --reason TEXT"]
    return "waiting for review", f"{agent} needs approval to call {page.facts['name']}.", commands


def _status(page: Page, runs: Sequence[str]) -> tuple[str, str, list[str]]:
    facts, run = page.facts, shell(runs[0])
    agent, those = facts["agent"], f"--agent {shell(facts['agent'])} --status {page.topic}"
    look = [f"becalm show {run}"] + [f"becalm ls {those}"] * (len(runs) > 1)
    if page.topic == "failed":
        # Only the journal tells whether to rewind or to mend the code, and `show` reads it.
        retry = [] if facts.get("after_answers") else [f"becalm retry {those if runs[1:] else run}"]
        return "failed", f"{agent} raised {facts['error']}.", [*look, *retry]
    if page.topic == "in_doubt":
        calls = ", ".join(facts["names"] or ()) or "an effect"
        why = f"{agent} stopped at {calls}: an effect may have happened, and only a person can tell."
        return "in doubt", why, [*look, f"becalm resolve {run} --happened", f"becalm resolve {run} --not-happened"]
    if facts.get("fault"):
        why = f"becalm itself failed in a run of {agent}. See its worker's log."
        return "refused", why, [*look, f"becalm retry {run}"]
    if facts["damaged"]:
        return "refused", f"A checkpoint of {agent} was changed or damaged. Nothing ran.", look
    why = f"The code of {agent} no longer fits what it recorded. Nothing ran."
    return "refused", why, [*look, f"becalm check FILE --agent {shell(agent)}"]
