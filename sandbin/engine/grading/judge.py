"""Runs a built program on one case, and judges what it did."""

import asyncio
import contextlib
import functools
from typing import NamedTuple

from sandbin._native import NO_ATTACHMENTS, Attachments
from sandbin._units import MIB, format_bytes
from sandbin.engine.execution.monitor import Execution, Outcome
from sandbin.engine.execution.stdin import Stdin
from sandbin.engine.grading import checkers
from sandbin.engine.grading.checkers import Ruling
from sandbin.engine.grading.comparison import Rule, difference
from sandbin.engine.grading.cores import Cores
from sandbin.engine.grading.interaction import Side, interact
from sandbin.engine.grading.large_files import Content, OutputStream, for_a_guest
from sandbin.engine.program import Program
from sandbin.engine.request import Case, Grading, RunRequest
from sandbin.model.events import Encoding, to_bytes, to_text
from sandbin.model.verdict import Failure, Judgement

_KEPT_BYTES = MIB  # of each stream, for all cases together
_COMPARED_INLINE_BYTES = 4096
_MAX_HELD_BYTES = 16 * MIB  # a stored problem's output that may be larger is streamed


class Graded(NamedTuple):
    outcome: Outcome
    passed: bool = False
    score: float = 0
    share: float = 0


class Programs(NamedTuple):
    solution: Program
    checker: Program | None = None
    interactor: Program | None = None


def _ruled(outcome: Outcome, ruling: Ruling) -> Graded:
    if ruling.is_broken:
        return Graded(outcome._replace(judgement=Judgement("checker_error", None, ruling.message)))
    judgement = outcome.judgement._replace(message=ruling.message or outcome.judgement.message)
    return Graded(outcome._replace(judgement=judgement), ruling.passed, ruling.score, ruling.share)


