"""Tokens, with which people and programs sign in to the console and the API."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

from becalm.fleet.actions import Operator
from becalm.model.actor import ROLES, SYSTEM, Role
from becalm.model.duration import Duration, seconds
from becalm.model.errors import BadInput, NotFound
from becalm.model.names import brief, check_id, new_id, shell
from becalm.model.scope import passing_scope
from becalm.store import events
from becalm.store import tokens as rows
from becalm.store.connection import Tx
from becalm.store.tokens import Token

PREFIX = "becalm_"
SIGNED_IN_S = 12 * 3600.0


@dataclass(frozen=True)
class NewToken:
    id: str
    actor: str
    role: Role
    groups: list[str]
    token: str = field(repr=False)
    """The secret. It is not stored, so it cannot be shown again."""
    expires_at: float | None = None
    agent: str | None = None
    labels: str | None = None


def create_token(
    op: Operator,
    actor: str,
    *,
    role: Role,
    groups: Sequence[str] = (),
    expires: Duration | None = None,
    agent: str | None = None,
    labels: str | Mapping[str, str] | None = None,
) -> NewToken:
    """Issue a token. Whatever is done with it is recorded as done by `actor`.

    It is refused once `expires` has passed. With `agent` or `labels`, it sees and changes only the runs in that scope.
    """
    if check_id(actor, "actor") == SYSTEM.name:
        raise BadInput(f"The record uses the name {actor} for what no person did. Choose another.")
    if role not in ROLES:
        raise BadInput(f"{brief(role)} is not a role. Use one of: {', '.join(ROLES)}.")
    member_of = sorted({check_id(group, "group") for group in ([groups] if isinstance(groups, str) else groups)})
    scope = passing_scope((), {"agent": agent, "labels": labels}, required=False)
    if any(term.negated for term in scope.terms):  # A run gains labels from its agent, and a child from its parent.
        raise BadInput("A token's selector names labels that runs have, as in team=shop. Leave out !, != and notin.")
    if (lasts_s := None if expires is None else seconds(expires, "--expires")) == 0:
        raise BadInput("--expires takes how long the token lasts, such as 30d. Leave it out for no expiry.")
    with op.store.write() as tx:
        bounds: dict[str, Any] = {"expires_at": lasts_s and tx.now + lasts_s, "agent": agent, "labels": scope.selector}
        new = NewToken(new_id("token"), actor, role, member_of, new_secret(), **bounds)
        rows.add(tx, Token(new.id, actor, role, member_of, tx.now, op.actor.name, **bounds), _digest(new.token))
        told: dict[str, Any] = {"groups": member_of, "expires_at": new.expires_at, "scope": scope.to_json()}
        events.add(tx, op.actor, "token", token=new.id, holder=actor, role=role, **told)
    return new


def sign_in(op: Operator, *, issuer: str, subject: str, name: str, role: Role, groups: list[str]) -> NewToken:
    """Issue a token to someone for whom a provider has vouched.

    A quorum goes by names, so a person keeps their first one, and no two people get the same.
    """
    check_id(subject, "subject")
    with op.store.write() as tx:
        is_taken = name == SYSTEM.name or rows.has_signed_in(tx, check_id(name, "name"))
        actor = rows.name_of(tx, issuer, subject) or (f"{name} ({subject})" if is_taken else name)
        new = NewToken(new_id("token"), actor, role, groups, new_secret(), tx.now + SIGNED_IN_S)
        token = Token(new.id, actor, role, groups, tx.now, actor, None, new.expires_at, issuer=issuer, subject=subject)
        rows.add(tx, token, _digest(new.token))
        told: dict[str, Any] = {"groups": groups, "expires_at": new.expires_at}
        events.add(tx, rows.holder_of(token), "token", token=new.id, holder=actor, role=role, **told)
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
