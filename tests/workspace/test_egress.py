"""Real tools in real sandboxes. What got out is judged by what the servers saw."""

import base64
import contextlib
import ipaddress
import os
import subprocess
from pathlib import Path

import pytest

import sandbin
from sandbin.workspace.egress.addresses import is_public
from sandbin.workspace.egress.policy import RequestFilter
from sandbin.workspace.egress.redaction import SecretRedactor
from tests.support.evidence import descendants, unique_name
from tests.support.servers import Server
from tests.workspace.conftest import TOKEN
from tests.workspace.internet import GITHUB_TOKEN, IMPOSTOR, Internet
from tests.workspace.looks import files_holding, sh

pytestmark = pytest.mark.needs("curl")

SECRETS = {"GITHUB_TOKEN": GITHUB_TOKEN} | {
    name: f"key-{os.urandom(12).hex()}"
    for name in (
        "CODEX_API_KEY",
        "GEMINI_API_KEY",
        "ANTHROPIC_API_KEY",
        "AI_GATEWAY_API_KEY",
        "OWN_KEY",
    )
}


@pytest.fixture(scope="module")
def internet(tmp_path_factory):
    with contextlib.closing(Internet(tmp_path_factory.mktemp("internet"))) as internet:
        yield internet


@pytest.fixture(scope="module")
def gate(internet, tmp_path_factory):
    env = {f"SANDBIN_{name.upper()}": value for name, value in internet.settings.items()} | {
        "SANDBIN_TOKEN": TOKEN,
        "SANDBIN_SERVICES": f"own.domains={IMPOSTOR},own.credential=OWN_KEY",
        "AI_GATEWAY_BASE_URL": "https://gateway.test/v1",
    }
    with Server(tmp_path_factory.mktemp("gate"), env=env | SECRETS) as server:
        yield server


@pytest.fixture(scope="module")
def operator(gate):
    with sandbin.Client(gate.url, token=TOKEN) as client:
        yield client.workspaces


@pytest.fixture
def seen(internet):
    internet.seen.clear()
    return internet.seen


@pytest.fixture
def workspace(operator):
    return operator.create(unique_name())


@pytest.fixture
def tenant(gate, operator):
    """Gives a workspace of a new tenant with these grants."""
    with contextlib.ExitStack() as stack:

        def make(credentials):
            token = operator.issue_token(unique_name(), credentials)
            return stack.enter_context(sandbin.Client(gate.url, token=token)).workspaces.create("w")

        yield make


def curl(place, policy, *args):
    run = getattr(place, "run_command", None) or place.exec
    return run("curl", ["-sS", *args], policy=policy)


@pytest.mark.parametrize("url", ["https://example.test/", "http://example.test/"])
def test_all_is_denied_by_default_and_the_guest_is_told_which_host(workspace, seen, url):
    result = curl(workspace, None, "-v", url)
    port = 443 if url.startswith("https") else 80
    assert f"example.test:{port} was denied" in result.stderr
    assert result.denied == (sandbin.Denial("example.test", port, "policy"),)
    assert workspace.commands()[0].result.denied == result.denied
    assert seen == []


@pytest.mark.parametrize(
    ("policy", "url", "allowed"),
    [
        ("allow-all", "https://badexample.test", True),
        (["Example.TEST"], "https://EXAMPLE.test./", True),
        (["example.test"], "http://example.test", True),
        (["example.test"], "https://deep.sub.example.test", False),
        (["example.test"], "https://example.test:8443", False),
        (["example.test:443"], "http://example.test", False),
        (["*.example.test"], "https://deep.sub.example.test", True),
        (["*.example.test"], "https://example.test", False),
        (["*.example.test"], "https://badexample.test", False),
        ("bun", "https://bun.sh", True),
        ("npm", "https://pypi.org", False),
    ],
)
def test_a_policy_lets_through_just_what_it_names(workspace, seen, policy, url, allowed):
    result = curl(workspace, policy, url)
    assert (len(seen), len(result.denied)) == (allowed, not allowed), result


def test_an_override_is_for_one_command(workspace, seen):
    workspace.update(policy="example.test")
    assert curl(workspace, "deny-all", "https://example.test").denied
    assert curl(workspace, None, "https://example.test").stdout == "hello from example.test"
    assert [record.policy for record in workspace.commands()] == [["example.test"], "deny-all"]


def test_there_is_no_way_round_the_proxy(workspace, internet, seen):
    result = curl(
        workspace, "allow-all", "--noproxy", "*", f"http://127.0.0.1:{internet.plain_port}"
    )
    assert (result.exit_code, seen) == (7, [])
    assert sh(workspace, "tail -n+3 /proc/net/dev | cut -d: -f1", policy="allow-all").split() == [
        "lo"
    ]


