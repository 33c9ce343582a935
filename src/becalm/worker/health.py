"""Liveness and readiness over HTTP. It answers from threads of its own, so it can report a blocked event loop."""

import json
import re
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from typing import Protocol

from becalm.model.errors import BadInput, BecalmError
from becalm.runtime.state.execution import outside
from becalm.worker.worker import Worker

STARTING, DRAINING = "The worker is starting.", "The worker is draining."
BLOCKED_LEASES = 6
"""A restart cuts calls off, so a blocked event loop gets this many leases to come back."""


class Probes(Protocol):
    """Each gives the reason why it fails, or None."""

    def not_live(self) -> str | None: ...

    def not_ready(self) -> str | None: ...


class WorkerProbes:
    """The probes of a worker in this process."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._asked_at: float | None = None

    def not_live(self) -> str | None:
        """Never because of the store: a restart would lose the outcomes that wait in memory for it."""
        loop, asked_at = self._worker._loop, self._asked_at
        if loop is None:
            return None
        if asked_at is None:
            self._asked_at = time.monotonic()
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(self._answer, context=outside())
        elif time.monotonic() - asked_at > BLOCKED_LEASES * self._worker._lease_s:
            return "The event loop is blocked."
        return None

    def not_ready(self) -> str | None:
        host = self._worker._host
        if host is None or not self._worker._started.is_set():
            return STARTING
        if host.draining:
            return DRAINING
        return None if host.session.leased else "The store cannot be reached, or the event loop is blocked."

    def _answer(self) -> None:
        self._asked_at = None


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    block_on_close = False

    def __init__(self, host: str, port: int, probes: Probes) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.probes = probes


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def handle(self) -> None:
        with suppress(OSError):  # A prober that hangs up early is no news.
            super().handle()

    def do_GET(self) -> None:
        probes = self.server.probes
        probe = {"/livez": probes.not_live, "/readyz": probes.not_ready}.get(self.path.partition("?")[0])
        why = "Ask for /livez or /readyz." if probe is None else probe()
        body = json.dumps({"ok": why is None, "because": why}).encode() + b"\n"
        self.send_response_only(404 if probe is None else 200 if why is None else 503)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Probes would drown the worker's log."""


@contextmanager
def serving(address: str, probes: Probes) -> Iterator[str]:
    """Gives the URL that it listens on."""
    found = re.fullmatch(r"(\[[0-9A-Fa-f:]+\]|[A-Za-z0-9.-]{1,253}):([0-9]{1,5})", address)
    if found is None or int(found[2]) > 65535:
        raise BadInput("Give --health as HOST:PORT, such as 127.0.0.1:8080, or 0.0.0.0:8080 in a container.")
    try:
        server = _Server(found[1].strip("[]"), int(found[2]), probes)
    except OSError as error:
        raise BecalmError(f"Cannot listen on {address}: {error.strerror}. Give --health another address.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="becalm-health", daemon=True).start()
        try:
            yield f"http://{found[1]}:{server.server_address[1]}"
        finally:
            server.shutdown()
