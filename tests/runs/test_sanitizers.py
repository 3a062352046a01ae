"""A program built with a sanitizer ends as it does on the host, or its result says why not."""

import subprocess

import pytest

import sandbin

pytestmark = pytest.mark.needs("c")

LIMITS = {"wall_clock_ms": "1m", "memory_bytes": "512M"}
CLEAN = "int main(void) { return 0; }"
LEAKY = "#include <stdlib.h>\nvoid *volatile p;\nint main(void) { for (int n = 0; n < 9; n++) p = malloc(72); p = 0; }"
OVERFLOW = "#include <stdlib.h>\nint main(int n, char **v) { volatile char *p = malloc(4); return p[n + 3]; }"
OWN_OPTIONS = '\nconst char *__asan_default_options(void) { return "exitcode=9:detect_leaks=1"; }'
# The flags, more source, and the variables that it runs with.
BUILDS = {
    "address": ("-fsanitize=address", "", {}),
    "with undefined": ("-fsanitize=undefined,address", "", {}),
    "static": ("-fsanitize=address -static-libasan", "", {}),
    "leak": ("-fsanitize=leak", "", {}),
    "options in the program": ("-fsanitize=address", OWN_OPTIONS, {}),
    "ASAN_OPTIONS": ("-fsanitize=address", "", {"ASAN_OPTIONS": "exitcode=7:detect_leaks=1"}),
    "LSAN_OPTIONS": ("-fsanitize=address", "", {"LSAN_OPTIONS": "exitcode=8"}),
}


@pytest.fixture(scope="module")
def tracing():
    with sandbin.Runner(tracing=True) as runner:
        yield runner


def script(flags, variables):
    assignments = " ".join(f"{name}={value}" for name, value in variables.items())
    return f"gcc -O2 {flags} a.c -o a && {assignments} ./a"


def both_ways(runner, source, flags, variables):
    """As a C run, and built by a bash run."""
    return [
        runner.run("c", source, compile_args=flags.split(), env=variables, limits=LIMITS),
        runner.run("bash", script(flags, variables), files={"a.c": source}, limits=LIMITS),
    ]


@pytest.mark.parametrize("build", BUILDS)
def test_with_tracing_the_result_is_the_hosts(tracing, build, tmp_path):
    flags, more, variables = BUILDS[build]
    for source in (CLEAN + more, LEAKY + more):
        (tmp_path / "a.c").write_text(source)
        host = subprocess.run(
            ["bash", "-c", script(flags, variables)], cwd=tmp_path, capture_output=True, text=True
        )
        assert ("detected memory leaks" in host.stderr) == source.startswith(LEAKY)
        for result in both_ways(tracing, source, flags, variables):
            assert (result.exit_code, result.stderr[-70:], result.warnings) == (
                host.returncode,
                host.stderr[-70:],
                (),
            )


@pytest.mark.parametrize("build", BUILDS)
def test_without_tracing_the_result_says_that_leaks_were_not_checked(runner, build):
    flags, more, variables = BUILDS[build]
    for result in both_ways(runner, LEAKY + more, flags, variables):
        assert (result.verdict, result.stderr) == ("ok", "")
        assert "Leaks were not checked" in result.warnings[0]
        assert result.warnings[0] in result.message


def test_other_faults_are_found_without_tracing(runner):
    for result in both_ways(runner, OVERFLOW, "-fsanitize=address", {}):
        assert (result.exit_code, "heap-buffer-overflow" in result.stderr) == (1, True)
    assert runner.run("c", f"// gcc -fsanitize=address\n{CLEAN}").warnings == ()


@pytest.mark.needs("gdb")
def test_a_workspace_can_debug_unless_that_is_turned_off(tmp_path):
    debug = "gcc -g a.c -o a && gdb -q -batch -ex 'break main' -ex run -ex 'print 6 * 7' a"
    leak = ["-c", script("-fsanitize=address", {})]
    with sandbin.Workspaces(tmp_path) as workspaces:
        (workspace := workspaces.create("app")).write("a.c", LEAKY)
        debugged = workspace.run_command("sh", ["-c", debug])
        assert ("Breakpoint 1, main" in debugged.stdout, debugged.stderr) == (True, "")
        assert "detected memory leaks" in workspace.run_command("sh", leak).stderr
    with sandbin.Workspaces(tmp_path, workspace_tracing=False) as workspaces:
        workspace = workspaces.get("app")
        assert "Breakpoint 1, main" not in workspace.run_command("sh", ["-c", debug]).stdout
        unchecked = workspace.run_command("sh", leak)
        assert (unchecked.verdict, "workspace_tracing" in unchecked.warnings[0]) == ("ok", True)
