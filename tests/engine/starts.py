"""Every way that a guest starts, each as a language that takes Python."""

import contextlib

import pytest

from tests.support.evidence import descriptors, eventually, named, status, unique_name
from tests.support.servers import Server

STARTS = {
    "forked": ("python", {}),
    "parked": ("python", {"start": "fresh"}),
    "executed": ("executed", {}),
    "compiler": ("compiling", {}),
}
every_start = pytest.mark.parametrize("start", STARTS)

_CONFIG = """
anonymous_per_hour = 0
max_concurrency = 8
pool_size = 1
cache_dir = "cache"
limits.wall_clock_ms = "1m"

[languages]
node.enabled = false
c.enabled = false
python.binds = FOLDER
executed = { like = "python", warm = "none", env.PYTHONPATH = "", binds = FOLDER }

[languages.compiling]
like = "python"
warm = "none"
env.PYTHONPATH = ""
binds = FOLDER
compile = ["{program}", "{source}"]
compile_limits = { wall_clock_ms = "1m", open_files = 256 }
"""


def serve_every_start(folder, **options):
    """The worst case: its data, cache and settings lie in a folder that guests are given."""
    for path in (folder, folder / "data", folder / "cache"):
        path.mkdir(exist_ok=True)
        path.chmod(0o777)
    (folder / "sandbin.toml").write_text(_CONFIG.replace("FOLDER", f'"{folder}"'))
    return Server(folder, "--config", "sandbin.toml", **options)


def launch(server, start, code, before="", **more):
    """Returns the run's id, and the host's pid of its guest once that has run `before`."""
    language, fields = STARTS[start]
    name = unique_name()
    naming = f"with open('/proc/self/comm', 'w') as comm: comm.write('{name}')\n"
    run_id = server.submit(f"{before}\n{naming}{code}", language, **fields, **more)
    (pid,) = eventually(lambda: named(name))
    return run_id, pid


@contextlib.contextmanager
def waiting_guest(server, start, code=""):
    run_id, pid = launch(server, start, f"{code}\nimport time; time.sleep(60)")
    try:
        eventually(lambda: f"/proc/{status(pid)['NSpid'].split()[-1]}/comm" not in descriptors(pid))
        yield pid
    finally:
        server.call("DELETE", f"/runs/{run_id}")
