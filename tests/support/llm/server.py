"""A model on loopback that follows a script, and logs every request.

The script is the user's prompt: see `script`. Once its calls are made, the model answers with all their results.
"""

import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.llm import smol
from support.llm.wires import BY_PATH, Answer
from support.world import did

OPENING = ["All ", "is ", "done: "]


def script(*turns, name="main"):
    """A prompt. Each turn is a call, as (tool, arguments), or a list of calls to make at once."""
    return json.dumps({"name": name, "turns": [turn if isinstance(turn, list) else [turn] for turn in turns]})


def answer(*results):
    return "".join(OPENING) + " | ".join(results)


@dataclass
class Fault:
    """How to treat one request."""

    status: int | None = None
    mid_stream: object = None
    """Called once the first word is sent. The connection is cut if it returns True."""
    stalls: bool = False
    """After that, send nothing more, and note in the world's "closed" when the client hangs up."""
    running_totals: bool = False
    fields: dict = field(default_factory=dict)
    """In place of the answer's own, such as its `usage`."""
    error_event: bool = False
    """End the stream with an error, once the first word is sent."""
    hang_up: bool = False
    headers: dict = field(default_factory=dict)
    """Sent with the `status`."""


@dataclass(eq=False)
class Logged:
    name: str
    turn: int
    body: dict
    finished: bool = False


class ModelServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.others = [], []
        self.faults = defaultdict(list)
        """By turn, for its next requests."""
        self.on_request = lambda request: None
        self.threads = {}
        """Anthropic's tool runner sends only what is new since the last answer."""
        self.plans = {}
        """Scripts for prompts in plain words."""
        self.numbered = False
        """End each answer with the number of its request."""
        self.replies = defaultdict(list)
        """By path, for the next requests that are no model calls: a status, and JSON or the text of a stream."""
        self.admits = lambda method, path, headers, content: True

    def turns(self, name="main"):
        """The turn of each request that has come."""
        return [request.turn for request in self.requests if request.name == name]

    def repeated(self):
        """The requests that came again although they had been answered in full."""
        asked = [(request.name, request.turn) for request in self.requests]
        return [asked[n] for n, request in enumerate(self.requests) if request.finished and asked[n] in asked[n + 1 :]]


@contextmanager
def serving():
    with ModelServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _failing(events, failure):
    for name, data in events:
        yield name, data
        if f'"{OPENING[0]}"' in json.dumps(data):
            break
    yield failure


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Tests kill their clients.
            super().handle()

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self._other()

    do_DELETE = do_GET

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        if not self.server.admits(self.command, self.path, self.headers, content):
            return self._send({"error": {"message": "The signature does not match."}}, 403)
        path = re.sub(r"^/openai(/deployments/[^/]+)?", "/v1", self.path.partition("?")[0])  # Azure's.
        if (wire := BY_PATH.get(path)) is None:
            return self._other()
        body, server = json.loads(content), self.server
        if earlier := (body.get("thread") or {}).get("previous_message_id"):
            body["messages"] = server.threads[earlier] + body["messages"]
        prompt, results = smol.read(body) if smol.asks(body) else wire.read(body)
        plan = json.loads(server.plans.get(prompt, prompt))
        turn, made = 0, 0
        while turn < len(plan["turns"]) and made < len(results):
            turn, made = turn + 1, made + len(plan["turns"][turn])
        request = Logged(plan["name"], turn, body)
        server.requests.append(request)
        server.on_request(request)
        fault = server.faults[turn].pop(0) if server.faults[turn] else Fault()
        if fault.hang_up:
            self.close_connection = True
            return None
        if fault.status is not None:
            key = self.headers["authorization"] or self.headers["x-api-key"]
            error = {"type": "api_error", "message": f"Not now, {key}"}
            return self._send({"error": error}, fault.status, **fault.headers)
        calls = plan["turns"][turn] if turn < len(plan["turns"]) else []
        words = [] if calls else [*OPENING, *filter(None, [" | ".join(results)])]
        words = [json.dumps(plan["object"])] if "response_format" in body and "object" in plan else words
        words += [f"#{server.requests.index(request)}"] if server.numbered and words else []
        words, calls = smol.write(body, words, calls) if smol.asks(body) else (words, calls)
        reply = Answer(body["model"], words, calls, fault.running_totals, fault.fields)
        server.threads[f"msg_{reply.id}"] = body.get("messages")
        if body.get("stream"):
            events = wire.events(reply, body)
            return self._stream(_failing(events, wire.failure(reply)) if fault.error_event else events, request, fault)
        request.finished = True
        return self._send(wire.whole(reply))

    def _other(self):
        self.server.others.append(f"{self.command} {self.path}")
        if replies := self.server.replies[self.path.partition("?")[0]]:
            return self._send(*reversed(replies.pop(0)))
        return self._send({"id": f"object-{len(self.server.others)}", "object": "list", "data": []})

    def _send(self, data, status=200, **headers):
        kind, content = ("text/event-stream", data) if isinstance(data, str) else ("application/json", json.dumps(data))
        content = content.encode()
        self._begin(status, {"content-type": kind, "content-length": len(content), **headers})
        self.wfile.write(content)

    def _stream(self, events, request, fault):
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for name, data in events:
            text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
            event = ((f"event: {name}\n" if name else "") + f"data: {text}\n\n").encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
            if fault.mid_stream and f'"{OPENING[0]}"' in text:
                if fault.mid_stream() or (fault.stalls and self._await_hang_up()):
                    self.close_connection = True
                    return
                fault.mid_stream = None
        request.finished = fault.mid_stream is None and not fault.error_event
        self.wfile.write(b"0\r\n\r\n")

    def _await_hang_up(self):
        with suppress(ConnectionError):
            self.rfile.read(1)
        did("closed", "by the client")
        return True

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"retry-after-ms": 1, "set-cookie": "session=secret-cookie"}).items():
            self.send_header(name, str(value))
        self.end_headers()
