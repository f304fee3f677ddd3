"""Every change to a request but a vote. Each function runs inside one transaction."""

import json
from typing import Any, get_args

from .._core.base.errors import Outcome, Refusal
from .._core.gate.ballot import Terms
from . import _consequences, _quotas
from ._db import leases
from ._db.driver import Tx, indexed, pack
from ._db.watcher import ANY
from ._drafts import Draft
from ._entries import STOPPED, Entry, Stored, find, first, select
from ._sessions import scope_of
from ._shortening import LARGE, shorten
from ._states import ALL_REPORTED, MOVES, UNRUN, State

TIMED_OUT = "the call timed out"
_ENDINGS: dict[str, tuple[State, str | None]] = {
    "succeeded": ("succeeded", None),
    "allowed": ("delivered", None),
    "paused": ("delivered", "the tool paused its run"),
    "failed": ("failed", "the tool raised an exception"),
    "cancelled": ("failed", "the call was cancelled after it was let through"),
}
OUTCOMES = frozenset([*_ENDINGS, *get_args(Outcome)])


class Conflict(ValueError):
    """A submitted request's id already stands for something else."""


def is_stopped(tx: Tx, scope: str | None) -> bool:
    return bool(scope and tx.rows("SELECT 1 FROM hitlguard_stops WHERE scope = ?", scope))


def update(tx: Tx, entry: Entry, **columns: Any) -> Entry:
    """Change a row that this transaction has locked."""
    row = entry.row
    state, note = columns.get("state", row.state), columns.get("note", row.note)
    if state != row.state and state not in MOVES.get(row.state, ()):
        raise RuntimeError(f"a request cannot go from {row.state} to {state}")
    assignments = ", ".join(f"{name} = ?" for name in columns)
    tx.change(
        f"UPDATE hitlguard_requests SET {assignments} WHERE seq = ?", *columns.values(), row.seq
    )
    # To write down an expiry is no news, since the entry read as expired before.
    if state not in (row.state, entry.state) or "votes" in columns or note != row.note:
        announce(tx, row.seq, row.id)
    read_back = {name: value for name, value in columns.items() if name in Stored._fields}
    return Entry(row._replace(**read_back), entry.read_at)


def announce(tx: Tx, seq: int, id: str) -> None:
    tx.changed.append(seq)
    tx.announce(id)


def ask(tx: Tx, draft: Draft, seconds: float) -> Entry:
    """Store a request. If its id was asked before, that asking gives way to this one."""
    request = draft.request
    scope = scope_of(request.session_id, request.user, draft.owner)
    if scope:
        tx.lock(scope)  # A stop that is being written would miss this row, and this row the stop.
    stopped = is_stopped(tx, scope)
    if earlier := find(tx, request.id, lock=True):
        end(tx, mark_reported(tx, earlier), "withdrawn", "it was asked again")
    now = tx.now()
    columns: dict[str, Any] = {
        "id": request.id,
        "round": earlier.row.round + 1 if earlier else 1,
        "state": "pending",
        "owner": None if draft.owner is None else pack(draft.owner),
        "scope": scope,
        "deferred": int(draft.deferred),
        "asked_at": now,
        "expires_at": now + round(seconds * 1e6),
        "terms": pack(draft.terms._asdict()),
        "votes": "[]",
        "recipe": pack(draft.recipe) if draft.recipe else None,
        "request": draft.text,
        "call_key": draft.call_key,
        "reported": 0 if draft.recipe and not stopped else None,
        "runner": draft.runner,
        "alive_until": lease_from(now) if draft.runner else None,
        "short_form": shorten(json.loads(draft.text)) if len(draft.text) > LARGE else None,
    }
    filters = {
        "tool": indexed(request.tool),
        "session_id": indexed(request.session_id),
        "user_name": indexed(request.user),
    }
    names = [*columns, *filters]
    ((seq,),) = tx.rows(
        f"INSERT INTO hitlguard_requests ({', '.join(names)}) "
        f"VALUES ({', '.join('?' * len(names))}) RETURNING seq",
        *columns.values(),
        *filters.values(),
    )
    # Under a new id only the call that is asking waits, and it need not read its own request again.
    announce(tx, seq, request.id if earlier else ANY)
    entry = Entry(Stored(seq=seq, **columns), now)
    return end(tx, entry, "withdrawn", STOPPED) if stopped else entry


def submit(tx: Tx, draft: Draft, seconds: float) -> Entry:
    """Like `ask`, for a request that may arrive twice."""
    id = draft.request.id
    tx.lock(id)
    if askings := select(tx, "WHERE id = ? ORDER BY round DESC", id):
        latest = askings[0]
        if latest.owner != draft.owner or latest.deferred:
            raise Conflict(f"the id {id} is taken")
        if latest.row.request == draft.text:
            return latest
        # A late copy of an older asking must not get its answer mistaken for the latest one's.
        if latest.state == "rejected" or any(each.row.request == draft.text for each in askings):
            raise Conflict(f"request {id} cannot be asked again")
    if draft.owner is not None:
        _quotas.admit_token(tx, draft.owner, draft.request)
    return ask(tx, draft, seconds)


def joinable(tx: Tx, call_key: str) -> Entry | None:
    """The request of an earlier, equal call, whose answer no such call has heard yet."""
    return first(tx, "WHERE call_key = ?", call_key)


def end(tx: Tx, entry: Entry, state: State, note: str | None, **more: Any) -> Entry:
    """Close a request, unless it is rejected, closed or started already."""
    if entry.row.state not in UNRUN:
        return entry
    _consequences.stop_counting(tx, entry)
    return update(tx, entry, state=state, note=note, call_key=None, **more)


