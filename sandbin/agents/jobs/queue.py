"""The job queue, stored as database rows.

Each claim of a job increments its fencing token (`fence`). Only the latest claim may write.
"""

import random
from collections.abc import Collection
from typing import Literal, NamedTuple

from sandbin._errors import Conflict, NotFound
from sandbin.agents.session.journal import LockedJournal
from sandbin.store.database import Sql, Transaction, placeholders
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.tenants import OPERATOR
from sandbin.workspace.versions.holders import now_ms

Kind = Literal["provision", "turn", "capture", "rebase", "deliver", "merge", "refresh"]
MAX_ATTEMPTS = 8
_ONE = "session = ? AND cause = ?"
_TENANT_ACTIVE = f"(tenant = '{OPERATOR.name}' OR tenant IN (SELECT name FROM tenants))"
_CANDIDATES = 500


class Job(NamedTuple):
    """One row of the queue. `cause` is the cursor of the journal event that created the job."""

    session: str
    cause: int
    tenant: str
    kind: Kind
    program: str
    attempts: int  # failed attempts so far
    fence: int
    holder: str | None


class ClaimLost(Conflict):
    def __init__(self) -> None:
        super().__init__("this job went to another process, or was withdrawn", "lease_lost")


class PermanentError(Exception):
    """A failure that retrying will not fix. The message is written to the journal."""


class RetryableError(Exception):
    """A failure that a retry may fix. `wait_ms` is the minimum delay before retrying."""

    def __init__(self, message: str, wait_ms: int = 0) -> None:
        super().__init__(message)
        self.wait_ms = wait_ms


class Deferred(RetryableError):
    """The job must wait for resources. That is not its fault, so it does not use up an attempt."""


def backoff_ms(attempts: int) -> int:
    return int(random.uniform(0.75, 1.25) * 1000 * 2**attempts)


def add(journal: LockedJournal, kind: Kind, cause: int, program: str = "") -> None:
    """Queue a job. Only a process that has `program` installed will claim it."""
    lane = "delivery" if kind in ("deliver", "merge", "refresh") else "work"
    journal.sql.rows(
        "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, 0, 0, NULL, ?, 0)",
        journal.id,
        cause,
        journal.tenant,
        lane,
        kind,
        program,
        now_ms(),
    )


def remove(journal: LockedJournal, cause: int) -> None:
    journal.sql.rows(f"DELETE FROM jobs WHERE {_ONE}", journal.id, cause)


def cancel(journal: LockedJournal, cause: int) -> bool:
    """Mark a job as cancelled. Returns False if it already was."""
    asking = f"UPDATE jobs SET cancelled = 1 WHERE {_ONE} AND cancelled = 0 RETURNING 1"
    return bool(journal.sql.rows(asking, journal.id, cause))


def pass_to_capture(journal: LockedJournal, cause: int) -> None:
    """Convert a turn's job into a capture job.

    It keeps its position in the queue, so the next turn waits for the capture.
    """
    journal.sql.rows(
        f"""UPDATE jobs SET kind = 'capture', program = '', attempts = 0, fence = fence + 1,
        holder = NULL, cancelled = 0 WHERE {_ONE}""",
        journal.id,
        cause,
    )


def reschedule(journal: LockedJournal, job: Job, wait_ms: int, *, counted: bool) -> None:
    journal.sql.rows(
        f"UPDATE jobs SET holder = NULL, due_at = ?, attempts = attempts + ? WHERE {_ONE}",
        now_ms() + wait_ms,
        int(counted),
        job.session,
        job.cause,
    )


def is_cancelled(sql: Sql, job: Job) -> bool:
    """Return whether the job was cancelled or its tenant was revoked.

    Raises ClaimLost if this claim no longer holds.
    """
    rows = sql.rows(
        f"""SELECT cancelled, {_TENANT_ACTIVE} FROM jobs
        WHERE {_ONE} AND fence = ? AND holder = ?""",
        job.session,
        job.cause,
        job.fence,
        job.holder,
    )
    if not rows:
        raise ClaimLost
    return bool(rows[0][0] or not rows[0][1])


def fenced(sql: Transaction, job: Job) -> LockedJournal:
    """Lock and return the job's journal. Raises ClaimLost if this claim no longer holds.

    Every write by a job must go through this check.
    """
    try:
        journal = LockedJournal(sql, job.tenant, job.session)
    except NotFound:
        raise ClaimLost from None
    is_cancelled(sql, job)
    return journal


def has_jobs(sql: Sql) -> bool:
    return bool(sql.rows("SELECT 1 FROM jobs LIMIT 1"))


def unclaimed(stores: Stores, running: Collection[tuple[str, int]]) -> list[Job]:
    """Return the due jobs that no live process holds, except those of revoked tenants."""
    sql, holder = stores.database, stores.holder
    others = [*dict.fromkeys(row[0] for row in sql.rows("SELECT holder FROM jobs") if row[0])]
    alive = [each for each in others if each != holder.id and holder.is_alive(sql, each)]
    rows = sql.rows(
        f"""SELECT {", ".join(Job._fields)} FROM jobs j WHERE due_at <= ?
        AND coalesce(holder, '') NOT IN ({placeholders(len(alive) + 1)})
        AND cause = (SELECT min(cause) FROM jobs WHERE session = j.session AND lane = j.lane)
        AND {_TENANT_ACTIVE}
        ORDER BY kind = 'turn', due_at LIMIT ?""",
        now_ms(),
        "-",
        *alive,
        _CANDIDATES,
    )
    jobs = [job for job in map(Job._make, rows) if job[:2] not in running]
    return [job for job in jobs if not job.holder or job.holder in others]


def claim(stores: Stores, job: Job) -> Job | None:
    """Claim a job for this process. Returns None if it is no longer available.

    Taking over from a dead holder counts as a failed attempt, so a job that crashes its process is
    not retried forever.
    """
    own = stores.holder.id
    with stores.database.transaction() as sql:
        try:
            LockedJournal(sql, job.tenant, job.session)
        except NotFound:
            return None
        rows = sql.rows(
            f"""UPDATE jobs SET fence = fence + 1, holder = ?,
            attempts = attempts + CASE WHEN holder IS NULL THEN 0 ELSE 1 END
            WHERE {_ONE} AND fence = ? AND due_at <= ? RETURNING {", ".join(Job._fields)}""",
            own,
            job.session,
            job.cause,
            job.fence,
            now_ms(),
        )
        stores.holder.announce(sql)
    return Job._make(rows[0]) if rows else None
