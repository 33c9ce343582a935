"""Token rows. A secret is never stored, only its digest."""

import json
from dataclasses import dataclass

from becalm.model.actor import Actor, Role
from becalm.model.scope import Scope
from becalm.store.connection import Tx


@dataclass(frozen=True)
class Token:
    id: str
    actor: str
    role: Role
    groups: list[str]
    created_at: float
    created_by: str
    revoked_at: float | None = None
    expires_at: float | None = None
    agent: str | None = None
    """Like `labels`, what it is confined to."""
    labels: str | None = None
    issuer: str | None = None
    """With `subject`, who its holder is, if it came from a single sign-on."""
    subject: str | None = None


def holder_of(token: Token) -> Actor:
    vouched = (token.issuer, token.subject) if token.issuer and token.subject else None
    return Actor(token.actor, "token", tuple(token.groups), scope_of(token), vouched)


def scope_of(token: Token) -> Scope | None:
    return Scope(agent=token.agent, selector=token.labels) if token.agent or token.labels else None


def add(tx: Tx, token: Token, digest: str) -> None:
    row = vars(token) | {"digest": digest}
    tx.insert("tokens", member_of=json.dumps(row.pop("groups")), **row)


def revoke(tx: Tx, id: str) -> None:
    tx.run("UPDATE tokens SET revoked_at = ? WHERE id = ?", tx.now, id)


def all_tokens(tx: Tx) -> list[Token]:
    return _select(tx, "ORDER BY created_at, id")


def get(tx: Tx, id: str) -> Token | None:
    return next(iter(_select(tx, "WHERE id = ?", id)), None)


def name_of(tx: Tx, issuer: str, subject: str) -> str | None:
    """The name under which this person has signed in before."""
    name: str | None = tx.value("SELECT actor FROM tokens WHERE issuer = ? AND subject = ? LIMIT 1", issuer, subject)
    return name


def has_signed_in(tx: Tx, name: str) -> bool:
    return bool(tx.run("SELECT 1 FROM tokens WHERE actor = ? AND subject IS NOT NULL LIMIT 1", name))


def valid(tx: Tx, digest: str) -> Token | None:
    good = "digest = ? AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > ?)"
    return next(iter(_select(tx, f"WHERE {good}", digest, tx.now)), None)


def _select(tx: Tx, clause: str, *params: object) -> list[Token]:
    sql = f"""SELECT id, actor, role, member_of, created_at, created_by, revoked_at, expires_at, agent, labels,
                     issuer, subject
              FROM tokens {clause}"""
    return [
        Token(id, actor, role, json.loads(groups), *rest) for id, actor, role, groups, *rest in tx.run(sql, *params)
    ]
