"""What calls do to a run's files, with a pause and a crash at every boundary."""

import asyncio
import os
import subprocess
import threading
from contextlib import suppress

import pytest
from support.files import add_to, append, listing, texts

import becalm
from becalm.errors import NotHappened
from becalm.store.workers.process import start_of
from becalm.workspaces import scanning


def stressed(harness, agent, *args, **options):
    harness.stress(agent, *args, **options)
    run = harness.run(agent, *args)
    assert run.status == "done", run.because
    return run.result


def test_steps_that_write_at_once_take_turns(harness):
    @becalm.step
    async def count(folder):
        seen = int((folder / "n").read_text())
        await asyncio.sleep(0.002)
        (folder / "n").write_text(str(seen + 1))

    @becalm.agent
    async def agent():
        folder = await becalm.workspace()
        await append("n", "0")
        await asyncio.gather(count(folder), count(folder))
        return await texts()

    assert stressed(harness, agent) == {"n": "2"}


def test_a_step_that_is_entered_again_starts_from_the_files_before_it_and_its_inner_calls_change_them_again(harness):
    @becalm.step
    async def outer(folder):
        add_to(folder / "log", "a")
        await append("log", "b")
        add_to(folder / "log", "c")
        await becalm.sleep("1h")
        await append("log", "d")

    @becalm.agent
    async def agent():
        await asyncio.gather(outer(await becalm.workspace()), append("log", "e"))
        return await texts()

    harness.stress(agent)
    run = harness.run(agent)
    harness.advance("1h")
    assert harness.work(run.id).result == {"log": "abcde"}


def test_changes_inside_steps_that_take_no_turn_are_made_again_in_the_order_of_the_journal(harness):
    @becalm.step(workspace=False)
    async def each(letters):
        for letter in letters:
            await append("log", letter)

    @becalm.step
    async def outer():
        await asyncio.gather(each("ac"), each("b"))
        await becalm.receive("go")

    @becalm.agent
    async def agent():
        await becalm.workspace()
        await outer()
        return await texts()

    run = harness.run(agent)
    harness.fleet.send(run.id, "go", None)
    assert harness.work(run.id).result == {"log": "abc"}


@pytest.mark.parametrize("parks", [False, True])
def test_the_finished_calls_of_an_effect_that_raised_stand_inside_a_step_too(harness, parks):
    @becalm.effect
    async def declined(folder):
        await append("log", "inner")
        add_to(folder / "own", "x")
        raise NotHappened

    @becalm.step
    async def outer(folder):
        with suppress(NotHappened):
            await declined(folder)
        await becalm.sleep("1h" if parks else "1ms")

    @becalm.agent
    async def agent():
        await outer(await becalm.workspace())
        return await texts()

    run = harness.run(agent)
    harness.advance("1h")
    assert harness.work(run.id).result == {"log": "inner"}


def test_a_step_that_is_entered_again_keeps_the_files_that_it_has_open_and_writes_through_no_hard_link(
    harness, tmp_path
):
    add_to(tmp_path / "outside", "untouched")

    @becalm.step
    def replace(file):
        file.unlink()
        file.write_text("new")

    @becalm.step
    async def outer(folder):
        os.link(tmp_path / "outside", folder / "linked")
        with (folder / "log").open("a", buffering=1) as log:
            log.write("a\n")
            await append("log", "b\n")
            await replace(folder / "linked")
            await becalm.receive("go")
            log.write("c\n")

    @becalm.agent
    async def agent():
        await outer(await becalm.workspace())
        return await texts()

    run = harness.run(agent)
    harness.fleet.send(run.id, "go", None)
    assert harness.work(run.id).result == {"log": "a\nb\nc\n", "linked": "new"}
    assert (tmp_path / "outside").read_text() == "untouched"


def test_a_link_to_a_full_path_in_the_folder_leads_there_after_a_resume(harness):
    @becalm.step
    def link(folder):
        add_to(folder / "v1" / "f", "x")
        (folder / "top").symlink_to(folder)
        (folder / "v1" / "same").symlink_to(folder / "v1")

    @becalm.step
    def read(file):
        return file.read_text()

    @becalm.agent
    async def agent():
        await link(folder := await becalm.workspace())
        await becalm.receive("go")
        return await read(folder / "top" / "v1" / "same" / "f")

    run = harness.run(agent)
    harness.fleet.send(run.id, "go", None)
    assert harness.work(run.id).result == "x"


