"""A workspace on an image: root inside, and installs that last."""

import http.client
import subprocess
from urllib.parse import urlsplit

import pytest

import sandbin
from tests.images.conftest import LANGUAGES, needs_debian
from tests.images.looks import root_of
from tests.images.making import entry, layer
from tests.support.evidence import eventually, unique_name
from tests.support.servers import COMMAND
from tests.workspace.looks import sh

pytestmark = pytest.mark.needs("busybox")


@needs_debian
def test_installs_and_users_are_committed_forked_and_restored(on, debian):
    workspace = on(debian, policy=["apt", "pypi", "npm"])
    sh(workspace, "apt-get update; apt-get install -y tiny")
    sh(workspace, "pip install tiny; npm install -g tiny; useradd -m ann")
    sh(workspace, "su ann -c 'echo private > ~/note; touch /work/hers'; chown tiny:ann /work/hers")
    uses = """tiny; python3 -c 'import tiny; print(tiny.WORD)'
    node -p 'require("/usr/local/lib/node_modules/tiny")'
    stat -c %U:%G /var/lib/tiny /home/ann/note hers; su tiny -c 'touch /var/lib/tiny/a; id -un'"""
    wanted = "from apt\nfrom pypi\nfrom npm\ntiny:root\nann:ann\ntiny:ann\ntiny\n"
    installed = workspace.info().head
    assert sh(workspace.fork(unique_name()), uses) == wanted
    assert [change.path for change in workspace.diff(0)] == ["hers"]
    assert workspace.shell("ls").stdout == "hers\n"

    workspace.restore(0)
    assert sh(workspace, "ls /home /work /usr/bin | grep -cE '^(ann|hers|tiny)$' || :") == "0\n"
    workspace.restore(installed)
    assert sh(workspace, uses) == wanted


@pytest.mark.needs("root")
def test_the_user_is_root_or_the_images_or_the_commands(on, make):
    assert sh(on(), "id -u; echo $HOME") == "0\n/root\n"
    workspace = on(make(User="app"))
    workspace.write("given", "")
    script = "id -u; id -G; echo $HOME > /dev/stdout; stat -c %u . given; echo >> given"
    assert sh(workspace, script) == "1234\n1235 50\n/home/app\n1234\n1234\n"
    assert "denied" in workspace.run_command("touch", ["/etc/a"]).stderr
    assert sh(workspace, "touch /etc/a; id -u", user="root") == "0\n"
    assert sh(workspace, "id -u; id -G", user="77:staff") == "77\n50\n"
    assert "no such user" in workspace.run_command("true", user="absent").stderr
    with pytest.raises(sandbin.BadRequest, match="USER:GROUP"):
        workspace.run_command("true", user="a b")


def test_a_user_needs_an_image(workspaces):
    with pytest.raises(sandbin.BadRequest, match="image"):
        workspaces.create(unique_name()).run_command("true", user="root")
    with pytest.raises(sandbin.NotFound, match="no image 'absent:latest'"):
        workspaces.create(unique_name(), image="absent")


def test_a_path_outside_work_is_not_taken_for_one_inside(on):
    workspace = on()
    for path in ("a", "/work/a", "//work/a"):
        workspace.write(path, "text")
    for attempt in (workspace.read, workspace.remove, lambda path: workspace.write(path, "")):
        for path in ("/a", "//a", "/workshop/a"):
            with pytest.raises(sandbin.BadRequest, match="only /work"):
                attempt(path)
    assert [entry.path for entry in workspace.entries("/")] == ["a"]


def test_port_80(on):
    with on(ports=[80]).open_session() as session:
        sh(session, "echo served > index.html")
        session.start_process("httpd", ["-f", "-p", "80"])
        eventually(lambda: session.exec("nc", ["127.0.0.1", "80"]).exit_code == 0)
        url = urlsplit(session.url(80))
        (connection := http.client.HTTPConnection(url.netloc)).request("GET", url.path + "/")
        assert connection.getresponse().read() == b"served\n"
        connection.close()


def test_a_session_commits_its_root_or_discards_it(on):
    session = (workspace := on()).open_session()
    sh(session, "touch /one /undone")
    session.commit(keep_open=True)
    sh(session, "rm /undone; touch /two")
    session.commit(keep_open=True)
    sh(session, "touch /three")
    session.discard()
    assert sh(workspace, "ls / | grep -E 'one|two|three'") == "one\ntwo\n"


