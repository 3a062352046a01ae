import json
import os
import subprocess

import pytest

from tests.agents.conftest import APPROVING
from tests.agents.github import git
from tests.support.servers import COMMAND


@pytest.fixture
def agent(guarded, tenant):
    env = os.environ | {"SANDBIN_SERVER": guarded.url, "SANDBIN_TOKEN": tenant.token}

    def agent(*words, stdin="", status=0):
        given = {"stdin": stdin} if isinstance(stdin, int) else {"input": stdin.encode()}
        done = subprocess.run([*COMMAND, "agent", *words], env=env, capture_output=True, **given)
        assert done.returncode == status, done
        return done.stdout.decode(), done.stderr.decode()

    return agent


def test_the_command_goes_from_a_message_to_a_merge(agent, world, repository):
    assert "version 2, is valid" in agent("rotate", "github", stdin=world.issue("github") + "\n")[1]
    script = "printf 'said \\033[2J\\n'; echo more >> README.md"
    said, about = agent("start", repository.name, "--requires", "review", script, "--", "bash")
    assert said == "said \\x1b[2J\n"
    assert "1 file, +1 -0" in about
    session = agent("list")[0].split()[0]
    assert "code 3" in agent("send", session, "-", stdin="\ufeffexit 3", status=1)[1]
    assert agent("terminal", session, stdin="touch typed\n")[0]
    assert [row.split()[-1] for row in agent("files", session)[0].splitlines()] == [
        "README.md",
        "typed",
    ]
    assert "\n+more\n" in agent("diff", session)[0]
    result = json.loads(agent("delegate", session, "review", "--", *APPROVING)[0])
    assert agent("deliver", session)[0].strip() == repository.pulls[0]["html_url"]
    assert "no commit is approved" in agent("merge", session, status=1)[1]
    agent("approve", session, result["value"]["commit"][:12])
    assert agent("merge", session)[0].strip() == repository.head("main")
    assert json.loads(agent("log", session, "--json")[0].splitlines()[-1])["type"] == "merged"
    assert "merged as" in agent("log", session)[1]
    agent("delete", session)
    assert "there is no session" in agent("show", session, status=1)[1]


def test_the_command_asks_before_it_leaves_work_out_and_rebases(agent, start, repository):
    session = start()
    session.approve(session.deliver().change_set)
    agent("send", session.id, "touch newer")
    assert "has newer work" in agent("gate", session.id)[0]
    assert "give --yes" in agent("merge", session.id, status=1)[1]
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"\n")
    assert "[y/N]" in agent("merge", session.id, stdin=terminal, status=1)[1]
    os.close(keyboard)
    os.close(terminal)
    assert agent("merge", session.id, "--yes")[0].strip() == repository.head("main")
    assert repository.head("main")[:12] in agent("rebase", session.id)[1]
    assert agent("files", session.id)[0].split()[-1] == "newer"


def test_the_command_clones_a_url_here_and_hands_back_a_branch(agent, repository):
    agent("start", f"file://{repository.folder}", "touch new", "--", "bash")
    branch = agent("branch", agent("list")[0].split()[0], str(repository.clone))[0].strip()
    assert git(repository.clone, "diff", "--name-only", repository.first, branch) == "new"
