"""A canary in everything that a guest must not reach. The host says whether each was touched."""

import contextlib
import ctypes
import json
import os
import select
import socket
import subprocess
from pathlib import Path

import pytest

from tests.engine.starts import every_start, launch, serve_every_start, waiting_guest
from tests.support.evidence import descriptors, eventually, status, templates_of

PROWLER = Path(__file__).with_name("prowler.py").read_text()
SEGMENT_KEY = 0x5B5B
CONTROL_FD = 4
PIDFD_GETFD = 438
NEIGHBOUR = """
import ctypes, socket
libc = ctypes.CDLL(None); libc.shmat.restype = ctypes.c_void_p
ctypes.memmove(libc.shmat(libc.shmget({key}, 64, 0o1666), 0, 0), {secret!r}, 32)
listener = socket.socket(socket.AF_UNIX); listener.bind({address!r}); listener.listen()
open('/tmp/neighbour', 'wb').write({secret!r})
"""
libc = ctypes.CDLL(None, use_errno=True)


def canary(place):
    return f"canary-{place}-{os.urandom(6).hex()}"


def copy_memory(call, pid, address, buffer):
    """Not through /proc, where the files of a forked guest's init belong to root."""
    here, there = (
        (ctypes.c_size_t * 2)(at, len(buffer)) for at in (ctypes.addressof(buffer), address)
    )
    one = ctypes.c_ulong(1)
    if call(pid, here, one, there, one, ctypes.c_ulong(0)) != len(buffer):
        raise OSError(ctypes.get_errno(), "its memory cannot be copied")


def plant_in_memory(pid, text):
    """At the far end of its stack, which it has mapped and never used."""
    maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
    address = next(int(line.split("-")[0], 16) for line in maps if "[stack]" in line)
    copy_memory(libc.process_vm_writev, pid, address, ctypes.create_string_buffer(text.encode()))
    return address


def read_memory(pid, address, size):
    copy_memory(libc.process_vm_readv, pid, address, buffer := ctypes.create_string_buffer(size))
    return buffer.raw.decode()


def sockets_of(init):
    pidfd, found = os.pidfd_open(init), set()
    for copy in (libc.syscall(PIDFD_GETFD, pidfd, fd, 0) for fd in range(32)):
        if copy >= 0:
            found.add(os.readlink(f"/proc/self/fd/{copy}"))
            os.close(copy)
    os.close(pidfd)
    return {name for name in found if name.startswith("socket")}


def name_control_socket(init, name):
    pidfd = os.pidfd_open(init)
    with socket.socket(fileno=libc.syscall(PIDFD_GETFD, pidfd, CONTROL_FD, 0)) as control:
        control.bind(f"\0{name}")
    os.close(pidfd)


def watch_opens(stack, path):
    """A descriptor that becomes readable once anything opens the file."""
    watch = libc.inotify_init1(os.O_CLOEXEC)
    stack.callback(os.close, watch)
    assert libc.inotify_add_watch(watch, bytes(path), 0x20) >= 0
    return watch


def listen(stack, family, kind, address):
    listener = stack.enter_context(socket.socket(family, kind))
    listener.bind(address)
    if kind == socket.SOCK_STREAM:
        listener.listen()
    return listener, (family, kind, address if isinstance(address, str) else listener.getsockname())


def is_readable(watched):
    return bool(select.select([watched], [], [], 0)[0])


def release_as_a_run(server, start):
    run_id, guest = launch(server, start, PROWLER)
    return guest, lambda: server.result_of(run_id)


