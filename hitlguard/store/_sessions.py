"""Session state in the queue's database, which every worker shares.

A reviewer's stop has a table of its own, because an agent may write states but must not lift it.
A transaction locks requests before states, and states in the order of their digests.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from .._core.base.scopes import Session
from .._core.sessions.store import Data, SessionStore
from .._core.sessions.tracker import forgetting
from ._db.database import Database
from ._db.driver import StoreError, Tx, as_refusal, indexed, key_of, pack

Change = Callable[[Any], Any]

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
"""What a change may raise on data that an agent wrote. That must never hold a reviewer up."""

_MAX_JOINABLE = 100
_MAX_FORGOTTEN = 200
_FOR_EVER = 2**62


class StopHolds(StoreError):
    """Someone who may not lift a reviewer's stop tried to."""


class StoredSessions(SessionStore):
    never_blocks = True

    def __init__(self, database: Database) -> None:
        self.database = database

    def read(self, keys: Sequence[str]) -> Future[Data]:
        """A session's state also lists its requests that a call could join, which saves a read."""
        job = partial(load, keys=keys, with_joinable=True)
        return _refusing(self.database.read_soon(job))

    def update(self, keys: Sequence[str], change: Change) -> Future[Data]:
        job = partial(apply, keys=keys, change=change)
        return _refusing(self.database.write_soon(min(keys, default=""), job))

    def is_same(self, other: SessionStore) -> bool:
        location = self.database.location
        return isinstance(other, StoredSessions) and other.database.location == location

    def joinable(self, state: Mapping[str, Any], source: SessionStore) -> dict[str, str] | None:
        """By call key, the tool of each request that a call could join. None if it is not known."""
        listed: dict[str, str] = state.get("joinable", {})
        return listed if self.is_same(source) and len(listed) <= _MAX_JOINABLE else None


def scope_of(session: str | None, user: str | None, owner: str | None) -> str | None:
    """Names a session. Two owners' sessions are different, whatever they are called."""
    return None if session is None else key_of(owner, user, session)


def load(
    tx: Tx, keys: Sequence[str], owner: str | None = None, *, with_joinable: bool = False
) -> Data:
    if not keys:
        return {}
    by_digest = {_digest(key, owner): key for key in keys}
    among = f"IN ({', '.join('?' * len(by_digest))})"
    parts = [
        f"SELECT digest, 'state', state, '' FROM hitlguard_sessions WHERE digest {among}",
        f"SELECT scope, 'stop', '', '' FROM hitlguard_stops WHERE scope {among}",
    ]
    if with_joinable:
        parts.append(
            "SELECT * FROM (SELECT scope, 'request', call_key, tool FROM hitlguard_requests "
            f"WHERE scope {among} AND call_key IS NOT NULL LIMIT {_MAX_JOINABLE + 1}) AS joinable"
        )
    states: Data = {}
    # One statement, so that its parts are of one moment.
    for digest, kind, text, tool in tx.rows(" UNION ALL ".join(parts), *[*by_digest] * len(parts)):
        state = states.setdefault(by_digest[digest], {})
        if kind == "state":
            states[by_digest[digest]] = {**json.loads(text), **state}
        elif kind == "stop":
            state["stopped"] = True
        else:
            state.setdefault("joinable", {})[text] = tool
    return {key: state for key, state in states.items() if state}


