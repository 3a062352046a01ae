"""Gets manifests and blobs from a registry, as the OCI distribution spec says. It blocks."""

import base64
import contextlib
import functools
import hashlib
import http.client
import io
import ipaddress
import json
import re
import socket
import ssl
import threading
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from typing import IO, TypeVar
from urllib.parse import SplitResult, unquote, urlencode, urljoin, urlsplit

from sandbin._errors import BadRequest, Conflict, NotFound, Refused
from sandbin._units import quote
from sandbin._version import VERSION
from sandbin.images.documents import ACCEPTED, MAX_DOCUMENT_BYTES, Descriptor
from sandbin.images.job import Job
from sandbin.model.images import DOCKER_HUB, Reference
from sandbin.workspace.egress.trust import read_authorities, upstream_context
from sandbin.workspace.threads import with_clear_errors

T = TypeVar("T")
FindAddresses = Callable[[str, int], list[tuple[str, int]]]

_TIMEOUT_S = 30
_PAUSES_S = 0.1, 0.4, 1.5, 5
_LONGEST_PAUSE_S = 30
_MAX_REDIRECTS = 5
_PIECE_BYTES = 256 << 10
_PARAMETER = re.compile(r'\b(\w++)=(?:"([^"]*)"|([^\s,]*))')


class _Temporary(Exception):
    """The same request may work later."""

    def __init__(self, why: str, retry_after: str = "") -> None:
        super().__init__(why)
        self.pause_s = min(int(retry_after[:6]), _LONGEST_PAUSE_S) if retry_after.isdecimal() else 0


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _complaint(response: http.client.HTTPResponse) -> str:
    """Returns the message in an error's body, if it has the spec's form."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        return f": {quote(json.loads(response.read(65536))['errors'][0]['message'])}"
    return ""


class Repository:
    def __init__(
        self,
        job: Job,
        reference: Reference,
        login: Mapping[str, str],
        find: FindAddresses,
        *,
        insecure: bool,
    ) -> None:
        self._job = job
        self._reference = reference
        self._login = login
        self._find = find
        host = "registry-1.docker.io" if reference.registry == DOCKER_HUB else reference.registry
        self._base = f"https://{host}"
        self._may_be_plain = insecure or _is_loopback(urlsplit(self._base).hostname or "")
        self._authorization: dict[str, str] = {}
        self._tls = upstream_context(read_authorities(job.service.settings.egress_ca))
        self._cancelled = threading.Event()
        job.on_cancel.add(self._cancelled.set)

    def _connect(self, place: SplitResult) -> socket.socket:
        host, port = place.hostname or "", place.port or (443 if place.scheme == "https" else 80)
        # A proxy would resolve names itself, so only the operator's pulls may use one.
        is_direct = self._job.tenant.grants is not None or _is_loopback(host)
        proxy = None if is_direct else urllib.request.getproxies().get(place.scheme)
        if proxy and not urllib.request.proxy_bypass(host):
            via = urlsplit(proxy if "//" in proxy else f"//{proxy}")
            tunnel = http.client.HTTPConnection(via.hostname or "", via.port, _TIMEOUT_S)
            login = _basic(unquote(via.username or ""), unquote(via.password or ""))
            tunnel.set_tunnel(host, port, {"Proxy-Authorization": login} if via.username else {})
            tunnel.connect()
            return socket.socket(fileno=tunnel.sock.detach())
        *others, last = self._find(host, port)[:4]
        for address in others:
            with contextlib.suppress(OSError):
                return socket.create_connection(address, _TIMEOUT_S)
        return socket.create_connection(last, _TIMEOUT_S)

    @contextlib.contextmanager
    def _exchange(
        self, url: str, headers: Mapping[str, str], form: bytes | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        place = urlsplit(url)
        if place.scheme != "https" and not (place.scheme == "http" and self._may_be_plain):
            raise BadRequest(f"the registry points to {quote(place.netloc)}, and not by HTTPS")
        with contextlib.ExitStack() as stack:
            plain = stack.enter_context(self._connect(place))
            plain.settimeout(_TIMEOUT_S)
            twin = stack.enter_context(plain.dup())  # TLS takes the first one over
            self._job.on_cancel.add(stop := lambda: _shut_down(twin))
            stack.callback(self._job.on_cancel.discard, stop)
            self._job.check_wanted()
            connection = http.client.HTTPConnection(place.hostname or "")
            stack.callback(connection.close)
            connection.sock = plain
            if place.scheme == "https":
                connection.sock = self._tls.wrap_socket(plain, server_hostname=place.hostname)
            own = {"Host": place.netloc.rpartition("@")[2], "User-Agent": f"sandbin/{VERSION}"}
            target = place._replace(scheme="", netloc="", fragment="").geturl() or "/"
            connection.request("POST" if form else "GET", target, form, {**own, **headers})
            yield stack.enter_context(connection.getresponse())

    @contextlib.contextmanager
    def _get(self, path: str, headers: Mapping[str, str]) -> Iterator[http.client.HTTPResponse]:
        """Yields a successful response, after any login and redirects."""
        url, has_logged_in = f"{self._base}/v2/{self._reference.repository}/{path}", False
        for _ in range(_MAX_REDIRECTS + 2):
            is_own = url.startswith(f"{self._base}/")  # a store that it points to gets no login
            with self._exchange(url, {**headers, **(self._authorization if is_own else {})}) as got:
                if got.status in (200, 206):
                    yield got
                    return
                if got.status in (301, 302, 303, 307, 308):
                    url = urljoin(url, got.getheader("Location", ""))
                elif got.status == 401 and is_own and not has_logged_in:
                    self._authorization = self._log_in(got.getheader("WWW-Authenticate", ""))
                    has_logged_in = True
                else:
                    raise self._error(got)
        raise BadRequest("the registry redirects too often")

    def _error(self, response: http.client.HTTPResponse) -> Exception:
        reference, status = self._reference, response.status
        said = f"{reference.registry} answered {status}{_complaint(response)}"
        if status in (408, 429) or status >= 500:
            return _Temporary(said, response.getheader("Retry-After", ""))
        if status in (401, 403):
            hint = "check the login" if self._login else f"try `docker login {reference.registry}`"
            return Refused(f"{reference} is missing or private ({said}); {hint}", "forbidden")
        return (
            NotFound(f"{reference} was not found ({said})") if status == 404 else BadRequest(said)
        )

    def _log_in(self, challenge: str) -> dict[str, str]:
        login = self._login
        basic = {"Authorization": _basic(login.get("username", ""), login.get("password", ""))}
        basic = basic if "password" in login else {}
        if not challenge.lower().startswith("bearer "):
            return basic
        asked = {
            key.lower(): one or other for key, one, other in _PARAMETER.findall(challenge[:4096])
        }
        realm, scope = asked.get("realm", ""), f"repository:{self._reference.repository}:pull"
        query = {"service": asked.get("service", ""), "scope": scope}
        if refresh := login.get("identityToken"):
            query |= {
                "grant_type": "refresh_token",
                "refresh_token": refresh,
                "client_id": "sandbin",
            }
            kind = {"Content-Type": "application/x-www-form-urlencoded"}
            exchange = self._exchange(realm, kind, urlencode(query).encode())
        else:
            exchange = self._exchange(
                f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}", basic
            )
        with exchange as response:
            if response.status != 200:
                raise self._error(response)
            with contextlib.suppress(ValueError, AttributeError, TypeError, RecursionError):
                answer = json.loads(response.read(MAX_DOCUMENT_BYTES))
                if re.fullmatch(
                    "[!-~]+", token := answer.get("token") or answer.get("access_token")
                ):
                    return {"Authorization": f"Bearer {token}"}
        raise BadRequest(f"{self._reference.registry} gave no token")

    def _with_retries(self, attempt: Callable[[], T], made_progress: Callable[[], bool]) -> T:
        registry, failures = self._reference.registry, 0
        while True:
            try:
                return attempt()
            except ssl.SSLCertVerificationError as error:
                why = f"has no trusted certificate ({error.verify_message}); see egress_ca"
                raise Conflict(f"{registry} {why}", "failed") from None
            except (_Temporary, OSError, http.client.HTTPException) as error:
                self._job.check_wanted()
                is_plain = getattr(error, "reason", "") in (
                    "WRONG_VERSION_NUMBER",
                    "RECORD_LAYER_FAILURE",
                )
                if is_plain and self._may_be_plain and self._base.startswith("https"):
                    self._base = self._base.replace("https", "http", 1)
                    continue
                if is_plain:
                    raise BadRequest(f"{registry} does not speak HTTPS; pass insecure") from None
                failures = 0 if made_progress() else failures + 1
                if failures > len(_PAUSES_S):
                    why = str(getattr(error, "strerror", None) or error)[:300]
                    raise Conflict(
                        f"{self._reference} could not be fetched: {why}", "failed"
                    ) from None
                self._cancelled.wait(
                    max(_PAUSES_S[max(0, failures - 1)], getattr(error, "pause_s", 0))
                )
            except BadRequest:
                raise
            except ValueError:  # from a URL that cannot be parsed
                raise BadRequest(f"{registry} points to an impossible address") from None

    def manifest(self, tag_or_digest: str) -> bytes:
        def attempt() -> bytes:
            with self._get(f"manifests/{tag_or_digest}", {"Accept": ", ".join(ACCEPTED)}) as got:
                if len(data := got.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
                    raise BadRequest(f"the manifest has more than {MAX_DOCUMENT_BYTES} bytes")
                if got.length:
                    raise _Temporary("the download was cut short")
                return data

        return self._with_retries(attempt, lambda: False)

    def config(self, wanted: Descriptor) -> bytes:
        self.download(wanted, buffer := io.BytesIO())
        return buffer.getvalue()

    def download(self, wanted: Descriptor, file: IO[bytes]) -> None:
        """Writes a blob, and checks its digest. A download that is cut goes on where it stopped."""
        digest, furthest = hashlib.sha256(), 0

        def attempt() -> None:
            nonlocal digest
            rest = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
            with self._get(f"blobs/{wanted.digest}", rest) as got:
                if got.status == 200:
                    self._job.done_bytes -= file.tell()
                    digest = hashlib.sha256()
                    file.seek(0)
                # One byte past its size is enough to show that it is wrong.
                while piece := got.read1(min(_PIECE_BYTES, wanted.size + 1 - file.tell())):
                    digest.update(piece)
                    # A full disk is no reason to download again.
                    with_clear_errors(functools.partial(_write, file, piece))
                    self._job.done_bytes += len(piece)
            if file.tell() < wanted.size:
                raise _Temporary("the download was cut short")

        def made_progress() -> bool:
            nonlocal furthest
            before, furthest = furthest, max(furthest, file.tell())
            return furthest > before + wanted.size // 100

        self._with_retries(attempt, made_progress)
        wanted.check(Descriptor(digest.digest(), file.tell()))


def _shut_down(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _write(file: IO[bytes], piece: bytes) -> None:
    file.write(piece)
    file.flush()
