"""`verify` checks the rows that people act on against the log, and `history` shows what is missing from it."""

import pytest
from support import console_agents as agents
from support.embedded import advance_clock, work
from support.ledgers import sql

import becalm
from becalm.errors import NotVerified

CHANGES = [
    (
        "holds",
        "lifted_at = 1, lifted_by = 'tester', ends_at = 1 WHERE id = 'kept'",
        "Hold kept was lifted with no entry",
    ),
    ("holds", "ends_at = 1 WHERE id = 'kept'", "Hold kept was lifted with no entry"),
    ("holds", "scope = '{\"agent\": \"other\"}' WHERE id = 'kept'", "its scope"),
    ("holds", "run = 'other' WHERE id = 'kept'", "its run"),
    ("holds", "lifted_by = 'nobody' WHERE id = 'twice'", "its lifted_by"),
    ("holds", "detail = '[' WHERE id = 'kept'", "One of the holds"),
    ("holds", None, "was deleted"),
    ("budgets", "cap = '[1, null, null]'", "Budget cap was changed: the log does not bear out its cap"),
    ("budgets", None, "Budget cap was removed with no entry"),
    ("accounts", "account = replace(account, '\"granted\": ', '\"granted\": 9')", "granted more"),
    ("tokens", "role = 'operator'", "its role"),
    ("tokens", "member_of = '[\"finance\"]'", "its groups"),
    ("tokens", "labels = NULL", "its labels"),
    ("tokens", "expires_at = NULL", "its expires_at"),
    ("tokens", "revoked_at = NULL", "its revoked_at"),
    ("tokens", "id = 'token-other'", "was deleted"),
    ("reviews", "status = 'approved' WHERE status = 'open'", "its status"),
    ("reviews", ("response", b'"last"', b'"none"'), "its approvers"),
    ("reviews", ("response", b"4500", b"9500"), "its arguments"),
    ("reviews", ("response", b"$45.00", b"$15.00"), "its response"),
    ("reviews", ("request", b"$90.00", b"$19.00"), "its request"),
    ("reviews", ("request", b"{", b"["), "is damaged"),
    ("reviews", None, "was deleted"),
]


def test_each_change_to_a_hold_a_budget_a_token_or_a_review_fails_verification(fleet, url, world):
    fleet.init_ledger()
    fleet.set_budget("gone", all=True, calls=1), fleet.remove_budget("gone")
    fleet.set_budget("cap", agent="spender", usd="0.02")
    fleet.revoke_token(fleet.create_token("desk", role="viewer", labels="team=shop", expires="1d").id)
    for _ in range(2):
        fleet.resume(fleet.pause(agent="absent", reason="Test.", id="twice").hold, ramp="1s", wait=False)
    fleet.pause("absent", reason="Test.", id="kept")
    for id in ("decided", "open", "pruned"):
        fleet.start(agents.biller, 2, id=id)
    fleet.start(agents.spender)
    work(url, *agents.AGENTS)
    fleet.resume("budget:cap", grant=1, wait=False)
    (review,) = fleet.reviews("decided")
    for person, edit in (("first", None), ("editor", {"cents": 4500}), ("last", None)):
        becalm.Fleet(url, actor=person).approve(review.id, edit, if_version=fleet.review(review.id).version)
    work(url, *agents.AGENTS)
    fleet.cancel("pruned"), advance_clock(fleet, 60), fleet.prune("pruned", older_than="1s")

    for table, change, said in CHANGES:
        fleet.verify_ledger()
        with fleet._store.read() as tx:
            saved = tx.rows(f"SELECT * FROM {table}")
        if isinstance(change, tuple):
            column, old, new = change
            for row in saved:
                sql(fleet, f"UPDATE reviews SET {column} = ? WHERE n = ?", row[column].replace(old, new), row["n"])
        else:
            sql(fleet, f"UPDATE {table} SET {change}" if change else f"DELETE FROM {table}")
        with pytest.raises(NotVerified, match=said):
            fleet.verify_ledger()
        with fleet._store.write() as tx:
            tx.run(f"DELETE FROM {table}")
            for row in saved:
                tx.insert(table, **row)


def test_every_page_of_the_history_has_its_missing_events_once_whatever_is_searched_for(fleet):
    fleet.init_ledger()
    for n in range(9):
        fleet.pause(agent="absent", reason=str(n))
    numbers = {entry.reason: entry.event for entry in fleet.ledger().entries}
    sql(fleet, "DELETE FROM events WHERE reason IN ('2', '5', '6')")
    sql(fleet, "DELETE FROM ledger_entries WHERE event = ?", numbers["2"])
    listed = []
    while page := fleet.history(kind="hold", limit=2, before=listed[-1].n if listed else None):
        listed += page
    assert [each.reason or each.kind[0] for each in listed] == [*"87mm43m10"]
    assert [each.n for each in fleet.history(actor="nobody")] == [numbers[reason] for reason in "652"]
