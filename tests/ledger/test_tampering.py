"""Each way of changing the record shows, and the first bad entry is named."""

import json

import pytest
from support.embedded import work
from support.ledgers import (
    add_events,
    approve_all,
    back_up,
    buyer,
    grow_to,
    key_file,
    rehash_ledger,
    rewrite_journal,
    sql,
    take_key_away,
)

from becalm.errors import NotVerified
from becalm.journal import chain

EVENT = "(SELECT event FROM ledger_entries WHERE place = ?)"


def failure(fleet, *path, **options):
    with pytest.raises(NotVerified) as caught:
        fleet.verify_ledger(*path, **options)
    return caught.value


def edit_entry(fleet, place):
    ((body,),) = sql(fleet, "SELECT body FROM ledger_entries WHERE place = ?", place)
    sql(fleet, "UPDATE ledger_entries SET body = ? WHERE place = ?", body.replace(b"tester", b"nobody"), place)


def swap_entries(fleet, place):
    for old, new in ((place, -1), (place + 1, place), (-1, place + 1)):
        sql(fleet, "UPDATE ledger_entries SET place = ? WHERE place = ?", new, old)


def drop_and_close_up(fleet, place):
    sql(fleet, f"DELETE FROM events WHERE n = {EVENT}", place)
    sql(fleet, "DELETE FROM ledger_entries WHERE place = ?", place)
    sql(fleet, "UPDATE ledger_entries SET place = -place WHERE place > ?", place)
    sql(fleet, "UPDATE ledger_entries SET place = -place - 1 WHERE place < 0")


CHANGES = {
    "edit an entry": edit_entry,
    "edit an actor": lambda fleet, at: sql(fleet, f"UPDATE events SET actor = 'nobody' WHERE n = {EVENT}", at),
    "edit a reason": lambda fleet, at: sql(fleet, f"UPDATE events SET reason = 'other' WHERE n = {EVENT}", at),
    "damage the data": lambda fleet, at: sql(fleet, f"UPDATE events SET data = '[' WHERE n = {EVENT}", at),
    "drop an event": lambda fleet, at: sql(fleet, f"DELETE FROM events WHERE n = {EVENT}", at),
    "drop an entry": lambda fleet, at: sql(fleet, "DELETE FROM ledger_entries WHERE place = ?", at),
    "drop the tail": lambda fleet, at: sql(fleet, "DELETE FROM ledger_entries WHERE place >= ?", at),
    "reorder": swap_entries,
    "edit and hash again": lambda fleet, at: (edit_entry(fleet, at), rehash_ledger(fleet)),
}


def test_edits_drops_and_reorderings_name_their_entry(fleet):
    fleet.init_ledger()
    grow_to(fleet, 20)
    restore = back_up(fleet)
    for name, change in CHANGES.items():
        assert fleet.verify_ledger().size == 20
        change(fleet, 7)
        assert failure(fleet).entry == 7, name
        page = fleet.ledger()
        assert page.problem or any(entry.status == "failed" for entry in page.entries), name
        restore()


@pytest.mark.parametrize("place", [255, 256, 298])
def test_the_first_of_two_bad_entries_is_named_in_any_tile(local, place):
    grow_to(local, 300)
    CHANGES["edit an actor"](local, 299)
    edit_entry(local, place)
    assert failure(local).entry == place


def test_an_entry_dropped_without_leaving_a_gap_is_named(local):
    grow_to(local, 300)
    drop_and_close_up(local, 9)
    assert failure(local).entry == 9


def test_a_rewrite_with_every_hash_recomputed_is_placed_between_two_signed_heads(fleet):
    fleet.init_ledger()
    for size in (5, 6, 10, 14):
        grow_to(fleet, size)
    sql(fleet, f"UPDATE events SET actor = 'nobody' WHERE n = {EVENT}", 7)
    rehash_ledger(fleet, from_events=True)
    assert "An entry from 6 to 9 was changed and hashed again" in str(failure(fleet))
    add_events(fleet, 1)
    assert fleet.ledger().size == 14, "The key must not sign on top of a rewrite."


def test_an_event_slipped_into_the_past_and_an_unsigned_entry_show(fleet):
    fleet.init_ledger()
    add_events(fleet, 3)
    ((*row,),) = sql(fleet, "DELETE FROM events WHERE n = 3 RETURNING n, at, kind, actor, via, data")
    assert fleet.verify_ledger().size == 3
    sql(fleet, "INSERT INTO ledger_entries (place, event, body) VALUES (3, 99, ?)", b"{}")
    assert failure(fleet).entry == 3
    sql(fleet, "INSERT INTO events (n, at, kind, actor, via, data) VALUES (?, ?, ?, ?, ?, ?)", *row)
    assert failure(fleet).entry == 2


