"""The routes under /runs and /r."""

from dataclasses import replace

from sandbin._errors import BadRequest, KeyReused
from sandbin._settings import Settings
from sandbin.api.middleware.callers import address_of, bearer_token
from sandbin.api.replies import json_reply, refusal_reply, reply
from sandbin.api.routes.run_body import read_submission, read_wait
from sandbin.api.routes.workspaces import WorkspaceRoutes
from sandbin.api.streams.frames import fit_frames
from sandbin.api.streams.run import LateStream, LiveStream
from sandbin.http.messages import HttpError, Request, Response
from sandbin.http.websocket import Upgrade
from sandbin.model.lazy_json import Encoded, with_result
from sandbin.model.limits import Limits, read_limits
from sandbin.model.wire import encode
from sandbin.service.backend import RunBackend
from sandbin.service.idempotency import read_idempotency_key
from sandbin.service.refusal import Refusal
from sandbin.submission.programs import RequestLimits


def _with_result(prefix: bytes, result_json: Encoded) -> Response:
    return json_reply(200, with_result(prefix, result_json))


class RunRoutes:
    def __init__(
        self,
        settings: Settings,
        service: RunBackend,
        ceilings: dict[str, int],
        workspaces: WorkspaceRoutes,
    ) -> None:
        self._workspaces = workspaces
        self._settings = settings
        self._service = service
        self._default_limits = Limits().overridden(read_limits(settings.limits, "limits"))
        self._bounds = RequestLimits(ceilings, settings.max_cases, settings.max_cases_ms, "")

    async def submit(self, request: Request) -> Response:
        service = self._service
        try:
            wait = request.cancel_on_hang_up = read_wait(request.query)
            caller = await service.access.identify(
                address_of(request, self._settings.trusted_proxies),
                request.headers.get("x-sandbin-key"),
                bearer_token(request),
            )
            idempotency_key = read_idempotency_key(
                request.headers.get("idempotency-key"), caller, request.body
            )
            if not idempotency_key:  # a repeated request needs no room in the queue
                service.shed_load(caller)
            service.check_open()
            submission = read_submission(
                request.body, service.catalog, self._bounds, service.new_run_id(), wait=wait
            )
            if (own := submission.request).problem or any(each.image for each in own.programs):
                own = await self._workspaces.for_caller(request, own, service.catalog)
                submission = replace(submission, request=own)
            [run] = await service.submit(
                [submission], caller, follow=wait, idempotency_key=idempotency_key
            )
        except BadRequest as error:
            return self.reject(422 if isinstance(error, KeyReused) else 400, str(error))
        except Refusal as refusal:
            service.metrics.count_refusal(refusal.verdict)
            return refusal_reply(refusal)
        prefix = b'{"accepted":true,"runId":"%b",' % run.id.encode()
        if warnings := submission.request.warnings:
            prefix += b'"warnings":%b,' % encode(warnings)
        if not wait:
            return Response(202, b'%b"position":%d}' % (prefix, run.position or 0))
        if live := run.live or await service.find(run.id):
            try:
                return _with_result(prefix, await live.encoded_result())
            finally:
                if not idempotency_key:  # with a key, a caller who hung up may ask again
                    live.run.cancel()
        if result_json := await service.archive.result(run.id):
            return _with_result(prefix, result_json)
        raise HttpError(410, f"this Idempotency-Key began the run {run.id}, whose result is gone")

    def reject(self, status: int, message: str) -> Response:
        self._service.metrics.count_refusal("bad_request")
        return reply(status, {"accepted": False, "verdict": "bad_request", "message": message})

    async def stream(self, request: Request, run_id: str) -> Upgrade:
        run_id = run_id.lower()
        rewrite = fit_frames(request, self._default_limits.output_bytes)
        if live := await self._service.find(run_id):
            return Upgrade(lambda socket: LiveStream(socket, live, live.run), rewrite)
        return Upgrade(lambda socket: LateStream(socket, self._service.archive, run_id), rewrite)

    async def status(self, request: Request, run_id: str) -> Response:
        if status := await self._service.status(run_id.lower()):
            if status.position is None:
                return reply(200, {"status": "running"})
            return reply(200, {"status": "queued", "position": status.position})
        if result_json := await self._service.archive.result(run_id.lower()):
            return _with_result(b'{"status":"finished",', result_json)
        raise HttpError(404, "unknown run id")

    async def cancel(self, request: Request, run_id: str) -> Response:
        if live := await self._service.find(run_id.lower()):
            live.run.cancel()
            return _with_result(b'{"status":"finished",', await live.encoded_result())
        return await self.status(request, run_id)

    async def permalink(self, request: Request, run_id: str) -> Response:
        if permalink := await self._service.archive.permalink(run_id.lower()):
            return json_reply(200, permalink.document)
        raise HttpError(404, "unknown or expired run id")
