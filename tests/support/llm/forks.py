"""New worker processes for one adapter, forked from one that has paid for the framework's imports."""

import gc
import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager

import becalm
from support.embedded import work
from support.llm.jobs import MODELS, Job, agent_for
from support.llm.server import script, serving
from support.processes import TESTS

QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "NO_PROXY": "127.0.0.1",
}


@contextmanager
def fork_server(adapter):
    """Yields a function that runs a worker until the fleet is idle, and returns its exit status."""
    command, env = [sys.executable, "-m", __name__, adapter], os.environ | QUIET | {"PYTHONPATH": str(TESTS)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as process:

        def run(job, world, log):
            print(json.dumps([job, str(world), str(log)]), file=process.stdin, flush=True)
            return int(process.stdout.readline())

        try:
            yield run
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def _warm_up(adapter):
    """The libraries load much of themselves on first use."""
    with tempfile.TemporaryDirectory() as folder, serving() as server:
        os.environ["WORLD"], url = folder, f"sqlite:///{folder}/fleet.db"
        for wire in adapter.WIRES:
            for stream in (False, True):
                agent = agent_for(Job(url, server.url, wire, MODELS[wire], stream, adapter=adapter))
                becalm.run(agent, script(("search", {"query": "warmth"})), url=url)
    gc.collect()
    gc.freeze()


def _work(adapter, job, world, log):
    try:
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.environ["WORLD"] = world
        work(job["store"], agent_for(Job(**job, adapter=adapter)))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    adapter = importlib.import_module(f"support.llm.adapters.{sys.argv[1]}")
    _warm_up(adapter)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            _work(adapter, *json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies, flush=True)


if __name__ == "__main__":
    main()
