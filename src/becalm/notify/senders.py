"""One attempt at sending a page: as a signed Standard Webhook, or through Apprise.

A URL holds credentials, and the libraries' errors and logs repeat parts of it. So none of their text is passed on.
"""

import base64
import binascii
import json
import logging
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256
from importlib.util import find_spec
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

from becalm.model.errors import BadInput, BecalmError
from becalm.notify.wording import Message
from becalm.store.notifications.notifiers import Notifier

WEBHOOK = "webhook"
TIMEOUT_S, GIVE_UP_S = 10.0, 45.0
"""For a webhook's silence, and for any attempt as a whole. The second ends before a sender's lease does."""
MAX_URL = 4096
NOT_INSTALLED = "Sending notifications needs the notify extra: pip install 'becalm[notify]'"

# Every service has mentions of its own, so only an @ inside a word, as in an e-mail address, is left to be copied.
_MENTION = re.compile(r"(?<![a-z0-9])@|@(?=(?:everyone|here|channel|all|room)\b|[*_])", re.IGNORECASE | re.ASCII)
_apprise_log: ContextVar[list[str] | None] = ContextVar("becalm_apprise_log", default=None)


@dataclass(frozen=True)
class Failure:
    why: str
    wait_s: float = 0.0
    """How long the receiver asked to be left alone."""
    gone: bool = False
    reached: Sequence[str] = ()
    """The addresses that have the page all the same, as digests, because an address may be a credential."""


def installed() -> bool:
    return all(find_spec(name) for name in ("apprise", "requests", "standardwebhooks"))


def require() -> None:
    if not installed():
        raise BecalmError(NOT_INSTALLED)


def service_of(url: str, *, signed: bool) -> str:
    """The name of the service at this URL. An http(s) one is a webhook, unless a chat service hands out such URLs."""
    require()
    if isinstance(url, str) and len(url) <= MAX_URL and url.isprintable():
        web = is_web_address(url)
        if web and (signed or url.lower().startswith("http:")):
            return WEBHOOK
        with _capturing_apprise_log():
            service = _instantiate(url)
        if service is not None and signed:
            raise BadInput("Only a webhook, at an http or https URL, is signed. Leave out --secret.")
        if service is not None or web:
            return WEBHOOK if service is None else str(service.service_name)
    raise BadInput(
        "That is not a URL to notify. Use https://host/path for a signed webhook, or an Apprise URL such as "
        "pagerduty://KEY@API_KEY, slack://A/B/C or mailtos://user:password@host."
    )


