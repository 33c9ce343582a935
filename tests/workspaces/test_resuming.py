"""A workspace across workers, kills, damage and a full disk."""

import asyncio
import errno
import os
import random
import subprocess
import tarfile
import threading
from io import BytesIO

import pytest
from support import s3
from support.embedded import advance_clock, work, working
from support.files import add_to, append, listing, texts
from support.postgres import free_port
from support.processes import eventually, reaches

import becalm
from becalm.workspaces import contents, folder


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("BECALM_WORKSPACES", str(tmp_path / "folders"))
    return tmp_path / "folders"


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "project"
    for path, text in {".gitignore": ".env\n", ".env": "KEY=1", "lib/inner.txt": "x", "run.sh": "#!/bin/sh"}.items():
        add_to(root / path, text)
    for name in (b"new\nline", b"caf\xe9", b"-rf", b'a "b" \\ *', "é́".encode(), b"n" * 255):
        (root / os.fsdecode(name)).write_bytes(name)
    (root / ".env").chmod(0o600)
    (root / "run.sh").chmod(0o755)
    (root / "empty").mkdir(0o700)
    (root / "nothing").touch()
    add_to(tmp_path / "outside" / "secret", "never stored")
    (root / "out").symlink_to(tmp_path / "outside")
    (root / "dangling").symlink_to("../nowhere")
    os.mkfifo(root / "pipe")
    for repository in (root / "lib", root):
        subprocess.run(["git", "init", "-q", "--template=", repository], check=True)
    return root


@becalm.agent
async def waiter(size: int = 0):
    await write("notes.txt", 100)
    await write("data.bin", size)
    await becalm.receive("go")
    return await sizes()


@becalm.step
def write(name, size):
    (becalm.sync.workspace() / name).write_bytes(random.Random(name).randbytes(size))


@becalm.step
def sizes():
    return {path.name: path.stat().st_size for path in becalm.sync.workspace().iterdir()}


def parked(fleet, url, size=50):
    fleet.start(waiter, size, id="r")
    work(url, waiter)
    fleet.send("r", "go", None)


def test_everything_comes_back_as_it_was_after_kills_during_snapshots_and_a_step(
    cli, fleet, project, folders, tmp_path
):
    cli.write("""
        import os, shutil
        from support.files import add_to, listing
        from becalm.workspaces.contents import Contents

        save = Contents.save

        def killed_while_saving(self, changes):
            self.flush()
            die_once("seed" if ".env" in changes else "snapshot")
            return save(self, changes)

        Contents.save = killed_while_saving

        @becalm.step
        def edit(folder):
            did("folders", folder)
            add_to(folder / "lib/inner.txt", "y")
            if not lines("died-step"):
                shutil.rmtree(folder / ".git")
                die_once("step")

        @becalm.step
        def look(folder):
            return repr(listing(folder)), (folder / "run.sh").stat().st_mtime_ns

        @becalm.agent
        async def agent(seed: str):
            folder = await becalm.workspace(seed)
            await edit(folder)
            await becalm.receive("go")
            return await look(folder)
    """)
    fleet.start("agent", str(project), id="r")
    for status in (-9, -9, -9, 0):
        cli.work(status=status)
    fleet.send("r", "go", None)
    cli.work()
    add_to(project / "lib/inner.txt", "y")
    found, mtime_ns = fleet.result("r", timeout=0)
    assert (eval(found), mtime_ns) == (listing(project), (project / "run.sh").stat().st_mtime_ns)
    assert len(set((tmp_path / "world/folders").read_text().split())) == 3
    assert list(folders.iterdir()) == [], "Neither the killed workers' folders nor the last one's are left."

    cli("files", "r", "--to", "copy")
    assert listing(tmp_path / "copy") == listing(project)
    with tarfile.open(fileobj=BytesIO(fleet.archive("r"))) as tar:
        tar.extractall(tmp_path / "untarred", filter="fully_trusted")
    assert listing(tmp_path / "untarred/workspace") == listing(project)
    assert b"never stored" not in fleet.archive("r")


def stored_pack(fleet, holding):
    with fleet._store.read() as tx:
        rows = tx.run("SELECT digest, data FROM contents")
    return next((digest, data) for digest, data in rows if random.Random(holding).randbytes(50) in data)


