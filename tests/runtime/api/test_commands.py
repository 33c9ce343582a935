"""A command's output and files are recorded, it sees no secret, and no process of it outlives its call."""

import asyncio
import os
import signal
import subprocess
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr
from support.embedded import work, working
from support.faults import heard
from support.processes import eventually, reaches

import becalm
from becalm.errors import BadInput, CommandFailed, NotHappened
from becalm.model.names import HIDDEN
from becalm.runtime.processes.capture import Capture

one_store = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def wait_at(world, door):
    """As support.world's, in the shell."""
    return f"echo $$ >> {world.folder}/at-{door}; until [ -e {world.folder}/open-{door} ]; do sleep 0.02; done"


def daemons(world):
    """Leaves three behind: a plain one, one with a new session and no environment, and one that ignores signals."""
    stay = wait_at(world, "daemon")
    return (
        f"sh -c '{stay}' & (setsid env -i sh -c '{stay}' &) ; (setsid sh -c 'trap \"\" TERM HUP; {stay}' &) ; "
        f'until [ "$(cat {world.folder}/at-daemon 2>/dev/null | wc -l)" -ge 3 ]; do sleep 0.02; done'
    )


def alive(pids):
    return [pid for pid in pids if psutil.pid_exists(pid)]


def result_of(harness, *args, **options):
    @becalm.agent
    async def runs():
        return await becalm.command(*args, **options)

    detail = harness.run(runs)
    assert detail.status == "done", detail.because
    return detail.result


def test_a_command_runs_once_in_the_workspace_and_its_output_is_followed(fleet, url, world):
    @becalm.agent
    async def builder():
        await becalm.command(f"echo ran >> {world.folder}/runs; mkdir sub; cat > sub/note", stdin="héllo")
        await becalm.receive("go")
        failed = await becalm.command("cat note; printf '\\377\\0' >&2; exit 3", cwd="sub")
        return [failed.exit_status, failed.stdout, failed.stderr, failed.ok]

    fleet.start(builder, id="b")
    work(url, builder)
    fleet.send("b", "go", None)
    work(url, builder)
    assert fleet.show("b").result == [3, "héllo", "\\xff\0", False]
    assert world.lines("runs") == ["ran"]
    assert "héllo" in "".join(chunk.value for chunk in fleet.stream("b") if chunk.kind == "text")


def test_arguments_stay_text_and_a_missing_program_is_an_exit_status(harness):
    @becalm.agent
    def plain():
        echoed = becalm.sync.command(["echo", "$HOME; `id`", "é"])
        return echoed.stdout, becalm.sync.command(["no-such-program"]), becalm.sync.command("yes | head -1").output

    echoed, missing, piped = harness.run(plain).result
    assert (echoed, piped) == ("$HOME; `id` é\n", "y\n")
    assert missing == becalm.CommandResult(127, "", "no-such-program: No such file or directory\n")


def test_a_large_input_that_nobody_reads_holds_nothing_up(harness):
    assert result_of(harness, "head -c 3", stdin=b"x" * 2**20).stdout == "xxx"


def test_long_output_keeps_its_start_and_its_end(harness):
    result = result_of(harness, "echo first; yes | head -c 3000000; echo last", max_output=20)
    assert result.stdout == "first\ny\ny\n\n[2,999,991 characters are left out here]\n\ny\ny\nlast\n"
    assert result.left_out == 2_999_991
    (run,) = harness.fleet.ls()
    live = "".join(chunk.value for chunk in harness.fleet.stream(run.id) if chunk.kind == "text")
    assert live[1_000_000:] == "\n[The rest is not shown live]\n"


