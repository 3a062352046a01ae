"""The actions on whole workspaces, on setups and on tenants."""

from argparse import BooleanOptionalAction, Namespace
from collections.abc import Callable

from sandbin._units import format_bytes
from sandbin.cli.support.actions import (
    Actions,
    add_policy,
    print_json,
    print_rows,
    read_table,
    read_words_or_json,
    say,
)
from sandbin.cli.support.run_options import read_variable
from sandbin.client.workspaces.arguments import Setup, WorkspaceOptions
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces


def _add_traits(add: Callable[..., object]) -> Callable[..., object]:
    add_policy(add)
    add("--ports", help="those that a session may expose, with commas between")
    add("--quota", metavar="BYTES", help="such as 500M")
    add("--metadata", help="NAME=VALUE pairs with commas between, or JSON")
    add("--env", metavar="NAME=VALUE", action="append", help="for every command; all are replaced")
    add("--limits", help="the defaults, such as memory_bytes=4G,pids=256")
    add("--timeout", metavar="TIME", help="the default of a durable command, such as 30m")
    add("--keep-home", action=BooleanOptionalAction, help="so that `pip install` lasts")
    return add


def add_actions(actions: Actions) -> None:
    setup_policy = "the setup's own policy"
    add = _add_traits(
        actions.add(
            "create [NAME] [COMMAND]",
            "make one, from a shared setup if a command is given",
            _create,
        )
    )
    add("--setup-policy", metavar="POLICY", help=setup_policy)
    add("--image", metavar="NAME", help="a stored image, in place of the host's software")
    add("--no-setup", action="store_true", help="start empty, even if the operator has a setup")
    actions.add("list", "list them", _list, lists=True)
    actions.add("show NAME", "print one's settings, size and lease", _show)
    _add_traits(actions.add("update NAME", "change one's settings", _update))
    add = _add_traits(actions.add("fork NAME NEW", "make another from one, copying nothing", _fork))
    add("--commit", type=int, metavar="N", help="by default, the latest")
    actions.add("delete NAME", "erase one, with its history", _delete)
    add = actions.add("bootstrap [COMMAND]", "make a shared setup, unless it exists", _bootstrap)
    add("--setup-policy", metavar="POLICY", help=setup_policy)
    add("--again", action="store_true", help="erase the one that exists first")
    tenants = actions.group("tenant", "issue, list and revoke tenants' tokens")
    add = tenants.add("issue NAME", "print a new token for a tenant", _issue)
    add("--credentials", help="those that it is granted, such as GITHUB_TOKEN; or JSON")
    tenants.add("list", "list tenants and their grants", _tenants, lists=True)
    tenants.add("revoke NAME", "end a tenant's tokens, grants and commands", _revoke)


def _traits(arguments: Namespace) -> WorkspaceOptions:
    return {
        "policy": read_words_or_json("--policy", arguments.policy),
        "ports": read_words_or_json("--ports", arguments.ports),
        "quota_bytes": arguments.quota,
        "metadata": read_table("--metadata", arguments.metadata),
        "env": arguments.env and dict(map(read_variable, arguments.env)),
        "limits": read_table("--limits", arguments.limits),
        "timeout": arguments.timeout,
        "keep_home": arguments.keep_home,
    }


def _setup(arguments: Namespace) -> dict[str, object] | None:
    words = [*arguments.words, *arguments.args]
    policy = read_words_or_json("--setup-policy", arguments.setup_policy)
    if not words and policy is None:
        return None
    return {"command": "".join(words[:1]), "args": words[1:], "policy": policy}


async def _create(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    setup: Setup = _setup(arguments) or (False if arguments.no_setup else None)
    made = await workspaces.create(
        arguments.name, image=arguments.image, setup=setup, **_traits(arguments)
    )
    say(f"made {made.name}")
    if arguments.name is None:
        print(made.name)


async def _list(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    listed = await workspaces.list()
    rows = (
        (
            w.name,
            f"commit {w.head}",
            format_bytes(w.bytes),
            f"in a {w.lease['kind']}" if w.lease else "",
        )
        for w in listed
    )
    print_rows(arguments, listed, rows)


async def _show(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    print_json(await (await workspaces.get(arguments.name)).info())


async def _update(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    print_json(await (await workspaces.get(arguments.name)).update(**_traits(arguments)))


async def _fork(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    source = await workspaces.get(arguments.name)
    await source.fork(arguments.new, arguments.commit, **_traits(arguments))
    say(f"made {arguments.new}")


async def _delete(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    await workspaces.delete(arguments.name)
    say(f"erased {arguments.name}")


async def _bootstrap(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    if arguments.again:
        await workspaces.delete_setup(_setup(arguments))
    made = await workspaces.bootstrap(_setup(arguments))
    say("made the setup" if made else "the setup was there already")


async def _issue(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    credentials = read_words_or_json("--credentials", arguments.credentials)
    print(await workspaces.issue_token(arguments.name, credentials))


async def _tenants(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    tenants = await workspaces.tenants()
    print_rows(arguments, tenants, ((name, ", ".join(grants)) for name, grants in tenants.items()))


async def _revoke(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    await workspaces.revoke(arguments.name)
    say(f"revoked {arguments.name}")