@pytest.mark.parametrize(
    "host",
    ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.1", "0.0.0.0", "[::ffff:127.0.0.1]"],
)
def test_loopback_is_refused_even_under_allow_all(workspace, internet, seen, host):
    place = f"{host}:{internet.plain_port}"
    code = f"""
import os, socket
for request in ("CONNECT {place} HTTP/1.1\\r\\nHost: {place}\\r\\n\\r\\n", "GET http://{place}/ HTTP/1.1\\r\\nHost: {place}\\r\\n\\r\\n"):
    with socket.create_connection(("127.0.0.1", os.environ["http_proxy"].rpartition(":")[2])) as proxy:
        proxy.sendall(request.encode())
        print(proxy.recv(12)[9:].decode())
"""
    result = workspace.run_command("python3", ["-c", code], policy="allow-all")
    assert (result.stdout, result.denied[0].reason, seen) == ("403\n403\n", "address", [])


def test_the_operator_can_list_a_private_address(open_workspaces, internet, seen):
    workspace = open_workspaces(egress_private="127.0.0.1").create("one")
    url = f"http://127.0.0.1:{internet.plain_port}/"
    assert curl(workspace, "deny-all", "--noproxy", "", url).denied
    assert not curl(workspace, "allow-all", "--noproxy", "", url).denied
    assert len(seen) == 1


def test_special_addresses_are_not_public():
    """By the rule alone, so that nothing is ever sent to them."""
    private = "10.1.2.3 172.31.0.1 192.168.0.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert not any(is_public(ipaddress.ip_address(text)) for text in private.split())
    assert all(
        is_public(ipaddress.ip_address(text))
        for text in ("172.32.0.1", "2606::1", "::ffff:9.0.0.1")
    )


@pytest.mark.needs("git")
def test_git_clones_and_pushes_with_a_token_that_it_never_has(workspace, internet, gate):
    subprocess.run(
        ["git", "init", "-q", "--bare", "-b", "main", internet.repositories / "acme.git"],
        check=True,
    )
    script = """git clone -q https://github.com/acme.git .; head -c 2000000 /dev/urandom > large
    git add .; git -c user.name=n -c user.email=e commit -qm pushed; git push -q origin HEAD:main"""
    sh(workspace, script, policy="github")
    log = ["git", "-C", internet.repositories / "acme.git", "log", "--format=%s"]
    assert subprocess.run(log, capture_output=True).stdout == b"pushed\n"
    assert workspace.run_command("git", ["fetch"], policy="github.com").verdict == "error"


def test_pip_installs_from_pypi(workspace):
    if subprocess.run(["/usr/bin/python3", "-c", "import pip"]).returncode:
        pytest.skip("pip is not installed for /usr/bin/python3")
    install = "/usr/bin/python3 -m pip install -q --retries 0 --disable-pip-version-check --target lib tiny"
    refused = workspace.run_command("sh", ["-c", install], policy="npm")
    assert "pypi.org" in refused.message
    sh(workspace, install, policy="pypi")
    assert sh(workspace, "python3 -c 'import tiny; print(tiny.WORD)'", cwd="lib") == "from pypi\n"


@pytest.mark.needs("npm")
def test_npm_installs_in_a_shared_setup(operator):
    setup = {"command": "npm", "args": ["install", "--no-audit", "tiny"], "policy": "npm"}
    workspace = operator.create(unique_name(), setup=setup)
    assert sh(workspace, "node -p 'require(\"tiny\")'") == "from npm\n"
    assert curl(workspace, None, "https://registry.npmjs.org/tiny").denied


@pytest.mark.parametrize(
    ("preset", "host", "header", "form"),
    [
        ("github", "api.github.com", "authorization", "Bearer {GITHUB_TOKEN}"),
        ("codex", "api.openai.com", "authorization", "Bearer {CODEX_API_KEY}"),
        ("gemini", "generativelanguage.googleapis.com", "x-goog-api-key", "{GEMINI_API_KEY}"),
        ("anthropic", "api.anthropic.com", "x-api-key", "{ANTHROPIC_API_KEY}"),
        ("ai-gateway", "gateway.test", "authorization", "Bearer {AI_GATEWAY_API_KEY}"),
    ],
)
def test_each_preset_adds_its_credential(workspace, seen, preset, host, header, form):
    result = curl(workspace, preset, "-H", f"{header}: the guest's own", f"https://{host}/")
    assert result.stdout == f"hello from {host}"
    assert seen[0].headers[header] == form.format(**SECRETS)


def test_no_secret_is_in_a_sandbox_a_commit_a_record_or_a_log(workspace, gate, seen):
    literal = f"literal-{os.urandom(8).hex()}"
    policy = [
        "github",
        "anthropic",
        {"domains": ["example.test"], "headers": {"Authorization": f"Bearer {literal}"}},
    ]
    script = "env > env; for host in api.github.com api.anthropic.com example.test; do curl -sSi https://$host/echo; done | tee answers"
    with workspace.open_session(policy=policy) as session:
        assert sh(session, script).count("*" * 20) == 5
        session.start_process("sleep", ["60"])
        guests = [Path(f"/proc/{pid}/environ") for pid in descendants(gate.process.pid)]
        environments = b"".join(path.read_bytes() for path in guests if os.access(path, os.R_OK))
    sh(workspace, script, policy=policy)
    assert seen[-1].headers["authorization"] == f"Bearer {literal}"
    as_login = base64.b64encode(f"x-access-token:{GITHUB_TOKEN}".encode()).decode()
    for secret in (*SECRETS.values(), literal, as_login):
        assert secret.encode() not in environments
        assert not files_holding(gate.data.parent, secret)