def test_a_command_sees_neither_the_store_nor_the_workers_keys_unless_given_them(fleet, url, monkeypatch):
    monkeypatch.setenv("BECALM_URL", url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-of-the-worker")

    @becalm.agent
    async def nosy():
        env = {"TOKEN": "given-on-purpose", "PIN": SecretStr("40x12"), "CI": "1", "SRC": await becalm.workspace()}
        look = "env; tr '\\0' '\\n' < /proc/$PPID/environ; printf %.5s $TOKEN; sleep 0.05; echo ${TOKEN#given}"
        return (await becalm.command(look, env=env)).output

    fleet.start(nosy, id="n")
    work(url, nosy)
    seen = fleet.show("n").result
    assert {f"TOKEN={HIDDEN}", f"PIN={HIDDEN}", "CI=1", HIDDEN} <= set(seen.splitlines())
    assert f"SRC={HIDDEN}" not in seen
    assert f"HOME={os.environ['HOME']}\n" not in seen
    stored = repr([fleet.export("n"), list(fleet.stream("n"))])
    assert [each for each in ("BECALM_URL", "sk-of-the-worker", "given-on-purpose", "40x12") if each in stored] == []


@settings(max_examples=200, derandomize=True, database=None)
@given(st.lists(st.text("abé", max_size=6).map(str.encode)), st.integers(1, 5), st.integers(0, 12))
def test_how_output_is_split_into_reads_changes_nothing(pieces, size, max_chars):
    secrets, data = [b"abab", "abaé".encode(), b"ababa"], b"".join(pieces)
    whole = data.decode()
    live = []
    split, at_once = Capture(secrets, max_chars, live.append), Capture(secrets, max_chars, lambda text: None)
    for at in range(0, len(data), size):
        split.feed(data[at : at + size])
    at_once.feed(data)
    assert split.finish() == at_once.finish()
    assert not any(secret.decode() in "".join(live) for secret in secrets)
    assert "".join(live) == whole or any(secret in data for secret in secrets)


def test_check_raises_the_same_error_in_a_replay_and_a_retry_starts_from_the_same_files(harness, world):
    @becalm.agent
    async def checked():
        try:
            await becalm.command(
                f"echo x >> tries; cat tries; echo x >> {world.folder}/tries; exit 2",
                check=True,
                retry=becalm.Retry(2, backoff="1ms"),
            )
        except CommandFailed as error:
            await becalm.sleep("1h")
            return str(error), error.result

    run = harness.run(checked)
    harness.advance("1h")
    message, result = harness.work(run.id).result
    assert message.endswith("exited with 2.\nx")
    assert (result, world.lines("tries")) == (becalm.CommandResult(2, "x\n", ""), ["x", "x"])


def test_a_timeout_ends_the_processes_and_keeps_the_output_and_the_files(harness, world):
    @becalm.agent
    async def slow():
        script = f"trap 'echo tidied; exit 0' TERM; {daemons(world)}; echo half > work; sleep 100 & wait"
        result = await becalm.command(script, timeout="2s")
        left = alive(world.arrival("daemon", 3))
        return result, left, (await becalm.command(["cat", "work"])).stdout

    result, left, kept = harness.run(slow).result
    assert (result.timed_out, result.ok, result.stdout, left, kept) == (True, False, "tidied\n", [], "half\n")


@one_store
def test_a_pause_lets_a_command_finish_and_is_not_quiet_while_its_daemons_live(fleet, url, world):
    @becalm.agent
    async def serves():
        await becalm.command(f"{daemons(world)}; {wait_at(world, 'door')}")
        await becalm.command(f"echo ran > {world.folder}/next")

    fleet.start(serves, id="s")
    with working(url, serves):
        world.arrival("door")
        fleet.pause(all=True, id="hold", reason="test", wait=False)
        heard(fleet, "hold")
        assert not fleet.holds()[0].quiet
        assert len(alive(world.arrival("daemon", 3))) == 3
        world.open("door")
        eventually(lambda: fleet.holds()[0].quiet)
        assert (alive(world.arrival("daemon")), world.lines("next")) == ([], [])


@one_store
def test_an_interrupted_command_is_gone_by_quiet_and_starts_again_from_its_files(fleet, url, world):
    @becalm.agent
    async def hangs():
        return (await becalm.command(f"echo x >> log; {daemons(world)}; {wait_at(world, 'door')}; cat log")).stdout

    fleet.start(hangs, id="h")
    with working(url, hangs):
        pids = world.arrival("door") + world.arrival("daemon", 3)
        fleet.pause(all=True, id="hold", reason="test", interrupt_steps="1ms")
        assert alive(pids) == []
        world.open("door")
        fleet.resume("hold")
        assert reaches(fleet, "h", "done").result == "x\n"


def test_a_command_that_the_agent_gives_up_is_gone_before_the_next_call(harness, world):
    @becalm.step(workspace=False)
    async def started():
        await asyncio.to_thread(world.arrival, "door")

    @becalm.step
    async def left():
        return alive(world.arrival("door") + world.arrival("daemon"))

    @becalm.agent
    async def impatient():
        running = asyncio.ensure_future(becalm.command(f"{daemons(world)}; {wait_at(world, 'door')}"))
        await started()
        running.cancel()
        return await left()

    assert harness.run(impatient).result == []


@one_store
@pytest.mark.parametrize("victim", ["group", "forked worker"])
def test_every_descendant_dies_with_a_killed_worker(cli, fleet, world, victim):
    script = f"echo x >> log; {daemons(world)}; {wait_at(world, 'door')}; cat log"
    cli.write(f"""
        import os

        @becalm.step(workspace=False)
        async def fork():
            await wait_at("fork")
            if {victim == "forked worker"} and not lines("at-kept") and os.fork() == 0:
                block_at("kept")  # It has the worker's end of every pipe.
                os._exit(0)

        @becalm.agent
        async def builder():
            return (await asyncio.gather(becalm.command({script!r}), fork()))[0].stdout
    """)
    fleet.start("builder", id="b")
    worker = subprocess.Popen(cli.command("worker", "agents.py"), cwd=cli.folder, env=cli.env, start_new_session=True)
    try:
        pids = world.arrival("door") + world.arrival("daemon", 3)
        world.open("fork")
        if victim == "group":
            os.killpg(worker.pid, signal.SIGKILL)
        else:
            world.arrival("kept")
            worker.kill()
        eventually(lambda: not alive(pids), "the command's processes to end")
    finally:
        world.open("kept")
        worker.kill()
        worker.wait()
    world.open("door")
    cli.worker()
    assert reaches(fleet, "b", "done").result == "x\n"


def test_a_command_whose_supervisor_is_killed_fails_and_leaves_nothing(harness, world):
    @becalm.agent
    async def rash():
        await becalm.command(f"echo $$ > {world.folder}/at-door; kill -9 $PPID; exec sleep 100")

    assert "was killed" in harness.run(rash).because
    (pid,) = world.arrival("door")
    assert not alive([pid]) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_inside_an_effect_it_runs_anew_in_each_attempt_and_look_up(harness, world):
    count = f"echo x >> {world.folder}/{{0}}; [ $(wc -l < {world.folder}/{{0}}) -ge 2 ]"

    async def landed(key):
        if not (await becalm.command(count.format("looks"))).ok:
            raise NotHappened
        return "found"

    @becalm.effect(reconcile=landed, retry=becalm.Retry(3, backoff="1ms"))
    async def push():
        await becalm.command(count.format("pushes") + " && false", check=True)

    @becalm.agent
    async def pusher():
        return await push()

    assert harness.run(pusher).result == "found"
    assert (world.lines("pushes"), world.lines("looks")) == (["x", "x"], ["x", "x"])


def test_a_reviewer_sees_the_command_and_may_edit_it(harness):
    @becalm.agent
    async def careful():
        review = becalm.Review(when=lambda args: "rm" in args, editable=["args"])
        return (await becalm.command(["rm", "-r", "."], review=review)).stdout

    run = harness.run(careful)
    (review,) = harness.fleet.reviews()
    harness.fleet.approve(review.id, edit={"args": ["echo", "spared"]})
    assert harness.work(run.id).result == "spared\n"


def test_git_finds_no_repository_around_the_workspace(harness):
    @becalm.agent
    async def lost():
        await becalm.command("git init -q .. && mkdir deep", check=True)
        result = await becalm.command("git rev-parse --git-dir; s=$?; rm -rf ../../.git; exit $s", cwd="deep")
        return result.exit_status

    assert harness.run(lost).result == 128


def test_bad_input_names_its_cause(harness):
    cases = [
        ([], {}, "text or a list"),
        (["sleep", 1], {}, "Argument 1 of the command must be text"),
        (["curl", SecretStr("key")], {}, "Pass a secret in env"),
        ("echo \0", {}, "NUL"),
        ("ls", {"cwd": ".."}, "outside the workspace"),
        ("ls", {"cwd": "out"}, "outside the workspace"),
        ("ls", {"cwd": "missing"}, "not a folder"),
        ("ls", {"env": {"A=b": "c"}}, "A name in env"),
        ("ls", {"env": {"A": None}}, r"env\['A'\] must be text"),
        ("ls", {"stdin": sys.stdin}, "text or bytes"),
        ("ls", {"max_output": -1}, "number of characters"),
        ("ls", {"timeout": "soon"}, "timeout"),
    ]

    @becalm.agent
    async def careless():
        await becalm.command("ln -s .. out")
        for args, options, cause in cases:
            with pytest.raises(BadInput, match=cause):
                await becalm.command(args, **options)

    assert harness.run(careless).status == "done"
