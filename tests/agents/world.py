"""All that agents reach, on one TLS server of the test's own: git, GitHub's API and three models."""

import base64
import json
import os
import re

from tests.agents import models
from tests.agents.github import GitHub, error
from tests.workspace.internet import Handler, Internet, Seen

OTHER_HOST = "pypi.org"  # it serves git too, as a host that is not GitHub
_SERVICES = {
    "github.com": "github",
    "api.github.com": "github",
    "api.openai.com": "codex",
    "api.anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gemini",
}


class _Handler(Handler):
    def _secret(self, host):
        if host == "github.com":
            login = (self.headers["Authorization"] or "").removeprefix("Basic ")
            return base64.b64decode(login).decode().partition(":")[2]
        header = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(_SERVICES[host])
        return (self.headers[header or "Authorization"] or "").removeprefix("Bearer ")

    def _reply(self, world, host, body, is_known):
        if not is_known and _SERVICES[host] == "gemini":
            return (
                400,
                {
                    "error": {
                        "code": 400,
                        "message": "API key not valid.",
                        "status": "INVALID_ARGUMENT",
                    }
                },
                {},
            )
        if not is_known:
            return error(401, "Bad credentials")
        if self.path == "/echo":
            return 200, dict(self.headers), {}
        if host == "api.github.com":
            return world.github.answer(self.command, self.path, self.headers, body)
        return models.answer(self.command, self.path, body)

    def _answer(self, *args, **headers):
        if trap := self.server.internet.sprung("after", self._line):
            trap()
        super()._answer(*args, **headers)

    def _send(self, status, body, headers):
        if not isinstance(body, bytes):
            body, headers = (
                json.dumps(body).encode(),
                {"Content-Type": "application/json", **headers},
            )
        self._answer(status, body, **headers)

    def do_GET(self):
        world, host = self.server.internet, self.headers["Host"]
        self._line = f"{self.command} {host}{self.path}"
        if host == OTHER_HOST and ".git/" in self.path:
            world.seen.append(Seen(host, self.command, self.path, dict(self.headers)))
            return self._git_backend(self._body())
        if host == OTHER_HOST and "/info/refs" in self.path:  # as GitLab does
            moved = self.path.replace("/info/refs", ".git/info/refs")
            return self._send(301, b"", {"Location": f"https://{host}{moved}"})
        if host not in _SERVICES:
            return super().do_GET()
        body, secret = self._body(), self._secret(host)
        world.seen.append(
            Seen(
                host,
                self.command,
                self.path,
                {"secret": secret, "body": body, "agent": self.headers["User-Agent"]},
            )
        )
        if (trap := world.sprung("before", self._line)) and (instead := trap()):
            return self._send(*instead)
        is_known = secret in world.secrets[_SERVICES[host]]
        if secret in world.refused:
            return self._send(
                400, {"error": {"type": "invalid_request_error", "message": "no such luck"}}, {}
            )
        if host != "github.com":
            return self._send(*self._reply(world, host, body, is_known))
        repository = world.github.repositories.get(name := self.path[1:].partition(".git/")[0])
        if new := world.github.renamed.get(name):
            return self._send(
                301, b"", {"Location": f"https://{host}{self.path.replace(name, new)}"}
            )
        if is_known or (repository and repository.public and "receive-pack" not in self.path):
            return self._git_backend(body)
        return self._ask_for_login()

    do_POST = do_PUT = do_HEAD = do_GET


class World(Internet):
    def __init__(self, folder):
        super().__init__(folder, _Handler)
        self.github = GitHub(folder)
        self.secrets = {service: [] for service in _SERVICES.values()}
        self.refused, self._traps = set(), []

    def issue(self, service):
        self.secrets[service].append(secret := f"planted-{os.urandom(16).hex()}")
        return secret

    def trap(self, when, pattern, action):
        """Once, for the next request that fits. What it returns `before` is the answer instead."""
        self._traps.append((when, pattern, action))

    def sprung(self, when, line):
        for trap in self._traps:
            if trap[0] == when and re.search(trap[1], line):
                self._traps.remove(trap)
                return trap[2]
        return None

    def calls(self, repository, method="", host="api.github.com"):
        return [
            s
            for s in self.seen
            if s.host == host and repository.name in s.path and method in s.method
        ]
