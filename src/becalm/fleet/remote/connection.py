"""One request to `becalm serve`. The token goes to the address that was given and to no other."""

import ipaddress
import json
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib import request
from urllib.error import URLError
from urllib.parse import urlsplit

from becalm.fleet.remote import wire
from becalm.journal import codec
from becalm.model.errors import BadInput, Forbidden, StoreError
from becalm.model.names import brief

SILENCE_S, WAITING_SILENCE_S = 30.0, 5.0
"""The server says something every second. A wait cannot be interrupted during a silence, so it allows less."""
SEND_BYTES = 2**16
_PASSING = (408, 429, *range(500, 600))


class Unanswered(Exception):
    """Another attempt may work. Unless `delivered`, the server cannot have acted on this one."""

    def __init__(self, message: str, *, delivered: bool) -> None:
        super().__init__(message)
        self.delivered = delivered


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        self.url = _checked(url)
        self._token = (os.environ.get("BECALM_TOKEN", "") if token is None else token).strip()

    @contextmanager
    def post(self, name: str, body: bytes, key: str, *, waits: bool) -> Iterator[Iterator[dict[str, Any]]]:
        """Give the events of the answer. Leaving the block hangs up, which ends a wait on the server."""
        if len(body) > SEND_BYTES:  # A refusal comes before the body is read, and would only show as a broken pipe.
            with self.post(name, b"", key, waits=waits):
                pass
        headers = {
            "authorization": f"Bearer {self._checked_token()}",
            "content-type": "application/json",
            "content-length": str(len(body)),
            "user-agent": "becalm",
            wire.KEY: key,
        }
        # In pieces, since the timeout is for each of them.
        pieces = (body[at : at + SEND_BYTES] for at in range(0, len(body), SEND_BYTES))
        asked = request.Request(f"{self.url}{wire.PATH}{name}", pieces, headers)
        with self._translating(is_large=len(body) > SEND_BYTES):
            reply: HTTPResponse = self._opener.open(asked, timeout=WAITING_SILENCE_S if waits else SILENCE_S)
        with reply:
            if reply.status != 200 or reply.headers.get_content_type() != "text/event-stream":
                raise self._refusal(reply)
            yield self._events(reply)

    @cached_property
    def _opener(self) -> request.OpenerDirector:
        """It has no handler for redirects. Plain HTTP goes through no proxy, which could read the token."""
        opener = request.OpenerDirector()
        if self.url.startswith("https:"):
            opener.add_handler(request.ProxyHandler())
            opener.add_handler(request.HTTPSHandler(context=ssl.create_default_context()))
        else:
            opener.add_handler(request.HTTPHandler())
        return opener

    def _events(self, reply: HTTPResponse) -> Iterator[dict[str, Any]]:
        with self._translating():
            for line in reply:
                if line.startswith(b"data: ") and line.endswith(b"\n"):
                    yield codec.loads(line.removeprefix(b"data: "))

    @contextmanager
    def _translating(self, *, is_large: bool = False) -> Iterator[None]:
        try:
            yield
        except URLError as error:  # The request was not sent whole.
            if isinstance(error.reason, ssl.SSLCertVerificationError):
                raise StoreError(
                    f"The certificate of {self.url} is not trusted, so nothing was sent: "
                    f"{error.reason.verify_message.rstrip('.')}. For a private CA, name its file with SSL_CERT_FILE."
                ) from None
            if is_large and isinstance(error.reason, BrokenPipeError | ConnectionResetError | ssl.SSLEOFError):
                raise Unanswered(
                    f"{self.url} hung up during a large call. If a proxy is in front, raise its limit on bodies.",
                    delivered=False,
                ) from None
            raise Unanswered(f"Cannot reach the server at {self.url}: {error.reason}.", delivered=False) from None
        except (OSError, HTTPException) as error:
            raise Unanswered(f"The server at {self.url} did not answer: {error}.", delivered=True) from None

    def _checked_token(self) -> str:
        if not self._token:
            raise Forbidden(
                f"{self.url} needs a token. Put one in BECALM_TOKEN. "
                "To make one, beside the store: becalm token create NAME --role operator"
            )
        if not (self._token.isascii() and self._token.isprintable()):
            raise Forbidden("BECALM_TOKEN holds more than a token. Set it to the one line that `token create` printed.")
        return self._token

    def _refusal(self, reply: HTTPResponse) -> Exception:
        status, kind, said = reply.status, None, None
        with suppress(OSError, HTTPException, ValueError, LookupError, TypeError):
            problem = json.loads(reply.read(2**16))
            kind, said = problem["error"], str(problem["message"])
        if status in _PASSING:  # A proxy may have passed the request on before it gave up, and may say so in JSON.
            is_ours = (status, kind) == (503, "unavailable")
            return Unanswered(
                f"The server at {self.url} answered {status}. {said if is_ours else ''}".strip(), delivered=not is_ours
            )
        if status == 413 and said is None:
            return BadInput(f"A proxy in front of {self.url} refused the call as too large. Raise its limit on bodies.")
        if 300 <= status < 400:
            to = brief(reply.headers.get("location", "").partition("?")[0].partition(wire.PATH)[0])
            return StoreError(
                f"{self.url} redirects to {to}, and the token is never sent on. Put the server's own address in "
                f"BECALM_URL, and have any proxy let {wire.PATH} through."
            )
        if said is None or status in (404, 405):
            return StoreError(
                f"{self.url} answered {status}, and not as `becalm serve` of this release does. "
                "Check the address, and use the same release on both sides."
            )
        if status == 401:
            return Forbidden(
                f"{self.url} refused the token: it is unknown there, has expired or was revoked. "
                "Put another in BECALM_TOKEN."
            )
        return (Forbidden if status == 403 else StoreError if status == 421 else BadInput)(said)


def _checked(url: str) -> str:
    """The address is not echoed until it is known to hold no secret."""
    try:
        parts = urlsplit(url := url.strip())
        usable = parts.hostname and parts.port != 0 and parts.hostname.encode("idna")
    except ValueError:
        usable = None
    if not usable or not url.isascii() or not url.isprintable() or any(each in url for each in " @?#"):
        raise BadInput(
            "That is not a server's address. Use https://HOST, with any port and path. The token goes in BECALM_TOKEN."
        )
    if parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
        raise BadInput(f"Anyone on the way to {url} could read the token, so nothing was sent. Use https://.")
    return parts.geturl().rstrip("/")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
