"""Takes each layer out of a copy of the project, and sees the test that guards it fail.

The spawner's own namespaces always stay, and no guest here is a bomb.
"""

import os

import pytest

from sandbin.engine.host.cgroup_mounts import find_hierarchies
from tests.proofs.rebuild import edited, rebuild
from tests.proofs.stage import run_tests

pytestmark = pytest.mark.needs("root", "c")

SETUP, GUEST, FILTER = (f"csrc/init/{name}.c" for name in ("setup", "exec", "seccomp"))
ROOT = "csrc/spawner/root.c"
CGROUP = "sandbin/engine/sandbox/cgroup.py"

NETWORK = "csrc/init/network.c"
NAMESPACES = "sandbox/test_layers.py::test_the_guest_has_its_own_namespaces[forked]"
PRIVILEGE = (
    "sandbox/test_layers.py::test_the_guest_has_no_privilege_and_only_its_three_streams[forked]"
)
MOUNTS = "sandbox/test_layers.py::test_only_the_scratch_folders_are_writable[forked]"
MEMBERSHIP = "sandbox/test_layers.py::test_the_guest_is_in_its_own_cgroup_with_its_rlimits[forked]"
CANARIES = "sandbox/test_reach.py::test_no_canary_is_seen_or_changed[forked]"


def without_step(name):
    return SETUP, f'    {{"{name}", ', "    // "


def without_namespace(kind):
    flags = "CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP"
    return SETUP, flags, f"({flags}) & ~CLONE_NEW{kind}"


# With no pool, or parked sandboxes would mount over each other and nothing would run. An earlier
# sandbox's /proc then covers the one through which init keeps its network.
NO_MOUNT_NAMESPACE = [
    without_namespace("NS"),
    (NETWORK, 'sandbox->network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)', "0"),
    ("tests/engine/starts.py", "pool_size = 1", "pool_size = 0"),
]
NO_NETWORK_NAMESPACE = [
    (NETWORK, "TRY(unshare(CLONE_NEWNET));", ""),
    (NETWORK, "TRY(raise_loopback());", "(void)raise_loopback;"),
]
# The filter then goes in early, while init has the capability that stands in for the flag.
NO_NO_NEW_PRIVS = [
    (SETUP, "return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);", "return 0;"),
    (
        SETUP,
        "    TRY(keep_capabilities(1U",
        "    TRY(install_filter(false));\n    sandbox->socket_calls = -1;\n    TRY(keep_capabilities(1U",
    ),
    without_step("install filter"),
]
INIT_UNGUARDED = [
    (SETUP, "return prctl(PR_SET_DUMPABLE, 0); /* denies", "return 0; /* denies"),
    ("csrc/init/handover.c", "return prctl(PR_SET_DUMPABLE, 0);", "return 0;"),
    (SETUP, "TRY(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_LEASE, 0, 0));", ""),
]

