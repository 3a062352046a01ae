"""Damage is mended, found and said, and a backup brings everything back."""

import contextlib
import itertools
import os
import pty
import random
import shutil
import subprocess
import threading

import botocore.client
import botocore.exceptions
import pytest

import sandbin
from sandbin._settings import load_settings
from sandbin.store.backends import open_database
from tests.cli.test_commands import cli
from tests.support.evidence import eventually, unique_name
from tests.support.servers import COMMAND, FEW_LANGUAGES
from tests.workspace.conftest import TOKEN
from tests.workspace.looks import sh, tree_of

SMALL, LARGE = b"small content", random.Random(2).randbytes(300_000)
ON_POSTGRES = pytest.param("postgres", marks=pytest.mark.needs("initdb"))


class Place:
    def __init__(self, folder, database=None, blobs=None):
        self.folder = folder
        given = {"data_dir": folder, "database": database, "blobs": blobs}
        self.settings = {name: value for name, value in given.items() if value}
        self.flags = [f"--{n.replace('_', '-')}={value}" for n, value in self.settings.items()]

    def open(self):
        return sandbin.Workspaces(languages=FEW_LANGUAGES, **self.settings)

    def change(self, statement, *parameters):
        with (
            contextlib.closing(open_database(load_settings(self.settings))) as database,
            database.transaction() as sql,
        ):
            sql.rows(statement, *parameters)

    def damage(self, content):
        flipped = bytes([content[0] ^ 1]) + content[1:]
        if content is LARGE:
            (blob,) = self.folder.glob("blobs/default/*")
            blob.write_bytes(flipped)
        else:
            self.change("UPDATE contents SET data = ? WHERE data = ?", flipped, content)


@pytest.fixture
def new_place(request, tmp_path):
    def new(kind):
        database = request.getfixturevalue("new_database")() if kind != "sqlite" else None
        blobs = kind == "s3" and request.getfixturevalue("bucket") and f"s3://blobs/{unique_name()}"
        return Place(tmp_path / unique_name(), database, blobs)

    return new


@pytest.mark.parametrize("kind", ["sqlite", ON_POSTGRES])
@pytest.mark.parametrize("content", [SMALL, LARGE], ids=["row", "blob"])
def test_damaged_content_is_named_and_any_write_mends_it(new_place, kind, content):
    with (place := new_place(kind)).open() as workspaces:
        workspace = workspaces.create("app")
        workspace.write("notes/a", content)
        sh(workspace, "true")
        writes = [
            lambda: sh(workspace, "cp notes/a copy"),  # from its checkout
            lambda: workspace.write("notes/a", content),
            lambda: workspaces.create("other").write("b", content),
        ]
        for write in writes:
            place.damage(content)
            with pytest.raises(sandbin.StoreError, match="damaged"):
                workspace.read("notes/a")
            if write is writes[0]:
                done = cli("check", *place.flags)
                assert done.returncode == 1
                assert (
                    "notes/a" in done.stdout
                    and f"write the same {len(content)} bytes" in done.stdout
                )
            write()
            assert workspace.read("notes/a", commit=1) == content
        assert cli("check", *place.flags).stdout.startswith("nothing is damaged (")


def test_the_shell_mends_what_it_writes_again(new_place):
    with (place := new_place("sqlite")).open() as workspaces:
        (workspace := workspaces.create("app")).shell("echo words > a")
        place.damage(b"words\n")
        workspace.shell("echo words > a")
        assert workspace.read("a") == b"words\n"


@pytest.mark.one_machine
def test_check_finds_each_other_kind_of_damage(serve):
    server = serve(env={"SANDBIN_TOKEN": TOKEN})
    place, run_id = Place(server.data), server.run("print(1)", save=True)["id"]
    server.call("POST", "/keys")
    with sandbin.Client(server.url, token=TOKEN) as client:
        for name in ("altered", "shortened"):
            sh(workspace := client.workspaces.create(name), "mkdir d; echo 1 > d/f; ln -s d l")
        sh(client.workspaces.get("altered"), "true")
        workspace.write("lost", "text")
    assert cli("check", *place.flags).returncode == 0

    next(server.data.glob("checkouts-v1/*/files/d/f")).write_text("2\n")
    place.change("DELETE FROM versions WHERE name = ?", b"lost")
    (server.data / "runs" / f"{run_id}.json").write_text("{")
    with (server.data / "keys.jsonl").open("a") as keys:
        keys.write("{\n")
    done = cli("check", *place.flags)
    for said in (
        "checkout of altered",
        "d/f",
        "shortened should have 4",
        run_id,
        "keys.jsonl",
        "items: 4",
    ):
        assert said in done.stdout
    assert done.returncode == 1


