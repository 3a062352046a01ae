import time

import pytest

import sandbin
from tests.agents.conftest import APPROVING, SHELL, of_type, printed
from tests.agents.github import error, git, primary_limit, secondary_limit


def test_from_a_message_to_a_merge(agents, repository):
    session = agents.create(repository.name, "echo more >> README.md", requires=["review"], **SHELL)
    change = session.wait().change_set
    assert (change.file_count, change.additions, change.deletions) == (1, 1, 0)

    result = session.delegate("review", command=APPROVING).wait().result
    assert result["value"]["verdict"] == "approve"

    info = session.deliver(title="Say more", body="It was short.")
    [pull] = repository.pulls
    assert (pull["draft"], pull["title"], pull["head"]["sha"]) == (True, "Say more", change.commit)
    assert pull["body"].startswith("It was short.")
    assert info.pull_request == {"number": 1, "url": pull["html_url"]}
    with pytest.raises(sandbin.Conflict, match="no commit is approved") as refusal:
        session.merge()
    assert refusal.value.reason == "gate"

    session.approve(change)
    info = session.merge()
    assert (info.status, info.merge["mergeCommit"]) == ("merged", repository.head("main"))
    assert repository.read("main", "README.md") == "hello\nmore"
    assert repository.merges == [change.commit]
    with pytest.raises(sandbin.Conflict, match="is merged"):
        session.deliver()


@pytest.mark.parametrize("policy", [None, "github", "allow-all"])
def test_a_turn_can_only_read_its_own_repository(start, world, repository, policy):
    other = world.github.add()
    session = start(
        f"""
git fetch -q origin && echo fetched
git commit -qam mine --allow-empty; git push origin HEAD:main && echo pushed
git ls-remote https://github.com/{other.name}.git && echo read another
own=https://github.com/{repository.name}.git
for path in git-receive-pack git-upload-pack/../git-receive-pack info/refs/%2e%2e/%2e%2e/git-receive-pack; do
    curl -sf --path-as-is -d 0000 $own/$path && echo posted
done
curl -sf -d '{{}}' https://api.github.com/repos/{repository.name}/pulls && echo opened
true""",
        policy=policy,
    )
    assert printed(session) == "fetched\n"
    assert (repository.head("main"), repository.pulls) == (repository.first, [])
    paths = {
        s.path
        for host in ("github.com", "api.github.com")
        for each in (repository, other)
        for s in world.calls(each, host=host)
        if s.headers["secret"]
    }
    assert {path.partition("?")[0] for path in paths} == {
        f"/{repository.name}.git/{step}" for step in ("info/refs", "git-upload-pack")
    }


def test_a_later_change_goes_to_the_same_pull_request_and_closes_the_gate(start, repository):
    session = start()
    first = session.deliver().change_set
    session.approve(first)
    session.send("echo again >> README.md")
    assert session.wait().gate["open"]  # until it is pushed
    info = session.deliver()
    assert (len(repository.pulls), repository.head(info.branch)) == (1, info.change_set.commit)
    assert (info.approval, info.gate["open"]) == (None, False)
    session.approve(first)
    with pytest.raises(sandbin.Conflict, match=f"{first.commit[:12]} is approved, not"):
        session.merge()
    session.deliver(first)
    session.merge("squash")
    assert repository.merges == [first.commit]


@pytest.mark.parametrize("moment", ["before the request", "between the look and the merge"])
def test_anothers_push_closes_the_gate(start, world, repository, moment):
    session = start()
    info = session.deliver()
    session.approve(info.change_set)

    def push():
        repository.push(info.branch, {"slipped": "in"})

    push() if moment == "before the request" else world.trap(
        "before", f"PUT .*{repository.name}", push
    )
    with pytest.raises(sandbin.Conflict, match="a later push"):
        session.merge()
    assert (session.info().approval, repository.head("main")) == (None, repository.first)
    with pytest.raises(sandbin.Conflict, match="did not push; deliver with force"):
        session.deliver()
    assert repository.read(info.branch, "slipped") == "in"
    session.deliver(force=True)
    assert repository.head(info.branch) == info.change_set.commit


