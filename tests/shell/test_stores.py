"""The shell, compaction and the inspector, on each kind of store."""

import asyncio
import contextlib
import random
import threading
import urllib.request

import pytest

import sandbin
from sandbin._loop_thread import LoopThread
from sandbin.shell.commands import grep_files
from sandbin.workspace.versions.entries import FOLDER
from sandbin.workspace.versions.workspace_row import commit
from tests.shell.conftest import say
from tests.support.evidence import unique_name

ON_POSTGRES = pytest.mark.needs("initdb")
KINDS = [
    "sqlite",
    "memory",
    pytest.param("postgres", marks=ON_POSTGRES),
    pytest.param("asyncpg", marks=ON_POSTGRES),
    pytest.param("pool and s3", marks=pytest.mark.needs("initdb", "weed")),
]
LARGE = "printf 'line %s of a large file\\n' {1..6000}"


def hosts_pool(url):
    """Set up in every way that sandbin's own connections are not."""
    from psycopg.rows import dict_row
    from psycopg_pool import ConnectionPool

    options = "-c default_transaction_isolation=serializable"
    return ConnectionPool(url, open=True, kwargs={"row_factory": dict_row, "options": options})


@contextlib.contextmanager
def on_asyncpg(url, **settings):
    """Yields a function that opens a store on one pool, whose loop outlives each test's own."""
    import asyncpg

    stack = contextlib.AsyncExitStack()
    thread = LoopThread("application", stack.aclose)

    def enter(make):
        return thread.wait(lambda: stack.enter_async_context(make()))

    try:
        hostile = {"default_transaction_isolation": "serializable"}
        pool = enter(lambda: asyncpg.create_pool(url, min_size=1, server_settings=hostile))
        yield lambda: enter(lambda: sandbin.Store(pool=pool, **settings))
    finally:
        thread.stop()


@pytest.fixture(scope="module", params=KINDS)
def open_store(request, tmp_path_factory):
    """Opens the same stores again, where there can be a second user."""
    kind, settings = request.param, {"data_dir": tmp_path_factory.mktemp("shell")}
    with contextlib.ExitStack() as stack:
        if kind == "asyncpg":
            url = request.getfixturevalue("new_database")()
            yield stack.enter_context(on_asyncpg(url, **settings))
            return
        if kind == "postgres":
            settings["database"] = request.getfixturevalue("new_database")()
        elif kind == "pool and s3":
            request.getfixturevalue("bucket")
            pool = stack.enter_context(hosts_pool(request.getfixturevalue("new_database")()))
            settings |= {"pool": pool, "blobs": f"s3://blobs/{unique_name()}"}
        one = kind == "memory" and stack.enter_context(sandbin.Store(database="memory"))
        yield lambda: one or stack.enter_context(sandbin.Store(**settings))


@pytest.fixture(scope="module")
def store(open_store):
    return open_store()


@pytest.fixture
def shell(store, scope):
    return sandbin.create_shell(store, scope)


@pytest.fixture
def inspector(store, scope):
    return sandbin.create_inspector(store, scope)


def stored(store, scope, table):
    count = f"SELECT count(*) FROM {table} WHERE tenant = ?"
    return store._stores.database.rows(count, scope.tenant)[0][0]


def has_blob(store, scope, sha256):
    return store._stores.contents.blobs.size(f"{scope.tenant}/{sha256}") is not None


async def test_concurrent_writers_lose_nothing(open_store, scope, shell, inspector):
    shells = [sandbin.create_shell(store, scope) for store in (open_store(), open_store()) * 3]
    await say(shell, "echo x > tally")

    async def write(number):
        for turn in range(5):
            await say(
                shells[number],
                f"echo {number}.{turn} >> d/log; sed -i s/x/xx/ tally; touch d/{turn}/{number}",
            )

    await asyncio.gather(*(asyncio.to_thread(asyncio.run, write(n)) for n in range(6)))
    assert (
        await say(shell, "sort -u d/log | wc -l; wc -c < tally; find d -type f | wc -l")
        == "30\n32\n31\n"
    )
    assert [each.version for each in await inspector.history("d/log")] == list(range(30, 0, -1))


