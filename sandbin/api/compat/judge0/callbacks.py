"""Sends a finished submission to its `callback_url`, if the operator allows that host."""

import contextlib
import http.client
import logging
import queue
import threading
from collections.abc import Sequence
from urllib.parse import SplitResult, quote, urlsplit

from sandbin._errors import BadRequest
from sandbin._units import MIB
from sandbin.model.values import check_text

_log = logging.getLogger("sandbin")

TRIES = 3
TIMEOUT_S = 5
_SENDERS = 4
_MAX_UNSENT_BYTES = 64 * MIB
_ENTRY_BYTES = 4096
_PORTS = {"http": 80, "https": 443}


def read_callback_url(given: object, hosts: Sequence[str]) -> SplitResult | None:
    """Parses a callback URL, and checks that it points to one of `hosts`.

    A host listed without a port allows only the scheme's default port.
    """
    if not given:
        return None
    try:
        url = urlsplit(check_text("callback_url", given))
        usual = _PORTS[url.scheme]
        host = f"[{url.hostname}]" if ":" in (url.hostname or "") else url.hostname
        names = {f"{host}:{url.port or usual}", *([host] if url.port in (None, usual) else [])}
    except (ValueError, KeyError):
        raise BadRequest("is not an http or https address") from None
    if url.username is not None or not names & {name.lower() for name in hosts}:
        raise BadRequest("names a login, or a host that is not in this server's callback_hosts")
    return url


def _put(url: SplitResult, body: bytes) -> bool:
    """Sends one callback, and returns False if it should be retried.

    Redirects are not followed, since they could lead anywhere.
    """
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    target = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), safe="%/?&=:@+,;")
    with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
        peer = kind(url.hostname or "", url.port or _PORTS[url.scheme], timeout=TIMEOUT_S)
        with contextlib.closing(peer):
            peer.request("PUT", target, body, {"Content-Type": "application/json"})
            return peer.getresponse().status < 500
    return False


class Callbacks:
    def __init__(self) -> None:
        self._unsent: queue.SimpleQueue[tuple[SplitResult, bytes]] = queue.SimpleQueue()
        self._unsent_bytes = 0
        self._counting = threading.Lock()
        self._senders = 0

    def send(self, url: SplitResult, body: bytes) -> None:
        with self._counting:
            if self._unsent_bytes > _MAX_UNSENT_BYTES:
                _log.warning("a callback to %s was dropped, behind too many others", url.hostname)
                return
            self._unsent_bytes += len(body) + _ENTRY_BYTES
        self._unsent.put((url, body))
        if self._senders < _SENDERS:
            self._senders += 1
            threading.Thread(target=self._send_forever, name="callbacks", daemon=True).start()

    def _send_forever(self) -> None:
        while True:
            url, body = self._unsent.get()
            if not any(_put(url, body) for _ in range(TRIES)):
                _log.warning("a callback to %s failed %d times", url.hostname, TRIES)
            with self._counting:
                self._unsent_bytes -= len(body) + _ENTRY_BYTES
            del body
