"""Lists and counts requests. Open ones are found by index, however many have finished."""

from typing import Any, Literal, NamedTuple, get_args

from ._db.driver import Tx, label, pack
from ._entries import Entry, select
from ._states import UNRUN, State

Wanted = State | Literal["closed"]

_ALL = 2**62


class Filter(NamedTuple):
    state: Wanted | None = None
    session: str | None = None
    user: str | None = None
    tool: str | None = None
    owner: str | None = None

    def where(self, now: int) -> tuple[str, list[Any]]:
        state, values = self.state, [now]
        if state in UNRUN:
            test = f"state = '{state}' AND expires_at > ?"
        elif state == "expired":
            test = "(state = 'expired' OR state IN ('pending', 'approved') AND expires_at <= ?)"
        elif state == "closed":
            test = "NOT (state = 'pending' AND expires_at > ?)"
        elif state in get_args(State):
            test, values = f"state = '{'running' if state == 'interrupted' else state}'", []
        elif state is None:
            test, values = "1 = 1", []
        else:
            raise ValueError(f"state must be closed, {', '.join(get_args(State))}; not {state!r}")
        if not all(isinstance(text, str | None) for text in self):
            raise TypeError("session, user, tool and owner must be strings")
        wanted = {
            "session_id": label(self.session),
            "user_name": label(self.user),
            "tool": label(self.tool),
            "owner": None if self.owner is None else pack(self.owner),
        }
        given = {column: value for column, value in wanted.items() if value is not None}
        tests = [test, *(f"{column} = ?" for column in given)]
        return f"WHERE {' AND '.join(tests)}", [*values, *given.values()]

    @property
    def needs_a_look(self) -> bool:
        """Whether only each row's process can tell if it matches."""
        return self.state in ("running", "interrupted")


def search(tx: Tx, wanted: Filter, limit: int | None, offset: int) -> list[Entry]:
    limit, offset, now = bound("limit", limit), bound("offset", offset), tx.now()
    where, values = wanted.where(now)
    query = f"{where} ORDER BY {'expires_at, seq' if wanted.state in UNRUN else 'seq DESC'}"
    if wanted.needs_a_look:
        found = select(tx, query, *values, now=now)
        return [entry for entry in found if entry.state == wanted.state][offset:][:limit]
    return select(tx, f"{query} LIMIT ? OFFSET ?", *values, limit, offset, now=now)


def count(tx: Tx, wanted: Filter, up_to: int | None) -> int:
    if wanted.needs_a_look:
        return len(search(tx, wanted, up_to, 0))
    where, values = wanted.where(tx.now())
    matches = f"SELECT 1 FROM hitlguard_requests {where} LIMIT ?"
    sql = f"SELECT count(*) FROM ({matches}) AS matches"
    return int(tx.rows(sql, *values, bound("up_to", up_to))[0][0])


def bound(name: str, value: int | None) -> int:
    if value is not None and (type(value) is not int or value < 0):
        raise ValueError(f"{name} must be a whole number, 0 or above, not {value!r}")
    return _ALL if value is None else min(value, _ALL)
