"""Work that is owed, as rows. Each claim has a higher fence, and only the highest may write."""

import random
from collections.abc import Collection
from typing import Literal, NamedTuple

from sandbin._errors import Conflict, NotFound
from sandbin.agents.session.journal import LockedJournal
from sandbin.store.database import Sql, Transaction, marks
from sandbin.workspace.registry.stores import Stores
from sandbin.workspace.registry.tenants import OPERATOR
from sandbin.workspace.versions.holders import now_ms

Kind = Literal["provision", "turn", "capture", "deliver", "merge"]
MAX_ATTEMPTS = 8
_ONE = "session = ? AND cause = ?"
_IN_GOOD_STANDING = f"(tenant = '{OPERATOR.name}' OR tenant IN (SELECT name FROM tenants))"
_CANDIDATES = 500


class Job(NamedTuple):
    session: str
    cause: int
    tenant: str
    kind: Kind
    program: str
    attempts: int  # that have failed
    fence: int
    holder: str | None


class ClaimLost(Conflict):
    def __init__(self) -> None:
        super().__init__("this job went to another process, or was withdrawn", "lease_lost")


class PermanentError(Exception):
    """For good. The message is for the journal."""


class RetryableError(Exception):
    """A failure that another attempt may not meet. `wait_ms` is the least to wait."""

    def __init__(self, message: str, wait_ms: int = 0) -> None:
        super().__init__(message)
        self.wait_ms = wait_ms


class Deferred(RetryableError):
    """It waits for room, which is no fault of the job and costs it no attempt."""


def backoff_ms(attempts: int) -> int:
    return int(random.uniform(0.75, 1.25) * 1000 * 2**attempts)


def add(entry: LockedJournal, kind: Kind, cause: int, program: str = "") -> None:
    """Only a process that has `program` claims it."""
    lane = "delivery" if kind in ("deliver", "merge") else "work"
    entry.sql.rows(
        "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, 0, 0, NULL, ?, 0)",
        entry.id,
        cause,
        entry.tenant,
        lane,
        kind,
        program,
        now_ms(),
    )


def remove(entry: LockedJournal, cause: int) -> None:
    entry.sql.rows(f"DELETE FROM jobs WHERE {_ONE}", entry.id, cause)


def cancel(entry: LockedJournal, cause: int) -> bool:
    """Returns False if that was asked before."""
    asking = f"UPDATE jobs SET cancelled = 1 WHERE {_ONE} AND cancelled = 0 RETURNING 1"
    return bool(entry.sql.rows(asking, entry.id, cause))


def pass_to_capture(entry: LockedJournal, cause: int) -> None:
    """In the turn's own place, so that the next turn waits for it."""
    entry.sql.rows(
        f"""UPDATE jobs SET kind = 'capture', program = '', attempts = 0, fence = fence + 1,
        holder = NULL, cancelled = 0 WHERE {_ONE}""",
        entry.id,
        cause,
    )


def put_off(entry: LockedJournal, job: Job, wait_ms: int, *, counted: bool) -> None:
    entry.sql.rows(
        f"UPDATE jobs SET holder = NULL, due_at = ?, attempts = attempts + ? WHERE {_ONE}",
        now_ms() + wait_ms,
        int(counted),
        job.session,
        job.cause,
    )


def is_cancelled(sql: Sql, job: Job) -> bool:
    """A revoked tenant's are. Raises ClaimLost."""
    rows = sql.rows(
        f"""SELECT cancelled, {_IN_GOOD_STANDING} FROM jobs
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
    """The only way that a job writes."""
    try:
        entry = LockedJournal(sql, job.tenant, job.session)
    except NotFound:
        raise ClaimLost from None
    is_cancelled(sql, job)
    return entry


def any_owed(sql: Sql) -> bool:
    return bool(sql.rows("SELECT 1 FROM jobs LIMIT 1"))


def unclaimed(stores: Stores, running: Collection[tuple[str, int]]) -> list[Job]:
    """Those whose time has come, and that no live process has. A revoked tenant's wait."""
    sql, holder = stores.database, stores.holder
    others = [*dict.fromkeys(row[0] for row in sql.rows("SELECT holder FROM jobs") if row[0])]
    alive = [each for each in others if each != holder.id and holder.is_alive(sql, each)]
    rows = sql.rows(
        f"""SELECT {", ".join(Job._fields)} FROM jobs j WHERE due_at <= ?
        AND coalesce(holder, '') NOT IN ({marks(len(alive) + 1)})
        AND cause = (SELECT min(cause) FROM jobs WHERE session = j.session AND lane = j.lane)
        AND {_IN_GOOD_STANDING}
        ORDER BY kind = 'turn', due_at LIMIT ?""",
        now_ms(),
        "-",
        *alive,
        _CANDIDATES,
    )
    jobs = [job for job in map(Job._make, rows) if job[:2] not in running]
    return [job for job in jobs if not job.holder or job.holder in others]


def claim(stores: Stores, job: Job) -> Job | None:
    """A holder's death counts as an attempt, so a job that kills its process ends."""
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
