"""A PostgreSQL server with its default settings, on loopback and in a folder of its own."""

import contextlib
import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

import psycopg

_NOBODY = 65534


def _program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    folders = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])
    return shutil.which(name, path=folders) or name


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Postgres:
    """Calling it makes an empty database, and gives its URL."""

    def __init__(self, folder: str) -> None:
        self._options: dict[str, Any] = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        if not os.geteuid():
            self._options |= {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
            os.chown(folder, _NOBODY, _NOBODY)
        self._where = f"-h 127.0.0.1 -p {(port := free_port())} -k {folder}"
        self._base, self._numbers = f"postgresql://test@127.0.0.1:{port}", itertools.count()
        make = ["-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync", "--locale=C"]
        subprocess.run([_program("initdb"), "-D", "data", *make], **self._options)

    def _control(self, *words: str) -> None:
        command = [_program("pg_ctl"), "-D", "data", "--wait", "--timeout=120", *words]
        subprocess.run(command, **self._options)

    def start(self) -> None:
        self._control("-l", "log", "-o", self._where, "start")

    def stop(self) -> None:
        self._control("-m", "immediate", "stop")

    def __call__(self) -> str:
        with psycopg.connect(f"{self._base}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'test{next(self._numbers)}')}")
        return f"{self._base}/{name}"


@contextlib.contextmanager
def postgres_server() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory() as folder:
        (server := Postgres(folder)).start()
        try:
            yield server
        finally:
            server.stop()
