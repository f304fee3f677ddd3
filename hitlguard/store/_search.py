"""Lists and counts requests. Open ones are found by index, however many have finished."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from ._db.database import Database
from ._db.driver import Tx
from ._entries import Entry, select
from ._filters import Filter
from ._states import UNRUN
from ._summaries import select_states

_ALL = 2**62
# Rows held at once while looking through many: whole, and without their requests.
_WHOLE_ROWS, _BARE_ROWS = 20, 500


def search[E: Entry](
    database: Database, wanted: Filter, limit: int | None, offset: int, read: Callable[..., list[E]]
) -> list[E]:
    """`read` is `select`, or a function like it."""
    limit, offset = checked_count("limit", limit), checked_count("offset", offset)
    if wanted.needs_a_look:
        chosen = islice(islice(matches(database, wanted), offset, None), limit)
        numbers = ", ".join(str(entry.row.seq) for entry in chosen) or "NULL"
        clause = f"WHERE seq IN ({numbers}) {_order(wanted)}"
        return database.read(lambda tx: read(tx, clause, now=tx.now()))

    def job(tx: Tx) -> list[E]:
        where, values = wanted.where(now := tx.now())
        clause = f"{where} {_order(wanted)} LIMIT ? OFFSET ?"
        # An agent on this machine is known to be dead before its lease has lapsed.
        return list(filter(wanted.matches, read(tx, clause, *values, limit, offset, now=now)))

    return database.read(job)


def count(database: Database, wanted: Filter, up_to: int | None) -> int:
    most = checked_count("up_to", up_to)
    if wanted.needs_a_look:
        return sum(1 for _ in islice(matches(database, wanted), most))

    def job(tx: Tx) -> int:
        where, values = wanted.where(tx.now())
        sql = f"SELECT count(*) FROM (SELECT 1 FROM hitlguard_requests {where} LIMIT ?) AS matches"
        return int(tx.rows(sql, *values, most)[0][0])

    return database.read(job)


def count_beside(tx: Tx, entry: Entry) -> int:
    """How many other requests of this entry's session could still run."""
    session = "SELECT session_id, scope FROM hitlguard_requests WHERE seq = ?"
    sql = (
        f"SELECT count(*) FROM hitlguard_requests WHERE (session_id, scope) = ({session}) "
        f"AND seq <> ? AND state IN {UNRUN} AND expires_at > ?"
    )
    return int(tx.rows(sql, entry.row.seq, entry.row.seq, tx.now())[0][0])


def matches(database: Database, wanted: Filter) -> Iterator[Entry]:
    """Every match in order, a few at a time. Only their states and votes are sure to be there."""
    read, size = (select, _WHOLE_ROWS) if wanted.text else (select_states, _BARE_ROWS)

    def page(tx: Tx, last: Entry | None) -> list[Entry]:
        tx.expect_slow_query()
        where, values = wanted.where(now := tx.now())
        if last and wanted.state in UNRUN:
            where += f" AND (expires_at, seq) > ({last.row.expires_at}, {last.row.seq})"
        elif last:
            where += f" AND seq < {last.row.seq}"
        return read(tx, f"{where} {_order(wanted)} LIMIT {size}", *values, now=now)

    last = None
    while True:
        entries = database.read(partial(page, last=last))
        yield from filter(wanted.matches, entries)
        if len(entries) < size:
            return
        last = entries[-1]


def checked_count(name: str, value: int | None) -> int:
    if value is not None and (type(value) is not int or value < 0):
        raise ValueError(f"{name} must be a whole number, 0 or above, not {value!r}")
    return _ALL if value is None else min(value, _ALL)


def _order(wanted: Filter) -> str:
    return "ORDER BY expires_at, seq" if wanted.state in UNRUN else "ORDER BY seq DESC"