def test_an_effect_inside_a_step_that_was_given_up_makes_its_calls_and_then_the_next_call_goes(harness):
    tasks, gone_on = [], asyncio.Event()

    @becalm.effect
    async def push():
        tasks[0].cancel()
        await gone_on.wait()
        await append("log", "p")

    @becalm.step
    async def outer():
        await push()

    @becalm.agent
    async def agent():
        await becalm.workspace()
        tasks.append(asyncio.create_task(outer()))
        await asyncio.wait(tasks)
        await becalm.sleep("20ms")
        gone_on.set()
        return await texts()

    assert harness.run(agent).result == {"log": "p"}


@pytest.mark.parametrize("declared", [False, True])
def test_an_effect_that_began_without_a_turn_does_not_wait_for_the_review_of_another_call(harness, declared):
    @becalm.step(review=True)
    async def reviewed():
        pass

    @becalm.step
    async def inner():
        pass

    @becalm.effect(workspace=not declared)
    async def under_way():
        await (inner() if declared else append("log", "e"))

    @becalm.agent
    async def agent():
        if declared:
            await becalm.workspace()
        await asyncio.gather(reviewed(), under_way())

    assert harness.run(agent).status == "review"


def test_a_step_that_let_such_an_effect_go_first_has_its_turn_though_the_effect_is_tried_again(harness):
    began, tried = asyncio.Event(), []

    @becalm.step
    async def edit():
        await began.wait()
        await append("log", "s")

    @becalm.effect(retry=becalm.Retry(attempts=2, backoff="1ms"))
    async def flaky():
        began.set()
        tried.append(await asyncio.sleep(0.02))
        if len(tried) == 1:
            raise NotHappened

    @becalm.agent
    async def agent():
        await asyncio.gather(edit(), flaky())
        return await texts()

    assert harness.run(agent).result == {"log": "s"}


def test_an_effect_that_declares_no_use_of_the_files_cannot_run_a_command(harness):
    @becalm.effect(workspace=False)
    async def send():
        await becalm.command("true")

    @becalm.agent
    async def agent():
        await send()

    assert "the effect send says workspace=False. Remove that" in harness.run(agent).because


def test_steps_may_be_the_first_to_ask_for_the_workspace(harness, tmp_path):
    add_to(tmp_path / "seed" / "log", "0")

    @becalm.step
    async def edit(text):
        add_to(await becalm.workspace(tmp_path / "seed") / "log", text)

    @becalm.agent
    async def agent():
        await asyncio.gather(edit("x"), edit("x"))
        return await texts()

    assert stressed(harness, agent) == {"log": "0xx"}


def test_the_folders_place_in_arguments_results_errors_and_long_texts_does_not_break_a_resume(harness):
    @becalm.step
    def read(path: str, prompt: str):
        with open(path) as file:
            return f"{prompt} {file.read()} in {os.path.dirname(path)}"

    @becalm.agent
    def agent():
        folder = becalm.sync.workspace()
        try:
            read(f"{folder}/missing", "")
        except FileNotFoundError as error:
            said = str(error)
        append("f", "text")
        answer = read(f"{folder}/f", said * 100)
        return str(folder) in said, read(f"{folder}/f", answer).endswith(f"text in {folder}")

    assert stressed(harness, agent) == (True, True)


@pytest.mark.parametrize("inside", [False, True])
def test_a_retry_starts_from_the_files_before_the_failed_attempt_and_a_last_error_keeps_its_changes(harness, inside):
    @becalm.step(retry=becalm.Retry(attempts=3, backoff="1ms"))
    async def failing(folder):
        add_to(folder / "log", "step ")
        raise ConnectionError

    @becalm.effect
    async def declined(folder):
        add_to(folder / "log", "effect ")
        raise NotHappened

    async def work(folder):
        await asyncio.gather(failing(folder), declined(folder), return_exceptions=True)

    @becalm.agent
    async def agent():
        await (becalm.step(work) if inside else work)(await becalm.workspace())
        return await texts()

    assert harness.run(agent).result == {"log": "step "}


