"""Tenants, the hashes of their tokens, and the credentials that the operator granted them."""

import hashlib
import json
import secrets
from typing import NamedTuple

from sandbin._errors import NotFound
from sandbin._units import quote
from sandbin.model.images import OPERATOR_NAME
from sandbin.model.wire import Json
from sandbin.service.access import TENANT_TOKEN_PREFIX
from sandbin.store.database import Database


class Tenant(NamedTuple):
    name: str
    grants: Json | None  # by credential; None for the operator, who has every one and no ceilings


OPERATOR = Tenant(OPERATOR_NAME, None)


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogateescape")).hexdigest()


class Tenants:
    def __init__(self, database: Database) -> None:
        self._database = database

    def issue(self, name: str, grants: Json | None) -> str:
        """Issue and return an additional token. `grants`, if given, replaces the tenant's."""
        token = TENANT_TOKEN_PREFIX + secrets.token_hex(24)
        keep = "NOTHING" if grants is None else "UPDATE SET grants = excluded.grants"
        with self._database.transaction() as sql:
            add = f"INSERT INTO tenants VALUES (?, ?) ON CONFLICT (name) DO {keep}"
            sql.rows(add, name, json.dumps(grants or {}))
            sql.rows("INSERT INTO tokens VALUES (?, ?)", _digest(token), name)
        return token

    def revoke(self, name: str) -> None:
        with self._database.transaction() as sql:
            if not sql.rows("DELETE FROM tenants WHERE name = ? RETURNING 1", name):
                raise NotFound(f"there is no tenant {quote(name)}")
            sql.rows("DELETE FROM tokens WHERE tenant = ?", name)

    def all(self) -> list[Tenant]:
        rows = self._database.rows("SELECT name, grants FROM tenants")
        return [Tenant(name, json.loads(grants)) for name, grants in sorted(rows)]

    def has(self, name: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM tenants WHERE name = ?", name))

    def named(self, name: str) -> Tenant:
        """Return the tenant with this name. If it was never issued a token, it has no grants."""
        rows = self._database.rows("SELECT grants FROM tenants WHERE name = ?", name)
        return Tenant(name, json.loads(rows[0][0]) if rows else {})

    def holding(self, token: str) -> Tenant | None:
        rows = self._database.rows(
            "SELECT name, grants FROM tokens JOIN tenants ON name = tenant WHERE sha256 = ?",
            _digest(token),
        )
        return Tenant(rows[0][0], json.loads(rows[0][1])) if rows else None
