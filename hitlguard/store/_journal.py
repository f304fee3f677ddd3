"""An audit listener that commits each event to a database."""

import datetime as dt
import json
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import from_json

from .._core.audit import telemetry
from .._core.audit.listeners import DurableListener
from .._core.base.clock import now, to_seconds
from .._core.base.records import AuditEvent
from . import _chains, _journal_pruning
from ._chains import BEFORE_ALL, COLUMNS, Head, Progress, Verification
from ._db.database import Location, database_at
from ._db.driver import Row, StoreError, Tx, indexed, pack, to_micros
from ._db.watcher import log
from ._entries import find
from ._search import checked_count
from ._vote import Vote

# Events to a commit. Their values must fit in one statement, which SQLite limits to 32,766.
_BATCH = 500

_logger = telemetry.logs.get_logger("hitlguard")


class StoredRejection(AuditEvent):
    """A no in the queue. Its reviewer's process and its tool's both send it, and one is kept."""

    __slots__ = ()


class Journal(DurableListener):
    """Keeps audit events in a SQLite file or at a `postgresql://` URL, in a hash chain.

    Give it to a guard as `audit=[journal]`. A tier-3 tool runs only once its approval is
    committed. It connects on first use, and makes its tables unless `create` is false.
    """

    def __init__(self, url: Location, *, create: bool = True) -> None:
        self.database = database_at(url, create)
        self.head: Head | None = None
        """The last row that this journal wrote."""
        self._writer_pid: int | None = None
        self._queue = self.database.queue(self._commit, _BATCH)

    def __repr__(self) -> str:
        return f"<Journal {self.database.name}>"

    def submit(self, event: AuditEvent) -> Future[Any]:
        return self._put(event)

    def _put(self, event: AuditEvent) -> Future[Any]:
        # Packed now, because another listener could alter the arguments afterwards.
        names = map(indexed, (event.type, event.tool, event.request_id, event.session_id))
        row = (to_micros(event.time), *names, pack(event.to_dict()))
        return self._queue.put((row, event.request_id if type(event) is StoredRejection else None))

    def events(
        self,
        *,
        request: str | None = None,
        tool: str | None = None,
        session: str | None = None,
        type: str | None = None,
        since: float | dt.timedelta | None = None,
        last: int | None = None,
    ) -> Iterator[AuditEvent]:
        """Stream events, oldest first. `since` is in seconds, and `last` keeps only so many."""
        rows = self._rows(since, last, request_id=request, tool=tool, session_id=session, type=type)
        yield from map(_unpack, rows)

    def json_lines(
        self,
        *,
        request: str | None = None,
        tool: str | None = None,
        session: str | None = None,
        type: str | None = None,
        since: float | dt.timedelta | None = None,
    ) -> Iterator[str]:
        """Like `events`, but quicker: each event's `to_dict()` as JSON, in printable ASCII."""
        rows = self._rows(since, None, request_id=request, tool=tool, session_id=session, type=type)
        return map(_json_line, rows)

    def _rows(
        self, since: float | dt.timedelta | None, last: int | None, **wanted: str | None
    ) -> Iterator[Row]:
        given = {column: indexed(text) for column, text in wanted.items() if text is not None}
        where = "".join(f" AND {column} = ?" for column in given)
        rest = f"FROM hitlguard_journal WHERE (at, writer, number) > (?, ?, ?){where} ORDER BY"
        after: Row = BEFORE_ALL if since is None else (_ago("since", since), "", 0)
        if last is not None:
            newest_first = "at DESC, writer DESC, number DESC LIMIT 1 OFFSET ?"
            sql = f"SELECT at, writer, number {rest} {newest_first}"
            values = *after, *given.values(), checked_count("last", last)
            after = next(iter(self.database.rows(sql, *values, is_slow=True)), after)
        sql = f"SELECT at, writer, number, event {rest} at, writer, number"
        yield from self.database.scan(sql, after, *given.values())

    def verify(
        self, heads: Iterable[Head | str] = (), *, progress: Progress | None = None
    ) -> Verification:
        """Check every chain, and that it still holds `heads`. `progress` gets the rows done."""
        if isinstance(heads, str | Head):
            raise TypeError("verify takes a list of heads, such as verify([journal.head])")
        parsed = [Head.parse(str(head)) for head in heads]
        result = _chains.verify(self.database, parsed, progress)
        for writer, problem in _journal_pruning.unrecorded(self.database).items():
            result.report(writer, problem)
        return result

    def prune(self, older_than: float | dt.timedelta, *, progress: Progress | None = None) -> int:
        """Delete events older than so many seconds, record that, and return how many went.

        A chain that does not verify is left whole, and `ValueError` is raised after the others.
        """
        before = _ago("older_than", older_than)
        # Not through `submit`: a subclass that filters events must not lose the pruning's record.
        return _journal_pruning.prune(
            self.database, before, lambda record: self._put(record).result(), progress
        )

    def close(self) -> None:
        """Finish writing, and let go of the connections. A later use opens new ones."""
        self.database.close()

    def _commit(self, events: list[tuple[Row, str | None]]) -> list[None]:
        # A forked child is another writer. So is this one after a commit that may have failed.
        continues = self._writer_pid == os.getpid()
        start = self.head if self.head and continues else Head(os.urandom(8).hex(), 0, "")
        self._writer_pid = None
        head = self.database.write(partial(_append, events=events, head=start))
        if head.number:
            self.head, self._writer_pid = head, os.getpid()
            with suppress(Exception):  # The events are safe, whatever an exporter does.
                _publish(head)
        return [None] * len(events)


