"""The store inside another application: its connections, its schema and its threshold."""

import asyncio
import contextlib
import re
import subprocess
import sys
import types
from pathlib import Path

import asyncpg
import pytest
from sqlalchemy.ext.asyncio import create_async_engine

import sandbin
from sandbin._settings import load_settings
from sandbin.store.backends import open_blobs, open_database
from sandbin.store.backup import back_up, restore
from sandbin.store.cluster_import import copy_workspaces
from sandbin.workspace.checking import find_damage
from sandbin.workspace.editing import search
from tests.shell.conftest import say
from tests.support.evidence import unique_name

ON_POSTGRES = pytest.mark.needs("initdb")
SERIALIZABLE = {"default_transaction_isolation": "serializable"}
SETTINGS = "SELECT current_setting('search_path'), current_setting('plan_cache_mode')"
LINES = {"small": 1, "middle": 500, "large": 15_000}  # of 12 bytes each


def documented_adapter(pool):
    manual = (Path(__file__).parents[2] / "docs/shell.md").read_text()
    names = {"contextlib": contextlib, "types": types}
    exec(re.search(r"class Adapter:.*?(?=```)", manual, re.DOTALL)[0], names)
    return names["Adapter"](pool)


@pytest.fixture(scope="module")
def url(new_database):
    return new_database()


@pytest.fixture
def place(tmp_path):
    return {"data_dir": tmp_path, "schema": "s" + re.sub(r"\W", "", unique_name()).lower()}


@contextlib.asynccontextmanager
async def lend(kind, url, size):
    """Yields a pool whose defaults do not suit sandbin, and the application's way to query it."""
    if kind in ("asyncpg", "adapter"):
        options = {"min_size": 1, "max_size": size, "server_settings": SERIALIZABLE}
        async with asyncpg.create_pool(url, **options) as pool:
            yield pool if kind == "asyncpg" else documented_adapter(pool), pool.fetch
        return

    async def fetch(sql):
        async with engine.connect() as connection:
            return (await connection.exec_driver_sql(sql)).all()

    address = url.replace("postgresql", kind.replace("sqlalchemy", "postgresql"), 1)
    engine = create_async_engine(
        address, pool_size=size, max_overflow=0, isolation_level="AUTOCOMMIT"
    )
    try:
        yield engine, fetch
    finally:
        await engine.dispose()


EACH_POOL = pytest.mark.parametrize(
    "kind", ["asyncpg", "sqlalchemy+asyncpg", "sqlalchemy+psycopg", "adapter"]
)


@ON_POSTGRES
@EACH_POOL
async def test_writers_on_a_lent_pool_and_on_our_own_lose_nothing(kind, url, place, scope):
    async with (
        lend(kind, url, 3) as (pool, _),
        sandbin.Store(pool=pool, **place) as lent,
        sandbin.Store(database=url, **place) as own,
    ):
        shells = [sandbin.create_shell(store, scope) for store in (lent, lent, lent, own)]
        await asyncio.gather(
            *(
                say(shell, f"echo {n}a >> log; echo {n}b >> log; touch d/{n}/{{1..7}}")
                for n, shell in enumerate(shells)
            )
        )
        counts = "sort -u log | wc -l; find d -type f | wc -l; grep -ril 3B"
        assert await say(shells[0], counts) == "8\n28\nlog\n"
        assert await sandbin.compact(lent, scope, sandbin.RetentionPolicy(1)) == 7


@ON_POSTGRES
@EACH_POOL
async def test_a_failed_commit_leaves_nothing_in_the_store_or_on_the_connection(
    kind, url, place, scope, monkeypatch
):
    from sandbin.workspace.versions import workspace_row

    def refuse(*_):
        raise sandbin.StoreError("refused")

    async with lend(kind, url, 1) as (pool, fetch), sandbin.Store(pool=pool, **place) as store:
        shell = sandbin.create_shell(store, scope)
        for problem, last_step in {
            "refused": refuse,
            "division by zero": lambda sql, *_: sql.rows("SELECT 1 / 0, ?", "private"),
            "PostgreSQL failed": lambda sql, *_: sql.rows(
                "SELECT pg_terminate_backend(pg_backend_pid())"
            ),
        }.items():
            with monkeypatch.context() as patch:
                patch.setattr(workspace_row, "add_commit", last_step)  # after the versions
                failed = await shell.exec("touch {1..9}")
            assert problem in failed.stderr and "private" not in failed.stderr
            assert not await fetch(f"SELECT 1 FROM {place['schema']}.versions")
        assert await say(shell, "touch kept; ls") == "kept\n"
        assert tuple((await fetch(SETTINGS))[0]) == ('"$user", public', "auto")


