"""The actions on change sets: look, approve, deliver and merge."""

import sys
from argparse import Namespace

from sandbin.cli.commands.agent.following import find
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
    add = actions.add("merge SESSION", "merge the approved commit", _merge)
    add("--method", default="merge", help="merge, squash or rebase")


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


def _mention_newer(info: AgentSessionInfo, commit: str) -> None:
    if info.status == "working" or not info.change_set or info.change_set.commit != commit:
        say(f"that is commit {commit[:12]}, without the session's later work")


async def _deliver(agents: AsyncAgents, arguments: Namespace) -> None:
    info = await (await find(agents, arguments.session)).deliver(
        arguments.change_set, title=arguments.title, body=arguments.body, force=arguments.force
    )
    _mention_newer(info, (info.delivery or {})["commit"])
    print((info.pull_request or {})["url"])


async def _merge(agents: AsyncAgents, arguments: Namespace) -> None:
    info = await (await find(agents, arguments.session)).merge(arguments.method)
    _mention_newer(info, (info.merge or {})["commit"])
    print((info.merge or {})["mergeCommit"])
