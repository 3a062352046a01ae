"""A server's routes, and a run on it with the same face as a local RunStream."""

import asyncio
import codecs
import contextlib
import http.client
import json
from collections.abc import AsyncIterator
from urllib.parse import quote, urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from sandbin._errors import SandbinError
from sandbin._wire import Json, event_from_json
from sandbin.engine.events import Chunk, Event, Finished, StreamName

_TIMEOUT_S = 30


class Remote:
    def __init__(self, url: str, key: str | None = None, token: str | None = None) -> None:
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        try:
            self.parts = urlsplit(self.url)
            valid = self.parts.scheme in ("http", "https") and self.parts.port != 0
        except ValueError:
            valid = False
        if not valid or not self.parts.hostname:
            raise SandbinError(f"the server is {url!r}; it must be like http://127.0.0.1:8080")
        self.headers = {"Content-Type": b"application/json"}
        for name, secret in (
            ("X-Sandbin-Key", key),
            ("Authorization", token and f"Bearer {token}"),
        ):
            if secret and not secret.strip().isprintable():
                raise SandbinError(f"the value for {name} holds a control character")
            if secret:
                self.headers[name] = secret.strip().encode()

    def call(self, method: str, *path: str, body: Json | None = None) -> Json:
        """Blocks. A refusal raises with the server's own message."""
        secure = self.parts.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        target = "/".join([self.parts.path, *(quote(part, safe="") for part in path)])
        try:
            with contextlib.closing(kind(self.parts.netloc, timeout=_TIMEOUT_S)) as connection:
                connection.request(method, target, json.dumps(body) if body else None, self.headers)
                response = connection.getresponse()
                data = response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise SandbinError(f"cannot reach {self.url}: {error}") from None
        try:
            answer: Json = {**json.loads(data)}
        except (ValueError, TypeError):
            raise SandbinError(
                f"{self.url} answered {response.status}, and not as sandbin does"
            ) from None
        if response.status >= 400:
            label = answer.get("verdict") or f"{response.status} from {self.url}"
            raise SandbinError(f"{answer.get('message', response.reason)} ({label})")
        return answer

    @contextlib.asynccontextmanager
    async def watch(self, run_id: str) -> AsyncIterator["RemoteStream"]:
        url = f"ws{self.url[4:]}/runs/{quote(run_id, safe='')}/stream"
        try:
            socket = await connect(
                url, max_size=None, proxy=None, compression=None, ping_interval=None
            )
        except (OSError, WebSocketException) as error:
            raise SandbinError(f"cannot watch run {run_id} on {self.url}: {error}") from None
        async with socket:
            yield RemoteStream(self, run_id, socket)


class RemoteStream:
    def __init__(self, remote: Remote, run_id: str, socket: ClientConnection) -> None:
        self._remote = remote
        self._run_id = run_id
        self._socket = socket
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._errands: set[asyncio.Task[None]] = set()

    async def send(self, data: bytes) -> None:
        try:
            text = self._decoder.decode(data)
        except UnicodeDecodeError:
            raise SandbinError("stdin is not UTF-8, and a server takes only text") from None
        await self._send({"type": "stdin", "text": text})

    def close_stdin(self) -> None:
        self._errands.add(asyncio.create_task(self._send({"type": "stdin_close"})))

    def cancel(self) -> None:
        """By HTTP, since the socket may be backed up with stdin."""
        self._errands.add(asyncio.create_task(asyncio.to_thread(self._delete)))

    def _delete(self) -> None:
        with contextlib.suppress(SandbinError):
            self._remote.call("DELETE", "runs", self._run_id)

    async def _send(self, message: Json) -> None:
        with contextlib.suppress(ConnectionClosed):  # the reader says why
            await self._socket.send(json.dumps(message))

    async def __aiter__(self) -> AsyncIterator[Event]:
        """Output that came only with the result, as after a late join, comes as chunks too."""
        seen: dict[StreamName, int] = {"stdout": 0, "stderr": 0}
        with contextlib.suppress(ConnectionClosed):
            async for frame in self._socket:
                message = json.loads(frame)
                if message["type"] == "error":
                    raise SandbinError(message["message"])
                event = event_from_json(message)
                if isinstance(event, Chunk):
                    seen[event.stream] += len(event.text)
                if isinstance(event, Finished):
                    for name, length in seen.items():
                        if rest := getattr(event.result, name)[length:]:
                            yield Chunk(name, rest, int(event.result.duration_ms))
                    yield event
                    return
                if event:
                    yield event
        raise SandbinError(
            f"the connection was lost; follow the run with --reconnect {self._run_id}"
        )