@pytest.mark.parametrize("fault", ["was changed or damaged", "is missing"])
def test_an_altered_or_missing_file_refuses_the_run_and_is_named(fleet, url, cli, fault):
    parked(fleet, url)
    digest, data = stored_pack(fleet, "data.bin")
    with fleet._store.write() as tx:
        altered = None if "missing" in fault else data[:20] + bytes([data[20] ^ 1]) + data[21:]
        tx.run("UPDATE contents SET data = ? WHERE digest = ?", altered, digest)
    said = f"the stored content of data.bin {fault}"
    assert said in cli("check", __file__, status=4).stdout
    assert said in cli("export", "r", status=4).stderr
    work(url, waiter)
    run = fleet.show("r")
    assert (run.status, said in run.because, run.unread) == ("refused", True, {"go": 1})
    with fleet._store.write() as tx:
        tx.run("UPDATE contents SET data = ? WHERE digest = ?", data, digest)
    fleet.retry("r")
    work(url, waiter)
    assert fleet.result("r", timeout=0) == {"notes.txt": 100, "data.bin": 50}


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_resume_on_the_same_worker_keeps_the_folder_and_still_checks_what_is_stored(fleet, url):
    installs = []

    @becalm.step
    async def install():
        installs.append(await becalm.workspace())
        add_to(installs[-1] / "modules/lib", "code")

    @becalm.agent
    async def agent():
        await becalm.workspace(rebuild={"modules": install})
        await install()
        await write("data.bin", 50)
        for _ in range(2):
            await becalm.receive("go")
            await sizes()

    def has_parked(calls):
        return (run := fleet.show("r")).status == "waiting" and [c.name for c in run.timeline].count("sizes") == calls

    with working(url, agent):
        fleet.start(agent, id="r")
        eventually(lambda: has_parked(0))
        eventually(lambda: not [each for each in threading.enumerate() if "becalm-files" in each.name])
        fleet.send("r", "go", None)
        eventually(lambda: has_parked(1))
        with fleet._store.write() as tx:
            tx.run("DELETE FROM contents WHERE digest = ?", stored_pack(fleet, "data.bin")[0])
        fleet.send("r", "go", None)
        assert "data.bin is missing" in reaches(fleet, "r", "refused").because
    assert len(installs) == 1


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_run_waits_while_the_disk_is_full_and_never_goes_on_with_half_its_files(fleet, url, monkeypatch):
    parked(fleet, url, 2 * contents.CHUNK_BYTES)
    room, pwrite = [2], os.pwrite

    def until_full(*args):
        room[0] -= 1
        if room[0] < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return pwrite(*args)

    monkeypatch.setattr(folder, "os", type("os", (), vars(os) | {"pwrite": until_full}))
    work(url, waiter)
    run = fleet.show("r")
    assert (run.status, run.unread, "No space left on device" in run.because) == ("waiting", {"go": 1}, True)
    room[0] = 100
    advance_clock(fleet, 31)
    work(url, waiter)
    assert fleet.result("r", timeout=0) == {"notes.txt": 100, "data.bin": 2 * contents.CHUNK_BYTES}


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_clean_up_that_removes_the_workers_folders_is_not_recorded_as_the_runs_work(fleet, url, folders):
    clean_ups = [folders]

    @becalm.step
    async def think():
        for each in clean_ups:
            folder.remove(each)

    @becalm.agent
    async def agent():
        await append("work", "kept")
        await think()
        return await texts()

    assert "something removed its folder" in becalm.run(agent, id="r", url=url).because
    clean_ups.clear()
    fleet.retry("r")
    assert becalm.run(agent, id="r", url=url).result == {"work": "kept"}


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.server)])
def outside(request, tmp_path, monkeypatch):
    """Gives a function that lists the objects there."""
    if request.param == "folder":
        monkeypatch.setenv("BECALM_CONTENTS", str(tmp_path / "large"))
        yield lambda: [path for path in (tmp_path / "large").rglob("*") if path.is_file()]
    else:
        with s3.running(tmp_path / "s3", monkeypatch) as bucket:
            monkeypatch.setenv("BECALM_CONTENTS", "s3://files/fleet")
            yield lambda: bucket.list().collect()


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_large_contents_live_outside_the_store_and_prune_frees_them(fleet, url, outside, monkeypatch):
    parked(fleet, url, 300_000)
    with fleet._store.read() as tx:
        assert (len(outside()), tx.value("SELECT sum(length(data)) FROM contents") < 5000) == (1, True)
    monkeypatch.delenv("BECALM_CONTENTS")  # The store knows where each is.
    work(url, waiter)
    assert fleet.result("r", timeout=0) == {"notes.txt": 100, "data.bin": 300_000}
    fleet.prune(older_than=0)
    with fleet._store.read() as tx:
        assert (outside(), tx.run("SELECT 1 FROM contents UNION SELECT 1 FROM unused_contents")) == ([], [])


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_while_the_place_for_large_contents_is_away_they_go_in_the_store(fleet, url, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BECALM_CONTENTS", str(tmp_path / "file/large"))
    parked(fleet, url, 300_000)
    work(url, waiter)
    assert fleet.result("r", timeout=0)["data.bin"] == 300_000


def test_prune_frees_what_an_endless_run_no_longer_has_and_nothing_else(fleet, url, tmp_path):
    add_to(tmp_path / "seed/first", "seeded\n")

    @becalm.step
    def replace(round):
        for old in becalm.sync.workspace().glob("[f0-9]*"):
            old.unlink()
        write.fn(str(round), 10_000)

    @becalm.agent
    async def endless(round=0):
        await becalm.workspace(tmp_path / "seed")
        if round == 0:
            await append("kept", "kept")
        if round == 5:
            await becalm.receive("go")
            return await sizes()
        await replace(round)
        return becalm.continue_as_new(round + 1)

    fleet.start(endless, id="r")
    work(url, endless)
    fleet.prune(older_than=0)
    with fleet._store.read() as tx:
        assert 10_000 < tx.value("SELECT sum(length(data)) FROM contents") < 12_000
    assert [each.lines[1:] for each in fleet.diff("r").files if each.path == "first"] == [["-seeded"]]
    fleet.send("r", "go", None)
    work(url, endless)
    assert fleet.result("r", timeout=0) == {"kept": 4, "4": 10_000}


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_bundle_carries_the_files_to_a_replay_with_no_store(fleet, url, cli, tmp_path):
    parked(fleet, url)
    cli("export", "r", "-o", "r.json")
    cli.env["BECALM_URL"] = str(tmp_path / "none.db")
    cli("replay", "r.json", __file__, "--files", "copy")
    assert (tmp_path / "copy/data.bin").read_bytes() == random.Random("data.bin").randbytes(50)
    assert "not an empty folder" in cli("replay", "r.json", __file__, "--files", "copy", status=2).stderr


def git(*args, cwd):
    who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *who, *args], cwd=cwd, check=True, capture_output=True, text=True).stdout.strip()


