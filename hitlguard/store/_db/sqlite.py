"""SQLite, in WAL mode with a full sync on every commit."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakSet, finalize

from ..._core.base.clock import now, steady
from ..._core.waiting.threads import ForkSafeLock, around_fork
from . import driver, schema
from .driver import Changes, Driver, StoreError, Tx, to_micros

# Seconds between looks for another process's decisions. SQLite has no way to signal them.
_POLL_SECONDS = 0.008
_KEPT_CHANGES = 1000


class _Tx(Tx):
    def now(self) -> int:
        return to_micros(now())

    def lock(self, name: str) -> None:
        """A writer already has the whole file to itself."""

    def has_table(self, name: str) -> bool:
        return bool(self.rows("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def announce(self, id: str) -> None:
        super().announce(id)
        seq = self.execute("INSERT INTO hitlguard_changes (id) VALUES (?)", [id]).lastrowid
        if seq and seq % _KEPT_CHANGES == 0:
            self.change("DELETE FROM hitlguard_changes WHERE seq <= ?", seq - _KEPT_CHANGES)


class _Slot:
    """One connection, for one thread at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: sqlite3.Connection | None = None

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection:
            connection.close()


class SQLite(Driver):
    writers = 1
    batch = 200
    types: ClassVar = {"serial": "INTEGER PRIMARY KEY", "key": "TEXT"}
    kind = "sqlite"

    def __init__(self, path: str, create: bool) -> None:
        self.name, self._create = path, create
        self._slots = self._writer, self._reader, self._listener = _Slot(), _Slot(), _Slot()
        with _forking:
            _slots.update(self._slots)
        for slot in self._slots:
            # Not at exit, when a daemon thread may still be using it.
            finalize(self, slot.disconnect).atexit = False

    @contextmanager
    def begin(self, *, write: bool) -> Iterator[Tx]:
        with self._using(self._writer if write else self._reader) as connection, connection:
            if write:
                connection.execute("BEGIN IMMEDIATE")
            yield _Tx(connection)

    def is_busy(self) -> bool:
        return self._writer.lock.locked()

    def listen(self, wanted: Callable[[], bool], watched: Callable[[], list[str]]) -> Changes:
        ((last,),) = self._look("SELECT coalesce(max(seq), 0) FROM hitlguard_changes")
        yield None
        while wanted():
            time.sleep(_POLL_SECONDS)
            if rows := self._look("SELECT seq, id FROM hitlguard_changes WHERE seq > ?", last):
                yield [id for _, id in rows] if min(rows)[0] == last + 1 else None
                last = max(rows)[0]

    def close(self) -> None:
        for slot in self._slots:
            with slot.lock:
                slot.disconnect()

    def _look(self, sql: str, *values: Any) -> list[Any]:
        with self._using(self._listener) as connection:
            return connection.execute(sql, values).fetchall()

    @contextmanager
    def _using(self, slot: _Slot) -> Iterator[sqlite3.Connection]:
        # Behind a locked file, each writer would otherwise wait out the timeouts of all before it.
        seconds = driver.LOCK_TIMEOUT_SECONDS if slot is self._writer else -1
        if not slot.lock.acquire(timeout=seconds):
            raise StoreError(f"{self.name}: database is locked")
        try:
            yield slot.connection or self._connect(slot)
        except sqlite3.Error as error:
            slot.disconnect()
            raise StoreError(f"{self.name}: {error}") from error
        finally:
            slot.lock.release()

    def _connect(self, slot: _Slot) -> sqlite3.Connection:
        self._find_file()
        uri = f"{Path(self.name).as_uri()}?mode=rw"
        connection = sqlite3.connect(
            uri,
            timeout=driver.LOCK_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        try:
            tx = _Tx(connection)
            tx.change("PRAGMA synchronous = FULL")
            tx.change("PRAGMA fullfsync = ON")  # On macOS, a plain sync stops at the drive's cache.
            if (version := schema.version_of(tx, self, required=not self._create)) < schema.VERSION:
                if version and not os.access(self.name, os.W_OK):
                    raise schema.needs_owner(self, version)
                _use_wal(tx)
                with connection:
                    tx.change("BEGIN IMMEDIATE")
                    schema.migrate(tx, self)
        except BaseException:
            connection.close()
            raise
        slot.connection = connection
        return connection

    def _find_file(self) -> None:
        if not self._create:
            if not os.path.isfile(self.name):
                raise StoreError(f"there is no database at {self.name}")
            return
        # SQLite would let everyone read a new file. It gives its side files the same mode.
        try:
            # Closing a file drops the process's locks on it, so no thread may connect meanwhile.
            with _creating, suppress(FileExistsError):
                os.close(os.open(self.name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError as error:
            raise StoreError(f"cannot create {self.name}: {error.strerror}") from error


def _use_wal(tx: Tx) -> None:
    # SQLite does not always wait for the lock that this needs, because that could deadlock.
    end = steady() + driver.LOCK_TIMEOUT_SECONDS
    while True:
        try:
            tx.rows("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or steady() > end:
                raise
            time.sleep(_POLL_SECONDS)


# A child inherits SQLite's belief that it holds the parent's file locks, but not the locks. Even
# new connections share that belief, so none may be open at the moment of a fork.
_slots: WeakSet[_Slot] = WeakSet()
_held: list[_Slot] = []
_forking = threading.Lock()
_creating = ForkSafeLock()


def _before_fork() -> None:
    _forking.acquire()
    for slot in list(_slots):
        slot.lock.acquire()
        _held.append(slot)
        slot.disconnect()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _forking.release()


around_fork(_before_fork, _after_fork)
