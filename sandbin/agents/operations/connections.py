"""Operations on connections. No response or error message ever contains a secret."""

from sandbin._errors import BadRequest
from sandbin.agents.harnesses import HARNESSES
from sandbin.agents.operations.base import OperationGroup
from sandbin.model.agents import Connection
from sandbin.model.operations import agents as api
from sandbin.model.schema import from_json
from sandbin.model.wire import Json
from sandbin.workspace.egress.policy import check_secret
from sandbin.workspace.service import Handlers, OperationCall, Reply

_ALIASES = {"openai": "codex", "claude": "anthropic", "google": "gemini"}


class ConnectionOperations(OperationGroup):
    def handlers(self) -> Handlers:
        return {
            api.ListHarnesses: self.harnesses,
            api.Connect: self.connect,
            api.ListConnections: self.connections,
            api.RotateConnection: self.rotate,
            api.ValidateConnection: self.validate,
            api.RevokeConnection: self.revoke,
        }

    @property
    def _services(self) -> list[str]:
        return [name for name, each in self._service.reader.services.items() if each.uses]

    async def harnesses(self, call: OperationCall[api.ListHarnesses]) -> Reply:
        listed = [{"name": name, "service": each.service} for name, each in HARNESSES.items()]
        return call.answer(api.Harnesses(harnesses=listed, services=self._services))

    async def _check(self, service: str, secret: str) -> Json:
        if service not in self._services:  # do not echo it: it may be the secret, sent by mistake
            raise BadRequest(f"service must be one of {', '.join(self._services)}")
        known = self._service.reader.services[service]
        return await self._agents.upstream.check(service, known, secret)

    async def _accepted(self, given: object, service: str) -> tuple[str, Json]:
        await self._threads((await self._agents.connections()).check_ready)
        secret = check_secret("secret", given.lstrip("\ufeff") if type(given) is str else given)
        if (check := await self._check(service, secret))["status"] == "invalid":
            raise BadRequest(
                f"{service} refuses this secret ({check['message']}); it is not stored"
            )
        return secret, check

    async def connect(self, call: OperationCall[api.Connect]) -> Reply:
        service = (asked := call.operation).service.strip().lower()
        service = service if service in self._services else _ALIASES.get(service, service)
        accepted = await self._accepted(asked.secret, service)
        held, name = await self._agents.connections(), (asked.name or service).lower()
        facts = await self._threads(held.add, call.tenant.name, name, service, *accepted)
        return call.answer(from_json(Connection, facts))

    async def connections(self, call: OperationCall[api.ListConnections]) -> Reply:
        held = await self._agents.connections()
        return call.answer(
            from_json(list[Connection], await self._threads(held.all, call.tenant.name))
        )

    async def rotate(self, call: OperationCall[api.RotateConnection]) -> Reply:
        held, which = (
            await self._agents.connections(),
            (call.tenant.name, call.operation.name.lower()),
        )
        service = (await self._threads(held.find, *which))["service"]
        accepted = await self._accepted(call.operation.secret, service)
        return call.answer(
            from_json(Connection, await self._threads(held.rotate, *which, *accepted))
        )

    async def validate(self, call: OperationCall[api.ValidateConnection]) -> Reply:
        held, tenant = await self._agents.connections(), call.tenant.name
        secret = await self._threads(held.secret, tenant, call.operation.name.lower())
        check = await self._check(secret.service, secret.text)
        facts = await self._threads(held.record_check, tenant, secret, check)
        return call.answer(from_json(Connection, facts))

    async def revoke(self, call: OperationCall[api.RevokeConnection]) -> Reply:
        held = await self._agents.connections()
        facts = await self._threads(held.revoke, call.tenant.name, call.operation.name.lower())
        return call.answer(from_json(Connection, facts))
