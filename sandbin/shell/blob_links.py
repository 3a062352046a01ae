"""Presigned URLs for blobs whose store cannot issue its own."""

import hmac
import re
import secrets
import time
from collections.abc import Callable

from sandbin._errors import NotFound
from sandbin.shell.inspection import URL_SECONDS
from sandbin.workspace.versions.entries import TreeEntry

_TOKEN = re.compile(
    r"(([a-z0-9_-]+)\.([0-9a-f]{64})\.([0-9]{1,18})\.([0-9]{1,18}))\.([0-9a-f]{64})"
)


class BlobLinks:
    def __init__(self, shared_key: Callable[[], bytes] | None = None) -> None:
        own_key = secrets.token_bytes(32)
        self._key = shared_key or (lambda: own_key)

    def _signature(self, claim: str) -> str:
        return hmac.digest(self._key(), claim.encode(), "sha256").hex()

    def sign(self, tenant: str, sha256: str, size: int) -> str:
        claim = f"{tenant}.{sha256}.{size}.{int(time.time()) + URL_SECONDS}"
        return f"/blobs/{claim}.{self._signature(claim)}"

    def open(self, token: str) -> tuple[str, TreeEntry]:
        """Verify a token, and return its tenant and a tree entry for the blob."""
        found = _TOKEN.fullmatch(token)
        is_ours = found and hmac.compare_digest(found[6], self._signature(found[1]))
        if not found or not is_ours or int(found[5]) < time.time():
            raise NotFound(
                "this address is wrong, or has expired; read the file again for a new one"
            )
        return found[2], TreeEntry("file", 0o644, int(found[4]), bytes.fromhex(found[3]))