def test_a_step_that_the_agent_gives_up_leaves_nothing_behind(harness):
    @becalm.step
    async def endless(folder, began):
        add_to(folder / "half", "x")
        began()
        await asyncio.Event().wait()

    @becalm.agent
    async def agent():
        folder = await becalm.workspace()
        task = asyncio.create_task(becalm.step(endless.fn, ignore="began")(folder, lambda: task.cancel()))
        await asyncio.wait([task])
        return await texts()

    assert harness.run(agent).result == {}


def test_the_thread_of_a_step_that_timed_out_cannot_write_into_the_next_call(harness):
    go_on = threading.Event()

    @becalm.step(timeout="20ms")
    def slow(folder):
        go_on.wait()
        add_to(folder / "late", "x")

    @becalm.agent
    async def agent():
        with pytest.raises(TimeoutError):
            await slow(await becalm.workspace())
        later = asyncio.create_task(texts())
        await asyncio.sleep(0.05)
        waited = not later.done()
        go_on.set()
        return waited, await later

    assert harness.run(agent).result == (True, {})


def test_a_call_that_declares_no_use_of_the_files_runs_beside_one_that_has_them(harness):
    met = threading.Barrier(2, timeout=30)

    def meet():
        met.wait()

    @becalm.agent
    async def agent():
        await becalm.workspace()
        await asyncio.gather(becalm.step(meet)(), becalm.step(meet, name="other", workspace=False)())

    assert harness.run(agent).status == "done"


def test_a_process_that_a_step_leaves_behind_is_ended_before_the_files_are_recorded(harness):
    @becalm.step
    def leave(folder):
        return subprocess.Popen(["sh", "-c", "while :; do echo x >> log; done"], cwd=folder, start_new_session=True).pid

    @becalm.agent
    async def agent():
        return await leave(await becalm.workspace())

    assert start_of(harness.run(agent).result) is None


def test_so_is_one_that_a_failed_attempt_or_a_look_up_leaves_behind(harness):
    left = []

    def leave(*_):
        left.append(subprocess.Popen(["sleep", "60"]).pid)
        raise NotHappened if len(left) > 1 else ConnectionError

    @becalm.agent
    async def agent():
        await becalm.workspace()
        await becalm.effect(leave, reconcile=leave)()

    harness.run(agent)
    assert len(left) > 1
    assert not any(map(start_of, left))


@pytest.mark.parametrize("use", [lambda path: path.write_text("x"), lambda path: list(path.parent.iterdir())])
def test_agent_code_outside_calls_may_not_use_the_files(harness, use):
    @becalm.agent
    async def agent():
        use(await becalm.workspace() / "f")

    run = harness.run(agent)
    assert run.status == "failed"
    assert "test_turns.py" in run.error
    assert "uses the workspace's files outside any call" in run.error


