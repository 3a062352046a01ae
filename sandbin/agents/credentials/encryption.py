"""Encrypts secrets at rest. Calls may block.

An encrypted secret is a version byte, a nonce and the AES-256-GCM ciphertext. The secret's owner is
authenticated too, so a row's secret cannot be moved to another tenant or service.
"""

import hmac
import os
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

from sandbin._errors import SettingError, needs_extra
from sandbin._settings import Settings, parse_words
from sandbin.store.backends import is_on_postgres
from sandbin.workspace.egress.trust import publish

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_FILE = "connections-v1.key"
_VERSION = b"\x01"
_NONCE_BYTES = 12
_LEAST_CHARACTERS = 32
_MAKE_ONE = "make one with `openssl rand -hex 32`"


def require_extra() -> "type[AESGCM]":
    with needs_extra("agents", "an agent session or a connection"):
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    return AESGCM


def _keys(settings: Settings, folder: Path) -> list[str]:
    given, file = [*parse_words(settings.connection_key or "")], folder / KEY_FILE
    if any(len(key) < _LEAST_CHARACTERS for key in given):
        raise SettingError(f"SANDBIN_CONNECTION_KEY is too short; {_MAKE_ONE}")
    if not given and is_on_postgres(settings):
        raise SettingError(
            f"with PostgreSQL, give every process the same SANDBIN_CONNECTION_KEY; {_MAKE_ONE}"
        )
    if not given and not file.exists():
        publish(file, f"{secrets.token_hex(32)}\n".encode())
    own = file.read_text(errors="replace").split() if file.exists() else []
    if not given and [len(key) for key in own] != [64]:
        raise SettingError(
            f"{file} is damaged; restore it, or delete it and rotate each connection"
        )
    return given + own


class SecretCipher:
    """Encrypts with the first key, and decrypts with whichever key works."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        cipher = require_extra()
        self._ciphers = [
            cipher(hmac.digest(os.fsencode(key), b"sandbin connections", "sha256"))
            for key in _keys(settings, folder)
        ]

    def seal(self, secret: str, owner: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return _VERSION + nonce + self._ciphers[0].encrypt(nonce, secret.encode(), owner.encode())

    def open(self, sealed: bytes, owner: str) -> str | None:
        from cryptography.exceptions import InvalidTag

        nonce, body = sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :]
        for cipher in self._ciphers if sealed.startswith(_VERSION) and body else ():
            try:
                return cipher.decrypt(nonce, body, owner.encode()).decode()
            except InvalidTag:
                continue
        return None
