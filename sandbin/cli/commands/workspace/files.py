"""The actions on a workspace's files and their history."""

import shutil
import sys
import tempfile
from argparse import Namespace

from sandbin.cli.support.actions import (
    Actions,
    escape_unprintable,
    print_json,
    print_rows,
    say,
    when,
)
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.client.workspaces.transfer import local_errors
from sandbin.model.operations.workspaces import ReadFile
from sandbin.workspace.requests import read_mode

_MARKS = {"file": "", "folder": "/", "link": "@"}


def add_actions(actions: Actions) -> None:
    ls = actions.add("ls NAME [PATH]", "list a folder", _ls, lists=True)
    ls("-r", "--recursive", action="store_true")
    cat = actions.add("cat NAME PATH", "print a file", _cat)
    add = actions.add("write NAME PATH", "write standard input to a file", _write)
    add("--mode", metavar="OCTAL", help="such as 755")
    actions.add("rm NAME PATH", "remove a file or a folder", _remove)
    actions.add("upload NAME SOURCE [PATH]", "copy in a file, or a folder's contents", _upload)
    download = actions.add(
        "download NAME PATH TO", "copy out a file, or a folder's contents", _download
    )
    for add in (ls, cat, download):
        add("--commit", type=int, metavar="N", help="by default, the latest")
    add = actions.add("history NAME [PATH]", "list commits, the newest first", _history, lists=True)
    add("--limit", type=int, default=100, metavar="N")
    add = actions.add(
        "diff NAME [OLD] [NEW]", "compare two commits; by default, the last two", _diff, lists=True
    )
    add("--path", action="append", default=[], help="only this file or folder; may be repeated")
    add("--gitignore", action="store_true", help="leave out what .gitignore files name")
    actions.add("restore NAME COMMIT", "commit an earlier state again", _restore)
    add = actions.add("compact NAME", "remove old versions of files for good", _compact)
    add("--keep-versions", type=int, required=True, metavar="N", help="of each path")


async def _ls(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    workspace, path = await workspaces.get(arguments.name), arguments.path or ""
    entries = await workspace.entries(path, arguments.commit, recursive=arguments.recursive)
    print_rows(
        arguments, entries, ((f"{e.mode:03o}", e.size, e.path + _MARKS[e.kind]) for e in entries)
    )


async def _cat(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    asked = ReadFile(name=arguments.name, path=arguments.path, commit=arguments.commit)
    with tempfile.TemporaryFile() as file:  # a slow reader must not hold up the event loop
        sink = local_errors("write", tempfile.gettempdir())(file.write)
        await workspaces._channel.ask(asked, sink=sink)
        file.seek(0)
        shutil.copyfileobj(file, sys.stdout.buffer)


async def _write(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    workspace, mode = await workspaces.get(arguments.name), read_mode(arguments.mode)
    with local_errors("read", "standard input"), open(0, "rb", closefd=False) as content:
        say(f"commit {await workspace._write(arguments.path, content, mode)}")


async def _remove(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    say(f"commit {await (await workspaces.get(arguments.name)).remove(arguments.path)}")


async def _upload(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    workspace = await workspaces.get(arguments.name)
    say(f"commit {await workspace.upload(arguments.source, arguments.path or '')}")


async def _download(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    workspace = await workspaces.get(arguments.name)
    await workspace.download(arguments.path, arguments.to, arguments.commit)


async def _history(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    workspace = await workspaces.get(arguments.name)
    commits = await workspace.history(arguments.path or "", limit=arguments.limit)
    rows = (
        (c.number, when(c.created_at), c.kind, f"{c.changed} changed", c.source or "")
        for c in commits
    )
    print_rows(arguments, commits, rows)


async def _diff(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    diff = (await workspaces.get(arguments.name)).diff
    changes = await diff(
        arguments.old, arguments.new, paths=arguments.path, gitignore=arguments.gitignore
    )
    if arguments.json:
        print_json(changes)
        return
    for change in changes:
        print(f"{change.change} {escape_unprintable(change.path)}", flush=True)
        patch = (
            escape_unprintable(change.patch or "", "\n\t")
            if sys.stdout.isatty()
            else change.patch or ""
        )
        sys.stdout.buffer.write(patch.encode(errors="surrogateescape"))


async def _restore(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    say(f"commit {await (await workspaces.get(arguments.name)).restore(arguments.commit)}")


async def _compact(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    workspace = await workspaces.get(arguments.name)
    say(f"removed {await workspace.compact(arguments.keep_versions)} versions")
