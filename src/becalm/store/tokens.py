"""Token rows. A secret is never stored, only its digest."""

import json
from dataclasses import dataclass

from becalm.model.actor import Role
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


def valid(tx: Tx, digest: str) -> Token | None:
    good = "digest = ? AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > ?)"
    return next(iter(_select(tx, f"WHERE {good}", digest, tx.now)), None)


def _select(tx: Tx, clause: str, *params: object) -> list[Token]:
    sql = f"""SELECT id, actor, role, member_of, created_at, created_by, revoked_at, expires_at, agent, labels
              FROM tokens {clause}"""
    return [
        Token(id, actor, role, json.loads(groups), *rest) for id, actor, role, groups, *rest in tx.run(sql, *params)
    ]