async def test_a_file_is_never_left_in_a_folder_that_another_writer_removed(
    scope, shell, store, inspector, monkeypatch
):
    from sandbin.workspace.editing.draft import Draft

    await say(shell, "touch d/old")
    committing, other = Draft.commit, sandbin.create_shell(store, scope)

    def after_a_removal(draft, kind):
        monkeypatch.undo()
        assert other._run(store._stores, "rm -r d").ok
        return committing(draft, kind)

    monkeypatch.setattr(Draft, "commit", after_a_removal)
    await say(shell, "touch d/new")
    assert [(each.path, each.version) for each in await inspector.tree()] == [
        ("/d", 3),
        ("/d/new", 1),
    ]


@pytest.mark.parametrize("files", [20, 700])  # which the store searches in different ways
async def test_a_recursive_grep_finds_what_naming_each_file_finds(
    shell, store, scope, files, monkeypatch
):
    if files > 100 and store._async_pool:  # each write is slower there, so make fewer count as many
        files = 40
        monkeypatch.setattr("sandbin.workspace.editing.search._FEW_ROWS", 10)
    chance = random.Random(files)
    words = ["alpha", "ALPHA", "Émile", "a\\b", "it's", "50%", "a_c", "abc", "?", "\u212a"]
    script = [f'echo "{chance.choice(words)} {n}" > d/{n}' for n in range(files)]
    for first in range(0, files, 100):
        await say(shell, ";".join(script[first : first + 100]))
    await say(
        shell, "rm d/1?; sed -i s/alpha/beta/ d/2*; mv d/3 d/moved; printf '\\377\\0alpha' > d/raw"
    )
    neighbour = sandbin.create_shell(store, sandbin.Scope(scope.tenant_id, "neighbour"))
    await say(neighbour, "echo alpha > d/theirs")
    for pattern in [
        "alpha",
        "-i alPha",
        "-i éMILE",
        "-iF 'A\\B'",
        '"it\'s"',
        "0%",
        "a_c",
        "-F '?'",
        "-i k",
        "-E 'beta|abc'",
        "-w '1[0-9]*'",
        "' '",
    ]:
        named, searched = [
            await shell.exec(f"grep -l {pattern} {where}") for where in ("d/*", "-r d")
        ]
        assert searched == named, pattern


async def test_a_large_file_is_stored_once_and_moved_without_being_read(
    shell, store, scope, inspector, monkeypatch
):
    await say(shell, f"{LARGE} > big")
    blobs = store._stores.contents.blobs
    monkeypatch.setattr(blobs, "put", None)
    await say(
        sandbin.create_shell(store, sandbin.Scope(scope.tenant_id, "other")), f"{LARGE} > same"
    )
    monkeypatch.setattr(blobs, "pieces", None)
    await say(shell, "cp big d/copy; mv big moved; mv d e")
    monkeypatch.undo()
    assert (
        await say(shell, "grep -n 'e 5999 ' e/copy; tail -1 moved")
        == "5999:line 5999 of a large file\nline 6000 of a large file\n"
    )
    assert stored(store, scope, "contents") == 0
    found = await inspector.read("moved")
    if found.url:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(found.url) as answer:
            content = answer.read()
    assert (content if found.url else found.content).count(b"\n") == 6000
    assert (found.url is None) == (store._threads is None) == (found.content is not None)


async def test_large_files_are_found_by_their_index_and_a_skip_is_told(shell, store, monkeypatch):
    await say(shell, f"{LARGE} > a; cp a b; echo Needle-in-b >> b; cp a c; echo needle >> c")
    monkeypatch.setattr(grep_files, "SCANNED_BYTES", 400_000)
    first = await shell.exec("grep -ri needle")
    assert (
        first.stdout == "b:Needle-in-b\n"
        and "skipped 1 large files" in first.stderr
        and ": c." in first.stderr
    )
    assert (await shell.exec("grep -ri needle"))[1:] == (0, "b:Needle-in-b\nc:needle\n", "")
    monkeypatch.setattr(store._stores.contents.blobs, "pieces", None)
    assert (await shell.exec("grep -r haystack"))[1:] == (1, "", "")


