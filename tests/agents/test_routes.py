import random
import socket

import jsonschema_rs
import pytest

import sandbin
from sandbin.model.operations.agents import AGENT_OPERATIONS
from tests.agents.conftest import APPROVING, SHELL, environment, tenant_of

ODD = [
    None,
    "",
    " ",
    "\0",
    "\ud800",
    "-x",
    "../..",
    "é" * 300,
    -1,
    1.5,
    1 << 70,
    True,
    [],
    [None],
    [[]],
    ["\0"],
    {},
    {"a": {}},
]


@pytest.fixture
def ask(guarded, tenant):
    """Each answer must fit the OpenAPI document."""
    document = guarded.get("/openapi.json").json

    def ask(name, place, fields):
        operation = AGENT_OPERATIONS[name]
        path, body = (
            operation.endpoint.path.format(**place),
            fields if operation.endpoint.has_json_body else None,
        )
        if body is None:
            path += "?" + "&".join(
                f"{k}={ascii(v).encode().hex('%') if v in ODD else v}" for k, v in fields.items()
            )
        reply = guarded.call(operation.endpoint.method, path, body, tenant.bearer)
        answers = document["paths"][operation.endpoint.path][operation.endpoint.method.lower()][
            "responses"
        ]
        content = answers.get(str(reply.status), answers["default"])["content"]
        if "application/json" in content and "\\ud800" not in reply.text:
            schema = content["application/json"]["schema"] | {"components": document["components"]}
            jsonschema_rs.validate(schema, reply.json)
        return reply

    return ask


def _requests(world, repository, commit):
    return {
        "create": {"repository": repository.name, **SHELL},
        "delegate": {"kind": "review", "command": APPROVING},
        "approve": {"commit": commit},
        "send": {"text": "true"},
        "connect": {"service": "codex", "secret": world.issue("codex")},
        "rotate": {"secret": world.issue("codex")},
    }


def test_each_answer_fits_the_openapi_document(ask, start, world, repository):
    session = start()
    fields = _requests(world, repository, session.info().change_set.commit)
    place = {"id": session.id, "turn": 2, "changeSet": "latest", "name": "codex"}
    first = [
        "open_terminal",
        "screen",
        "type",
        "cancel",
        "approve",
        "withdraw",
        "deliver",
        "approve",
    ]
    for name in [
        *first,
        *(n for n in AGENT_OPERATIONS if n not in (*first, "close", "delete")),
        "close",
        "delete",
    ]:
        if name in ("approve", "merge", "rebase"):
            session.wait()
        reply = ask(name, place, fields.get(name, {}))
        assert reply.status == AGENT_OPERATIONS[name].endpoint.status, (name, reply.text)


def test_no_field_of_any_shape_breaks_a_route(ask, start, agents, world, repository):
    session, chance = start(), random.Random(1)
    good = _requests(world, repository, session.info().change_set.commit)
    place = {"id": session.id, "turn": 1, "changeSet": "latest", "name": "github"}
    for name, operation in AGENT_OPERATIONS.items():
        for field in operation.own_fields():
            for value in chance.sample(ODD, 7):
                reply = ask(name, place, good.get(name, {}) | {field: value})
                assert reply.status < 500, (name, field, value)
        for field in operation.endpoint.places:
            for value in ("%00", "%FF", "9" * 30, "-1"):
                assert ask(name, place | {field: value}, good.get(name, {})).status in (400, 404)
    for each in agents.list():
        if not each.parent:
            agents.delete(each.id)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"repository": "http://gitlab.com/a/b"}, "write owner/name"),
        ({"repository": "acme/.."}, "write owner/name"),
        ({"repository": "https://me:hunter2@github.com/a/b"}, "is a URL with a login"),
        ({"branch": "--force"}, "does not take for a branch"),
        ({"base": "a:b"}, "does not take for a branch"),
        ({"commit": "HEAD~1"}, "must be a hash"),
        ({"author": "nobody"}, "write Name <"),
        ({"harness": "codex"}, "command is for the harness `command`"),
        ({"command": None}, "harness is missing"),
        ({"requires": ["research"]}, "must be one of review"),
        ({"connections": ["absent"]}, "no connection"),
        ({"message": "x" * 300_000}, "may have up to 262144"),
        ({"policy": [{"service": "github", "secret": "hunter2"}]}, "takes no credential"),
        ({"limits": {"memoryBytes": 1 << 40}}, "allows up to"),
        ({"mesage": "hi"}, "message"),
        ({"why?": 1}, "; it takes repository, "),
    ],
)
def test_a_wrong_field_is_named(ask, agents, fields, cause):
    reply = ask("create", {}, {"repository": "acme/any", **SHELL} | fields)
    assert (reply.status, agents.list()) == (400, [])
    assert cause in reply.json["message"]
    assert "hunter2" not in reply.text


@pytest.mark.one_machine
def test_a_missing_cli_says_how_to_install_it(serve, world):
    server = serve(env=environment(world, workspace_tools=""))
    with tenant_of(server, world) as tenant:
        tenant.agents.connect("gemini", world.issue("gemini"))
        body = {"repository": "acme/any", "harness": "Gemini-CLI"}
        reply = server.call("POST", "/api/sessions", body, tenant.bearer)
    assert "npm install --prefix FOLDER @google/gemini-cli" in reply.json["message"]


def test_an_address_that_never_answered_is_not_waited_for():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = "http://{}:{}".format(*reserved.getsockname())
        client = sandbin.Client(url, token="any", max_wait_s=3600)
        with client, pytest.raises(sandbin.ServerError, match="cannot reach"):
            client.agents.get("any")
