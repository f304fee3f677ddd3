"""Reads requests at a cost that does not depend on their size."""

from typing import Any

from ._db.driver import Tx
from ._entries import Entry, Stored

# Those that come before the request in the table. To reach a later one, SQLite walks all of it.
_COLUMNS = (
    *("seq", "id", "round", "state", "owner", "scope", "deferred", "asked_at", "expires_at"),
    *("runner", "alive_until", "note", "terms", "votes"),
)
_BARE = ", ".join(
    name if name in _COLUMNS else "''" if name == "request" else "NULL" for name in Stored._fields
)
# Well within both databases' limits on a statement's values.
_BATCH = 500


class Summary(Entry):
    """An entry for a list. If its request is large, only the start of it is here.

    Then `request` has the tool, tier, impact, session, user and first 50 arguments, each cut after
    250 characters, and the tool of the last denial. For the rest, for the time of its run, and to
    decide, read the entry with `queue.get`.
    """

    @property
    def version(self) -> str:
        """Empty, so that no vote can rest on it."""
        return ""


def select_states(tx: Tx, clause: str, *values: Any, now: int) -> list[Entry]:
    """Like `select`, for entries whose state and votes are all that will be read."""
    rows = tx.rows(f"SELECT {_BARE} FROM hitlguard_requests {clause}", *values)
    return [Entry(Stored(*row), now) for row in rows]


def select_summaries(tx: Tx, clause: str, *values: Any, now: int) -> list[Summary]:
    rows = [entry.row for entry in select_states(tx, clause, *values, now=now)]
    # Short forms are found by id, whose index holds them. In the table, SQLite would read the
    # whole request to reach one.
    texts = _column(tx, "short_form", "id", [row.id for row in rows])
    texts |= _column(tx, "request", "seq", [row.seq for row in rows if row.seq not in texts])
    return [Summary(row._replace(request=texts[row.seq]), now) for row in rows if row.seq in texts]


def _column(tx: Tx, name: str, key: str, keys: list[Any]) -> dict[int, str]:
    texts: dict[int, str] = {}
    for start in range(0, len(keys), _BATCH):
        some = keys[start : start + _BATCH]
        test = f"{key} IN ({', '.join('?' * len(some))}) AND {name} IS NOT NULL"
        texts.update(tx.rows(f"SELECT seq, {name} FROM hitlguard_requests WHERE {test}", *some))
    return texts
