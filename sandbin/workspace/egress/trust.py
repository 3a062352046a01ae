"""The certificate authorities that the proxy and its guests trust. Every method blocks."""

import contextlib
import functools
import importlib.util
import os
import re
import ssl
import tempfile
import time
from pathlib import Path

from sandbin._errors import HostError, SettingError, StoreError, needs_extra
from sandbin.engine.host.etc import link
from sandbin.engine.languages.catalog import SUPPORT_FOLDER
from sandbin.model.files import GuestFile

_USUAL_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# These files are not under /etc, where an operator's bind mount could hide them.
_BUNDLE = f"{SUPPORT_FOLDER}/authorities.crt"
# Only the added authorities: Node has the public ones built in, and is slow to load more.
_ADDED = f"{SUPPORT_FOLDER}/added.crt"
_HOSTS_BUNDLES = (
    _USUAL_BUNDLE,  # Debian, Ubuntu, Arch and Alpine
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora and RHEL
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",  # SUSE
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")

VARIABLES = {"NODE_EXTRA_CA_CERTS": _ADDED} | dict.fromkeys(
    (
        "SSL_CERT_FILE",
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "REQUESTS_CA_BUNDLE",
        "PIP_CERT",
        "CARGO_HTTP_CAINFO",
    ),
    _BUNDLE,
)


def _certificates(pem: bytes) -> bytes:
    """Return only the certificates in a PEM file, never a private key."""
    return b"".join(found + b"\n" for found in _CERTIFICATE.findall(pem))


def publish(path: Path, content: bytes) -> None:
    """Create the file atomically, unless it already exists."""
    with tempfile.NamedTemporaryFile(dir=path.parent) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):  # a racing process won
            os.link(draft.name, path)


def require_authority() -> None:
    with needs_extra("credentials", "a policy with a credential"):
        if not importlib.util.find_spec("cryptography"):
            raise ImportError("cryptography is not installed")


def read_authorities(operators: Path | None) -> bytes:
    try:
        found = _certificates(operators.read_bytes()) if operators else b""
    except OSError as error:
        raise SettingError(f"egress_ca is {operators}: {error.strerror}") from None
    if operators and not found:
        raise SettingError(f"egress_ca is {operators}, which holds no certificate in PEM")
    return found


@functools.lru_cache(maxsize=4)
def upstream_context(authorities: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    if authorities:
        context.load_verify_locations(cadata=authorities.decode())
    return context


class TrustStore:
    def __init__(self, folder: Path, operators: Path | None) -> None:
        folder.mkdir(0o700, exist_ok=True)
        self._operators = read_authorities(operators)
        own = folder / "authority.pem"
        if not own.exists() and importlib.util.find_spec("cryptography"):
            from sandbin.workspace.egress.authority import make_authority

            publish(own, make_authority())
        self._authority = own.read_bytes() if own.exists() else b""
        if own.exists() and not _certificates(self._authority):
            raise StoreError(f"{own} is damaged; delete it, and sandbin makes another")
        added = self._operators + _certificates(self._authority)
        public = next((Path(p).read_bytes() for p in _HOSTS_BUNDLES if os.path.isfile(p)), b"")
        public = _certificates(public)
        self._has_authorities = bool(public or self._operators)
        self.files = [
            GuestFile(_BUNDLE, added + public, 0o444),
            GuestFile(_ADDED, added, 0o444),
            link(_USUAL_BUNDLE, _BUNDLE),
        ]
        self._impersonate = functools.lru_cache(maxsize=256)(self._impersonate_today)

    def require_bundle(self) -> None:
        """Raises HostError if guests would trust no server."""
        if not self._has_authorities:
            raise HostError(
                f"this host has no certificate authorities in {', '.join(_HOSTS_BUNDLES)}",
                "sudo apt-get install ca-certificates  # or name a PEM file in egress_ca",
            )

    def contexts(self, host: str) -> tuple[ssl.SSLContext, ssl.SSLContext]:
        """Return two TLS contexts: one for the guest's connection, and one for the upstream's."""
        return self._impersonate(host, int(time.time() // 86_400)), upstream_context(
            self._operators
        )

    def _impersonate_today(self, host: str, day: int) -> ssl.SSLContext:
        from sandbin.workspace.egress.authority import impersonate

        return impersonate(self._authority, host)
