import becalm


def test_trying_a_file_out_creates_no_store(tmp_path):
    (tmp_path / "rows.csv").write_text("id,item\na,lamp\n")
    tried = becalm.Fleet(tmp_path / "new" / "fleet.db").start_from("buyer", tmp_path / "rows.csv", dry_run=True)
    assert (len(tried.started), tried.dry_run) == (1, True)
    assert not (tmp_path / "new").exists()
