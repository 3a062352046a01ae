"""`sandbin mcp`, used through the SDK's client as a model would use it."""

import base64
import contextlib
import urllib.request

import pytest

from tests.support.evidence import unique_name
from tests.support.servers import COMMAND


@pytest.fixture
def connect(door):
    @contextlib.asynccontextmanager
    async def connect(name, *flags):
        from mcp import Client, StdioServerParameters

        program, *words = map(str, [*COMMAND, "mcp", name, *flags])
        async with Client(
            StdioServerParameters(command=program, args=words, env=door[0])
        ) as client:

            async def use(tool, *, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == fails, result
                use.images = [base64.b64decode(each.data) for each in result.content[1:]]
                return result.content[0].text

            use.tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            yield use

    return connect


async def test_every_tool_has_the_same_paths(connect, door):
    (workspace := door[1].create(unique_name())).shell("echo old > /work/a; echo old > /notes/b")
    async with connect(workspace.name, "--policy", "pypi") as use:
        assert "grep" in use.tools["shell"].description
        said = await use("shell", command="echo 'print(6 * 7)' > /work/d/a.py; cd d; pwd")
        assert said == "wrote 13 bytes to /work/d/a.py (v1)\n/work/d\n"
        assert await use("run_command", command="python3 /work/d/a.py > d/out") == "[no output]"
        assert await use("shell", command="cat out; grep x out") == "42\n[exit code 1]\n"
        assert await use("shell", command="cat ~/work/a /work/notes/*") == "old\nold\n"
        assert "type /work/notes/b" in await use("shell", command="cat /notes/b", fails=True)
        assert await use("read_file", path="/work/d/out") == "42\n"
        code = "print(input() + 'é' + open('d/out').read())"
        assert await use("run_code", language="Python", code=code, stdin="a") == "aé42\n\n"
        script = "ls nope &> /dev/null && echo exists; [[ -d d ]] && echo bash"
        assert await use("run_command", command=script) == "bash\n"
        for tool, arguments, words in (
            ("shell", {"command": "python a.py"}, "Instead"),
            ("run_code", {"language": "cobol", "code": "x"}, "cobol"),
            ("run_code", {"language": "python", "code": "print('x' * 99999); 1 / 0"}, "left out"),
            ("run_command", {"command": "sleep 60", "timeout_seconds": 0.2}, "[timeout"),
            ("write_file", {"path": "a", "content": "?", "encoding": "base64"}, "not base64"),
            ("process_logs", {"process_id": "p9"}, "no process"),
        ):
            text = await use(tool, fails=True, **arguments)
            assert words in text and len(text) < 40_000
    assert (workspace.read("d/out"), workspace.info().policy) == (b"42\n", ["pypi"])


async def test_files_are_edited_read_in_parts_and_undone(connect, door):
    async with connect(name := unique_name()) as use:
        await use("write_file", path="a.txt", content="one\r\ntwo\r\ntwo\r\n")
        edit = {"path": "/work/a.txt", "new_text": "1\n2"}
        assert "2 times" in await use("edit_file", **edit, old_text="two", fails=True)
        assert "does not have" in await use("edit_file", **edit, old_text="absent", fails=True)
        await use("edit_file", **edit, old_text="one\ntwo")
        assert door[1].get(name).read("a.txt") == b"1\r\n2\r\ntwo\r\n"

        await use("write_file", path="data", content="/wAB", encoding="base64")
        assert await use("read_file", path="data") == "/wAB\n[base64]\n"
        await use("write_file", path="long", content="a" + "é" * 12_001)
        assert "go on from offset 23999" in await use("read_file", path="long")
        assert await use("read_file", path="long", offset=23999) == "éé\n"

        assert [await use("undo") for _ in range(3)][-1] == "Undid the changes to /work/a.txt.\n"
        assert await use("shell", command="ls; head -n1 a.txt") == "a.txt\none\r\n"
        await use("undo")
        assert "nothing to undo" in await use("undo", fails=True)


@pytest.mark.one_machine
async def test_cells_and_background_processes(connect, door):
    async with connect(name := unique_name()) as use:
        await use("run_cell", code="x = 41; open('from-a-cell', 'w').write('cell')")
        assert door[1].get(name).read("from-a-cell") == b"cell"
        await use("shell", command="cat from-a-cell > index.html")
        assert "as they were" in await use(
            "run_cell", code="x = 0; import os; os.abort()", fails=True
        )
        png = "type('P', (), {'_repr_png_': lambda _: b'picture', '__repr__': lambda _: 'P'})()"
        assert await use("run_cell", code=f"display({png}); x + 1") == "P\n42\n"
        assert use.images == [b"picture"]
        await use("write_file", path="/tmp/a.png", content="picture")
        await use("read_file", path="/tmp/a.png")
        assert use.images == [b"picture"]

        log = await use("start_process", command="python3 -m http.server 8123")
        while "Serving" not in log:
            log += await use("process_logs", process_id="p1")
        assert "[p1 is running]" in log
        url = (await use("preview_url", port=8123)).strip()
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/") as page:
            assert page.read() == b"cell"
        assert "[p1 has ended" in await use("stop_process", process_id="p1")
        assert "variables are gone" in await use("undo")
        assert await use("run_cell", code="!ls") == "from-a-cell\n"
    assert door[1].get(name).info().lease is None
