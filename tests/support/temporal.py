"""A Temporal development server of the tests' own, on loopback."""

import asyncio
import os
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

from temporalio.client import Client

from support.postgres import free_port, missing
from support.processes import eventually


class Server:
    def __init__(self, folder):
        how = "micromamba install -c conda-forge temporalio-cli, or brew install temporal"
        self._program = shutil.which("temporal") or missing("Temporal's command", how)
        self._folder, self.port = folder, free_port()
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(self.port), "--namespace", "shop"]
        options += ["--db-filename", self._folder / "temporal.db", "--sqlite-pragma", "synchronous=off"]
        with (self._folder / "log").open("a") as log:
            env = {"PATH": os.environ["PATH"], "HOME": str(self._folder)}
            self._process = subprocess.Popen(
                [self._program, "server", "start-dev", *options], stdout=log, stderr=log, env=env
            )
        eventually(self._answers, "Temporal", 120)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def call(self, use, namespace="default"):
        """Await `use(client)`."""

        async def connected():
            return await use(await Client.connect(self.address, namespace=namespace))

        return asyncio.run(connected())

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(Exception):
            return self.call(lambda client: client.count_workflows())


@contextmanager
def running(folder):
    server = Server(folder)
    try:
        server.start()
        yield server
    finally:
        server.kill()


@contextmanager
def behind_tls(server, folder):
    """A front for the server that demands a client certificate. Gives its address, the certificate and its key."""
    if not shutil.which("openssl"):
        missing("OpenSSL's command", "apt-get install openssl, or brew install openssl")
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    make += " -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    listener, stopped = socket.create_server(("127.0.0.1", 0)), threading.Event()

    async def copy(reader, writer):
        with suppress(OSError), closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def relay(reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(copy(reader, requests), copy(replies, writer))

    async def serve():
        with closing(await asyncio.start_server(relay, sock=listener, ssl=context)):
            await asyncio.to_thread(stopped.wait)

    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    try:
        yield f"127.0.0.1:{listener.getsockname()[1]}", certificate, key
    finally:
        stopped.set()
