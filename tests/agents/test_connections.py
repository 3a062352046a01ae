import base64
import contextlib
import sqlite3
from pathlib import Path

import pytest

import sandbin
from tests.agents.conftest import SHELL, TOKEN, environment, printed, tenant_of, until_printed
from tests.support.evidence import eventually, named, take_name, unique_name

ASK = "curl -s -o /dev/null -w '%{http_code}\\n' https://api.anthropic.com/v1/models"


def _memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(n, 16) for n in line.split()[0].split("-"))
            with contextlib.suppress(OSError, OverflowError, ValueError):
                memory.seek(start)
                yield memory.read(end - start)


@pytest.mark.one_machine
@pytest.mark.needs("root")
def test_a_planted_credential_is_nowhere_in_clear(serve, world, repository, tmp_path):
    server, name = serve(env=environment(world, connection_key="")), unique_name()
    with tenant_of(server, world) as tenant:
        secrets = [world.secrets["github"][-1], world.issue("anthropic")]
        replies = [tenant.agents.connect("anthropic", secrets[1])]
        session = tenant.agents.create(
            repository.name,
            f"""{take_name(name)["bash"]}
echoed=$(curl -si https://api.anthropic.com/echo; GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git fetch 2>&1; env)
echo "$echoed" | tee found; echo ready; sleep 600; :""",
            connections=["anthropic"],
            **SHELL,
        )
        until_printed(session, "ready")
        [guest] = named(name)
        places = {"guest": b"".join(_memory_of(guest))}
        places |= {
            p: p.read_bytes() for p in Path(f"/proc/{guest}/root/work").rglob("*") if p.is_file()
        }
        session.cancel(1)
        session.approve(session.deliver().change_set)
        replies += [
            session.merge(),
            [*session.events()],
            session.patch(),
            tenant.agents.connections(),
        ]
        for body in (
            {"service": secrets[1], "secret": "x"},
            {"service": "github", "secret": secrets},
        ):
            replies.append(server.call("POST", "/api/connections", body, tenant.bearer).text)
    places |= {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    places["replies"] = repr(replies).encode()

    assert {seen.headers.get("secret") for seen in world.seen} >= set(secrets)
    assert all(b"x-api-key" in places[place].lower() for place in ("guest", "replies"))
    assert server.data / "workspaces.sqlite3" in places
    forms = [s.encode() for s in secrets] + [
        base64.b64encode(f"x-access-token:{secrets[0]}".encode())
    ]
    assert [place for place, data in places.items() if any(form in data for form in forms)] == []


def test_the_hosts_own_credentials_are_never_used(serve, world, repository):
    own = {"GITHUB_TOKEN": world.issue("github"), "ANTHROPIC_API_KEY": world.issue("anthropic")}
    public = world.github.add(public=True)
    with sandbin.Client(serve(env=environment(world) | own).url, token=TOKEN) as operator:
        create = operator.agents.create
        assert "no connection to github" in create(repository.name, **SHELL).wait().failure
        assert printed(create(public.name, ASK, policy="allow-all,github", **SHELL)) == "401\n"
        with pytest.raises(sandbin.BadRequest, match="store a connection"):
            create(public.name, policy="anthropic", **SHELL)
        with pytest.raises(sandbin.BadRequest, match="needs a connection to anthropic"):
            create(public.name, harness="claude")
    assert not {seen.headers.get("secret") for seen in world.seen} & {*own.values()}


@pytest.mark.parametrize("service", ["github", "codex", "anthropic", "gemini"])
def test_a_secret_is_validated_and_versioned(agents, world, service):
    with pytest.raises(sandbin.BadRequest, match="refuses this secret"):
        agents.connect(service, "wrong", name="own")
    assert (
        agents.connect(service, f"\ufeff{world.issue(service)}\r\n", name="Own").status == "valid"
    )
    with pytest.raises(sandbin.BadRequest, match="refuses this secret"):
        agents.rotate("own", "wrong")
    rotated = agents.rotate("own", secret := world.issue(service))
    assert [each["version"] for each in rotated.versions] == [1, 2]
    world.secrets[service].remove(secret)
    assert agents.validate("own").status == "invalid"
    with pytest.raises(sandbin.Conflict, match="already"):
        agents.connect(service, world.issue(service), name="own")


def test_a_running_turn_follows_a_rotation_and_ends_at_a_revocation(agents, world, repository):
    agents.connect("anthropic", world.issue("anthropic"))
    script = f"while :; do {ASK}; sleep 0.05; done"
    session = agents.create(repository.name, script, connections=["anthropic"], **SHELL)
    session.send("true")
    until_printed(session, "200")
    agents.rotate("anthropic", newer := world.issue("anthropic"))
    eventually(
        lambda: any(
            s.headers.get("secret") == newer and "curl" in s.headers["agent"] for s in world.seen
        )
    )
    assert agents.revoke("anthropic").status == "revoked"
    first, second = session.wait().turns
    assert (first.status, second.status) == ("cancelled", "failed")
    assert all("anthropic is revoked" in turn.message for turn in (first, second))
    agents.rotate("anthropic", newer)
    session.send(ASK)
    assert printed(session, 3) == "200\n"


@pytest.mark.one_machine
def test_a_key_can_be_replaced_and_a_secret_cannot_be_moved(serve, world):
    old, new = "o" * 32, "n" * 32

    def validate(key, name="github"):
        with serve(env=environment(world, connection_key=key)) as server:
            return server.call("POST", f"/api/connections/{name}/validate", None, bearer).json

    with (
        serve(env=environment(world, connection_key=old)) as server,
        tenant_of(server, world) as tenant,
    ):
        tenant.agents.connect("codex", world.issue("codex"))
        bearer = tenant.bearer
    assert "another SANDBIN_CONNECTION_KEY" in validate(new)["message"]
    assert validate(f"{new},{old}")["status"] == validate(new)["status"] == "valid"
    with contextlib.closing(sqlite3.connect(server.data / "workspaces.sqlite3")) as db, db:
        db.execute(
            "UPDATE connections SET sealed = (SELECT sealed FROM connections WHERE name = 'github')"
        )
    assert "another SANDBIN_CONNECTION_KEY" in validate(new, "codex")["message"]
