"""Finds the problems that runs name, and gives them to the engine."""

import asyncio
import functools
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from sandbin._errors import BadRequest, NotFound, SandbinError
from sandbin._settings import WorkspaceSettings
from sandbin._units import KIB, MIB, format_bytes, quote
from sandbin.model.images import OPERATOR_NAME
from sandbin.model.verdict import Failure
from sandbin.workspace.registry.problems import StoredProblem, no_such_problem
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.threads import Once, Threads

if TYPE_CHECKING:
    from sandbin.engine.grading.large_files import Content
    from sandbin.engine.languages.catalog import Catalog
    from sandbin.engine.request import RunRequest
    from sandbin.workspace.problem_request import LoadedProblem

# As for images: a change to a name waits this long, so no process then has the old version.
_REMEMBERED_S = 0.25
_NAME = re.compile(r"(?:([\w-]{1,63})/)?([\w.-]{1,100})(?:@(\w{1,64}))?", re.ASCII)
_SMALL_BYTES = 256 * KIB  # a larger test reaches its guest as a file
_HELD_TEST_BYTES = 16 * MIB
_HELD_PROBLEM_BYTES = 64 * MIB
_Key = tuple[str, str, str]  # the owner, the name and the version


def _look_up(stores: Stores, caller: str, text: str) -> StoredProblem:
    """A bare name is the caller's own problem, or else a public one of the operator's."""
    if not (found := _NAME.fullmatch(text.strip().lower())):
        raise BadRequest(f"problem is {quote(text)}; it must be [TENANT/]NAME[@VERSION]")
    for owner in [found[1]] if found[1] else dict.fromkeys(filter(None, (caller, OPERATOR_NAME))):
        try:
            problem = stores.problems.find(owner, found[2], found[3])
        except NotFound:
            continue
        is_offered = problem.is_public and (owner == OPERATOR_NAME or stores.tenants.has(owner))
        if owner == caller:
            return problem
        if is_offered and found[3] and stores.problems.find(owner, found[2]) != problem:
            raise BadRequest(f"problem is {quote(text)}, but only its owner may use an old version")
        if is_offered:
            return problem
    raise no_such_problem(text)


def _check_submission(request: "RunRequest", problem: StoredProblem, catalog: "Catalog") -> None:
    from sandbin.workspace.problem_request import family

    assert request.problem
    facts, language = problem.facts, request.language.name
    chosen = {"limits": request.problem.limits, "compileArgs": request.compile_args}
    for name, value in (chosen | {"image": request.image}).items():
        if value and request.problem.caller != problem.tenant:
            raise BadRequest(f"{name} cannot go with problem, unless the problem is your own")
    if facts["languages"] is not None and family(language) not in facts["languages"]:
        raise BadRequest(
            f"language is {language}; the problem takes {', '.join(facts['languages'])}"
        )
    size = len(request.language.encode_source(request.code))
    size += sum(len(file.content) for file in request.files)
    if facts["codeBytes"] and size > facts["codeBytes"]:
        most = format_bytes(facts["codeBytes"])
        raise BadRequest(f"the submission has {size} bytes; the problem allows {most}")
    for name in facts["needs"]:
        catalog.find(name, "the language of the problem's checker")


