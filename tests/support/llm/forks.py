"""New worker processes for one adapter, forked from one that has paid for the framework's imports."""

import asyncio
import importlib
import os
import signal
import sys
import tempfile
from functools import cache

import becalm
from support.forks import ForkServer, serve
from support.llm.jobs import MODELS, Job, agent_for
from support.llm.server import script, serving
from support.processes import PATIENCE_S, TESTS
from support.world import did

QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "NO_PROXY": "127.0.0.1",
    # No model here speaks TLS, and each new client would take longer to load the certificates than to do its work.
    "SSL_CERT_FILE": "",
    "SSL_CERT_DIR": str(TESTS),
}


@cache
def _server(adapter):
    return ForkServer(__name__, adapter, env=os.environ | QUIET | {"PYTHONPATH": str(TESTS)})


def work_in_a_process(adapter, job, log):
    """Run a worker until the fleet is idle, and return its exit status."""
    with log.open("a") as output:
        worker = _server(adapter).start(job, cwd=log.parent, env=os.environ, stdout=output, stderr=output)
    return worker.finish(PATIENCE_S * 2)


def _warm_up(adapter):
    """The libraries load much of themselves on first use."""
    with tempfile.TemporaryDirectory() as folder, serving() as server:
        os.environ["WORLD"], url = folder, f"sqlite:///{folder}/fleet.db"
        forms = [(wire, False) for wire in adapter.WIRES if hasattr(adapter, "chat")]
        forms += [(adapter.WIRES[0], True)] * hasattr(adapter, "chat_sync")
        for wire, sync in forms:
            for stream in (False, True):
                agent = agent_for(Job(url, server.url, wire, MODELS[wire], stream, sync=sync, adapter=adapter))
                becalm.run(agent, script(("search", {"query": "warmth"})), url=url)


def main():
    adapter = importlib.import_module(f"support.llm.adapters.{sys.argv[1]}")
    _warm_up(adapter)
    job = Job(**serve(), adapter=adapter)
    worker = becalm.Worker([agent_for(job)], url=job.store)
    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    did("workers", os.getpid())
    asyncio.run(worker.run(until_idle=True))
    os._exit(0)  # Python takes long to unload a framework.
