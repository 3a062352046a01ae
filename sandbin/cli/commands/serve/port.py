"""What a server does about its port: the certificate, the limits, and saying where it listens."""

import asyncio
import contextlib
import logging
import os
import resource
from collections.abc import Iterable, Iterator

from sandbin._errors import SettingError
from sandbin._settings import Settings
from sandbin.api.middleware.browsers import binds_loopback
from sandbin.http.server import ServerLimits
from sandbin.http.tls import Certificate

_log = logging.getLogger("sandbin")


def _tls_problem(settings: Settings, error: OSError) -> str:
    for name, path in (("tls_cert", settings.tls_cert), ("tls_key", settings.tls_key)):
        if path and not (path.is_file() and os.access(path, os.R_OK)):
            return f"{name} is {path}, which is not a file that this user can read"
    return f"tls_cert and tls_key must be a certificate and its unencrypted key, in PEM: {error}"


def load_certificate(settings: Settings) -> Certificate | None:
    if not settings.tls_cert:
        return None
    try:
        return Certificate(settings.tls_cert, settings.tls_key or settings.tls_cert)
    except OSError as error:
        raise SettingError(_tls_problem(settings, error)) from None


def reload_certificate(settings: Settings, certificate: Certificate, *, logs: bool = True) -> None:
    """Reads the certificate's files again, in the background."""

    def reload() -> None:
        try:
            certificate.reload()
        except OSError as error:
            if logs:
                _log.warning("the old certificate stays: %s", _tls_problem(settings, error))
        else:
            if logs:
                _log.info("the certificate was read again")

    asyncio.get_running_loop().run_in_executor(None, reload)


def server_limits(settings: Settings) -> ServerLimits:
    return ServerLimits(
        settings.max_body_bytes,
        settings.request_timeout_ms / 1000,
        # Connections must leave descriptors for sandboxes.
        min(settings.max_connections, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2),
        settings.max_connections_per_address,
        settings.max_buffered_bytes,
    )


@contextlib.contextmanager
def explaining_port(settings: Settings) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        place = f"host {settings.host}, port {settings.port}"
        raise SettingError(f"cannot listen on {place}: {error}") from None


def announce(settings: Settings, port: int, languages: Iterable[str]) -> None:
    is_open = not (settings.token or (settings.require_key and not settings.issue_keys))
    if settings.private and is_open and not binds_loopback(settings.host):
        _log.warning(
            "this private server listens beyond loopback with no token, so anyone who can "
            "reach %s can use all of this host; set SANDBIN_TOKEN",
            settings.host,
        )
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"{'https' if settings.tls_cert else 'http'}://{host}:{port}"
    _log.info("serving %s on %s", ", ".join(languages) or "what workers bring", url)
