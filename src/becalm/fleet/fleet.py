"""The Fleet: every operator action that needs no agent code."""

from becalm.fleet import (
    backups,
    bundles,
    checkup,
    decisions,
    details,
    doubts,
    hold_listing,
    housekeeping,
    messages,
    notifying,
    overview,
    pausing,
    resuming,
    spending,
    starting,
    starting_files,
    stopping,
    team,
)
from becalm.fleet import breakers as breaking
from becalm.fleet import budgets as budgeting
from becalm.fleet import ledger as attesting
from becalm.fleet import recovery as recovering
from becalm.fleet import reviews as reviewing
from becalm.fleet import tokens as access
from becalm.fleet.operator import Operator, action


class Fleet(Operator):
    """The store at `url`, else BECALM_URL, else .becalm/fleet.db.

    Methods block; each has an `.aio` form. A scope is run ids, and `all=`, `agent=`, `labels=`, `uses=`,
    `status=` or `since=`, ANDed. `actor` is who the record says acted: by default BECALM_ACTOR, else user@host.
    """

    init = action(housekeeping.init)
    doctor = action(checkup.doctor)
    start = action(starting.start)
    start_from = action(starting_files.start_from)

    status = action(overview.status)
    ls = action(overview.ls)
    holds = action(hold_listing.holds)
    workers = action(team.workers)
    show = action(details.show)
    result = action(details.result)
    artifact = action(details.artifact)
    export = action(bundles.export)

    pause = action(pausing.pause)
    resume = action(resuming.resume)

    set_budget = action(budgeting.set_budget)
    budgets = action(budgeting.budgets)
    remove_budget = action(budgeting.remove_budget)
    spend = action(spending.spend)
    set_breaker = action(breaking.set_breaker)
    breakers = action(breaking.breakers)
    remove_breaker = action(breaking.remove_breaker)

    set_notifier = action(notifying.set_notifier)
    notifiers = action(notifying.notifiers)
    remove_notifier = action(notifying.remove_notifier)
    try_notifier = action(notifying.try_notifier)

    resolve = action(doubts.resolve)
    retry = action(decisions.retry)
    accept = action(decisions.accept)
    rewind = action(decisions.rewind)
    cancel = action(stopping.cancel)
    send = action(messages.send)

    reviews = action(reviewing.reviews)
    review = action(reviewing.review)
    approve = action(reviewing.approve)
    reject = action(reviewing.reject)
    answer = action(reviewing.answer)

    create_token = action(access.create_token)
    tokens = action(access.tokens)
    revoke_token = action(access.revoke_token)

    init_ledger = action(attesting.init_ledger)
    rotate_ledger_key = action(attesting.rotate_ledger_key)
    ledger = action(attesting.ledger)
    verify_ledger = action(attesting.verify_ledger)
    publish_ledger = action(attesting.publish_ledger)
    receipt = action(attesting.receipt)

    forget_worker = action(team.forget_worker)
    prune = action(housekeeping.prune)
    backup = action(backups.backup)
    restore = action(backups.restore)
    recovery = action(recovering.recovery)
    clear_recovery = action(recovering.clear_recovery)
