"""The decorators and the Fleet keep parameter and return types for type checkers."""

import subprocess
import sys

# Under --strict an ignore that silences nothing is an error, so each one asserts that the line is refused.
PROGRAM = """
from typing import assert_type

import becalm


@becalm.step
async def search(item: str, limit: int = 5) -> list[int]:
    return [limit]


@becalm.step(retry=becalm.Retry(attempts=3))
def read(path: str) -> bytes:
    return b""


@becalm.effect
def send(text: str) -> None: ...


@becalm.effect(idempotent_for="24h", not_happened=KeyError)
async def charge(*, cents: int) -> str:
    return ""


class Clerk:
    @becalm.step(ignore="self")
    async def look(self, item: str) -> float:
        return 1.0


@becalm.agent(version="1")
async def shopper(item: str) -> int:
    assert_type(await search(item), list[int])
    assert_type(await read(item), bytes)
    assert_type(await send(item), None)
    assert_type(await charge(cents=1), str)
    assert_type(await Clerk().look(item), float)
    await search(1)  # type: ignore[arg-type]
    await read()  # type: ignore[call-arg]
    await send(b"")  # type: ignore[arg-type]
    await charge(cents="1")  # type: ignore[arg-type]
    await Clerk().look(1)  # type: ignore[arg-type]
    return 1


@becalm.agent
async def manager() -> None:
    assert_type(await (await becalm.spawn(shopper, "lamp")).result(), int)


async def operate(fleet: becalm.Fleet) -> None:
    assert_type(fleet.pause(all=True, reason="deploy").quiet, bool)
    assert_type((await fleet.resume.aio("hold")).refused, list[str])
    await fleet.pause.aio(all=True)  # type: ignore[call-arg]
    fleet.resume(1)  # type: ignore[arg-type]


@becalm.sync.effect(idempotent_for="24h")
def pay(cents: int) -> str:
    return ""


class Till:
    @becalm.sync.step(ignore="self")
    def look(self, item: str) -> float:
        return 1.0


@becalm.agent(version="1")
def plain(item: str) -> str:
    becalm.sync.sleep("1s")
    assert_type(Till().look(item), float)
    assert_type(becalm.sync.call(search, item), list[int])
    assert_type(becalm.sync.ask("How many?", int), int)
    assert_type(becalm.sync.spawn(shopper, item).result(), int)
    pay("1")  # type: ignore[arg-type]
    with becalm.stoppable():
        becalm.emit(becalm.sync.now().year)
    return pay(1)


becalm.step(idempotent_for="24h")  # type: ignore[call-overload]
"""


def test_types_pass_through_the_decorators_and_the_async_forms(tmp_path, cache):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    command += ["--cache-dir", cache.mkdir("mypy")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
