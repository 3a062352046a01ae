"""The shell as a second door to a workspace: beside commands, over HTTP, at a prompt, over MCP."""

import contextlib
import os
import pty
import subprocess

import pytest

import sandbin
from tests.support.evidence import eventually, unique_name
from tests.support.servers import COMMAND
from tests.workspace.conftest import TOKEN
from tests.workspace.looks import sh


async def test_a_command_sees_what_the_shell_writes_and_the_reverse(embedded, data_dir):
    with sandbin.Store(data_dir) as store:
        shell = sandbin.create_shell(store, sandbin.Scope("default", name := unique_name()))
        await shell.exec("echo 'echo one' > bin/tool")
        workspace = embedded.get(name)
        sh(
            workspace,
            r"chmod +x bin/tool; bin/tool > out; ln -s bin link; ln -s /etc/passwd host; ln -s loop loop; touch $(printf 'odd\377')",
        )
        assert (
            await shell.exec("cat out link/tool; ls link odd*")
        ).stdout == "one\necho one\nodd\ufffd\n\nlink:\ntool\n"
        for text in ("cat host", "echo x > host", "cat loop"):
            assert "leads" in (await shell.exec(text)).stderr
        assert (await shell.exec("sed -i s/one/two/ link/tool; mv odd* even; rm host loop")).ok
        assert sh(workspace, "bin/tool; ls") == "two\nbin\neven\nlink\nout\n"
        assert workspace.history()[0].kind == "shell"
        workspace.delete()
        assert (await shell.exec("ls")) == (True, 0, "", "")


def test_during_a_lease_it_reads_the_last_commit_and_writes_nothing(either):
    either.write("file", "committed\n")
    with either.open_session() as session:
        sh(session, "echo live > file")
        result = either.shell("echo mine > file; cat file")
        assert result.stdout == "committed\n" and f"held by session {session.id}" in result.stderr
        with pytest.raises(sandbin.Conflict, match="held by"):
            either.compact(1)
    assert either.shell("cat ../file", cwd="/d").stdout == "live\n"


def test_a_quota_binds_the_shell_and_compaction_frees_history(workspace):
    workspace.update(quota_bytes="1M")
    assert (
        "quota is 1 MiB. Instead, make room"
        in workspace.shell("printf '%9999s' {1..200} > f").stderr
    )
    with pytest.raises(sandbin.Conflict, match="compact it"):
        for _ in range(70):
            workspace.write("f", os.urandom(1_000_000))
    assert workspace.compact(1) > 60
    workspace.write("f", os.urandom(1_000_000))


def test_compaction_spares_what_forks_and_checkouts_need(workspace):
    sh(workspace, "echo 1 > f; touch gone")
    fork = workspace.fork(unique_name())
    workspace.shell("echo 2 > f; echo 3 > f; rm gone")
    assert workspace.compact(1) == 1
    assert (sh(fork, "cat f; ls"), sh(workspace, "cat f; ls")) == ("1\nf\ngone\n", "3\nf\n")
    assert fork.shell("echo own > f; restore f@v1; grep -r 1").stdout.endswith("(v3)\nf:1\n")
    for act in (lambda: workspace.restore(2), lambda: workspace.fork("never", 2)):
        with pytest.raises(sandbin.NotFound, match="compacted"):
            act()


def test_a_blobs_address_needs_no_token_and_opens_nothing_else(guarded, remote):
    workspace, content = remote.create(unique_name()), os.urandom(200_000)
    workspace.write("large", content)
    workspace.write("raw", b"\xff")

    def read(path):
        route = f"/workspaces/{workspace.name}/inspect/read?path={path}"
        return guarded.get(route, {"Authorization": f"Bearer {TOKEN}"}).json

    assert (read("raw")["content"], read("raw")["encoding"]) == ("/w==", "base64")
    found = read("large")
    assert found["content"] is None
    answer = subprocess.run(
        ["curl", "-fsS", "--noproxy", "*", guarded.url + found["url"]], capture_output=True
    )
    assert answer.stdout == content
    tenant, sha256, size, until, signature = found["url"].split(".")
    for forged in (
        (tenant, read("raw")["sha256"], "1", until),
        (tenant, sha256, size, f"{until}0"),
        (f"{tenant}x", sha256, size, until),
    ):
        assert guarded.get(".".join([*forged, signature])).status == 404


def test_a_blobs_address_expires(monkeypatch):
    from sandbin.shell import blob_links

    links = blob_links.BlobLinks()
    monkeypatch.setattr(blob_links, "URL_SECONDS", -1)
    with pytest.raises(sandbin.NotFound, match="expired"):
        links.open(links.sign("tenant", "0" * 64, 1).removeprefix("/blobs/"))


def test_the_command_takes_a_line_or_a_script(door):
    env, name = door[0], door[1].create(unique_name()).name

    def shell(*words, stdin=""):
        done = subprocess.run(
            [*COMMAND, "shell", *words], env=env, input=stdin, capture_output=True, text=True
        )
        return done.returncode, done.stdout, done.stderr

    assert shell(name, stdin="cd /\r\ncat > f <<EOF\nx\nEOF\nexit\n") == (
        0,
        "wrote 2 bytes to /f (v1)\n",
        "",
    )
    assert shell(name, "-c", "cat f; grep y f") == (1, "x\n", "")
    assert "sandbin workspace create absent" in shell("absent", "-c", "ls")[2]


def test_the_prompt_keeps_its_folder_and_asks_for_the_rest_of_a_document(door):
    workspace, (near, far), seen = door[1].create(unique_name()), pty.openpty(), bytearray()
    os.set_blocking(near, False)

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            seen.extend(os.read(near, 4096))
        return seen.endswith(text)

    with subprocess.Popen(
        [*COMMAND, "shell", workspace.name],
        env=door[0] | {"TERM": "dumb"},
        stdin=far,
        stdout=far,
        stderr=far,
    ) as process:
        for prompt, line in (
            (b":/$ ", b"mkdir d; cd d"),
            (b":/d$ ", b"cat > f <<EOF"),
            (b"\n> ", b"typed\nEOF"),
            (b":/d$ ", b"exit"),
        ):
            eventually(lambda prompt=prompt: shows(prompt))
            seen.clear()
            os.write(near, line + b"\n")
        assert process.wait(30) == 0
    os.close(near), os.close(far)
    assert workspace.read("d/f") == b"typed\n"
