"""The routes that describe the server, in Judge0's terms."""

import shlex

from sandbin._units import KIB
from sandbin._version import VERSION
from sandbin.api.compat.context import CompatContext
from sandbin.api.compat.judge0 import callbacks
from sandbin.api.compat.judge0.archive import MAX_EXTRACTED_BYTES
from sandbin.api.compat.judge0.entries import STATUSES, title_of
from sandbin.api.compat.judge0.reader import LIMITS, MAX_RUNS, NO_EFFECT, default_limits
from sandbin.api.compat.judge0.submissions import KEY_HEADER, MAX_BATCH
from sandbin.api.replies import refusal_reply, reply
from sandbin.http.messages import Request, Response
from sandbin.model.limits import Limits, read_limits
from sandbin.model.wire import Json
from sandbin.service.refusal import Refusal

_VERSION = "1.13.1"  # Judge0's SDK chooses language ids by this version


def is_judge0_client(request: Request) -> bool:
    return "x-judge0-app" in request.headers or KEY_HEADER in request.headers


class Info:
    def __init__(self, context: CompatContext) -> None:
        self._context = context
        available = context.catalog.available.values()
        # An operator's own language comes later, and so may take over an id.
        self.by_id = {
            number: found for found in available for number in found.entry.peer_ids["judge0_ids"]
        }

    def about(self, request: Request) -> Response:
        links = dict.fromkeys(("homepage", "source_code"), "")
        return reply(200, {"version": _VERSION, **links, "maintainer": f"sandbin {VERSION}"})

    def version(self, request: Request) -> Response:
        """The version of Judge0 that these routes follow."""
        return Response(200, _VERSION.encode(), content_type="text/plain")

    async def authenticate(self, request: Request) -> Response:
        """Answers 200 if this caller may submit."""
        try:
            await self._context.identify(request, KEY_HEADER)
        except Refusal as refusal:
            return refusal_reply(refusal)
        return reply(200, {})

    def statuses(self, request: Request) -> Response:
        return reply(
            200, [{"id": number, "description": text} for number, text in STATUSES.items()]
        )

    async def languages(self, request: Request) -> Response:
        # Asking every on-demand toolchain would take longer than Judge0's SDK waits.
        service = self._context.service
        in_use = {found for found in self.by_id.values() if not service.is_unused(found)}
        await service.learn_versions(in_use)
        extra = {"is_archived": False} if request.path.rstrip("/").endswith("/all") else {}
        titles = {n: title_of(it, with_version=it in in_use) for n, it in self.by_id.items()}
        return reply(200, [{"id": n, "name": title, **extra} for n, title in titles.items()])

    async def language(self, request: Request, number: str) -> Response:
        if number == "all":
            return await self.languages(request)
        if not (found := self.by_id.get(int(number[:9]) if number.isdecimal() else -1)):
            return reply(404, {"error": "Not Found"})
        await self._context.service.learn_versions([found])
        body = {"id": int(number[:9]), "name": title_of(found), "is_archived": False}
        commands = {
            "compile_cmd": shlex.join(found.entry.compile) or None,
            "run_cmd": shlex.join(found.entry.run),
        }
        return reply(200, {**body, "source_file": found.entry.source, **commands})

    def config(self, request: Request) -> Response:
        context, settings = self._context, self._context.settings
        defaults = default_limits(
            context, Limits().overridden(read_limits(settings.limits, "limits"))
        )
        ceilings = {"cpu_ms": context.ceilings["wall_clock_ms"], **context.ceilings}
        body: Json = {
            **NO_EFFECT,
            "enable_network": False,
            "allow_enable_network": False,
            "max_number_of_runs": MAX_RUNS,
            "cpu_extra_time": 0.0,
            "max_cpu_extra_time": 0.0,
        }
        for field, (name, unit) in LIMITS.items():
            for key, value in ((field, getattr(defaults, name)), (f"max_{field}", ceilings[name])):
                body[key] = value / unit if "time" in field else value // unit
        body |= {f"allow_{field}": True for field in NO_EFFECT if field.startswith("enable")}
        body |= dict.fromkeys(
            ("maintenance_mode", "redirect_stderr_to_stdout", "use_docs_as_homepage"), False
        )
        for feature in (
            "wait_result",
            "compiler_options",
            "command_line_arguments",
            "submission_delete",
            "additional_files",
            "batched_submissions",
        ):
            body[f"enable_{feature}"] = True
        body |= {
            "allowed_languages_for_compile_options": [],
            "enable_callbacks": bool(settings.callback_hosts),
            "callbacks_max_tries": callbacks.TRIES,
            "callbacks_timeout": float(callbacks.TIMEOUT_S),
            "max_queue_size": settings.max_queue_length,
            "max_extract_size": MAX_EXTRACTED_BYTES // KIB,
            "max_submission_batch_size": MAX_BATCH,
            "submission_cache_duration": 0.0,
        }
        return reply(200, body)
