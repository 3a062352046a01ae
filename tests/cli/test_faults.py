"""The host fails under a running server."""

import contextlib
import http.client
import json
import os
import resource

import pytest

from tests.support.evidence import engine_cgroups
from tests.support.servers import COMMAND

BODY = b'{"language":"bash","code":"echo hi"}'


@pytest.mark.parametrize("pool_size", ["0", "2"])
def test_running_out_of_descriptors_at_any_step_is_spawn_failed_and_passes(serve, pool_size):
    server = serve("--pool-size", pool_size, "--anonymous-per-hour", "0")
    pid = server.process.pid
    limit = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    verdicts = set()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:

        def run():
            connection.request("POST", "/runs?wait=true", BODY)
            result = json.load(connection.getresponse())["result"]
            assert result["stdout"] == ("hi\n" if result["verdict"] == "ok" else ""), result
            return result["verdict"]

        assert run() == "ok"
        for spare in (-1000, *range(-30, 20)):
            open_now = len(os.listdir(f"/proc/{pid}/fd"))
            resource.prlimit(pid, resource.RLIMIT_NOFILE, (max(3, open_now + spare), limit[1]))
            verdicts |= {run() for _ in range(3)}
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limit)
            assert run() == "ok"
    assert verdicts == {"ok", "spawn_failed"}


def test_running_out_of_processes_is_spawn_failed_and_passes(serve):
    others = engine_cgroups()
    server = serve("--pool-size", "0")
    (pids_max,) = [f / "pids.max" for f in engine_cgroups() - others if (f / "pids.max").exists()]
    with server.watch(server.hold_slot()) as watcher:
        watcher.send("stdin", text="up")
        watcher.until_output("up")
        pids_max.write_text("0")
        assert {server.run("", name)["verdict"] for name in ("bash", "python")} == {"spawn_failed"}
        pids_max.write_text("max")
        watcher.send("stdin_close")
        assert watcher.rest()[-1]["result"]["verdict"] == "ok"
    assert server.run("print(1)")["stdout"] == "1\n"


@pytest.mark.needs("root", "unshare")
@pytest.mark.parametrize("options", ["ro", "size=8k"])
def test_a_read_only_or_full_data_folder_still_gives_results(serve, tmp_path, options):
    (tmp_path / "data").mkdir()
    script = f'mount -t tmpfs -o {options} none data && exec "$@"'
    server = serve(command=["unshare", "--mount", "sh", "-c", script, "sh", *COMMAND])
    result = [server.run("print(1)") for _ in range(4)][-1]
    assert (result["stdout"], result["saved"]) == ("1\n", False)
    assert "could not be saved" in result["message"]
    assert server.get(f"/r/{result['id']}/data").status == 404
    assert server.call("POST", "/keys").status == 503
