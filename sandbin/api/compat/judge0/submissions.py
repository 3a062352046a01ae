"""The routes under /submissions."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl

from sandbin._errors import BadRequest
from sandbin._units import MIB
from sandbin.api.compat.context import CompatContext
from sandbin.api.compat.judge0.archive import MAX_EXTRACTED_BYTES
from sandbin.api.compat.judge0.callbacks import Callbacks
from sandbin.api.compat.judge0.entries import (
    ALL_FIELDS,
    DEFAULT_FIELDS,
    Judge0Record,
    Judge0Records,
    SharedJudge0Records,
    SiblingJudge0Records,
    outcome_of,
)
from sandbin.api.compat.judge0.reader import InvalidField, Judge0Submission, read_submission
from sandbin.api.replies import output_reply, reply
from sandbin.engine.languages.catalog import Language
from sandbin.http.messages import Request, Response
from sandbin.model import values
from sandbin.model.wire import Json, encode
from sandbin.service.access import Caller
from sandbin.service.backend import LiveRun, Submission
from sandbin.service.refusal import Refusal

KEY_HEADER = "x-auth-token"
MAX_BATCH = 20
_JUDGED_INLINE_CHARACTERS = 4096
_NOT_TEXT = (
    "some attributes for this submission cannot be converted to UTF-8, "
    "use base64_encoded=true query parameter"
)
_NOT_FOUND = {"error": "Not Found"}


class _Options(NamedTuple):
    wait: bool
    base64: bool
    fields: Sequence[str]
    tokens: str


def _options(request: Request, body: Json | None = None) -> _Options:
    given = (body or {}) | dict(parse_qsl(request.query))  # Judge0 reads both
    wait, base64 = (str(given.get(name)).lower() == "true" for name in ("wait", "base64_encoded"))
    names = [name for name in str(given.get("fields") or "").replace(" ", "").split(",") if name]
    if unknown := [name for name in names if name not in (*ALL_FIELDS, "*")]:
        raise BadRequest(f"invalid fields: [{', '.join(unknown)[:200]}]")
    fields = ALL_FIELDS if "*" in names else names or DEFAULT_FIELDS
    return _Options(wait, base64, fields, str(given.get("tokens", "")))


def _body(request: Request) -> Json:
    is_form = "form-urlencoded" in request.headers.get("content-type", "")
    if is_form and not request.body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        try:
            return dict(parse_qsl(request.body.decode(), errors="strict", max_num_fields=64))
        except ValueError:
            raise BadRequest("the body is neither JSON nor a form in UTF-8") from None
    return values.read_object(request.body, "the body")


def _check_batch(count: int) -> None:
    if not count:
        raise BadRequest("there should be at least one submission in a batch")
    if count > MAX_BATCH:
        raise BadRequest(
            f"number of submissions in a batch should be less than or equal to {MAX_BATCH}"
        )


def _open_records(context: CompatContext) -> Judge0Records:
    kept_bytes = (1024 if context.settings.private else 128) * MIB
    if siblings := context.service.siblings:
        return SiblingJudge0Records(kept_bytes, siblings)
    if context.service.is_shared:
        return SharedJudge0Records(context.service)
    return Judge0Records(kept_bytes)


class Submissions:
    def __init__(self, context: CompatContext, languages: dict[int, Language]) -> None:
        self._context = context
        self._languages = languages
        self._records = _open_records(context)
        self._callbacks = Callbacks()
        self._judging: set[asyncio.Task[None]] = set()

    async def create(self, request: Request) -> Response:
        try:
            caller = await self._identify(request)
            options = _options(request, body := _body(request))
            submission = self._read(body, options, MAX_EXTRACTED_BYTES)
            [(record, judging)] = await self._admit([submission], caller, follow=options.wait)
        except (BadRequest, Refusal) as error:
            return self._refuse(error)
        if not (options.wait and judging):
            return reply(201, {"token": record.token})
        await asyncio.shield(judging)
        try:
            return output_reply(201, record.to_json(options.fields, base64=options.base64))
        except UnicodeDecodeError:
            return reply(201, {"error": _NOT_TEXT, "token": record.token})

    async def create_batch(self, request: Request) -> Response:
        read: list[Judge0Submission | InvalidField] = []
        try:
            caller = await self._identify(request)
            options = _options(request, body := _body(request))
            _check_batch(
                len(listed := values.check_list("submissions", body.get("submissions"), None))
            )
            room_bytes = MAX_EXTRACTED_BYTES
            for fields in listed:
                try:
                    read.append(submission := self._read(fields, options, room_bytes))
                    room_bytes -= sum(len(file.content) for file in submission.request.files)
                except InvalidField as error:
                    self._context.service.metrics.count_refusal("bad_request")
                    read.append(error)
            valid = [item for item in read if isinstance(item, Judge0Submission)]
            admitted = iter(await self._admit(valid, caller, follow=False) if valid else ())
        except (BadRequest, Refusal) as error:
            return self._refuse(error)
        answers = [
            item.body if isinstance(item, InvalidField) else {"token": next(admitted)[0].token}
            for item in read
        ]
        return reply(201 if valid else 422, answers)

    async def show(self, request: Request, token: str) -> Response:
        try:
            options, record = _options(request), await self._records.find(token.lower())
            return (
                output_reply(200, record.to_json(options.fields, base64=options.base64))
                if record
                else reply(404, _NOT_FOUND)
            )
        except (BadRequest, UnicodeDecodeError) as error:
            return reply(400, {"error": str(error) if isinstance(error, BadRequest) else _NOT_TEXT})

    async def show_batch(self, request: Request) -> Response:
        try:
            options = _options(request)
            tokens = (
                (request.headers.get("tokens") or options.tokens).replace(",", " ").lower().split()
            )
            _check_batch(len(tokens))
            by_token = {
                token: await self._records.find_fields(token, options.fields)
                for token in set(tokens)
            }
            for token, record in by_token.items():
                # Otherwise a short request could ask for a huge response.
                if record and record.size() * (tokens.count(token) - 1) > MIB:
                    raise BadRequest("tokens names a large submission twice")
            found = [by_token[token] for token in tokens]
            shown = [
                record and record.to_json(options.fields, base64=options.base64) for record in found
            ]
        except (BadRequest, UnicodeDecodeError) as error:
            return reply(400, {"error": str(error) if isinstance(error, BadRequest) else _NOT_TEXT})
        return output_reply(200, {"submissions": shown})

    async def delete(self, request: Request, token: str) -> Response:
        if not (record := await self._records.find(token.lower())):
            return reply(404, _NOT_FOUND)
        try:
            if record.status_id <= 2:
                raise BadRequest(
                    f"submission cannot be deleted because its status is {record.status_id}"
                )
            shown = record.to_json(_options(request).fields, base64=True)
        except BadRequest as error:
            return reply(400, {"error": str(error)})
        await self._records.delete(record.token)
        return output_reply(200, shown)

    async def _identify(self, request: Request) -> Caller:
        return await self._context.identify(request, KEY_HEADER)

    def _read(self, fields: object, options: _Options, room_bytes: int) -> Judge0Submission:
        encoding = "base64" if options.base64 else "utf8"
        return read_submission(self._context, self._languages, fields, encoding, room_bytes)

    def _refuse(self, error: BadRequest | Refusal) -> Response:
        if isinstance(error, InvalidField):
            return self._context.refuse(error, 422, encode(error.body))
        if isinstance(error, Refusal) and error.verdict == "queue_full":
            return self._context.refuse(error, 0, encode({"error": "queue is full"}))._replace(
                status=503
            )
        return self._context.refuse(error, 400, encode({"error": str(error)}))

    async def _admit(
        self, submissions: Sequence[Judge0Submission], caller: Caller, *, follow: bool
    ) -> list[tuple[Judge0Record, asyncio.Task[None] | None]]:
        """Queues the submissions. Returns each one's record, and the task that completes it."""
        service = self._context.service
        await service.learn_versions(each.request.language for each in submissions)
        records = [Judge0Record(service.new_run_id(), submission) for submission in submissions]
        runs = [
            Submission(
                submission.request,
                listener=record.on_event,
                attachment=record.pack() if service.is_shared else b"",
                id=record.token,
            )
            for submission, record in zip(submissions, records, strict=True)
        ]
        follow = follow or any(submission.callback for submission in submissions)
        accepted = await service.submit(runs, caller, follow=follow)
        admitted = []
        for submission, record, run in zip(submissions, records, accepted, strict=True):
            self._records.add(record)
            task = None
            if run.live:
                self._judging.add(
                    task := asyncio.create_task(self._judge(submission, record, run.live))
                )
                task.add_done_callback(self._judging.discard)
            admitted.append((record, task))
        return admitted

    async def _judge(
        self, submission: Judge0Submission, record: Judge0Record, live: LiveRun
    ) -> None:
        result, expected = await live.result(), submission.expected
        arguments = result, expected, submission.request.limits.file_size_bytes
        is_small = len(result.stdout) + len(expected or b"") <= _JUDGED_INLINE_CHARACTERS
        outcome = (
            outcome_of(*arguments) if is_small else await asyncio.to_thread(outcome_of, *arguments)
        )
        record.finish(outcome, time.time())
        self._records.retire(record)
        if submission.callback:
            self._callbacks.send(
                submission.callback, encode(record.to_json(DEFAULT_FIELDS, base64=True))
            )