def test_a_workspace_starts_from_a_git_revision(harness, tmp_path):
    git("init", "-q", "--template=", "source", cwd=tmp_path)
    for text in ("one", "two"):
        add_to(tmp_path / "source/f", text)
        git("add", "f", cwd=tmp_path / "source")
        git("commit", "-m", text, cwd=tmp_path / "source")

    @becalm.step
    def read(folder):
        return (folder / "f").read_text(), git("status", "--short", cwd=folder), git("log", "--format=%s", cwd=folder)

    @becalm.agent
    async def agent(revision):
        return await read(await becalm.workspace(git=tmp_path / "source", revision=revision))

    assert harness.run(agent, "HEAD~").result == ("one", "", "one")
    assert "Check the address and the revision" in harness.run(agent, "nope").error


def test_a_worker_that_a_git_hook_started_leaves_that_repository_alone(harness, tmp_path, monkeypatch):
    git("init", "-q", "--template=", "source", cwd=tmp_path)
    git("commit", "--allow-empty", "-m", "one", cwd=tmp_path / "source")
    before = listing(tmp_path / "source")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "source" / ".git"))

    @becalm.agent
    async def agent():
        await becalm.workspace(git=tmp_path / "source", revision="HEAD~0")

    assert (harness.run(agent).status, listing(tmp_path / "source")) == ("done", before)


def test_a_password_in_a_git_address_is_stored_nowhere(harness, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    address = f"http://ada:hunter2hunter2@127.0.0.1:{free_port()}/shop.git"

    @becalm.agent
    async def agent():
        await becalm.workspace(git=address)

    run = harness.run(agent)
    assert (run.status, b"hunter2" in harness.fleet.export(run.id)) == ("failed", False)


@pytest.mark.parametrize(
    ("ask", "said"),
    [
        (lambda here: becalm.workspace(here / "missing"), "No such file or directory. Check the path."),
        (lambda here: becalm.workspace(here), "holds the store, at fleet.db"),
        (lambda here: becalm.workspace(here / "worktree"), "is a git worktree"),
        (lambda here: becalm.workspace(""), "a path or a URL"),
        (lambda here: becalm.workspace(git="x", revision="--upload-pack=x"), "a branch, a tag or a commit"),
        (lambda here: becalm.workspace(rebuild={"../up": None}), "by its path in the workspace"),
        (lambda here: becalm.workspace(rebuild={"modules": "npm ci"}), "needs a step for modules"),
        (lambda here: becalm.workspace(rebuild={"modules": append}), "called with no arguments"),
        (lambda here: asyncio.gather(append("f", "x"), becalm.workspace(here / "a")), "has files already"),
        (lambda here: asyncio.gather(becalm.workspace(here / "a"), becalm.workspace(here / "b")), "another seed"),
    ],
)
@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_bad_seed_or_rebuild_fails_the_run_and_says_why(fleet, url, tmp_path, ask, said):
    add_to(tmp_path / "worktree/.git", "gitdir: /elsewhere")
    (tmp_path / "a").mkdir()

    @becalm.agent
    async def agent():
        await ask(tmp_path)
        return await texts()

    assert said in becalm.run(agent, url=url).error
