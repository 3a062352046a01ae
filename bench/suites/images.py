"""Runs, workspaces and sessions on a real Debian image, over HTTP."""

import itertools
import os
import subprocess
import tempfile
import time
from pathlib import Path

import sandbin
from bench.support.peers import run_once
from bench.support.session import Session, Side, each, python_jobs
from bench.support.workspaces import server, timed
from sandbin._units import MIB
from sandbin.client.load import LoadJob, on_schedule, summarize
from tests.images.making import debian_tar

_LARGER = 10
_ONE_LAYER = (
    "FROM scratch",
    "COPY --from=0 / /",
)  # as the smaller has, so that only the size differs


def on_image(session: Session) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        server(folder, languages=["python"]) as (_, client, remote),
    ):
        for name in ("trusted", "untrusted"):
            client.images.update(client.images.import_(debian_tar(), name).name, shared=True)
        client.images.update("trusted", trusted=True)
        os.sync()
        jobs = python_jobs()
        rate = session.capacity(jobs, remote) / 4

        def on(image: str | None, rate: float) -> tuple[Side, int]:
            client.run("python", "", image=image)  # the first run opens the image
            on_schedule(remote, jobs, rate / 2, int(rate), image=image)  # and these warm it
            return lambda runs: on_schedule(remote, jobs, rate, runs, image=image), int(rate * 10)

        sides = on("trusted", rate), on(None, rate), on("untrusted", rate / 4)
        trusted, host, parked, peer = session.in_turns(*sides, (session.peer(jobs), 200))
        session.compare("Python `print` on a trusted image", trusted, host, 1.1, "the host's")
        session.compare("The same on an untrusted image", parked, peer, 1)


def _first_command(workspaces: sandbin.Workspaces, image: str) -> Side:
    def act(number: int) -> None:
        workspace = workspaces.create(f"{image}-{number}", image=image)
        result = workspace.run_command("sh", ["-c", f"echo {number}"])
        LoadJob("sh", "", f"{number}\n").check(result.verdict, result.stdout)

    return timed(act)


def new_workspace(session: Session) -> None:
    with tempfile.TemporaryDirectory() as folder, server(f"{folder}/data") as (_, client, _):
        (root := Path(folder, "root")).mkdir()
        subprocess.run(["tar", "xf", debian_tar(), "-C", root, "--exclude=./dev/*"], check=True)
        small = client.images.import_(debian_tar(), "small")
        copies = (f"COPY --from=small / /copy{n}" for n in range(1, _LARGER))
        (context := Path(folder, "context")).mkdir()
        (context / "Dockerfile").write_text("\n".join(["FROM small", *copies, *_ONE_LAYER]))
        large = client.images.build("large", context)
        os.sync()

        words = ["--unshare-all", "--die-with-parent", "--uid", "0", "--bind", str(root), "/"]
        words += ["--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c"]
        jobs = (LoadJob("sh", f"echo {n}", f"{n}\n") for n in itertools.count())
        peer = each(jobs, lambda job: run_once(["/usr/bin/bwrap", *words, job.code], job))
        sides = (*(_first_command(client.workspaces, it) for it in ("small", "large")), peer)
        on_small, on_large, theirs = session.in_turns(*((side, 200) for side in sides))
        label = f"A new workspace on {small.bytes // MIB} MiB, to its first result"
        session.compare(label, on_small, theirs, 5)
        session.compare(
            f"The same on {large.bytes // MIB} MiB", on_large, on_small, 1.05, "smaller"
        )


def idle_sessions(session: Session) -> None:
    """Each has the default limits, and a process that waits."""
    with (
        tempfile.TemporaryDirectory() as folder,
        server(folder, languages=["python"]) as (_, client, remote),
    ):
        client.images.import_(debian_tar(), "debian")
        jobs, count = python_jobs(), session.count(200)
        rate, runs = session.capacity(jobs, remote) / 4, session.count(300)
        before = summarize(on_schedule(remote, jobs, rate, runs))
        made = [client.workspaces.create(f"w{n}", image="debian") for n in range(count + 1)]
        sessions = [workspace.open_session() for workspace in made[:count]]
        for live in sessions:
            live.start_process("sleep", ["1h"])
        time.sleep(1)
        after = summarize(on_schedule(remote, jobs, rate, runs))
        result = made[count].run_command("true")
        LoadJob("sh", "true", "").check(result.verdict, result.stdout)
        alive = sum(live.exec("true").verdict == "ok" for live in sessions)
        session.add("Idle sessions that still answer", "", "", alive, count, least=True)
        session.compare("Python `print` beside them", after, before, 1.5, "with none")
