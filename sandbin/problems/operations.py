"""Carries out the operations on problems, for the HTTP routes and the library alike."""

import asyncio
import contextlib
import functools
import math
from collections import defaultdict
from typing import IO, TYPE_CHECKING, Any

from sandbin._errors import BadRequest, NotFound
from sandbin._settings import Settings
from sandbin._units import quote
from sandbin.model.events import Result
from sandbin.model.operations import problems as api
from sandbin.model.operations.workspaces import Received
from sandbin.model.problems import SolutionCheck
from sandbin.workspace.registry.problem_definition import Definition, Solution
from sandbin.workspace.registry.problems import StoredProblem
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.service import Handlers, OperationCall, Reply, WorkspaceService
from sandbin.workspace.uploads import UploadTarget
from sandbin.workspace.versions.contents import Staging

if TYPE_CHECKING:
    from sandbin.engine.languages.catalog import Catalog

_MAX_PROBLEMS = 100_000  # for a tenant
_LONGEST_MEASURED_MS = 60_000


def _slowest_ms(result: Result) -> float:
    return max((case.cpu_ms for case in result.cases or ()), default=0)


class ProblemOperations:
    """The modules that read and run a package need the native helper, so they are imported late."""

    def __init__(self, service: WorkspaceService) -> None:
        self._service = service
        self._threads = service.threads
        # These runs pass no queue, so a tenant has one at a time.
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self.handlers: Handlers = {
            api.UploadForProblem: self.upload,
            api.AddProblem: self.add,
            api.ListProblems: self.list,
            api.GetProblem: self.get,
            api.UpdateProblem: self.update,
            api.RemoveProblem: self.remove,
            api.VerifySolution: self.verify,
        }

    def _target(self, call: OperationCall[Any]) -> UploadTarget:
        most_bytes = self._service.settings.problem_bytes
        return UploadTarget(call.tenant.name, None, most_bytes, "problem_bytes")

    async def upload(self, call: OperationCall[api.UploadForProblem]) -> Reply:
        await self._service.stores()
        uploads, target = self._service.uploads, self._target(call)
        file = await uploads.append(target, call.operation.upload, call.content)
        return call.answer(Received(upload=uploads.keep(target, file)))

    def _store(
        self,
        call: OperationCall[api.AddProblem],
        stores: Stores,
        catalog: "Catalog",
        file: IO[bytes],
    ) -> tuple[StoredProblem, Definition]:
        from sandbin.problems.package import Package
        from sandbin.problems.reader import read_package

        asked, tenant, most_bytes = (
            call.operation,
            call.tenant,
            self._service.settings.problem_bytes,
        )
        check_limits = functools.partial(self._service.reader.asked_limits, tenant)
        most = None if tenant.grants is None else (_MAX_PROBLEMS, most_bytes)
        with file, Staging(stores.contents, tenant.name) as staging:
            package = Package(file, staging, stores.folder, most_bytes, binary=asked.binary)
            definition = read_package(package, catalog, asked, check_limits)
            name, sizes = (tenant.name, asked.name), package.sizes
            return stores.problems.add_draft(name, definition, sizes, staging, most), definition

    async def add(self, call: OperationCall[api.AddProblem]) -> Reply:
        service = self._service
        stores, engine = await service.stores(), await service.open_engine()
        file = service.uploads.take(self._target(call), call.operation.upload)
        parts = call, stores, engine.catalog, file
        draft, definition = await service.bulk(call.tenant.name, self._store, *parts)
        try:
            time_ms = draft.time_ms or definition.time_ms or await self._measure(draft, definition)
            service.reader.asked_limits(call.tenant, {"wallClockMs": time_ms})
        except BaseException:
            await self._threads(stores.problems.erase, [draft] * (not draft.time_ms))
            raise
        problem = await self._threads(
            stores.problems.publish, draft, time_ms, call.operation.public
        )
        info = await self._threads(stores.problems.info, problem)
        if len(info.versions) > 1 or draft.time_ms:  # no process remembers a name that is new
            await service.run_problems.forget()
        return call.answer(info)

    async def _run(
        self, problem: StoredProblem, solution: Solution, stops: bool | None, time_ms: int | None
    ) -> Result:
        """Raises BadRequest if the solution cannot be run here."""
        from sandbin.engine.request import ProblemName
        from sandbin.workspace.problem_request import program_files, program_request

        if not (program := solution.program):
            raise BadRequest("sandbin has no such language")
        service, tenant = self._service, problem.tenant
        stores, engine = await service.stores(), await service.open_engine()
        if (why := engine.catalog.why_missing(program.language)) is not None:
            raise BadRequest(why)
        _, loaded = await service.run_problems.load(stores, (tenant, problem.name, problem.version))

        def read() -> dict[str, bytes]:
            own = {file.content for file in program_files(program)}
            return {
                it: b"".join(stores.problems.pieces(tenant, it, loaded.sizes[it])) for it in own
            }

        request = program_request(
            program, engine.catalog.find(program.language), await self._threads(read)
        )
        limits = (("cpu_ms", time_ms),) if time_ms else ()
        text = f"{tenant}/{problem.name}@{problem.version}"
        total_ms = service.settings.max_cases_ms if isinstance(service.settings, Settings) else None
        named = ProblemName(tenant, text, limits=limits, stop_on_failure=stops, total_ms=total_ms)
        async with self._turns[tenant]:
            return await engine.run(request._replace(problem=named))

    async def _measure(self, draft: StoredProblem, definition: Definition) -> int:
        """Returns the time limit that the ICPC format derives from the accepted solutions."""
        times, why = [], "it has no accepted solution that can run here"
        for solution in filter(lambda it: it.sets_time_limit, definition.solutions):
            with contextlib.suppress(BadRequest):
                result = await self._run(draft, solution, True, _LONGEST_MEASURED_MS)
                if result.passed:
                    times.append(_slowest_ms(result))
                else:
                    why = f"{solution.name} did not pass: {result.message} {result.stderr[:1000]}"
        if not times:
            raise BadRequest(f"give a time limit, since the package has none, and {why.strip()}")
        steps = math.ceil(max(times) * definition.time_multiplier / definition.time_step_ms)
        return max(1, steps) * definition.time_step_ms

    async def _find(
        self, call: OperationCall[api.GetProblem] | OperationCall[api.VerifySolution]
    ) -> tuple[Stores, StoredProblem]:
        stores, asked = await self._service.stores(), call.operation
        find = stores.problems.find
        return stores, await self._threads(find, call.tenant.name, asked.name, asked.version)

    async def list(self, call: OperationCall[api.ListProblems]) -> Reply:
        stores = await self._service.stores()
        return call.answer(await self._threads(stores.problems.all, call.tenant.name))

    async def get(self, call: OperationCall[api.GetProblem]) -> Reply:
        stores, problem = await self._find(call)
        return call.answer(await self._threads(stores.problems.info, problem))

    async def update(self, call: OperationCall[api.UpdateProblem]) -> Reply:
        problems, asked = (await self._service.stores()).problems, call.operation
        problem = await self._threads(problems.mark, call.tenant.name, asked.name, asked.public)
        await self._service.run_problems.forget()
        return call.answer(await self._threads(problems.info, problem))

    async def remove(self, call: OperationCall[api.RemoveProblem]) -> Reply:
        stores, name = await self._service.stores(), call.operation.name
        await self._threads(stores.problems.remove, call.tenant.name, name)
        await self._service.run_problems.forget()
        return call.answer(name)

    async def verify(self, call: OperationCall[api.VerifySolution]) -> Reply:
        from sandbin.problems.solutions import is_as_expected

        (stores, problem), name = await self._find(call), call.operation.solution
        key = problem.tenant, problem.name, problem.version
        definition = (await self._service.run_problems.load(stores, key))[1].definition
        if not (solution := next((it for it in definition.solutions if it.name == name), None)):
            raise NotFound(f"{problem.name} has no solution {quote(name)}")
        check = functools.partial(SolutionCheck, solution=name, expected=solution.kind)
        try:
            stops = False if definition.verifies_all_cases else None
            result = await self._run(problem, solution, stops, None)
        except BadRequest as error:
            return call.answer(
                check(actual="skipped", as_expected=None, cpu_ms=0, score=None, message=str(error))
            )
        said = "" if result.cases and result.cases[0].verdict != "skipped" else result.stderr[:2000]
        return call.answer(
            check(
                actual=result.verdict,
                as_expected=await self._service.bulk(
                    problem.tenant, is_as_expected, solution, result
                ),
                cpu_ms=_slowest_ms(result),
                score=result.score,
                message=f"{result.message}\n{said}".strip(),
            )
        )
