"""Reads a program of a request: the run's own, its checker or its interactor."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sandbin._errors import BadRequest
from sandbin.engine.languages.catalog import COMPILED_FILE, Catalog, Language
from sandbin.engine.request import RunRequest
from sandbin.model.files import GuestFile
from sandbin.model.images import OPERATOR_NAME, ImageName
from sandbin.model.limits import Limits, read_json_limits
from sandbin.model.operations.runs import RunFile, RunProgram
from sandbin.model.values import check_layout, check_text, read_bytes
from sandbin.model.wire import Json


class RequestLimits(NamedTuple):
    """The most that a server lets a request ask for. A local run has no such bounds."""

    ceilings: Mapping[str, int] = {}
    cases: int | None = None
    cases_ms: int | None = None
    tenant: str = OPERATOR_NAME  # whose images and problems it may name


def own_files(language: Language, source: str) -> tuple[str, ...]:
    return (source, COMPILED_FILE) if language.entry.compile else (source,)


def read_own_limits(
    below: Limits, given: Json | None, bounds: RequestLimits, prefix: str
) -> Limits:
    if given is None:
        return below
    return below.overridden(read_json_limits(given, bounds.ceilings, f"{prefix}limits"))


def read_files(label: str, files: Sequence[RunFile]) -> list[GuestFile]:
    return [
        GuestFile(
            file.path,
            read_bytes(f"{label}[{n}].content", file.content, file.encoding),
            0o755 if file.executable else 0o644,
        )
        for n, file in enumerate(files)
    ]


def read_program(
    fields: RunProgram,
    catalog: Catalog,
    bounds: RequestLimits,
    prefix: str = "",
    given: Sequence[str] = (),
) -> RunRequest:
    if fields.language is None:
        raise BadRequest(f"{prefix}language is missing; use {', '.join(catalog.available)}")
    label = f"{prefix}language"
    find = catalog.for_image if fields.image else catalog.find
    language = find(check_text(label, fields.language), label)
    code, source = fields.code, language.entry.source
    files = read_files(f"{prefix}files", fields.files)
    if code is None and (main := next((f for f in files if f.name == source), None)):
        files.remove(main)
        code = main.content.decode(errors="surrogateescape")
    check_layout(f"{prefix}files", files, (*own_files(language, source), *given))
    if fields.compile_args and not language.entry.compile:
        raise BadRequest(f"{prefix}compileArgs is given, but {language.name} is not compiled")
    return RunRequest(
        language,
        check_text(f"{prefix}code", code),
        read_own_limits(language.limits, fields.limits, bounds, prefix),
        files=tuple(files),
        compile_args=fields.compile_args,
        image=ImageName(bounds.tenant, fields.image) if fields.image else None,
    )
