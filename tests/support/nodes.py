"""A cluster on loopback: Redis with the persistence that the docs ask for, and sandbin's nodes."""

import contextlib
import itertools
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import redis

from tests.support.postgres import free_port

PERSISTENCE = ("--appendonly", "yes", "--appendfsync", "always", "--maxmemory-policy", "noeviction")


def until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the state was never reached")
        time.sleep(0.01)


class Redis:
    def __init__(self, folder: Path) -> None:
        self._folder, self._port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self._port}"
        self.client = redis.Redis("127.0.0.1", self._port)
        self.start()

    def _answers(self) -> bool:
        with contextlib.suppress(redis.RedisError):
            return self.client.dbsize() is not None
        return False

    def start(self) -> None:
        where = ["--bind", "127.0.0.1", "--port", str(self._port), "--dir", str(self._folder)]
        command = ["redis-server", *where, "--save", "", *PERSISTENCE]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        until(self._answers)

    def kill(self) -> None:
        self.client.close()
        self.process.kill()
        self.process.wait()


class Node:
    def __init__(
        self, words: Sequence[str], folder: Path, env: Mapping[str, str], module: str
    ) -> None:
        self.words, self.folder, self._env, self._module = words, folder, env, module
        folder.mkdir(exist_ok=True)
        self.start()

    def start(self) -> None:
        command = [
            sys.executable,
            "-m",
            self._module,
            *self.words,
            "--data-dir",
            str(self.folder / "data"),
        ]
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stderr=log, env=self._env
            )

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text()

    def ready(self) -> re.Match[str]:
        said = re.compile(r"(?:serving .* on http://.*:|working on .* as )(\w+)")
        until(lambda: said.search(self.log) or self.process.poll() is not None)
        if not (found := said.search(self.log)):
            raise RuntimeError(self.log)
        return found

    @property
    def port(self) -> int:
        return int(self.ready()[1])

    @property
    def id(self) -> str:
        return self.ready()[1]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Cluster:
    """Each node has a data folder of its own, as on separate machines."""

    def __init__(
        self, folder: Path, database: str, flags: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self.redis = Redis(folder)
        self.database = database
        self.shared = [
            "--redis",
            self.redis.url,
            "--database",
            database,
            "--blobs",
            f"{folder}/blobs",
        ]
        self._flags, self._env = list(flags), {**os.environ, **env}
        self._numbers = itertools.count()
        self.nodes: list[Node] = []

    def add(self, role: str, *flags: str, module: str = "sandbin") -> Node:
        """`role` is serve or worker. It is not ready yet."""
        words = [role, *self.shared, "--port", "0", *self._flags, *flags]
        self.nodes.append(
            Node(words, self.folder / f"{role}{next(self._numbers)}", self._env, module)
        )
        return self.nodes[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _attempt in range(300):  # a second signal ends the grace
            if not (alive := [node for node in self.nodes if node.process.poll() is None]):
                break
            for node in alive:
                node.process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                alive[0].process.wait(0.5)
        for node in self.nodes:
            node.kill()
        self.redis.kill()
