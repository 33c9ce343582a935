"""A webhook on loopback, which takes pages to the desk."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from becalm.errors import StoreUnavailable
from proof.soak import world


class Pager(ThreadingHTTPServer):
    def __init__(self, desk):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self._desk = desk
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def take(self, page):
        topic, data = page["type"].removeprefix("becalm."), page["data"]
        refs = [*data["runs"], *data["holds"], *data["reviews"]]
        if data["count"] > len(data["runs"]):  # It is too long to list them all, so a person looks.
            refs += [ref for its_topic, ref in self._desk.waiting() if its_topic == topic]
        world.note("paged", topic=topic, refs=refs)
        self._desk.paged.update([(topic, ref) for ref in refs])


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        # A sender that was killed in mid-request, or that gets no answer, must send the page again.
        with suppress(OSError, ValueError, StoreUnavailable):
            super().handle()

    def do_POST(self):
        self.server.take(json.loads(self.rfile.read(int(self.headers.get("content-length", 0)))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *args):
        pass
