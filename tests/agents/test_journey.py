from tests.agents.conftest import APPROVING, SHELL


def test_from_a_message_to_a_merge(agents, repository):
    session = agents.create(repository.name, "echo more >> README.md", requires=["review"], **SHELL)
    change = session.wait().change_set
    assert (change.file_count, change.additions, change.deletions) == (1, 1, 0)

    result = session.delegate("review", command=APPROVING).wait().result
    assert result["value"]["verdict"] == "approve"

    info = session.deliver(title="Say more", body="It was short.")
    [pull] = repository.pulls
    assert (pull["draft"], pull["title"], pull["head"]["sha"]) == (True, "Say more", change.commit)
    assert info.pull_request == {"number": 1, "url": pull["html_url"]}
    assert info.gate == {"open": False, "obstacles": ["no commit is approved"]}

    session.approve(change)
    info = session.merge()
    assert (info.status, info.merge["mergeCommit"]) == ("merged", repository.head("main"))
    assert repository.read("main", "README.md") == "hello\nmore"
    assert repository.merges == [change.commit]
