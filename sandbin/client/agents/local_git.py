"""Uses this machine's git, for sessions that start from a local repository or end in one."""

import asyncio
import contextlib
import hashlib
import os
import secrets
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from sandbin._errors import BadRequest, Conflict, NotFound
from sandbin.client.workspaces.channel import Channel
from sandbin.model.agents import AgentSessionState
from sandbin.model.operations import workspaces as api


def git(folder: Path, *words: str, stdin: bytes = b"", env: Mapping[str, str] = {}) -> str:
    """It blocks. Raises BadRequest with git's own message."""
    command = ["git", "-C", os.fspath(folder), *words]
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, env={**os.environ, **env})
    except OSError as error:
        raise BadRequest(f"a local repository needs git here: {error.strerror}") from None
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split())[-500:]
        raise BadRequest(f"git {words[0]} failed in {folder}: {said}")
    return done.stdout.decode(errors="surrogateescape").strip()


def current_branch(folder: Path) -> str:
    if not (branch := git(folder, "branch", "--show-current")):
        raise BadRequest(f"{folder} is on no branch; name one as the base")
    return branch


def _write_bundle(folder: Path, branch: str, path: Path) -> None:
    if git(folder, "rev-parse", "--show-prefix"):  # git would take all of the one around it
        top = git(folder, "rev-parse", "--show-toplevel")
        raise BadRequest(f"{folder} is only a folder in the repository {top}; name that instead")
    if git(folder, "rev-parse", "--is-shallow-repository") == "true":
        raise BadRequest(f"{folder} lacks its history; run git fetch --unshallow there")
    git(folder, "bundle", "create", os.fspath(path), f"refs/heads/{branch}")


@contextlib.asynccontextmanager
async def uploaded(
    channel: Channel, folder: Path, branch: str, key: str | None
) -> AsyncIterator[str]:
    """Yields the name of a temporary workspace with a bundle of a branch.

    The name follows from the idempotency `key`, so that a repeat is the same request.
    """
    name = f"bundle-{hashlib.sha256(str(key or secrets.token_hex()).encode()).hexdigest()[:16]}"
    with tempfile.TemporaryDirectory() as scratch:
        await asyncio.to_thread(_write_bundle, folder, branch, path := Path(scratch, "repo.bundle"))
        try:
            await channel.ask(api.CreateWorkspace(name=name, setup=False))
        except Conflict as conflict:
            if conflict.reason != "exists":
                raise
        try:
            with path.open("rb") as file:
                await channel.ask(api.WriteFile(name=name, path=path.name), file)
            yield name
        finally:
            with contextlib.suppress(NotFound):
                await channel.ask(api.DeleteWorkspace(name=name))


def write_branch(folder: Path, name: str, state: AgentSessionState, patch: bytes) -> str:
    """Commits a patch on the session's base, without touching the work tree. It blocks."""
    base, own = str(state.base_commit), f"refs/heads/{name}"
    folder = Path(git(folder, "rev-parse", "--absolute-git-dir"))  # or apply would skip paths
    if git(folder, "cat-file", "--batch-check", stdin=base.encode()).endswith("missing"):
        raise BadRequest(f"{folder} lacks the base commit {base[:12]}; fetch it first")
    facts = {**state.author, "date": f"@{state.created_at // 1000} +0000"}
    env = {
        f"GIT_{who}_{key.upper()}": it
        for who in ("AUTHOR", "COMMITTER")
        for key, it in facts.items()
    }
    with tempfile.TemporaryDirectory() as scratch:
        env["GIT_INDEX_FILE"] = f"{scratch}/index"
        git(folder, "read-tree", base, env=env)
        git(folder, "apply", "--cached", "--whitespace=nowarn", stdin=patch, env=env)
        tree, title = git(folder, "write-tree", env=env), state.title or state.branch
        made = git(folder, "commit-tree", "--no-gpg-sign", "-p", base, "-m", title, tree, env=env)
    there = git(folder, "for-each-ref", "--format=%(objectname)", own)
    known = (commit for it in state.change_sets for commit in (it.commit, *it.earlier_commits))
    if there not in ("", made, *known):
        raise BadRequest(f"the branch {name} has other work; name a new one")
    if there != made:
        git(folder, "branch", "--force", "--", name, made)
    return made
