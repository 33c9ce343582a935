"""A model on loopback that gives its answers in order, whatever it is asked."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from becalm.testing.wires import BY_PATH, Answer

Turn = tuple[list[str], list[tuple[str, dict[str, Any]]]]
"""The words of an answer, and the tools that it calls."""

PATIENCE_S = 10


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, turns: Sequence[Turn]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.turns = f"http://127.0.0.1:{self.server_port}", turns
        self.requests: list[str] = []
        self.on_request: Callable[[], object] = lambda: None
        self.on_first_word: Callable[[], object] | None = None
        """If it is set, a stream says no more after that word, and waits for the client to hang up."""
        self.hung_up = threading.Event()


@contextmanager
def serving(turns: Sequence[Turn]) -> Iterator[ScriptedModel]:
    with ScriptedModel(turns) as model:
        threading.Thread(target=model.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


class _Handler(BaseHTTPRequestHandler):
    """It speaks HTTP/1.0, so that no client keeps a connection from one worker's event loop to the next."""

    server: ScriptedModel
    disable_nagle_algorithm, timeout = True, PATIENCE_S

    def log_message(self, *arguments: object) -> None:
        pass

    def do_POST(self) -> None:
        model, text = self.server, self.rfile.read(int(self.headers["content-length"])).decode()
        if (wire := BY_PATH.get(self.path.partition("?")[0])) is None:
            return self.send_error(404, f"This model answers only at {', '.join(BY_PATH)}.")
        model.requests.append(text)
        if len(model.requests) > len(model.turns):
            return self.send_error(400, "The model has given all its answers, so a request has been repeated.")
        model.on_request()
        body = json.loads(text)
        answer = Answer(body["model"], *model.turns[len(model.requests) - 1])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if body.get("stream") else "application/json")
        self.end_headers()
        with suppress(ConnectionError, TimeoutError):
            if body.get("stream"):
                self._stream(wire.events(answer, body), json.dumps(answer.words[:1])[1:-1])
            else:
                self.wfile.write(json.dumps(wire.whole(answer)).encode())
        return None

    def _stream(self, events: Iterator[tuple[str | None, Any]], first_word: str) -> None:
        for name, data in events:
            text = data if isinstance(data, str) else json.dumps(data)
            self.wfile.write(((f"event: {name}\n" if name else "") + f"data: {text}\n\n").encode())
            if self.server.on_first_word is not None and first_word in text:
                self.server.on_first_word()
                with suppress(ConnectionError):
                    self.rfile.read(1)
                self.server.hung_up.set()
                return
