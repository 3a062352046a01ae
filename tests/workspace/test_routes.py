import json
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jsonschema_rs
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import sandbin
from sandbin.model.operations.workspaces import OPERATIONS, WatchCommand
from tests.support.evidence import unique_name
from tests.support.servers import Watcher, output_of
from tests.workspace.conftest import TOKEN
from tests.workspace.looks import sh

ROUTES = [(o.endpoint.method, o.endpoint.path) for o in (*OPERATIONS.values(), WatchCommand)]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_every_route_needs_a_token_and_a_free_key_is_none(guarded, remote):
    name, key = remote.create(unique_name()).name, guarded.call("POST", "/keys").json["key"]
    revoked = remote.issue_token(tenant := unique_name())
    remote.revoke(tenant)
    for method, path in ROUTES:
        for headers in (
            {},
            {"X-Sandbin-Key": key},
            bearer(key),
            bearer(revoked),
            bearer(TOKEN[:-1]),
        ):
            assert guarded.call(method, path.format(name=name, id="x"), None, headers).status == 401


def test_a_server_without_an_operator_keeps_nothing_for_strangers(server):
    reply = server.call("POST", "/workspaces", {"name": "one"}, bearer("sbt_guess"))
    assert reply.status == 401 and "SANDBIN_TOKEN" in reply.json["message"]
    assert not list(server.data.glob("workspaces*"))


def test_a_tenant_never_sees_anothers_workspace(guarded, remote):
    owner, stranger = (remote.issue_token(unique_name()) for _ in range(2))
    with sandbin.Client(guarded.url, token=owner) as client:
        workspace = client.workspaces.create(name := unique_name(), ports=[3000])
        workspace.write("file", "private")
        session = workspace.open_session()
        process = session.start_process("sleep", ["60"])
        values = {
            "path": "file",
            "commit": 1,
            "to": 1,
            "port": 3000,
            "session": session.id,
            "command": "true",
            "message": {"type": "cancel"},
            "text": "ls",
            "keepVersions": 1,
        }

        def attempt(operation, token):
            fields = {key: values[key] for key in operation.own_fields() if key in values}
            path = operation.endpoint.path.format(name=name, id=process.id)
            if operation.endpoint.has_json_body:
                return guarded.call(
                    operation.endpoint.method,
                    path,
                    fields | ({"to": "x"} if "to" in fields else {}),
                    bearer(token),
                )
            return guarded.call(
                operation.endpoint.method,
                path + "?" + "&".join(f"{k}={v}" for k, v in fields.items()),
                None,
                bearer(token),
            )

        own = [o for o in OPERATIONS.values() if o.endpoint.path.startswith("/workspaces/{name}")]
        assert {attempt(o, token).status for o in own for token in (stranger, TOKEN)} == {404}
        assert guarded.get("/workspaces", bearer(stranger)).json == {"workspaces": []}
        guarded.call("POST", "/workspaces", {"name": name}, bearer(stranger))
        by_id = [o for o in own if "{id}" in o.endpoint.path or "session" in o.own_fields()]
        assert {attempt(o, stranger).status for o in by_id} == {404}
        assert process.record().result is None
        session.discard()


def test_a_tenant_has_ceilings_and_is_no_operator(guarded, remote):
    with sandbin.Client(guarded.url, token=remote.issue_token(tenant := unique_name())) as client:
        workspace = client.workspaces.create("one")
        for act in (
            client.workspaces.tenants,
            lambda: client.workspaces.issue_token(tenant, ["GITHUB_TOKEN"]),
        ):
            with pytest.raises(sandbin.Refused, match="operator"):
                act()
        for act in (
            lambda: workspace.update(quota_bytes="100G"),
            lambda: workspace.run_command("true", timeout="2h"),
        ):
            with pytest.raises(sandbin.BadRequest, match="this server allows"):
                act()
        assert client.quota().per_hour == 20
        workspace.open_session()
        remote.revoke(tenant)
    with sandbin.Client(guarded.url, token=remote.issue_token(tenant)) as client:
        assert client.workspaces.get("one").info().lease is None


