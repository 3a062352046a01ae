import sqlite3
from contextlib import closing

import pytest

import sandbin
from tests.support.evidence import unique_name


def random_setup(size=16):
    script = f"head -c {size} /dev/urandom > made # {unique_name()}"
    return {"command": "sh", "args": ["-c", script]}


def test_a_setup_runs_once_for_each_fingerprint(workspaces):
    setup = random_setup()
    assert workspaces.bootstrap(setup) is True
    first = workspaces.create(unique_name(), setup=setup)
    made = first.read("made")
    first.write("made", "spoilt")
    first.delete()
    assert workspaces.bootstrap(setup) is False
    assert workspaces.create(unique_name(), setup=setup).read("made") == made
    assert workspaces.create(unique_name(), setup=setup | {"policy": "npm"}).read("made") != made
    assert not [info for info in workspaces.list() if not info.name[0].isalnum()]


def test_the_operators_setup_is_made_lazily_and_survives_a_restart(open_workspaces):
    setup = random_setup()
    with open_workspaces(workspace_setup=setup) as workspaces:
        made = workspaces.create("first").read("made")
    workspaces = open_workspaces(workspace_setup=setup)
    assert workspaces.bootstrap() is False
    assert workspaces.create("second").read("made") == made
    assert workspaces.create("bare", setup=False).entries() == []


@pytest.mark.parametrize(
    "damage", ["blob", "UPDATE contents SET data = x'00'", "DELETE FROM versions"]
)
def test_a_damaged_setup_is_rebuilt_on_use(open_workspaces, tmp_path, damage):
    setup = random_setup(size := 200_000 if damage == "blob" else 16)
    with open_workspaces() as workspaces:
        workspaces.bootstrap(setup)
    if damage == "blob":
        next(tmp_path.glob("data/blobs/*/*")).write_bytes(bytes(size))
    else:
        with closing(sqlite3.connect(tmp_path / "data/workspaces.sqlite3")) as database, database:
            database.execute(damage)
    workspaces = open_workspaces()
    assert workspaces.bootstrap(setup) is False
    made = workspaces.create("one", setup=setup).read("made")
    assert len(made) == size and any(made)


def test_a_failed_setup_is_not_kept(workspaces):
    setup = {
        "command": "sh",
        "args": ["-c", "touch half; cat /proc/sys/kernel/random/uuid >&2; exit 4"],
    }
    messages, name = set(), unique_name()
    for _ in range(2):
        with pytest.raises(sandbin.Conflict, match="the setup failed") as failure:
            workspaces.create(name, setup=setup)
        messages.add(str(failure.value))
    assert len(messages) == 2
    with pytest.raises(sandbin.NotFound):
        workspaces.get(name)


@pytest.mark.parametrize(
    "policy",
    [
        {"service": "github", "secret": "hunter2"},
        {"domains": ["a.test"], "headers": {"X-Key": "hunter2"}},
    ],
)
def test_a_stored_policy_cannot_hold_a_secret(embedded, workspace, open_workspaces, policy):
    setup = {"command": "true", "policy": [policy]}
    for act in (
        lambda: embedded.bootstrap(setup),
        lambda: embedded.create(unique_name(), policy=[policy]),
        lambda: workspace.update(policy=[policy]),
        lambda: open_workspaces(workspace_setup=setup),
    ):
        with pytest.raises(ValueError, match="cannot hold a secret") as refusal:
            act()
        assert "hunter2" not in str(refusal.value)


def test_a_setup_can_be_erased_and_is_no_workspace_of_its_tenant(open_workspaces):
    workspaces, setup = open_workspaces(tenant="acme", max_workspaces=1), random_setup()
    made = (workspace := workspaces.create("one", setup=setup)).read("made")
    assert (workspaces.delete_setup(setup), workspaces.delete_setup(setup)) == (True, False)
    assert workspace.read("made") == made
    with pytest.raises(sandbin.Conflict, match="all the 1 workspaces"):
        workspaces.create("two")
    workspace.delete()
    assert workspaces.create("two", setup=setup).read("made") != made
