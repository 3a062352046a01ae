"""Builds the stages of a Dockerfile that its target needs."""

import json
import re
from collections.abc import Sequence
from itertools import chain
from typing import IO

from sandbin._errors import BadRequest, NotFound
from sandbin._units import quote
from sandbin.engine.images.layers import Layer
from sandbin.images.build.dockerfile import Dockerfile, Instruction, at_line
from sandbin.images.build.stage import Stage
from sandbin.images.build.steps import Steps
from sandbin.images.documents import Descriptor, add_layer, architecture, blank_config
from sandbin.images.job import Job
from sandbin.images.pull import pull
from sandbin.images.save import own_layers
from sandbin.images.storing import as_layer, describe_file, store_image
from sandbin.model.images import ImageName, read_image_name
from sandbin.model.operations.images import BuildImage
from sandbin.workspace.execution.image_root import readable
from sandbin.workspace.registry.images import NamedImage

_MAX_STAGES = 100


class Builder:
    def __init__(self, job: Job, asked: BuildImage, dockerfile: Dockerfile) -> None:
        """Raises BadRequest for what is wrong before any step has run."""
        self._job = job
        self._asked = asked
        self._dockerfile = dockerfile
        self._steps = Steps(job, asked)
        self._built: dict[int, Stage] = {}
        self._context: list[Layer] = []
        if len(dockerfile.stages) > _MAX_STAGES:
            raise BadRequest(f"a Dockerfile may have up to {_MAX_STAGES} stages")
        self._outer = outer = Stage(blank_config(), [], dockerfile.escape)
        self._platform = f"linux/{architecture()}"
        own = {"PLATFORM": self._platform, "OS": "linux", "ARCH": architecture(), "VARIANT": ""}
        outer.arguments = {side + name: own[name] for side in ("TARGET", "BUILD") for name in own}
        for instruction in dockerfile.arguments:
            with at_line(instruction.line):
                outer.declare(instruction, asked.args or {}, outer.arguments)
        self._bases, self._names = zip(*map(self._read_from, dockerfile.stages), strict=True)
        self._target = len(self._names) - 1
        if asked.target:
            if asked.target.lower() not in self._names:
                raise BadRequest(f"the Dockerfile has no stage {quote(asked.target)}")
            self._target = self._names.index(asked.target.lower())

    def _read_from(self, instructions: Sequence[Instruction]) -> tuple[str, str | None]:
        with at_line((first := instructions[0]).line):
            base, *rest = self._outer.arguments_of(first)
            if rest and (len(rest) != 2 or rest[0].upper() != "AS"):
                raise BadRequest("write FROM IMAGE, or FROM IMAGE AS NAME")
            platform = self._outer.expand(first.flags.get("platform", self._platform)).lower()
            usual = platform.replace("x86_64", "amd64").replace("aarch64", "arm64")
            if not f"{usual}/".startswith(f"{self._platform}/"):
                raise BadRequest(
                    f"FROM --platform={platform[:50]} is not this host's, {self._platform}"
                )
        return base, rest[1].lower() if rest else None

    async def build(self, context: IO[bytes] | None) -> NamedImage:
        job = self._job
        if context:
            layer = as_layer(job, await job.in_thread(describe_file, context), context)
            self._context = [layer._replace(label="the build's folder")]
        stage = await self._stage(self._target)
        every = chain(self._dockerfile.arguments, *self._dockerfile.stages)
        declared = " ".join(each.text for each in every if each.name == "ARG")
        for name in sorted({*(self._asked.args or ())} - {*re.findall(r"[^\s=]+", declared)}):
            job.print(f"warning: the Dockerfile has no ARG {name}\n")
        layers = [Descriptor(layer.sha256, layer.size) for layer in stage.layers]
        return await store_image(
            job, self._asked.name, json.dumps(stage.document).encode(), layers, {}
        )

    async def _open(self, name: str, before: int) -> Stage:
        """Returns a copy of an earlier stage, or a stage that starts from an image."""
        job, escape = self._job, self._dockerfile.escape
        for index in range(before):
            if name.lower() in (self._names[index], str(index)):
                earlier = await self._stage(index)
                return Stage(earlier.document, earlier.layers, escape)
        if name.lower() == "scratch":
            return Stage(blank_config(), [], escape)
        name = read_image_name("the image", name)
        try:
            image = await job.in_thread(job.stores.images.find, ImageName(job.tenant.name, name))
        except NotFound:
            image = await pull(job, name, self._asked)
        document = json.loads(await job.in_thread(job.stores.images.config, image.record))
        return Stage(document, await own_layers(job, image.record), escape)

    async def _stage(self, index: int) -> Stage:
        if index not in self._built:
            first, *instructions = self._dockerfile.stages[index]
            with at_line(first.line):
                stage = await self._open(self._bases[index], index)
            self._announce(first)
            for instruction in instructions:
                with at_line(instruction.line):
                    count = len(stage.layers)
                    await self._follow(stage, instruction, index)
                    made = stage.layers[-1].sha256 if len(stage.layers) > count else None
                    add_layer(stage.document, made, str(instruction))
            self._built[index] = stage
        return self._built[index]

    def _announce(self, instruction: Instruction) -> None:
        self._job.begin_step(f"line {instruction.line}")
        self._job.print(f"[line {instruction.line}] {str(instruction)[:500]}\n")

    async def _follow(self, stage: Stage, instruction: Instruction, index: int) -> None:
        source = self._context
        if "from" in instruction.flags:
            other = await self._open(stage.expand(instruction.flags["from"]), index)
            source = readable(self._job.stores, other.layers)
        self._announce(instruction)
        if instruction.name == "RUN":
            stage.layers = await self._steps.run(stage, instruction)
        elif instruction.name in ("COPY", "ADD"):
            stage.layers = await self._steps.copy(stage, instruction, source)
        elif instruction.name == "ARG":
            stage.declare(instruction, self._asked.args or {}, self._outer.arguments)
        else:
            stage.configure(instruction)
            if instruction.name == "WORKDIR":
                stage.layers = await self._steps.make_working_folder(stage)