def test_a_command_streams_over_a_websocket_as_a_run_does(guarded, remote):
    workspace = remote.create(unique_name())
    command = workspace.run_command(
        "sh", ["-c", "echo early; tee file"], detached=True, close_stdin=False
    )
    url = f"ws://127.0.0.1:{guarded.port}" + WatchCommand.endpoint.path.format(
        name=workspace.name, id=command.id
    )
    with pytest.raises(InvalidStatus, match="401"):
        connect(url, proxy=None)
    with connect(url, additional_headers=bearer(TOKEN), proxy=None) as socket:
        (watcher := Watcher(socket)).until_output("early")
        watcher.send("stdin", text="typed")
        watcher.send("stdin_close")
        messages = watcher.rest()
    assert (output_of(messages), messages[-1]["result"]["commit"]) == ("early\ntyped", 1)


def test_a_large_file_in_a_workspace_with_no_name_has_a_preview(guarded, remote):
    name = guarded.call("POST", "/workspaces", {}, bearer(TOKEN)).json["name"]
    remote.get(name).write("a.csv", "1,2\n" * 30_000)
    found = guarded.get(f"/workspaces/{name}/inspect/read?path=a.csv", bearer(TOKEN)).json
    assert (found["contentType"], found["preview"]) == ("text/csv", "1,2\n" * 256)


def test_a_file_is_never_served_as_a_page(guarded, remote):
    (workspace := remote.create(unique_name())).write("a.html", "<script>")
    reply = guarded.get(f"/workspaces/{workspace.name}/file?path=a.html", bearer(TOKEN))
    assert (reply.text, reply.headers["Content-Type"]) == ("<script>", "application/octet-stream")
    assert reply.headers["Content-Security-Policy"] == "sandbox"


@pytest.mark.one_machine
def test_a_tenant_has_only_so_many_uploads_unfinished(guarded, remote):
    headers = bearer(remote.issue_token(unique_name()))
    guarded.call("POST", "/workspaces", {"name": "w"}, headers)
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(
            lambda _: guarded.call("PUT", "/workspaces/w/file?path=a&more=true", b"x", headers),
            range(48),
        )
        assert Counter(reply.status for reply in replies) == {200: 32, 409: 16}


def test_a_download_that_fails_midway_is_not_taken_for_whole(guarded, remote):
    workspace, content = remote.create(unique_name()), random.Random(2).randbytes(3_000_000)
    workspace.write("large", content)
    (guarded.data / "blobs/default" / workspace.entries()[0].sha256).write_bytes(
        content[:-1] + b"!"
    )
    with pytest.raises(sandbin.ServerError):
        workspace.read("large")


@pytest.fixture(scope="module")
def fits(guarded):
    document = guarded.get("/openapi.json").json

    def check(name, reply):
        operation = OPERATIONS[name]
        answers = document["paths"][operation.endpoint.path][operation.endpoint.method.lower()][
            "responses"
        ]
        content = answers.get(str(reply.status), answers["default"])["content"]
        if "application/json" in content:
            schema = content["application/json"]["schema"] | {"components": document["components"]}
            jsonschema_rs.validate(schema, reply.json)

    return check


def _call(server, name, place, fields):
    operation = OPERATIONS[name]
    path, body = (
        operation.endpoint.path.format(**place),
        fields if operation.endpoint.has_json_body else None,
    )
    if body is None:
        path += "?" + "&".join(
            f"{k}={re.sub(r'[^!-~]|#', '%FF', str(v))}" for k, v in fields.items()
        )
        body = bytes(1024) if operation.endpoint.method == "PUT" else None
    return server.call(
        operation.endpoint.method,
        path,
        body and json.dumps(body).encode() if isinstance(body, dict) else body,
        bearer(TOKEN),
    )


