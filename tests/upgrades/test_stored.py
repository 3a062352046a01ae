"""What a release stored opens, whole, in this code."""

import contextlib
import dataclasses
import hashlib
import json
import os
import random
import subprocess

import pytest

import sandbin
from sandbin._settings import load_settings
from sandbin.store.backends import open_database
from sandbin.store.shared import KeyTable, PermalinkTable
from tests.agents.conftest import SHELL, TOKEN, environment, printed
from tests.cli.test_commands import cli
from tests.support.servers import COMMAND, Server
from tests.workspace.looks import sh, tree_of

LARGE = random.Random(3).randbytes(300_000)
ONCE = {"Authorization": f"Bearer {TOKEN}", "Idempotency-Key": "once"}
COMMAND_BODY = {"command": "sh", "args": ["-c", "echo x >> log; echo said"], "wait": True}
SETUP = {"command": "sh", "args": ["-c", "head -c 9 /dev/urandom > made"]}


def fill(server, world, repository):
    """Stores some of everything, and returns what finds it again."""
    runs = [server.run(f"print('é' * {size})", save=True)["id"] for size in (1, 400_000)]
    with sandbin.Client(server.url, token=TOKEN) as operator:
        workspace = operator.workspaces.create("app", metadata={"é": 1}, policy="npm", ports=[8000])
        workspace.write("large", LARGE)
        sh(workspace, "mkdir d; echo 1 > d/f; chmod 700 d/f; ln -s d/f link")
        workspace.fork("fork").remove("large")
        workspace.shell("grep -r absent .")
        operator.workspaces.create("from-setup", setup=SETUP)
        token = operator.workspaces.issue_token("acme")
    server.call("POST", "/workspaces/app/commands", COMMAND_BODY, ONCE)
    with sandbin.Client(server.url, token=token) as tenant:
        tenant.agents.connect("github", world.issue("github"))
        session = tenant.agents.create(repository.name, "echo one | tee new", **SHELL)
        assert session.wait().turns[0].status == "completed"
    return runs, server.call("POST", "/keys").json["key"], token


def look(server, runs, key, token):
    seen = {run_id: server.get(f"/r/{run_id}/data").json["result"] for run_id in runs}
    seen["key"] = server.get(f"/keys/{key}").status
    seen["repeat"] = server.call("POST", "/workspaces/app/commands", COMMAND_BODY, ONCE).json
    with sandbin.Client(server.url, token=TOKEN) as operator:
        for info in operator.workspaces.list():
            workspace = operator.workspaces.get(info.name)
            trees = [tree_of(workspace, commit.number) for commit in workspace.history()]
            seen[info.name] = info, trees, workspace.commands()
        seen["large"] = operator.workspaces.get("app").read("large")
    with sandbin.Client(server.url, token=token) as tenant:
        (session,) = (tenant.agents.get(each.id) for each in tenant.agents.list())
        info = session.info()
        seen["agent"] = (
            dataclasses.replace(info, gate={key: info.gate[key] for key in ("open", "obstacles")}),
            printed(session),
            session.patch(),
            tenant.agents.connections(),
        )
    return seen


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.needs("initdb"))])
def variables(request, world):
    if request.param == "sqlite":
        return environment(world, connection_key="")  # so that the key's file is one of the formats
    return environment(world, database=request.getfixturevalue("new_database")())


def test_all_that_a_server_stored_is_there_and_goes_on(release, variables, world, tmp_path):
    repository = world.github.add()
    with Server(tmp_path, env=variables | release) as old:
        old.may_log_tracebacks = True  # the first release's proxy does, on Python 3.11.2
        found_by = fill(old, world, repository)
        before = look(old, *found_by)
    assert (before["large"], before["key"], before["repeat"]["result"]["stdout"]) == (
        LARGE,
        200,
        "said\n",
    )
    stores = [
        "--data-dir",
        old.data,
        *[f"--database={variables.get('SANDBIN_DATABASE')}"] * ("SANDBIN_DATABASE" in variables),
    ]
    assert cli("check", *stores).stdout.startswith("nothing is damaged (")
    assert cli("backup", tmp_path / "backup", *stores).returncode == 0
    (restored := tmp_path / "restored").mkdir()
    assert cli("restore", tmp_path / "backup", "--data-dir", restored / "data").returncode == 0

    for folder, more in ((restored, {"SANDBIN_DATABASE": ""}), (tmp_path, {})):
        with Server(folder, env=variables | more) as new:
            assert look(new, *found_by) == before
            with sandbin.Client(new.url, token=TOKEN) as operator:
                workspaces = operator.workspaces
                assert sh(workspaces.get("fork"), "cat link") == "1\n"
                again = workspaces.create("again", setup=SETUP)
                assert again.read("made") == workspaces.get("from-setup").read("made")
            with sandbin.Client(new.url, token=found_by[2]) as tenant:
                assert tenant.agents.validate("github").status == before["agent"][3][0].status
                session = tenant.agents.get(tenant.agents.list()[0].id)
                session.send("cat new")
                session.wait()
                assert printed(session) == "one\none\n"


@pytest.mark.needs("initdb")
def test_a_clusters_keys_and_permalinks_are_there(release, new_database, tmp_path):
    with Server(tmp_path, env=release) as old:
        result, key = (
            old.run("print('x' * 400_000)", save=True),
            old.call("POST", "/keys").json["key"],
        )
    flags = ["--data-dir", old.data, "--database", url := new_database()]
    subprocess.run([*COMMAND, "migrate", *flags], env=os.environ | release, check=True)
    with contextlib.closing(open_database(load_settings({"database": url}))) as database:
        (table := PermalinkTable(database, 1 << 40, 1 << 30)).sweep()
        assert json.loads(bytes(table.load(result["id"]).result_json)) == result
        assert KeyTable(database).has(hashlib.sha256(key.encode()).hexdigest())


def test_a_batch_goes_on_from_a_releases_output(release, tmp_path):
    lines = [json.dumps({"language": "bash", "code": f"echo {n} $RANDOM"}) + "\n" for n in range(2)]
    (tmp_path / "in").write_text(lines[0])
    batch = ["batch", tmp_path / "in", "-o", tmp_path / "out"]
    subprocess.run([*COMMAND, *batch], env=os.environ | release, check=True)
    first = (tmp_path / "out").read_text()
    (tmp_path / "in").write_text("".join(lines))
    assert cli(*batch, "--resume").returncode == 0
    assert (tmp_path / "out").read_text().splitlines(keepends=True)[:-1] == [first]
