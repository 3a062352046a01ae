"""Carries out the instructions that make a layer, or finds their layers in the cache."""

import contextlib
import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Sequence
from typing import IO

from sandbin._errors import BadRequest, Conflict
from sandbin._units import KIB, format_bytes, quote
from sandbin.engine.execution.guest_files import open_folder
from sandbin.engine.images.layers import Layer
from sandbin.engine.images.packing import Packer
from sandbin.images.build.dockerfile import Instruction
from sandbin.images.build.stage import Stage
from sandbin.images.job import Job
from sandbin.images.storing import add_record, copy_job, describe_file
from sandbin.model.operations.images import BuildImage
from sandbin.model.values import read_words
from sandbin.model.verdict import Failure
from sandbin.model.wire import Json
from sandbin.workspace.egress.policy import DENY_ALL, Policy
from sandbin.workspace.execution.command import RunningCommand
from sandbin.workspace.execution.image_root import ImageRoot, readable
from sandbin.workspace.registry.images import STEP_PREFIX, StoredLayer
from sandbin.workspace.requests import CommandRequest
from sandbin.workspace.versions.workspace_row import new_row

DEFAULT_POLICY = ["apk", "apt", "conda", "npm", "pypi"]
_LIMITS = {"wall_clock_ms": 3_600_000, "output_bytes": 64 * KIB}  # older output is dropped
_TAIL_CHARACTERS = 1000
_RUN_SCRIPT = 'printf %s "$0" > /dev/shm/script && chmod +x /dev/shm/script && exec /dev/shm/script'


def _argv(stage: Stage, instruction: Instruction) -> list[str]:
    documents = instruction.documents
    if len(documents) == 1 and re.fullmatch(r"<<\S+", instruction.text):  # it is the script
        script = documents[0].text
        return (
            ["/bin/sh", "-c", _RUN_SCRIPT, script]
            if script.startswith("#!")
            else [*stage.shell, script]
        )
    text = "\n".join([instruction.text, *(document.source for document in documents)])
    return stage.command(instruction._replace(text=text))


