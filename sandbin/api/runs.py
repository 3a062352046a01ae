"""The routes under /runs and /r."""

import asyncio

from sandbin._errors import BadRequest
from sandbin._settings import Settings
from sandbin.api.callers import address_of, bearer_token
from sandbin.api.replies import refusal_reply, reply
from sandbin.api.stream import LateStream, LiveStream
from sandbin.api.submission import read_submission, read_wait
from sandbin.http.messages import HttpError, Request, Response
from sandbin.http.server import Answer
from sandbin.http.websocket import Upgrade
from sandbin.service.record import RunRecord
from sandbin.service.refusal import Refusal
from sandbin.service.runs import RunService
from sandbin.submission.reader import Bounds


def _when_finished(record: RunRecord, prefix: bytes) -> asyncio.Future[Response]:
    """Cancelling the answer cancels the run."""
    answer: asyncio.Future[Response] = asyncio.get_running_loop().create_future()

    def watch() -> None:
        if record.result_json and not answer.done():
            answer.set_result(Response(200, b'%b"result":%b}' % (prefix, record.result_json)))

    record.awaiters.append(watch)
    answer.add_done_callback(lambda _: record.run.cancel() if answer.cancelled() else None)
    watch()
    return answer


class RunRoutes:
    def __init__(self, settings: Settings, service: RunService, ceilings: dict[str, int]) -> None:
        self._settings = settings
        self._service = service
        self._bounds = Bounds(ceilings, settings.max_cases, settings.max_cases_ms)

    def submit(self, request: Request) -> Answer:
        service = self._service
        try:
            caller = service.access.identify(
                address_of(request, self._settings.trusted_proxies),
                request.headers.get("x-sandbin-key"),
                bearer_token(request),
            )
            service.shed_load(caller)
            wait = read_wait(request.query)
            run, save = read_submission(
                request.body, service.engine.catalog, self._bounds, wait=wait
            )
            record = service.submit(run, caller, save=save)
        except BadRequest as error:
            return self.reject(400, str(error))
        except Refusal as refusal:
            service.metrics.count_refusal(refusal.verdict)
            return refusal_reply(refusal)
        if wait:
            return _when_finished(
                record, b'{"accepted":true,"runId":"%b",' % record.run.id.encode()
            )
        return reply(
            202, {"accepted": True, "runId": record.run.id, "position": record.position or 0}
        )

    def reject(self, status: int, message: str) -> Response:
        self._service.metrics.count_refusal("bad_request")
        return reply(status, {"accepted": False, "verdict": "bad_request", "message": message})

    def stream(self, request: Request, run_id: str) -> Answer:
        if record := self._service.live.get(run_id.lower()):
            return Upgrade(lambda socket: LiveStream(socket, record, record.run))
        return Upgrade(lambda socket: LateStream(socket, self._service.archive, run_id.lower()))

    async def status(self, request: Request, run_id: str) -> Response:
        if record := self._service.live.get(run_id.lower()):
            if record.position is None:
                return reply(200, {"status": "running"})
            return reply(200, {"status": "queued", "position": record.position})
        if result_json := await self._service.archive.result(run_id.lower()):
            return Response(200, b'{"status":"finished","result":%b}' % result_json)
        raise HttpError(404, "unknown run id")

    async def cancel(self, request: Request, run_id: str) -> Response:
        if record := self._service.live.get(run_id.lower()):
            record.run.cancel()
            return await _when_finished(record, b'{"status":"finished",')
        return await self.status(request, run_id)

    async def permalink(self, request: Request, run_id: str) -> Response:
        if permalink := await self._service.archive.permalink(run_id.lower()):
            return Response(200, permalink.document)
        raise HttpError(404, "unknown or expired run id")
