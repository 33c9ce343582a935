"""The app on a socket of its own."""

import ipaddress
import signal
import socket
import threading
from collections.abc import Sequence

import uvicorn

from becalm.fleet.fleet import Fleet
from becalm.fleet.tokens import new_secret
from becalm.model.errors import BecalmError
from becalm.notify.dispatcher import Dispatcher
from becalm.web.app import build

DRAIN_S = 5


class Server:
    """Listens from the moment that it is made, so that its address can be announced before it runs."""

    def __init__(
        self,
        fleet: Fleet,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        hosts: Sequence[str] = (),
        public_ledger: bool = False,
    ) -> None:
        with fleet._store.read():
            pass  # A missing store is an error now, and not at each request.
        self._socket = _listen(host, port)
        address, port = self._socket.getsockname()[:2]
        ip = ipaddress.ip_address(address)
        name = "localhost" if ip.is_unspecified else f"[{host}]" if ":" in host else host
        key = new_secret() if ip.is_loopback else None
        self.url = f"http://{name}:{port}"
        self.sign_in = key and f"{self.url}/sign-in?key={key}"
        self._app = build(fleet, hosts=[*hosts, name], local_key=key, public_ledger=public_ledger)
        # No access log: the sign-in link would be in it.
        config = uvicorn.Config(
            self._app,
            log_level="warning",
            access_log=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=DRAIN_S,
        )
        self._server = uvicorn.Server(config)
        self._dispatcher = Dispatcher(fleet._store.url)

    def run(self) -> None:
        """Serve, and send notifications, until `stop` or, in the main thread, until SIGTERM or Ctrl-C."""
        if threading.current_thread() is threading.main_thread():
            # Having stopped, uvicorn raises the signal again for the handler that it found.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: self.stop())
        with self._socket, self._dispatcher:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = self._app.state.stopping = True


def _listen(host: str, port: int) -> socket.socket:
    try:
        # asyncio turns off Nagle's delay only on a socket that names its protocol.
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.create_server(address[:2], family=family)
        return socket.socket(family, kind, protocol, fileno=bound.detach())
    except (OSError, UnicodeError) as error:
        raise BecalmError(f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port.") from None
