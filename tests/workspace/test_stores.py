"""One suite, on each kind of store."""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import sandbin
from sandbin._settings import load_settings
from sandbin.store.backends import open_database
from sandbin.store.schema import STEPS
from tests.support.evidence import unique_name
from tests.support.servers import FEW_LANGUAGES
from tests.workspace.looks import files_holding, sh, tree_of

LARGE = random.Random(1).randbytes(300_000)
KINDS = [
    "sqlite",
    "memory",
    pytest.param("postgres", marks=pytest.mark.needs("initdb")),
    pytest.param("s3", marks=pytest.mark.needs("initdb", "weed")),
]


class Place:
    def __init__(self, kind, request, folder):
        self.kind, self._request = kind, request
        self.settings = {"data_dir": folder, "languages": FEW_LANGUAGES}
        if kind != "sqlite":
            on_server = kind != "memory"
            self.settings["database"] = (
                request.getfixturevalue("new_database")() if on_server else kind
            )
        if kind == "s3":
            self._bucket, self._prefix = request.getfixturevalue("bucket"), unique_name()
            self.settings["blobs"] = f"s3://blobs/{self._prefix}"
        self.workspaces = self.open()

    def open(self, **settings):
        return sandbin.Workspaces(**self.settings | settings)

    @contextlib.contextmanager
    def neighbour(self):
        """Another user of the same stores, where they can have one."""
        with (
            contextlib.nullcontext(self.workspaces)
            if self.kind == "memory"
            else self.open() as other
        ):
            yield other

    def stored(self):
        """How many rows and blobs there are."""
        stores = self.workspaces._inner._channel._operations.service.stores.made
        tables = "workspaces", "commits", "versions", "contents", "words", "pins", "commands"
        counts = {t: stores.database.rows(f"SELECT count(*) FROM {t}")[0][0] for t in tables}
        if self.kind == "s3":
            blobs = self._bucket.list_objects_v2(Bucket="blobs", Prefix=self._prefix).get(
                "Contents", []
            )
        elif self.kind == "memory":
            blobs = stores.contents.blobs._blobs
        else:
            blobs = list(self.settings["data_dir"].glob("blobs/*/*"))
        return counts | {"blobs": len(blobs)}


@pytest.fixture(scope="module", params=KINDS)
def place(request, tmp_path_factory):
    place = Place(request.param, request, tmp_path_factory.mktemp("stores"))
    with place.workspaces:
        place.workspaces.list()
        yield place


def test_a_command_sees_what_was_written_and_commits_what_it_makes(place):
    workspace = place.workspaces.create(unique_name(), metadata={"é": [1, None]})
    workspace.write("in/large", LARGE)
    workspace.write(os.fsdecode(b"in/\xff'%?"), b"\0odd")
    sh(workspace, "cp -r in out; echo more >> out/large; ln -s out/large link; rm in/large")
    with place.neighbour() as other:
        found = other.get(workspace.name)
        assert found.read("link") == LARGE + b"more\n"
        assert found.read("in/large", commit=1) == LARGE
        assert found.read(os.fsdecode(b"out/\xff'%?")) == b"\0odd"
        assert [commit.kind for commit in found.history()] == [
            "command",
            "write",
            "write",
            "create",
        ]
        assert [commit.number for commit in found.history("in/large")] == [3, 1]
        assert found.commands()[0].result.commit == 3
        assert found.info().metadata == {"é": [1, None]}


def test_forks_restores_compactions_and_deletes_agree_with_a_model(place):
    chance, before = random.Random(7), place.stored()
    first = place.workspaces.create(unique_name())
    states = {first: {0: {}}}
    for step in range(120):
        workspace = chance.choice(list(states))
        commits, action = states[workspace], chance.random()
        files, past = dict(commits[max(commits)]), chance.choice(list(commits))
        if action < 0.15:
            states[workspace.fork(unique_name(), past)] = {past: commits[past]}
        elif action < 0.25 and len(states) > 1:
            workspace.delete()
            del states[workspace]
        elif action < 0.29:
            workspace.compact(chance.randint(1, 2))
            for number in sorted(commits)[:-1]:
                try:
                    workspace.entries("", number)
                except sandbin.NotFound as error:
                    assert "compacted" in str(error)
                    del commits[number]
        elif action < 0.38:
            commits[workspace.restore(past)] = commits[past]
        elif action < 0.5 and files:
            del files[name := chance.choice(sorted(files))]
            commits[workspace.remove(name)] = files
        else:
            name = chance.choice("abcde")
            files[name] = chance.choice(
                [b"", b"same", b"%d" % step, LARGE, LARGE + b"%d" % (step % 3)]
            )
            commits[workspace.write(name, files[name])] = files
    for workspace, commits in states.items():
        for number, files in commits.items():
            assert {
                name: workspace.read(name, number) for name in tree_of(workspace, number)
            } == files
    for workspace in states:
        workspace.delete()
    assert place.stored() == before


