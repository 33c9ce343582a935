"""`command`: a program that runs in the workspace, as a step. Journals name its result by this module."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypedDict, Unpack, cast, runtime_checkable

from becalm.journal.masking import MIN_IGNORED_CHARS, MIN_SECRET_CHARS
from becalm.model.duration import Duration, human, seconds
from becalm.model.errors import BadInput, CommandFailed
from becalm.model.names import new_id
from becalm.runtime.api.decorators import StepOptions, step_spec
from becalm.runtime.api.emitting import emit_text
from becalm.runtime.calls.dispatch import make_call
from becalm.runtime.calls.unawaited import awaited_or_blocking
from becalm.runtime.gate.files import workspace_for
from becalm.runtime.policies import Retry, Review
from becalm.runtime.processes import supervised
from becalm.runtime.processes.capture import Capture
from becalm.runtime.state.execution import frame_for
from becalm.runtime.workspace.workspace import Workspace

MAX_OUTPUT_CHARS = 1_000_000
"""The most that may be kept of each stream, and what followers see of both."""
ERROR_CHARS = 2000
SHOW_EVERY_S = 0.1

Word = str | os.PathLike[str]


@runtime_checkable
class Secret(Protocol):
    """Such as pydantic's `SecretStr`, which is too slow to import for every agent."""

    def get_secret_value(self) -> str: ...


@dataclass(frozen=True)
class CommandResult:
    """How a command ended, and what it wrote."""

    exit_status: int
    """Negative if a signal ended it."""
    stdout: str
    stderr: str
    timed_out: bool = False
    left_out: int = 0
    """How many characters are missing from the middle of the two streams."""

    @property
    def ok(self) -> bool:
        return self.exit_status == 0 and not self.timed_out

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


class CommandOptions(TypedDict, total=False):
    """The options that a command has as a step."""

    name: str | None
    retry: Retry | None
    review: Review | bool | None
    uses: str | None


@awaited_or_blocking("becalm.command")
async def command(
    args: str | Sequence[Word],
    /,
    *,
    cwd: Word | None = None,
    stdin: str | bytes | None = None,
    env: Mapping[str, Word | Secret] | None = None,
    timeout: Duration = "10m",
    check: bool = False,
    max_output: int = 100_000,
    **options: Unpack[CommandOptions],
) -> CommandResult:
    """Run a program in the workspace as a step: a list of arguments, or text for `sh -c`.

    It gets none of the worker's variables but its path and locale, and no process of it outlives the call.
    """
    frame, timeout_s = frame_for("becalm.command"), seconds(timeout, "timeout")
    if unknown := options.keys() - CommandOptions.__optional_keys__:
        raise TypeError(f"command() has no option {min(unknown)!r}.")
    if type(max_output) is not int or not 0 <= max_output <= MAX_OUTPUT_CHARS:
        raise BadInput(f"max_output is a number of characters up to {MAX_OUTPUT_CHARS:,}, not {max_output!r}.")
    if not isinstance(stdin, str | bytes | None):
        raise BadInput(f"stdin takes text or bytes, not {type(stdin).__name__}.")
    given = {
        "args": _word(args, "The command") if isinstance(args, str) else _words(args),
        "env": _checked(env or {}),
        "cwd": None if cwd is None else _word(cwd, "cwd"),
        "stdin": stdin,
        # There it is the effect's own action, so no attempt or look-up may be handed the outcome of an earlier one.
        "attempt": new_id("attempt") if frame.in_effect else None,
    }
    workspace = workspace_for(frame, "becalm.command")

    async def command(
        args: str | list[str],
        env: dict[str, str | Secret],
        cwd: str = ".",
        stdin: str | bytes | None = None,
        attempt: str | None = None,
    ) -> CommandResult:
        result = await _run(workspace, args, cwd, stdin, env, timeout_s, max_output)
        if check and not result.ok:
            raise _failure(args, result, timeout_s)
        return result

    spec = step_spec(command, cast(StepOptions, {**options, "ignore": "env"}))
    result: CommandResult = await make_call(spec, (), {key: each for key, each in given.items() if each is not None})
    return result


