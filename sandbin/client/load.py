"""Generates load on a server. It does little work itself, as it may share the server's cores."""

import contextlib
import itertools
import json
import select
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sandbin._errors import SandbinError
from sandbin.client.remote import Remote
from sandbin.http.framing import BodyDecoder, parse_response_head
from sandbin.http.messages import HttpError
from sandbin.model.wire import Json

_TIMEOUT_S = 120


class LoadJob(NamedTuple):
    language: str
    code: str
    expected: str
    stdin: str = ""

    def check(self, verdict: str, stdout: str) -> None:
        if (verdict, stdout) != ("ok", self.expected):
            raise SandbinError(f"{self.code[:60]!r} ended {verdict} with {stdout[:60]!r}")


class Sample(NamedTuple):
    ms: float
    cold: bool = False
    guest_ms: float = 0


_serials = itertools.count(1)


def printing(language: str, template: str) -> Iterator[LoadJob]:
    """Yield programs that each print a different number, so that no two have the same source."""
    return (LoadJob(language, template % n, f"{n}\n") for n in _serials)


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * fraction))]


def summarize(samples: Sequence[Sample]) -> Json:
    times = [sample.ms for sample in samples]
    return {
        "p50Ms": round(percentile(times, 0.5), 3),
        "p99Ms": round(percentile(times, 0.99), 3),
        "runs": len(samples),
        "cold": sum(sample.cold for sample in samples),
    }


class LoadConnection:
    """One keep-alive connection, with one request on it at a time."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self.socket = socket.create_connection(remote.address, _TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if remote.tls:
            self.socket = remote.tls.wrap_socket(self.socket, server_hostname=remote.address[0])
        self._prefix = remote.target()
        self._job = LoadJob("", "", "")
        self.sent_at = self.answered_at = 0.0

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def send(self, method: str, path: str, body: Json | None = None) -> None:
        data = json.dumps(body).encode() if body else b""
        request = self._remote.encode(method, self._prefix + path, data)
        self.sent_at = time.perf_counter()
        self.socket.sendall(request)

    def _read(self) -> bytes:
        if not (data := self.socket.recv(65536)):
            raise SandbinError("the server closed the connection")
        return data

    def receive(self) -> Json:
        buffer = bytearray()
        while (end := buffer.find(b"\r\n\r\n")) < 0:
            buffer += self._read()
        try:
            status, headers = parse_response_head(bytes(buffer[:end]))
            del buffer[: end + 4]
            body = (decoder := BodyDecoder(headers)).take(buffer)
            while not decoder.is_done:
                buffer += self._read()
                body += decoder.take(buffer)
            self.answered_at = time.perf_counter()
            answer: Json = json.loads(body)
        except (ValueError, HttpError):
            raise SandbinError("the server did not answer as sandbin does") from None
        if status >= 300:
            raise SandbinError(f"the server refused: {answer.get('message')}")
        return answer

    def submit(self, job: LoadJob, **fields: object) -> None:
        self._job = job
        body = {"language": job.language, "code": job.code, "stdin": job.stdin, **fields}
        self.send("POST", "/runs?wait=true", body)

    def collect(self) -> Sample:
        result = self.receive()["result"]
        self._job.check(result["verdict"], result["stdout"])
        ms = (self.answered_at - self.sent_at) * 1000
        return Sample(ms, result["start"] == "cold", result["durationMs"])


def call(remote: Remote, method: str, path: str, body: Json | None = None) -> Json:
    with contextlib.closing(LoadConnection(remote)) as connection:
        connection.send(method, path, body)
        return connection.receive()


def on_schedule(
    remote: Remote, jobs: Iterator[LoadJob], per_second: float, count: int, **fields: object
) -> list[Sample]:
    """Send at fixed times. Opens more connections as needed, so a slow answer delays no request."""
    samples: list[Sample] = []
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(contextlib.closing(LoadConnection(remote)))]
        busy: list[LoadConnection] = []
        began = time.perf_counter()
        while len(samples) < count:
            sent = len(samples) + len(busy)
            wait_s = began + sent / per_second - time.perf_counter() if sent < count else _TIMEOUT_S
            for connection in select.select(busy, [], [], max(0, wait_s))[0]:
                samples.append(connection.collect())
                busy.remove(connection)
                idle.append(connection)
            if sent < count and time.perf_counter() >= began + sent / per_second:
                idle = idle or [stack.enter_context(contextlib.closing(LoadConnection(remote)))]
                busy.append(idle.pop())
                busy[-1].submit(next(jobs), **fields)
    return samples


def saturate(
    remote: Remote,
    jobs: Iterator[LoadJob],
    connections: int,
    seconds: float,
    on_progress: Callable[[float], None] = lambda _: None,
) -> tuple[float, list[Sample]]:
    """Keep every connection busy. Returns the runs per second and the samples."""
    samples = []
    with contextlib.ExitStack() as stack:
        busy = [
            stack.enter_context(contextlib.closing(LoadConnection(remote)))
            for _ in range(connections)
        ]
        began = time.perf_counter()
        for connection in busy:
            connection.submit(next(jobs))
        while busy:
            for connection in select.select(busy, [], [], _TIMEOUT_S)[0] or busy:
                samples.append(connection.collect())
                if (elapsed := time.perf_counter() - began) < seconds:
                    connection.submit(next(jobs))
                    on_progress(elapsed / seconds)
                else:
                    busy.remove(connection)
        return len(samples) / (time.perf_counter() - began), samples
