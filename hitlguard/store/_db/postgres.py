"""PostgreSQL, through psycopg.

Nothing but `LISTEN` outlasts a transaction, because a pooler may give the next one another session.
"""

import os
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ClassVar
from urllib.parse import unquote
from weakref import WeakValueDictionary

from ..._core.arguments.secrets import scrub, spellings
from ..._core.base.clock import steady
from ..._core.base.errors import needs_extra
from . import driver, schema
from .driver import Changes, Driver, Row, StoreError, Tx, key_of
from .pool import Pool

with needs_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.pq import TransactionStatus

_CHANNEL = "hitlguard"
_CONNECTIONS = 4
# Two queues may each listen, and one must be left for the work.
_FEWEST_CONNECTIONS = 3
# Between looks at the watched requests: while listening, and behind a pooler.
_CHECK_SECONDS = 5
_POLL_SECONDS = 0.1
_SLOW_QUERY_SECONDS = 600
# Without these, a server that vanished holds a query for minutes. A URL overrides them.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 20_000}
_REQUIRED = {
    "autocommit": True,
    # From a SQL_ASCII database, psycopg would otherwise return text as bytes.
    "client_encoding": "UTF8",
    "prepare_threshold": None,
}
_NOW = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
# New tables must belong with the old ones, whoever migrates and whatever their search path is.
_AS_OWNER = """
SELECT set_config('role', tableowner, true),
    set_config('search_path', quote_ident(schemaname), true)
FROM pg_tables WHERE tablename = 'hitlguard_meta' AND schemaname = ANY(current_schemas(false))
ORDER BY array_position(current_schemas(false), schemaname) LIMIT 1
"""
_PASSWORD = re.compile(r"://[^:/]*:(.*)@|[?&]\w*password=([^&]*)")


class _NoReply(psycopg.OperationalError):
    pass


class Connection(psycopg.Connection[Any]):
    """Closes when a reply is overdue, so that what it had begun cannot be committed later.

    A frozen server enforces none of its own timeouts, and its kernel still answers keepalives.
    """

    reply_seconds: float = 2 * driver.LOCK_TIMEOUT_SECONDS

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().wait(_within(self.reply_seconds, gen), *args, **kwargs)
        except _NoReply:
            self.close()
            raise