@ON_POSTGRES
async def test_a_store_on_an_async_pool_never_blocks_its_loop(url, place, scope):
    async with lend("asyncpg", url, 1) as (pool, _):
        shell = sandbin.create_shell(store := sandbin.Store(pool=pool, **place), scope)
        await asyncio.gather(say(shell, "touch a"), say(shell, "touch b"))  # the first opens it
        with pytest.raises(sandbin.BadRequest, match="aclose"):
            store.close()
        async with pool.acquire():
            waiting = asyncio.create_task(shell.exec("touch c"))
            await asyncio.sleep(0)
            waiting.cancel()
        await store.aclose()
        assert "closed" in (await shell.exec("ls")).stderr
        assert pool.get_idle_size() == 1


@ON_POSTGRES
def test_an_application_without_psycopg_exits_though_it_closes_nothing(url, place):
    program = """if True:
        import asyncio, sys
        sys.modules["psycopg"] = None
        import asyncpg, sandbin

        async def main(url, folder, schema):
            global store
            store = sandbin.Store(folder, pool=await asyncpg.create_pool(url), schema=schema)
            print((await sandbin.create_shell(store, sandbin.Scope("a", "b")).exec("touch f")).ok)

        asyncio.run(main(*sys.argv[1:]))
    """
    command = [sys.executable, "-c", program, url, *place.values()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("True\n", "")


@ON_POSTGRES
async def test_what_cannot_hold_a_transaction_is_refused(url, place):
    async with lend("asyncpg", url, 1) as (pool, fetch):
        bare = types.SimpleNamespace(query=lambda sql, params: fetch(sql, *params))
        pretender = types.SimpleNamespace(transaction=lambda: contextlib.nullcontext(bare))
        for given in (bare, pretender):
            with pytest.raises(sandbin.SettingError, match="transaction"):
                await sandbin.Store(pool=given, **place).__aenter__()
        async with pool.acquire() as connection:
            with pytest.raises(sandbin.SettingError, match="Pool"):
                sandbin.Store(pool=connection, **place)


@ON_POSTGRES
async def test_schemas_are_apart_and_an_applications_tables_are_left_alone(url, tmp_path, scope):
    for schema in ("user", "other"):  # the first is a reserved word
        options = {"database": url, "schema": schema, "inline_threshold_bytes": 0}
        with sandbin.Store(tmp_path, **options) as store:
            shell = sandbin.create_shell(store, scope)
            await say(shell, f"echo same > {schema}")
            assert await say(shell, "ls") == f"{schema}\n"
        assert len(list(tmp_path.glob(f"blobs-{schema}/*/*"))) == 1
    with pytest.raises(sandbin.BadRequest, match="schema needs PostgreSQL"):
        sandbin.Store(tmp_path, schema="user")
    back_up(settings_of(tmp_path, database=url, schema="user"), tmp_path / "b", mute, with_key=True)
    with sandbin.Store(tmp_path / "b") as store:
        assert await say(sandbin.create_shell(store, scope), "cat *") == "same\n"
    async with lend("asyncpg", url, 1) as (_, fetch):
        await fetch("CREATE TABLE schema_version AS SELECT 1 AS version")
        with pytest.raises(sandbin.StoreError, match="already exists"):
            sandbin.Store(tmp_path, database=url, schema="public")
        assert [tuple(row) for row in await fetch("TABLE schema_version")] == [(1,)]


@pytest.mark.parametrize(
    ("name", "value"),
    [("schema", 'a"; --'), ("schema", "pg_own"), ("inline_threshold_bytes", "2M")],
)
def test_a_wrong_setting_is_named(tmp_path, name, value):
    with pytest.raises(sandbin.SettingError, match=f"{name} is"):
        sandbin.Store(tmp_path, **{name: value})


def mute(*_):
    pass


def settings_of(folder, **more):
    return load_settings({"data_dir": folder, **more})


def blobs_in(folder):
    return list(folder.glob("blobs/*/*"))


async def fill(folder, scope, threshold):
    with sandbin.Store(folder, inline_threshold_bytes=threshold) as store:
        for name, count in LINES.items():
            text = f"printf 'needle%.5s\\n' {{10001..{10000 + count}}} > {name}"
            await say(sandbin.create_shell(store, scope), text)


@pytest.mark.parametrize(
    ("written", "blobs", "read"), [(0, 3, None), (1000, 2, "1M"), ("1M", 0, None), (None, 1, 0)]
)
async def test_what_one_threshold_stored_is_whole_under_another(
    tmp_path, scope, monkeypatch, written, blobs, read
):
    monkeypatch.setattr(search, "_FEW_ROWS", 0)  # as in a large workspace
    await fill(first := tmp_path / "first", scope, written)
    assert len(blobs_in(first)) == blobs
    settings = settings_of(first, inline_threshold_bytes=read)
    assert list(find_damage(settings, mute)) == []
    assert back_up(settings, tmp_path / "backup", mute, with_key=True) == set()
    assert restore(tmp_path / "backup", settings_of(tmp_path / "restored"), mute) == set()
    moved = settings_of(tmp_path / "moved")
    with (
        contextlib.closing(open_database(settings)) as source,
        contextlib.closing(open_database(moved)) as target,
    ):
        copy_workspaces(source, open_blobs(settings), target, open_blobs(moved))
    for folder in (tmp_path / "restored", moved.data_dir):
        with sandbin.Store(folder, inline_threshold_bytes=read) as store:
            shell = sandbin.create_shell(store, scope)
            assert await say(shell, "grep -rl needle") == "large\nmiddle\nsmall\n"
            for name, count in LINES.items():
                assert await say(shell, f"wc -l < {name}") == f"{count}\n"
                found = await sandbin.create_inspector(store, scope).read(name)
                content = found.content or Path(found.url.removeprefix("file://")).read_bytes()
                assert len(content) == 12 * count
            await say(shell, "cat large > again; cat small > twice; rm *")
            await sandbin.compact(store, scope, sandbin.RetentionPolicy(1))
            assert blobs_in(folder) == []


@pytest.mark.parametrize(("written", "mended"), [(0, "1M"), ("1M", 0)])
async def test_damage_is_found_and_mended_under_another_threshold(tmp_path, scope, written, mended):
    await fill(tmp_path, scope, written)
    for blob in blobs_in(tmp_path):
        blob.write_text("damaged")
    with contextlib.closing(open_database(settings := settings_of(tmp_path))) as database:
        database.rows("UPDATE contents SET data = ?", b"damaged")
    assert len(list(find_damage(settings, mute))) == 3
    await fill(tmp_path, sandbin.Scope(scope.tenant_id, "other"), mended)
    assert list(find_damage(settings, mute)) == []


async def test_a_large_file_has_a_preview_and_a_content_type(tmp_path, scope):
    with sandbin.Store(tmp_path, inline_threshold_bytes=2000) as store:
        shell = sandbin.create_shell(store, scope)
        await say(shell, f"echo x{'é' * 1000} | tee a.JSON notes; echo tiny > b.md")
        await say(shell, "printf '\\377' | cat - notes > raw")
        inspector = sandbin.create_inspector(store, scope)
        found = [await inspector.read(name) for name in ("a.JSON", "notes", "raw", "b.md")]
    assert [(each.content_type, each.preview) for each in found] == [
        ("application/json", "x" + "é" * 511),
        ("text/plain", "x" + "é" * 511),
        ("application/octet-stream", None),
        ("text/markdown", None),
    ]
