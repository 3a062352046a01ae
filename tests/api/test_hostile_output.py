"""Output that swells as JSON costs about what was printed."""

import contextlib
import http.client
import json
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from websockets.sync.client import connect

from sandbin.model.lazy_json import LazyJson, decode
from sandbin.store.permalink_format import pack, read
from tests.support.evidence import eventually, status

SIZE = 15 << 20
NULS = f"head -c {SIZE} /dev/zero"
LIMITS = {"outputBytes": 16 << 20, "wallClockMs": 60_000}
FREE = ("--anonymous-per-hour", "0", "--max-per-key", "64", "--max-concurrency", "4")


def peak_bytes(server):
    return int(status(server.process.pid)["VmHWM"].split()[0]) << 10


def by_waiting(server):
    return server.run(NULS, "bash", limits=LIMITS, save=True)["stdout"]


def by_watching(server):
    url = f"ws://127.0.0.1:{server.port}/runs/{server.submit(NULS, 'bash', limits=LIMITS)}/stream"
    with connect(url, max_size=None, proxy=None) as socket:
        *_, last = socket
    return json.loads(last)["result"]["stdout"]


def as_a_peer(server):
    return server.call(
        "POST", "/run_code", {"language": "bash", "code": NULS, "run_timeout": 60}
    ).json["run_result"]["stdout"]


@pytest.mark.parametrize("ask", [by_waiting, by_watching, as_a_peer])
def test_four_callers_get_their_whole_answers_in_little_memory(serve, ask):
    server = serve(*FREE, "--limits", "output_bytes=16M" if ask is as_a_peer else "pids=64")
    before = peak_bytes(server)
    with ThreadPoolExecutor(4) as threads:
        whole = threads.map(lambda _: ask(server) == "\0" * SIZE, range(4))
    assert list(whole) == [True] * 4
    assert peak_bytes(server) - before < 4 * 4 * SIZE
    assert all(path.stat().st_size < 1.05 * SIZE for path in server.data.glob("runs/*"))


def test_a_prompt_reader_is_spared_and_a_stalled_one_is_not(serve):
    server = serve(*FREE, "--max-buffered-bytes", "20M")
    run_id = server.run(NULS, "bash", limits=LIMITS, save=True)["id"]
    with ThreadPoolExecutor(3) as threads:
        answers = threads.map(
            lambda _: server.get(f"/runs/{run_id}").json["result"]["stdout"], range(3)
        )
    assert [len(answer) for answer in answers] == [SIZE] * 3

    def is_connected(connection):
        port = f":{connection.getsockname()[1]:04X} 01 "  # the server's end, while established
        return port in Path("/proc/net/tcp").read_text()

    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(server.connect()) for _ in range(3)]
        for connection in stalled:
            connection.sendall(f"GET /runs/{run_id} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            connection.recv(1)
        eventually(lambda: sum(map(is_connected, stalled)) == 1)


def test_a_connection_goes_on_after_a_large_answer(server):
    run_id = server.run("head -c 500000 /dev/zero", "bash", save=True)["id"]
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    sockets = set()
    for _ in range(2):
        connection.request("GET", f"/r/{run_id}/data")
        sockets.add(connection.sock)
        document = json.load(connection.getresponse())
        assert "".join(chunk["text"] for chunk in document["chunks"]) == "\0" * 500_000
    connection.close()
    assert (len(sockets), document["version"]) == (1, 1)


def test_a_callers_own_links_make_room_first(serve):
    server = serve(*FREE, "--permalink-bytes", "4M")
    others = server.run("print(1)", save=True)["id"]
    key = {"X-Sandbin-Key": server.call("POST", "/keys").json["key"]}
    own = [
        server.run("head -c 900000 /dev/zero", "bash", save=True, headers=key)["id"]
        for _ in range(6)
    ]
    eventually(lambda: server.get(f"/r/{own[0]}/data").status == 404)
    assert [server.get(f"/r/{run_id}/data").status for run_id in (others, own[-1])] == [200, 200]


def test_any_document_comes_back_from_its_pieces_and_its_file():
    dice = random.Random(15)
    for _ in range(20):
        texts = [
            "".join(dice.choices('\0"\\é\n😀\udc80a', k=dice.choice([0, 9, 300, 70_000])))
            for _ in range(4)
        ]
        chunks = [
            {"stream": dice.choice(["stdout", "stderr"]), "text": text, "t": 1} for text in texts
        ]
        result = {
            name: "".join(c["text"] for c in chunks if c["stream"] == name)
            for name in ("stdout", "stderr")
        }
        result |= dice.choice([{}, {"stderr": "other"}, {"files": [{"content": texts[0]}]}])
        fields, run_id = {"code": texts[1], "chunks": chunks, "result": result}, str(uuid.uuid4())
        assert json.loads(b"".join(LazyJson(fields).pieces())) == fields
        stored = pack(run_id, 5, fields)
        assert decode(read(stored).document) == {
            "version": 1,
            "id": run_id,
            "createdAt": 5,
            **fields,
        }
        at = dice.randrange(stored.index(b"\n") + 10, len(stored))
        damaged = read(stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :])
        assert damaged is None or decode(damaged.result_json) == result
