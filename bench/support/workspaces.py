"""A server with workspaces, and a way to time its client's calls."""

import contextlib
import itertools
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import sandbin
from bench.support.session import Side
from sandbin.client.load import Sample
from sandbin.client.remote import Remote

_TOKEN = os.urandom(16).hex()
_PASSED_ON = "SANDBIN_CGROUP", "SANDBIN_PYTHON"
_OPTIONAL = ("python", "node", "c", "cpp", "go", "rust", "java", "ruby", "perl")
Served = tuple[subprocess.Popen[str], sandbin.Client, Remote]


@contextlib.contextmanager
def server(folder: str, *more: str, languages: Sequence[str] = ()) -> Iterator[Served]:
    """Yields its process, its operator's client and its address. It has bash, and `languages`."""
    others = ",".join(f"{name}.enabled=no" for name in _OPTIONAL if name not in languages)
    flags = ["--port", "0", "--data-dir", folder, "--languages", others, *more]
    flags += ["--anonymous-per-hour", "0", "--max-per-key", "64"]
    env = {k: v for k, v in os.environ.items() if k in _PASSED_ON or "SANDBIN" not in k}
    with subprocess.Popen(
        [sys.executable, "-m", "sandbin", "serve", *flags],
        env=env | {"SANDBIN_TOKEN": _TOKEN},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            lines = (re.search("serving .* on (.*)", line) for line in process.stderr or ())
            url = next(filter(None, lines))[1]
            with sandbin.Client(url, token=_TOKEN, max_wait_s=0) as client:
                yield process, client, Remote(url)
        finally:
            process.terminate()


def timed(act: Callable[[int], object]) -> Side:
    numbers = itertools.count()

    def once() -> Sample:
        number, began = next(numbers), time.perf_counter()
        act(number)
        return Sample((time.perf_counter() - began) * 1000, cold=True)

    return lambda runs: [once() for _ in range(runs)]