async def _run(
    workspace: Workspace,
    args: str | list[str],
    cwd: str,
    stdin: str | bytes | None,
    env: Mapping[str, str | Secret],
    timeout_s: float,
    max_output: int,
) -> CommandResult:
    values = {name: each.get_secret_value() if isinstance(each, Secret) else each for name, each in env.items()}
    secrets = [os.fsencode(values[name]) for name, each in env.items() if _is_masked(name, each, workspace.path)]
    follow = _Followers()
    out, err = (Capture(secrets, max_output, follow.show) for _ in range(2))
    async with supervised.running(
        ["/bin/sh", "-c", args] if isinstance(args, str) else _words(args),  # A reviewer may have edited them.
        cwd=_folder(workspace.path, cwd),
        env=supervised.private_environment(workspace.path, workspace.beside) | values,
        has_stdin=stdin is not None,
        stdout=out.feed,
        stderr=err.feed,
        timeout_s=timeout_s,
    ) as program:
        if stdin is not None:
            program.stdin.write(stdin.encode(errors="surrogateescape") if isinstance(stdin, str) else stdin)
            program.stdin.close()
        ended = await program.wait()
    stdout, stderr = out.finish(), err.finish()
    follow.flush()
    return CommandResult(ended.status, stdout, stderr, ended.timed_out, out.left_out + err.left_out)


class _Followers:
    """Shows the start of a command's output live. Each piece is a row in the store, so it gathers them, and stops."""

    _room = MAX_OUTPUT_CHARS
    _gathered = ""

    def show(self, text: str) -> None:
        if text and self._room >= 0:
            if not self._gathered:
                asyncio.get_running_loop().call_later(SHOW_EVERY_S, self.flush)
            shown, self._room = text[: self._room], self._room - len(text)
            self._gathered += shown if self._room >= 0 else f"{shown}\n[The rest is not shown live]\n"

    def flush(self) -> None:
        text, self._gathered = self._gathered, ""
        emit_text(text)


def _is_masked(name: str, value: str | Secret, root: Path) -> bool:
    if isinstance(value, Secret):
        return len(value.get_secret_value()) >= MIN_SECRET_CHARS
    return len(value) >= MIN_IGNORED_CHARS and name != "PATH" and not Path(value).is_relative_to(root)


def _folder(root: Path, cwd: str) -> Path:
    folder = (root / cwd).resolve()
    if not folder.is_relative_to(root.resolve()):
        raise BadInput(f"cwd {cwd!r} is outside the workspace. Give a folder inside it.")
    if not folder.is_dir():
        raise BadInput(f"cwd {cwd!r} is not a folder in the workspace.")
    return folder


def _failure(args: str | list[str], result: CommandResult, timeout_s: float) -> CommandFailed:
    how = f"did not finish within {human(timeout_s)}" if result.timed_out else f"exited with {result.exit_status}"
    shown = args if isinstance(args, str) else " ".join(args)
    return CommandFailed(f"`{shown[:200]}` {how}.\n{result.output[-ERROR_CHARS:]}".rstrip(), result)


def _words(args: object) -> list[str]:
    if not isinstance(args, list | tuple) or not args:
        raise BadInput(f'A command is text or a list of arguments, such as ["git", "status"], not {args!r}.')
    return [_word(each, f"Argument {number} of the command") for number, each in enumerate(args)]


def _word(value: object, what: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        hint = " Pass a secret in env." if isinstance(value, Secret) else ""
        raise BadInput(f"{what} must be text or a path, not {type(value).__name__}.{hint}")
    if "\0" in text:
        raise BadInput(f"{what} has a NUL character, which no program can be given.")
    return text


def _checked(env: Mapping[str, Word | Secret]) -> dict[str, str | Secret]:
    checked: dict[str, str | Secret] = {}
    for name, value in env.items():
        if not _word(name, "A name in env") or "=" in name:
            raise BadInput('A name in env is empty or has "=" in it. Write env={"NAME": "value"}.')
        text = _word(value.get_secret_value() if isinstance(value, Secret) else value, f"env[{name!r}]")
        checked[name] = value if isinstance(value, Secret) else text
    return checked
