"""Runs on images: glibc and musl, trusted and not, from each way in."""

import json
import os
import subprocess
import sys

import pytest

import sandbin
from tests.images.conftest import LANGUAGES, needs_debian
from tests.images.making import entry, layer, layout, link, musl_layer
from tests.support.evidence import descendants, eventually, statuses, templates_of, unique_name
from tests.support.servers import COMMAND

pytestmark = pytest.mark.needs("busybox")

# A "bash" that says which image it is in.
_SHELL = layer(entry("usr/bin/bash", '#!/bin/sh\nexec /bin/sh "$@"\n', mode=0o755))


@pytest.fixture(scope="module")
def runner(data_dir, workspaces):
    with sandbin.Runner(data_dir=data_dir, languages=LANGUAGES) as runner:
        yield runner


@pytest.fixture
def with_bash(make):
    return lambda *layers, **options: make(_SHELL, *layers, **options)


def test_a_run_sees_only_its_image_and_cannot_write_there(runner, with_bash):
    image = with_bash(layer(entry("open", "text", mode=0o666)), Env=["A={b} $c", "D=d"])
    script = 'echo "$A $D"; ls /usr/bin; cat /open; echo > /open || touch /new || touch /tmp/a a'
    result = runner.run("bash", script, image=image, env={"D": "own"})
    assert (result.verdict, result.stdout) == ("ok", "{b} $c own\nbash\ntext")
    assert result.stderr.count("Read-only") == 2


def test_a_language_is_found_by_the_images_path_and_links(runner, make):
    own = entry("opt/real", "#!/bin/sh\necho from opt\n", mode=0o755)
    image = make(_SHELL, layer(own, link("opt/bin/bash", "/opt/real")), Env=["PATH=/opt/bin:/bin"])
    assert runner.run("bash", "true", image=image).stdout == "from opt\n"


def test_what_is_missing_is_named(runner, make):
    result = runner.run("python", "", image=make(layer(link("bin/python3", "/usr/bin/python3"))))
    assert result.verdict == "setup_failed" and "has no python3 on its PATH" in result.message
    with pytest.raises(sandbin.SandbinError, match="sandbin image pull absent"):
        runner.run("bash", "", image="absent")


def test_cases_and_a_checker_each_have_their_image(runner, with_bash):
    doubling = with_bash(layer(entry("factor", "2")))
    judging = with_bash(layer(entry("judge", 'test "$(cat $2)" -lt 5')))
    result = runner.run(
        "bash",
        "read n; echo $((n * $(cat /factor)))",
        image=doubling,
        cases=[{"stdin": f"{n}\n"} for n in (2, 3)],
        checker={"language": "bash", "code": ". /judge", "image": judging},
    )
    assert [(case.stdout, case.passed) for case in result.cases] == [("4\n", True), ("6\n", False)]


def test_a_program_that_never_closes_its_runner_exits(with_bash, data_dir):
    code = f"import sandbin; print(sandbin.run('bash', 'echo ran', image={with_bash()!r}).stdout)"
    env = os.environ | {"SANDBIN_DATA_DIR": str(data_dir), "SANDBIN_LANGUAGES": LANGUAGES}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"ran\n\n", b"")


