"""A proxy on loopback in front of a test's own server: one that ends TLS, or a link that is slow."""

import asyncio
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Front:
    def __init__(self, port):
        self._port, self.posts, self.url = port, 0, None
        self.answering = threading.Event()
        """While it is clear, the replies to forms are on their way and do not arrive."""
        self.answering.set()

    async def connect(self, from_browser, to_browser):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        posted = False

        async def carry(source, target):
            nonlocal posted
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    if source is from_browser and data.startswith(b"POST "):
                        posted, self.posts = True, self.posts + 1
                    while source is from_server and posted and not self.answering.is_set():
                        await asyncio.sleep(0.01)
                    target.write(data)
            target.close()

        await asyncio.gather(carry(from_browser, to_server), carry(from_server, to_browser))


@contextmanager
def in_front_of(site, certificate_folder=None):
    """With a folder it speaks TLS, and does not tell the server so."""
    front, ready, stop = Front(urlsplit(site.url).port), threading.Event(), threading.Event()
    context = certificate_folder and _tls(certificate_folder)

    async def serve():
        server = await asyncio.start_server(front.connect, "127.0.0.1", 0, ssl=context)
        front.url = f"{'https' if context else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        ready.set()
        await asyncio.to_thread(stop.wait)
        server.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    ready.wait()
    try:
        yield front
    finally:
        stop.set()
        thread.join()


def _tls(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=localhost"
    subprocess.run(["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context
