"""The engine's tests as an ordinary user here, and as root and that user on pure cgroup v2."""

import os
import shlex

import pytest

from tests.proofs.machine import STAGED_AT, boot
from tests.proofs.stage import IMAGES, WORKSPACES, pytest_command, run_tests, variables
from tests.support.cgroups import USER

# Emulation is some twenty times slower, so the machine runs what depends on the kind of host.
EVERYTHING = bool(os.environ.get("ALL_TESTS"))
ON_V2 = [
    "--without=node",
    "tests/engine/sandbox/test_layers.py::test_the_guest_has_its_own_namespaces",
    "tests/engine/sandbox/test_layers.py::test_the_guest_has_no_privilege_and_only_its_three_streams",
    "tests/engine/sandbox/test_layers.py::test_the_guest_is_in_its_own_cgroup_with_its_rlimits",
    "tests/workspace/test_hosts.py",
    *(
        f"tests/engine/execution/test_verdicts.py::test_{name}"
        for name in (
            "memory_past_the_limit_is_killed",
            "a_raised_memory_limit_is_really_there",
            "pids_counts_the_guests_own_processes_exactly",
            "cpu_percent_throttles",
            "cpu_time_counts_the_whole_tree",
        )
    ),
]
ON_V2_AS_ROOT_TOO = [
    *(
        f"tests/engine/sandbox/test_exhaustion.py::test_an_attack_harms_only_itself[{attack}-forked]"
        for attack in ("forks", "memory in memfds", "pipe buffers")
    ),
    "tests/engine/sandbox/test_exhaustion.py::test_socket_buffers_are_bounded_on_the_host",
    "tests/proofs/inside_the_machine.py",
    "tests/workspace/test_overlay.py::test_a_committed_folder_can_be_renamed_by_the_system_call",
    "tests/workspace/test_sessions.py::test_a_discard_drops_all_since_the_last_checkpoint[embedded]",
    "tests/engine/sandbox/test_syscalls.py",
    "tests/engine/sandbox/test_reach.py::test_no_canary_is_seen_or_changed[forked]",
    "tests/engine/sandbox/test_pool.py::test_an_oom_kill_that_was_not_earned_is_not_memory_limit",
    "tests/cli/test_serve.py::test_sigkill_leaves_no_guest_and_the_next_start_sweeps_only_the_dead",
]
AS_A_USER = [
    *(
        f"tests/engine/sandbox/test_{name}.py"
        for name in ("layers", "reach", "network", "syscalls", "templates", "tracing")
    ),
    "tests/engine/compile/test_compiler.py",
    "tests/engine/execution",
    "tests/engine/host",
    "tests/engine/languages/test_variants.py::test_forks_of_one_template_share_no_random_numbers",
]


@pytest.mark.timeout(0 if EVERYTHING else 1600)
@pytest.mark.needs("root", "setpriv", "qemu-system-x86_64", "busybox", "systemd-run", "apt-get")
def test_the_engine_holds_on_pure_cgroup_v2(staged, tmp_path):
    chosen = [
        "--without=go",
        "--timeout=0",
        *(
            ["tests/engine", "--ignore=tests/engine/languages/test_cpython_suite.py"]
            if EVERYTHING
            else ON_V2
        ),
    ]
    settings = [f"--setenv={name}={value}" for name, value in variables(STAGED_AT).items()]
    unit = [
        "systemd-run",
        "--quiet",
        "--pipe",
        "--wait",
        "-pDelegate=yes",
        "-pOOMPolicy=continue",
        "--same-dir",
        *settings,
    ]
    script = [
        ["cd", STAGED_AT],
        [*unit, "-pUser=root", *pytest_command(*chosen, *ON_V2_AS_ROOT_TOO)],
        [*unit, f"-pUser={USER}", *pytest_command(*chosen, "--without=root")],
    ]
    console = boot(
        staged, "\n".join(map(shlex.join, script)), tmp_path, None if EVERYTHING else 1500
    )
    assert "script ended: 0" in console, console


@pytest.mark.timeout(0 if EVERYTHING else 900)
@pytest.mark.needs("root", "setpriv")
def test_the_engine_holds_for_an_ordinary_user(staged):
    # CPython's suite is compared with a run outside, where this user has no name.
    left_out = [
        "--without=root",
        "--without=go",
        "--ignore=tests/engine/languages/test_cpython_suite.py",
    ]
    chosen = ["tests/engine"] if EVERYTHING else AS_A_USER
    done = run_tests(staged, *chosen, *WORKSPACES, *IMAGES, *left_out, as_user=True)
    assert done.returncode == 0, done.stdout