def test_the_command_runs_one_and_a_batch(with_bash, data_dir, tmp_path):
    one, other = (with_bash(layer(entry("name", name))) for name in ("one", "other"))
    env = os.environ | {"SANDBIN_DATA_DIR": str(data_dir), "SANDBIN_LANGUAGES": LANGUAGES}

    def command(*words, **options):
        return subprocess.run(
            [*COMMAND, *words], env=env, capture_output=True, text=True, **options
        )

    assert command("run", "-l", "bash", "-e", "cat /name", "--image", one).stdout == "one"
    missing = command("run", "-l", "bash", "-e", "true", "--image", "absent")
    assert "there is no image" in missing.stderr
    lines = [{"code": "cat /name"} | more for more in ({}, {"image": other}, {"image": "absent"})]
    (jobs := tmp_path / "jobs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    command("batch", jobs, "-l", "bash", "--image", one, "-o", out := tmp_path / "out.jsonl")
    rows = sorted(map(json.loads, out.read_text().splitlines()), key=lambda row: row["line"])
    assert [row.get("stdout") for row in rows] == ["one", "other", None]


@pytest.mark.needs("musl-gcc")
def test_a_language_in_the_settings_names_a_musl_image(serve, tmp_path):
    (tmp_path / "sandbin.toml").write_text(
        """[languages.lines]
        image = "musl"
        program = "lines"
        source = "main.txt"
        run = ["{program}", "{source}"]"""
    )
    with sandbin.Images(tmp_path / "data") as images:
        path = layout(tmp_path / "image", musl_layer(tmp_path), Env=["PATH=/opt/bin:/bin"])
        images.import_(path, "musl")
        server = serve("--config", "sandbin.toml", "--private")
    with server.watch(server.submit("live\nwait\nend\n", "lines")) as watcher:
        watcher.until_output("live\n")
        watcher.send("stdin", text="\n")
        result = watcher.rest()[-1]["result"]
    assert (result["verdict"], result["stdout"], result["stderr"]) == ("ok", "live\nend\n", "")
    piston = {"language": "lines", "version": "*", "files": [{"content": "for a peer\n"}]}
    assert server.call("POST", "/api/v2/execute", piston).json["run"]["stdout"] == "for a peer\n"


@needs_debian
def test_debians_own_python_and_node(runner, debian):
    code = "import pytest, os; print(pytest.__file__, os.path.exists('/usr/bin/gcc'))"
    for start in (None, "fresh", None):
        result = runner.run("python", code, image=debian, start=start)
        assert result.stdout == "/usr/lib/python3/dist-packages/pytest/__init__.py False\n"
    for _ in range(3):
        result = runner.run("node", "console.log(process.execPath)", image=debian)
        assert result.stdout == "/usr/local/bin/node\n"


@needs_debian
def test_only_a_trusted_image_gets_a_template(debian, images, data_dir):
    def templates_on_images():
        found = templates_of(os.getpid())
        return [pid for pid in found if os.path.exists(f"/proc/{pid}/root/etc/apt/sources.list")]

    def hashes():
        return {runner.run("python", "print(hash('a'))", image=debian).stdout for _ in range(8)}

    with sandbin.Runner(data_dir=data_dir, languages=LANGUAGES) as runner:
        assert (len(hashes()), templates_on_images()) == (8, [])
        images.update(debian, trusted=True)
        try:
            eventually(lambda: len(hashes()) == 1)
            assert templates_on_images()
        finally:
            images.update(debian, trusted=False)
        assert len(hashes()) == 8


def test_an_images_one_time_build_cannot_fill_the_cache(make, data_dir, tmp_path):
    script = "#!/bin/sh\nfor n in $(seq 9); do truncate -s 200M $n; done"
    image = make(layer(entry("bin/greedy", script, mode=0o755)))
    commands = dict.fromkeys(("run", "compile", "prepare"), ["{program}"])  # noqa: RUF024
    languages = {"greedy": {"image": image, "program": "greedy", "source": "a", **commands}}
    with sandbin.Runner(
        data_dir=data_dir, cache_dir=tmp_path / "cache", languages=languages
    ) as own:
        assert "too large" in own.run("greedy", "").message
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*")) < 1 << 20


def test_trust_ends_when_the_content_changes(images, make, busybox):
    images.update(name := make(_SHELL), trusted=True, shared=True)
    changed = images.import_(busybox, name)
    assert (changed.trusted, changed.shared) == (False, True)


def test_the_spawners_of_many_images_keep_to_a_bound(data_dir, with_bash, monkeypatch):
    monkeypatch.setattr("sandbin.engine.images.runtimes._MAX_IDLE_IMAGES", 2)
    mark = unique_name()

    def open_images():
        family = descendants(os.getpid()) & statuses().keys()
        return {
            n for n in range(5) for pid in family if os.path.exists(f"/proc/{pid}/root/{mark}{n}")
        }

    with sandbin.Runner(data_dir=data_dir, languages=LANGUAGES) as runner:
        names = [with_bash(layer(entry(f"{mark}{n}"))) for n in range(5)]
        for name in (*names, names[0]):
            assert runner.run("bash", "true", image=name).verdict == "ok"
        eventually(lambda: open_images() == {0, 4})
    assert open_images() == set()
