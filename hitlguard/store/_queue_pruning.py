"""Deletes what a queue no longer needs, a little at a time, so that no call waits behind it."""

from itertools import islice
from typing import NamedTuple

from ._db.database import Database
from ._db.leases import LEASE_SECONDS

_BATCH = 500

# A request stays for as long as its call could come back, and find no trace of a no.
_FINISHED = """
asked_at < {cutoff} AND coalesce(alive_until, 0) < {lease_cutoff} AND CASE
    WHEN state IN ('pending', 'approved') OR call_key IS NOT NULL THEN expires_at < {cutoff}
    WHEN state = 'running' THEN alive_until < {cutoff}
    WHEN deferred = 1 AND state IN ('rejected', 'withdrawn') THEN expires_at < {now}
    ELSE TRUE
END
"""
# Such a request is the only record of its ending until a process with its tool has reported that.
_UNREPORTED = "(reported IS NOT NULL AND reported >= 0)"
# A session whose request can still be joined is not over.
_IDLE = """
used_at < {cutoff} AND keep_until < {now}
AND NOT EXISTS (SELECT 1 FROM hitlguard_requests WHERE scope = digest AND call_key IS NOT NULL)
"""
_ORPHANED = "NOT EXISTS (SELECT 1 FROM hitlguard_requests WHERE id = request_id)"


class Pruned(NamedTuple):
    """How many of each were deleted, and how many had to stay."""

    requests: int
    sessions: int
    """States of sessions and of users."""
    unreported: int
    """Requests that are old enough, but stay because no listener has been told how they ended."""


def prune(database: Database, seconds: float, unreported: bool) -> Pruned:
    now = database.read(lambda tx: tx.now())
    cutoff = max(now - round(seconds * 1e6), 0)
    times = {"now": now, "cutoff": cutoff, "lease_cutoff": cutoff + round(LEASE_SECONDS * 1e6)}
    finished = _FINISHED.format(**times)
    done_with = finished if unreported else f"{finished} AND NOT {_UNREPORTED}"
    requests = _delete(database, "hitlguard_requests", "seq", -1, done_with)
    sessions = _delete(database, "hitlguard_sessions", "digest", "", _IDLE.format(**times))
    _delete(database, "hitlguard_memos", "request_id", "", _ORPHANED)
    _delete(database, "hitlguard_used_keys", "digest", "", f"kept_until < {now}")
    kept = f"SELECT count(*) FROM hitlguard_requests WHERE {_UNREPORTED} AND {finished}"
    return Pruned(requests, sessions, database.rows(kept)[0][0])


def _delete(database: Database, table: str, key: str, start: object, condition: str) -> int:
    sql = f"SELECT {key} FROM {table} WHERE {key} > ? AND {condition} ORDER BY {key}"
    found, count = (row[0] for row in database.scan(sql, (start,))), 0
    while keys := list(islice(found, _BATCH)):
        # The condition again, because a row may have been used since it was found.
        sql = f"DELETE FROM {table} WHERE {key} IN ({', '.join('?' * len(keys))}) AND {condition}"
        with database.transaction() as tx:
            count += tx.change(sql, *keys)
    return count
