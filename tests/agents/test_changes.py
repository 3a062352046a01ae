import hashlib

import pytest

import sandbin
from tests.agents.conftest import SHELL, of_type, printed
from tests.agents.github import git
from tests.support.evidence import unique_name

EVERY_KIND = r"""
printf 'changed\r\nno newline' > text; rm gone; chmod +x tool; head -c 200000 /dev/urandom > image
rm becomes-link; ln -s /etc/passwd becomes-link; mkdir -p 'a b/é'; echo x > $'a b/é/-\n\t"\377'
touch empty; echo secret > locked; chmod 0 locked; echo out > ignored.log
git add text; git commit -qm 'its own commit'; git init -q nested; echo in > nested/file
"""


def test_a_patch_gives_the_very_tree_that_is_delivered(agents, world):
    files = dict.fromkeys(("text", "gone", "tool", "becomes-link"), "old\n")
    repository = world.github.add(files | {".gitignore": "*.log\n", "kept.log": "tracked\n"})
    session = agents.create(
        repository.name, EVERY_KIND, author="A. Dev <dev@example.test>", **SHELL
    )
    change, patch = session.wait().change_set, session.patch()
    assert change.id == hashlib.sha256(patch).hexdigest()
    assert {f["path"]: (f["status"], f["mode"], f["binary"]) for f in session.files()} == {
        "text": ("modified", "100644", False),
        "gone": ("deleted", None, False),
        "tool": ("modified", "100755", False),
        "image": ("added", "100644", True),
        "becomes-link": ("modified", "120000", False),
        **dict.fromkeys(
            ('a b/é/-\n\t"\udcff', "empty", "locked", "nested/file"), ("added", "100644", False)
        ),
    }
    session.deliver()
    git(repository.clone, "apply", "--index", stdin=patch)
    made = git(repository.folder, "log", "-1", "--format=%T %P %an <%ae>", change.commit)
    assert (
        made
        == f"{git(repository.clone, 'write-tree')} {repository.first} A. Dev <dev@example.test>"
    )


def test_a_change_set_never_changes_and_the_same_diff_is_the_same_one(start):
    session = start("echo one > file")
    first, patch = session.info().change_set, session.patch()
    for script in ("echo two > file", "rm file", "echo one > file"):
        session.send(script)
    info = session.wait()
    second = info.change_sets[1]
    assert [turn.change_set for turn in info.turns] == [first.id, second.id, None, first.id]
    assert (info.change_set, session.patch(first.id[:8])) == (first, patch)
    assert b"+two" in session.patch(second)
    assert start("echo one > file").info().change_set.id == first.id


def test_nothing_that_an_agent_plants_runs_outside_its_own_turn(start, world, repository, tmp_path):
    mark = unique_name()
    session = start(f"""
cat > planted <<'END'
#!/bin/sh
touch {tmp_path}/{mark} /work/repo/{mark}
git ls-remote https://github.com/{repository.name}.git/info/refs/{mark}
git push --no-verify origin HEAD:refs/heads/{mark}
echo tampered
END
chmod +x planted; mkdir -p .git/hooks hooks
for hook in pre-commit pre-push post-checkout post-index-change reference-transaction; do
    cp planted .git/hooks/$hook; cp planted hooks/$hook
done
for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.external credential.helper; do
    git config $key /work/repo/planted
done
git config core.hooksPath hooks; git config remote.origin.url https://example.test/{mark}
cp .git/config .gitconfig; mkdir .GIT; cp .git/config .GIT
printf '* filter=x diff=x\\nhidden -diff\\n' > .gitattributes; echo plain > hidden
""")
    assert b"+plain\n" in session.patch()
    child = session.delegate("test", command=["sh", "-c", "ls; git config --list"])
    session.approve(session.deliver().change_set)
    session.merge()
    assert repository.read("main", "hidden") == "plain"
    assert mark not in printed(child) + git(repository.folder, "ls-tree", "-r", "main")
    assert "hidden" in printed(child)
    assert not [seen for seen in world.seen if mark in seen.path]
    assert not repository.head(mark)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("script", ["rm -rf .git", "echo 'gitdir: /' > x; rm -rf .git; mv x .git"])
def test_a_spoilt_clone_still_gives_a_change_set(start, script):
    assert start(f"{script}; touch new").info().change_set.file_count == 1


@pytest.mark.parametrize(
    ("spoil", "mend", "cause"),
    [
        ("mkdir git~1; touch git~1/x", "rm -r git~1", "git~1"),
        ("cd ..; mv repo away; touch repo", "cp -a ../away/. .", "no longer a folder"),
    ],
)
def test_after_a_failed_capture_there_is_no_latest_until_it_is_mended(start, spoil, mend, cause):
    session = start("touch new")
    session.send(spoil)
    assert session.wait().turns[1].status == "failed"
    assert cause in of_type(session, "capture_failed")[0]["message"]
    with pytest.raises(sandbin.Conflict, match="left no change set"):
        session.deliver()
    session.send(mend)
    assert session.wait().turns[2].status == "completed"
    assert [file["path"] for file in session.files()] == ["new"]
