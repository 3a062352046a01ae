"""Root inside gains nothing on the host, and no image is read with privilege. The host says so."""

import contextlib
import os
from pathlib import Path

import pytest

import sandbin
from sandbin.model.wire import result_to_json
from tests.engine.sandbox.test_reach import PROWLER, breaches, canary
from tests.engine.starts import serve_every_start
from tests.images.conftest import TOKEN, needs_debian
from tests.images.looks import loop_devices_in, tree_at, waiting_process
from tests.images.making import debian_tar, entry, layer
from tests.support.evidence import descendants, eventually, named, status, unique_name
from tests.workspace.looks import sh

pytestmark = pytest.mark.needs("busybox")

# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE.
_OF_ROOT = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10))


def mounts_of(pid):
    lines = Path(f"/proc/{pid}/mounts").read_text().splitlines()
    return {words[1]: set(words[3].split(",")) for words in map(str.split, lines)}


def test_root_inside_has_few_capabilities_and_every_other_layer(on):
    with waiting_process(on()) as pid:
        fields = status(pid)
        assert {int(fields[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")} == {_OF_ROOT}
        assert (fields["NoNewPrivs"], fields["Seccomp"]) == ("1", "2")
        assert "0" not in fields["Uid"].split() + fields["Gid"].split()
        assert set(os.listdir(f"/proc/{pid}/fd")) == {"0", "1", "2"}
        assert "/run-" in Path(f"/proc/{pid}/cgroup").read_text()
        for kind in ("user", "pid", "mnt", "net", "ipc", "uts", "cgroup"):
            assert os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")


def test_the_root_has_no_other_layer_and_no_device(on):
    with waiting_process(on()) as pid:
        mounts = mounts_of(pid)
    writable = {point for point, options in mounts.items() if "rw" in options}
    assert writable == {"/", "/work", "/dev/shm", "/dev/pts", "/proc"}
    assert mounts["/"] & mounts["/work"] >= {"nosuid", "nodev"}
    assert {point.split("/")[1] for point in mounts} <= {
        "",
        "work",
        "dev",
        "proc",
        "sys",
        ".sandbin",
    }


@pytest.mark.needs("root")
def test_overlapping_sandboxes_share_no_host_id(on):
    with waiting_process(on()) as one, waiting_process(on()) as other:
        maps = [Path(f"/proc/{pid}/uid_map").read_text().split() for pid in (one, other)]
    assert {(inner, count) for inner, _, count in maps} == {("0", "65536")}
    low, high = sorted(int(outer) for _, outer, _ in maps)
    assert 65536 <= low <= high - 65536


def test_root_changes_nothing_that_is_shared(on, make, data_dir):
    image = make(layer(entry(name := unique_name(), "shared", mode=0o644)))
    sh(on(image), "true")
    [stored] = data_dir.glob(f"layers-v1/*/*/f/{name}")
    before = tree_at(stored.parent), os.stat("/dev/null"), os.uname().nodename
    attempts = f"""echo spoiled > /{name}; chmod 777 /{name}; chown 5 /{name}
    chmod 0 /dev/null; chown 5 /dev/null; hostname other; echo 1 > /proc/sys/vm/drop_caches && echo set
    mknod /disk b 8 0 && echo made; mount -t tmpfs none /root && echo mounted
    mount -o remount,rw /.sandbin; touch /.sandbin/init && echo touched; chroot / true && echo entered
    ip link set lo down && echo down; renice -n -5 $$ && echo raised; kill -9 1; echo end"""
    assert on(image).run_command("sh", ["-c", attempts]).stdout == "end\n"
    after = tree_at(stored.parent), os.stat("/dev/null"), os.uname().nodename
    assert (after[0], after[1][:6], after[2]) == (before[0], before[1][:6], before[2])
    assert sh(on(image), f"cat /{name}") == "shared"


def test_a_commit_follows_no_link_to_the_host(on, tmp_path):
    (secret := tmp_path / "secret").write_text(text := canary("hostfile"))
    workspace = on()
    sh(workspace, f"ln -s {secret} /file; ln -s {tmp_path} /folder; ln -s {tmp_path} /etc/x")
    sh(workspace, "echo more > /more; rm -r /etc; ln -s /folder /etc")
    assert text not in workspace.run_command("cat", ["/file", "/folder/secret"]).stdout
    assert os.listdir(tmp_path) == ["secret"]


def test_only_a_sandbox_reads_a_layer(images, tmp_path, monkeypatch):
    (path := tmp_path / "root.tar").write_bytes(data := layer(entry(unique_name())))
    seen = []

    def is_unpacker(pid):
        with contextlib.suppress(OSError):
            return b"guest.unpacker" in Path(f"/proc/{pid}/cmdline").read_bytes()

    def pieces_of(_):
        pid = eventually(lambda: next(filter(is_unpacker, descendants(os.getpid())), None))
        seen.append((status(pid), mounts_of(pid), os.readlink(f"/proc/{pid}/ns/net")))
        yield data

    monkeypatch.setattr("sandbin.images.storing.pieces_of", pieces_of)
    images.import_(path, unique_name())
    [(fields, mounts, network)] = seen
    assert (int(fields["CapEff"], 16), fields["Seccomp"]) == (_OF_ROOT, "2")
    assert "0" not in fields["Uid"].split() and network != os.readlink("/proc/self/ns/net")
    assert "noexec" in mounts["/image"] and "/layers" not in mounts


@pytest.mark.needs("root")
def test_a_scratch_disk_goes_with_its_sandbox(alone, busybox, tmp_path):
    with alone() as workspaces:
        workspaces.images.import_(busybox, "busybox")
        with waiting_process(workspaces.create("w", image="busybox")):
            assert loop_devices_in(tmp_path)
            assert str(tmp_path) not in Path("/proc/self/mounts").read_text()
    eventually(lambda: not loop_devices_in(tmp_path))


@pytest.fixture(scope="module")
def prowled(tmp_path_factory):
    """A server with every start and Debian, and its operator's client."""
    env = {"CANARY": canary("environment"), "SANDBIN_TOKEN": TOKEN}
    (parent := tmp_path_factory.mktemp("reach")).chmod(0o755)
    with (
        serve_every_start(parent / "given", env=env) as server,
        sandbin.Client(server.url, token=TOKEN) as client,
    ):
        client.images.update(client.images.import_(debian_tar(), "debian").name, shared=True)
        yield server, client


@needs_debian
@pytest.mark.one_machine
@pytest.mark.parametrize("start", ["untrusted", "trusted", "root"])
def test_no_canary_is_seen_or_changed_from_an_image(prowled, start):
    server, client = prowled
    client.images.update("debian", trusted=start == "trusted")
    naming = f"with open('/proc/self/comm', 'w') as comm: comm.write('{(name := unique_name())}')\n"

    def release():
        if start == "root":
            workspace = client.workspaces.create(name, image="debian")
            workspace.write("main.py", naming + PROWLER)
            wait = workspace.run_command("python3", ["main.py"], detached=True).wait
        else:
            assert client.run("python", "", image="debian").verdict == "ok"  # so that it is warm
            wait = client.stream("python", naming + PROWLER, image="debian").result
        return eventually(lambda: named(name))[0], lambda: result_to_json(wait())

    assert ", ".join(sorted(breaches(server, start, release))) == ""
