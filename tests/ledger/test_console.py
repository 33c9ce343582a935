"""The ledger on the history page, and its files served to anyone."""

from support.ledgers import add_events, back_up, grow_to, sql
from support.web import serving

import becalm


def test_the_history_shows_each_entry_and_whether_it_verifies(fleet):
    with serving(fleet) as site:
        viewer = site.client("viewer")
        fleet.pause(all=True, reason="Deploy.")
        assert "becalm ledger init" in viewer.get("/history").text
        fleet.init_ledger()
        page = viewer.get("/history").text
        assert all(f"entry {index} verified" in page for index in range(3)) and "does not verify" not in page
        assert "3 signed" in viewer.get("/history/verify").text
        assert [entry["index"] for entry in viewer.get("/api/v1/ledger").json()["items"]] == [2, 1, 0]

        sql(fleet, "UPDATE events SET actor = 'nobody' WHERE kind = 'hold'")
        page = viewer.get("/history").text
        assert "entry 1 does not verify" in page and "entry 2 verified" in page
        assert "Entry 1 and its event differ" in viewer.get("/history/verify").text

        sql(fleet, "DELETE FROM ledger_heads")
        page = viewer.get("/history").text
        assert "is not a signed head" in page and "Deploy." in page and "entry 2 verified" not in page


def test_the_published_files_are_served_without_sign_in_only_when_asked(local, tmp_path):
    grow_to(local, 258)
    key = local.publish_ledger(folder := tmp_path / "public").public_key
    with serving(local) as site:
        assert site.client(None).get("/ledger/checkpoint").headers["location"].startswith("/sign-in")
    with serving(local, public_ledger=True) as site:
        anyone = site.client(None)
        names = [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()]
        assert len(names) == 7
        for name in names:
            assert anyone.get(f"/ledger/{name}").content == (folder / name).read_bytes()
        for name in (
            "",
            "tile/0/001",
            "tile/0/001.p/3",
            "tile/0/000.p/256",
            "tile/0/x000/000",
            "tile/9/000",
            "%2e%2e/history",
        ):
            assert anyone.get(f"/ledger/{name}").status_code == 404, name
        assert anyone.get("/api/v1/ledger").status_code == 401

        restore = back_up(local)
        add_events(local, 1)
        for name in ("checkpoint", "tile/0/001.p/3", "tile/entries/001.p/3"):
            (folder / name).write_bytes(anyone.get(f"/ledger/{name}").content)
        assert becalm.Fleet(tmp_path / "none.db").verify_ledger(folder, key=key).size == 259
        restore()
        refused = anyone.get("/ledger/checkpoint")
        assert refused.status_code == 503 and str(tmp_path) not in refused.text
