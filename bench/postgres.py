"""A PostgreSQL server with its default settings, on loopback and in a folder of its own."""

import contextlib
import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import psycopg

_NOBODY = 65534


def _program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    folders = os.pathsep.join([os.environ["PATH"], *glob.glob("/usr/lib/postgresql/*/bin")])
    return shutil.which(name, path=folders) or name


@contextlib.contextmanager
def postgres_server() -> Iterator[Callable[[], str]]:
    """Yields a function that makes an empty database, and gives its URL."""
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder, "check": True, "stdout": subprocess.DEVNULL}
        if not os.geteuid():
            options |= {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
            os.chown(folder, _NOBODY, _NOBODY)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        base, numbers = f"postgresql://test@127.0.0.1:{port}", itertools.count()

        def new_database() -> str:
            with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {(name := f'test{next(numbers)}')}")
            return f"{base}/{name}"

        make = ["-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync", "--locale=C"]
        subprocess.run([_program("initdb"), "-D", "data", *make], **options)
        control = [_program("pg_ctl"), "-D", "data", "--wait", "--timeout=120"]
        where = f"-h 127.0.0.1 -p {port} -k {folder}"
        subprocess.run([*control, "-l", "log", "-o", where, "start"], **options)
        try:
            yield new_database
        finally:
            subprocess.run([*control, "-m", "immediate", "stop"], **options)
