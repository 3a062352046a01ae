"""Tracks which processes are alive.

Leases, pins and running commands last as long as the process that holds them, their holder.

A holder writes a heartbeat to the database every few seconds. It also locks and touches a file.
That lets other processes on the same machine see at once when it dies, and see that it is alive
while the database is busy.
"""

import contextlib
import logging
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from sandbin._errors import StoreError
from sandbin._forks import close_on_fork, no_fork
from sandbin.store.database import Database, Sql

_HAS_LOCKS = sys.platform != "win32"  # without file locks, only the heartbeat is used
if _HAS_LOCKS:
    import fcntl

_log = logging.getLogger("sandbin")
_FOLDER = "holders"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def try_lock(path: Path, flags: int = 0) -> int | None:
    """Try to lock a path.

    Returns a descriptor that holds the lock, or None if the path is already locked or is gone.
    """
    if not _HAS_LOCKS:
        return None
    try:
        with no_fork:
            fd = close_on_fork(os.open(path, os.O_RDONLY | flags, 0o600))
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(fd), path.stat()):  # its last holder may have removed it
            return fd
    except (BlockingIOError, FileNotFoundError):
        pass
    os.close(fd)
    return None


def is_in_use(data_dir: Path) -> bool:
    """Return whether any live process has a holder file in this data folder."""
    for path in (data_dir / _FOLDER).glob("*"):
        if lock := try_lock(path):
            os.close(lock)
        elif path.exists():
            return True
    return False


class Holder:
    """This process as a holder. It sends heartbeats, and checks whether other holders are alive."""

    def __init__(self, database: Database, data_dir: Path, lease_ms: int) -> None:
        self._database = database
        self._folder = folder = data_dir / _FOLDER
        self._lease_ms = lease_ms
        folder.mkdir(0o700, exist_ok=True)
        for path in folder.iterdir():
            if lock := try_lock(path):
                self._remove_holder(database, path, lock)
        while True:
            self.id = secrets.token_hex(8)
            self._lock = try_lock(folder / self.id, os.O_CREAT)
            if self._lock is not None or not _HAS_LOCKS:
                break
        self.holding: set[object] = set()  # no heartbeat is sent while this is empty
        self.pending_releases: list[
            Callable[[Sql], object]
        ] = []  # lease releases that failed, to be retried
        self._closing = threading.Event()
        self._heartbeat_threads = [
            threading.Thread(target=work, name="sandbin pulse", daemon=True)
            for work in (self._beat, self._touch)
        ]
        for pulse in self._heartbeat_threads:
            pulse.start()

    def announce(self, sql: Sql) -> None:
        """Write this process's heartbeat.

        Call it last in a transaction, since the process's other transactions wait for the same row.
        """
        sql.rows(
            """INSERT INTO holders VALUES (?, ?)
            ON CONFLICT (id) DO UPDATE SET alive_until = excluded.alive_until""",
            self.id,
            now_ms() + self._lease_ms,
        )

    def is_alive(self, sql: Sql, holder: str) -> bool:
        if holder == self.id:
            return True
        if lock := try_lock(self._folder / holder):
            os.close(lock)
            return False
        with contextlib.suppress(FileNotFoundError):
            if (self._folder / holder).stat().st_mtime > time.time():
                return True
        heard = "SELECT 1 FROM holders WHERE id = ? AND alive_until > ?"
        return bool(sql.rows(heard, holder, now_ms()))

    def _remove_holder(self, database: Database, path: Path, lock: int | None) -> None:
        try:
            with database.transaction() as sql:
                sql.rows("DELETE FROM holders WHERE id = ?", path.name)
            path.unlink(missing_ok=True)
        finally:
            if lock is not None:
                os.close(lock)

    def _touch(self) -> None:
        """Keep setting the holder file's mtime to the time at which this holder would expire."""
        while not self._closing.wait(max(0.01, self._lease_ms / 3000)):
            with contextlib.suppress(OSError):
                if self.holding and self._lock is not None:
                    os.utime(self._lock, (0, time.time() + self._lease_ms / 1000))

    def _beat(self) -> None:
        while not self._closing.wait(max(0.01, self._lease_ms / 3000)):
            try:
                while self.pending_releases:
                    with self._database.transaction() as sql:
                        self.pending_releases[0](sql)
                    del self.pending_releases[0]
                if self.holding:
                    with self._database.transaction() as sql:
                        self.announce(sql)
            except StoreError as error:
                _log.warning("leases could not be renewed: %s", error)

    def close(self) -> None:
        self._closing.set()
        for pulse in self._heartbeat_threads:
            pulse.join()
        with contextlib.suppress(StoreError):  # on failure, the next start cleans up
            self._remove_holder(self._database, self._folder / self.id, self._lock)
