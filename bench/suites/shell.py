"""The shell beside agent-virtual-shell, in this process, in memory and on PostgreSQL."""

import asyncio
import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import sandbin
from bench.support.session import Session
from tests.support.mangling import faults

_Exec = Callable[[str], Awaitable[Any]]
_Step = Callable[[int, int], tuple[str, Callable[[str], bool]]]  # of a turn and the files' number
_ROUNDS = 10
_IN_A_FOLDER = 100
_FILLER = "the quick brown fox jumps over the lazy dog " * 4


def _path(number: int) -> str:
    return f"/d{number // _IN_A_FOLDER}/f{number}.md"


def _scattered(turn: int, files: int) -> int:
    return turn * 7919 % files


def _create(turn: int, files: int) -> tuple[str, Callable[[str], bool]]:
    return f'echo "new {turn} {_FILLER}" > /new/{turn}.md', lambda said: "(v1)" in said


def _overwrite(turn: int, files: int) -> tuple[str, Callable[[str], bool]]:
    number = _scattered(turn, files)
    return f'echo "{_text(number)} {turn}" > {_path(number)}', lambda said: "wrote" in said


def _cat(turn: int, files: int) -> tuple[str, Callable[[str], bool]]:
    number = _scattered(turn, files)
    return f"cat {_path(number)}", lambda said: said.startswith(_text(number))


def _ls(turn: int, files: int) -> tuple[str, Callable[[str], bool]]:
    folder = _scattered(turn, files) // _IN_A_FOLDER
    return f"ls /d{folder}", lambda said: len(said.split()) == _IN_A_FOLDER


def _grep(turn: int, files: int) -> tuple[str, Callable[[str], bool]]:
    found = files // 1000
    return f"grep -rn tag{turn % 1000:03} /", lambda said: len(said.splitlines()) == found


def _text(number: int) -> str:
    return f"note {number} tag{number % 1000:03} {_FILLER}"


_STEPS: dict[str, tuple[_Step, int]] = {
    "cat": (_cat, 2000),
    "ls": (_ls, 100),
    "grep": (_grep, 50),
    "write a new file": (_create, 1000),
    "write over a file": (_overwrite, 1000),
}


async def _fill(run: _Exec, files: int) -> tuple[_Exec, int]:
    for number in range(files):
        await run(f'echo "{_text(number)}" > {_path(number)}')
    return run, files


async def _medians(step: _Step, turns: int, *sides: tuple[_Exec, int]) -> list[float]:
    """In microseconds. The sides take turns in rounds, and every answer is checked."""
    samples: list[list[float]] = [[] for _ in sides]
    for _ in range(_ROUNDS):
        for taken, (run, files) in zip(samples, sides, strict=True):
            for _ in range(max(1, turns // _ROUNDS)):
                text, is_right = step(len(taken), files)
                began = time.perf_counter()
                result = await run(text)
                taken.append((time.perf_counter() - began) * 1e6)
                if not is_right(result.stdout):
                    raise RuntimeError(f"{text} gave {result}")
    return [statistics.median(taken) for taken in samples]


async def _peer(stack: contextlib.AsyncExitStack, url: str | None) -> _Exec:
    import asyncpg
    import virtual_shell
    from virtual_shell.adapters import MemoryAdapter, PostgresAdapter

    scope = virtual_shell.Scope(tenant_id="tenant", agent_id="agent")
    if not url:
        return virtual_shell.create_shell(MemoryAdapter(), scope).exec
    pool = await stack.enter_async_context(asyncpg.create_pool(url))
    await pool.execute(virtual_shell.schema_sql())

    class Queryable:  # as its own manual has it
        async def query(self, sql: str, params: Sequence[Any] = ()) -> list[dict[str, Any]]:
            return [dict(row) for row in await pool.fetch(sql, *params)]

    return virtual_shell.create_shell(PostgresAdapter(Queryable()), scope).exec


async def _compare(session: Session, place: str, urls: list[str] | None) -> None:
    import psycopg

    files = max(1000, session.count(10_000) // 1000 * 1000)
    async with contextlib.AsyncExitStack() as stack:
        sides = [await _fill(await _peer(stack, (urls and urls[0]) or None), files)]
        for url, count in zip(
            urls[1:] if urls else ["memory"] * 2, (files, 10 * files), strict=True
        ):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            store = stack.enter_context(sandbin.Store(folder, database=url))
            shell = sandbin.create_shell(store, sandbin.Scope("tenant", "agent"))
            sides.append(await _fill(shell.exec, count))
        for url in urls or ():  # as the server would by itself, a minute later
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")
        for name, (step, turns) in _STEPS.items():
            taking_part = sides[: 2 if name in ("ls", "grep") else 3]
            theirs, ours, *larger = await _medians(step, session.count(turns), *taking_part)
            target = 0.5 if urls and name == "grep" else 1
            session.add(
                f"{place}: {name}", f"{ours:.0f} µs", f"peer {theirs:.0f} µs", ours / theirs, target
            )
            for later in larger:
                beside = f"{files:,}: {ours:.0f} µs"
                session.add(
                    f"The same among {10 * files:,}", f"{later:.0f} µs", beside, later / ours, 1
                )


def shell(session: Session) -> None:
    from tests.support.postgres import postgres_server

    asyncio.run(_compare(session, "In memory", None))
    with postgres_server() as new_database:
        asyncio.run(_compare(session, "On PostgreSQL", [new_database() for _ in range(3)]))


def mangled(session: Session) -> None:
    count = session.count(100_000)
    with sandbin.Store(database="memory") as store:
        found, succeeded = asyncio.run(faults(store, count, seed=1))
    for fault in itertools.islice(found, 10):
        print(fault)
    measure = f"Faults and crossed scopes in {count:,} generated and mangled commands"
    session.add(measure, f"{succeeded:,} of them succeeded", "", len(found), 0)
