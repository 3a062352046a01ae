"""A TLS layer between a socket and a connection.

asyncio's own layer reports a connection only after its handshake, and hides how much is waiting in
the socket's buffer, so the limits on connections and memory could not be enforced with it.
"""

import asyncio
import contextlib
import ssl
from pathlib import Path
from typing import NoReturn

from sandbin.http.layer import ProtocolLayer

_RECORD_BYTES = 16384
_HANDSHAKE = b"\x16"
_USE_HTTPS = (
    b"HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n"
    b'{"message":"this port speaks TLS; use https://"}'
)


def _no_password() -> NoReturn:
    raise OSError("the key is encrypted")


class Certificate:
    def __init__(self, chain: Path, key: Path) -> None:
        self._files = chain, key
        self.reload()

    def reload(self) -> None:
        """Reads the files again, which blocks. On OSError, the last good certificate stays."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.options |= ssl.OP_NO_RENEGOTIATION
        context.set_alpn_protocols(["http/1.1"])
        context.load_cert_chain(*self._files, password=_no_password)
        self.context = context


class TlsLayer(ProtocolLayer, asyncio.Protocol):
    def __init__(self, context: ssl.SSLContext, above: asyncio.Protocol) -> None:
        super().__init__(above)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._greeted = self._secure = self._said_goodbye = False

    def data_received(self, data: bytes) -> None:
        if self._said_goodbye:
            return
        if not self._greeted and not data.startswith(_HANDSHAKE):
            self._below.write(_USE_HTTPS)
            self._below.close()
            return
        self._greeted = True
        self._incoming.write(data)
        records, ended = [], False
        try:
            if not self._secure:
                self._tls.do_handshake()
                self._secure = True
            while record := self._tls.read(_RECORD_BYTES):
                records.append(record)
            ended = True
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError:
            self._flush()  # the alert that says why
            self._below.close()
            return
        self._flush()
        if records:
            self._above.data_received(b"".join(records))
        if ended:
            self._below.pause_reading()
            if not self.eof_received():
                self.close()

    def _flush(self) -> None:
        if (data := self._outgoing.read()) and not self._below.is_closing():
            self._below.write(data)

    def _send_close_notify(self) -> None:
        if self._secure and not self._said_goodbye:
            with contextlib.suppress(ssl.SSLError):  # raised until the peer's close_notify comes
                self._tls.unwrap()
            self._flush()
        self._said_goodbye = True

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Encrypts and sends data. Anything written before the handshake is dropped."""
        if not self._secure or self._said_goodbye or self._below.is_closing():
            return
        # In pieces, since OpenSSL's buffer never shrinks.
        whole, sealed = memoryview(data), []
        for start in range(0, len(whole), _RECORD_BYTES):
            self._tls.write(whole[start : start + _RECORD_BYTES])
            sealed.append(self._outgoing.read())
        self._below.write(b"".join(sealed))

    def write_eof(self) -> None:
        self._send_close_notify()
        self._below.write_eof()

    def close(self) -> None:
        self._send_close_notify()
        self._below.close()