class Steps:
    def __init__(self, job: Job, asked: BuildImage) -> None:
        reader = job.service.reader
        self._job = job
        self._uses_cache = asked.cache
        self._policy = Policy(
            DEFAULT_POLICY if asked.policy is None else asked.policy, reader.services
        )
        self._limits = _LIMITS | reader.asked_limits(job.tenant, asked.limits)

    def _key(self, stage: Stage, *inputs: object) -> str:
        below = [layer.sha256.hex() for layer in stage.layers]
        return hashlib.sha256(json.dumps([below, *inputs], sort_keys=True).encode()).hexdigest()

    async def _cached(self, key: str) -> list[StoredLayer] | None:
        job = self._job
        if not self._uses_cache:
            return None
        if record := await job.in_thread(job.stores.images.find_step, job.tenant.name, key):
            job.print("cached\n")
        return record and record.layers

    def _check_size(self, size: int) -> None:
        self._job.check_wanted()
        if size > self._job.most_bytes:
            raise BadRequest(f"its layer passes image_bytes, {format_bytes(self._job.most_bytes)}")

    def _store(
        self, stage: Stage, key: str, pack: Callable[[IO[bytes]], bool]
    ) -> list[StoredLayer]:
        """Packs a step's changes, and caches the stage's layers with them. It blocks."""
        job, layers, files = self._job, [*stage.layers], {}
        with tempfile.TemporaryFile(dir=job.stores.folder) as file:
            if pack(file):
                layers.append(StoredLayer(job.tenant.name, *describe_file(file)))
                files[layers[-1].sha256] = file
            return add_record(job, STEP_PREFIX + key, {}, layers, files).record.layers

    async def run(self, stage: Stage, instruction: Instruction) -> list[StoredLayer]:
        job, argv = self._job, read_words("RUN", _argv(stage, instruction), 1024, 120 * KIB)
        if not argv:
            raise BadRequest("RUN names no program")
        folder, is_offline = stage.path("."), instruction.flags.get("network") == "none"
        user = instruction.flags.get("user", stage.user)
        key = self._key(stage, argv, stage.variables, folder, user, is_offline)
        if (cached := await self._cached(key)) is not None:
            return cached
        commands = await job.service.command_registry()
        policy = Policy(DENY_ALL, {}) if is_offline else self._policy
        rules, limits = commands.rules(job.tenant, policy), commands.command_limits(self._limits)
        request = CommandRequest(argv, folder, {}, b"", True, self._limits, policy, "utf8", None)
        nowhere = new_row(job.tenant.name, "", {}, 0)
        command = RunningCommand(nowhere, request, limits, policy.redacted, None, None, job.print)
        facts = {"env": stage.variables, "user": user, "owner": (0, 0)}
        async with contextlib.AsyncExitStack() as stack:
            below = readable(job.stores, stage.layers)
            root = await ImageRoot.open(
                job.layers, below, [], job.stores, facts, has_work=False, most_bytes=job.most_bytes
            )
            stack.callback(root.close)
            await stack.enter_async_context(commands.durable.reserve_capacity(command))
            try:
                opening = commands.executor.build_overlay(root, limits, job.most_bytes)
                overlay = await stack.enter_async_context(opening)
                result = await commands.durable.execute(command, rules, overlay)
            except Failure as failure:
                raise Conflict(failure.judgement.message, "failed") from None
            if result.verdict != "ok":
                hint = " Allow more with a policy." * bool(result.denied)
                tail = (result.stderr or result.stdout)[-_TAIL_CHARACTERS:].rstrip()
                raise Conflict(f"RUN failed. {result.message}{hint}\n{tail}".rstrip(), "failed")

            def pack(file: IO[bytes]) -> bool:
                with overlay.upper("root") as upper:
                    has_changes, _ = root.pack(upper, file, self._check_size)
                overlay.check_written()
                return has_changes

            return await job.in_thread(self._store, stage, key, pack)

    async def make_working_folder(self, stage: Stage) -> list[StoredLayer]:
        return await self._copy(
            stage, copy_job(self._job, [], stage.path("."), owner=stage.user), []
        )

    async def copy(
        self, stage: Stage, instruction: Instruction, source: Sequence[Layer]
    ) -> list[StoredLayer]:
        flags = {name: stage.expand(value) for name, value in instruction.flags.items()}
        *sources, destination = stage.arguments_of(instruction)
        if not sources:
            raise BadRequest(f"{instruction.name} needs a source and a destination")
        if not re.fullmatch("[0-7]{3,4}", mode := flags.get("chmod", "000")):
            raise BadRequest(f"--chmod is {quote(mode)}; only an octal mode is supported")
        texts = [
            (it.name, it.text if it.is_literal else stage.expand_document(it.text))
            for it in instruction.documents
        ]
        if (paths := [path for path in sources if not path.startswith("<<")]) and not source:
            raise BadRequest(f"there is no {quote(paths[0])} to copy")
        wanted = copy_job(
            self._job,
            paths,
            stage.path(destination),
            texts=texts,
            owner=flags.get("chown"),
            groupIsUser=True,
            mode=int(mode, 8) if "chmod" in flags else None,
            keepsOwners="from" in flags,
            extracts=instruction.name == "ADD",
        )
        return await self._copy(stage, wanted, source if paths else [])

    async def _copy(self, stage: Stage, wanted: Json, source: Sequence[Layer]) -> list[StoredLayer]:
        """The copy is always made, since only that shows whether the cached layer has the same."""
        job, layers = self._job, self._job.layers
        with await layers.hold(
            readable(job.stores, stage.layers), source, most_bytes=job.most_bytes
        ) as held:
            keys, source_keys = held.keys
            async with layers.unpacker.run(job.tenant.name, wanted, keys, source=source_keys) as (
                answer,
                draft,
            ):
                key = self._key(stage, wanted, answer["digest"])
                if (cached := await self._cached(key)) is not None:
                    return cached

                def pack(file: IO[bytes]) -> bool:
                    packer = Packer(
                        file, has_owners=bool(layers.cache.owner), check_size=self._check_size
                    )
                    with open_folder(draft.fd, "f") as upper:
                        return packer.pack(upper, [], held.folders(keys))

                return await job.in_thread(self._store, stage, key, pack)