def test_the_authoritys_key_is_not_in_the_sandbox(workspace):
    found = sh(
        workspace,
        "grep -rl -e 'PRIVATE KEY' -e 'BEGIN CERTIFICATE' /.sandbin/added.crt; grep -rls 'PRIVATE KEY' /etc /.sandbin || true",
    )
    assert found == "/.sandbin/added.crt\n"


def test_a_tenant_gets_only_what_it_was_granted(tenant, seen):
    workspace = tenant(["CODEX_API_KEY"])
    curl(workspace, "codex", "https://api.openai.com")
    curl(workspace, "github", "https://api.github.com")
    curl(workspace, "allow-all", "https://api.openai.com")
    curl(
        workspace,
        {"service": "anthropic", "secret": "the tenant's own"},
        "https://api.anthropic.com",
    )
    assert ["authorization" in request.headers for request in seen[:3]] == [True, False, False]
    assert seen[3].headers["x-api-key"] == "the tenant's own"
    with pytest.raises(sandbin.BadRequest, match="ANTHROPIC_API_KEY was not granted"):
        curl(workspace, "anthropic", "https://api.anthropic.com")


def test_a_grant_is_narrowed_by_method_and_path(tenant, seen):
    workspace = tenant({"GITHUB_TOKEN": {"methods": ["get"], "paths": ["/repos/acme"]}})
    for args in (
        ["/repos/acme/app"],
        ["/repos/acme/app", "-XDELETE"],
        ["/repos/other"],
        ["/repos/acme/../other", "--path-as-is"],
    ):
        result = curl(workspace, "github", f"https://api.github.com{args[0]}", *args[1:])
    assert ["authorization" in request.headers for request in seen] == [True, False, False, False]
    assert result.denied[0].reason == "credential"


def test_a_path_counts_only_in_its_plain_spelling():
    narrowing = RequestFilter(paths=("/repos/*/app",))
    assert narrowing.admits("GET", "/repos/acme/app/issues")
    for path in (
        "/repos/acme/apple",
        "/repos/acme/app/%2e%2e/x",
        "/repos/a%2Fb/x",
        "/repos/acme/app/..;/x",
        "//repos/acme/app",
        "/repos/acme/app/%252e%252e",
    ):
        assert not narrowing.admits("GET", path)


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        (["-H", "Host: example.test", "https://api.openai.com"], "host"),
        (
            [
                "-k",
                "--connect-to",
                "example.test:443:api.openai.com:443",
                "-H",
                "Host: api.openai.com",
                "https://example.test",
            ],
            None,
        ),
        (["-k", f"https://{IMPOSTOR}"], "certificate"),
        (["http://api.github.com"], "policy"),
        (["http://github.com/"], None),
        (["-XTRACE", "https://api.openai.com"], "credential"),
    ],
    ids=["another Host", "another SNI", "a wrong certificate", "port 80", "plain HTTP", "TRACE"],
)
def test_a_credential_goes_only_over_verified_tls_to_its_own_host(workspace, seen, args, reason):
    result = curl(workspace, ["codex", "own", "github", "example.test"], *args)
    assert [denial.reason for denial in result.denied] == [reason] * bool(reason)
    assert not any("authorization" in request.headers for request in seen)


def test_a_credential_does_not_follow_a_redirect(workspace, seen):
    curl(workspace, ["codex", "example.test"], "-L", "https://api.openai.com/redirect")
    assert [("authorization" in r.headers, r.path) for r in seen] == [
        (True, "/redirect"),
        (False, "/landed"),
    ]


def test_a_secret_is_masked_wherever_the_pieces_are_cut():
    text = b"sec said: secret-word, secret-wor"
    for cut in range(len(text)):
        redactor = SecretRedactor(["secret-word"])
        said = redactor.feed(text[:cut], last=False) + redactor.feed(text[cut:], last=True)
        assert said == b"sec said: ***********, secret-wor"


def test_a_session_and_each_of_its_processes_have_a_policy(workspace, seen):
    with workspace.open_session(policy="example.test") as session:
        assert not curl(session, None, "https://example.test").denied
        assert curl(session, "bun", "https://example.test").denied
        assert not curl(session, "bun", "https://bun.sh").denied
        assert curl(session, None, "https://bun.sh").denied
        session.set_policy("deny-all")
        assert curl(session, None, "https://example.test").denied
    assert [request.host for request in seen] == ["example.test", "bun.sh"]
