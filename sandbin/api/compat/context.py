"""Code shared by all the peers' APIs: authentication, limits and running a request."""

import math
from collections.abc import Callable, Mapping

from sandbin._errors import BadRequest
from sandbin._settings import Settings
from sandbin._units import GIB, quote
from sandbin.api.middleware.callers import address_of, basic_login, bearer_token
from sandbin.api.replies import refusal_reply
from sandbin.engine.languages.catalog import Language, has_built_in_compile
from sandbin.engine.request import RunRequest
from sandbin.http.messages import Request, Response
from sandbin.model.events import Event, Result
from sandbin.model.files import GuestFile
from sandbin.model.limits import BOUNDS, Limits
from sandbin.model.values import check_layout
from sandbin.service.access import Caller
from sandbin.service.backend import LiveRun, RunBackend, Submission
from sandbin.service.refusal import Refusal
from sandbin.submission.programs import own_files

# Peers do not optimise, and programs that work there may crash at -O2. They also set no Rust
# edition.
_PLAIN_COMPILES = {"c": ("-O0",), "cpp": ("-O0",), "rust": ("-Copt-level=0", "--edition=2015")}
_PRIVATE_MEMORY_BYTES = GIB
RUN_MAIN: dict[str, tuple[str, ...]] = {"java": ("--prefer-class-Main",)}  # for Build.java


def compile_args_like(language: Language, peers: Mapping[str, tuple[str, ...]]) -> tuple[str, ...]:
    """Returns the arguments that make a built-in compile command behave like the peer's.

    A compile command that the operator configured gets none.
    """
    if not has_built_in_compile(language):
        return ()
    return (*_PLAIN_COMPILES.get(language.name, ()), *peers.get(language.name, ()))


def program(
    language: Language, code: str, files: list[GuestFile], label: str, source: str = ""
) -> RunRequest:
    """Builds a request that runs as it would on a peer: output buffered and stdin closed.

    If one of `files` has the source file's name, the source file is renamed.
    """
    source = source or language.entry.source
    while any(file.name == source for file in files):
        source = f"_{source}"
    check_layout(label, files, own_files(language, source))
    return RunRequest(
        language,
        code,
        language.limits,
        close_stdin=True,
        buffered=True,
        merge_chunks=True,
        files=tuple(files),
        source=source,
        compile_alone=True,
    )


class CompatContext:
    """Gives a peer's handlers access to this server's settings, limits and run backend."""

    def __init__(
        self, settings: Settings, service: RunBackend, ceilings: Mapping[str, int]
    ) -> None:
        self.settings = settings
        self.service = service
        self.catalog = service.catalog
        self.ceilings = ceilings

    async def identify(self, request: Request, header: str = "") -> Caller:
        """Identifies the caller, and raises any refusal that does not need the request's body.

        `header` is the peer's own credentials header. It may hold a key or the operator's token.
        """
        access, own = self.service.access, request.headers.get(header)
        token = bearer_token(request)
        # A client that sends no header of ours can still have a password in its URL.
        for given in (own, basic_login(request).partition(":")[2]):
            if given and access.holds_token(given):
                token = given
        key = request.headers.get("x-sandbin-key") or own
        caller = await access.identify(
            address_of(request, self.settings.trusted_proxies), key, token
        )
        self.service.shed_load(caller)
        self.service.check_open()
        return caller

    def limit(self, field: str, value: object, name: str, unit: int, at_least: int = 0) -> int:
        """Checks a peer's `field`, and converts it from `unit` to a value for the limit `name`.

        `at_least` raises the ceiling if that is lower. Peers accept lower limits than a sandbox can
        have, so those are raised to the minimum.
        """
        least, most = BOUNDS[name]
        most = max(at_least, self.ceilings.get(name, most))
        if type(value) is not int and type(value) is not float:
            raise BadRequest(f"{field} is {quote(value)}; it must be a number")
        if not 0 <= value * unit <= most:
            hint = "" if self.settings.private else "; `sandbin serve --private` allows more"
            allowed = f"this server allows 0 to {most / unit:.10g}{hint}"
            raise BadRequest(f"{field} is {quote(value)}; {allowed}")
        return max(least, math.ceil(round(value * unit, 6)))

    def unlimited(self, limits: Limits) -> Limits:
        """Returns the limits for a caller who sets no memory limit. A private server gives more."""
        least = self.default("memory_bytes", _PRIVATE_MEMORY_BYTES) if self.settings.private else 0
        return limits._replace(memory_bytes=max(limits.memory_bytes, least))

    def default(self, name: str, value: int) -> int:
        """Returns the peer's default `value`, capped at this server's ceiling."""
        return min(value, self.ceilings.get(name, value))

    async def run(
        self,
        request: RunRequest,
        caller: Caller,
        listener: Callable[[Event], None] = lambda _: None,
    ) -> Result:
        """Submits a run and returns its result. Cancelling this call cancels the run."""
        live = await self.start(request, caller, listener)
        try:
            return await live.result()
        finally:
            live.run.cancel()

    async def start(
        self, request: RunRequest, caller: Caller, listener: Callable[[Event], None]
    ) -> LiveRun:
        submission = Submission(request, listener=listener, id=self.service.new_run_id())
        [accepted] = await self.service.submit([submission], caller)
        assert accepted.live
        return accepted.live

    def refuse(self, error: BadRequest | Refusal, status: int, body: bytes) -> Response:
        """Counts a refusal and returns its response. `status` is used only for a bad request."""
        if isinstance(error, BadRequest):
            self.service.metrics.count_refusal("bad_request")
            return Response(status, body)
        self.service.metrics.count_refusal(error.verdict)
        return refusal_reply(error)._replace(body=body)
