"""One database, as every queue and journal in this process shares it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import cycle
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from ..._core.base.clock import Deadline, steady
from ..._core.base.errors import TimedOut
from ..._core.waiting.threads import DRAIN_SECONDS, ForkSafeLock, ProcessState, WorkerQueue
from ..._core.waiting.waiter import Waiter
from .driver import Driver, Row, StoreError, Tx
from .leases import Leases
from .sqlite import SQLite
from .watcher import Watcher

type Job[T] = Callable[[Tx], T]
Location = str | os.PathLike[str]

PAGE = 1000
SILENCE_SECONDS = 30.0
"""How long a caller waits for a database that commits nothing."""
_POSTGRES = ("postgresql://", "postgres://")


class Database(ProcessState):
    """Its methods block, but for the async and `_soon` ones, which share a few threads.

    A job may be run twice, so it must change nothing outside the database.
    """

    def __init__(self, location: str, driver: Driver) -> None:
        self.location, self.name, self._driver = location, driver.name, driver
        self._committed_at = -SILENCE_SECONDS
        self._queues: WeakSet[WorkerQueue[Any]] = WeakSet()
        self._writers = [self.queue(self._write_all, driver.batch) for _ in range(driver.writers)]
        self._readers = cycle([self.queue(self._read_all) for _ in range(driver.writers)])
        super().__init__()

    def reset(self) -> None:
        self.watcher = Watcher(self._driver)
        self.leases = Leases(self.write)

    def queue[T](self, do: Callable[[list[T]], Sequence[object]], batch: int = 1) -> WorkerQueue[T]:
        """A worker queue that is given time to finish by `close`, and at exit."""
        queue = WorkerQueue(do, batch, StoreError)
        with _lock:
            self._queues.add(queue)
        return queue

    def read[T](self, job: Job[T]) -> T:
        with self._driver.begin(write=False) as tx:
            return job(tx)

    def write[T](self, job: Job[T]) -> T:
        with self.transaction() as tx:
            return job(tx)

    @contextmanager
    def transaction(self) -> Iterator[Tx]:
        """Its changes are on disk when the block ends."""
        with self._driver.begin(write=True) as tx:
            yield tx
            if tx.changed:
                tx.stamp()
        self._committed_at = steady()
        if tx.announced:
            self.watcher.notify(tx.announced)

    def rows(self, sql: str, *values: Any, is_slow: bool = False) -> list[Row]:
        """Read with one statement. `is_slow` says that it may go through a whole table."""
        with self._driver.begin(write=False) as tx:
            if is_slow:
                tx.expect_slow_query()
            return tx.rows(sql, *values)

    def scan(self, sql: str, after: Row, *values: Any) -> Iterator[Row]:
        """Stream a query by pages. Its rows begin with the key that it takes first, as `after`."""
        while rows := self.rows(f"{sql} LIMIT {PAGE}", *after, *values, is_slow=True):
            yield from rows
            after = rows[-1][: len(after)]

    def write_together[T](self, job: Job[T]) -> T:
        """Like `write`, but a job that must wait anyway shares the next commit with others.

        Not always through `write_soon`: on PostgreSQL, one locked row would hold up the rest.
        """
        return self.write_soon("", job).result() if self._driver.is_busy() else self.write(job)

    def read_soon[T](self, job: Job[T]) -> Future[T]:
        return next(self._readers).put(job)

    def write_soon[T](self, key: str, job: Job[T]) -> Future[T]:
        """Jobs with the same key are written in order."""
        return self._writers[hash(key) % len(self._writers)].put(job)

    async def fetch[T](self, waiter: Waiter, job: Job[T], timeout: float | None = None) -> T:
        return await self.result(waiter, self.read_soon(job), timeout)

    async def result[T](self, waiter: Waiter, work: Future[T], timeout: float | None = None) -> T:
        """Wait for a job. Raises `StoreError` at the timeout, or if the database falls silent."""
        deadline, seconds = Deadline(timeout), SILENCE_SECONDS
        while True:
            try:
                return await waiter.result(work, deadline.at_most(seconds))
            except TimedOut:
                # In a burst, a job waits long behind this process's others, and nothing is wrong.
                seconds = self._committed_at + SILENCE_SECONDS - steady()
                if deadline.passed() or seconds <= 0:
                    raise StoreError(f"{self.name} does not answer") from None

    def close(self) -> None:
        self._drain(Deadline(DRAIN_SECONDS))
        self._driver.close()

    def at_exit(self, deadline: Deadline) -> None:
        # A cancelled call does not wait for its withdrawal or its last record.
        self._drain(deadline)
        if self.location.startswith(_POSTGRES):
            self._driver.close()

    def _drain(self, deadline: Deadline) -> None:
        with _lock:
            queues = list(self._queues)
        for queue in queues:
            queue.drain(deadline)

    def _read_all(self, jobs: list[Job[Any]]) -> list[Any]:
        return [self.read(job) for job in jobs]

    def _write_all(self, jobs: list[Job[Any]]) -> list[Any]:
        objections: list[Exception] = []

        def run_all(tx: Tx) -> list[Any]:
            try:
                return [job(tx) for job in jobs]
            except Exception as error:
                objections.append(error)
                raise

        try:
            return self.write(run_all)
        except Exception as error:
            # The database's own failure is another object, because the driver translates it.
            if len(jobs) == 1 or error not in objections:
                return [error] * len(jobs)
        # One job's objection must not fail the others.
        return [self._write_all([job])[0] for job in jobs]


_databases: WeakValueDictionary[tuple[str, bool], Database] = WeakValueDictionary()
_lock = ForkSafeLock()


def database_at(url: Location, create: bool) -> Database:
    """Check the location, without connecting."""
    location = _locate(url)
    with _lock:
        database = _databases.get((location, create))
        if database is None:
            if location.startswith(_POSTGRES):
                from .postgres import Postgres

                driver: Driver = Postgres(location, create)
            else:
                driver = SQLite(location, create)
            database = _databases[location, create] = Database(location, driver)
    return database


def _locate(url: Location) -> str:
    text = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(text, str):
        raise TypeError(f"give a file path or a postgresql:// URL, not {type(url).__name__}")
    if text.startswith(_POSTGRES):
        return text
    # Neither is quoted in full, because it may hold a password.
    if scheme := re.match(r"\s*[A-Za-z][\w+.-]+:/+", text):
        raise ValueError(
            f"{scheme[0]!r} is not supported; give a file path for SQLite, or a postgresql:// URL"
        )
    # Taken for a path, a mistyped URL would be quoted in every error.
    if re.search(r"^\s*(host|dbname|user|password|port)\s*=|[^:]{2}:[^/]*@", text):
        raise ValueError("write a PostgreSQL connection as a postgresql:// URL")
    if not text.strip() or text == ":memory:" or "\0" in text:
        raise ValueError(f"a durable store needs a file path or a postgresql:// URL, not {text!r}")
    # Resolved now, so that a later change of folder cannot start a second database.
    return os.path.realpath(os.path.expanduser(text))