def record_rejection(journal: Journal, id: str, no: Vote) -> None:
    """Add a no on a deferred request to the journal at once, if that holds the request."""
    try:
        for asked in journal.events(request=id, type="requested"):
            fields = no.event_fields(asked.time)
            journal(StoredRejection(*asked)._replace(triggers=(), impact=None, **fields))
    except StoreError as error:  # The no stands, and a process with the tool will report it.
        log.error("hitlguard: the rejection of %s is not in the journal yet (%s)", id, error)


def _is_first_record(tx: Tx, rejected: str) -> bool:
    """Mark a request's rejection as journalled. Another database's request has no row here."""
    sql = "UPDATE hitlguard_requests SET in_journal = 1 WHERE id = ? AND in_journal IS NULL"
    return bool(tx.change(sql, rejected)) or find(tx, rejected) is None


def _append(tx: Tx, events: list[tuple[Row, str | None]], head: Head) -> Head:
    # Requests are marked in the order of their ids, so that two writers cannot deadlock.
    news = {id for id in sorted({id for _, id in events if id}) if _is_first_record(tx, id)}
    rows = []
    for event, rejected in events:
        if rejected is None or rejected in news:
            news.discard(rejected)
            columns = (head.writer, head.number + 1, *event)
            head = Head(head.writer, head.number + 1, _chains.link(head.hash, columns))
            rows.append((*columns, head.hash))
    if not rows:
        return head
    marks = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
    values = [value for row in rows for value in row]
    tx.change(f"INSERT INTO hitlguard_journal ({COLUMNS}) VALUES {marks}", *values)
    tx.change(
        "INSERT INTO hitlguard_chains (writer, head, head_hash) VALUES (?, ?, ?) "
        "ON CONFLICT (writer) DO UPDATE SET head = excluded.head, head_hash = excluded.head_hash",
        *head,
    )
    return head


def _publish(head: Head) -> None:
    if telemetry.wants_logs():
        _logger.emit(
            timestamp=to_micros(now()) * 1000,
            severity_number=telemetry.logs.SeverityNumber.INFO,
            severity_text="INFO",
            body=f"hitlguard journal head: {head}",
            attributes={"hitlguard.journal.head": str(head)},
            event_name="hitlguard.journal.head",
        )


def _ago(option: str, duration: float | dt.timedelta) -> int:
    return to_micros(now()) - round(to_seconds(option, duration) * 1e6)


def _unpack(row: Row) -> AuditEvent:
    _, writer, number, text = row
    try:
        # A later release may add fields without changing the schema.
        fields = {k: v for k, v in json.loads(text).items() if k in AuditEvent._fields}
        fields["time"] = dt.datetime.fromisoformat(fields["time"])
        for name in ("triggers", "votes"):
            fields[name] = tuple(fields[name])
        return AuditEvent(**fields)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise StoreError(
            f"row {number} of chain {writer} is damaged; verify the journal"
        ) from error


def _json_line(row: Row) -> str:
    """The stored text itself, unless it is damaged or another release wrote other fields."""
    text: str = row[-1]
    try:
        fields = from_json(text)
        dt.datetime.fromisoformat(fields["time"])
        is_whole = tuple(fields) == AuditEvent._fields
        has_lists = type(fields["triggers"]) is type(fields["votes"]) is list
        if is_whole and has_lists and text.isascii() and text.isprintable():
            return text
    except ValueError, TypeError, LookupError, AttributeError:
        pass
    return pack(_unpack(row).to_dict())
