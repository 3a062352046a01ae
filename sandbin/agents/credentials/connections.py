"""Stores connections, which are the credentials that tenants supply for outside services.

Only the secret of the latest version is kept. Every method blocks.
"""

import functools
import json
from collections.abc import Callable
from typing import NamedTuple

from sandbin._errors import Conflict, NotFound
from sandbin._settings import Settings
from sandbin._units import quote
from sandbin.agents.credentials.encryption import SecretCipher
from sandbin.model.wire import Json
from sandbin.store.database import Sql
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.versions.holders import now_ms

_MOST = 200  # connections per tenant
_VERSIONS_SHOWN = 20


class Secret(NamedTuple):
    name: str
    service: str
    version: int
    text: str

    def __repr__(self) -> str:
        return f"the secret of {self.name}"


def _owner(tenant: str, facts: Json) -> str:
    return json.dumps([tenant, facts["name"], facts["service"], facts["version"]])


def _read(sql: Sql, tenant: str, name: str) -> tuple[Json, bytes | None]:
    rows = sql.rows(
        "SELECT facts, sealed FROM connections WHERE tenant = ? AND name = ?", tenant, name
    )
    if not rows:
        raise NotFound(f"there is no connection {quote(name)}")
    return json.loads(rows[0][0]), rows[0][1]


class Connections:
    def __init__(self, stores: Stores, settings: Settings) -> None:
        self._database = stores.database
        self._cipher = functools.cache(lambda: SecretCipher(settings, stores.folder))

    def check_ready(self) -> None:
        self._cipher()

    def all(self, tenant: str) -> list[Json]:
        rows = self._database.rows("SELECT facts FROM connections WHERE tenant = ?", tenant)
        return sorted((json.loads(facts) for (facts,) in rows), key=lambda facts: facts["name"])

    def find(self, tenant: str, name: str) -> Json:
        return _read(self._database, tenant, name)[0]

    def secret(self, tenant: str, name: str) -> Secret:
        facts, sealed = _read(self._database, tenant, name)
        if sealed is None:
            raise Conflict(f"the connection {name} is revoked; rotate it to use it again", "failed")
        if (text := self._cipher().open(sealed, _owner(tenant, facts))) is None:
            raise Conflict(
                f"the connection {name} was stored under another SANDBIN_CONNECTION_KEY; "
                "add that key, or rotate the connection",
                "failed",
            )
        return Secret(name, facts["service"], facts["version"], text)

    def _versioned(self, tenant: str, facts: Json, secret: str, check: Json) -> tuple[Json, bytes]:
        version = {"version": facts["version"] + 1, "createdAt": now_ms()}
        versions = [*facts["versions"], version][-_VERSIONS_SHOWN:]
        facts = facts | check | {"version": version["version"], "versions": versions}
        return facts, self._cipher().seal(secret, _owner(tenant, facts))

    def add(self, tenant: str, name: str, service: str, secret: str, check: Json) -> Json:
        blank = {"name": name, "service": service, "version": 0, "versions": []}
        facts, sealed = self._versioned(tenant, blank, secret, check)
        with self._database.transaction() as sql:
            sql.lock(f"connections {tenant}")
            names = [
                n for (n,) in sql.rows("SELECT name FROM connections WHERE tenant = ?", tenant)
            ]
            if name in names:
                raise Conflict(f"there is a connection {name} already; rotate it", "exists")
            if len(names) >= _MOST:
                raise Conflict(f"a tenant may have {_MOST} connections; rotate an old one", "quota")
            sql.rows(
                "INSERT INTO connections VALUES (?, ?, ?, ?)",
                tenant,
                name,
                json.dumps(facts),
                sealed,
            )
        return facts

    def _change(
        self, tenant: str, name: str, how: Callable[[Json, bytes | None], tuple[Json, bytes | None]]
    ) -> Json:
        with self._database.transaction() as sql:
            sql.lock(f"connections {tenant}")
            facts, sealed = how(*_read(sql, tenant, name))
            sql.rows(
                "UPDATE connections SET facts = ?, sealed = ? WHERE tenant = ? AND name = ?",
                json.dumps(facts),
                sealed,
                tenant,
                name,
            )
        self._database.scrub()
        return facts

    def rotate(self, tenant: str, name: str, secret: str, check: Json) -> Json:
        return self._change(tenant, name, lambda f, _: self._versioned(tenant, f, secret, check))

    def record_check(self, tenant: str, checked: Secret, check: Json) -> Json:
        """Record the result of checking a secret, unless it has since been rotated or revoked.

        The secret is also encrypted again, which moves it to the newest key.
        """

        def how(facts: Json, sealed: bytes | None) -> tuple[Json, bytes | None]:
            if sealed is None or facts["version"] != checked.version:
                return facts, sealed
            return facts | check, self._cipher().seal(checked.text, _owner(tenant, facts))

        return self._change(tenant, checked.name, how)

    def revoke(self, tenant: str, name: str) -> Json:
        revoked = {"status": "revoked", "message": None}
        return self._change(tenant, name, lambda facts, _: (facts | revoked, None))
