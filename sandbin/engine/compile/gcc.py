"""Makes gcc faster with a precompiled header and the gold linker, where they change no answer.

Both word some diagnostics differently, so a compile that has such diagnostics is repeated the plain
way. mold and lld are not used: they omit some of GNU ld's warnings, which cannot be detected.
"""

import functools
import os
import re
from collections.abc import Sequence

from sandbin.engine.compile.headers import Header, PrecompiledHeaders
from sandbin.engine.compile.shortcut import CompileJob, Shortcut
from sandbin.engine.execution.monitor import Outcome

_GCC = re.compile(r"(.*-)?g(cc|\+\+)(-[\d.]+)?")
_LEVEL = re.compile(r"-O[0-3s]")
_STANDARD = re.compile(r"-std=(c|gnu)(\+\+)?[0-9][0-9a-z]")
# A header is precompiled with the same ones, as gcc's manual advises.
_FOR_THE_HEADER = frozenset({"-Wall", "-Wextra", "-DONLINE_JUDGE"})
_FOR_THE_LINKER = frozenset({"-lm", "-lcrypto", "-lssl", "-pthread", "-Wl,--as-needed"})
# These make gold complain where GNU ld would, and keep constants from being executable.
_GOLD = ("-fuse-ld=gold", "-Wl,--warn-execstack,-z,text,--rosegment")
_NO_PLUGIN = "-fno-use-linker-plugin"  # it serves only -flto, which is not a known option
# Only blanks and comments may come before the header. A backslash or a trigraph could extend one.
_FIRST_INCLUDE = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|//[^\\?\r\n]*+\r?\n|/\*(?:[^*\\?]|\*(?!/))*+\*/)*+"
    rb"#[ \t]*include[ \t]*<(bits/stdc\+\+\.h|iostream)>"
)
_FIRST_BYTES = 4096
# Sources have relative names, so an absolute path is a header's, an object file's or the linker's.
_NOT_ABOUT_A_SOURCE = re.compile(r"(^|\s)/[\w.]|collect2|<command-line>")


def is_gcc(program: str) -> bool:
    return bool(_GCC.fullmatch(os.path.basename(os.path.realpath(program))))


def are_known(options: Sequence[str]) -> bool:
    """Returns whether every option is one that the shortcuts are known to be safe with."""
    return all(
        word in _FOR_THE_HEADER | _FOR_THE_LINKER
        or _LEVEL.fullmatch(word)
        or _STANDARD.fullmatch(word)
        for word in options
    )


def first_header(source: bytes, argv: Sequence[str]) -> Header | None:
    """Returns the header that `source` starts with, if that is one worth precompiling.

    Commands that mean the same, such as `-O2 -O0` and `-O0`, give equal headers.
    """
    if not (found := _FIRST_INCLUDE.match(source, 0, _FIRST_BYTES)):
        return None
    level, standard = ([*filter(kind.fullmatch, argv)][-1:] for kind in (_LEVEL, _STANDARD))
    others = sorted({*_FOR_THE_HEADER, "-pthread"}.intersection(argv))
    return Header(found[1].decode(), (*level, *standard, *others))


def _is_usual(outcome: Outcome, *, has_header: bool) -> bool:
    """Returns whether the plain way is known to end with the same outcome."""
    if _NOT_ABOUT_A_SOURCE.search(outcome.stderr):
        return False
    # Any failure could be a damaged header's, which must not count against the program.
    verdict = outcome.judgement.verdict
    return verdict == "ok" or (verdict == "error" and not has_header)


class GccShortcuts:
    def __init__(self, program: str, headers: PrecompiledHeaders | None) -> None:
        self._headers = headers
        # gold is mature on x86-64. One from another folder may not match this compiler.
        gold = os.path.join(os.path.dirname(program), "ld.gold")
        self._linker = _GOLD if os.uname().machine == "x86_64" and os.path.exists(gold) else ()

    async def find(self, job: CompileJob) -> Shortcut | None:
        if not are_known(job.options):
            return None
        spec, options = job.spec, [*self._linker, _NO_PLUGIN]
        if (
            self._headers
            and job.limits.memory_bytes >= job.spec.limits.memory_bytes  # or it might decide
            and len(job.sources) == 1
            and job.sources[0].endswith((".cpp", ".cc", ".cxx"))
            and (header := first_header(job.files[0].content, job.line.argv))
            and (path := await self._headers.find(header))
        ):
            spec = self._headers.spec
            options += ["-include", path]
        line = job.line._replace(argv=(*job.line.argv, *options))
        return Shortcut(spec, line, functools.partial(_is_usual, has_header=spec is not job.spec))
