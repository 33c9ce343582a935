"""A real server on loopback, and clients for it."""

import html
import re
import socket
import threading
from contextlib import ExitStack, contextmanager

import httpx
import uvicorn

from becalm.web.server import Server
from support.processes import PATIENCE_S


class Site:
    def __init__(self, fleet, url, sign_in, stack):
        self.fleet, self.url, self.sign_in, self._stack = fleet, url, sign_in, stack

    def token(self, role="operator", actor=None, groups=()):
        return self.fleet.create_token(actor or role, role=role, groups=groups).token

    def client(self, role="operator", actor=None, groups=()):
        """A client with a new token, or with none if `role` is None."""
        headers = {"authorization": f"Bearer {self.token(role, actor, groups)}"} if role else {}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE_S, trust_env=False, verify=False)
        return self._stack.enter_context(client)


@contextmanager
def serving(fleet, **options):
    server = Server(fleet, **options)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        with ExitStack() as stack:
            yield Site(fleet, server.url, server.sign_in, stack)
    finally:
        server.stop()
        thread.join(PATIENCE_S)


@contextmanager
def hosting(app, **options):
    """Serve a user's own app, and give its address."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1, **options))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=[[listening]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join(PATIENCE_S)


def form_of(page, id):
    """What a browser would send for the page's form with this id, if nothing were typed."""
    (form,) = re.findall(rf'<form id="{id}[^"]*".*?</form>', page.text, re.DOTALL)
    inputs = re.findall(r'<input [^>]*?name="([^"]*)"[^>]*?value="([^"]*)"', form)
    boxes = re.findall(r'<textarea [^>]*?name="([^"]*)"[^>]*>\n(.*?)</textarea>', form, re.DOTALL)
    return {html.unescape(name): html.unescape(value) for name, value in inputs + boxes}