# The edits, the test that must fail, and what its failure must say.
LAYERS = {
    "user namespace": ([without_step("enter user namespace")], NAMESPACES, "user:["),
    "PID namespace": (
        [("csrc/spawner/requests.c", "(CLONE_NEWPID | sharing,", "(sharing,")],
        NAMESPACES,
        "pid:[",
    ),
    "mount namespace": (NO_MOUNT_NAMESPACE, NAMESPACES, "mnt:["),
    "network namespace": (NO_NETWORK_NAMESPACE, CANARIES, "listener, neighbour"),
    "no second use of a network": (
        [(NETWORK, "close_and_clear(&sandbox->network, 1);", "")],
        "sandbox/test_network.py::test_a_network_that_had_a_socket_serves_no_other_run[forked-udp]",
        "it served again",
    ),
    "IPC namespace": ([without_namespace("IPC")], NAMESPACES, "ipc:["),
    "UTS namespace": ([without_namespace("UTS")], NAMESPACES, "uts:["),
    "cgroup namespace": ([without_namespace("CGROUP")], NAMESPACES, "cgroup:["),
    "read-only root": ([(ROOT, '"/", 0, READ_ONLY)', '"/", 0, NO_SUID)')], MOUNTS, "'/'"),
    "read-only settings": (
        [(SETUP, "settings[n], 0, READ_ONLY", "settings[n], 0, NO_SUID")],
        "host/test_odd_hosts.py::test_the_kernels_settings_are_read_only[forked]",
        "/proc/sys",
    ),
    "read-only toolchains": (
        [(ROOT, "READ_ONLY | NO_SUID | NO_DEVICES", "NO_SUID")],
        MOUNTS,
        "'/usr'",
    ),
    "toolchains alone": (
        [("sandbin/engine/languages/toolchains.py", "normpath(bind)", "dirname(bind)")],
        CANARIES,
        "hostfile",
    ),
    "covers": (
        [("sandbin/engine/sandbox/rootfs.py", "hidden.append(seen_at)", "pass")],
        CANARIES,
        "cache, data",
    ),
    "own environment": (
        [
            (
                "sandbin/engine/languages/placeholders.py",
                "**_ENVIRONMENT,",
                "**__import__('os').environ,",
            )
        ],
        CANARIES,
        "environment",
    ),
    "host uid": (
        [
            ("sandbin/engine/host/host.py", " if is_root() else None", " and None"),
            without_step("leave the host's root"),
        ],
        PRIVILEGE,
        "'0' not in",
    ),
    "capabilities": (
        [(GUEST, "    TRY(keep_capabilities(guest_capabilities(sandbox), 0));\n", "")],
        PRIVILEGE,
        "CapPrm",
    ),
    "bounding set": (
        [(SETUP, "prctl(PR_CAPBSET_DROP,", "prctl(PR_CAPBSET_READ, 999, ")],
        PRIVILEGE,
        "CapBnd",
    ),
    "no_new_privs": (NO_NO_NEW_PRIVS, PRIVILEGE, "('0', '2')"),
    "init's guard": (INIT_UNGUARDED, CANARIES, "'init' =="),
    "closed descriptors": (
        [(GUEST, "[STDIN_FILE_FD] = file}", "[STDIN_FILE_FD] = file, CONTROL_FD}")],
        CANARIES,
        "verdict",
    ),
    "filter": ([without_step("install filter")], PRIVILEGE, "('1', '0')"),
    "ABI check": (
        [(FILTER, "IF_EQUAL(NATIVE_ARCH, 1, 0)", "IF_EQUAL(NATIVE_ARCH, 1, 1)")],
        "sandbox/test_syscalls.py::test_getpid_through_a_foreign_abi_is_refused",
        "-38",
    ),
    "socket rule": (
        [(FILTER, "[__NR_socket] = RULE(ordinary_sockets_only)", "[__NR_socket] = RULE(allow)")],
        "sandbox/test_syscalls.py::test_no_socket_family_but_unix_inet_and_routing_can_be_opened",
        "'1 3'",
    ),
    "cgroup": (
        [("csrc/spawner/requests.c", "sandbox->cgroup.v2, &any", "-1, &any")],
        MEMBERSHIP,
        "/run-",
    ),
    "memory limit": (
        [(CGROUP, "str(limits.memory_bytes)", "str(1 << 30)")],
        "execution/test_verdicts.py::test_memory_past_the_limit_is_killed",
        "'ok'",
    ),
    "process limit": (
        [(CGROUP, "str(limits.pids + _INIT)", "'100'")],
        "execution/test_verdicts.py::test_pids_counts_the_guests_own_processes_exactly",
        "('ok', '', 0)",
    ),
    "CPU limit": (
        [(CGROUP, "unlimited if percent is None", "unlimited if True")],
        "execution/test_verdicts.py::test_cpu_percent_throttles",
        "cpu_ms",
    ),
    "rlimits": ([("csrc/common/limits.c", "if (limits[n].value)", "if (0)")], MEMBERSHIP, "'256'"),
    "scratch size": (
        [
            (SETUP, "request->scratch_bytes,", "64 << 20,"),
            ("sandbin/engine/sandbox/sandbox.py", "if size != self._scratch_size", "if False"),
        ],
        "execution/test_verdicts.py::test_tmpfs_is_one_size_for_all_folders_beside_the_program[0]",
        "No space",
    ),
}
INSIDE = "../images/test_containment.py::test_"
LAYERS |= {
    "root's few capabilities": (
        [("csrc/init/users.c", "1U << CAP_CHOWN", "1U << CAP_SYS_ADMIN | 1U << CAP_CHOWN")],
        f"{INSIDE}root_inside_has_few_capabilities_and_every_other_layer",
        str(1 << 21 | 1275),
    ),
    "root's own host ids": (
        [
            ("sandbin/engine/overlay.py", "stack.callback(claim.close)", "claim.close()"),
            (
                "sandbin/engine/host/uids.py",
                "([], self._ranges)",
                "([*self._ranges], self._ranges)",
            ),
        ],
        f"{INSIDE}overlapping_sandboxes_share_no_host_id",
        "- 65536",
    ),
    "no devices in an image": (
        [("csrc/common/image.c", "MS_NOSUID | MS_NODEV", "0")],
        f"{INSIDE}the_root_has_no_other_layer_and_no_device",
        "nodev",
    ),
    "the unpacker's view": (
        [("csrc/init/overlay.c", "return umount2(LAYERS_FOLDER, MNT_DETACH);", "return 0;")],
        f"{INSIDE}only_a_sandbox_reads_a_layer",
        "/layers",
    ),
    "paths within an image": (
        [("sandbin/engine/images/guest/tree.py", "if os.path.islink(here):", "if False:")],
        "../images/test_unpacking.py::test_no_path_or_link_leads_out_of_the_root",
        "was refused",
    ),
}
if len(find_hierarchies()) > 1:  # on v2, sockets are under the memory limit itself
    LAYERS["socket memory"] = (
        [(CGROUP, "if _V1_SOCKET_BYTES not in", "if _V1_SOCKET_BYTES in")],
        "sandbox/test_exhaustion.py::test_socket_buffers_are_bounded_on_the_host",
        "queued_tcp_bytes",
    )


@pytest.fixture(scope="module")
def built(staged):
    rebuild(staged)
    return staged


@pytest.mark.parametrize("layer", LAYERS)
def test_a_test_fails_without(built, layer):
    edits, guard, said = LAYERS[layer]
    path = os.path.normpath(f"tests/engine/{guard}")
    with edited(built, edits):
        # With CI set, pytest shortens no message.
        done = run_tests(built, "-vv", path, env={"CI": "true"})
    complaints = [line for line in done.stdout.splitlines() if line.startswith("E ")]
    assert f"FAILED {path}" in done.stdout, done.stdout
    assert any(said in line for line in complaints), done.stdout
