import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

import sandbin
from tests.agents.conftest import (
    SHELL,
    TOKEN,
    environment,
    of_type,
    printed,
    tenant_of,
    until_printed,
)
from tests.agents.github import git
from tests.support.evidence import eventually, named, take_name, unique_name


def test_turns_run_in_order_each_in_a_new_sandbox(agents, repository):
    session = agents.create(repository.name, **SHELL)
    step = "ls /tmp/seen; touch /tmp/seen; echo {0} >> order; sleep 0.1; echo {0} >> order; echo {0} >> $AGENT_STATE/own"
    turns = [session.send(step.format(n)) for n in range(3)] + [
        session.send("cat order ../state/own")
    ]
    assert [turn.id for turn in turns] == [1, 2, 3, 4]
    assert session.wait().status == "idle"
    assert printed(session).split() == [*"001122", *"012"]
    assert [file["path"] for file in session.files()] == ["order"]


def test_a_session_starts_from_the_branch_and_commit_that_it_names(start, repository):
    older = repository.push("next", {"README.md": "older\n"})
    repository.push("next", {"README.md": "newer\n"})
    git(repository.folder, "tag", "next", repository.first)
    session = start("cat README.md; git log -1 --format=%H", base="next", commit=older[:9].upper())
    assert printed(session) == f"older\n{older}\n"
    info = session.info()
    assert (info.base, info.base_commit, info.change_set) == ("next", older, None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base": "absent"}, "absent not found"),
        ({"commit": "0123456789"}, "has no commit 0123456789"),
        ({"branch": "main"}, "which is the base"),
        ({"repository": "acme/absent"}, "has no acme/absent that is open to the connection github"),
    ],
)
def test_a_failed_clone_fails_the_session_and_its_turns(agents, repository, options, cause):
    session = agents.create(**{"repository": repository.name} | options, message="true", **SHELL)
    info = session.wait()
    assert (info.status, info.turns[0].status) == ("failed", "failed")
    assert cause in info.failure
    with pytest.raises(sandbin.Conflict, match="has failed"):
        session.send("true")


def test_a_public_repository_needs_no_connection(agents, world):
    agents.revoke("github")
    repository = world.github.add(public=True)
    session = agents.create(f"https://github.com/{repository.name}.git", "touch new", **SHELL)
    assert session.wait().change_set.file_count == 1
    with pytest.raises(sandbin.Conflict, match="a delivery needs a connection"):
        session.deliver()


def test_a_cancelled_turn_is_killed_and_its_work_kept(agents, repository):
    name = unique_name()
    script = f"{take_name(name)['bash']}touch begun; echo up; sleep 600; touch ended"
    session = agents.create(repository.name, script, **SHELL)
    waiting, last = session.send("touch skipped"), session.send("ls")
    until_printed(session, "up")
    assert named(name)
    assert session.cancel(waiting).status == session.cancel(1).status == "cancelled"
    assert not named(name)
    assert session.wait().turns[2].status == session.cancel(last).status == "completed"
    assert printed(session, 3).split() == ["README.md", "begun"]


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        ("exit 3", {}, "code 3"),
        ("sleep 600", {"timeout": 0.5}, "500 ms"),
        ("python3 -c 'x = b\"x\" * (1 << 30)'", {"limits": {"memory_bytes": "128M"}}, "memory"),
        ("tr '\\0' x < /dev/zero", {}, "more than the journal takes"),
    ],
)
def test_a_failed_turn_says_why_and_the_next_one_runs(agents, repository, script, options, cause):
    session = agents.create(repository.name, f"touch kept; {script}", **SHELL, **options)
    session.send("test -e kept")
    first, second = session.wait().turns
    assert (first.status, second.status) == ("failed", "completed")
    assert cause in first.message


def test_all_output_is_kept_in_order(start):
    session = start("seq 400000; printf 'a\\0b\\377' >&2")
    assert printed(session).split() == [str(n) for n in range(1, 400_001)]
    assert printed(session, stream="stderr") == "a\0b\ufffd"


def test_a_repeated_request_makes_one_session_and_one_turn(agents, repository):
    def both(_):
        session = agents.create(repository.name, idempotency_key="first", **SHELL)
        return session.id, session.send("echo x >> once", idempotency_key="second").id

    with ThreadPoolExecutor(8) as pool:
        [(session_id, turn)] = set(pool.map(both, range(8)))
    session = agents.get(session_id)
    assert (turn, len(session.wait().turns), len(agents.list())) == (1, 1, 1)
    assert session.info().change_set.additions == 1
    with pytest.raises(sandbin.BadRequest, match="another body"):
        session.send("echo y", idempotency_key="second")


def test_a_websocket_follows_the_journal_from_a_cursor(start, guarded, tenant):
    session = start()
    url = f"ws://127.0.0.1:{guarded.port}/api/sessions/{session.id}/stream?after=2"
    with connect(url, additional_headers=tenant.bearer, proxy=None) as socket:
        session.send("echo live")
        journal = [*session.events()]
        assert [event["cursor"] for event in journal] == [*range(1, len(journal) + 1)]
        assert [json.loads(socket.recv(30)) for _ in journal[2:]] == journal[2:]
        tenant.agents.delete(session.id)
        assert "there is no session" in [*socket][-1]


