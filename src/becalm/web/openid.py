"""Asking an OpenID Connect provider who someone is, and what their groups let them do."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from becalm.model.actor import ROLES, Role
from becalm.model.errors import BadInput, BecalmError
from becalm.model.names import brief, check_id

PREFIX = "BECALM_OIDC_"
EVERYONE = "*"
TIMEOUT_S = 10.0
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class SignInFailed(BecalmError):
    """The provider did not vouch for anyone who may use the console."""


@dataclass(frozen=True)
class Vouched:
    """A person, as the provider knows them."""

    issuer: str
    subject: str
    name: str
    role: Role
    groups: list[str]
    """Those whose reviews they may decide."""


class Provider:
    """The one that the variables name. Authlib does the protocol: discovery, PKCE, and checking the ID token."""

    @classmethod
    def configured(cls) -> "Provider | None":
        """Raises BadInput if it is set up only in part."""
        given = {
            name.removeprefix(PREFIX): text.strip() for name, text in os.environ.items() if name.startswith(PREFIX)
        }
        return cls(settings) if (settings := {name: text for name, text in given.items() if text}) else None

    def __init__(self, settings: dict[str, str]) -> None:
        if missing := [name for name in ("ISSUER", "CLIENT_ID", "ROLES") if name not in settings]:
            raise BadInput(f"Single sign-on needs {PREFIX}{missing[0]} too. Set it, or unset all of {PREFIX}*.")
        self._issuer, client_id = settings.pop("ISSUER"), settings.pop("CLIENT_ID")
        if not _is_a_safe_address(self._issuer):
            raise BadInput(f"{PREFIX}ISSUER is the provider's address, with https://, and not {brief(self._issuer)}.")
        self._roles = _pairs("ROLES", settings.pop("ROLES"), "sre=operator")
        if unknown := [role for _, role in self._roles if role not in ROLES]:
            raise BadInput(f"{PREFIX}ROLES names the role {brief(unknown[0])}. The roles are: {', '.join(ROLES)}.")
        groups = _pairs("GROUPS", settings.pop("GROUPS", ""), "finance-eu=finance")
        self._groups = [(theirs, check_id(ours, "group")) for theirs, ours in groups]
        self._groups_claim, self._name_claim = settings.pop("GROUPS_CLAIM", "groups"), settings.pop("NAME_CLAIM", None)
        secret, scope = settings.pop("CLIENT_SECRET", None), settings.pop("SCOPES", "email profile")
        if settings:
            raise BadInput(f"There is no setting {PREFIX}{min(settings)}. Check its spelling.")
        self._client = _client(self._issuer, client_id, secret, scope)

    async def begin(self, return_to: str) -> tuple[str, dict[str, str]]:
        """Return where to send the browser, and what it must bring back for `finish`."""
        with _asking():
            made = await self._client.create_authorization_url(return_to)
        return made["url"], {name: made[name] for name in ("state", "nonce", "code_verifier")}

    async def finish(self, return_to: str, code: str, begun: Mapping[str, str]) -> Vouched:
        """Raises SignInFailed."""
        ours = {"iss": {"essential": True, "values": [self._issuer, self._issuer.rstrip("/"), f"{self._issuer}/"]}}
        with _asking():
            token = await self._client.fetch_access_token(return_to, code=code, code_verifier=begun["code_verifier"])
            claims = await self._client.parse_id_token(token, begun["nonce"], ours)
            if claims is None:
                raise SignInFailed("The provider gave no ID token.")
            if self._groups_claim not in claims and "userinfo_endpoint" in self._client.server_metadata:
                claims = {**await self._client.userinfo(token={**token, "userinfo": claims}), **claims}
        return self._vouched(claims)

    def _vouched(self, claims: Mapping[str, Any]) -> Vouched:
        listed = claims.get(self._groups_claim)
        theirs = [each for each in (listed if isinstance(listed, list) else [listed]) if isinstance(each, str)]
        # An address that nobody has checked could be anybody's.
        shown = (
            claims.get(self._name_claim or "email")
            if self._name_claim or claims.get("email_verified") is True
            else None
        )
        name = shown if isinstance(shown, str) and shown else str(claims["sub"])
        granted = {role for group, role in self._roles if group in (*theirs, EVERYONE)}
        if not granted:
            raise SignInFailed(
                f"You are {brief(name)}, and in no group that may use this console. Ask whoever runs it."
            )
        role = next(each for each in reversed(ROLES) if each in granted)
        groups = sorted({ours for group, ours in self._groups if group in (*theirs, EVERYONE)})
        return Vouched(claims["iss"], str(claims["sub"]), name, role, groups)


def _is_a_safe_address(url: str) -> bool:
    try:
        address = urlsplit(url)
    except ValueError:
        return False
    if address.scheme == "http":
        return address.hostname in _LOOPBACK
    return address.scheme == "https" and bool(address.hostname)


def _pairs(name: str, text: str, example: str) -> list[tuple[str, str]]:
    """A provider's group may have `=` in its name, and becalm's own names do not."""
    pairs = [
        (theirs.strip(), ours.strip())
        for each in text.split(",")
        if each.strip()
        for theirs, _, ours in [each.rpartition("=")]
    ]
    if not all(theirs and ours for theirs, ours in pairs):
        raise BadInput(f"{PREFIX}{name} is a list with commas, each part of which is like {example}.")
    return pairs


def _client(issuer: str, client_id: str, secret: str | None, scope: str) -> Any:
    try:
        from authlib.integrations.starlette_client import OAuth
    except ImportError:
        raise BadInput("Single sign-on needs an extra. Install it: pip install 'becalm[oidc]'") from None
    return OAuth().register(
        "provider",
        client_id=client_id,
        client_secret=secret,
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"scope": f"openid {scope}", "code_challenge_method": "S256", "timeout": TIMEOUT_S},
    )


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except SignInFailed:
        raise
    except Exception as error:  # Whatever a provider sends, or fails to.
        raise SignInFailed(
            f"The provider could not be asked, or its answer does not hold: {brief(str(error))}"
        ) from error
