"""The Fleet: every operator action that needs no agent code."""

from becalm.fleet import ledger as attesting
from becalm.fleet import notifications
from becalm.fleet import reviews as reviewing
from becalm.fleet import tokens as access
from becalm.fleet import workers as team
from becalm.fleet.backups import copies
from becalm.fleet.backups import recovery as recovering
from becalm.fleet.budgets import caps as budgeting
from becalm.fleet.budgets import spending
from becalm.fleet.holds import breakers as breaking
from becalm.fleet.holds import listing, pausing, resuming
from becalm.fleet.maintenance import doctor as checkup
from becalm.fleet.maintenance import housekeeping
from becalm.fleet.operator import Operator, action
from becalm.fleet.overview import status as overview
from becalm.fleet.runs import bundles, cancelling, decisions, details, doubts, messages, starting, starting_files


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
    holds = action(listing.holds)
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

    set_notifier = action(notifications.set_notifier)
    notifiers = action(notifications.notifiers)
    remove_notifier = action(notifications.remove_notifier)
    try_notifier = action(notifications.try_notifier)

    resolve = action(doubts.resolve)
    retry = action(decisions.retry)
    accept = action(decisions.accept)
    rewind = action(decisions.rewind)
    cancel = action(cancelling.cancel)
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
    backup = action(copies.backup)
    restore = action(copies.restore)
    recovery = action(recovering.recovery)
    clear_recovery = action(recovering.clear_recovery)
