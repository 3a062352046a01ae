"""Real `sandbin serve` processes, and plain clients for them."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import threading
from typing import NamedTuple

from websockets.sync.client import connect

from tests.support.evidence import eventually

FEW_LANGUAGES = ",".join(
    f"{name}.enabled=no" for name in ("go", "cpp", "rust", "java", "ruby", "perl")
)
ONLY_A_FEW = {"SANDBIN_LANGUAGES": FEW_LANGUAGES, "SANDBIN_MORE_LANGUAGES": "no"}
COMMAND = [sys.executable, "-m", "sandbin"]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


class Reply(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage

    @property
    def json(self):
        return json.loads(self.text or "null")


class Server:
    stand_in = None  # a subclass that is made in its place
    may_log_tracebacks = False

    def __new__(cls, *_, **__):
        return super().__new__(cls.stand_in or cls)

    def __init__(self, folder, *flags, env=None, every_language=False, command=COMMAND):
        """Go and the rarer languages are off unless asked for, since each slows every start."""
        self.data = folder / "data"
        self._log = folder / f"log-{os.urandom(4).hex()}"
        env = {
            **os.environ,
            **({} if every_language else ONLY_A_FEW),
            **(env or {}),
        }
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "serve", "--port", "0", "--data-dir", self.data, *flags],
                stdin=subprocess.DEVNULL,
                stderr=log,
                env=env,
                cwd=folder,
            )
        eventually(lambda: "serving" in self.log or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log
        scheme, port = re.search(r"serving .* (https?)://.*:(\d+)", self.log).groups()
        self.port = int(port)
        self.url = f"{scheme}://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self._log.read_text()

    def stop(self):
        for _ in range(2):  # the second signal ends the grace period
            self.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(0.5)
        self.process.wait(30)
        assert self.may_log_tracebacks or "Traceback" not in self.log, self.log

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def call(self, method, path, body=None, headers=None):
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.read().decode(), response.headers)

    def get(self, path, headers=None):
        return self.call("GET", path, headers=headers)

    def post(self, code, language="python", *, headers=None, query="", **fields):
        return self.call(
            "POST", f"/runs{query}", {"language": language, "code": code, **fields}, headers
        )

    def submit(self, code, language="python", **fields):
        reply = self.post(code, language, **fields)
        assert reply.status == 202, reply.json
        return reply.json["runId"]

    def hold_slot(self, **fields):
        """Submits a run that lasts until it is cancelled or its stdin closes."""
        return self.submit("cat", "bash", limits={"wallClockMs": 60_000}, **fields)

    def run(self, code, language="python", **fields):
        reply = self.post(code, language, query="?wait=true", **fields)
        assert reply.status == 200, reply.json
        return reply.json["result"]

    def result_of(self, run_id):
        with self.watch(run_id) as watcher:
            return watcher.rest()[-1]["result"]

    @contextlib.contextmanager
    def watch(self, run_id):
        url = f"ws://127.0.0.1:{self.port}/runs/{run_id}/stream"
        with connect(url, max_size=None, proxy=None) as websocket:
            yield Watcher(websocket)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)


class Watcher:
    def __init__(self, websocket):
        self.socket = websocket
        self.seen = []

    def next(self):
        self.seen.append(json.loads(self.socket.recv(timeout=120)))
        return self.seen[-1]

    def until_output(self, text):
        while text not in output_of(self.seen):
            assert self.next()["type"] != "finished", self.seen

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def rest(self):
        """Every message, from the first, once the server has closed normally."""
        self.seen += [json.loads(frame) for frame in self.socket]
        return self.seen


def output_of(messages, stream="stdout"):
    return "".join(m["text"] for m in messages if m["type"] == "chunk" and m["stream"] == stream)


def read_until(events, text):
    """The output up to the chunk that completes `text`. A chunk may end anywhere in a line."""
    said = ""
    while text not in said:
        said += getattr(next(events), "text", "")
    return said


class Relay:
    """Passes TCP on to a server, until the test cuts its connections or makes it lose bytes."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.accepted = 0
        self.refusing = False
        self.losing = set()  # of "up" and "down"
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self.accepted += 1
                try:
                    if self.refusing:
                        raise ConnectionRefusedError
                    far = socket.create_connection(("127.0.0.1", self._target))
                except ConnectionRefusedError:
                    near.close()
                    continue
                self._sockets += [near, far]
                for way in ((near, far, "up"), (far, near, "down")):
                    threading.Thread(target=self._copy, args=way, daemon=True).start()

    def _copy(self, source, sink, direction):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if direction not in self.losing:
                    sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        for end in list(self._sockets):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.losing = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for end in (self._listener, *self._sockets):
            end.close()
