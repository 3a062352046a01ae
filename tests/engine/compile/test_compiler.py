import os

import pytest

import sandbin

pytestmark = pytest.mark.needs("c")

ENDLESS = '#include "/proc/self/fd/1"\n'  # the compiler waits on its own output


def returning(code):
    return f"#warning careful\nint main(void) {{ return {code}; }}"


def test_a_compile_is_cached_with_its_warnings_across_runners(tmp_path):
    with sandbin.Runner(cache_dir=tmp_path) as runner:
        first, second, other = (runner.run("c", returning(code)) for code in (3, 3, 4))
    with sandbin.Runner(cache_dir=tmp_path) as runner:
        later = runner.run("c", returning(3))
    results = (first, second, other, later)
    assert [result.compile.cached for result in results] == [False, True, False, True]
    assert [result.exit_code for result in results] == [3, 3, 4, 3]
    assert "careful" in later.compile.stderr
    assert later.stderr == ""


def test_other_flags_do_not_share_a_compile(tmp_path):
    for value in (5, 6):
        command = ["{program}", f"-DVALUE={value}", "-o", "main", "main.c"]
        with sandbin.Runner(cache_dir=tmp_path, languages={"c": {"compile": command}}) as runner:
            assert runner.run("c", returning("VALUE")).exit_code == value


def test_a_damaged_entry_is_compiled_again(tmp_path):
    with sandbin.Runner(cache_dir=tmp_path) as runner:
        runner.run("c", returning(3))
    (entry,) = (tmp_path / "compiled-v1").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    with sandbin.Runner(cache_dir=tmp_path) as runner:
        result = runner.run("c", returning(3))
    assert (result.exit_code, result.compile.cached) == (3, False)


def test_the_cache_keeps_to_its_size(tmp_path):
    with sandbin.Runner(cache_dir=tmp_path, cache_bytes=200_000) as runner:
        for code in range(16):
            runner.run("c", returning(code))
    assert 0 < sum(map(os.path.getsize, (tmp_path / "compiled-v1").iterdir())) <= 200_000


def test_a_guest_that_replaces_its_program_changes_no_later_run(runner):
    code = """
#include <stdlib.h>
int main(void) { return system("rm main && cp /bin/false main") ? 9 : 0; }"""
    assert [runner.run("c", code).exit_code for _ in range(2)] == [0, 0]


def test_compiling_does_not_eat_the_runs_limits(runner):
    limits = {"memory_bytes": "4M", "pids": 1, "file_size_bytes": 1, "tmpfs_bytes": 1}
    result = runner.run("c", returning("0 * 1"), limits=limits)
    assert (result.verdict, result.compile.cached) == ("ok", False)


def test_a_compile_that_never_ends_blocks_nobody(serve):
    server = serve("--languages", "c.compile_limits.wall_clock_ms=6s")
    endless = server.submit(ENDLESS, "c")
    assert server.run(returning(7), "c")["exitCode"] == 7
    assert server.run("print(1)")["stdout"] == "1\n"
    assert server.get(f"/runs/{endless}").json == {"status": "running"}
    result = server.result_of(endless)
    assert (result["verdict"], result["reason"]) == ("compile_error", "wall_clock")
    assert "compiler timed out" in result["stderr"]


def test_a_compile_can_be_cancelled(server):
    result = server.call("DELETE", f"/runs/{server.submit(ENDLESS, 'c')}").json["result"]
    assert (result["verdict"], result["reason"]) == ("killed", "cancelled")


def test_a_link_in_place_of_the_program_is_not_followed(tmp_path):
    (secret := tmp_path / "secret").write_text("#!/bin/sh\necho leaked\n")
    linking = {"like": "c", "compile": ["/bin/ln", "-s", str(secret), "main"]}
    with sandbin.Runner(languages={"linking": linking}) as runner:
        result = runner.run("linking", "")
    assert (result.verdict, result.stdout) == ("compile_error", "")


def test_a_failed_one_time_build_is_not_repeated_for_each_run(serve, tmp_path):
    (config := tmp_path / "sandbin.toml").write_text(
        '[languages.c]\nprepare = ["/bin/sh", "-c", "sleep 0.5; echo broken >&2; exit 1"]'
    )
    server = serve("--config", config)
    results = [server.result_of(run_id) for run_id in [server.submit("", "c") for _ in range(3)]]
    assert {result["verdict"] for result in [*results, server.run("", "c")]} == {"setup_failed"}
    assert "broken" in results[0]["stderr"]
    assert server.log.count("building") == 1


def test_a_one_time_build_that_another_engine_made_meanwhile_is_used(tmp_path, caplog):
    caplog.set_level("INFO", "sandbin")
    settings = {"cache_dir": tmp_path, "languages": {"c": {"prepare": ["/bin/true"]}}}
    with sandbin.Runner(**settings) as earlier:
        assert earlier.run("bash", "true").verdict == "ok"
        with sandbin.Runner(**settings) as later:
            assert later.run("c", returning(1)).exit_code == 1
        assert earlier.run("c", returning(2)).exit_code == 2
    assert caplog.text.count("building") == 1
