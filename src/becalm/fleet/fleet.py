"""The Fleet, in which every operator action is declared. After a change here, run `make reference`."""

import copy
import os
from dataclasses import replace
from typing import Any, Self

from becalm.fleet import backups, confinement, forms, maintenance, notifications, overview, selection
from becalm.fleet import budgets as caps
from becalm.fleet import encryption as encrypting
from becalm.fleet import history as record
from becalm.fleet import ledger as log
from becalm.fleet import limits as limiting
from becalm.fleet import moving as relocating
from becalm.fleet import priorities as ordering
from becalm.fleet import reviews as reviewing
from becalm.fleet import schedules as timetable
from becalm.fleet import tokens as access
from becalm.fleet import workers as team
from becalm.fleet.actions import Action, Attempt, LocalTransport, Operator, Transport, reading
from becalm.fleet.holds import breakers as breaking
from becalm.fleet.holds import details as hold_details
from becalm.fleet.holds import listing, pausing, resuming
from becalm.fleet.runs import (
    bundles,
    cancelling,
    decisions,
    details,
    doubts,
    erasing,
    following,
    messages,
    starting,
    starting_files,
)
from becalm.fleet.runs import files as workspaces
from becalm.fleet.runs.polling import Poller
from becalm.model.actor import Actor, declared_actor
from becalm.model.scope import Scope
from becalm.store.database import Store, check_is_no_host, given_url, is_server, needs_the_store
from becalm.store.holds.holds import count_by_cause
from becalm.store.overview import agent_names, tally

_FILES = "It reads or writes the server's files."
_TOKENS = "Whoever manages tokens can be any person in any group, and so a whole quorum."
_KEYS = "It goes by the keys of the process that runs it."
_RESTORED = "A restored store accepts tokens that have since been revoked."