class RunProblems:
    def __init__(
        self,
        settings: WorkspaceSettings,
        stores: Callable[[], Awaitable[Stores | None]],
        threads: Threads,
    ) -> None:
        """`stores` returns None if nothing was ever stored."""
        self._settings = settings
        self._stores = stores
        self._threads = threads
        self._names: dict[tuple[str, str], tuple[float, StoredProblem]] = {}
        self._loaded = OrderedDict[_Key, "Once[tuple[StoredProblem, LoadedProblem]]"]()
        self._tests = OrderedDict[tuple[str, str], bytes]()
        self._test_bytes = 0

    async def _look_up(self, caller: str, text: str) -> StoredProblem:
        asked_at, found = self._names.get((caller, text), (0.0, None))
        if found and time.monotonic() < asked_at + _REMEMBERED_S:
            return found
        asked_at = time.monotonic()
        if not (stores := await self._stores()):
            raise no_such_problem(text)
        found = await self._threads(_look_up, stores, caller, text)
        if len(self._names) > 1000:
            self._names.clear()
        self._names[caller, text] = asked_at, found
        return found

    async def find(self, request: "RunRequest", catalog: "Catalog") -> "RunRequest":
        """Ties a request to a version of its problem. Raises BadRequest if it cannot run."""
        named = request.problem
        assert named
        try:
            problem = await self._look_up(named.caller, named.text)
        except NotFound as missing:
            hint = "" if named.caller else ". Without a token, only public problems are found"
            raise BadRequest(f"{missing}{hint}") from None
        _check_submission(request, problem, catalog)
        found = named._replace(
            owner=problem.tenant,
            name=problem.name,
            version=problem.version,
            languages=tuple(problem.facts["needs"]),
            cases=problem.facts["cases"],
            total_ms=None if problem.tenant == OPERATOR_NAME else named.total_ms,
        )
        return request._replace(problem=found)

    async def _read_test(self, stores: Stores, tenant: str, content: str, size: int) -> "Content":
        if (held := self._tests.get(key := (tenant, content))) is not None:
            self._tests.move_to_end(key)
            return held
        fetch = functools.partial(stores.problems.pieces, tenant, content, size)
        try:
            if size > _SMALL_BYTES:
                most_bytes = self._settings.problem_cache_bytes
                cache = stores.problems.cache
                return await self._threads(cache.open, tenant, content, fetch, most_bytes)
            held = await self._threads(lambda: b"".join(fetch()))
        except SandbinError as error:
            why = f"{error}, or the problem was removed meanwhile"
            raise Failure("setup_failed", f"read a test: {why}") from None
        self._test_bytes += (size + KIB // 4) * (key not in self._tests)
        self._tests[key] = held
        while self._test_bytes > _HELD_TEST_BYTES:
            self._test_bytes -= len(self._tests.popitem(last=False)[1]) + KIB // 4
        return held

    def _read(self, stores: Stores, key: _Key) -> "tuple[StoredProblem, LoadedProblem]":
        from sandbin.workspace.problem_request import LoadedProblem, held_files

        definition, sizes = stores.problems.load(problem := stores.problems.find(*key))
        contents = {
            content: b"".join(stores.problems.pieces(problem.tenant, content, sizes[content]))
            for content in {file.content for file in held_files(definition)}
        }
        read_test = functools.partial(self._read_test, stores, problem.tenant)
        return problem, LoadedProblem(definition, sizes, contents, read_test)

    async def load(self, stores: Stores, key: _Key) -> "tuple[StoredProblem, LoadedProblem]":
        """A version never changes, so it is kept in memory while there is room."""
        if loading := self._loaded.get(key):
            self._loaded.move_to_end(key)
            return await loading()
        loading = Once(lambda: asyncio.create_task(self._threads(self._read, stores, key)))
        self._loaded[key] = loading
        try:
            loaded = await loading()
        except SandbinError:
            self._loaded.pop(key, None)
            raise
        held_bytes = sum(it.made[1].held_bytes for it in self._loaded.values() if it.made)
        while held_bytes > _HELD_PROBLEM_BYTES and len(self._loaded) > 1:
            if made := self._loaded.popitem(last=False)[1].made:
                held_bytes -= made[1].held_bytes
        return loaded

    async def apply(self, request: "RunRequest", catalog: "Catalog") -> "RunRequest":
        """Gives a request its problem's cases, limits and files. Raises Failure."""
        named = request.problem
        assert named
        try:
            if not (stores := await self._stores()):
                raise no_such_problem(named.text)
            problem, loaded = await self.load(
                stores, (named.owner or "", named.name, named.version)
            )
            return loaded.apply(request, catalog, problem.time_ms or 0, str(stores.folder))
        except SandbinError as error:
            raise Failure("setup_failed", f"load the problem: {error}") from None

    async def forget(self) -> None:
        """Waits until no process remembers what a name was, and lets go of what is in memory."""
        await asyncio.sleep(_REMEMBERED_S)
        self._loaded.clear()
        self._tests.clear()
        self._test_bytes = 0
