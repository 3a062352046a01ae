"""Runs `guest/unpacker.py` in a sandbox, over an image's layers."""

import asyncio
import contextlib
import importlib.util
import json
import os
import sys
import weakref
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from sandbin._errors import BadRequest, HostError
from sandbin._native import Launch, Overlays, Purpose
from sandbin._units import MIB
from sandbin.engine.engine import Engine
from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.images.cache import EMPTY, Draft, LayerCache
from sandbin.engine.languages.catalog import SUPPORT_FOLDER
from sandbin.engine.languages.toolchains import find_toolchain
from sandbin.engine.sandbox.rootfs import IMAGE_FOLDER, LAYERS_FOLDER
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.model.files import GuestFile
from sandbin.model.limits import Limits
from sandbin.model.verdict import Failure
from sandbin.model.wire import Json

_FOLDER = f"{SUPPORT_FOLDER}/images"
_START = f"import sys; sys.path.append({_FOLDER!r}); from guest.unpacker import main; main()"
_LIMITS = Limits(
    memory_bytes=512 * MIB, wall_clock_ms=3_600_000, file_size_bytes=1 << 50, open_files=1024
)
_CANNOT_MOUNT = "mount workspace"


def lower_layers(keys: Sequence[str]) -> str:
    """Lists layers, given from the bottom up, as overlayfs takes them."""
    return ":".join(f"{key}/f" for key in reversed(keys))


def _zstd_package() -> dict[str, Path]:
    with contextlib.suppress(ImportError):
        if (spec := importlib.util.find_spec("backports.zstd")) and spec.origin:
            return {f"{_FOLDER}/backports/zstd": Path(spec.origin).parent}
    return {}


async def _feed(stdin: Stdin, pieces: Iterator[bytes]) -> None:
    try:
        while stdin.open and (piece := await asyncio.to_thread(next, pieces, None)) is not None:
            stdin.write(piece)
            stdin.when_room((room := asyncio.Event()).set)
            await room.wait()
    finally:
        stdin.close()


async def _close(drafting: asyncio.Future[Draft]) -> None:
    await asyncio.wait([drafting])
    if not drafting.exception():
        await asyncio.to_thread(drafting.result().close)


class Unpacker:
    def __init__(self, engine: Engine, cache: LayerCache) -> None:
        """Plans the unpacker's root, which blocks."""
        self._engine = engine
        self._cache = cache
        own = "python3" if getattr(sys, "frozen", False) else os.path.realpath(sys.executable)
        if not (python := find_toolchain([own], (), ())):
            raise HostError("images are unpacked by Python 3.9 or later", "apt-get install python3")
        self._argv = python.program, "-I", "-S", "-B", "-X", "utf8", "-c", _START
        scripts = Path(__file__).with_name("guest").glob("*.py")
        self._root = engine.roots.adding(
            ("writable", LAYERS_FOLDER, str(cache.folder)),
            ("folder", IMAGE_FOLDER, ""),
            ("folder", "/source", ""),
        ).plan(
            python.folders,
            1,
            files=[
                GuestFile(f"{_FOLDER}/guest/{it.name}", it.read_bytes(), 0o444) for it in scripts
            ],
            binds=_zstd_package(),
        )
        memory_bytes = min(_LIMITS.memory_bytes, engine.budget.total_bytes // 4)
        self._limits = _LIMITS._replace(memory_bytes=memory_bytes)
        self._slots = asyncio.Semaphore(slots := max(4, len(os.sched_getaffinity(0))))
        self._share = slots // 2  # so that one tenant's slow layers do not hold up the others
        self._shares = weakref.WeakValueDictionary[str, asyncio.Semaphore]()

    @contextlib.asynccontextmanager
    async def run(
        self,
        tenant: str,
        job: Json,
        layers: Sequence[str],
        *,
        source: Sequence[str] = (),
        pieces: Iterator[bytes] | None = None,
    ) -> AsyncIterator[tuple[Json, Draft]]:
        """Yields the job's answer, and its changes to `layers`. `pieces` is read in a thread.

        Raises:
            BadRequest: The image or the job is at fault.
            HostError: The unpacker could not run.
        """
        drafting = asyncio.ensure_future(asyncio.to_thread(self._cache.draft))
        try:
            draft = await asyncio.shield(drafting)
            stacks = (lower_layers([EMPTY, *each]) for each in (layers, *[source] * bool(source)))
            place = f"{LAYERS_FOLDER}/{draft.folder.name}"
            overlays = Overlays(Purpose.UNPACKING, stacks=tuple(stacks), draft=place)
            async with self._shares.setdefault(tenant, asyncio.Semaphore(self._share)), self._slots:
                outcome = await self._execute(job, overlays, pieces or iter(()))
            if outcome.judgement.verdict in ("memory_limit", "timeout"):
                raise BadRequest("it takes too much memory or time to unpack")
            if outcome.judgement.verdict != "ok":
                cause = f"{outcome.judgement.message} {outcome.stderr[-300:]}".strip()
                raise HostError(f"the unpacker of images failed: {cause}")
            if "refusal" in (answer := json.loads(outcome.stdout)):
                raise BadRequest(answer["refusal"])
            yield answer, draft
        finally:
            await asyncio.shield(_close(drafting))

    async def _execute(self, job: Json, overlays: Overlays, pieces: Iterator[bytes]) -> Outcome:
        engine, limits, stdin = self._engine, self._limits, Stdin()
        spec = SandboxSpec(
            self._root,
            Launch.ON_START,
            self._argv,
            {},
            limits,
            overlays=overlays,
            host_uid=self._cache.owner,
        )
        async with contextlib.AsyncExitStack() as stack:
            await engine.budget.reserve(limits.memory_bytes)
            stack.callback(engine.budget.release, limits.memory_bytes)
            try:
                sandbox = await engine.factory.build(spec, limits)
                sandbox.on_gone.append((gone := asyncio.Event()).set)
                stack.push_async_callback(gone.wait)  # so that the draft no longer changes
                stack.callback(sandbox.dispose)
                stack.callback((feeding := asyncio.create_task(_feed(stdin, pieces))).cancel)
                execution = Execution(sandbox, limits, stdin, lambda _: None, merge_chunks=True)
                outcome = await execution.run([GuestFile("job.json", json.dumps(job).encode())])
            except Failure as failure:
                problem = f"an image cannot be unpacked here ({failure})"
                if str(failure).startswith(_CANNOT_MOUNT):
                    fix = "export SANDBIN_DATA_DIR=/var/lib/sandbin  # on ext4, XFS or Btrfs"
                    raise HostError(f"{problem}: data_dir must support overlays", fix) from None
                raise HostError(problem) from None
            if feeding.done():
                feeding.result()  # a store that failed is the real cause of a short archive
            return outcome
