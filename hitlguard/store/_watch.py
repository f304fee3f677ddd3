"""Follows the requests as they change.

A write stamps its rows in the order of commits, so a cursor never passes a change that is still
to be committed. What has no writer, an expiry or the death of a process, is found by its time.
"""

import re
from bisect import bisect_right
from collections import deque
from datetime import timedelta
from typing import NamedTuple, Self

from .._core.base.clock import Deadline
from .._core.waiting.waiter import BLOCKING, Suspending, Waiter, complete
from ._db.database import Database
from ._db.driver import StoreError, Tx
from ._db.leases import has_died
from ._db.watcher import ANY, log
from ._entries import Entry, select
from ._waiting import to_timeout

_PAGE = 100
# Seconds between looks for what gives no signal, and between tries during an outage.
_LOOK_SECONDS = 1
_UNFINISHED = "state IN ('pending', 'approved', 'running')"
# An id that was asked again stands only for its latest asking.
_IS_LATEST = (
    "NOT EXISTS (SELECT 1 FROM hitlguard_requests later "
    "WHERE later.id = hitlguard_requests.id AND later.round > hitlguard_requests.round)"
)


class _Cursor(NamedTuple):
    stamp: int
    """Changes up to this one have been yielded."""
    start: int
    """The last change before the first watch began. Up to it, only unfinished requests count."""
    time: int
    """Expiries and lapsed leases up to this time have been yielded."""


class _Feed:
    def __init__(
        self, database: Database, after: str | None, timeout: float | timedelta | None
    ) -> None:
        if after is not None and not re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18}){2}", after):
            raise ValueError(f"after must be the cursor of an earlier watch, not {after!r:.100}")
        self._database = database
        self._seconds = to_timeout(timeout)
        self._at = _Cursor(*map(int, after.split("."))) if after else None
        self._ready: deque[tuple[Entry, _Cursor]] = deque()
        self._dead: set[int] = set()
        self._backlog: list[int] | None = None
        self._has_connected = self._is_in_outage = False

    @property
    def cursor(self) -> str | None:
        """Give it as `after` to go on behind the last entry. None until the first look."""
        return self._at and ".".join(map(str, self._at))

    async def _next(self, waiter: Waiter) -> Entry | None:
        deadline = Deadline(self._seconds)
        if not self._ready:
            with self._database.watcher.watching(ANY) as latch:
                while not await self._fetch(waiter):
                    if deadline.passed():
                        return None
                    await waiter.wait(latch, deadline.at_most(_LOOK_SECONDS))
                    latch.clear()
        entry, self._at = self._ready.popleft()
        return entry

    async def _fetch(self, waiter: Waiter) -> bool:
        try:
            found, end, dead = await waiter.result(self._database.read_soon(self._look))
        except StoreError as error:
            if not self._has_connected:  # A wrong address must not pass for a quiet queue.
                raise
            if not self._is_in_outage:
                log.warning("hitlguard: a watch is waiting for the queue (%s)", error)
            self._is_in_outage = True
            return False
        self._has_connected, self._is_in_outage, self._dead = True, False, dead
        if found:
            self._ready.extend([*found[:-1], (found[-1][0], end)])
        else:
            self._at = end
        return bool(found)

    def _look(self, tx: Tx) -> tuple[list[tuple[Entry, _Cursor]], _Cursor, set[int]]:
        """What is new, the cursor behind it, and the rows whose processes are known to be gone."""
        now, at = tx.now(), self._at
        if at is None:
            ((last,),) = tx.rows("SELECT max(stamp) FROM hitlguard_requests WHERE stamp > 0")
            at = _Cursor(0, last or 0, now)
        # Found once, or each page would search all the unfinished requests again.
        backlog = _backlog(tx, at) if self._backlog is None else self._backlog
        changed, dead = _changed(tx, at, backlog), self._dead
        found = [(entry, at._replace(stamp=entry.row.stamp or 0)) for entry in changed]
        if found:
            at = found[-1][1]
        if len(found) < _PAGE:
            lapsed, dead = _lapsed(tx, at.time, now, dead)
            shown = {(entry.id, entry.state) for entry in changed}
            found += [(entry, at) for entry in lapsed if (entry.id, entry.state) not in shown]
            at = at._replace(time=now)
        self._backlog = backlog
        return found, at, dead


class Watch(_Feed):
    """An iterator of entries. One that has timed out can be iterated again."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Entry:
        if (entry := complete(self._next(BLOCKING))) is None:
            raise StopIteration
        return entry


class AsyncWatch(_Feed):
    """Like `Watch`, for `async for`. It holds no thread."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Entry:
        if (entry := await self._next(Suspending())) is None:
            raise StopAsyncIteration
        return entry


def _backlog(tx: Tx, at: _Cursor) -> list[int]:
    """The stamps of the requests that were unfinished when the first watch began."""
    if at.stamp >= at.start:
        return []
    is_live = f"{_UNFINISHED} AND (expires_at > ? OR state = 'running' AND alive_until > ?)"
    # The "+ 0" keeps the search off the stamps' index, which holds every finished request.
    sql = f"SELECT stamp FROM hitlguard_requests WHERE {is_live} AND stamp + 0 BETWEEN ? AND ?"
    return sorted(stamp for (stamp,) in tx.rows(sql, at.time, at.time, at.stamp + 1, at.start))


def _changed(tx: Tx, at: _Cursor, backlog: list[int]) -> list[Entry]:
    rest = f"AND {_IS_LATEST} ORDER BY stamp"
    found: list[Entry] = []
    for first in range(bisect_right(backlog, at.stamp), len(backlog), _PAGE):
        # One that has changed meanwhile has a later stamp, and comes in its turn.
        stamps = ", ".join(map(str, backlog[first : first + _PAGE]))
        found += select(tx, f"WHERE stamp IN ({stamps}) {rest}")
        if len(found) >= _PAGE:
            return found
    after = max(at.stamp, at.start)
    return found + select(tx, f"WHERE stamp > ? {rest} LIMIT ?", after, _PAGE - len(found))


def _lapsed(tx: Tx, since: int, now: int, known: set[int]) -> tuple[list[Entry], set[int]]:
    """The requests that have expired or lost their process, and all the rows that have lost it."""
    unrun = "state IN ('pending', 'approved', 'expired') AND expires_at > ? AND expires_at <= ?"
    found = {entry.id: entry for entry in select(tx, f"WHERE {unrun}", since, now)}
    leased = tx.rows(
        "SELECT seq, runner, alive_until FROM hitlguard_requests WHERE alive_until > ? "
        "AND (state = 'running' OR state IN ('pending', 'approved') AND expires_at > ? "
        "AND deferred = 0)",
        since,
        now,
    )
    gone = {runner for runner in {row[1] for row in leased} if has_died(runner or "")}
    dead = {seq for seq, runner, until in leased if until <= now or runner in gone}
    for seq in sorted(dead - known):
        found.update((entry.id, entry) for entry in select(tx, "WHERE seq = ?", seq))
    return list(found.values()), dead