def apply(
    tx: Tx, keys: Sequence[str], change: Change, owner: str | None = None, lifted: str | None = None
) -> Data:
    """Replace states. Those of an `owner` are a token's, which may not lift a reviewer's stop.

    `lifted` is the key of a session whose stop this transaction has deleted.
    """
    digests = {key: _digest(key, owner) for key in keys}
    for digest in sorted(digests.values()):
        tx.lock(f"state {digest}")
    old = load(tx, keys, owner)
    texts = {key: pack(old.get(key, {})) for key in keys}
    held = {key for key, state in old.items() if _holds_a_no(state)} | {lifted}
    stopped = {key for key, state in old.items() if state.get("stopped")}
    new: Data = {**change(old)}
    for key, digest in digests.items():
        if key in stopped and not new[key].get("stopped"):
            _lift(tx, digest, is_token=owner is not None)
        if key in held and not _holds_a_no(new[key]) and (session := _session_in(key)):
            new[key] = {**new[key], **_forget_requests(tx, session[0], digest)}
        if (text := pack(new[key])) != texts[key]:
            tx.change(
                "INSERT INTO hitlguard_sessions VALUES (?, ?, ?, ?, ?) ON CONFLICT (digest) "
                "DO UPDATE SET used_at = excluded.used_at, keep_until = excluded.keep_until, "
                "state = excluded.state",
                *(digest, indexed(owner), tx.now(), _kept_until(new[key]), text),
            )
    return new


def lift_stop(tx: Tx, session: Session, owner: str | None) -> bool:
    """Lift a stop, whoever made it, and forget the session's rejections."""
    (keys, change), scope = forgetting(session), _digest(session.key, owner)
    tx.lock(scope)  # Without the lock, half of a stop that is being written could be left.
    was_stopped = tx.change("DELETE FROM hitlguard_stops WHERE scope = ?", scope) > 0
    with suppress(*MALFORMED):
        if was_stopped := was_stopped or "stopped" in load(tx, keys, owner).get(session.key, {}):
            apply(tx, keys, change, owner, lifted=session.key)
    return was_stopped


def _holds_a_no(state: Data) -> bool:
    return "stopped" in state or "denied_before" in state


def _lift(tx: Tx, scope: str, *, is_token: bool) -> None:
    if tx.rows("SELECT 1 FROM hitlguard_stops WHERE scope = ?", scope):
        if is_token or not tx.may_delete("hitlguard_stops"):
            raise StopHolds("only a reviewer can lift a reviewer's stop, with hitlguard lift-stop")
        tx.change("DELETE FROM hitlguard_stops WHERE scope = ?", scope)


def _forget_requests(tx: Tx, session: str, scope: str) -> Data:
    """Keep a session's rejected requests from bringing back what it has just forgotten."""
    rejected, values = (
        "session_id = ? AND scope = ? AND state = 'rejected'",
        (indexed(session), scope),
    )
    tx.change(
        f"UPDATE hitlguard_requests SET call_key = NULL WHERE {rejected} AND call_key IS NOT NULL",
        *values,
    )
    sql = f"SELECT id FROM hitlguard_requests WHERE {rejected} ORDER BY seq DESC LIMIT ?"
    ids = [id for (id,) in tx.rows(sql, *values, _MAX_FORGOTTEN)]
    return {"forgotten": ids} if ids else {}


def _kept_until(state: Data) -> int:
    # Pruning must not lift a stop.
    seconds = _FOR_EVER if state.get("stopped") else float(state.get("keep_until", 0))
    return int(min(max(seconds * 1e6, 0), _FOR_EVER))


def _session_in(key: str) -> tuple[str, str | None] | None:
    with suppress(*MALFORMED):
        match json.loads(key):
            case ["session", str() | None as user, str(id)]:
                return id, user
    return None


def _digest(key: str, owner: str | None) -> str:
    """A session's is its scope, which is how its stop and its requests are found."""
    session = _session_in(key)
    return (session and scope_of(*session, owner)) or key_of(owner, key)


def _refusing(work: Future[Data]) -> Future[Data]:
    """The same future, but a failure of the database is a `Refusal` that names its cause."""
    result: Future[Data] = Future()
    result.set_running_or_notify_cancel()

    def settle(_: object) -> None:
        try:
            with as_refusal():
                states = work.result()
        except BaseException as error:
            result.set_exception(error)
        else:
            result.set_result(states)

    work.add_done_callback(settle)
    return result