async def test_compaction_keeps_the_latest_and_frees_what_nothing_uses(
    shell, store, scope, inspector
):
    await say(
        shell,
        f"{LARGE} > big; cp big shared; echo x >> big; grep -r absent; echo 1 > big; echo 2 > big",
    )
    await say(shell, "echo 1 > gone; echo 3 > gone; rm gone; touch once")
    blobs = [each.sha256 for each in (await inspector.history("big"))[2:]]
    assert stored(store, scope, "words") == 2
    before = await inspector.tree(deleted=True)
    assert await sandbin.compact(store, scope, sandbin.RetentionPolicy(keep_versions=2)) == 3
    assert [has_blob(store, scope, sha256) for sha256 in blobs] == [False, True]
    assert await say(shell, "cat big@v3 gone@v2; wc -l < shared") == "1\n3\n6000\n"
    assert await sandbin.compact(store, scope, sandbin.RetentionPolicy(keep_versions=1)) == 2
    assert await inspector.tree(deleted=True) == before
    assert [stored(store, scope, table) for table in ("contents", "words", "pins")] == [2, 1, 0]
    assert "no longer kept" in (await shell.exec("cat big@v3")).stderr
    assert await say(shell, "echo back > gone") == "wrote 5 bytes to /gone (v4)\n"


async def test_a_restore_never_names_what_a_compaction_erased_meanwhile(
    shell, store, scope, monkeypatch
):
    from sandbin.workspace.editing import retention
    from sandbin.workspace.editing.draft import Draft

    await say(shell, "echo old > f; echo new > f")
    committing = Draft.commit

    def after_a_compaction(draft, kind):
        monkeypatch.undo()
        retention.compact(store._stores, draft.workspace, 1)
        return committing(draft, kind)

    monkeypatch.setattr(Draft, "commit", after_a_compaction)
    assert (await shell.exec("restore f@v1; cat f")).stdout == "new\n"


async def test_the_inspector_shows_versions_and_changes_nothing(shell, inspector, store, scope):
    assert await inspector.tree() == [] and stored(store, scope, "workspaces") == 0
    await say(shell, "echo one > work/f; echo two > work/f; touch g; rm g")
    assert [(each.path, each.kind, each.size) for each in await inspector.tree()] == [
        ("/work", "folder", 0),
        ("/work/f", "file", 4),
    ]
    assert not hasattr((await inspector.tree("/work/f"))[0], "content")
    assert [(await inspector.read("/work/f", version)).content for version in (None, 1)] == [
        b"two\n",
        b"one\n",
    ]
    assert [each.kind for each in await inspector.history("/g")] == ["deleted", "file"]
    assert (await inspector.diff("/work/f")).endswith("-one\n+two\n")
    for path, version, error in (
        ("/g", None, sandbin.NotFound),
        ("/work/f", 3, sandbin.NotFound),
        ("/work", None, sandbin.BadRequest),
        ("../x", None, sandbin.BadRequest),
    ):
        with pytest.raises(error):
            await inspector.read(path, version)


async def drain(inspector, cursor, limit):
    events = []
    while True:
        feed = await inspector.changes(cursor, limit=limit)
        events, cursor = events + [(each.path, each.version) for each in feed.events], feed.cursor
        if not feed.more:
            return events, cursor


async def test_changes_start_from_now_and_page_through_a_commit(shell, inspector, store, scope):
    earliest = (await inspector.changes()).cursor
    await say(shell, "touch before")
    now = await inspector.changes()
    assert now.events == []
    await say(shell, "touch {1..5}; rm 2; touch 6 7")
    expected = [*((f"/{n}", 1) for n in range(1, 6)), ("/2", 2), ("/6", 1), ("/7", 1)]
    for limit in (1, 2, 5, 100):
        events, cursor = await drain(inspector, now.cursor, limit)
        assert events == expected and (await inspector.changes(cursor)).events == []
    assert (await drain(inspector, earliest, 3))[0] == [("/before", 1), *expected]
    await sandbin.compact(store, scope, sandbin.RetentionPolicy(1))
    assert [(await inspector.changes(each)).gap for each in (now.cursor, cursor)] == [True, False]
    assert (await drain(inspector, now.cursor, 2))[0] == expected[:1] + expected[2:]
    with pytest.raises(sandbin.BadRequest, match="cursor"):
        await inspector.changes("12")


