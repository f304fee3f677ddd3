"""Keeps one session, or one agent's token, from filling the queue.

A session gets no further request once it holds as many as there is room left, so others always can.
"""

from .._core.base.records import Request
from .._core.sessions.limits import Cap
from ._db.driver import Tx, pack
from ._sessions import scope_of

MAX_OPEN_PER_TOKEN = 2000
_OPEN = "state = 'pending' AND expires_at > ?"


class QueueFull(Exception):
    """The owner of a submitted request, or its session, has too many open."""


def admit_session(tx: Tx, request: Request, room: int, cap: Cap) -> None:
    """Raise a `Flood` unless a deferred request's session may have one more."""
    if scope := scope_of(request.session_id, request.user, None):
        joinable = "scope = ? AND call_key IS NOT NULL"
        sql = f"SELECT count(*) FROM hitlguard_requests WHERE {joinable} AND {_OPEN}"
        ((held,),) = tx.rows(sql, scope, tx.now())
        # Its refusal quotes the limit, as the number that are open.
        cap.admit(held, max(room, held, 1))


def admit_token(tx: Tx, owner: str, request: Request) -> None:
    """The count takes no lock, so requests that arrive together may pass the limit by a few."""
    ((total, held),) = tx.rows(
        "SELECT count(*), count(CASE WHEN scope = ? THEN 1 END) FROM hitlguard_requests "
        f"WHERE owner = ? AND {_OPEN}",
        *(scope_of(request.session_id, request.user, owner), pack(owner), tx.now()),
    )
    if held >= MAX_OPEN_PER_TOKEN - total:
        whose, count = ("this session", held) if held else ("this agent", total)
        raise QueueFull(f"{count} requests of {whose} are already open")
