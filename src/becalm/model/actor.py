"""Who did something."""

import getpass
import os
import socket
from dataclasses import dataclass
from typing import Literal, get_args

from becalm.model.names import check_id
from becalm.model.scope import Scope

Role = Literal["viewer", "reviewer", "operator"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that the ones before it may."""


@dataclass(frozen=True)
class Actor:
    """A person or a program that acts on the fleet, and how its name is known."""

    name: str
    via: Literal["declared", "token", "system"] = "declared"
    groups: tuple[str, ...] | None = None
    """A token's groups. None for someone with direct access to the store, whom no group can bind."""
    scope: Scope | None = None
    """The runs that a token is confined to."""
    vouched: tuple[str, str] | None = None
    """The issuer and the subject of a single sign-on."""

    def may_decide_for(self, group: str | None) -> bool:
        return group is None or self.groups is None or group in self.groups


SYSTEM = Actor("becalm", "system")


def declared_actor(name: str | None = None) -> Actor:
    """The given name, else BECALM_ACTOR, else user@host."""
    name = name or os.environ.get("BECALM_ACTOR", "").strip()
    if not name:
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # Containers often run under a uid that has no name.
            user = f"uid{os.getuid()}"
        name = f"{user}@{socket.gethostname()}"
    return Actor(check_id(name, "actor"))
