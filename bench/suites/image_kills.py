"""Kills a server while it pulls, builds and commits, and checks what it had acknowledged."""

import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sandbin
from bench.support.session import Session
from bench.support.workspaces import server
from tests.images.looks import loop_devices_in
from tests.images.making import busybox_entries, entry, layer, layout
from tests.images.registries import push, registry

_SOURCES = 8
_LIMITS = {"memory_bytes": "256M"}
_DOCKERFILE = """FROM base
RUN yes {0} | head -c 1000000 > /large
RUN printf {0} > /name"""
_IS_WHOLE = 'yes "$(cat /name)" | head -c 1000000 | cmp - /large && cat /name'
# It checks that the root and /work are of one generation, and then makes them the next.
_READ = """set -e; old=$(cat /count); [ "$(cat /count count /d$old/* | sort -u)" = "$old" ]
[ "$(stat -c %u /d$old)" = "$old" ]; echo $old"""
_STEP = """; new=$((old + 1)); mv /d$old /d$new; chown $new /d$new
yes $new | head -n 50000 > /d$new/large; echo $new | tee count > /count"""


class _Users:
    """Three users of one server after another, and all that they were told."""

    def __init__(self, host: str, context: Path) -> None:
        self.acknowledged: Counter[str] = Counter()
        self.wrong = 0
        self._host, self._context = host, context
        self._numbers = itertools.count()
        self._stored: set[str] = set()  # the images that must be there
        self._checked: set[str] = set()
        self._head = 1

    def pull(self, client: sandbin.Client) -> None:
        name = f"{self._host}/i{next(self._numbers) % _SOURCES}:latest"
        for known in (self._stored, self._checked):
            known.discard(name)
        with contextlib.suppress(sandbin.NotFound):  # so that its layer is fetched again
            client.images.remove(name)
        self._stored.add(client.images.pull(name).name)

    def build(self, client: sandbin.Client) -> None:
        (self._context / "Dockerfile").write_text(
            _DOCKERFILE.format(name := f"b{next(self._numbers)}")
        )
        self._stored.add(client.images.build(name, self._context, limits=_LIMITS).name)

    def commit(self, client: sandbin.Client) -> None:
        result = client.workspaces.get("w").run_command("sh", ["-c", _READ + _STEP])
        if result.verdict != "ok" or result.commit != int(result.stdout) + 2:
            raise RuntimeError(f"a command saw a mixed state, or failed: {result}")
        self._head = result.commit

    def until_killed(self, act: Callable[[sandbin.Client], None], client: sandbin.Client) -> None:
        with contextlib.suppress(sandbin.ServerError):
            while True:
                act(client)
                self.acknowledged[f"{act.__name__}s"] += 1

    def check(self, client: sandbin.Client, *, everything: bool) -> None:
        """What was acknowledged must be there, and all that is there must be whole."""
        found = {image.name for image in client.images.list()} - {"base:latest"}
        self.wrong += len(self._stored - found)
        for name in found if everything else found - self._checked:
            trial = client.workspaces.create(f"t{next(self._numbers)}", image=name, limits=_LIMITS)
            said = trial.run_command("sh", ["-c", _IS_WHOLE]).stdout
            self.wrong += f"{said}:latest" != name.rpartition("/")[2]
            trial.delete()
        self._checked = found
        head = (workspace := client.workspaces.get("w")).info().head
        said = workspace.run_command("sh", ["-c", _READ]).stdout
        self.wrong += head < self._head or said != f"{head - 1}\n"


def _left_behind(data: Path) -> int:
    """Counts mounts and loop devices, once the kernel has had a moment to free them."""
    deadline = time.monotonic() + 10
    while loop_devices_in(data) and time.monotonic() < deadline:
        time.sleep(0.01)
    return len(loop_devices_in(data)) + Path("/proc/self/mountinfo").read_text().count(str(data))


def image_kills(session: Session) -> None:
    chance, rounds, left = random.Random(1), session.count(200), 0
    with tempfile.TemporaryDirectory() as top, registry(Path(top), f"{top}/storage") as host:
        base, data = layer(*busybox_entries()), Path(top, "data")
        for name in (f"i{n}" for n in range(_SOURCES)):
            files = entry("name", name), entry("large", (f"{name}\n" * 10**6)[: 10**6])
            own = layer(*files, entry("ballast", os.urandom(4 << 20)))
            push(layout(Path(top, name), base, own), f"{host}/{name}")
        (context := Path(top, "context")).mkdir()
        with server(str(data)) as (_, client, _):
            client.images.import_(layout(Path(top, "base"), base), "base")
            first = "mkdir /d0; echo 0 | tee count /d0/large > /count"
            workspace = client.workspaces.create("w", image="base", limits=_LIMITS)
            workspace.run_command("sh", ["-c", first])
        users = _Users(host, context)
        for number in range(rounds + 1):
            with server(str(data)) as (process, client, _), ThreadPoolExecutor(3) as threads:
                users.check(client, everything=number == rounds)
                if number < rounds:
                    acts = users.pull, users.build, users.commit
                    work = [threads.submit(users.until_killed, act, client) for act in acts]
                    time.sleep(chance.uniform(0, 2))
                    process.kill()
                    for user in work:
                        user.result()
            left += _left_behind(data)
        check = [sys.executable, "-m", "sandbin", "check", "--data-dir", str(data)]
        users.wrong += subprocess.run(check, capture_output=True).returncode
    told = ", ".join(f"{count} {kind}" for kind, count in sorted(users.acknowledged.items()))
    session.add(f"Lost or half made in {rounds} SIGKILLs", told, "", users.wrong, 0)
    session.add("Mounts and loop devices that they left", "", "", left, 0)
