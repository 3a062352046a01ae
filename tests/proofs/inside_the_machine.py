"""Tests that change their whole host, so only the virtual machine runs them."""

import json
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import sandbin
from tests.support.cgroups import USER, as_ordinary_user, inside, own_cgroups
from tests.support.evidence import eventually
from tests.support.servers import COMMAND

assert Path("/script").exists(), "this is not the virtual machine"

PAST_ITS_MEMORY = [
    *COMMAND,
    "run",
    "-l",
    "bash",
    "-e",
    "head -c 15M /dev/zero > x",
    "--memory",
    "8M",
    "--json",
]


def sandbins_cgroups():
    return {folder for folder, _, _ in os.walk("/sys/fs/cgroup") if "sandbin-" in folder}


def test_this_host_has_only_cgroup_v2():
    assert Path("/proc/self/cgroup").read_text().count("\n") == 1
    assert Path("/sys/fs/cgroup/cgroup.controllers").exists()


@pytest.mark.parametrize("user", [0, USER], ids=["root", "rootless"])
def test_started_from_a_shell_it_gets_limits_and_moves_no_one_else(user):
    before = sandbins_cgroups()
    shell = [
        "bash",
        "-c",
        'cat /proc/$$/cgroup; "$@" < /dev/null; cat /proc/$$/cgroup',
        "bash",
        *PAST_ITS_MEMORY,
    ]
    # Where a login's shell would be: in its user's slice, in a scope that is not delegated.
    login = ["systemd-run", "--quiet", "--scope", f"--slice=user-{user}.slice"]
    environment = os.environ | {
        "HOME": "/home/user" if user else "/root",
        "XDG_RUNTIME_DIR": f"/run/user/{user}",
    }
    del environment["XDG_CACHE_HOME"]
    if user:
        subprocess.run(["install", "-d", "-m700", f"-o{user}", f"/run/user/{user}"], check=True)
        subprocess.run(["systemctl", "start", f"user@{user}"], check=True)
    command = [*login, *(as_ordinary_user(shell) if user else shell)]
    cgroup, result, cgroup_after = subprocess.check_output(command, env=environment).splitlines()
    assert cgroup == cgroup_after
    assert [json.loads(result)[key] for key in ("verdict", "limitedBy")] == [
        "memory_limit",
        "cgroup",
    ]
    eventually(lambda: sandbins_cgroups() == before)


def test_several_engine_processes_share_one_parent_cgroup():
    before = sandbins_cgroups()
    line = {
        "language": "bash",
        "code": "head -c 15M /dev/zero > x",
        "limits": {"memoryBytes": 8 << 20},
    }
    scope = ["systemd-run", "--quiet", "--scope", "-pDelegate=yes", "-pOOMPolicy=continue"]
    command = [*scope, *COMMAND, "batch", "-", "--processes", "2", "--pool-size", "0"]
    done = subprocess.run(command, input=json.dumps(line).encode(), stdout=subprocess.PIPE)
    assert json.loads(done.stdout)["verdict"] == "memory_limit"
    eventually(lambda: sandbins_cgroups() == before)


@pytest.mark.parametrize("step_s", [86_400, -86_400])
def test_a_step_of_the_wall_clock_moves_no_deadline(serve, step_s):
    server = serve("--languages", "node.enabled=no,c.enabled=no", "--anonymous-per-hour", "2")
    ids = [
        server.submit("echo up; read", "bash", limits={"wallClockMs": ms}) for ms in (1500, 30_000)
    ]
    with server.watch(ids[0]) as doomed, server.watch(ids[1]) as patient:
        for watcher in (doomed, patient):
            watcher.until_output("up")
        time.clock_settime(time.CLOCK_REALTIME, time.time() + step_s)
        try:
            timed_out = doomed.rest()[-1]["result"]
            patient.send("stdin", text="\n")
            finished = patient.rest()[-1]["result"]
            refusal = server.post("", "bash").json
        finally:
            time.clock_settime(time.CLOCK_REALTIME, time.time() - step_s)
    assert (timed_out["verdict"], finished["verdict"]) == ("timeout", "ok")
    assert 1400 < timed_out["durationMs"] < finished["durationMs"] + 1000 < 31_000
    assert 3_500_000 < refusal["retryAfterMs"] <= 3_600_000


def test_the_unit_serves_as_an_ordinary_user_and_outlives_an_oom_kill():
    Path("/usr/local/bin/sandbin").write_text(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"\n')
    Path("/usr/local/bin/sandbin").chmod(0o755)
    languages = "SANDBIN_LANGUAGES=go.enabled=no,node.enabled=no,c.enabled=no"
    Path("/etc/sandbin.env").write_text(f"PYTHONPATH={os.environ['PYTHONPATH']}\n{languages}\n")
    shutil.copy("deploy/sandbin.service", "/etc/systemd/system")
    subprocess.run(["/usr/sbin/useradd", "--system", "sandbin"], check=True)
    # This machine has not booted as far as the targets that a service waits for.
    subprocess.run(["systemctl", "start", "--job-mode=ignore-dependencies", "sandbin"], check=True)
    eventually(lambda: ":1F90 00000000:0000 0A" in Path("/proc/net/tcp").read_text())
    with sandbin.Client() as client:
        assert (
            client.run("python", "x = b'x' * (30 << 20)", limits={"memory_bytes": "8M"}).verdict
            == "memory_limit"
        )
        run = client.stream("bash", "sleep 1; echo finished")
        next(run)
        subprocess.run(["systemctl", "stop", "sandbin"], check=True)
        assert run.result().stdout == "finished\n"
    assert Path(f"/var/lib/sandbin/runs/{run.id}.json").owner() == "sandbin"


def test_it_works_as_the_first_process_of_a_container():
    """What `--privileged --cgroupns=private` gives: namespaces, and a cgroup that looks like the root."""
    script = 'mount -t tmpfs none /run; umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec "$@"'
    confined = ["unshare", "--cgroup", "--mount-proc", "sh", "-ec", script, "sh", *PAST_ITS_MEMORY]
    with own_cgroups(0) as cgroups:
        container = ["unshare", "--pid", "--fork", *inside(cgroups, confined)]
        done = subprocess.run(container, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert '"memory_limit"' in done.stdout, done.stderr
