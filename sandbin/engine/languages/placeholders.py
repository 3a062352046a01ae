"""Fills in a language's commands and variables, for one run's files and limits."""

import re
from collections.abc import Mapping, Sequence

from sandbin._units import MIB
from sandbin.engine.host.processors import processor_variables
from sandbin.engine.languages.catalog import PREPARED_FOLDER, SUPPORT_FOLDER, Language
from sandbin.model.limits import Limits

_PLACEHOLDER = re.compile(
    r"\{(program|bin|source|support|prepared|cores|heap_mib|stack_mib|brace)\}"
)
_RUNTIME_MIB = 48  # memory that a virtual machine needs besides its heap
_ENVIRONMENT = {
    "HOME": "/work",
    "USER": "sandbox",
    "LOGNAME": "sandbox",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
}


def _as_operand(name: str) -> str:
    return f"./{name}" if name.startswith(("-", "+", "@")) else name


def _fill(text: str, language: Language, limits: Limits, source: str) -> str:
    if "{" not in text:
        return text
    memory_mib = limits.memory_bytes // MIB
    values = {
        "program": language.toolchain.program,
        "bin": language.toolchain.bin_folder,
        "source": _as_operand(source),
        "brace": "{",
        "support": SUPPORT_FOLDER,
        "prepared": PREPARED_FOLDER,
        "cores": -(-limits.cpu_percent // 100),
        "heap_mib": max(8, memory_mib // 2, min(memory_mib - _RUNTIME_MIB, memory_mib * 7 // 8)),
        "stack_mib": min(1024, limits.stack_bytes // MIB),
    }
    return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), text)


def expand_command(
    language: Language,
    command: Sequence[str],
    limits: Limits,
    sources: Sequence[str] = (),
    options: Sequence[str] = (),
) -> tuple[str, ...]:
    """Returns `command` with its placeholders filled in.

    `{sources}` and `{options}` expand to lists. If there is no `{options}`, the options go last.
    """
    sources = sources or [language.entry.source]
    argv: list[str] = []
    for word in command if "{options}" in command else (*command, "{options}"):
        if word == "{sources}":
            argv += map(_as_operand, sources)
        elif word == "{options}":
            argv += options
        else:
            argv.append(_fill(word, language, limits, sources[0]))
    return tuple(argv)


def expand_environment(
    language: Language, variables: Mapping[str, str], limits: Limits
) -> dict[str, str]:
    source = language.entry.source
    own = {name: _fill(value, language, limits, source) for name, value in variables.items()}
    return {
        "PATH": language.search_path.value,
        **_ENVIRONMENT,
        **processor_variables(limits),
        **own,
    }
