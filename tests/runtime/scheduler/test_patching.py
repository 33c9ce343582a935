"""What becalm patches in its host's process, it puts back."""

import asyncio
import inspect
import random
import subprocess
import threading
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

import psycopg
from anyio._backends import _asyncio as anyio_backend
from support import shop

import becalm

PATCHED = (
    *(asyncio.tasks, random, uuid, warnings, subprocess.Popen, threading.Thread, ThreadPoolExecutor),
    *(anyio_backend.CancelScope, anyio_backend.AsyncIOBackend, psycopg.Connection, psycopg.AsyncConnection),
)


def attributes():
    loop = asyncio.get_running_loop()
    found = {(owner, name): value for owner in PATCHED for name, value in vars(owner).items()}
    methods = {name: getattr(loop, name) for name in dir(loop) if inspect.isroutine(getattr(type(loop), name, None))}
    return found | methods | {"factory": loop.get_task_factory()}


def test_the_last_worker_to_stop_restores_everything(fleet, url, world):
    def factory(loop, coro, **options):
        return asyncio.Task(coro, loop=loop, **options)

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        before = attributes()
        async with becalm.Worker(shop.buyer, url=url):
            assert (await becalm.run.aio(shop.browser, "a", url=url)).status == "done"
            assert attributes() != before
        assert attributes() == before

    asyncio.run(main())
