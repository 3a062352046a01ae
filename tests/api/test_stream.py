import contextlib
import itertools
import uuid

import pytest

from tests.support.servers import output_of

COUNTING = (
    "import time\nfor n in range(40): print(n); time.sleep(0.005)\nprint('ask'); print(input())"
)


def test_a_conversation_has_the_contracts_messages(server):
    code = "import sys; print('hi', input('name? ')); sys.exit(repr(sys.stdin.read()))"
    with server.watch(server.submit(code)) as watcher:
        watcher.until_output("name? ")
        while watcher.next()["type"] != "stats":
            pass
        watcher.send("stdin", text="Ada é\nrest")
        watcher.send("stdin_close")
        messages = watcher.rest()
    assert watcher.socket.close_code == 1000
    assert (messages[0], messages[-1]["type"]) == ({"type": "started"}, "finished")
    assert {tuple(message) for message in messages[1:-1]} == {
        ("type", "stream", "text", "t"),
        ("type", "t", "memBytes", "cpuMs"),
    }
    result = messages[-1]["result"]
    assert output_of(messages) == result["stdout"] == "name? hi Ada é\n"
    assert output_of(messages, "stderr") == result["stderr"] == "'rest'\n"


def test_samples_come_once_in_each_fifty_milliseconds(server):
    with server.watch(
        server.submit("import time; x = b'x' * (30 << 20); time.sleep(1)")
    ) as watcher:
        samples = [message for message in watcher.rest() if message["type"] == "stats"]
    slots = [sample["t"] // 50 for sample in samples]
    assert all(before < after for before, after in itertools.pairwise(slots))
    assert any(after - before == 1 for before, after in itertools.pairwise(slots))
    assert max(sample["memBytes"] for sample in samples) > 30 << 20


def test_watchers_who_join_at_any_time_see_the_same_stream(server):
    run_id = server.submit(COUNTING)
    with contextlib.ExitStack() as stack:
        watchers = [stack.enter_context(server.watch(run_id))]
        for text in ("5\n", "20\n", "ask\n"):
            watchers[0].until_output(text)
            watchers.append(stack.enter_context(server.watch(run_id)))
        watchers[-1].send("stdin", text="done\n")
        first, *others = [watcher.rest() for watcher in watchers]
    assert others == [first] * 3
    assert output_of(first) == "".join(f"{n}\n" for n in range(40)) + "ask\ndone\n"


def test_a_dropped_socket_does_not_stop_the_run(server):
    run_id = server.submit("print('ask'); print(input())")
    with server.watch(run_id) as watcher:
        watcher.until_output("ask")
    with server.watch(run_id) as watcher:
        watcher.send("stdin", text="again\n")
        assert output_of(watcher.rest()) == "ask\nagain\n"


def test_joining_after_the_end_gives_finished_alone(server):
    result = server.run("print(1)")
    with server.watch(result["id"]) as watcher:
        assert watcher.rest() == [{"type": "finished", "result": result}]


def test_an_unknown_run_is_an_error(server):
    with server.watch(uuid.uuid4()) as watcher:
        assert watcher.rest() == [{"type": "error", "message": "unknown run id"}]


def test_close_stdin_in_the_request_sends_eof(server):
    assert (
        server.result_of(server.submit("cat", "bash", stdin="x", closeStdin=True))["stdout"] == "x"
    )


def test_cancel_by_message(server):
    with server.watch(server.hold_slot()) as watcher:
        watcher.send("cancel")
        assert watcher.rest()[-1]["result"]["reason"] == "cancelled"


def test_a_split_character_arrives_whole_and_an_invalid_byte_is_replaced(server):
    code = "import os, time\nfor byte in '🎉'.encode() + b'\\xff': os.write(1, bytes([byte])); time.sleep(0.01)\ninput()"
    with server.watch(server.submit(code)) as watcher:
        watcher.until_output("\ufffd")
        watcher.send("cancel")
        assert output_of(watcher.rest()) == "🎉\ufffd"


@pytest.mark.parametrize(
    ("frame", "said"),
    [
        ("nope", "not JSON"),
        ('{"type":"dance"}', "type is 'dance'"),
        ('{"type":"stdin"}', "text is missing"),
    ],
)
def test_a_bad_message_closes_that_socket_and_spares_the_run(server, frame, said):
    run_id = server.hold_slot()
    with server.watch(run_id) as watcher:
        watcher.socket.send(frame)
        assert said in watcher.rest()[-1]["message"]
    assert server.call("DELETE", f"/runs/{run_id}").json["result"]["reason"] == "cancelled"


def test_more_stdin_than_is_ever_queued_arrives_whole(server):
    with server.watch(server.submit("sleep 0.3; wc -c", "bash")) as watcher:
        watcher.socket.send(['{"type":"stdin",', '"text":"fragments"}'])
        for _ in range(40):
            watcher.send("stdin", text="x" * 500_000)
        watcher.send("stdin_close")
        assert watcher.rest()[-1]["result"]["stdout"] == "20000009\n"


def test_a_watcher_who_reads_late_delays_no_one_and_misses_nothing(server):
    code = "input()\nfor n in range(120): print(str(n % 10) * 100_000)"
    run_id = server.submit(code, limits={"outputBytes": 16 << 20})
    with server.watch(run_id) as slow, server.watch(run_id) as quick:
        quick.send("stdin", text="\n")
        result = quick.rest()[-1]["result"]
        assert (result["verdict"], len(result["stdout"])) == ("ok", 120 * 100_001)
        assert output_of(slow.rest()) == result["stdout"]


@pytest.mark.one_machine
def test_many_sockets_cannot_queue_stdin_without_bound(server):
    run_id = server.submit("sleep 60", "bash", limits={"wallClockMs": 60_000})
    with contextlib.ExitStack() as stack:
        watchers = [stack.enter_context(server.watch(run_id)) for _ in range(4)]
        for watcher in watchers:
            watcher.send("stdin", text="x" * 7_000_000)
        while all(watcher.next()["type"] != "error" for watcher in watchers):
            pass
        server.call("DELETE", f"/runs/{run_id}")
        endings = sorted(watcher.rest()[-1]["type"] for watcher in watchers)
    assert endings == ["error", "finished", "finished", "finished"]


def test_cancel_gets_past_unread_stdin(server):
    with server.watch(server.submit("sleep 60", "bash", stdin="x" * 2_000_000)) as watcher:
        watcher.send("stdin", text="x" * 4_000_000)
        watcher.send("cancel")
        assert watcher.rest()[-1]["result"]["reason"] == "cancelled"
