"""The actions on change sets: look, approve, deliver, merge and rebase."""

import sys
from argparse import Namespace
from pathlib import Path

from sandbin._errors import Conflict
from sandbin.cli.commands.agent.following import find, follow_turn
from sandbin.cli.commands.agent.sources import local_repository
from sandbin.cli.support.actions import Actions, escape_unprintable, print_rows, say
from sandbin.client.agents.asynchronous import AsyncAgents
from sandbin.model.agents import AgentSessionInfo


def add_actions(actions: Actions) -> None:
    actions.add("files SESSION [CHANGE_SET]", "list what a change set changes", _files, lists=True)
    actions.add("diff SESSION [CHANGE_SET]", "print its patch, for git apply", _diff)
    actions.add("approve SESSION COMMIT", "approve one commit for merging", _approve)
    actions.add("withdraw SESSION", "take the approval back", _withdraw)
    purpose = "push a change set, and open a draft pull request"
    add = actions.add("deliver SESSION [CHANGE_SET]", purpose, _deliver)
    add("--title", help="of a new pull request; by default, the session's")
    add("--body", help="of a new pull request")
    add("--force", action="store_true", help="replace what others have pushed to the branch")
    add("--connection", metavar="NAME", help="for a session that began with none to GitHub")
    add = actions.add("merge SESSION", "merge the approved commit", _merge)
    add("--method", default="merge", help="merge, squash or rebase")
    add("-y", "--yes", action="store_true", help="even if the session has newer work")
    add = actions.add("rebase SESSION", "move its work onto the base's latest commit", _rebase)
    add("--from", dest="source", metavar="REPOSITORY", help="the folder or URL that was uploaded")
    actions.add("gate SESSION", "look at the base and the pull request, and print the gate", _gate)
    purpose = "put the latest change set on a branch in a local repository"
    add = actions.add("branch SESSION [FOLDER]", purpose, _branch)
    add("--name", help="by default, the session's branch")


async def _files(agents: AsyncAgents, arguments: Namespace) -> None:
    files = await (await find(agents, arguments.session)).files(arguments.change_set)
    sizes = ("binary" if f["binary"] else f"+{f['additions']} -{f['deletions']}" for f in files)
    rows = ((f["status"], f["mode"] or "", n, f["path"]) for f, n in zip(files, sizes, strict=True))
    print_rows(arguments, files, rows)


async def _diff(agents: AsyncAgents, arguments: Namespace) -> None:
    patch = await (await find(agents, arguments.session)).patch(arguments.change_set)
    if sys.stdout.isatty():
        patch = escape_unprintable(patch.decode(errors="backslashreplace"), keep="\n\t").encode()
    sys.stdout.buffer.write(patch)


async def _approve(agents: AsyncAgents, arguments: Namespace) -> None:
    await (await find(agents, arguments.session)).approve(arguments.commit)


async def _withdraw(agents: AsyncAgents, arguments: Namespace) -> None:
    await (await find(agents, arguments.session)).withdraw()


def _base_line(info: AgentSessionInfo) -> str:
    how = {"current": "is up to date with", "behind": "is behind", "conflicts": "conflicts with"}
    return f"it {how[info.gate['base']]} {info.base}"


def _mention_newer(info: AgentSessionInfo, commit: str) -> None:
    if info.status == "working" or not info.change_set or info.change_set.commit != commit:
        say(f"that is commit {commit[:12]}, without the session's later work")


async def _deliver(agents: AsyncAgents, arguments: Namespace) -> None:
    info = await (await find(agents, arguments.session)).deliver(
        arguments.change_set,
        title=arguments.title,
        body=arguments.body,
        force=arguments.force,
        connection=arguments.connection,
    )
    _mention_newer(info, (info.delivery or {})["commit"])
    if info.gate.get("base") in ("behind", "conflicts"):
        say(escape_unprintable(_base_line(info)))
    print((info.pull_request or {})["url"])


def _confirm(newer: str) -> None:
    if sys.stdin.isatty():
        print(
            f"sandbin: {newer}. Merge it all the same? [y/N] ", end="", file=sys.stderr, flush=True
        )
        if sys.stdin.readline().strip().lower() in ("y", "yes"):
            return
    raise Conflict(f"nothing was merged: {newer}; deliver and approve that, or give --yes", "gate")


async def _rebase(agents: AsyncAgents, arguments: Namespace) -> int:
    session = await find(agents, arguments.session)
    before = await session.info()
    with local_repository(arguments.source) as folder:
        info = await session.rebase(folder)
    say(escape_unprintable(f"it is on {info.base} at {(info.base_commit or '')[:12]}"))
    if not (conflicts := (info.rebase or {})["conflicts"]):
        return 0
    say(escape_unprintable(f"the agent is asked to resolve {', '.join(conflicts)}"))
    return await follow_turn(session, len(info.turns), before.cursor, as_json=False)


async def _gate(agents: AsyncAgents, arguments: Namespace) -> int:
    info = await (await find(agents, arguments.session)).refresh()
    lines = [*info.gate["obstacles"], "the gate is open" * info.gate["open"], info.gate["newer"]]
    lines += [_base_line(info)] if info.gate["base"] in ("current", "behind") else []
    print(escape_unprintable("\n".join(filter(None, lines)), keep="\n"))
    return int(not info.gate["open"])


async def _branch(agents: AsyncAgents, arguments: Namespace) -> None:
    session = await find(agents, arguments.session)
    print(await session.make_branch(Path(arguments.folder or "."), arguments.name))


async def _merge(agents: AsyncAgents, arguments: Namespace) -> None:
    session = await find(agents, arguments.session)
    gate = (await session.info()).gate
    if (newer := gate["open"] and gate.get("newer")) and not arguments.yes:
        _confirm(newer)
    is_strict = "newer" in gate and not (newer or arguments.yes)  # an older server lacks this
    info = await session.merge(arguments.method, require_latest=is_strict)
    _mention_newer(info, (info.merge or {})["commit"])
    print((info.merge or {})["mergeCommit"])
