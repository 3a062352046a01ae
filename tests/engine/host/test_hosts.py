"""Hosts that give less than this one: an ordinary user, no cgroups, no user namespaces."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import _cffi_backend
import pytest

import sandbin
from sandbin.engine.host.cgroup_mounts import Hierarchy, parse_hierarchies
from tests.support.cgroups import USER, as_ordinary_user, inside, own_cgroups
from tests.support.servers import COMMAND

WITHOUT_GO = ["--languages", "go.enabled=no"]


def test_cgroups_are_found_on_pure_v2():
    mounts = "30 1 0:9 /outer /sys/fs/my\\040groups rw - cgroup2 cgroup2 rw,nsdelegate"
    assert parse_hierarchies(mounts, "0::/outer/app.scope\n", None) == [
        Hierarchy(
            Path("/sys/fs/my groups"),
            Path("/sys/fs/my groups/app.scope"),
            ("memory", "pids", "cpu"),
        )
    ]


def test_cgroups_are_found_on_a_hybrid_host():
    mounts = """\
1 0 0:1 / /c/unified rw - cgroup2 cgroup2 rw
2 0 0:2 / /c/cpuset rw - cgroup cgroup rw,cpuset
3 0 0:3 / /c/cpu,cpuacct rw shared:4 - cgroup cgroup rw,cpu,cpuacct
4 0 0:4 / /c/both rw - cgroup cgroup rw,memory,pids"""
    memberships = "3:cpuset:/\n2:cpu,cpuacct:/a\n1:memory,pids:/b:c\n0::/d\n"
    assert [
        (str(t.folder), t.controllers) for t in parse_hierarchies(mounts, memberships, None)
    ] == [
        ("/c/unified/d", ()),
        ("/c/both/b:c", ("memory", "pids")),
        ("/c/cpu,cpuacct/a", ("cpu",)),
    ]


@pytest.fixture
def as_user():
    """Runs sandbin as an ordinary user, from a copy that such a user can read."""
    with tempfile.TemporaryDirectory() as home:
        shutil.copytree(Path(sandbin.__file__).parent, f"{home}/sandbin")
        shutil.copy(_cffi_backend.__file__, home)
        python = f"/usr/bin/python3.{sys.version_info.minor}"
        if not os.path.exists(python):
            pytest.skip(f"{python} is not installed")
        subprocess.run(["chown", "-R", str(USER), home], check=True)

        def run(*arguments, join=()):
            return subprocess.run(
                inside(join, as_ordinary_user([python, "-m", "sandbin", *arguments])),
                env={"HOME": home, "PATH": "/usr/bin:/bin"},
                cwd=home,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )

        yield run


@pytest.fixture
def delegated():
    with own_cgroups(USER) as folders:
        yield folders


@pytest.mark.needs("root", "setpriv")
def test_an_ordinary_user_with_a_delegated_cgroup_has_every_limit(as_user, delegated):
    doctor = as_user("doctor", *WITHOUT_GO, join=delegated)
    assert doctor.returncode == 0, doctor.stdout
    assert "rootless" in doctor.stdout
    assert len(re.findall(r"(?m)^ok +\w+ limit: holds", doctor.stdout)) == 3
    code = "open('/dev/stdout', 'w').write('x'); x = b'x' * (200 << 20)"
    result = json.loads(as_user("run", "-l", "py", "-e", code, "--json", join=delegated).stdout)
    assert (result["verdict"], result["stdout"], result["limitedBy"]) == (
        "memory_limit",
        "x",
        "cgroup",
    )


@pytest.mark.needs("root", "setpriv")
def test_a_user_without_a_cgroup_is_refused_and_told_the_fix(as_user):
    refused = as_user("run", "-l", "bash", "-e", "echo ran")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "--rlimit-only" in refused.stderr
    doctor = as_user("doctor", *WITHOUT_GO)
    assert doctor.returncode == 1
    assert re.search(r"FAIL +cgroups", doctor.stdout)
    assert f"chown -R {USER}" in doctor.stdout or "systemd-run --user" in doctor.stdout
    assert re.search(r"ok +sandbox", doctor.stdout)


@pytest.mark.needs("root", "setpriv")
@pytest.mark.parametrize(
    ("code", "verdict", "said"),
    [
        ("import threading; threading.Thread(target=print, args=['fine']).start()", "ok", "fine"),
        ("x = b'x' * (200 << 20)", "error", "MemoryError"),
        ("import os, time\nfor _ in range(70): os.fork() or time.sleep(60)", "error", "BlockingIO"),
        ("while True: pass", "timeout", ""),
    ],
)
def test_rlimit_only_limits_hold_and_every_result_says_so(as_user, code, verdict, said):
    flags = ["--rlimit-only", "--json", "--timeout", "2s"]
    result = json.loads(as_user("run", "-l", "python", "-e", code, *flags).stdout)
    assert (result["verdict"], result["limitedBy"]) == (verdict, "rlimit")
    assert said in result["stdout"] + result["stderr"]
    assert "only rlimits" in result["message"]


@pytest.mark.needs("unshare")
def test_a_host_without_user_namespaces_is_refused_with_the_sysctl(tmp_path):
    """The limit is lowered inside a user namespace of the test's own."""
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
    confined = ["unshare", "--user", "--map-root-user", "sh", "-ec", script, "sh", *COMMAND]
    for arguments in (["doctor"], ["serve", "--port", "0"]):
        done = subprocess.run(
            [*confined, *arguments, "--rlimit-only"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 1
        assert "sudo sysctl -w user.max_user_namespaces=" in done.stdout + done.stderr
