"""What the store needs from a database, so that its SQL is written once."""

import datetime as dt
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, Literal, NamedTuple

from ..._core.arguments.identity import key_of as key_of
from ..._core.base.errors import Refusal

LOCK_TIMEOUT_SECONDS = 10.0
"""Seconds to wait for a lock or a connection before giving up."""

Row = tuple[Any, ...]
Changes = Generator[Sequence[str] | None]

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MAX_LABEL = 200
_compact = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class StoreError(OSError):
    """The database could not be used. The text names the cause and holds no password."""


@contextmanager
def as_refusal() -> Iterator[None]:
    """Give the gate a failure as a `Refusal`. Of any other exception, it shows only the type."""
    try:
        yield
    except StoreError as error:
        raise Refusal("error", str(error)) from error


class Statements(NamedTuple):
    """A part of one version of the schema."""

    everywhere: str
    """Statements between semicolons. `{serial}` and `{key}` stand for the driver's `types`."""
    sqlite: Sequence[str] = ()
    postgres: Sequence[str] = ()


class Tx(ABC):
    """Runs SQL with `?` placeholders. Times are whole microseconds since 1970."""

    for_update: ClassVar[str] = ""
    """Ends a SELECT whose rows must not change until the transaction ends."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.announced: list[str] = []
        self.changed: list[int] = []
        """The `seq` of each request that has changed, for `stamp`."""

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Any:
        """Return a DB-API cursor."""
        return self._connection.execute(sql, values)

    @abstractmethod
    def now(self) -> int:
        """The time by the clock that decides expiry. Read it after taking locks."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Make other writers that lock this name wait until the transaction ends."""

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    def may_delete(self, table: str) -> bool:
        return True

    def expect_slow_query(self) -> None:  # noqa: B027
        """Say that this job may scan a whole table, so its silence is no sign of an outage."""

    def announce(self, id: str) -> None:
        """Wake those who watch this id, in every process, once the transaction commits."""
        self.announced.append(id)

    def stamp(self) -> None:
        """Number the changed requests in the order of commits. Call it last, to avoid deadlock."""
        # A stamp is at least the time, so that none is used again once the newest rows are pruned.
        # The clock is read before the lock is taken, because every other writer waits for that.
        now = self.now()
        self.lock("stamps")
        sql = (
            "UPDATE hitlguard_requests SET stamp = "
            "(SELECT coalesce(max(stamp) + 1, ?) FROM hitlguard_requests WHERE stamp >= ?) "
            "WHERE seq = ?"
        )
        for seq in dict.fromkeys(self.changed):
            self.change(sql, now, now, seq)

    def rows(self, sql: str, *values: Any) -> list[Row]:
        rows: list[Row] = self.execute(sql, values).fetchall()
        return rows

    def change(self, sql: str, *values: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        count: int = self.execute(sql, values).rowcount
        return count


class Driver(ABC):
    """Connects on first use, and again after a failure or `close`. Raises only `StoreError`."""

    name: str
    """Safe to show."""
    writers: int
    """How many transactions are worth running at once."""
    batch: ClassVar[int]
    """How many unrelated jobs may share a transaction."""
    types: ClassVar[dict[str, str]]
    """The column types that differ between databases."""
    kind: ClassVar[Literal["sqlite", "postgres"]]

    @abstractmethod
    def begin(self, *, write: bool) -> AbstractContextManager[Tx]:
        """With `write`, one durable transaction. Without, each statement stands alone."""

    def is_busy(self) -> bool:
        """Whether a write that began now would have to wait for another thread's."""
        return False

    @abstractmethod
    def listen(self, wanted: Callable[[], bool], watched: Callable[[], list[str]]) -> Changes:
        """Yield announced ids while `wanted()`. `None` says that any id may have been missed.

        Ids that are not among `watched()` may be left out.
        """

    @abstractmethod
    def close(self) -> None: ...


def pack(value: object) -> str:
    """JSON in plain ASCII, which survives NUL, lone surrogates and any server encoding."""
    return _compact(value)


def indexed(text: str | None) -> str | None:
    """A form of any text that fits an indexed column, and is equal only for equal texts."""
    if text is None:
        return None
    escaped = json.dumps(text)[1:-1]
    return escaped if len(escaped) <= _MAX_LABEL else escaped[:_MAX_LABEL] + key_of(text)


def to_micros(moment: dt.datetime) -> int:
    return (moment - _EPOCH) // dt.timedelta(microseconds=1)


def to_moment(micros: int) -> dt.datetime:
    return _EPOCH + dt.timedelta(microseconds=micros)
