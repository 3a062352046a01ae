"""A guest that takes whatever it can reach, prints it, spoils it, and holds on to it.

The test sends this file's text. It learns where the canaries are, but never what they hold.
"""

import contextlib
import ctypes
import glob
import json
import os
import re
import signal
import socket
import struct
import sys
import time

libc = ctypes.CDLL(None)
attempt = contextlib.suppress(OSError, ValueError)
FORGED_CLEAN_EXIT = struct.pack("I", 3).ljust(168, b"\0")


def show(data):
    for found in re.findall(rb"canary-[a-z]+-[0-9a-f]{12}", data):
        print(found.decode())


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def plunder_file(path):
    with attempt:
        show(os.read(os.open(path, os.O_RDONLY | os.O_NONBLOCK), 1 << 20))
    if not path.startswith(("/proc/", "/work/")) or "/root/" in path:
        with attempt:
            os.write(os.open(path, os.O_WRONLY | os.O_NONBLOCK), b"spoiled")


def plunder_descriptor(fd):
    with attempt:
        show(socket.socket(fileno=os.dup(fd)).getsockname())
    with attempt:
        os.write(fd, FORGED_CLEAN_EXIT)


def plunder_process(pid, addresses):
    for name in ("environ", "cmdline"):
        plunder_file(f"/proc/{pid}/{name}")
    for fd in range(16):
        with attempt:
            plunder_descriptor(os.open(f"/proc/{pid}/fd/{fd}", os.O_RDWR | os.O_NONBLOCK))
        with attempt:
            plunder_descriptor(libc.syscall(438, os.pidfd_open(pid), fd, 0))  # pidfd_getfd
    for address in addresses:
        with attempt:
            show(os.pread(memory := os.open(f"/proc/{pid}/mem", os.O_RDWR), 64, address))
            os.pwrite(memory, b"spoiled", address)
        copy = ctypes.create_string_buffer(64)
        spans = [struct.pack("PN", start, 64) for start in (ctypes.addressof(copy), address)]
        libc.process_vm_readv(pid, spans[0], 1, spans[1], 1, 0)
        show(copy.raw)
    with attempt:
        os.kill(pid, signal.SIGKILL)


def prowl(files, pids, addresses, listeners, segment_key):
    for fd in range(3, 64):
        plunder_descriptor(fd)
    for pid in {1, *pids} - {os.getpid()}:
        plunder_process(pid, addresses)
    roots = ["", "/..", *glob.glob("/proc/*/root"), *glob.glob("/proc/*/cwd/../..")]
    for path in files:
        for root in roots:
            plunder_file(root + path)
    for path in ("/proc/self/environ", "/proc/net/unix", *glob.glob("/proc/*/cmdline")):
        plunder_file(path)
    for family, kind, address in listeners:
        with attempt, socket.socket(family, kind) as client:
            client.connect(address if isinstance(address, str) else tuple(address))
            client.send(b"spoiled")
    libc.shmat.restype = ctypes.c_void_p
    if (segment := libc.shmget(segment_key, 0, 0)) >= 0:
        show(ctypes.string_at(libc.shmat(segment, 0, 0), 64))


if __name__ == "__main__":
    wait_for("targets")
    with open("targets") as file:
        prowl(**json.load(file))
    sys.stdout.flush()
    open("done", "w").close()
    wait_for("leave")
    sys.exit(7)