class Fleet:
    """The store or the server at `url`, else BECALM_URL, else .becalm/fleet.db.

    Methods block; each has an `.aio` form. A scope is run ids, and `all=`, `agent=`, `labels=`, `uses=`,
    `status=` or `since=`, ANDed. `actor` is who the record says acted: by default BECALM_ACTOR, else user@host.
    A server takes `token`, else BECALM_TOKEN, and the token's owner is the actor.
    """

    def __init__(
        self, url: str | os.PathLike[str] | None = None, *, actor: str | None = None, token: str | None = None
    ) -> None:
        self._transport: Transport
        self._pollers: dict[Scope | None, Poller[following.Position, following.News]] = {}
        """Followers share one if they may see the same runs."""
        if is_server(given := given_url(url)):
            from becalm.fleet.remote.client import HttpTransport

            self._transport = HttpTransport(given, token, EVERY_ACTION)
        else:
            if token or os.environ.get("BECALM_TOKEN"):
                check_is_no_host(given)
            self._transport = LocalTransport(Operator(Store(given), declared_actor(actor)), confinement.store_for)

    @property
    def _operator(self) -> Operator:
        """For what always runs beside the store: the server and the test harness."""
        if not isinstance(self._transport, LocalTransport):
            raise needs_the_store()
        return self._transport.operator

    @property
    def _store(self) -> Store:
        return self._operator.store

    @property
    def _actor(self) -> Actor:
        return self._operator.actor

    def _acting_as(self, actor: Actor) -> Self:
        return self._through(replace(self._operator, actor=actor))

    def _attempting(self, store: Store, attempt: Attempt) -> Self:
        return self._through(replace(self._operator, store=store, attempt=attempt))

    def _through(self, operator: Operator) -> Self:
        other = copy.copy(self)
        other._transport = LocalTransport(operator, confinement.store_for)
        return other

    def stream(self, run: str, *, after: str | None = None) -> following.Stream:
        """What a run emits, and each change of its status, until it ends. Use it in a `for` or an `async for`."""
        return following.Stream(self._follower(run, after))

    def _follower(self, run: str, after: str | None = None) -> following.Follower:
        local = isinstance(self._transport, LocalTransport)
        poller = Poller(self._news, following.BUSY_POLL_S if local else following.PARKED_POLL_S)
        return following.Follower(self._pollers.setdefault(self._actor.scope if local else None, poller), run, after)

    start = Action(starting.start, "POST /runs")
    start_from = Action(starting_files.start_from, why_no_route=_FILES)
    result = Action(details.result, why_no_route="It loads the agent's classes. `show` has the result as JSON.")
    send = Action(messages.send, "POST /send")
    start_or_send = Action(messages.start_or_send, "POST /start-or-send")
    stop_turn = Action(messages.stop_turn, "POST /stop-turn")
    status = Action(overview.status, "GET /status", "viewer")
    ls = Action(overview.ls, "GET /runs", "viewer", cursor=("before", "id"))
    count = Action(overview.count, "GET /count", "viewer")
    show = Action(details.show, "GET /runs/{run:path}", "viewer")
    history = Action(record.history, "GET /history", "viewer", cursor=("before", "n"))
    output = Action(following.output, "GET /output", "viewer")
    artifact = Action(details.artifact, "GET /artifact", "viewer", download="{name}")
    files = Action(workspaces.files, "GET /files", "viewer")
    file = Action(workspaces.file, "GET /file", "viewer", download="{path}")
    archive = Action(workspaces.archive, "GET /archive", "viewer", download="{run}.tar")
    copy_files = Action(workspaces.copy_files, why_no_route=_FILES)
    diff = Action(workspaces.diff, "GET /diff", "viewer")
    export = Action(bundles.export, "GET /export", "viewer", download="{run}.json")

    set_schedule = Action(timetable.set_schedule, "POST /schedules")
    schedules = Action(reading(timetable.schedule_infos), "GET /schedules", "viewer")
    remove_schedule = Action(timetable.remove_schedule, "POST /schedules/remove")

    pause = Action(pausing.pause, "POST /pause", standing=True)
    resume = Action(resuming.resume, "POST /resume")
    holds = Action(listing.holds, "GET /holds", "viewer")
    hold = Action(reading(hold_details.hold), "GET /holds/{hold:path}", "viewer")
    interrupt_steps = Action(hold_details.interrupt_steps, "POST /interrupt")

    resolve = Action(doubts.resolve, "POST /resolve")
    retry = Action(decisions.retry, "POST /retry")
    accept = Action(decisions.accept, "POST /accept")
    rewind = Action(decisions.rewind, "POST /rewind")
    cancel = Action(cancelling.cancel, "POST /cancel")

    reviews = Action(reviewing.reviews, "GET /reviews", "viewer", cursor=("after", "id"))
    review = Action(reading(reviewing.review), "GET /reviews/{review}", "viewer")
    edit = Action(reviewing.edit, "POST /reviews/{review}/edit", "reviewer")
    approve = Action(reviewing.approve, "POST /reviews/{review}/approve", "reviewer")
    reject = Action(reviewing.reject, "POST /reviews/{review}/reject", "reviewer")
    answer = Action(reviewing.answer, "POST /reviews/{review}/answer", "reviewer")

    set_budget = Action(caps.set_budget, "POST /budgets", standing=True)
    budgets = Action(reading(caps.budget_infos), "GET /budgets", "viewer")
    remove_budget = Action(caps.remove_budget, "POST /budgets/remove")
    spend = Action(caps.spend, "GET /spend", "viewer")
    set_breaker = Action(breaking.set_breaker, "POST /breakers")
    breakers = Action(reading(breaking.breakers), "GET /breakers", "viewer")
    remove_breaker = Action(breaking.remove_breaker, "POST /breakers/remove")

    set_limit = Action(limiting.set_limit, "POST /limits", standing=True)
    limits = Action(reading(limiting.limit_infos), "GET /limits", "viewer")
    remove_limit = Action(limiting.remove_limit, "POST /limits/remove")
    set_priority = Action(ordering.set_priority, "POST /priorities", standing=True)
    priorities = Action(reading(ordering.priorities), "GET /priorities", "viewer")
    remove_priority = Action(ordering.remove_priority, "POST /priorities/remove")
    take_turns = Action(ordering.take_turns, "POST /priorities/turns")

    set_notifier = Action(notifications.set_notifier, "POST /notifiers")
    notifiers = Action(reading(notifications.notifier_infos), "GET /notifiers", "viewer")
    try_notifier = Action(notifications.try_notifier, "POST /notifiers/try")
    remove_notifier = Action(notifications.remove_notifier, "POST /notifiers/remove")

    create_token = Action(access.create_token, why_no_route=_TOKENS)
    tokens = Action(reading(access.tokens), why_no_route=_TOKENS)
    revoke_token = Action(access.revoke_token, why_no_route=_TOKENS)

    init_ledger = Action(log.init_ledger, why_no_route=_FILES)
    ledger = Action(log.ledger, "GET /ledger", "viewer", cursor=("before", "event"))
    verify_ledger = Action(log.verify_ledger, "GET /ledger/verify", "viewer")
    publish_ledger = Action(log.publish_ledger, why_no_route=_FILES)
    receipt = Action(log.receipt, "GET /receipt", "viewer", download="{run}.receipt.json")
    rotate_ledger_key = Action(log.rotate_ledger_key, why_no_route=_FILES)

    init = Action(maintenance.init, why_no_route="There are no tokens until there is a store.")
    doctor = Action(maintenance.doctor, "GET /doctor")
    workers = Action(reading(team.worker_infos), "GET /workers", "viewer")
    at_risk = Action(reading(team.at_risk), "GET /workers/at-risk", "viewer")
    forget_worker = Action(team.forget_worker, "POST /workers/forget")
    prune = Action(maintenance.prune, "POST /prune")
    erase = Action(erasing.erase, "POST /erase")
    encryption = Action(reading(encrypting.encryption), "GET /encryption", "viewer")
    encrypt = Action(encrypting.encrypt, why_no_route=_KEYS)
    rotate_key = Action(encrypting.rotate_key, why_no_route=_KEYS)
    move = Action(relocating.move, why_no_route=_FILES)
    call_off_move = Action(relocating.call_off_move, why_no_route=_FILES)
    backup = Action(backups.backup, why_no_route=_FILES)
    restore = Action(backups.restore, why_no_route=_FILES)
    recovery = Action(backups.recovery, why_no_route=_RESTORED)
    clear_recovery = Action(backups.clear_recovery, why_no_route=_RESTORED)

    # Only for becalm's own commands and console, so they have no route and no reference.
    _bundle = Action(bundles.from_store)
    _checkpoint = Action(bundles.checkpoint_of, role="viewer")
    _checkpoints = Action(bundles.checkpoints_of, role="viewer")
    _object = Action(bundles.stored_object, role="viewer")
    _to_check = Action(reading(selection.to_check), role="viewer")
    _ending = Action(details.ending, role="viewer")
    _start_rows = Action(starting_files.start_rows)
    _verify_store = Action(log.verify_for_a_client, role="viewer")
    _unknown_name = Action(reading(selection.unknown_name), role="viewer")
    _sign_ledger = Action(log.sign_what_was_done)
    _ledger_standing = Action(log.standing)
    _ledger_file = Action(log.public_file)
    _sign_in = Action(access.sign_in, why_no_route=_TOKENS)
    _token_with_secret = Action(reading(access.with_secret))
    _exact_review = Action(reading(reviewing.exact))
    _news = Action(reading(following.news), role="viewer")
    _output_tail = Action(reading(following.tail))
    _quick_status = Action(overview.quick_status)
    _measures = Action(reading(overview.measures))
    _spend_within = Action(reading(caps.spend_within))
    _tally = Action(reading(tally))
    _agent_names = Action(reading(agent_names))
    _drawn = Action(reading(overview.drawn))
    _scope_picture = Action(reading(overview.of_scope))
    _hold_picture = Action(reading(overview.of_hold))
    _hold_page = Action(reading(listing.page))
    _holds_by_cause = Action(reading(count_by_cause))
    _review_fault = Action(reading(reviewing.fault))
    _begin_form = Action(forms.begin)
    _end_form = Action(forms.end)


EVERY_ACTION: dict[str, Action[..., Any]] = {name: it for name, it in vars(Fleet).items() if isinstance(it, Action)}
ACTIONS = {name: each for name, each in EVERY_ACTION.items() if name[0] != "_"}
"""The public actions, by name."""
