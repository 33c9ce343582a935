"""Tokens, with which people and programs sign in to the console and the API."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256

from becalm.fleet.actions import Operator
from becalm.model.actor import ROLES, SYSTEM, Role
from becalm.model.errors import BadInput, NotFound
from becalm.model.names import brief, check_id, new_id, shell
from becalm.store import events
from becalm.store import tokens as rows
from becalm.store.connection import Tx
from becalm.store.tokens import Token

PREFIX = "becalm_"


@dataclass(frozen=True)
class NewToken:
    id: str
    actor: str
    role: Role
    groups: list[str]
    token: str = field(repr=False)
    """The secret. It is not stored, so it cannot be shown again."""


def create_token(op: Operator, actor: str, *, role: Role, groups: Sequence[str] = ()) -> NewToken:
    """Issue a token. Whatever is done with it is recorded as done by `actor`."""
    if check_id(actor, "actor") == SYSTEM.name:
        raise BadInput(f"The record uses the name {actor} for what no person did. Choose another.")
    if role not in ROLES:
        raise BadInput(f"{brief(role)} is not a role. Use one of: {', '.join(ROLES)}.")
    member_of = sorted({check_id(group, "group") for group in ([groups] if isinstance(groups, str) else groups)})
    new = NewToken(new_id("token"), actor, role, member_of, new_secret())
    with op.store.write() as tx:
        rows.add(tx, Token(new.id, actor, role, member_of, tx.now, op.actor.name), _digest(new.token))
        events.add(tx, op.actor, "token", token=new.id, holder=actor, role=role, groups=member_of)
    return new


def tokens(tx: Tx) -> list[Token]:
    """Every token that was issued, revoked ones included, without their secrets."""
    return rows.all_tokens(tx)


def revoke_token(op: Operator, id: str, *, reason: str | None = None) -> Token:
    """Refuse a token from its next request on, in browsers too. Revoking it again changes nothing."""
    if check_id(id, "token id").startswith(PREFIX):
        raise BadInput("That is a token's secret. Give its id, which this shows: becalm token ls")
    with op.store.write() as tx:
        if (token := rows.get(tx, id)) is None:
            raise NotFound(f"There is no token {shell(id)}. See what there is: becalm token ls")
        if token.revoked_at is not None:
            return token
        rows.revoke(tx, id)
        events.add(tx, op.actor, "revoke", reason=reason, token=id, holder=token.actor)
        return replace(token, revoked_at=tx.now)


def with_secret(tx: Tx, secret: str) -> Token | None:
    return rows.valid(tx, _digest(secret))


def new_secret() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def _digest(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()
