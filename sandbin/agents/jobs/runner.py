"""Claims jobs and carries them out, in a server or in a worker."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from sandbin._errors import Conflict, SandbinError, StoreError, StoreUnreachable
from sandbin.agents.delivery import pull_request as delivery
from sandbin.agents.delivery import refresh
from sandbin.agents.jobs import capture, provision, rebase, turn
from sandbin.agents.jobs import queue as jobs
from sandbin.agents.jobs.claim import Claim, SandboxTooSmall
from sandbin.agents.jobs.queue import ClaimLost, Deferred, Job, PermanentError, RetryableError
from sandbin.agents.service import POLL_S, AgentService, wait_briefly
from sandbin.agents.session.journal import LockedJournal, read_event
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.tenants import OPERATOR

_log = logging.getLogger("sandbin")

_KINDS: dict[
    str, tuple[Callable[[Claim], Awaitable[None]], Callable[[Claim, LockedJournal, str], None]]
] = {
    "provision": (provision.provision, provision.give_up),
    "turn": (turn.take_turn, turn.give_up),
    "capture": (capture.capture, capture.give_up),
    "deliver": (delivery.deliver, delivery.give_up),
    "merge": (delivery.merge, delivery.give_up),
    "rebase": (rebase.rebase, rebase.give_up),
    "refresh": (refresh.refresh, refresh.give_up),
}
_IDLE_S = 2
# The retry delay for a job that outgrew the small sandbox. It is longer than usual because each
# retry first fills the small sandbox again.
_OUTGROWN_MS = 30_000


def _reschedule(journal: LockedJournal, job: Job, failure: RetryableError) -> None:
    counted = not isinstance(failure, Deferred)
    wait_ms = max(failure.wait_ms, jobs.backoff_ms(job.attempts if counted else 0))
    jobs.reschedule(journal, job, wait_ms, counted=counted)
    if counted or read_event(journal.sql, journal.id, journal.cursor).get("message") != str(
        failure
    ):
        journal.add("job_delayed", job=job.kind, message=str(failure), waitMs=wait_ms)


class JobRunner:
    def __init__(self, agents: AgentService, *, among_workers: bool = False) -> None:
        """With `among_workers`, turns whose CLI is missing here are left to other workers."""
        self._agents = agents
        self._among_workers = among_workers
        self._running: dict[asyncio.Task[None], Claim] = {}
        self._stopping = False
        self._looking = asyncio.create_task(self._look_for_work())

    async def _look_for_work(self) -> None:
        agents = self._agents
        while not self._stopping:
            agents.work_arrived.clear()
            found = False
            if stores := agents.workspaces.stores.made:
                try:
                    found = await self._claim_some(stores)
                except StoreUnreachable:
                    pass
                except SandbinError as error:
                    _log.warning("agents' jobs could not be claimed: %s", error)
            is_quiet = not (found or self._among_workers)
            await wait_briefly(agents.work_arrived, _IDLE_S if is_quiet else POLL_S)

    def _has_room(self, job: Job) -> bool:
        """Return whether a slot is free for the job.

        Turns are slow, so other jobs have separate slots. A tenant that already has a slot may not
        take the last one.
        """
        is_turn, most = job.kind == "turn", self._agents.settings.agent_concurrency
        alike = [c.job.tenant for c in self._running.values() if (c.job.kind == "turn") == is_turn]
        return len(alike) < most - (job.tenant != OPERATOR.name and job.tenant in alike)

    async def _claim_some(self, stores: Stores) -> bool:
        """Claim and start the jobs that can run now. Returns whether the queue has any jobs."""
        threads, running = self._agents.threads, self._running
        if not await threads(jobs.has_jobs, stores.database):
            return False
        for job in await threads(jobs.unclaimed, stores, {c.job[:2] for c in running.values()}):
            if self._stopping or not self._has_room(job):
                continue
            if self._among_workers:
                command_registry = await self._agents.workspaces.command_registry()
                if not await threads(command_registry.has_program, job.program or "git"):
                    continue
            if claimed := await threads(jobs.claim, stores, job):
                stores.holder.holding.add(claim := Claim(self._agents, stores, claimed))
                running[task := asyncio.create_task(self._carry_out(claim))] = claim
                task.add_done_callback(self._on_done)
        return True

    def _on_done(self, task: asyncio.Task[None]) -> None:
        claim = self._running.pop(task)
        claim.stores.holder.holding.discard(claim)
        self._agents.work_arrived.set()

    async def _attempt(self, claim: Claim) -> Exception | None:
        try:
            if claim.job.attempts >= jobs.MAX_ATTEMPTS:
                return PermanentError(f"it was cut short {claim.job.attempts} times")
            await _KINDS[claim.job.kind][0](claim)
        except SandboxTooSmall:
            claim.is_small = False
            again = await self._attempt(claim)
            return Deferred(str(again), _OUTGROWN_MS) if isinstance(again, Deferred) else again
        except (PermanentError, RetryableError) as failure:
            return failure
        except SandbinError as error:
            reason = error.reason if isinstance(error, Conflict) else None
            if claim.stopping or reason in ("busy", "lease_lost"):
                return Deferred(
                    "sandbin was stopping" if claim.stopping else "its files were in use"
                )
            return (
                RetryableError(str(error))
                if isinstance(error, StoreError)
                else PermanentError(str(error))
            )
        except Exception:
            _log.exception("an agent's job failed inside sandbin")
            return RetryableError("sandbin failed; its log has the cause")
        return None

    async def _carry_out(self, claim: Claim) -> None:
        if not (failure := await self._attempt(claim)):
            return
        job = claim.job

        def record(journal: LockedJournal) -> None:
            has_more = isinstance(failure, Deferred) or job.attempts + 1 < jobs.MAX_ATTEMPTS
            if isinstance(failure, RetryableError) and has_more:
                _reschedule(journal, job, failure)
            else:
                _KINDS[job.kind][1](claim, journal, str(failure))

        try:
            await claim.write(record)
        except ClaimLost:
            pass
        except SandbinError:  # the job stays claimed by this process, and a later poll retries it
            await asyncio.sleep(POLL_S)

    async def drain(self, grace_s: float) -> None:
        """Stop claiming jobs, wait for the running ones, and drain the workspace service too.

        A turn still running after `grace_s` is interrupted, and its files are kept.
        """
        loop = asyncio.get_running_loop()
        deadline, self._stopping = loop.time() + grace_s, True
        self._agents.work_arrived.set()
        await asyncio.shield(self._looking)
        if self._running and grace_s:
            await asyncio.wait(self._running, timeout=grace_s)
        for claim in self._running.values():
            claim.stopping = True
        await self._agents.workspaces.drain(max(0, deadline - loop.time()))

    async def close(self) -> None:
        await self.drain(0)
        if self._running:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*self._running), _IDLE_S * 5)
        self._agents.upstream.threads.close()