def _shortened(outcome: Outcome, size: int, encoding: Encoding) -> Outcome:
    """Cuts each stream to `size` bytes, and converts it from base64 to `encoding`."""
    stdout, stderr = (
        to_bytes(text[: (size // 3 + 1) * 4], "base64") for text in (outcome.stdout, outcome.stderr)
    )
    return outcome._replace(
        stdout=to_text(stdout[:size], encoding),
        stderr=to_text(stderr[:size], encoding),
        truncated=outcome.truncated or max(len(stdout), len(stderr)) > size,
    )


class Judge:
    def __init__(self, grading: Grading, programs: Programs, cores: Cores | None) -> None:
        self.spent_ms = 0.0  # by the program and its checker
        self._grading = grading
        self._programs = programs
        self._cores = cores
        self._kept_bytes = _KEPT_BYTES // len(grading.cases)

    async def grade(self, case: Case) -> Graded:
        own = self._programs.solution.request
        collect_bytes = case.limits.collect_bytes // len(self._grading.cases)
        replaced = {file.name for file in case.files}
        # Use base64, so that the exact bytes are judged.
        request = own._replace(
            args=case.args,
            limits=case.limits._replace(collect_bytes=collect_bytes),
            files=(*(file for file in own.files if file.name not in replaced), *case.files),
            merge_chunks=True,
            output_encoding="base64",
        )
        try:
            with contextlib.ExitStack() as stack:
                given: Content = case.stdin
                expected: Content | None = case.expected
                if case.stored:
                    given, expected = [_owned(stack, await load()) for load in case.stored]
                run = self._interact if self._programs.interactor else self._run
                graded = await run(stack, case, request, given, expected)
        except Failure as failure:
            return Graded(Outcome(failure.judgement))
        except OSError as error:
            return Graded(Outcome(Failure("spawn_failed", f"pass a test on: {error}").judgement))
        if case.is_hidden:
            return graded._replace(outcome=graded.outcome._replace(stdout="", stderr=""))
        kept = _shortened(graded.outcome, self._kept_bytes, own.output_encoding)
        return graded._replace(outcome=kept)

    def _core(self) -> contextlib.AbstractAsyncContextManager[int | None]:
        return self._cores.take() if self._cores else contextlib.nullcontext()

    async def _run(
        self,
        stack: contextlib.ExitStack,
        case: Case,
        request: RunRequest,
        given: Content,
        expected: Content | None,
    ) -> Graded:
        checker, most_bytes, stream = self._programs.checker, request.limits.output_bytes, None
        stdin, attachments = await _as_stdin(stack, given)
        if case.stored and (not isinstance(expected, bytes) or most_bytes > _MAX_HELD_BYTES):
            compared = b"" if checker or expected is None else expected
            stream = OutputStream(
                compared, most_bytes, self._kept_bytes, self._grading.spool_folder
            )
            stack.callback(stream.close)
            attachments = attachments._replace(stdout=stream.guests_end.fileno())

        def on_execution(execution: Execution) -> None:
            if stream:
                stream.on_excess = functools.partial(execution.stop, "output")

        async with self._core() as core:
            attachments = attachments if core is None else attachments._replace(core=core)
            outcome = await self._programs.solution.execute(
                request, stdin, on_execution=on_execution, attachments=attachments
            )
        self.spent_ms += outcome.duration_ms
        if stream:
            await stream.wait()
            outcome = _with_stream(outcome, stream, most_bytes)
        if outcome.judgement.verdict != "ok":
            return Graded(outcome)
        output = stream or to_bytes(outcome.stdout, "base64")
        if checker:
            whole = output if isinstance(output, bytes) else await asyncio.to_thread(output.file)
            return await self._check(stack, checker, case, outcome, (given, whole, expected or b""))
        why = None if expected is None else await self._compare(case, output, expected)
        return _ruled(outcome, Ruling(why) if why else Ruling("", True, case.score or 0))

    async def _compare(
        self, case: Case, output: bytes | OutputStream, expected: Content
    ) -> str | None:
        grading = self._grading
        is_icpc = grading.protocol == "icpc"
        rule = (
            Rule.of_flags(case.checker_args)
            if is_icpc
            else Rule.of(grading.compare, grading.tolerance)
        )
        if isinstance(output, OutputStream):
            return (
                None if output.is_as_expected else await asyncio.to_thread(output.difference, rule)
            )
        assert isinstance(expected, bytes)
        if len(output) + len(expected) > _COMPARED_INLINE_BYTES:
            return await asyncio.to_thread(difference, output, expected, rule)
        return difference(output, expected, rule)

    async def _check(
        self,
        stack: contextlib.ExitStack,
        checker: Program,
        case: Case,
        outcome: Outcome,
        contents: tuple[Content, Content, Content],
    ) -> Graded:
        given, output, expected = contents
        files, is_icpc = {"input": given, "expected": expected}, self._grading.protocol == "icpc"
        files |= {} if is_icpc else {"output": output}
        stdin, attachments = await _as_stdin(stack, output if is_icpc else b"")
        request, attached = checkers.prepare(checker.request, self._grading, case, files)
        try:
            checked = await checker.execute(
                request, stdin, attachments=attachments._replace(files=attached)
            )
        except Failure as failure:
            return Graded(outcome._replace(judgement=failure.judgement))
        self.spent_ms += checked.duration_ms
        ruling = checkers.rule("checker", request, self._grading, case, checked, output)
        return _ruled(outcome, ruling)

    async def _interact(
        self,
        stack: contextlib.ExitStack,
        case: Case,
        request: RunRequest,
        given: Content,
        expected: Content | None,
    ) -> Graded:
        solution, checker, interactor = self._programs
        assert interactor
        files = {"input": given, "expected": expected or b""}
        own, attached = checkers.prepare(interactor.request, self._grading, case, files)
        # Its waiting for the solution must not count against it.
        allowed_ms = own.limits.wall_clock_ms
        limits = own.limits._replace(
            wall_clock_ms=allowed_ms + request.limits.wall_clock_ms,
            cpu_ms=own.limits.cpu_ms or allowed_ms,
        )
        own = own._replace(limits=limits, collect=("output",) if checker else own.collect)

        def rule(judged: Outcome) -> Ruling:
            return checkers.rule("interactor", own, self._grading, case, judged, b"")

        async with self._core() as core:
            sides = (
                Side(solution, request, Attachments(core=core)),
                Side(interactor, own, Attachments(attached)),
            )
            outcome, judged = await interact(*sides, lambda judged: rule(judged).passed)
        self.spent_ms += max(outcome.duration_ms, judged.duration_ms if judged else 0)
        if not judged or outcome.judgement.verdict != "ok":
            return Graded(outcome)
        if not (ruling := rule(judged)).passed or not checker or (judged.exit and judged.exit.code):
            return _ruled(outcome, ruling)
        if judged.files_truncated:
            too_long = "The interactor wrote more for the checker than limits.collectBytes allows."
            return _ruled(outcome, Ruling(too_long, is_broken=True))
        written = judged.files[0].content if judged.files else b""
        return await self._check(stack, checker, case, outcome, (given, written, expected or b""))


def _owned(stack: contextlib.ExitStack, content: Content) -> Content:
    return content if isinstance(content, bytes) else stack.enter_context(content)


async def _as_stdin(stack: contextlib.ExitStack, content: Content) -> tuple[Stdin, Attachments]:
    if isinstance(content, bytes):
        return Stdin(content, closed=True), NO_ATTACHMENTS
    file = stack.enter_context(await asyncio.to_thread(for_a_guest, content))
    return Stdin(closed=True), Attachments(stdin=file.fileno())


def _with_stream(outcome: Outcome, stream: OutputStream, most_bytes: int) -> Outcome:
    is_cut = outcome.truncated or stream.size > len(stream.start)
    outcome = outcome._replace(stdout=to_text(stream.start, "base64"), truncated=is_cut)
    if not stream.is_excessive:
        return outcome
    message = f"The program wrote more than {format_bytes(most_bytes)} of output."
    return outcome._replace(judgement=Judgement("output_limit", None, message))
