"""Who is asking, and what their role lets them do."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from becalm.fleet.fleet import Fleet
from becalm.model.actor import ROLES, Actor, Role
from becalm.store.tokens import holder_of


@dataclass(frozen=True)
class Person:
    actor: Actor
    role: Role
    token: str | None = None

    def can(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


@dataclass(frozen=True)
class Keys:
    """Tells from a secret who is asking."""

    fleet: Fleet
    local: str | None = None
    """The secret in the link that `serve` prints. It stands for whoever started the server, and ends with it."""

    def is_local(self, secret: str) -> bool:
        return self.local is not None and secrets.compare_digest(secret.encode(errors="replace"), self.local.encode())

    def person(self, secret: str) -> Person | None:
        if self.is_local(secret):
            return Person(self.fleet._actor, "operator")
        token = self.fleet._token_with_secret(secret)
        if token is None:
            return None
        return Person(holder_of(token), token.role, token.id)


def keys_of(request: Request) -> Keys:
    keys: Keys = request.app.state.keys
    return keys


def person_of(request: Request) -> Person | None:
    person: Person | None = request.scope.get("becalm.person")
    return person


def cookie_name(request: Request) -> str:
    # Browsers share cookies between ports, and one machine may serve several fleets.
    return "becalm-" + "".join(filter(str.isdigit, request.headers.get("host", "").rpartition(":")[2]))


def secret_of(request: Request) -> str | None:
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    return value.strip() if scheme.lower() == "bearer" else request.cookies.get(cookie_name(request))


def acting_as(role: Role) -> Callable[[Request], Fleet]:
    """A route reaches the store only through this dependency, so none can forget its role or its actor."""

    def fleet_for(request: Request) -> Fleet:
        person = person_of(request)
        if person is None or not person.can(role):
            raise HTTPException(403, f"This needs the role {role}. Ask for a token that has it.")
        return keys_of(request).fleet._acting_as(person.actor)

    return fleet_for


AsViewer = Annotated[Fleet, Depends(acting_as("viewer"))]
AsReviewer = Annotated[Fleet, Depends(acting_as("reviewer"))]
AsOperator = Annotated[Fleet, Depends(acting_as("operator"))]