def lock_unrun(tx: Tx, test: str, *values: Any) -> list[Entry]:
    """The requests that pass an SQL test and could still run."""
    clause = f"WHERE state IN {UNRUN} AND expires_at > ? AND {test} ORDER BY seq{tx.for_update}"
    return select(tx, clause, tx.now(), *values)


def withdraw_all(tx: Tx, note: str, test: str, *values: Any) -> None:
    for entry in lock_unrun(tx, test, *values):
        end(tx, entry, "withdrawn", note)


def mark_reported(tx: Tx, entry: Entry) -> Entry:
    """Note that the call which waited for a request has reported on it."""
    return entry if entry.row.reported is None else update(tx, entry, reported=ALL_REPORTED)


def last_run(tx: Tx, draft: Draft) -> Entry | None:
    key = draft.call_key or draft.recipe.get("ran_key")
    return first(tx, "WHERE ran_key = ? ORDER BY seq DESC LIMIT 1", key)


def reopen(tx: Tx, seen: Entry, terms: Terms) -> Entry:
    """Put an approval that does not meet the tool's own terms back before the reviewers."""
    entry = lock(tx, seen).attended()
    if entry.state != "approved" or entry.row.votes != seen.row.votes:
        return entry
    return update(tx, entry, state="pending", terms=pack(terms._asdict()))


def claim(tx: Tx, seen: Entry, terms: Terms, runner: str | None, is_worker: bool = False) -> Entry:
    """Use up an approval, or raise a `Refusal`. With no runner, its caller runs the tool.

    After a worker's claim the call can still join the request, and so learn that it has run.
    """
    entry = lock(tx, seen).attended()
    if entry.state != "approved" or entry.row.votes != seen.row.votes:
        raise entry.refusal()
    # A stop leaves expired requests alone, and a clock that is set back revives them.
    if is_stopped(tx, entry.row.scope):
        raise Refusal("stopped")
    return update(
        tx,
        entry,
        state="running" if runner else "delivered",
        runner=runner,
        alive_until=lease_from(entry.read_at),
        terms=pack(terms._asdict()),
        call_key=entry.row.call_key if is_worker else None,
        ran_key=entry.row.call_key or entry.recipe.get("ran_key"),
        started_at=entry.read_at,
        reported=ALL_REPORTED,
    )


def attend(tx: Tx, entry: Entry, seconds: float, runner: str | None = None) -> Entry:
    """Give the agent of an unrun request so long to show again that it is still waiting."""
    if entry.attended().state not in UNRUN:
        return entry
    if entry.state == "abandoned":
        announce(tx, entry.row.seq, entry.id)
    return update(tx, entry, runner=runner, alive_until=entry.read_at + round(seconds * 1e6))


def renew_waiting(tx: Tx) -> None:
    """Renew the leases of all the requests that this process waits for, in two statements."""
    now, unlocked = tx.now(), tx.for_update and f"{tx.for_update} SKIP LOCKED"
    # Locked rows are left for the next time, because to wait for them could deadlock with a stop.
    due = tx.rows(
        "SELECT seq, id, alive_until FROM hitlguard_requests WHERE state IN ('pending', 'approved')"
        f" AND expires_at > ? AND runner = ? AND alive_until < ?{unlocked}",
        now,
        leases.this_process(),
        now + round(leases.LEASE_SECONDS * 0.7e6),
    )
    if seqs := ", ".join(str(seq) for seq, *_ in due):
        sql = f"UPDATE hitlguard_requests SET alive_until = ? WHERE seq IN ({seqs})"
        tx.change(sql, lease_from(now))
    for seq, id, until in due:
        if until <= now:
            announce(tx, seq, id)


def renew(tx: Tx, id: str, runner: str) -> None:
    sql = "UPDATE hitlguard_requests SET alive_until = ? WHERE id = ? AND runner = ?"
    tx.change(sql, lease_from(tx.now()), id, runner)


def end_report(tx: Tx, id: str, runner: str, reported: int | None) -> None:
    """Give a reporter's lease up. With None, all that it was to report is still owed."""
    tx.change(
        "UPDATE hitlguard_requests SET reported = coalesce(?, reported), alive_until = 0 "
        "WHERE id = ? AND runner = ? AND reported >= 0",
        *(reported, id, runner),
    )


def finish(tx: Tx, entry: Entry, outcome: str) -> Entry:
    """Record how a call ended that had used its approval."""
    if outcome in _ENDINGS:
        state, note = _ENDINGS[outcome]
        return update(tx, entry, state=state, note=note)
    never_ran = {"call_key": None, "ran_key": None, "started_at": None}
    return update(tx, entry, state="failed", note=f"the call was refused ({outcome})", **never_ran)


def ran_unanswered(tx: Tx, entry: Entry, outcome: str) -> Entry:
    """Record how a call went on that nobody answered in time. "allowed" says that it has begun."""
    if entry.votes or entry.state not in ("expired", "withdrawn", "unanswered") or entry.stopped:
        return entry
    if outcome not in _ENDINGS:  # It was refused after all.
        if entry.state != "unanswered":
            return entry
        return update(tx, entry, state="withdrawn", note=TIMED_OUT, started_at=None)
    entry = end(tx, entry, "withdrawn", TIMED_OUT)  # One that expired may still say "pending".
    started, note = entry.row.started_at or entry.read_at, _ENDINGS[outcome][1]
    return update(tx, entry, state="unanswered", note=note, started_at=started)


def lock(tx: Tx, seen: Entry) -> Entry:
    """Read an entry again, and keep others from changing it."""
    entry = find(tx, seen.id, seen.row.round, lock=True)
    if entry is None:
        raise Refusal("error", "the request is no longer in the queue")
    return entry


def lease_from(now: int) -> int:
    return now + round(leases.LEASE_SECONDS * 1e6)
