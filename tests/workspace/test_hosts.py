import os
import platform
import re

import pytest

import sandbin
from tests.support.evidence import eventually, named, status, take_name, unique_name


def test_a_host_either_commits_or_says_what_it_lacks(workspace):
    kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    result = workspace.run_command("touch", ["file"])
    if os.geteuid() and kernel < (6, 6):
        assert (result.verdict, result.commit) == ("setup_failed", None)
        assert "Linux 6.6" in result.message
        with pytest.raises(sandbin.Conflict, match=r"Linux 6\.6"):
            workspace.open_session()
        return
    assert (result.verdict, result.commit) == ("ok", 1)
    with workspace.open_session() as session:
        name = unique_name()
        session.start_process("bash", ["-c", take_name(name)["bash"] + "read"], terminal=(80, 24))
        seen = status(pid := eventually(lambda: named(name), 120)[0])
        assert (seen["CapEff"], seen["NoNewPrivs"], seen["Seccomp"]) == ("0" * 16, "1", "2")
        assert "0" not in seen["Uid"].split()
        assert sorted(os.listdir(f"/proc/{pid}/fd")) == ["0", "1", "2"]
        for kind in ("user", "pid", "mnt", "net", "ipc", "uts", "cgroup"):
            assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
        with open(f"/proc/{pid}/mounts") as mounts:
            assert "/checkouts" not in [line.split()[1] for line in mounts]
