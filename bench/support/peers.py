"""The peers. Each starts a whole new process for each run, so all their figures are cold."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from sandbin.client.load import LoadJob, Sample

ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8", "OPENBLAS_NUM_THREADS": "1"}
_TOP_LEVEL = [path for path in ("/bin", "/lib", "/lib64", "/sbin") if os.path.exists(path)]
_READ_ONLY = ["/usr", "/etc/alternatives", "/etc/ld.so.cache"]


class Peer(NamedTuple):
    name: str
    limiting: str
    command: Callable[[Sequence[str]], list[str]]


def _venv() -> list[str]:
    """Returns the folder of the benchmark's Python, if it has one."""
    return [str(Path(python).parents[1])] if (python := os.environ.get("SANDBIN_PYTHON")) else []


def bare(argv: Sequence[str]) -> list[str]:
    return list(argv)


def bwrap(argv: Sequence[str], options: Sequence[str] = ()) -> list[str]:
    words = ["--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
    for path in (*_READ_ONLY, *_TOP_LEVEL):
        link = os.path.islink(path)
        words += ["--symlink", os.readlink(path), path] if link else ["--ro-bind", path, path]
    words += ["--tmpfs", "/tmp", "--chdir", "/tmp"]
    words += [
        word for venv in _venv() if argv[0].startswith(venv) for word in ("--ro-bind", venv, venv)
    ]
    return [shutil.which("bwrap") or "bwrap", *words, *options, *argv]


def _oci(program: str, flags: Sequence[str], folder: Path) -> Callable[[Sequence[str]], list[str]]:
    (root := folder / "root").mkdir(parents=True)
    binds = [path for path in (*_READ_ONLY, *_TOP_LEVEL) if not os.path.islink(path)]
    for path in set(_TOP_LEVEL) - set(binds):
        (root / path[1:]).symlink_to(os.readlink(path))
    mounts = [
        {"destination": p, "source": p, "type": "bind", "options": ["rbind", "ro"]} for p in binds
    ]
    mounts += [
        {"destination": f"/{name}", "source": kind, "type": kind}
        for name, kind in (("proc", "proc"), ("dev", "tmpfs"), ("tmp", "tmpfs"))
    ]
    mounts += [
        {"destination": p, "source": p, "type": "bind", "options": ["rbind", "ro"]} for p in _venv()
    ]
    namespaces = [{"type": kind} for kind in ("pid", "mount", "network", "ipc", "uts")]

    def command(argv: Sequence[str]) -> list[str]:
        environment = [f"{name}={value}" for name, value in ENVIRONMENT.items()]
        process = {"args": argv, "env": environment, "cwd": "/tmp", "user": {"uid": 0, "gid": 0}}
        config = {"ociVersion": "1.0.0", "process": process, "mounts": mounts}
        config |= {"root": {"path": "root"}, "linux": {"namespaces": namespaces}}
        (folder / "config.json").write_text(json.dumps(config))
        state = ["--root", str(folder / "state")]
        return [program, *state, *flags, "run", "--bundle", str(folder), os.urandom(6).hex()]

    return command


@contextlib.contextmanager
def find_peers() -> Iterator[list[Peer]]:
    """None of them is given cgroups: they would make theirs outside the one that this starts in."""
    peers = [
        Peer("bare process", "nothing", bare),
        Peer("bwrap", "all namespaces; no cgroup, rlimit or seccomp", bwrap),
    ]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if isolate := shutil.which("isolate"):
            box = [isolate, f"--box-id={os.getpid() % 1000}"]
            if subprocess.run([*box, "--init"], capture_output=True).returncode == 0:
                stack.callback(subprocess.run, [*box, "--cleanup"])
                run = [*box, "--silent", "--processes=64", "--wall-time=5"]
                run += [*(f"--dir={venv}" for venv in _venv()), "--run", "--"]
                limiting = (
                    "PID, mount, network and IPC namespaces, rlimits; no cgroup; one reused box"
                )
                peers.append(Peer("isolate", limiting, lambda argv: [*run, *argv]))
        if crun := shutil.which("crun"):
            command = _oci(crun, ["--cgroup-manager=disabled"], folder / "crun")
            peers.append(
                Peer("crun", "five namespaces; no user namespace, cgroup or seccomp", command)
            )
        if runsc := shutil.which("runsc"):
            command = _oci(runsc, ["--ignore-cgroups", "--network=none"], folder / "runsc")
            peers.append(Peer("runsc", "its own kernel, no network; no cgroup", command))
        yield peers


def run_once(command: Sequence[str], job: LoadJob) -> Sample:
    """From the spawn to the exit, with nothing else on the clock."""
    stdin, feed = os.pipe()
    os.write(feed, job.stdin.encode())
    os.close(feed)
    output, stdout = os.pipe()
    streams = [(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate((stdin, stdout, stdout))]
    began = time.perf_counter()
    pid = os.posix_spawn(command[0], list(command), ENVIRONMENT, file_actions=streams)
    _, status = os.waitpid(pid, 0)
    ms = (time.perf_counter() - began) * 1000
    os.close(stdin)
    os.close(stdout)
    with open(output) as text:
        job.check("error" if status else "ok", text.read())
    return Sample(ms, cold=True)


def _count_runs(interpreter: Sequence[str], seconds: float, first: int) -> int:
    deadline, count = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        job = LoadJob("python", f"print({first + count})", f"{first + count}\n")
        run_once(bwrap([*interpreter, job.code]), job)
        count += 1
    return count


def bwrap_runs_per_second(interpreter: Sequence[str], seconds: float, cores: int) -> float:
    with ProcessPoolExecutor(cores) as workers:
        counts = [
            workers.submit(_count_runs, interpreter, seconds, n * 10**6) for n in range(cores)
        ]
        return sum(count.result() for count in counts) / seconds