def test_check_shows_its_progress_on_a_terminal_and_makes_nothing(new_place):
    place = new_place("sqlite")
    assert "no folder" in cli("check", *place.flags).stderr
    assert not place.folder.exists()
    with place.open() as workspaces:
        workspaces.create("a").write("f", LARGE)
    near, far = pty.openpty()
    subprocess.run([*COMMAND, "check", *place.flags], stderr=far, stdout=far, check=True)
    assert b"checking    [" in os.read(near, 1 << 16)
    os.close(near), os.close(far)


@pytest.mark.parametrize("deleted", ["", "workspaces.sqlite3-wal"])
@pytest.mark.one_machine
def test_nothing_is_acknowledged_once_the_data_folder_is_deleted(serve, deleted):
    server = serve(env={"SANDBIN_TOKEN": TOKEN})
    with sandbin.Client(server.url, token=TOKEN, max_wait_s=0) as client:
        session = client.workspaces.create("live").open_session()
        sh(session, "touch f")
        (workspace := client.workspaces.create("a")).write("f", "1")
        assert server.get("/readyz").status == 200
        (server.data / deleted).unlink() if deleted else shutil.rmtree(server.data)
        for write in (
            lambda: workspace.write("f", "2"),
            lambda: client.workspaces.create("b"),
            session.commit,
        ):
            with pytest.raises(sandbin.SandbinError, match="deleted or replaced"):
                write()
    reply = server.get("/readyz")
    assert (reply.status, "data folder was deleted" in reply.json["message"]) == (503, True)


@pytest.mark.one_machine
def test_a_key_works_on_every_server_of_its_data_folder(serve):
    first, second = serve(), serve()
    for issuer, other in itertools.permutations((first, second)):
        assert other.get(f"/keys/{issuer.call('POST', '/keys').json['key']}").status == 200


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("sqlite", "sqlite"),
        pytest.param("s3", "sqlite", marks=pytest.mark.needs("initdb", "weed")),
        pytest.param("sqlite", "s3", marks=pytest.mark.needs("initdb", "weed")),
    ],
)
def test_a_backup_made_among_writes_and_compactions_is_whole(new_place, tmp_path, source, target):
    old, new, done = new_place(source), new_place(target), threading.Event()
    with old.open() as workspaces:
        still, busy = workspaces.create("still"), workspaces.create("busy")
        still.write("large", LARGE)
        sh(still, "echo ran > f")
        still.fork("fork").write("f", "forked")
        workspaces.issue_token("acme")
        session = still.open_session()

        def churn():
            for n in itertools.takewhile(lambda _: not done.wait(0.05), itertools.count()):
                busy.write("large", LARGE + b"%d" % n)
                busy.compact(1)

        (writer := threading.Thread(target=churn)).start()
        try:
            eventually(lambda: busy.info().head > 1)
            made = cli("backup", tmp_path / "backup", *old.flags)
        finally:
            done.set()
            writer.join()
        session.discard()
        trees = {name: tree_of(workspaces.get(name)) for name in ("still", "fork")}
    assert made.returncode == 0, made.stderr
    assert cli("restore", tmp_path / "backup", *new.flags).returncode == 0
    assert cli("check", *new.flags).stdout.startswith("nothing is damaged (")
    with new.open() as workspaces:
        assert {name: tree_of(workspaces.get(name)) for name in trees} == trees
        assert workspaces.get("busy").read("large").startswith(LARGE)
        assert sh(workspaces.get("still"), "cat f") == "ran\n"  # with no lease left on it
        assert "acme" in workspaces.tenants()
    assert "not empty" in cli("restore", tmp_path / "backup", *new.flags).stderr


