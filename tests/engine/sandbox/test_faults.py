"""One stuck process or one deleted folder does not stop the rest."""

import os
import resource
import shutil
import signal
import subprocess

import pytest

import sandbin
from sandbin.engine.sandbox import spawners
from sandbin.model.verdict import Failure
from tests.support.evidence import descendants, eventually, status, statuses, templates_of
from tests.support.servers import FEW_LANGUAGES


def spawners_of(pid):
    family = descendants(pid)
    return {n for n, fields in statuses().items() if n in family and int(fields["PPid"]) == pid}


@pytest.mark.parametrize("find", [templates_of, spawners_of])
def test_a_stuck_process_is_replaced_and_no_run_fails(serve, find):
    server = serve("--anonymous-per-hour", "0", "--max-per-key", "64")
    lasting = server.submit("print(input())", limits={"wallClockMs": 60_000})
    eventually(lambda: server.run("")["start"] == "forked")
    stuck = find(server.process.pid)
    for pid in stuck:
        os.kill(pid, signal.SIGSTOP)
    runs = [server.submit("echo=1", language) for language in ("python", "bash") * 8]
    assert {server.result_of(run_id)["verdict"] for run_id in runs} == {"ok"}
    assert "is stuck, and is replaced" in server.log
    with server.watch(lasting) as watcher:
        watcher.send("stdin", text="alive\n")
        assert watcher.rest()[-1]["result"]["stdout"] == "alive\n"
    if find is templates_of:
        eventually(lambda: not stuck & statuses().keys())


def test_a_templates_pid_is_none_of_its_guests(serve):
    server = serve()
    eventually(lambda: server.run("")["start"] == "forked")
    assert (
        min(int(status(pid)["NSpid"].split()[-1]) for pid in templates_of(server.process.pid))
        > 30_000
    )


def test_a_preload_that_starts_a_thread_is_not_forked(tmp_path, caplog):
    tmp_path.chmod(0o755)
    subprocess.run(
        ["/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path / "env"], check=True
    )
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "busy.py").write_text(
        "import threading, time\nworker = threading.Thread(target=time.sleep, args=[600], daemon=True)\nworker.start()"
    )
    python = {"program": str(tmp_path / "env/bin/python"), "preload": ["busy"]}
    with sandbin.Runner(languages={"python": python}) as runner:
        result = runner.run("python", "import busy; print(busy.worker.is_alive())")
    assert (result.stdout, result.start == "forked") == ("True\n", False)
    assert "started a thread" in caplog.text


def test_a_failed_renewal_is_logged_and_the_old_template_goes_on(monkeypatch, caplog):
    async def fail(*_):
        raise Failure("spawn_failed", "no room")

    with sandbin.Runner(languages=FEW_LANGUAGES) as runner:
        runner.run("python", "")
        monkeypatch.setattr(spawners, "_TEMPLATE_FORKS", 0)
        monkeypatch.setattr(spawners.Spawners, "_launch_template", fail)
        assert {runner.run("python", "").verdict for _ in range(20)} == {"ok"}
    assert "could not be renewed" in caplog.text and "no room" in caplog.text


@pytest.fixture
def compiled(tmp_path):
    """A language whose compiler is a script, and needs a prepared file."""
    tmp_path.chmod(0o755)
    (compiler := tmp_path / "bin/cc").parent.mkdir()
    compiler.write_text("#!/bin/sh\n{ cat $1/head $2 && echo echo old; } > main")
    compiler.chmod(0o755)
    entry = {
        "source": "main.txt",
        "program": str(compiler),
        "prepare": ["/bin/sh", "-c", "echo '#!/bin/sh' > head"],
        "compile": ["{program}", "{prepared}", "{source}"],
        "run": ["./main"],
    }
    with sandbin.Runner(languages={"own": entry}, cache_dir=tmp_path / "cache") as runner:
        assert runner.run("own", "echo 1\n").stdout == "1\nold\n"
        yield runner


@pytest.mark.parametrize("lost", ["", "prepared-v2/*/head"])
def test_what_was_prepared_is_built_again_when_it_is_lost(compiled, tmp_path, lost):
    for n in range(2):
        subprocess.run(
            f"rm -r cache/{lost} || rm -r cache/{lost}", shell=True, cwd=tmp_path, check=True
        )
        assert compiled.run("own", f"echo again {n}\n").stdout == f"again {n}\nold\n"


@pytest.mark.needs("java")
def test_java_compiles_after_the_cache_is_deleted(tmp_path):
    code = "class A { public static void main(String[] a) { System.out.print(%d); } }"
    with sandbin.Runner(cache_dir=tmp_path / "cache") as runner:
        assert runner.run("java", code % 1).stdout == "1"
        shutil.rmtree(tmp_path / "cache/prepared-v2")
        assert runner.run("java", code % 2).stdout == "2"


@pytest.mark.parametrize("keeps_its_date", [False, True])
def test_an_upgraded_compilers_old_programs_are_not_served(compiled, tmp_path, keeps_its_date):
    before = (compiler := tmp_path / "bin/cc").stat()
    compiler.write_text(compiler.read_text().replace("old", "new"))
    if keeps_its_date:
        os.utime(compiler, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiled.run("own", "echo 1\n").stdout == "1\nnew\n"


def test_commands_run_after_the_checkouts_are_deleted(tmp_path):
    with sandbin.Workspaces(tmp_path, languages=FEW_LANGUAGES) as workspaces:
        workspace = workspaces.create("a")
        session = workspaces.create("b").open_session()
        workspace.run_command("sh", ["-c", "echo kept > f"])
        shutil.rmtree(tmp_path / "checkouts-v1")
        assert workspace.run_command("cat", ["f"]).stdout == "kept\n"
        assert session.exec("echo", ["alive"]).stdout == "alive\n"
        with pytest.raises(sandbin.Conflict, match="checkout was deleted"):
            session.commit()
        session.discard()


@pytest.mark.needs("c")
@pytest.mark.parametrize("apart", [False, True])
def test_the_compile_cache_can_be_kept_apart_for_each_key(serve, apart):
    server = serve(env={"SANDBIN_CACHE_PER_KEY": str(apart)})
    code = f"int main(void) {{}} // {os.urandom(8).hex()}"
    first, second = ({"X-Sandbin-Key": server.call("POST", "/keys").json["key"]} for _ in range(2))
    cached = [
        server.run(code, "c", headers=key)["compile"]["cached"] for key in (first, first, second)
    ]
    assert cached == [False, True, not apart]


def test_a_template_that_fails_before_it_starts_ends_no_other_sandbox(serve):
    server = serve("--anonymous-per-hour", "0")
    lasting = server.submit("print(input())", limits={"wallClockMs": 60_000})
    eventually(lambda: server.run("")["start"] == "forked")
    (template,) = templates_of(server.process.pid)
    spawner = int(status(template)["PPid"])
    used = {int(fd) for fd in os.listdir(f"/proc/{spawner}/fd")}
    # Room for a request's two descriptors and a pidfd, but not for the template's pipe.
    too_few = sorted(set(range(100)) - used)[3]
    _, most = resource.prlimit(spawner, resource.RLIMIT_NOFILE)
    resource.prlimit(spawner, resource.RLIMIT_NOFILE, (too_few, most))
    os.kill(template, signal.SIGKILL)
    eventually(lambda: "Too many open files" in server.run("")["message"])
    with server.watch(lasting) as watcher:
        watcher.send("stdin", text="alive\n")
        assert watcher.rest()[-1]["result"]["stdout"] == "alive\n"
