"""A `websockets` client with its defaults takes no message above 1 MiB."""

import json

import pytest
from websockets.sync.client import connect

import sandbin
from tests.support.servers import output_of

FLOOD = "import sys; input(); sys.stdout.write('\\1é' * (1 << 20))"  # six bytes of JSON, and two


def messages(server, run_id, query="", *, typing=False, **options):
    with connect(
        f"ws://127.0.0.1:{server.port}/runs/{run_id}/stream{query}", proxy=None, **options
    ) as socket:
        if typing:
            socket.send(json.dumps({"type": "stdin", "text": "\n"}))
        return [json.loads(frame) for frame in socket]


@pytest.mark.parametrize("buffered", [False, True])
def test_a_client_with_defaults_gets_its_result_and_all_the_output(server, buffered):
    run_id = server.submit(FLOOD, buffered=buffered)
    live, late = messages(server, run_id, typing=True), messages(server, run_id)
    whole = server.get(f"/runs/{run_id}").json["result"]
    assert len(whole["stdout"].encode()) == 1 << 20
    for seen in (live, late):
        result = seen[-1]["result"]
        assert (result["verdict"], result["shortened"]) == ("output_limit", True)
        assert whole["stdout"].startswith(result["stdout"])
        assert output_of(seen) == whole["stdout"]
    for query, options in (
        ("?whole=true", {}),
        ("", {"compression": None}),
        ("", {"user_agent_header": "Mozilla"}),
    ):
        assert messages(server, run_id, query, max_size=None, **options) == [
            {"type": "finished", "result": whole}
        ]
    with sandbin.Client(server.url) as client, client.attach(run_id) as run:
        assert run.result().stdout == whole["stdout"]


def test_it_gets_a_result_with_large_cases_too(server):
    graded = messages(server, server.submit(FLOOD.replace("20", "18"), cases=[{"stdin": "\n"}]))
    assert (
        [m["case"]["passed"] for m in graded if m["type"] == "case"]
        == [graded[-1]["result"]["passed"]]
        == [True]
    )
    assert len(graded[-1]["result"]["cases"]) == 1
    both = server.submit("echo kept > f; yes | head -c 1000000", "bash", collect=["f"])
    assert [file["path"] for file in messages(server, both)[-1]["result"]["files"]] == ["f"]


def test_large_files_reach_a_client_that_raised_its_limit(server):
    run_id = server.submit("head -c 2M /dev/zero > f", "bash", collect=["f"])
    result = messages(server, run_id, max_size=None)[-1]["result"]
    assert result == server.get(f"/runs/{run_id}").json["result"]
    assert len(result["files"]) == 1


def test_a_run_that_raised_its_cap_is_whole_unless_its_client_says_otherwise(server):
    run_id = server.run(FLOOD, stdin="\n", limits={"outputBytes": 4 << 20})["id"]
    assert len(messages(server, run_id, max_size=None)[-1]["result"]["stdout"]) == 2 << 20
    assert len(output_of(messages(server, run_id, "?whole=false"))) == 2 << 20