def test_a_replaced_folder_keeps_its_empty_folders(on):
    workspace = on()
    for _ in range(2):
        sh(workspace, "rm -rf /app; mkdir -p /app/logs /app/in/deep")
        assert sh(workspace, "find /app | sort") == "/app\n/app/in\n/app/in/deep\n/app/logs\n"


def test_a_layer_with_too_many_names_is_refused(on, monkeypatch):
    monkeypatch.setattr("sandbin.engine.images.packing.MAX_NAMES", 20)
    result = on().run_command("sh", ["-c", "touch /0; for n in $(seq 20); do ln /0 /$n; done"])
    assert result.verdict == "commit_failed" and "up to 20 files" in result.message


def test_a_command_that_changes_nothing_makes_no_commit(on):
    workspace = on()
    sh(workspace, "cat /etc/passwd; touch /tmp/a /etc/b; rm /tmp/a /etc/b")
    assert workspace.info().head == 0


@pytest.mark.needs("root")
def test_many_commits_give_the_tree_of_one(on):
    kinds = [
        "mkdir -p /a/{0}/in; echo {0} > /a/{0}/in/file; chown {0}:{0} /a/{0}/in/file",
        "rm -rf /a/{1} /bin/vi; ln -sf {0} /link",
        "mkdir -p /a/{2}; echo {0} > /a/{2}/late; chmod 2750 /a/{2}",
        "rm -r /etc; mkdir /etc; echo {0} > /etc/{0}",
        "mv /a/{3} /a/moved{0} || :",
    ]
    steps = [kinds[n % 5].format(n, n - 1, n - 7, n - 2) + " 2> /dev/null" for n in range(43)]
    stepwise, at_once = on(), on()
    for step in steps:
        sh(stepwise, step)
    sh(at_once, "\n".join(steps))

    def without_times(tree):
        return {path: facts[:3] + facts[4:] for path, facts in tree.items()}

    assert without_times(root_of(stepwise)) == without_times(root_of(at_once))


def test_the_root_counts_towards_the_quota_and_deleting_frees_it(on):
    workspace = on(quota_bytes="1M")
    sh(workspace, "head -c 700000 /dev/zero > /one")
    for script in ("head -c 700000 /dev/zero > /two", "truncate -s 1G /sparse"):
        result = workspace.run_command("sh", ["-c", script])
        assert result.verdict == "commit_failed" and "quota" in result.message
    sh(workspace, "rm /one; head -c 700000 /dev/zero > /two")
    assert 700_000 < workspace.info().bytes < 800_000


def test_what_a_layer_cannot_hold_is_listed(on, make):
    workspace = on(make(layer(entry("kept"))))
    result = workspace.run_command("sh", ["-c", "mkfifo /pipe; touch /.wh.kept /fine"])
    assert sorted(result.skipped) == ["/.wh.kept", "/pipe"]
    sh(workspace, "ls /kept /fine")


def test_a_setup_on_an_image_is_shared_by_that_image_alone(on, make):
    setup = {"command": "sh", "args": ["-c", "head -c 9 /dev/urandom | md5sum > /stamp"]}
    names = "busybox", "busybox", make(Env=["A=b"])
    first, second, other = (sh(on(name, setup=setup), "cat /stamp") for name in names)
    assert first == second != other


def test_images_and_roots_outlast_a_backup_and_a_lost_cache(alone, busybox, tmp_path):
    with alone() as workspaces:
        workspaces.images.import_(busybox, "busybox")
        workspace = workspaces.create("w", image="busybox")
        for n in range(3):
            sh(workspace, f"echo {n} >> /log")
        workspace.compact(1)

    def command(*words, data_dir):
        subprocess.run([*COMMAND, *words, "--data-dir", tmp_path / data_dir], check=True)

    command("check", data_dir="data")
    command("backup", tmp_path / "backup", data_dir="data")
    command("restore", tmp_path / "backup", data_dir="restored")
    with sandbin.Workspaces(tmp_path / "restored", languages=LANGUAGES) as restored:
        assert [each.name for each in restored.list()] == ["w"]
        assert sh(restored.get("w"), "cat /log") == "0\n1\n2\n"
        assert sh(restored.create("new", image="busybox"), "id -u") == "0\n"
