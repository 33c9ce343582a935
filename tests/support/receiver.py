"""A server on loopback that keeps the pages sent to it."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """Answers with each of `replies` in turn and then with 200, but only while `answering` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.replies, self.answering = [], [], threading.Event()
        self.answering.set()
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}/hook"

    @property
    def pages(self):
        return [{"type": request.json["type"], **request.json["data"]} for request in self.requests]

    def handle_error(self, request, address):
        """Some tests kill the sender in mid-request."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status, headers = self.server.replies.pop(0) if self.server.replies else (200, {})
        self.server.requests.append(Request(self.path, dict(self.headers), body))
        self.server.answering.wait()
        self.send_response(status)
        for name, value in {"content-length": "2", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *args):
        pass


@contextmanager
def receiving():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.answering.set()
            receiver.shutdown()