def _within(seconds: float, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    # psycopg resumes an exchange several times a second, whether or not its socket is ready.
    end = steady() + seconds
    try:
        awaited = next(exchange)
        while steady() < end:
            awaited = exchange.send((yield awaited))
    except StopIteration as done:
        return done.value
    raise _NoReply(f"the server did not answer within {seconds:g} seconds")


class _Tx(Tx):
    for_update = " FOR UPDATE"

    def execute(self, sql: str, values: Sequence[Any] = ()) -> Any:
        return self._connection.execute(sql.replace("?", "%s"), values or None)

    def now(self) -> int:
        return int(self.rows(_NOW)[0][0])

    def lock(self, name: str) -> None:
        self.rows("SELECT pg_advisory_xact_lock(?)", int(key_of(_CHANNEL, name)[:15], 16))

    def has_table(self, name: str) -> bool:
        # Not `to_regclass`, whose cache may not know what was made while this waited for a lock.
        on_path = "schemaname = ANY(current_schemas(false))"
        return bool(self.rows(f"SELECT 1 FROM pg_tables WHERE tablename = ? AND {on_path}", name))

    def may_delete(self, table: str) -> bool:
        return bool(self.rows("SELECT has_table_privilege(?, 'DELETE')", table)[0][0])

    def expect_slow_query(self) -> None:
        self._connection.reply_seconds = _SLOW_QUERY_SECONDS

    def announce(self, id: str) -> None:
        super().announce(id)
        self.rows("SELECT pg_notify(?, ?)", _CHANNEL, id)


class Postgres(Driver):
    # Jobs that shared a transaction would lock rows in any order, and so could deadlock.
    batch = 1
    types: ClassVar = {
        "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "key": 'TEXT COLLATE "C"',
    }
    kind = "postgres"

    def __init__(self, url: str, create: bool) -> None:
        plain, size = _split_size(url)
        self.writers = size
        try:
            options = conninfo_to_dict(plain)
        except psycopg.Error:
            # Its text may quote the password.
            raise ValueError(
                "the PostgreSQL URL is not valid; write postgresql://user:password@host/name, "
                "with special characters percent-encoded"
            ) from None
        # With a stray @ or / in a password, libpq takes parts of it for the host or the name.
        written = [text for found in _PASSWORD.findall(url) for text in found if text]
        parts = [part for text in written for part in re.split("[@/:?]", text)]
        self._secrets = spellings([*written, *parts, *map(unquote, parts)])
        self.name = scrub(f"PostgreSQL database {options.get('dbname', '')}".strip(), self._secrets)
        self._options: dict[str, Any] = {**_DEFAULTS, **options, **_REQUIRED}
        self._create = create
        self._pool = _pools.setdefault(url, Pool(size))

    @contextmanager
    def begin(self, *, write: bool) -> Iterator[Tx]:
        with self._borrowed() as connection:
            try:
                yield _Tx(connection)
                connection.commit()
            except BaseException:
                with suppress(psycopg.Error):
                    connection.rollback()
                raise

    def listen(self, wanted: Callable[[], bool], watched: Callable[[], list[str]]) -> Changes:
        with self._borrowed(is_reused=False) as connection:
            connection.commit()
            connection.reply_seconds = _CHECK_SECONDS + 1
            yield from _changes(connection, wanted, watched)

    def close(self) -> None:
        self._pool.close_idle()

    @contextmanager
    def _borrowed(self, *, is_reused: bool = True) -> Iterator[Connection]:
        pid = os.getpid()
        with self._explained(), self._pool.turn(driver.LOCK_TIMEOUT_SECONDS) as is_in_time:
            if not is_in_time:
                raise StoreError(f"{self.name}: all of this process's connections are busy")
            connection = self._begun()
            try:
                yield connection
            finally:
                if os.getpid() != pid:
                    pass  # To close an inherited connection would end the parent's session.
                elif is_reused and connection.info.transaction_status == TransactionStatus.IDLE:
                    self._pool.put(connection)
                else:
                    connection.close()

    def _begun(self) -> Connection:
        """A connection whose transaction has just begun, so that a restart costs nobody a call."""
        idle: Connection | None = self._pool.take()
        if idle:
            try:
                with _closed_on_error(idle):
                    _begin(idle)
                return idle
            except psycopg.Error:
                self._pool.close_idle()  # The others are as dead.
        with _closed_on_error(connection := Connection.connect(**self._options)):
            _begin(connection)
            tx = _Tx(connection)
            if (version := schema.version_of(tx, self, required=not self._create)) < schema.VERSION:
                self._migrate(tx, version)
                connection.commit()
                _begin(connection)
        return connection

    def _migrate(self, tx: Tx, version: int) -> None:
        try:
            tx.expect_slow_query()
            tx.rows(_AS_OWNER)
            schema.migrate(tx, self)
        except psycopg.errors.InsufficientPrivilege:
            if not version:
                raise
            raise schema.needs_owner(self, version) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            # The further lines may quote a row.
            cause = scrub(str(error).partition("\n")[0], self._secrets)
            raise StoreError(f"{self.name}: {cause}") from None


# By URL, so that the limit holds for the process, whatever else its queues and journals differ in.
_pools: WeakValueDictionary[str, Pool] = WeakValueDictionary()


def _split_size(url: str) -> tuple[str, int]:
    """The URL without `connections=`, which libpq would refuse, and that number."""
    start, mark, query = url.rpartition("?")
    parts = query.split("&")
    sizes = [part.partition("=")[2] for part in parts if part.startswith("connections=")]
    if not (mark and sizes):
        return url, _CONNECTIONS
    if not re.fullmatch("[0-9]{1,4}", sizes[-1]) or int(sizes[-1]) < _FEWEST_CONNECTIONS:
        raise ValueError(f"connections must be a whole number from {_FEWEST_CONNECTIONS} to 9999")
    rest = "&".join(part for part in parts if not part.startswith("connections="))
    return f"{start}?{rest}" if rest else start, int(sizes[-1])


@contextmanager
def _closed_on_error(connection: Connection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise


def _begin(connection: Connection) -> None:
    seconds = connection.reply_seconds = driver.LOCK_TIMEOUT_SECONDS
    connection.execute(
        # The locking relies on each statement seeing what was committed before it.
        "BEGIN ISOLATION LEVEL READ COMMITTED;"
        f"SET LOCAL lock_timeout = {seconds * 1000:.0f};"
        # A frozen client must not keep its locks.
        "SET LOCAL idle_in_transaction_session_timeout = '60s';"
        "SELECT set_config('synchronous_commit', 'on', true)"
        " WHERE current_setting('synchronous_commit') = 'off'"
    )
    # Longer than a wait for a lock, so that the server gets to name that cause itself.
    connection.reply_seconds = 2 * seconds


def _changes(
    connection: Connection, wanted: Callable[[], bool], watched: Callable[[], list[str]]
) -> Changes:
    """Listen if this is a session of its own. Poll either way, in case a pooler went unnoticed."""
    tx = _Tx(connection)
    # A pooler makes up the process id that it gives its client.
    listens = tx.rows("SELECT pg_backend_pid()") == [(connection.info.backend_pid,)]
    if listens:
        connection.execute(f"LISTEN {_CHANNEL}")
    yield None
    seen: set[Row] = set()
    while wanted():
        if listens:
            for notice in connection.notifies(timeout=_CHECK_SECONDS):
                yield [notice.payload]
                if not wanted():
                    return
        else:
            time.sleep(_POLL_SECONDS)
        # A stamp changes with each announcement, and not when a lease is renewed.
        sql = "SELECT id, stamp FROM hitlguard_requests WHERE id = ANY(?)"
        before, seen = seen, set(tx.rows(sql, watched()))
        yield [id for id, _ in seen - before]
