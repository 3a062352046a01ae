"""Walks every syscall number in a real sandbox, and compares with the allowlist's source."""

import errno
import platform
import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.needs("c")

CSRC = Path(__file__).parents[3] / "csrc" / "init"
CHECKED_BY_ARGUMENT = (
    "X(clone) X(socket) X(socketpair) X(prctl) X(setsockopt) X(ioctl) X(prlimit64) X(sendfile) X(splice) X(tee) "
    "X(personality) X(sync) X(syncfs)"
)
# The kernel lets these past every filter. Outside its own trampolines they only fail.
UNFILTERABLE = {335, 336} if platform.machine() == "x86_64" else set()

# Each call is made in a child of its own, with arguments that are invalid for nearly all.
WALK = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
int main(void) {
    int *error = mmap(0, 4, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (long number = 0; number < 1024; number++) {
        *error = 0;
        pid_t child = fork();
        if (child == 0) {
            ualarm(50000, 0);
            *error = syscall(number, -1L, -1L, -1L, -1L, -1L, -1L) < 0 ? errno : 0;
            _exit(0);
        }
        waitpid(child, 0, 0);
        printf("%d\n", *error);
    }
}
"""


def numbers(names):
    source = f'#include "syscalls.h"\n#define X(name) __NR_##name\nLIST {names}'
    command = ["gcc", "-E", "-P", f"-I{CSRC}", "-"]
    expanded = subprocess.run(command, input=source, capture_output=True, text=True, check=True)
    return set(map(int, re.findall(r"\d+", expanded.stdout.partition("LIST")[2])))


def test_exactly_the_listed_calls_reach_the_kernel(runner):
    result = runner.run("c", WALK, buffered=True, limits={"wall_clock_ms": "2m"})
    errors = dict(enumerate(map(int, result.stdout.split())))
    assert len(errors) == 1024
    privileged = numbers("PRIVILEGED_SYSCALLS(X) TRACING_SYSCALLS(X)")
    allowed = numbers(f"ALLOWED_SYSCALLS(X) {CHECKED_BY_ARGUMENT}")
    answered = {number for number, error in errors.items() if error != errno.ENOSYS}
    assert answered - UNFILTERABLE <= allowed | privileged
    assert {errors[number] for number in privileged} == {errno.EPERM}
    assert len(allowed - answered) < 5  # a few are newer than some kernels


def test_the_list_has_none_of_the_calls_that_exploits_begin_with():
    dangerous = """bpf perf_event_open io_uring_setup io_setup keyctl add_key request_key userfaultfd
        ptrace process_vm_readv process_vm_writev pidfd_getfd unshare setns clone3 mount fsopen
        open_tree move_mount open_by_handle_at init_module finit_module kexec_load vmsplice
        personality seccomp syslog quotactl fanotify_init mbind"""
    forbidden = numbers(" ".join(f"X({name})" for name in dangerous.split()))
    assert len(forbidden) == len(dangerous.split())
    assert not forbidden & numbers("ALLOWED_SYSCALLS(X)")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize(("number", "entry"), [(20, "int $0x80"), (0x40000000 + 39, "syscall")])
def test_getpid_through_a_foreign_abi_is_refused(runner, number, entry):
    code = f"""
#include <stdio.h>
int main(void) {{
    long answer = {number};
    __asm__ volatile("{entry}" : "+a"(answer) : : "rcx", "r8", "r9", "r10", "r11", "memory");
    printf("%d", (int)answer);
}}"""
    result = runner.run("c", code)
    # A kernel without the 32-bit entry point faults instead.
    assert result.stdout == str(-errno.ENOSYS) or result.signal == "SIGSEGV"


def test_no_socket_family_but_unix_inet_and_routing_can_be_opened(runner):
    code = """
import socket
for family in range(64):
    for kind in range(1, 11):
        try: socket.socket(family, kind); print(family, kind)
        except OSError: pass
"""
    opened = set(runner.run("python", code).stdout.splitlines())
    optional = {"10 1", "10 2"}  # IPv6
    assert opened - optional == {"1 1", "1 2", "1 5", "2 1", "2 2", "16 2", "16 3"}