def test_an_approval_withdrawn_while_the_merge_waits_stops_it(start, world, repository):
    session = start()
    session.approve(session.deliver().change_set)
    world.trap("before", f"GET .*{repository.name}/pulls/1", session.withdraw)
    with pytest.raises(sandbin.Conflict, match="shut meanwhile"):
        session.merge()
    assert repository.pulls[0]["draft"]


def test_a_branch_that_exists_is_never_overwritten(start, repository):
    theirs = repository.push("release", {"theirs": "work"})
    session = start(branch="release")
    with pytest.raises(sandbin.Conflict, match="did not push"):
        session.deliver()
    with pytest.raises(sandbin.Conflict, match="only for a branch that this session made"):
        session.deliver(force=True)
    assert (repository.head("release"), repository.pulls) == (theirs, [])


def test_the_pull_request_is_found_on_a_later_page(start, world, repository):
    session = start()
    branch = session.deliver().branch
    for _ in range(4):
        repository.open(branch, state="closed")
    assert session.deliver().pull_request["number"] == 1
    assert "page=3" in world.calls(repository)[-1].path
    assert (len(world.calls(repository, "POST")), repository.pushes(branch)) == (1, 1)


@pytest.mark.parametrize("limit", [primary_limit, secondary_limit])
def test_a_rate_limit_is_waited_out(start, world, repository, limit):
    session, times = start(), []
    world.trap(
        "before", f"POST api.*{repository.name}", lambda: times.append(time.time()) or limit(3)
    )
    world.trap("before", f"GET api.*{repository.name}", lambda: None)
    world.trap("before", f"GET api.*{repository.name}", lambda: times.append(time.time()))
    assert session.deliver().pull_request["number"] == 1
    assert times[1] - times[0] > 1.9
    assert "rate limit" in of_type(session, "job_delayed")[0]["message"]


def test_an_answer_that_is_lost_repeats_nothing(start, world, repository):
    def lose():
        raise ConnectionResetError

    session = start()
    world.trap("before", f"GET github.com/{repository.name}", lambda: error(502, "Bad Gateway"))
    world.trap("after", f"POST api.*{repository.name}", lose)
    world.trap("after", f"PUT api.*{repository.name}", lose)
    session.approve(session.deliver().change_set)
    assert session.merge().merge["mergeCommit"] == repository.head("main")
    assert [len(world.calls(repository, method)) for method in ("POST", "PUT")] == [1, 1]
    assert [event["job"] for event in of_type(session, "job_delayed")] == ["deliver"] * 2 + [
        "merge"
    ]


def test_a_refusal_is_told_and_not_retried(start, world, repository):
    session = start()
    refusal = error(403, "Resource not accessible by personal access token")
    world.trap("before", f"POST api.*{repository.name}", lambda: refusal)
    with pytest.raises(sandbin.Conflict, match="GitHub answered 403: Resource not accessible"):
        session.deliver()
    session.approve(session.deliver().change_set)
    conflict = {"README.md": "in conflict\n"}
    world.trap(
        "before", f"PUT api.*{repository.name}", lambda: repository.push("main", conflict) * 0
    )
    with pytest.raises(sandbin.Conflict, match="405: Pull Request is not mergeable"):
        session.merge()
    assert (repository.merges, of_type(session, "job_delayed")) == ([], [])
    assert not repository.pulls[0]["draft"]
    session.send("echo mended > README.md")
    session.wait()
    session.deliver()
    assert repository.pulls[0]["draft"]


def test_what_the_base_has_dropped_never_comes_back(start, repository):
    repository.push("main", {"leak": "a secret"})
    delivered, undelivered = start(), start()
    delivered.approve(delivered.deliver().change_set)
    git(repository.folder, "update-ref", "refs/heads/main", repository.first)
    for step in (delivered.merge, undelivered.deliver):
        with pytest.raises(sandbin.Conflict, match="main was rewritten"):
            step()
    assert (repository.head("main"), repository.head(undelivered.info().branch)) == (
        repository.first,
        "",
    )


def test_a_pull_request_that_lags_behind_its_branch_is_waited_for(start, world, repository):
    session = start()
    session.approve(session.deliver().change_set)
    stale = repository.pulls[0] | {"head": {"sha": repository.first}}
    world.trap("before", f"GET .*{repository.name}/pulls/1", lambda: (200, stale, {}))
    assert session.merge().status == "merged"