def test_a_fork_copies_nothing(place):
    workspace = place.workspaces.create(unique_name())
    workspace.write("large", LARGE + b"forked")
    workspace.write("small", "text")
    before = place.stored()
    fork = workspace.fork(unique_name())
    grown = {
        name: count - before[name]
        for name, count in place.stored().items()
        if count != before[name]
    }
    assert grown == {"workspaces": 1, "commits": 1}
    sh(fork, "echo own > small")
    assert (workspace.read("small"), fork.read("small")) == (b"text", b"own\n")


def test_deleting_erases_files_history_output_and_checkouts(place):
    before, secret = place.stored(), unique_name()
    workspace = place.workspaces.create(unique_name(), metadata={"note": secret})
    workspace.write("large", LARGE + secret.encode())
    sh(workspace, f"echo {secret} | tee small; touch name-{secret}")
    sh(workspace, "rm small")
    assert workspace.shell(f"grep -rl {secret}").stdout == "large\n"  # which indexes its words
    assert place.kind == "memory" or files_holding(place.settings["data_dir"], secret)
    workspace.delete()
    assert place.stored() == before
    assert not files_holding(place.settings["data_dir"], secret)
    assert place.workspaces.create(workspace.name).entries() == []


def test_commands_take_turns(place):
    workspace = place.workspaces.create(unique_name())
    workspace.write("count", "0")
    with place.neighbour() as other, ThreadPoolExecutor(6) as pool:
        users = [workspace, other.get(workspace.name)] * 6
        list(pool.map(lambda user: sh(user, "echo $(($(cat count) + 1)) > count"), users))
    assert workspace.read("count") == b"12\n"


def test_a_session_keeps_others_out(place):
    workspace = place.workspaces.create(unique_name())
    with place.neighbour() as other:
        with workspace.open_session() as session:
            sh(session, "echo live > file")
            with pytest.raises(sandbin.Conflict) as refusal:
                other.get(workspace.name).run_command("true")
            assert refusal.value.lease["id"] == session.id
        assert sh(other.get(workspace.name), "cat file") == "live\n"


def test_racing_users_make_a_setup_once(place):
    setup = {"command": "sh", "args": ["-c", "sleep 0.2; head -c 200000 /dev/urandom > made"]}
    with place.neighbour() as other, ThreadPoolExecutor(4) as pool:
        users = [place.workspaces, other] * 2
        made = pool.map(lambda user: user.create(unique_name(), setup=setup), users)
        assert len({workspace.read("made") for workspace in made}) == 1


def test_tenants_keep_equal_names_and_contents_apart(place):
    token = place.workspaces.issue_token(tenant := unique_name(), ["GITHUB_TOKEN"])
    assert place.workspaces.tenants()[tenant] == {"GITHUB_TOKEN": {}}
    assert not files_holding(place.settings["data_dir"], token)
    if place.kind != "memory":
        (own := place.workspaces.create(unique_name())).write("file", LARGE + b"both")
        with place.open(tenant=tenant) as theirs:
            assert theirs.list() == []
            theirs.create(own.name).write("file", LARGE + b"both")
            theirs.delete(own.name)
        assert own.read("file") == LARGE + b"both"


@pytest.mark.parametrize("kind", KINDS[::2])
def test_a_schema_migrates_whole_or_not_at_all_and_never_backwards(kind, request, tmp_path):
    place = Place(kind, request, tmp_path)
    with place.workspaces as workspaces:
        workspaces.create("kept").write("file", "text")
    with contextlib.closing(open_database(load_settings(place.settings))) as database:
        step = "ALTER TABLE workspaces ADD COLUMN later TEXT"
        with pytest.raises(sandbin.StoreError):
            database.migrate([*STEPS, f"{step}; no statement"])
        with place.open() as workspaces:
            assert workspaces.get("kept").read("file") == b"text"
        database.migrate([*STEPS, step])
        assert database.rows("SELECT name, later FROM workspaces") == [("kept", None)]
    with place.open() as workspaces, pytest.raises(sandbin.StoreError, match="upgrade sandbin"):
        workspaces.list()


def test_a_damaged_blob_is_an_error_and_never_wrong_bytes(open_workspaces, tmp_path):
    workspace = open_workspaces().create("one")
    workspace.write("large", LARGE)
    [blob] = tmp_path.glob("data/blobs/*/*")
    blob.write_bytes(LARGE[::-1])
    with pytest.raises(sandbin.StoreError, match=r"large.* damaged"):
        workspace.read("large")
    assert workspace.run_command("true").verdict == "setup_failed"


@pytest.mark.parametrize(
    ("setting", "value", "error", "words"),
    [
        ("database", "mysql://me:hunter2@host/db", sandbin.SettingError, "postgresql://"),
        ("database", "postgresql://me:hunter2@%2Fnowhere/db", sandbin.StoreError, "PostgreSQL"),
        ("blobs", "gs://bucket", sandbin.SettingError, "s3://"),
    ],
)
def test_a_wrong_store_is_named_without_its_password(open_workspaces, setting, value, error, words):
    with pytest.raises(error, match=words) as caught:
        open_workspaces(**{setting: value}).list()
    assert "hunter2" not in str(caught.value)