def test_each_answer_fits_the_openapi_document(guarded, fits):
    place = {"name": unique_name(), "id": "none yet"}
    steps = [
        ("create", {"name": place["name"], "ports": [3000]}),
        ("list", {}),
        ("get", {}),
        ("update", {"policy": ["npm"]}),
        ("bootstrap", {"setup": {"command": "true"}}),
        ("delete_setup", {"setup": {"command": "true"}}),
        ("write", {"path": "a"}),
        ("upload", {"path": "b"}),
        ("read", {"path": "a"}),
        ("download", {}),
        ("entries", {}),
        ("remove", {"path": "a"}),
        ("restore", {"commit": 1}),
        ("history", {}),
        ("diff", {}),
        ("shell", {"text": "echo 1 > a"}),
        ("inspect_tree", {}),
        ("inspect_read", {"path": "a"}),
        ("inspect_history", {"path": "a"}),
        ("inspect_diff", {"path": "a"}),
        ("inspect_changes", {}),
        ("compact", {"keepVersions": 1}),
        ("fork", {"to": unique_name()}),
        ("start", {"command": "ls", "wait": True}),
        ("commands", {}),
        ("command", {}),
        ("events", {}),
        ("tell", {"message": {"type": "cancel"}}),
        ("cancel", {}),
        ("open_session", {}),
        ("session", {}),
        ("change_session", {"timeoutMs": 9000}),
        ("url", {"port": 3000}),
        ("fork_session", {"to": unique_name()}),
        ("commit", {"keepOpen": True}),
        ("discard", {}),
        ("delete", {}),
        ("issue_token", {"name": place["name"]}),
        ("tenants", {}),
        ("revoke", {}),
    ]
    assert {name for name, _ in steps} == set(OPERATIONS)
    for name, fields in steps:
        reply = _call(guarded, name, place, fields)
        assert reply.status == OPERATIONS[name].endpoint.status, reply.text
        fits(name, reply)
        place["id"] = reply.json["id"] if name == "start" else place["id"]


def test_no_value_of_any_field_makes_the_server_fail(guarded, remote, fits):
    values = [
        None,
        True,
        -1,
        0,
        1.5,
        1 << 70,
        "",
        "9" * 30,
        "\0",
        "\ud800",
        "a" * 5000,
        [],
        [None],
        [[]],
        ["\ud800"],
        {},
        {"": None},
        {"a": {}},
        [{"service": 1}],
        [{"domains": [1]}],
        {"type": []},
        {"command": "\0"},
    ]
    usual = {
        "name": "a-b",
        "to": "b",
        "path": "p",
        "commit": 0,
        "command": "true",
        "port": 3000,
        "message": {},
        "text": "pwd",
    }
    workspace = remote.create(unique_name(), ports=[3000])
    place = {"name": workspace.name, "id": workspace.run_command("true").id}
    for name, operation in OPERATIONS.items():
        for field, value in (
            (field, value) for field in operation.own_fields() for value in values
        ):
            fields = {key: usual[key] for key in operation.own_fields() if key in usual} | {
                field: value
            }
            reply = _call(guarded, name, place, fields)
            assert reply.status < 500, (name, fields, guarded.log)
            fits(name, reply)
            if name == "open_session" and reply.status == 201:
                workspace.attach_session().discard()
    assert sh(workspace, "echo alive") == "alive\n"


def test_a_command_sent_again_with_its_key_runs_once(guarded, remote):
    workspace = remote.create(name := unique_name())
    path, once = f"/workspaces/{name}/commands", bearer(TOKEN) | {"Idempotency-Key": "once"}
    body = {"command": "sh", "args": ["-c", "echo x >> log"], "wait": True}
    first, again = (guarded.call("POST", path, body, once).json for _ in range(2))
    assert (first["id"], first["result"]) == (again["id"], again["result"])
    assert workspace.read("log") == b"x\n"
    assert guarded.call("POST", path, {"command": "true"}, once).status == 422


@pytest.mark.parametrize(
    "change", [{"stdin": "b"}, {"env": {"A": "2"}}, {"limits": {"pids": 9}}, {"policy": "npm"}]
)
def test_a_changed_command_never_gets_the_first_ones_result(serve, change):
    env, path = {"SANDBIN_TOKEN": TOKEN}, "/workspaces/a/commands"
    once = bearer(TOKEN) | {"Idempotency-Key": "once"}
    body = {"command": "cat", "stdin": "a", "env": {"A": "1"}, "wait": True}
    (server := serve(env=env)).call("POST", "/workspaces", {"name": "a"}, bearer(TOKEN))
    first = server.call("POST", path, body, once).json
    for each in (server, serve(env=env)):  # from its memory, and from the record
        assert each.call("POST", path, body | change, once).status == 422
        assert each.call("POST", path, body, once).json == first
