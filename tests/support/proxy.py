"""A TCP proxy on loopback that treats PostgreSQL's connections as a bad network does."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit


@dataclass
class Trap:
    """Springs once, in the first transaction that sends `marker`.

    "lose reply": the commit lands, and the connection is cut in place of its reply.
    "mute reply": the commit lands, and the connection stays open and silent.
    "lose commit": the connection is cut in place of the commit.
    "delay commit": the client is cut off, and the commit reaches the server once `release` is set.
    "stall": the server gets half of the message with the marker, and then silence.
    """

    marker: bytes
    fault: str
    sprung: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


class Proxy:
    def __init__(self, url):
        target = urlsplit(url)
        self._port = target.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._address = self._listener.getsockname()
        self.url = url.replace(f":{target.port}/", f":{self._address[1]}/")
        self.pipes, self._traps, self._lock = [], [], threading.Lock()
        self.down = self._closed = False
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._closed = True
        self.go_down()
        socket.create_connection(self._address).close()  # Wakes the accepting thread.
        self._accepting.join()
        self._listener.close()

    def trap(self, marker, fault):
        self._traps.append(trap := Trap(marker.encode(), fault))
        return trap

    def cut(self):
        for pipe in list(self.pipes):
            pipe.cut()

    def go_down(self):
        self.down = True
        self.cut()

    def come_back(self):
        self.down = False

    def mute(self):
        """Leave every present connection half open: it takes bytes, and nothing comes of them."""
        for pipe in list(self.pipes):
            pipe.muted = True

    def take_trap(self, data):
        with self._lock:
            for trap in self._traps:
                if trap.marker in data:
                    self._traps.remove(trap)
                    return trap
        return None

    def _accept(self):
        while not self._closed:
            client, _ = self._listener.accept()
            try:
                pipe = _Pipe(self, client, socket.create_connection(("127.0.0.1", self._port)))
            except OSError:
                client.close()
                continue
            self.pipes.append(pipe)
            if self.down:
                pipe.cut()
            threading.Thread(target=pipe.run, daemon=True).start()


class _Pipe:
    def __init__(self, proxy, client, server):
        self._proxy, self._client, self._server = proxy, client, server
        self._trap = self._awaiting_reply = None
        self.muted = self.listens = False
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def cut(self):
        _shut(self._client)
        _shut(self._server)

    def run(self):
        replies = threading.Thread(target=self._pump, args=(self._server, self._from_server), daemon=True)
        replies.start()
        self._pump(self._client, self._from_client)
        replies.join()
        self._proxy.pipes.remove(self)
        self._client.close()
        self._server.close()

    def _pump(self, source, handle):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if not self.muted:
                    handle(data)
        if not self.muted:
            self.cut()

    def _from_client(self, data):
        self.listens = self.listens or b"LISTEN" in data
        trap = self._trap = self._trap or self._proxy.take_trap(data)
        if trap is not None and trap.fault == "stall":
            self.muted, data = True, data[: data.index(trap.marker)]
            trap.sprung.set()
        elif trap is not None and b"COMMIT\0" in data:
            if trap.fault == "lose commit":
                self.cut()
                return trap.sprung.set()
            self._awaiting_reply = trap
            if trap.fault == "delay commit":
                _shut(self._client)
                trap.sprung.set()
                trap.release.wait()
        return self._server.sendall(data)

    def _from_server(self, data):
        trap = self._awaiting_reply
        if trap is None:
            self._client.sendall(data)
        elif b"COMMIT\0" in data:
            self.muted = trap.fault == "mute reply"
            if not self.muted:
                self.cut()
            trap.sprung.set()


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