def is_web_address(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and " " not in url
    return False


def shown(notifier: Notifier) -> str:
    """For most services even the host part of the URL is a credential."""
    if notifier.secret is None:
        return f"{notifier.url.partition(':')[0]}://…"
    parts = urlsplit(notifier.url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/…"


def new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def check_secret(secret: str) -> str:
    with suppress(binascii.Error, ValueError):
        key = secret.removeprefix("whsec_")
        if 24 <= len(base64.b64decode(key + "=" * (-len(key) % 4), validate=True)) <= 64:
            return secret
    raise BadInput("A webhook's secret is whsec_ and 24 to 64 bytes in base64. Leave out --secret to have one made.")


def send(notifier: Notifier, message: Message, reached: Sequence[str] = ()) -> Failure | None:
    """The libraries limit each read and not the whole, so a receiver that trickles could keep a sender for ever."""
    results: SimpleQueue[Failure | None] = SimpleQueue()
    so_far = list(reached)
    Thread(target=lambda: results.put(_attempt(notifier, message, so_far)), name="becalm-send", daemon=True).start()
    try:
        failure = results.get(timeout=GIVE_UP_S)
    except Empty:
        failure = Failure(f"The receiver did not finish answering within {GIVE_UP_S:g} s.")
    return failure and replace(failure, reached=tuple(so_far))


def _attempt(notifier: Notifier, message: Message, reached: list[str]) -> Failure | None:
    try:
        return _through_apprise(notifier, message, reached) if notifier.secret is None else _post(notifier, message)
    except Exception as error:
        return Failure(f"Sending raised {type(error).__name__}.")


def _post(notifier: Notifier, message: Message) -> Failure | None:
    import requests
    from standardwebhooks import Webhook

    data = {name: value for name, value in vars(message).items() if name not in ("id", "topic", "timestamp")}
    body = json.dumps({"type": f"becalm.{message.topic}", "timestamp": message.timestamp, "data": data})
    now = datetime.now(UTC)  # Not the store's clock: the receiver compares it with its own.
    headers = {
        "content-type": "application/json",
        "user-agent": "becalm",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(notifier.secret or "").sign(message.id, now, body),
    }
    try:
        with requests.post(
            notifier.url, body.encode(), headers=headers, timeout=TIMEOUT_S, allow_redirects=False, stream=True
        ) as reply:
            status, wait = reply.status_code, reply.headers.get("retry-after", "")
    except requests.Timeout:
        return Failure(f"The receiver did not answer within {TIMEOUT_S:g} s.")
    except requests.exceptions.SSLError:
        return Failure("TLS failed: check the receiver's certificate.")
    except requests.ConnectionError:
        return Failure("The receiver could not be reached.")
    if 200 <= status < 300:
        return None
    wait_s = float(wait) if re.fullmatch(r"[0-9]{1,9}", wait) else 0.0
    return Failure(f"The receiver answered HTTP {status}.", wait_s, gone=status == 410)


def _through_apprise(notifier: Notifier, message: Message, reached: list[str]) -> Failure | None:
    import apprise

    kind = {"test": "info", "review": "info", "budget_warning": "warning"}.get(message.topic, "failure")
    title, text = (_MENTION.sub("@\N{ZERO WIDTH SPACE}", part) for part in (message.title, message.text))
    with _capturing_apprise_log() as lines:
        if (service := _instantiate(notifier.url)) is None:
            return Failure("The installed Apprise does not know this URL.")
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # Otherwise a long page is rejected for ever.
            service.overflow_mode = apprise.OverflowMode.TRUNCATE
        if getattr(service, "dedup", "") is None:  # PagerDuty then takes a page that is sent twice for one.
            service.dedup = message.id
        _track_addresses(service, notifier.url, reached)
        if apprise.Apprise(service).notify(text, title, notify_type=kind, body_format="text"):
            return None
    said = " ".join(lines)
    if status := re.search(r"error=([1-5][0-9][0-9])\b", said):
        return Failure(f"{notifier.service} answered HTTP {status[1]}.")
    return Failure(f"{notifier.service} {'could not be reached' if 'onnection' in said else 'did not take the page'}.")


def _track_addresses(service: Any, url: str, reached: list[str]) -> None:
    """Have a service with several addresses skip those in `reached`, and add those that take the page.

    Apprise's own record of that lasts only for its own retries, and ours may be in another process.
    """

    def digest(address: object) -> str:
        return sha256(repr((url, address)).encode()).hexdigest()

    service.is_delivered = lambda key, per_message=False: digest(key) in reached
    service.mark_delivered = lambda key, per_message=False: reached.append(digest(key))


def _instantiate(url: str) -> Any:
    import apprise

    asset = apprise.AppriseAsset(app_id="becalm", app_desc="becalm", image_url_mask="", image_url_logo="")
    return apprise.Apprise.instantiate(url, asset=asset)


@contextmanager
def _capturing_apprise_log() -> Iterator[list[str]]:
    """An application's own use of Apprise logs as before."""
    import apprise

    for name in [name for name in list(logging.root.manager.loggerDict) if name.split(".")[0] == apprise.LOGGER_NAME]:
        logging.getLogger(name).addFilter(_capture)
    lines: list[str] = []
    token = _apprise_log.set(lines)
    try:
        yield lines
    finally:
        _apprise_log.reset(token)


def _capture(record: logging.LogRecord) -> bool:
    lines = _apprise_log.get()
    if lines is not None and record.levelno >= logging.WARNING:
        lines.append(record.getMessage())
    return lines is None
