"""Turns one line of a batch into its row of results: here, or in one of several processes."""

import contextlib
import functools
import gc
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from operator import attrgetter
from typing import TYPE_CHECKING

from sandbin._errors import BadRequest
from sandbin._settings import Settings
from sandbin.cli.support.batch_files import MAX_LINE_CHARACTERS, Line, Row, make_row
from sandbin.model.events import Result
from sandbin.model.values import read_object
from sandbin.model.wire import Json, result_to_json
from sandbin.submission.programs import RequestLimits
from sandbin.submission.reader import read_request
from sandbin.workspace.on_demand import StoresOnDemand

if TYPE_CHECKING:
    from sandbin.engine.host.host import HostShare
    from sandbin.processes.group import Child
    from sandbin.processes.member import Member

Run = Callable[[Json], Awaitable[Result]]
RunLine = Callable[[Line], Awaitable[Row]]


async def run_line(run: Run, defaults: Json, line: Line) -> Row:
    fields: Json = {}
    try:
        if line.data is None:
            raise BadRequest(f"the line has more than {MAX_LINE_CHARACTERS} characters")
        fields = _with_plain_id(read_object(line.data, "the line"))
        fields |= {name: value for name, value in defaults.items() if fields.get(name) is None}
        row = result_to_json(await run(fields | {"id": None}))
        row["runId"] = row.pop("id")
    except BadRequest as error:
        row = {"verdict": "bad_request", "message": str(error)}
    return make_row(line, {**({"id": fields["id"]} if "id" in fields else {}), **row})


def _with_plain_id(fields: Json) -> Json:
    try:
        json.dumps(fields.get("id"), allow_nan=False)
    except (ValueError, RecursionError):
        raise BadRequest("id cannot be written back as JSON") from None
    return fields


@contextlib.asynccontextmanager
async def in_this_process(
    settings: Settings, defaults: Json, share: "HostShare | None" = None
) -> AsyncIterator[RunLine]:
    from sandbin.engine.engine import Engine  # which needs the native helper

    engine = await Engine.open(settings, owns_process=True, lazy=True, share=share)
    engine.images = engine.problems = StoresOnDemand(settings, engine)

    async def run(fields: Json) -> Result:
        result = await engine.run(read_request(fields, engine.catalog, RequestLimits(), wait=True))
        if result.verdict == "setup_failed":
            await engine.check()  # if the host is at fault, no later line would run either
        return result

    try:
        yield functools.partial(run_line, run, defaults)
    finally:
        await engine.close()


async def _work(member: "Member") -> None:
    async with in_this_process(member.settings, member.details, member.share) as run:

        async def on_line(*line: object) -> tuple[object, ...]:
            return tuple(await run(Line._make(line)))

        member.channel.handlers["line"] = on_line
        gc.freeze()
        member.ready()
        await member.stopped.wait()


class _BatchRole:
    def __init__(self, defaults: Json) -> None:
        self.work: Callable[[Member], Awaitable[None]] = _work
        self.shared_fds: list[int] = []
        self._defaults = defaults

    def on_start(self, child: "Child") -> Json:
        return self._defaults

    def on_end(self, child: "Child") -> None:
        """Does nothing: each of its lines notices by itself."""


@contextlib.asynccontextmanager
async def in_several_processes(settings: Settings, defaults: Json) -> AsyncIterator[RunLine]:
    from sandbin.engine.host.host import Host
    from sandbin.processes.channel import ChannelClosed
    from sandbin.processes.group import Group
    from sandbin.processes.lost import lost_run

    async def as_lost(fields: Json) -> Result:
        cases = fields.get("cases")
        return lost_run(str(uuid.uuid4()), len(cases) if isinstance(cases, list) else 0)

    async def run(line: Line) -> Row:
        child = min(group.active or await group.until_active(), key=attrgetter("load"))
        group.note_demand()
        child.load += 1
        try:
            return Row._make(await child.channel.call("line", *line))
        except ChannelClosed:
            return await run_line(as_lost, defaults, line)
        finally:
            child.load -= 1

    with contextlib.closing(Host(settings, owns_process=True)) as host:
        group = Group(settings, host, _BatchRole(defaults))
        try:
            await group.open()
            yield run
        finally:
            await group.close()