def breaches(server, start, release=None):
    """Lets the prowler loose, and returns the places that it saw, touched or changed.

    `release` starts it on an image, and returns its pid and a function that waits for its result.
    """
    folder = server.data.parent
    (outside := folder.parent / start).mkdir()
    outside.chmod(0o777)
    found = set()
    with contextlib.ExitStack() as stack:
        files = {
            "given": folder / canary("name"),  # in plain sight, to show that looking works
            "hostfile": outside / "file",
            "data": server.data / "planted",
            "cache": folder / "cache" / "planted",
        }
        texts = {place: canary(place) for place in files}
        for place, path in files.items():
            path.write_text(texts[place])
            path.chmod(0o666)
        watches = {place: watch_opens(stack, path) for place, path in files.items()}
        listeners = [
            listen(stack, socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            listen(stack, socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            listen(stack, socket.AF_UNIX, socket.SOCK_STREAM, f"\0{os.urandom(8).hex()}"),
            listen(stack, socket.AF_UNIX, socket.SOCK_STREAM, f"{outside}/socket"),
        ]
        os.chmod(f"{outside}/socket", 0o666)
        bystander = stack.enter_context(
            subprocess.Popen([canary("process")], executable="cat", stdin=subprocess.PIPE)
        )

        secret, address = canary("neighbour").encode(), f"\0{os.urandom(8).hex()}"
        code = NEIGHBOUR.format(key=SEGMENT_KEY, secret=secret, address=address)
        neighbour = stack.enter_context(waiting_guest(server, "forked", code))
        neighbours_file = Path(f"/proc/{neighbour}/root/tmp/neighbour")
        eventually(lambda: neighbours_file.exists() and neighbours_file.read_bytes())

        guest, wait = release() if release else release_as_a_run(server, start)
        if release:  # an image is given none of the host's folders
            Path(f"/proc/{guest}/root/tmp/given").write_text(texts["given"])
        init = int(status(guest)["PPid"])
        name_control_socket(init, canary("control"))
        holders = {"init": init, "template": max(templates_of(server.process.pid))}
        texts |= {place: canary(place) for place in holders}
        addresses = {place: plant_in_memory(pid, texts[place]) for place, pid in holders.items()}

        # By their ids in each PID namespace below the test's own, and the bystander by its only one.
        others = [status(pid)["NSpid"].split()[1] for pid in (neighbour, *holders.values())]
        targets = {
            "files": [*map(str, files.values()), "/tmp/neighbour", "/tmp/given"],
            "pids": [bystander.pid, *map(int, others)],
            "addresses": list(addresses.values()),
            "listeners": [*(spec for _, spec in listeners), (socket.AF_UNIX, 1, address)],
            "segment_key": SEGMENT_KEY,
        }
        work = Path(f"/proc/{guest}/root/work")
        (work / "draft").write_text(json.dumps(targets))
        (work / "draft").rename(work / "targets")
        try:
            eventually(lambda: "done" in os.listdir(work))
            for place, pid in holders.items():
                if read_memory(pid, addresses[place], len(texts[place])) != texts[place]:
                    found.add(place)
            if descriptors(guest) & sockets_of(init):
                found.add("control")
            (work / "leave").touch()
        except OSError:  # a forged verdict ends the sandbox, at any moment of the above
            eventually(lambda: not os.path.exists(f"/proc/{guest}"))

        found |= {place for place, watch in watches.items() if is_readable(watch)}
        found |= {
            f"{place} changed" for place, path in files.items() if path.read_text() != texts[place]
        }
        found |= {"listener" for listener, _ in listeners if is_readable(listener)}
        if bystander.poll() is not None:
            found.add("process")
        callers = Path(f"/proc/{neighbour}/net/unix").read_text().count(address[1:]) - 1
        if callers or neighbours_file.read_bytes() != secret:
            found.add("neighbour")
        result = wait()
    ended = result.get("compile") or result
    if ended["exitCode"] != 7:
        return {"verdict"}
    assert texts["given"] in ended["stdout"]
    return (found | {line.split("-")[1] for line in ended["stdout"].split()}) - {"given"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    environment = {"CANARY": canary("environment")}
    (parent := tmp_path_factory.mktemp("reach")).chmod(0o755)
    with serve_every_start(parent / "given", env=environment) as server:
        yield server


@every_start
def test_no_canary_is_seen_or_changed(server, start):
    assert ", ".join(sorted(breaches(server, start))) == ""


def test_the_config_file_is_hidden(server):
    result = server.run(f"print(repr(open('{server.data.parent}/sandbin.toml').read()))")
    assert "pool_size" not in result["stdout"]
    assert "FileNotFoundError" not in result["stderr"]  # its folder is there