@pytest.mark.one_machine
def test_the_journal_alone_gives_the_state(start, guarded, tenant):
    session = start(requires=["test"])
    session.delegate("review").wait()
    session.approve(session.deliver().change_set)
    before = guarded.get(f"/api/sessions/{session.id}", tenant.bearer).json
    with contextlib.closing(sqlite3.connect(guarded.data / "workspaces.sqlite3")) as db, db:
        assert db.execute(
            "UPDATE agent_sessions SET state = NULL WHERE id = ?", [session.id]
        ).rowcount
    assert guarded.get(f"/api/sessions/{session.id}", tenant.bearer).json == before
    session.send("true")
    assert session.wait().turns[1].status == "completed"


def test_a_terminal_is_a_turn_whose_changes_are_captured(start, guarded, tenant):
    session = start()
    path, bearer = f"/api/sessions/{session.id}", tenant.bearer
    assert guarded.call("POST", f"{path}/terminal", {"columns": 91}, bearer).json["id"] == 2
    later = session.send("cat typed")
    typed = {"text": "stty size | tee typed; exit 1\r", "columns": 92, "rows": 7}
    assert guarded.call("POST", f"{path}/turns/2/input", typed, bearer).status == 200
    page, screen = {"next": 0, "ended": False}, ""
    while not page["ended"]:
        page = guarded.get(f"{path}/turns/2/screen?after={page['next']}", bearer).json
        screen += page["text"]
    assert "7 92" in screen
    assert [turn.status for turn in session.wait().turns] == ["completed"] * 3
    assert printed(session, later.id) == "7 92\n"


def test_a_closed_session_takes_no_turn_and_can_still_deliver(start):
    session = start()
    session.send("echo up; sleep 600")
    session.send("true")
    child = session.delegate("review", command=["sleep", "600"])
    until_printed(session, "up")
    session.close()
    assert child.wait().status == "closed"
    info = session.wait()
    assert [info.status, *(t.status for t in info.turns[1:])] == ["closed", *["cancelled"] * 2]
    with pytest.raises(sandbin.Conflict, match="closed"):
        session.send("true")
    assert session.deliver().pull_request


@pytest.mark.one_machine
def test_deleting_ends_a_family_and_erases_all_of_it(start, agents, guarded):
    word, name = unique_name(), unique_name()
    session = start(f"echo {word} | tee file; seq 99999 | sed s/^/{word}/ > large")
    child = session.delegate(
        "review", command=["bash", "-c", f"{take_name(name)['bash']}sleep 600; :"]
    )
    eventually(lambda: named(name))
    agents.delete(session.id)
    assert not named(name)
    assert agents.list() == []
    with pytest.raises(sandbin.NotFound):
        child.info()
    files = [path for path in guarded.data.rglob("*") if path.is_file()]
    assert not [path for path in files if word.encode() in path.read_bytes()]


def test_a_tenant_sees_only_its_own(start, tenant, guarded, world):
    session = start()
    assert tenant.workspaces.list() == []
    with pytest.raises(sandbin.BadRequest):
        tenant.workspaces.get(f"+{session.id}")
    with tenant_of(guarded, world) as other:
        assert other.agents.list() == []
        for route in ("", "/events", "/stream", "/turns/1", "/changes/latest/patch"):
            assert guarded.get(f"/api/sessions/{session.id}{route}", other.bearer).status == 404
            assert guarded.get(f"/api/sessions/{session.id}{route}").status == 401
        with pytest.raises(sandbin.NotFound):
            other.agents.delete(session.id)
    assert len(of_type(session, "turn_finished")) == 1


def test_revoking_a_tenant_ends_its_turn_and_holds_the_next(agents, tenant, guarded, repository):
    name = unique_name()
    session = agents.create(repository.name, f"{take_name(name)['bash']}sleep 600; :", **SHELL)
    session.send("true")
    eventually(lambda: named(name))
    with sandbin.Client(guarded.url, token=TOKEN) as operator:
        operator.workspaces.revoke(tenant.name)
        eventually(lambda: not named(name))
        token = operator.workspaces.issue_token(tenant.name)
    with sandbin.Client(guarded.url, token=token) as again:
        first, second = again.agents.get(session.id).wait().turns
    assert (first.status, second.status) == ("cancelled", "completed")


@pytest.mark.one_machine
def test_long_turns_leave_a_slot_to_other_tenants_and_memory_to_deliveries(
    serve, world, repository
):
    server = serve(env=environment(world, agent_concurrency="2", workspace_memory_bytes="1G"))
    with tenant_of(server, world) as greedy, tenant_of(server, world) as other:
        small = SHELL | {"limits": {"memory_bytes": "384M"}}
        first, second = (greedy.agents.create(repository.name, **small) for _ in range(2))
        for session in (first, second):
            session.wait()
            session.send("echo up; sleep 600")
        until_printed(first, "up")
        session = other.agents.create(repository.name, "touch new", **small)
        session.wait()
        session.send("echo up; sleep 600")
        until_printed(session, "up")
        assert session.deliver().pull_request
        assert second.info().turns[0].status == "queued"


@pytest.mark.one_machine
def test_a_capture_that_needs_more_memory_gets_it(serve, world, repository):
    server = serve(env=environment(world, workspace_memory_bytes="256M"))
    with tenant_of(server, world) as tenant:
        session = tenant.agents.create(repository.name, "head -c 24M /dev/urandom > large", **SHELL)
        assert session.wait().change_set.bytes > 24 << 20


def test_git_sees_a_new_sessions_tree_as_clean(start):
    session = start("git diff-index --name-only HEAD; git diff-files --name-only; echo looked")
    assert printed(session) == "looked\n"
