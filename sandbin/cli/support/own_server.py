"""Starts a server for a benchmark: on loopback, with a token and a temporary data folder."""

import contextlib
import os
import re
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from sandbin._command import COMMAND
from sandbin._errors import SandbinError
from sandbin.client.remote import Remote


@contextlib.contextmanager
def own_server(
    flags: Sequence[str] = (), command: Sequence[str] = COMMAND
) -> Iterator[tuple[Remote, int]]:
    """Starts a server, yields its `Remote` and its pid, and stops it afterwards."""
    token = secrets.token_hex(16)
    with tempfile.TemporaryDirectory(prefix="sandbin-bench-") as folder:
        log = Path(folder, "log")
        place = ["--host", "127.0.0.1", "--port", "0", "--data-dir", f"{folder}/data"]
        place += ["--log-format", "text"]
        with log.open("w") as output:
            process = subprocess.Popen(
                [*command, "serve", *flags, *place],
                env=os.environ | {"SANDBIN_TOKEN": token},
                stdin=subprocess.DEVNULL,
                stderr=output,
            )
        try:
            while not (serving := re.search(r"serving .* on (\S+)\n", log.read_text())):
                if process.poll() is not None:
                    raise SandbinError(log.read_text().strip().removeprefix("sandbin: "))
                time.sleep(0.01)
            yield Remote(serving[1], token=token), process.pid
        finally:
            process.terminate()
            process.wait()
