"""Operations on connections. No response or error message ever contains a secret."""

from sandbin._errors import BadRequest
from sandbin.agents.harnesses import HARNESSES
from sandbin.agents.operations.base import AgentRequest, OperationGroup
from sandbin.engine.request import check_text
from sandbin.model.wire import Json
from sandbin.workspace.egress.policy import check_secret
from sandbin.workspace.requests import read_name

_ALIASES = {"openai": "codex", "claude": "anthropic", "google": "gemini"}


def _name(request: AgentRequest) -> str:
    return read_name(request.fields.get("name")).lower()


class ConnectionOperations(OperationGroup):
    @property
    def _services(self) -> list[str]:
        return [name for name, each in self._service.reader.services.items() if each.uses]

    async def harnesses(self, request: AgentRequest) -> Json:
        listed = [{"name": name, "service": each.service} for name, each in HARNESSES.items()]
        return {"harnesses": listed, "services": self._services}

    async def _check(self, service: str, secret: str) -> Json:
        if service not in self._services:  # do not echo it: it may be the secret, sent by mistake
            raise BadRequest(f"service must be one of {', '.join(self._services)}")
        known = self._service.reader.services[service]
        return await self._agents.upstream.check(service, known, secret)

    async def _accepted(self, request: AgentRequest, service: str) -> tuple[str, Json]:
        await self._threads((await self._agents.connections()).check_ready)
        given = request.fields.get("secret")
        secret = check_secret("secret", given.lstrip("\ufeff") if type(given) is str else given)
        if (check := await self._check(service, secret))["status"] == "invalid":
            raise BadRequest(
                f"{service} refuses this secret ({check['message']}); it is not stored"
            )
        return secret, check

    async def connect(self, request: AgentRequest) -> Json:
        service = check_text("service", request.fields.get("service")).strip().lower()
        service = service if service in self._services else _ALIASES.get(service, service)
        name = service if request.fields.get("name") is None else _name(request)
        accepted = await self._accepted(request, service)
        add = (await self._agents.connections()).add
        return await self._threads(add, request.tenant.name, name, service, *accepted)

    async def connections(self, request: AgentRequest) -> Json:
        held = await self._agents.connections()
        return {"connections": await self._threads(held.all, request.tenant.name)}

    async def rotate(self, request: AgentRequest) -> Json:
        held, which = await self._agents.connections(), (request.tenant.name, _name(request))
        accepted = await self._accepted(
            request, (await self._threads(held.find, *which))["service"]
        )
        return await self._threads(held.rotate, *which, *accepted)

    async def validate(self, request: AgentRequest) -> Json:
        held, tenant = await self._agents.connections(), request.tenant.name
        secret = await self._threads(held.secret, tenant, _name(request))
        check = await self._check(secret.service, secret.text)
        return await self._threads(held.note, tenant, secret, check)

    async def revoke(self, request: AgentRequest) -> Json:
        held = await self._agents.connections()
        return await self._threads(held.revoke, request.tenant.name, _name(request))
