"""An upstream that notes when each request came and how many it had at once, and may refuse those above a rate."""

import threading
import time
import urllib.request
from bisect import bisect_left
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Upstream(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, takes_s, most_per_s, retry_after):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.takes_s, self.most_per_s, self.retry_after = takes_s, most_per_s, retry_after
        self.lock, self.times, self.served = threading.Lock(), [], []
        self.refused = self.at_once = self.most_at_once = 0

    def most_in_a_second(self):
        return max(bisect_left(self.times, at + 1) - place for place, at in enumerate(self.times))

    def admit(self, path):
        with self.lock:
            now = time.monotonic()
            if self.most_per_s is not None and len(self.times) - bisect_left(self.times, now - 1) >= self.most_per_s:
                self.refused += 1
                return False
            self.times.append(now)
            self.served.append(path)
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
            return True


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        upstream = self.server
        if admitted := upstream.admit(self.path[1:]):
            time.sleep(upstream.takes_s)
            with upstream.lock:
                upstream.at_once -= 1
        with suppress(ConnectionError):  # Its worker was killed.
            self.send_response(204 if admitted else 429)
            if not admitted and upstream.retry_after is not None:
                self.send_header("Retry-After", upstream.retry_after)
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(*, takes_s=0.0, most_per_s=None, retry_after=None):
    with Upstream(takes_s, most_per_s, retry_after) as upstream:
        threading.Thread(target=upstream.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield upstream
        finally:
            upstream.shutdown()


def post(url):
    """Raises urllib's HTTPError for a 429."""
    _direct.open(url, b"", timeout=30).close()
