"""Workspaces on SQLite with its default syncing, through the client over HTTP."""

import contextlib
import io
import os
import random
import tarfile
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import sandbin
from bench.support.peers import bwrap, run_once
from bench.support.session import Session, Side
from bench.support.workspaces import server, timed
from sandbin.client.load import LoadJob

# It checks that all files are of one generation, and then makes them the next.
_STEP = """set -e; old=$(cat count); [ "$(cat count d$old/* | sort -u)" = "$old" ]
new=$((old + 1)); mv d$old d$new; for n in $(seq 20); do echo $new > d$new/$n; done
yes $new | head -n 100000 > d$new/large; echo $new > count"""


def _writing(workspace: sandbin.Workspace) -> Side:
    first = workspace.info().head + 1

    def write(number: int) -> None:
        result = workspace.run_command("sh", ["-c", f"echo {number} > file"])
        if (result.verdict, result.commit) != ("ok", first + number):
            raise RuntimeError(f"the command did not commit: {result}")

    return timed(write)


def _fill(workspace: sandbin.Workspace, files: int) -> None:
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for number in range(files):
            member = tarfile.TarInfo(f"package{number // 50}/file{number}.js")
            member.size = len(content := b"export default %d\n" % number * 20)
            tar.addfile(member, io.BytesIO(content))
    archive.seek(0)
    workspace._loop_thread.wait(lambda: workspace._inner._upload(archive))


def durable(session: Session) -> None:
    with tempfile.TemporaryDirectory() as folder, server(f"{folder}/data") as (_, client, _):
        workspaces = client.workspaces
        (bound := Path(folder, "bound")).mkdir()
        options = ["--bind", str(bound), "/tmp"]

        def with_bwrap(number: int) -> None:
            command = bwrap(["/bin/sh", "-c", f"echo {number} > file"], options)
            run_once(command, LoadJob("bash", "", ""))
            with (bound / "file").open() as file:
                os.fsync(file.fileno())

        empty, bare, large = map(workspaces.create, ("empty", "bare", "large"))
        _fill(large, 50_000)
        began = time.perf_counter()
        large.run_command("true")
        seconds = time.perf_counter() - began
        print(f"| Checking out 50,000 files, for a first command | {seconds:.1f} s | | | |")
        os.sync()  # or the checkout's writeback would fall on whichever side came first
        sides = _writing(empty), timed(with_bwrap), _writing(large)
        ours, theirs, among_many = session.in_turns(*((side, 300) for side in sides))
        session.compare("A durable command that writes a file", ours, theirs, 5, "bwrap and fsync")
        session.compare("The same among 50,000 files", among_many, ours, 2, "empty")
        forks = (timed(lambda n, w=w: w.fork(f"{w.name}-{n}")) for w in (large, bare))  # type: ignore[misc]
        of_many, of_none = session.in_turns(*((side, 300) for side in forks))
        session.compare("A fork of 50,000 files", of_many, of_none, 2, "empty")


def _generation(workspace: sandbin.Workspace, commit: int) -> int | None:
    """None if that commit is missing, or is not all of one generation."""
    with contextlib.suppress(sandbin.NotFound, sandbin.StoreError):
        count = workspace.read("count", commit)
        files = {entry.path: entry for entry in workspace.entries("", commit, recursive=True)}
        folder = f"d{int(count)}"
        small = {files.pop(f"{folder}/{n}", files[folder]).sha256 for n in range(1, 21)}
        whole = small == {files["count"].sha256} and len(files) == 3
        if whole and workspace.read(f"{folder}/large", commit) == count * 100_000:
            return int(count)
    return None


def _step_until_killed(workspace: sandbin.Workspace, acknowledged: list[int]) -> None:
    with contextlib.suppress(sandbin.ServerError):
        while True:
            if workspace.name == "session":
                live = workspace.open_session(limits={"memory_bytes": "256M"})
                result, commit = live.exec("sh", ["-c", _STEP]), live.commit()
            else:
                result = workspace.run_command("sh", ["-c", _STEP], limits={"memory_bytes": "256M"})
                commit = result.commit or 0
            if result.verdict != "ok":
                raise RuntimeError(f"a command saw a mixed state, or failed: {result}")
            acknowledged.append(commit)


def kills(session: Session) -> None:
    """Commit N + 2 holds generation N, so a lost, doubled or mixed one shows."""
    chance, rounds = random.Random(1), session.count(200)
    acknowledged: dict[str, list[int]] = {"first": [], "second": [], "session": []}
    checked = dict.fromkeys(acknowledged, 2)
    wrong = unanswered = 0
    with tempfile.TemporaryDirectory() as folder:
        with server(folder) as (_, client, _):
            for workspace in map(client.workspaces.create, acknowledged):
                workspace.write("count", "0\n")
                workspace.write("d0/1", "0\n")
        for number in range(rounds + 1):
            with server(folder) as (process, client, _), ThreadPoolExecutor(3) as users:
                found = [client.workspaces.get(name) for name in acknowledged]
                for workspace in found:
                    head, own = workspace.info().head, acknowledged[workspace.name]
                    since = 2 if number == rounds else checked[workspace.name]
                    commits = range(since + 1, max([head, *own]) + 1)
                    wrong += sum(_generation(workspace, n) != n - 2 for n in commits)
                    wrong += len(own) - len(set(own))  # a number that was given twice was lost once
                    checked[workspace.name] = head
                    unanswered += (head - 2 - len(own)) * (number == rounds)
                if number < rounds:
                    work = [
                        users.submit(_step_until_killed, w, acknowledged[w.name]) for w in found
                    ]
                    time.sleep(chance.uniform(0, 0.8))
                    process.kill()
                    for user in work:
                        user.result()
    commits_said = f"{sum(map(len, acknowledged.values()))} acknowledged"
    beside = f"{unanswered} more were whole, but never answered"
    session.add(f"Commits lost or half made in {rounds} SIGKILLs", commits_said, beside, wrong, 0)
