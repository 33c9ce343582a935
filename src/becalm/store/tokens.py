"""Token rows. A secret is never stored, only its digest."""

import json
from dataclasses import dataclass

from becalm.model.actor import Role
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
    return next(iter(_select(tx, "WHERE digest = ? AND revoked_at IS NULL", digest)), None)


def _select(tx: Tx, clause: str, *params: object) -> list[Token]:
    sql = f"SELECT id, actor, role, member_of, created_at, created_by, revoked_at FROM tokens {clause}"
    return [
        Token(id, actor, role, json.loads(groups), *rest) for id, actor, role, groups, *rest in tx.run(sql, *params)
    ]
