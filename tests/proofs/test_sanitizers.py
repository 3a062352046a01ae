"""Most of the engine's tests, with all the native code built under ASan and UBSan."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.proofs.rebuild import edit, rebuild, rebuild_helper
from tests.proofs.stage import WORKSPACES, run_tests

pytestmark = pytest.mark.needs("c")

FLAGS = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
FILES = [
    "sandbox/test_layers",
    "sandbox/test_reach",
    "execution/test_verdicts",
    "compile/test_compiler",
    "sandbox/test_pool",
    "sandbox/test_templates",
    "languages/test_same_answers",
    "sandbox/test_syscalls",
]
# It reads all of a process's memory, and ASan maps terabytes.
LEFT_OUT = [
    "languages/test_same_answers.py::test_a_runs_data_is_in_no_template_or_later_guests_memory"
]


@pytest.fixture(scope="module")
def findings(staged):
    """Builds the copy, and gives a function that returns what the sanitizers have printed since."""
    os.mkfifo(pipe := staged / "findings")
    pipe.chmod(0o666)
    hook = staged / "sandbin" / "_native" / "findings.so"
    source = Path(__file__).with_name("findings.c")
    (copy := staged / "csrc" / "common" / source.name).write_text(
        f'#define FINDINGS "{pipe}"\n{source.read_text()}'
    )
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", hook, copy], check=True)
    rebuild(staged, *FLAGS)
    rebuild_helper(staged, *FLAGS)
    devices = '        entries += [("device", path, path) for path in _DEVICES]\n'
    more = f'        entries += [("device", "/dev/findings", "{pipe}"), ("copy", "/findings.so", "{hook}")]\n'
    edit(staged, "sandbin/engine/sandbox/rootfs.py", devices, devices + more)
    # A template has to load ASan first. What its guests execute does without.
    edit(
        staged,
        "sandbin/engine/sandbox/spawners.py",
        '"SANDBIN_TEMPLATE":',
        '"LD_PRELOAD": "/findings.so libasan.so.8", "SANDBIN_TEMPLATE":',
    )
    edit(
        staged,
        "sandbin/engine/languages/guest/sitecustomize.py",
        "    module_spec = ",
        "    del os.environ['LD_PRELOAD']\n    module_spec = ",
    )
    fd = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)

    def read():
        with contextlib.suppress(BlockingIOError):
            return os.read(fd, 1 << 16).decode(errors="replace")
        return ""

    yield read
    os.close(fd)


def run_sanitized(staged, *arguments):
    preload = {"LD_PRELOAD": f"{staged}/sandbin/_native/findings.so libasan.so.8"}
    return run_tests(staged, "--without=go", *arguments, env=preload)


@pytest.mark.timeout(900)
def test_the_sanitizers_find_nothing(staged, findings):
    chosen = [
        *(f"tests/engine/{name}.py" for name in FILES),
        "tests/runs/test_files.py",
        *WORKSPACES,
    ]
    done = run_sanitized(staged, *chosen, *(f"--deselect=tests/engine/{name}" for name in LEFT_OUT))
    assert findings() == ""
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("start", ["forked", "executed"])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("memset(&report, 0, sizeof report + (getpid() > 0));", "stack-buffer-overflow"),
        ("report.error = __INT_MAX__ + getpid();", "signed integer overflow"),
    ],
    ids=["ASan", "UBSan"],
)
def test_they_would_find_a_fault_in_init(staged, findings, start, fault, said):
    original = (init := staged / "csrc/init/main.c").read_text()
    try:
        edit(
            staged,
            "csrc/init/main.c",
            "    end_the_rest();\n",
            f"    end_the_rest();\nif (report.was_stopped) {fault}\n",
        )
        rebuild(staged, *FLAGS, "-w", "-includestring.h", changed=[init])
        run_sanitized(
            staged,
            f"tests/engine/sandbox/test_layers.py::test_only_the_scratch_folders_are_writable[{start}]",
        )
    finally:
        init.write_text(original)
        rebuild(staged, *FLAGS, changed=[init])
    assert said in findings()