@ON_POSTGRES
async def test_no_change_is_missed_when_transactions_end_out_of_order(
    new_database, tmp_path, scope
):
    with sandbin.Store(tmp_path, database=new_database()) as store:
        shell, stores = sandbin.create_shell(store, scope), store._stores
        inspector = sandbin.create_inspector(store, scope)
        await say(shell, "ls")
        found, cursor = (
            stores.registry.find(scope.tenant, scope.workspace),
            (await inspector.changes()).cursor,
        )
        with stores.database.transaction() as first_to_begin:
            first_to_begin.rows("SELECT pg_current_xact_id()::text")
            await say(shell, "touch overtaking")
            commit(
                first_to_begin,
                stores.leases.lock_unleased(first_to_begin, found),
                {b"slow": FOLDER},
                "write",
            )
            waiting = asyncio.create_task(say(shell, "touch waiting"))
            while not stores.database.rows("SELECT 1 FROM pg_locks WHERE NOT granted"):
                await asyncio.sleep(0.01)
            seen, cursor = await drain(inspector, cursor, 10)
        await waiting
        assert seen == [("/overtaking", 1)]
        assert (await drain(inspector, cursor, 10))[0] == [("/slow", 1), ("/waiting", 1)]


@ON_POSTGRES
async def test_a_hosts_pool_and_tables_are_left_as_they_were(new_database, tmp_path, scope):
    settings = "SELECT current_setting('search_path'), current_setting('jit') AS jit"
    with hosts_pool(url := new_database()) as pool:
        pool.resize(1, 1)
        with pool.connection() as connection:
            connection.execute("CREATE TABLE versions (own TEXT); CREATE TABLE workspaces ()")
            before = connection.execute(settings).fetchall()
        with sandbin.Store(tmp_path, pool=pool) as store:
            await say(sandbin.create_shell(store, scope), "echo pooled > f")
        with pool.connection() as connection:
            assert connection.execute(settings).fetchall() == before
            tables = connection.execute(
                "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
            )
            assert {row["tablename"] for row in tables} == {"versions", "workspaces"}
    with sandbin.Store(tmp_path, database=url) as store:
        shell = sandbin.create_shell(store, scope)
        assert await say(shell, "cat f") == "pooled\n"
        with pytest.raises(sandbin.StoreError):
            store._stores.database.rows("SELECT pg_terminate_backend(pg_backend_pid())")
        assert await say(shell, "cat f") == "pooled\n"
    with pytest.raises(sandbin.SettingError, match="ConnectionPool"):
        sandbin.Store(tmp_path, pool=threading.Lock())


@pytest.mark.parametrize(
    "text", ["ls d", "grep -r text d", "cat d/other d/f", "cat d/other d/f > copy"]
)
async def test_a_read_that_a_compaction_overtakes_says_so(shell, store, scope, monkeypatch, text):
    from sandbin.workspace.editing import retention
    from sandbin.workspace.editing.draft import Draft

    await say(shell, "echo text | tee d/f d/other")
    opening = Draft.__init__

    def then_overtaken(draft, *args):
        opening(draft, *args)
        monkeypatch.undo()
        assert sandbin.create_shell(store, scope)._run(store._stores, "touch d/f").ok
        retention.compact(store._stores, draft.workspace, 1)

    monkeypatch.setattr(Draft, "__init__", then_overtaken)
    result = await shell.exec(text)
    assert not result.ok and "while it was read. Instead, try again" in result.stderr
    assert await say(shell, "ls") == "d\n"


@pytest.mark.needs("weed")
async def test_the_applications_s3_client_carries_large_files(bucket, tmp_path, scope, monkeypatch):
    monkeypatch.setattr("boto3.Session", None)  # so no other client can be made
    blobs = f"s3://blobs/{(prefix := unique_name())}"
    with sandbin.Store(tmp_path, blobs=blobs, s3_client=bucket, inline_threshold_bytes=4) as store:
        await say(sandbin.create_shell(store, scope), "echo lent > f")
        found = await sandbin.create_inspector(store, scope).read("f")
    key = f"{prefix}/{scope.tenant}/{found.sha256}"
    assert (found.preview, key in found.url) == ("lent\n", True)
    assert bucket.get_object(Bucket="blobs", Key=key)["Body"].read() == b"lent\n"
    with pytest.raises(sandbin.BadRequest, match="bucket"):
        sandbin.Store(tmp_path, s3_client=bucket)
    with pytest.raises(sandbin.SettingError, match="boto3"):
        sandbin.Store(tmp_path, blobs=blobs, s3_client="s3")
