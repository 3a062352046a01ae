"""sandbin image ACTION …"""

import argparse
import contextlib
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator

from sandbin._errors import BadRequest
from sandbin._units import format_bytes
from sandbin.cli.support.actions import (
    Actions,
    add_policy,
    escape_unprintable,
    print_json,
    print_rows,
    read_table,
    read_words_or_json,
    say,
    when,
)
from sandbin.cli.support.connect import add_connection_flags, run_action
from sandbin.cli.support.progress import progress
from sandbin.cli.support.run_options import read_variable
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.model.images import ImageInfo, ImageProgress

_PLAIN_HTTP = "allow a registry that speaks plain HTTP"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With a server, SANDBIN_TOKEN holds the operator's token or a tenant's."
    actions = Actions(parser, add_connection_flags)
    add = actions.add("pull NAME", "get one from its registry, with Docker's login for that", _pull)
    add("--insecure", action="store_true", help=_PLAIN_HTTP)
    purpose = "make one of a root file system, an OCI layout or `docker save` output; - for stdin"
    actions.add("import FILE NAME", purpose, _import)
    add = actions.add("build [FOLDER]", "build a Dockerfile, or add packages to an image", _build)
    add("-t", "--tag", required=True, action="append", metavar="NAME", help="the new image's name")
    add("-f", "--file", metavar="DOCKERFILE", help="by default, FOLDER/Dockerfile")
    add("--build-arg", metavar="NAME=VALUE", action="append", default=[], help="for an ARG")
    add("--target", metavar="STAGE", help="by default, the last")
    add("--no-cache", action="store_true", help="run every step again")
    add("--from", dest="base", metavar="IMAGE", help="in place of a folder, an image to add to")
    for tool in ("apt", "pip", "npm"):
        add(
            f"--{tool}",
            nargs="+",
            action="extend",
            default=[],
            metavar="PACKAGE",
            help="for --from",
        )
    add_policy(add)
    add("--limits", help="of each RUN, such as memory_bytes=4G")
    add("--insecure", action="store_true", help=_PLAIN_HTTP)
    add = actions.add("save WORKSPACE NAME", "make one of what a workspace has installed", _save)
    add("--commit", type=int, metavar="N", help="by default, the latest")
    actions.add("list", "list them", _list, lists=True)
    actions.add("show NAME", "print one's size, layers and variables", _show)
    add = actions.add("update NAME", "as the operator, share one or trust it", _update)
    add("--shared", action=argparse.BooleanOptionalAction, help="every caller may use it")
    trusted = "its Python starts faster, but runs with sandbin's own privileges first"
    add("--trusted", action=argparse.BooleanOptionalAction, help=trusted)
    actions.add("export NAME FILE", "write one as an OCI layout: a tar, or FOLDER/", _export)
    actions.add("rm NAME", "remove one; workspaces that are on it keep it", _remove)
    actions.add("prune", "erase the cached steps of builds", _prune)


def execute(arguments: Namespace) -> int:
    return run_action(arguments)


@contextlib.contextmanager
def _following(label: str) -> Iterator[Callable[[ImageProgress], None]]:
    """Shows a bar while bytes move, and a build's output as it comes."""
    with contextlib.ExitStack() as bar:
        show: Callable[..., None] | None = None

        def on_progress(news: ImageProgress) -> None:
            nonlocal show
            if news.log:
                bar.close()
                show = None
                print(escape_unprintable(news.log, "\n\r\t"), end="", file=sys.stderr, flush=True)
            if news.total_bytes:
                show = show or bar.enter_context(progress(label))
                size = format_bytes(news.total_bytes)
                show(news.done_bytes / news.total_bytes, f"{news.step} {size}")

        yield on_progress


def _made(image: ImageInfo) -> None:
    say(f"{image.name} is {image.id[:19]}, {format_bytes(image.bytes)}")


async def _pull(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    with _following("pull") as show:
        image = await workspaces.images.pull(
            arguments.name, insecure=arguments.insecure, on_progress=show
        )
    _made(image)


async def _import(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    source = "/dev/stdin" if arguments.file == "-" else arguments.file
    with _following("import") as show:
        image = await workspaces.images.import_(source, arguments.name, on_progress=show)
    _made(image)


async def _build(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    if len(arguments.tag) > 1:
        raise BadRequest("give one -t; for another name, build again, which the cache makes quick")
    with _following("build") as show:
        image = await workspaces.images.build(
            arguments.tag[0],
            arguments.folder,
            dockerfile=arguments.file,
            **{name: getattr(arguments, name) for name in ("base", "apt", "pip", "npm", "target")},
            args=dict(map(read_variable, arguments.build_arg)),
            policy=read_words_or_json("--policy", arguments.policy),
            limits=read_table("--limits", arguments.limits),
            cache=not arguments.no_cache,
            insecure=arguments.insecure,
            on_progress=show,
        )
    _made(image)


async def _save(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    _made(await workspaces.images.save(arguments.workspace, arguments.name, arguments.commit))


async def _list(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    listed = await workspaces.images.list()
    rows = (
        (
            it.name,
            it.id[7:19],
            format_bytes(it.bytes),
            when(it.created_at),
            "shared " * it.shared + "trusted" * it.trusted,
        )
        for it in listed
    )
    print_rows(arguments, listed, rows)


async def _show(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    print_json(await workspaces.images.get(arguments.name))


async def _update(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    marks = {"shared": arguments.shared, "trusted": arguments.trusted}
    print_json(await workspaces.images.update(arguments.name, **marks))


async def _export(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    await workspaces.images.export(
        arguments.name, "/dev/stdout" if arguments.file == "-" else arguments.file
    )


async def _remove(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    await workspaces.images.remove(arguments.name)
    say(f"removed {arguments.name}")


async def _prune(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    say(f"erased {await workspaces.images.prune()} cached steps")
