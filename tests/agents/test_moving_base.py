"""A session goes on while its base branch, its pull request and its repository change."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import sandbin
from tests.agents.conftest import SHELL, of_type, printed
from tests.agents.github import git
from tests.agents.world import OTHER_HOST
from tests.support.evidence import eventually

# It takes a message as a script, except that it resolves a conflict by keeping both sides.
RESOLVING = """message=$(cat)
case $message in *'These files conflict'*) sed -i '/^[<=>]\\{7\\}/d' README.md;; *) eval "$message";; esac"""


def test_a_conflict_shows_in_the_gate_and_goes_to_the_agent(agents, repository):
    script = "echo mine >> README.md; echo built > .gitignore; echo x > built; chmod 600 built"
    session = agents.create(repository.name, script, command=["bash", "-c", RESOLVING])
    session.approve(old := session.wait().change_set)
    assert session.deliver().gate == {
        "open": True,
        "obstacles": [],
        "base": "current",
        "newer": None,
    }
    repository.push("main", {"other": "1"})
    assert (session.refresh().gate["base"], session.info().gate["open"]) == ("behind", True)
    latest = repository.push("main", {"README.md": "hello\ntheirs\n"})
    with pytest.raises(sandbin.Conflict, match="conflicts with main; rebase the session"):
        session.merge()
    assert session.refresh().gate["obstacles"] == ["it conflicts with main in README.md; rebase it"]

    assert session.rebase().rebase["conflicts"] == ["README.md"]
    info = session.wait()
    assert (info.base_commit, info.approval, info.merge["outdated"]) == (latest, None, True)
    for step in (session.approve, session.deliver):
        with pytest.raises(sandbin.Conflict, match="from before the rebase"):
            step(old)
    session.send("git rev-parse HEAD; git status --short; stat -c %a built; cat other")
    session.approve(session.wait().change_set)
    assert printed(session, 3) == f"{latest}\n M README.md\n?? .gitignore\n600\n1"
    session.deliver()
    session.merge(require_latest=True)
    assert (repository.read("main", "README.md"), len(repository.pulls)) == (
        "hello\nmine\ntheirs",
        1,
    )


def test_a_rebase_leaves_behind_what_the_base_dropped(start, repository):
    repository.push("main", {"leak/file": "a secret"})
    session = start("echo more >> README.md; git init -q leak/inner; rm -rf .git; touch .git")
    session.approve(old := session.info().change_set)
    assert session.rebase().approval["commit"] == old.commit  # there was nothing to do
    git(repository.folder, "update-ref", "refs/heads/main", repository.first)
    info = session.rebase()
    assert (info.change_set.id, len(info.turns), len(info.change_sets)) == (old.id, 1, 1)
    assert git(repository.folder, "ls-tree", "--name-only", session.deliver().branch) == "README.md"
    assert git(repository.folder, "rev-parse", f"{info.branch}^") == repository.first


@pytest.mark.parametrize("method", ["merge", "squash"])
def test_newer_work_is_named_and_is_delivered_after_the_merge(start, repository, method):
    session = start()
    session.approve(session.deliver().change_set)
    session.send("sleep 0.5; sed -i s/more/newer/ README.md")
    with pytest.raises(
        sandbin.Conflict, match=r"nothing was merged: (a turn|the session has newer)"
    ):
        session.merge(require_latest=True)
    assert "newer work" in session.wait().gate["newer"]
    assert session.merge(method).status == "merged"
    session.send("touch third")
    info = session.wait()
    assert (info.status, info.base_commit) == ("idle", repository.head("main"))
    assert [file["path"] for file in session.files()] == ["README.md", "third"]
    session.approve(session.deliver().change_set)
    assert session.merge().pull_request["number"] == 2
    assert repository.read("main", "README.md") == "hello\nnewer"


def test_work_that_begins_during_a_merge_stops_one_that_requires_the_latest(
    start, world, repository
):
    session = start()
    session.approve(session.deliver().change_set)
    world.trap(
        "before", f"GET api.*{repository.name}/pulls/1", lambda: session.send("touch x") and None
    )
    with pytest.raises(sandbin.Conflict, match=r"the merge failed: (a turn|the session has newer)"):
        session.merge(require_latest=True)
    assert repository.head("main") == repository.first


def test_a_pull_request_that_a_person_closed_or_merged_is_noticed(start, repository):
    session = start()
    session.approve(session.deliver().change_set)
    [pull] = repository.pulls
    pull["state"] = "closed"
    with pytest.raises(sandbin.Conflict, match="was closed"):
        session.merge()
    info = session.refresh()
    assert ("was closed" in info.gate["obstacles"][0], info.merge.get("outdated")) == (True, None)
    pull |= {"state": "open", "draft": False}
    info = session.refresh()
    assert (info.gate["open"], info.merge["outdated"]) == (True, True)
    repository.merge(pull, {"merge_method": "squash"})
    info = session.refresh()
    assert (info.status, info.merge["mergeCommit"]) == ("merged", repository.head("main"))
    assert (session.rebase().status, session.info().change_set) == ("idle", None)


@pytest.mark.parametrize("step", ["rebase", "deliver"])
def test_a_merge_by_a_person_is_noticed_without_a_refresh(start, repository, step):
    session = start()
    session.deliver()
    [pull] = repository.pulls
    pull["draft"] = False
    repository.merge(pull, {"merge_method": "squash"})
    session.send("touch later")
    session.wait()
    if step == "deliver":
        with pytest.raises(sandbin.Conflict, match="was merged; rebase"):
            session.deliver()
    assert (session.rebase().pull_request, len(repository.pulls)) == (None, 1)
    assert [file["path"] for file in session.files()] == ["later"]


def test_conflict_markers_shut_the_gate_and_a_closed_session_keeps_its_work(start, repository):
    careless, closed = start(), start()
    repository.push("main", {"README.md": "in conflict\n"})
    careless.rebase()  # bash cannot resolve it
    careless.approve(careless.wait().change_set)
    [obstacle] = careless.deliver().gate["obstacles"]
    assert "still has conflict markers" in obstacle

    closed.send("sleep 60")
    with ThreadPoolExecutor() as threads:
        rebasing = threads.submit(closed.rebase)
        eventually(lambda: closed.info().rebase)
        closed.close()
        with pytest.raises(sandbin.Conflict, match="the rebase failed: this session is closed"):
            rebasing.result()
    assert (closed.info().base_commit, closed.deliver().gate["base"]) == (
        repository.first,
        "conflicts",
    )


def test_a_renamed_repository_and_an_unknown_mergeable(start, world, repository):
    session = start()
    session.approve(session.deliver().change_set)
    unknown = repository.pulls[0] | {"mergeable": None}
    world.github.rename(repository)
    assert session.refresh().repository == repository.name
    session.send("git fetch --quiet && echo fetched")
    session.wait()
    assert printed(session, 2) == "fetched\n"
    world.trap("before", f"GET api.*{repository.name}/pulls/1", lambda: (200, unknown, {}))
    assert session.merge().status == "merged"
    assert "still working out" in of_type(session, "job_delayed")[-1]["message"]


def test_a_connection_that_was_made_later_delivers(agents, world):
    agents.revoke("github")
    repository = world.github.add(public=True)
    session = agents.create(repository.name, "touch new", **SHELL)
    session.wait()
    with pytest.raises(sandbin.Conflict, match="sandbin agent connect github"):
        session.deliver()
    agents.connect("github", world.issue("github"), name="later")
    agents.connect("github", world.issue("github"), name="other")
    assert session.deliver(connection="later").connections == {"github": "later"}
    assert len(repository.pulls) == 1


def test_another_host_gets_no_token_and_no_push(agents, world, repository):
    url = f"https://{OTHER_HOST}/{repository.name}"
    script = (
        "git fetch -q && touch new; git commit -qm x --allow-empty; git push origin HEAD:main; true"
    )
    session = agents.create(url, script, connections=["github"], **SHELL)
    assert (session.wait().change_set.file_count, repository.head("main")) == (1, repository.first)
    seen = world.calls(repository, host=OTHER_HOST)
    assert {call.headers.get("Authorization") for call in seen} == {None}
    with pytest.raises(sandbin.Conflict, match="sandbin agent branch"):
        session.deliver()


def test_from_a_local_repository_to_a_local_branch(tenant, repository, tmp_path):
    git(tmp_path, "clone", "--quiet", repository.folder, folder := tmp_path / "app")
    (folder / "README.md").write_text("not committed\n")
    options = {"idempotency_key": "once", **SHELL}
    session = tenant.agents.create(folder, "echo more >> README.md; printf '\\0' > bin", **options)
    assert (
        tenant.agents.create(folder, "echo more >> README.md; printf '\\0' > bin", **options).id
        == session.id
    )
    info = session.wait()
    assert (info.repository, tenant.workspaces.list()) == ("app", [])
    assert git(folder, "rev-parse", session.make_branch(folder)) == info.change_set.commit
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "Later")
    with pytest.raises(sandbin.BadRequest, match="needs that again"):
        session.rebase()
    assert session.rebase(folder).base_commit == git(folder, "rev-parse", "main")
    assert git(folder, "rev-parse", f"{session.make_branch(folder)}^") == session.info().base_commit
    (inner := folder / "inner").mkdir()
    with pytest.raises(sandbin.BadRequest, match=f"only a folder in the repository {folder};"):
        tenant.agents.create(inner, "true", **SHELL)
    with pytest.raises(sandbin.BadRequest, match="has other work"):
        session.make_branch(folder, "main")
    assert (folder / "README.md").read_text() == "not committed\n"