def test_a_step_past_a_limit_fails_and_is_undone(harness, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_BYTES", 10)

    @becalm.agent
    async def agent():
        await append("small", "x")
        with pytest.raises(becalm.errors.Unstorable, match=r"append did to its files .* most of it in large"):
            await append("large", "x" * 11)
        return await texts()

    assert harness.run(agent).result == {"small": "x"}


def test_rewind_and_retry_take_the_files_back_but_an_effect_keeps_its_changes(harness):
    sent, mended = [], []

    @becalm.effect
    async def send():
        sent.append(1)
        add_to(await becalm.workspace() / "receipt", "r")

    @becalm.step
    async def fragile():
        add_to(await becalm.workspace() / "log", "f")
        assert mended

    @becalm.agent
    async def agent():
        await becalm.workspace()
        await append("log", "a")
        await append("log", "b")
        await send()
        await fragile()
        return await texts()

    run = harness.run(agent)
    harness.fleet.retry(run.id)
    assert harness.work(run.id).status == "failed"
    harness.fleet.rewind(run.id, to=2)
    mended.append(1)
    assert (harness.work(run.id).result, sent) == ({"log": "abf", "receipt": "r"}, [1])


def test_files_carry_over_continue_as_new_and_the_seed_is_not_copied_again(harness, tmp_path):
    add_to(tmp_path / "seed" / "log", "s")

    @becalm.agent
    async def agent(round=0):
        await becalm.workspace(tmp_path / "seed")
        await append("log", str(round))
        if round < 1:
            becalm.continue_as_new(round + 1)
        return await texts()

    assert stressed(harness, agent) == {"log": "s01"}


def test_a_folder_that_is_left_out_is_rebuilt_after_a_resume_and_the_rebuild_changes_nothing_else(harness):
    @becalm.step
    async def install():
        folder = await becalm.workspace()
        add_to(folder / "app" / "modules" / "lib", "code")
        add_to(folder / "installs", "i")
        add_to(folder / "app" / "cache" / "entry", "c")

    @becalm.step
    def look(folder):
        return {path: held for path, (_, held) in listing(folder, without=["cache"]).items() if held}

    @becalm.agent
    async def agent():
        folder = await becalm.workspace(rebuild={"app/modules": install, "**/cache": None})
        await install()
        return await look(folder)

    assert stressed(harness, agent) == {"app/modules/lib": b"code", "installs": b"i"}


def test_a_rebuild_that_fails_or_is_dropped_refuses_the_run_and_the_agent_never_sees_it(harness, monkeypatch):
    monkeypatch.setattr("becalm.runtime.api.workspaces.Retry", lambda attempts: None)
    registry = ["up"]

    @becalm.step
    async def install():
        add_to(await becalm.workspace() / "modules" / "lib", registry[0])

    def agent_with(rebuild):
        @becalm.agent
        async def agent():
            await becalm.workspace(rebuild=rebuild)
            await install()
            await becalm.receive("go")
            return await texts()

        return agent

    run = harness.run(agent_with({"modules": install}), id="r")
    harness.fleet.send("r", "go", None)
    assert "no longer says how to rebuild it" in harness.run(agent_with({}), id="r").because
    registry.clear()
    harness.fleet.retry("r")
    run = harness.run(agent_with({"modules": install}), id="r")
    assert (run.status, "modules could not be rebuilt. IndexError" in run.because) == ("refused", True)
    registry.append("back")
    harness.fleet.retry("r")
    assert harness.work("r").result == {"modules/lib": "back"}


def test_no_call_changes_the_files_between_a_review_and_the_call_that_it_approved(harness):
    @becalm.effect(review=True)
    async def publish():
        return await texts.fn()

    @becalm.agent
    async def agent():
        await append("f", "seen")
        return (await asyncio.gather(publish(), append("f", " unseen")))[0]

    def approve(fleet, run):
        for review in fleet.reviews(run.id):
            fleet.approve(review.id)

    approve(harness.fleet, run := harness.run(agent))
    assert harness.work(run.id).result == {"f": "seen"}


def test_an_approval_is_dropped_if_a_step_that_is_entered_again_writes_other_files(harness):
    drafts, published = ["first", "second", "second"], []

    @becalm.effect(review=True)
    async def publish():
        published.append(await texts.fn())

    @becalm.step
    async def draft_and_publish():
        add_to(await becalm.workspace() / "f", drafts.pop(0))
        await publish()

    @becalm.agent
    async def agent():
        await draft_and_publish()

    run = harness.run(agent)
    for note in (None, "An earlier approval was dropped, because the files are no longer those that it was given for."):
        (review,) = harness.fleet.reviews()
        assert (review.summary, published) == (note, [])
        harness.fleet.approve(review.id)
        harness.work(run.id)
    assert published == [{"f": "second"}]


def test_a_child_cannot_reach_its_parents_folder_even_on_the_same_worker(harness):
    @becalm.agent
    async def child(folder):
        return await becalm.step(os.path.exists)(folder)

    @becalm.agent
    async def parent():
        return await (await becalm.spawn(child, await becalm.workspace())).result()

    harness.run(child, "/")
    assert harness.run(parent).result is False
