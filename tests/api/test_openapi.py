import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

import sandbin.api.app
from sandbin.model.operations.agents import AGENT_OPERATIONS, FollowJournal
from sandbin.model.operations.tables import SERVICE_OPERATIONS
from sandbin.model.operations.workspaces import WatchCommand


def test_every_route_is_described(server):
    folder = Path(sandbin.api.app.__file__).parent
    tables = "app.py", "compat/routes.py", "compat/e2b/routes.py"
    source = "".join((folder / name).read_text() for name in tables)
    table = re.findall(r'"(/[^"]*)": \{(.*)\}', source)
    routes = {
        (path.replace("**", "*"), method)
        for path, methods in table
        for method in re.findall(r'"([A-Z]+)"', methods)
    }
    kinds = (*SERVICE_OPERATIONS.values(), *AGENT_OPERATIONS.values())
    kinds += WatchCommand, FollowJournal
    own = [(kind.endpoint.path, kind.endpoint.method) for kind in kinds]
    routes |= {(re.sub(r"\{\w+\}", "*", path), method) for path, method in own}
    described = {
        (re.sub(r"\{\w+\}", "*", path.removeprefix("/judge0")), method.upper())
        for path, item in server.get("/openapi.json").json["paths"].items()
        for method in set(item) - {"parameters"}
    }
    assert described == routes
    assert len(routes) > 15


@pytest.mark.needs("c")
def test_real_messages_fit_their_schema_and_have_no_other_field(server):
    components = server.get("/openapi.json").json["components"]
    components["schemas"]["Result"]["additionalProperties"] = False
    schema = {"components": components, "$ref": "#/components/schemas/ServerMessage"}
    code = '#include <stdio.h>\nint main(void) { puts("up"); return getchar(); }'
    with server.watch(server.submit(code, "c")) as watcher:
        while watcher.next()["type"] != "stats":
            pass
        watcher.send("stdin_close")
        messages = watcher.rest()
    assert {message["type"] for message in messages} == {"started", "chunk", "stats", "finished"}
    for message in messages:
        jsonschema_rs.validate(schema, message)


# Schemathesis does not speak WebSocket, so the stream's route answers it 426.
CONFIG = """
# DELETE cancels a run, whose result then stays.
[checks.use_after_free]
enabled = false

[checks.positive_data_acceptance]
expected-statuses = ["2xx", "404", "426"]
[checks.negative_data_rejection]
expected-statuses = ["400", "404", "426"]

# A schema cannot say which fields go together, or which strings are paths and base64.
[[operations]]
include-operation-id = "startRun"
checks.positive_data_acceptance.enabled = false

# The peers' routes are described by name only.
[[operations]]
include-tag-regex = "."
checks = { enabled = false, not_a_server_error.enabled = true }
"""


def test_schemathesis_finds_no_difference(serve, tmp_path):
    flags = [
        "--anonymous-per-hour",
        "0",
        "--new-keys-per-hour",
        "0",
        "--max-per-key",
        "999",
        "--max-queue-length",
        "999",
    ]
    server = serve(*flags, "--languages", "node.enabled=no", "--limits", "wall_clock_ms=1s")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        f"{server.url}/openapi.json",
        "--url",
        server.url,
    ]
    options = ["--seed=1", "--max-examples=25", "--no-color"]
    options += ["--request-timeout=120", "--suppress-health-check=too_slow"]  # on a busy host
    # Without a token, these would only answer 401.
    options += [
        f"--exclude-tag={tag}" for tag in ("Workspaces", "Agents", "Images", "Problems", "E2B")
    ]
    done = subprocess.run(
        [*command, *options], cwd=tmp_path, capture_output=True, text=True, env={}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert server.get("/metrics/data").json["accepted"] >= 3