def test_a_rolled_back_store_shows_and_is_never_signed_again(fleet, tmp_path):
    fleet.init_ledger()
    grow_to(fleet, 4)
    restore = back_up(fleet)
    grow_to(fleet, 8)
    restore()
    add_events(fleet, 10, "another history")
    assert "rolled back" in str(failure(fleet)) and failure(fleet).entry == 4
    with pytest.raises(NotVerified, match="Nothing was published"):
        fleet.publish_ledger(tmp_path / "public")
    assert fleet.ledger().size == 4
    way_on = fleet.rotate_ledger_key(lost=True)
    assert fleet.verify_ledger(key=way_on.public_key).size == 15


def test_a_published_head_reveals_a_rollback_that_took_the_keys_memory_with_it(fleet, tmp_path):
    folder, key = tmp_path / "public", fleet.init_ledger().public_key
    grow_to(fleet, 4)
    restore = back_up(fleet)
    grow_to(fleet, 8)
    fleet.publish_ledger(folder)
    published = (folder / "checkpoint").read_bytes()
    restore()
    key_file(fleet).with_suffix(".ledger-key.head").unlink()
    add_events(fleet, 10, "another history")
    assert failure(fleet, against=folder / "checkpoint").entry == 4
    assert fleet.verify_ledger().size == 14, "Nothing but the published head can tell."
    assert failure(fleet, against=folder).entry == 4
    assert "rewritten" in str(failure(fleet, against=folder / "checkpoint"))
    with pytest.raises(NotVerified):
        fleet.publish_ledger(folder)
    assert (folder / "checkpoint").read_bytes() == published
    fleet.publish_ledger(tmp_path / "fork")
    assert failure(fleet, tmp_path / "fork", key=key, against=folder).entry == 4


@pytest.mark.parametrize("how", ["start anew", "claim that it was lost"])
def test_a_swapped_key_shows_to_anyone_who_knows_the_real_one(fleet, tmp_path, how):
    folder, real = tmp_path / "public", fleet.init_ledger().public_key
    fleet.publish_ledger(folder)
    bring_back = take_key_away(fleet, tmp_path)
    if how == "start anew":
        for table in ("ledger", "ledger_keys", "ledger_entries", "ledger_tiles", "ledger_heads"):
            sql(fleet, f"DELETE FROM {table}")
        assert "has no ledger" in str(failure(fleet, against=folder))
        fleet.init_ledger()
    else:
        fleet.rotate_ledger_key(lost=True)
    fleet.publish_ledger(tmp_path / "forged")
    key_file(fleet).unlink()
    assert not fleet.verify_ledger().pinned
    for options in ({"key": real}, {"against": folder}, {"path": tmp_path / "forged", "key": real}):
        assert "swapped" in str(failure(fleet, **options))
    bring_back()
    assert "swapped" in str(failure(fleet))


def test_a_handover_that_the_old_key_did_not_sign_leads_nowhere(local, tmp_path):
    real, folder = local.ledger().public_key, tmp_path / "public"
    local.rotate_ledger_key()
    other = local.rotate_ledger_key(lost=True).public_key
    local.publish_ledger(folder)
    first, second, _ = json.loads((folder / "keys.json").read_text())
    forged = {"key": other, "handover": second["handover"].replace(second["key"], other)}
    (folder / "keys.json").write_text(json.dumps([first, forged]))
    assert "swapped" in str(failure(local, folder, key=real))


def append_to_journal(fleet):
    ((n, seq, head),) = sql(fleet, "SELECT n, head_seq + 1, head_hash FROM runs")
    body = b'{"is":"end","status":"done","result":"nothing"}'
    sql(fleet, "INSERT INTO journal (run, seq, body, hash) VALUES (?, ?, ?, ?)", n, seq, body, chain.link(head, body))
    sql(fleet, "UPDATE runs SET head_seq = ?, head_hash = ?", seq, chain.link(head, body))


def test_every_journal_is_checked_against_the_log(fleet, url, world):
    fleet.start(buyer, "lamp", id="a")
    work(url, buyer)
    approve_all(fleet)
    work(url, buyer)
    fleet.init_ledger()
    place = {entry.kind: entry.index for entry in fleet.ledger().entries}
    restore = back_up(fleet)
    for change, kind in [
        (lambda: rewrite_journal(fleet, "a", b"paid price", b"paid twice"), "done"),
        (lambda: rewrite_journal(fleet, "a", b"price of", b"cost of"), "parked"),
        (lambda: rewrite_journal(fleet, "a", b"lamp", b"sofa"), "start"),
        (lambda: sql(fleet, "UPDATE journal SET body = ? WHERE seq = 1", b"{}"), "done"),
        (lambda: sql(fleet, "DELETE FROM journal WHERE seq = 1"), "done"),
        (lambda: sql(fleet, "DELETE FROM runs"), "start"),
        (lambda: sql(fleet, "UPDATE runs SET status = 'cancelled'"), "done"),
        (lambda: append_to_journal(fleet), "done"),
    ]:
        assert fleet.verify_ledger().journals == 1
        change()
        error = failure(fleet)
        assert error.entry == place[kind] and "run a " in str(error)
        restore()