@pytest.mark.one_machine
def test_a_servers_keys_and_permalinks_come_back_too(serve, tmp_path):
    server = serve()
    key, result = (
        server.call("POST", "/keys").json["key"],
        server.run("print('x' * 9000)", save=True),
    )
    (server.data / "connections-v1.key").write_text("k" * 64)
    for name, flags in (("all", []), ("no key", ["--without-key"])):
        assert cli("backup", tmp_path / name, "--data-dir", server.data, *flags).returncode == 0
    assert [len([*(tmp_path / name).glob("*.key")]) for name in ("all", "no key")] == [1, 0]
    assert "there already" in cli("backup", tmp_path / "all", "--data-dir", server.data).stderr
    server.stop()
    shutil.rmtree(server.data)
    assert cli("restore", tmp_path / "all", "--data-dir", server.data).returncode == 0
    again = serve()
    assert again.get(f"/keys/{key}").status == 200
    assert again.get(f"/r/{result['id']}/data").json["result"] == result
    (tmp_path / "all/backup.json").unlink()
    assert "never finished" in cli("restore", tmp_path / "all", "--data-dir", tmp_path / "x").stderr


def test_a_backup_of_a_damaged_store_keeps_the_rest_and_fails(new_place, tmp_path):
    old, new = new_place("sqlite"), new_place("sqlite")
    with old.open() as workspaces:
        (workspace := workspaces.create("a")).write("large", LARGE)
        workspace.write("small", SMALL)
    old.damage(LARGE)
    for command, place in (("backup", old), ("restore", new)):
        done = cli(command, tmp_path / "backup", *place.flags)
        assert (done.returncode, "but 1 files" in done.stderr) == (1, True)
    with new.open() as workspaces:
        assert workspaces.get("a").read("small") == SMALL


@pytest.mark.needs("weed")
def test_a_policy_for_the_prefix_alone_is_enough(bucket, tmp_path, monkeypatch):
    """As AWS documents it: ListBucket has a condition on `s3:prefix`, which only a listing meets,
    and without that permission a missing object is forbidden."""
    call, prefix = botocore.client.BaseClient._make_api_call, f"{unique_name()}/"

    def under_policy(client, operation, parameters):
        denied = botocore.exceptions.ClientError({"Error": {"Code": "AccessDenied"}}, operation)
        if not parameters.get("Key", parameters.get("Prefix", "")).startswith(prefix):
            raise denied
        try:
            return call(client, operation, parameters)
        except botocore.exceptions.ClientError:
            raise denied from None

    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", under_policy)
    with Place(tmp_path, blobs=f"s3://blobs/{prefix}").open() as workspaces:
        (workspace := workspaces.create("a")).write("f", LARGE)
        assert workspace.read("f") == LARGE
        (stored,) = bucket.list_objects_v2(Bucket="blobs", Prefix=prefix)["Contents"]
        bucket.delete_object(Bucket="blobs", Key=stored["Key"])
        with pytest.raises(sandbin.StoreError, match="missing or damaged"):
            workspace.read("f")


def test_a_store_that_is_empty_or_has_lost_its_database_never_passes(new_place, tmp_path):
    place, backup = new_place("sqlite"), tmp_path / "backup"
    place.folder.mkdir()
    for command in (["check"], ["backup", backup]):
        assert "has stored nothing" in cli(*command, *place.flags).stderr
    with place.open() as workspaces:
        (workspace := workspaces.create("a")).write("large", LARGE)
        workspace.write("small", SMALL)
    assert "workspaces: 1" in cli("backup", backup, *place.flags).stdout
    place.damage(SMALL)
    assert "but 1 files" in cli("backup", tmp_path / "damaged", *place.flags).stderr

    (backup / "workspaces.sqlite3").write_bytes(b"")
    assert "has lost" in cli("restore", backup, *new_place("sqlite").flags).stderr
    for command in (["check"], ["backup", tmp_path / "other"]):
        assert "missing or empty" in cli(*command, "--data-dir", backup).stderr


def test_a_record_holds_long_output_in_about_its_size(new_place):
    with (place := new_place("sqlite")).open() as workspaces:
        result = workspaces.create("a").run_command("head", ["-c", "1000000", "/dev/zero"])
    assert (place.folder / "workspaces.sqlite3").stat().st_size < 1_500_000
    with place.open() as workspaces:
        assert workspaces.get("a").command(result.id).wait().stdout == "\0" * 1_000_000
