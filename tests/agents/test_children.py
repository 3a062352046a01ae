import json

import pytest

import sandbin
from sandbin.agents.session.contracts import InvalidResult, read_result
from tests.agents.conftest import APPROVING, SHELL, answering, printed

GOOD = {"commit": "abc", "verdict": "approve", "summary": "Sound.", "findings": []}
BLOCKER = {"path": "a", "line": None, "severity": "blocker", "message": "It is wrong."}
OBJECTING = answering({"verdict": "request_changes", "summary": "No.", "findings": [BLOCKER]})


@pytest.mark.parametrize(
    ("kind", "result"),
    [
        ("review", {"verdict": "request_changes", "findings": [BLOCKER]}),
        ("test", {"verdict": "passed", "commands": [{"command": "make", "exitCode": 0}]}),
        ("research", {"sources": ["README.md"]}),
        ("security", {"verdict": "clear", "findings": []}),
        ("integration", {"verdict": "conflicted", "conflicts": ["README.md"]}),
    ],
)
def test_each_kind_returns_its_result_to_the_parent(start, kind, result):
    session, result = start(), result | {"summary": "So it is."}
    info = session.delegate(kind, "Look closely.", command=answering(result)).wait()
    assert info.result["value"] == result | {"commit": session.info().change_set.commit}
    brief = {"status": "valid", "verdict": result.get("verdict"), "summary": "So it is."}
    assert session.info().children[0]["result"] == brief


def test_a_child_has_a_fork_of_the_change_set_and_nothing_else(start):
    session = start("echo one > file; echo private > $AGENT_STATE/note")
    first = session.info().change_set
    session.send("echo two > file")
    session.wait()
    script = "cat file; ls $AGENT_STATE; git status --short; git rev-parse HEAD; echo mine > file"
    child = session.delegate("review", change_set=first, command=["sh", "-c", script])
    assert printed(child) == f"one\n{first.commit}\n"
    assert b"-one\n+mine" in child.patch()
    session.send("cat file")
    assert printed(session, 3) == "two\n"
    with pytest.raises(sandbin.BadRequest, match="only reports"):
        child.deliver()


def test_no_ignored_file_shapes_what_a_child_sees(start):
    hide = "printf '.gitignore\\n.gitattributes\\n' > .gitignore; echo '* ident' > .gitattributes"
    session = start(f"echo '$Id$' > code; {hide}")
    assert printed(session.delegate("test", command=["sh", "-c", "cat code; ls -A"])).split() == [
        "$Id$",
        ".git",
        "README.md",
        "code",
    ]


def test_delegation_has_a_depth(start):
    child = start().delegate("review", command=APPROVING)
    child.wait()
    grandchild = child.delegate("security")
    grandchild.wait()
    with pytest.raises(sandbin.Conflict, match="2 deep"):
        grandchild.delegate("review")


def test_only_a_valid_approval_of_that_commit_opens_the_gate(start):
    session = start(requires=["review"])
    session.approve(session.deliver().change_set)
    crashing = ["sh", "-c", '"$@"; exit 1', "sh", *APPROVING]
    for command, why in (
        (["echo", "approve"], "failed"),
        (crashing, "failed"),
        (OBJECTING, "says request_changes"),
    ):
        session.delegate("review", command=command).wait()
        with pytest.raises(sandbin.Conflict, match=f"its review child {why}"):
            session.merge()
    slow = session.delegate("review", command=["sleep", "600"])
    assert session.info().gate["obstacles"] == ["its review child has not finished"]
    slow.cancel(1)
    assert session.info().gate["obstacles"] == ["its review child failed"]
    session.delegate("review", command=APPROVING).wait()
    assert session.info().gate["open"]
    session.send("touch more")
    session.approve(session.wait().change_set)
    assert "has had no review child" in session.deliver().gate["obstacles"][0]


def test_only_research_needs_no_change(agents, repository):
    session = agents.create(repository.name, **SHELL)
    session.wait()
    with pytest.raises(sandbin.Conflict, match="no change set so far"):
        session.delegate("review")
    found = answering({"summary": "A greeting.", "sources": []})
    assert session.delegate("research", "What is it?", command=found).wait().result["value"]


@pytest.mark.parametrize("wrap", ["{}", "\ufeff{}\r\n", "Here:\r\n```JSON\r\n{}\r\n```\r\nDone."])
def test_a_result_is_read_as_models_write_it(wrap):
    assert read_result("review", "abc", wrap.replace("{}", json.dumps(GOOD))) == GOOD


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "[" * 50_000,
        json.dumps([GOOD]),
        json.dumps(GOOD | {"commit": "another"}),
        json.dumps(GOOD | {"verdict": "Approve!"}),
        json.dumps(GOOD | {"verdict": ["approve"]}),
        json.dumps(GOOD | {"findings": [BLOCKER]}),
        json.dumps(GOOD | {"findings": None}),
        json.dumps(GOOD | {"unless": "it is wrong"}),
        json.dumps(GOOD).replace("{", '{"verdict": "request_changes", '),
        f"```json\n{json.dumps(GOOD)}\n```\nI mean:\n```json\n{{}}\n```",
    ],
    ids=lambda answer: answer[-40:],
)
def test_a_doubtful_result_is_invalid(answer):
    with pytest.raises(InvalidResult):
        read_result("review", "abc", answer)
