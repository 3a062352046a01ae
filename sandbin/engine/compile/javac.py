"""Makes Java's compiles faster with parked JVMs that have compiled a throw-away class."""

from dataclasses import replace

from sandbin._native import CommandLine, Launch
from sandbin._units import MIB
from sandbin.engine.compile.sandboxes import BuildSandboxes, read_program
from sandbin.engine.compile.shortcut import CompileJob, Shortcut
from sandbin.engine.execution.monitor import Outcome
from sandbin.engine.sandbox.spec import SandboxSpec
from sandbin.engine.variants import Variants, parking_limits
from sandbin.model.files import GuestFile

_KNOWN_OPTIONS = frozenset({"--prefer-class-Main"})
_PARKED = (
    "-Dsandbin.parked=true",
    "--add-opens=java.base/java.io=ALL-UNNAMED",  # for Build.java to open its gate
    "-Xms24m",  # by default the heap starts at a share of the host's memory
)
_PARKED_BYTES = 64 * MIB
_TRIAL = GuestFile("Main.java", b"class Main { public static void main(String[] a) {} }")


def _is_usual(outcome: Outcome) -> bool:
    """Returns whether javac itself answered. A crash or a limit might be due to the warm-up."""
    is_rejected = outcome.exit is not None and outcome.exit.code == 1
    return outcome.judgement.verdict == "ok" or (is_rejected and "\n\tat " not in outcome.stderr)


class JavacShortcuts:
    def __init__(self, sandboxes: BuildSandboxes, variants: Variants) -> None:
        self._sandboxes = sandboxes
        self._variants = variants

    async def find(self, job: CompileJob) -> Shortcut | None:
        if not _KNOWN_OPTIONS.issuperset(job.options):
            return None
        if not (limits := parking_limits(job.limits)):
            return None
        argv = job.line.argv
        first = argv.index("Build") + 1
        java = (argv[0], *_PARKED, *argv[1:first])

        async def make_spec() -> SandboxSpec:
            parked = replace(job.spec, launch=Launch.PARKED, expected_bytes=_PARKED_BYTES)
            return replace(parked, argv=java, limits=limits)

        # A new toolchain has a new plain spec, so the old compilers are no longer found.
        spec = self._variants.find_or_want((job.spec, java, limits), make_spec, self._try_out)
        return Shortcut(spec, CommandLine(argv[first:]), _is_usual) if spec else None

    async def _try_out(self, spec: SandboxSpec) -> str | None:
        line = CommandLine((_TRIAL.name, "--"))
        outcome, program, _ = await self._sandboxes.execute(spec, [_TRIAL], read_program, line)
        return None if program else f"a parked Java compiler failed: {outcome.stderr[-300:]}"
