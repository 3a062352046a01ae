"""sandbin problem ACTION …"""

import argparse
import os
import secrets
import sys
from argparse import Namespace
from typing import get_args

from sandbin._errors import BadRequest
from sandbin._units import format_bytes
from sandbin.cli.support.actions import (
    Actions,
    escape_unprintable,
    print_json,
    print_rows,
    say,
    when,
)
from sandbin.cli.support.connect import add_connection_flags, run_action
from sandbin.cli.support.progress import progress
from sandbin.client.workspaces.asynchronous import AsyncWorkspaces
from sandbin.model.events import Comparison
from sandbin.model.problems import ProblemInfo, SolutionCheck

_PUBLIC = "anyone may submit to it"
_OPTIONS = ("time_limit_ms", "memory_bytes", "compare", "tolerance", "binary")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With a server, SANDBIN_TOKEN holds the operator's token or a tenant's."
    actions = Actions(parser, add_connection_flags)
    purpose = "store a folder or a zip: an ICPC or Polygon package, or NAME.in and NAME.out files"
    add_to_add = actions.add("add NAME PATH", purpose, _add)
    add_to_add("--public", action=argparse.BooleanOptionalAction, help=_PUBLIC)
    purpose = "run a package's own solutions; PROBLEM is a stored one's name, or a package's path"
    for add in (add_to_add, actions.add("verify PROBLEM", purpose, _verify, lists=True)):
        add("--time-limit", dest="time_limit_ms", metavar="MS", help="CPU time, such as 2s")
        add("--memory", dest="memory_bytes", metavar="BYTES", help="such as 256M")
        add("--compare", choices=get_args(Comparison), type=str.lower, help="for a plain folder")
        add("--tolerance", type=float, help="for a plain folder's numbers")
        add("--binary", action="store_true", help="keep the tests byte for byte")
    actions.add("list", "list them", _list, lists=True)
    actions.add("show NAME", "print one's limits, groups and versions", _show)
    add = actions.add("update NAME", "open one to anyone's submissions, or close it", _update)
    add("--public", action=argparse.BooleanOptionalAction, required=True, help=_PUBLIC)
    actions.add("rm NAME", "erase one, with all its versions", _remove)


def execute(arguments: Namespace) -> int:
    return run_action(arguments)


def _limits(problem: ProblemInfo) -> str:
    return f"{problem.time_limit_ms / 1000:g} s, {format_bytes(problem.memory_bytes)}"


async def _store(
    workspaces: AsyncWorkspaces, arguments: Namespace, name: str, path: str
) -> ProblemInfo:
    options = {key: value for key, value in vars(arguments).items() if key in (*_OPTIONS, "public")}
    with progress("add") as show:
        show(0, "storing it, and finding its time limit if it has none")
        return await workspaces.problems.add(name, path, **options)


async def _add(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    problem = await _store(workspaces, arguments, arguments.name, arguments.path)
    say(f"{problem.name} is version {problem.version}: {problem.cases} tests, {_limits(problem)}")


async def _list(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    listed = await workspaces.problems.list()
    rows = (
        (
            it.name,
            it.version,
            f"{it.cases} tests",
            _limits(it),
            when(it.added_at),
            "public" * it.public,
        )
        for it in listed
    )
    print_rows(arguments, listed, rows)


async def _show(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    print_json(await workspaces.problems.get(arguments.name))


async def _update(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    print_json(await workspaces.problems.update(arguments.name, public=arguments.public))


async def _remove(workspaces: AsyncWorkspaces, arguments: Namespace) -> None:
    await workspaces.problems.remove(arguments.name)
    say(f"removed {arguments.name}")


async def _check_all(workspaces: AsyncWorkspaces, problem: ProblemInfo) -> list[SolutionCheck]:
    if not problem.solutions:
        raise BadRequest("the package has no solutions; put them in submissions/accepted")
    done: list[SolutionCheck] = []
    with progress("verify") as show:

        def on_check(check: SolutionCheck) -> None:
            done.append(check)
            show(len(done) / len(problem.solutions), f"{len(done)} of {len(problem.solutions)}")

        await workspaces.problems.verify(f"{problem.name}@{problem.version}", on_check=on_check)
    return done


async def _verify(workspaces: AsyncWorkspaces, arguments: Namespace) -> int:
    if os.path.exists(arguments.problem) or "/" in arguments.problem:
        name = f"verify-{secrets.token_hex(4)}"
        problem = await _store(workspaces, arguments, name, arguments.problem)
        try:
            checks = await _check_all(workspaces, problem)
        finally:
            await workspaces.problems.remove(name)
    elif any(vars(arguments)[key] not in (None, False) for key in _OPTIONS):
        raise BadRequest("a stored problem has its limits already; these flags are for a path")
    else:
        checks = await _check_all(
            workspaces, problem := await workspaces.problems.get(arguments.problem)
        )
    rows = [("SOLUTION", "EXPECTED", "ACTUAL", "CPU", "SCORE" * problem.scored, "")]
    for it in checks:
        score, is_skipped = "" if it.score is None else f"{it.score:g}", it.as_expected is None
        time, note = (
            ("", it.message)
            if is_skipped
            else (f"{it.cpu_ms:.0f} ms", "UNEXPECTED" * (not it.as_expected))
        )
        rows.append((it.solution, it.expected, it.actual, time, score, note))
    print_rows(arguments, checks, rows)
    for check in (wrong := [it for it in checks if it.as_expected is False]):
        print(escape_unprintable(f"{check.solution}: {check.message}", "\n"), file=sys.stderr)
    ran = sum(check.as_expected is not None for check in checks)
    say(f"{ran - len(wrong)} of {ran} as expected, {len(checks) - ran} skipped; {_limits(problem)}")
    return int(bool(wrong) or not ran)
