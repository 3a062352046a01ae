"""Runs each client beside its server, in a network that has only loopback.

So nothing can reach a vendor's host: not a client's defaults, nor a guest's pip.
"""

import json
import subprocess

import pytest
import trustme

from tests.e2b_clients.installed import INDEX
from tests.support.servers import COMMAND, Server

KEY = "e2b_" + "0123456789" * 4
NAME = "sandbin.localhost"
OFFLINE = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh", *COMMAND]


class Clients:
    def __init__(self, server, home, variables):
        self._enter = ["nsenter", f"--net=/proc/{server.process.pid}/ns/net"]
        self._home = home
        # None of the user's own variables, which may have keys and proxies.
        self._variables = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(home),
            "E2B_API_KEY": KEY,
            "E2B_DOMAIN": "localhost",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            **variables,
        }

    def output(self, *command):
        done = subprocess.run(
            [*self._enter, *command],
            cwd=self._home,
            env=self._variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def report(self, *command):
        """A script's last line is JSON, and says what it saw."""
        return json.loads(self.output(*command).splitlines()[-1])


@pytest.fixture(scope="session")
def clients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("e2b-clients")
    flags = ("--egress-routes", f"{INDEX}:80=127.0.0.1:8000")
    with Server(folder, *flags, env={"SANDBIN_TOKEN": KEY}, command=OFFLINE) as server:
        yield Clients(server, folder, {"E2B_API_URL": server.url, "E2B_SANDBOX_URL": server.url})


@pytest.fixture
def tls_clients(tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(trusted := tmp_path / "authority.pem")
    own = authority.issue_cert(NAME, f"*.{NAME}").private_key_and_cert_chain_pem
    own.write_to_path(certificate := tmp_path / "own.pem")
    flags = ("--tls-cert", certificate)
    with Server(tmp_path, *flags, env={"SANDBIN_TOKEN": KEY}, command=OFFLINE) as server:
        url = f"https://{NAME}:{server.port}"
        variables = {"E2B_API_URL": url, "E2B_SANDBOX_URL": url, "SSL_CERT_FILE": str(trusted)}
        yield Clients(server, tmp_path, variables)
