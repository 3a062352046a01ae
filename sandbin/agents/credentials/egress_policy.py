"""Decides which hosts a session's sandboxes may reach, and with which credentials.

No credential comes from this process's environment variables.
"""

from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from sandbin.agents.credentials.connections import Secret
from sandbin.agents.session.source import is_on_github, url_of
from sandbin.model.wire import Json
from sandbin.workspace.egress.policy import (
    PLACEHOLDER,
    Credential,
    Policy,
    RequestFilter,
    Rules,
    Written,
)
from sandbin.workspace.egress.services import CredentialBinding, Domain, Service

GITHUB = "github"


class AgentEgressPolicy(Policy):
    """An egress policy extended with the services of a session's connections and one repository.

    The repository is read-only unless `pushes` is set.
    """

    def __init__(
        self,
        written: Written,
        services: Mapping[str, Service],
        secrets: Iterable[Secret],
        state: Json,
        *,
        pushes: bool = False,
    ) -> None:
        super().__init__(written, services)
        self._credentials: list[Credential] = []
        self._variables: dict[str, str] = {}
        token = ""
        for secret in secrets:
            if secret.service == GITHUB:
                token = secret.text
            elif (service := services.get(secret.service)) and service.credential:
                self._credentials += (Credential(use, secret.text, ()) for use in service.uses)
                self._variables[service.credential] = PLACEHOLDER
        steps = "info/refs", "git-upload-pack", *["git-receive-pack"] * pushes
        if (place := urlsplit(url_of(state))).hostname:
            # GitLab and others redirect a repository's web address to the one with `.git`.
            paths = dict.fromkeys((place.path, place.path.removesuffix(".git") + ".git"))
            only = RequestFilter(("GET", "POST"), tuple(f"{p}/{s}" for p in paths for s in steps))
            domain = Domain(place.hostname, place.port or 443)
            use = CredentialBinding(domain, "authorization", "Basic {}", "x-access-token")
            self._credentials.append(Credential(use, token * is_on_github(state), (only,)))

    def rules(self, grants: Json | None, environment: Mapping[str, str]) -> Rules:
        plain = super().rules({}, {})
        return plain._replace(credentials=tuple(self._credentials), variables=self._variables)
