"""The routes under /runs and /r."""

import asyncio

from sandbin._errors import BadRequest, KeyReused
from sandbin._settings import Settings
from sandbin.api.eager import eagerly, flattened
from sandbin.api.middleware.callers import address_of, bearer_token
from sandbin.api.replies import json_reply, refusal_reply, reply
from sandbin.api.routes.run_body import read_submission, read_wait
from sandbin.api.streams.frames import fit_frames
from sandbin.api.streams.run import LateStream, LiveStream
from sandbin.http.messages import HttpError, Request, Response
from sandbin.http.server import HandlerResult
from sandbin.http.websocket import Upgrade
from sandbin.model.lazy_json import Encoded, with_result
from sandbin.model.limits import Limits, read_limits
from sandbin.model.wire import encode
from sandbin.service.backend import LiveRun, RunBackend
from sandbin.service.idempotency import read_idempotency_key
from sandbin.service.refusal import Refusal
from sandbin.submission.reader import RequestLimits


def _with_result(prefix: bytes, result_json: Encoded) -> Response:
    return json_reply(200, with_result(prefix, result_json))


def _when_finished(live: LiveRun, prefix: bytes, *, owns_run: bool) -> asyncio.Future[Response]:
    """Returns a future of the response that is sent when the run finishes.

    With `owns_run`, cancelling the future cancels the run.
    """
    answer: asyncio.Future[Response] = asyncio.get_running_loop().create_future()

    def watch() -> None:
        if live.result_json and not answer.done():
            answer.set_result(_with_result(prefix, live.result_json))

    def give_up(_: object) -> None:
        if answer.cancelled() and watch in live.awaiters:
            live.awaiters.remove(watch)
            if owns_run:
                live.run.cancel()

    live.awaiters.append(watch)
    answer.add_done_callback(give_up)
    watch()
    return answer


class RunRoutes:
    def __init__(self, settings: Settings, service: RunBackend, ceilings: dict[str, int]) -> None:
        self._settings = settings
        self._service = service
        self._default_limits = Limits().overridden(read_limits(settings.limits, "limits"))
        self._bounds = RequestLimits(ceilings, settings.max_cases, settings.max_cases_ms)

    def submit(self, request: Request) -> HandlerResult:
        try:
            wait = read_wait(request.query)
        except BadRequest as error:
            return self.reject(400, str(error))
        answer = eagerly(self._submit(request, wait))
        if not isinstance(answer, asyncio.Task):
            return answer
        return flattened(answer) if wait else answer  # type: ignore[return-value]

    async def _submit(self, request: Request, wait: bool) -> Response | asyncio.Future[Response]:
        service = self._service
        try:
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
            submission = read_submission(request.body, service.catalog, self._bounds, wait=wait)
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
            # A caller who sent an idempotency key may retry, so hanging up does not cancel the run.
            return _when_finished(live, prefix, owns_run=not idempotency_key)
        if result_json := await service.archive.result(run.id):
            return _with_result(prefix, result_json)
        raise HttpError(410, f"this Idempotency-Key began the run {run.id}, whose result is gone")

    def reject(self, status: int, message: str) -> Response:
        self._service.metrics.count_refusal("bad_request")
        return reply(status, {"accepted": False, "verdict": "bad_request", "message": message})

    def stream(self, request: Request, run_id: str) -> HandlerResult:
        return eagerly(self._stream(request, run_id.lower()))

    async def _stream(self, request: Request, run_id: str) -> Upgrade:
        rewrite = fit_frames(request, self._default_limits.output_bytes)
        if live := await self._service.find(run_id):
            return Upgrade(lambda socket: LiveStream(socket, live, live.run), rewrite)
        return Upgrade(lambda socket: LateStream(socket, self._service.archive, run_id), rewrite)

    async def status(self, request: Request, run_id: str) -> Response:
        if standing := await self._service.standing(run_id.lower()):
            if standing.position is None:
                return reply(200, {"status": "running"})
            return reply(200, {"status": "queued", "position": standing.position})
        if result_json := await self._service.archive.result(run_id.lower()):
            return _with_result(b'{"status":"finished",', result_json)
        raise HttpError(404, "unknown run id")

    async def cancel(self, request: Request, run_id: str) -> Response:
        if live := await self._service.find(run_id.lower()):
            live.run.cancel()
            return await _when_finished(live, b'{"status":"finished",', owns_run=False)
        return await self.status(request, run_id)

    async def permalink(self, request: Request, run_id: str) -> Response:
        if permalink := await self._service.archive.permalink(run_id.lower()):
            return json_reply(200, permalink.document)
        raise HttpError(404, "unknown or expired run id")
