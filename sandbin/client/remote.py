"""A server's address, and the caller's credentials for it."""

import functools
import ssl
from urllib.parse import quote, urlsplit

from sandbin._errors import SettingError


class Remote:
    def __init__(
        self,
        url: str,
        key: str | None = None,
        token: str | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        url = url.strip()
        try:
            self.parts = parts = urlsplit((url if "://" in url else f"http://{url}").rstrip("/"))
            self.secure = parts.scheme == "https"
            self.address = parts.hostname or "", parts.port or (443 if self.secure else 80)
            self.headers = {
                "Host": parts.netloc.encode("idna"),
                "Content-Type": b"application/json",
            }
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if "@" in url:  # it may hold a password, so the message does not repeat it
            raise SettingError("the server's address holds a login; give a key or a token instead")
        if not valid or parts.query or parts.fragment:
            raise SettingError(f"the server is {url!r}; it must be like http://127.0.0.1:8080")
        self.url = parts.geturl()
        self._ssl_context = ssl_context
        for name, prefix, secret in (
            ("X-Sandbin-Key", "", key),
            ("Authorization", "Bearer ", token),
        ):
            if secret and not secret.strip().isprintable():
                raise SettingError(f"the value for {name} holds a control character")
            if secret:
                self.headers[name] = (prefix + secret.strip()).encode()

    @functools.cached_property
    def tls(self) -> ssl.SSLContext | None:
        return (self._ssl_context or ssl.create_default_context()) if self.secure else None

    def target(self, *segments: str) -> str:
        escaped = (quote(segment, safe="", errors="replace") for segment in segments)
        return "/".join([quote(self.parts.path, safe="/%"), *escaped])

    def encode(self, method: str, target: str, body: bytes, headers: bytes = b"") -> bytes:
        start = f"{method} {target} HTTP/1.1\r\nContent-Length: {len(body)}\r\n".encode()
        return b"".join((start, self._header_lines, headers, b"\r\n", body))

    @functools.cached_property
    def _header_lines(self) -> bytes:
        return b"".join(b"%b: %b\r\n" % (k.encode(), value) for k, value in self.headers.items())
