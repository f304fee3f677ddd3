"""A reviewer's vote: whether it counts, and what it settles."""

from dataclasses import dataclass, replace

from .._core.arguments.schema_check import checked_edit
from .._core.base.records import Decision
from .._core.base.text import fold, wellformed
from .._core.gate import ballot
from . import _consequences, _transitions
from ._db.driver import Tx, indexed, pack, to_moment
from ._entries import GONE, STOPPED, Entry, find
from ._states import State
from ._vote import Vote

_MAX_REASON = 10_000
_MAX_NAMES = 1000


@dataclass(frozen=True, slots=True)
class Receipt(ballot.Receipt):
    """What came of a vote, with the entry as it is afterwards."""

    entry: Entry | None = None


def checked_vote(answer: object) -> Decision:
    decision = ballot.require_vote(answer)
    if len(decision.reason or "") > _MAX_REASON:
        raise ValueError(f"a reason may be at most {_MAX_REASON} characters long")
    if sum(map(len, decision.names)) > _MAX_NAMES:
        raise ValueError(f"a reviewer's name may be at most {_MAX_NAMES} characters long")
    return replace(decision, reason=wellformed(decision.reason)) if decision.reason else decision


def vote(tx: Tx, id: str, decision: Decision, version: str | None) -> Receipt:
    if decision.stop and (seen := find(tx, id)) and seen.row.scope:
        # The session is locked before any row, or two stops in it could deadlock.
        tx.lock(seen.row.scope)
    entry = find(tx, id, lock=True)
    if entry is None:
        return Receipt("unknown", "there is no such request", None)
    if entry.state != "pending":
        return Receipt("closed", _what_happened(entry), entry)
    if version is not None and version != entry.version:
        return Receipt("stale", "the request has changed since it was shown", entry)
    if decision.approved:
        try:
            changes = checked_edit(entry.request, decision.arguments or {})
        except ValueError as error:
            return Receipt("invalid_edit", str(error), entry)
        decision = replace(decision, arguments=changes or None)
    counting = entry.terms.ballot(entry.original, entry.counted)
    if not (receipt := counting.cast(decision)):
        return Receipt(receipt.obstacle, receipt.why, entry)
    state: State = (
        "pending" if counting.decision is None else "approved" if decision.approved else "rejected"
    )
    votes = [*entry.votes, Vote(counting.votes[-1], to_moment(entry.read_at))]
    entry = _transitions.update(tx, entry, state=state, votes=pack([each.dump() for each in votes]))
    if decision.stop and entry.row.scope:
        _stop(tx, entry)
    if state == "rejected":
        _consequences.remember_no(tx, entry, counting.votes[-1])
    return Receipt(entry=entry)


def revoke_votes(tx: Tx, name: str) -> None:
    """Stop a reviewer's approvals from counting for the calls that have not run."""
    for entry in _transitions.lock_unrun(tx, "votes <> '[]'"):
        votes = tuple(
            replace(each, is_revoked=True) if fold(name) in map(fold, each.decision.names) else each
            for each in entry.votes
        )
        if votes != entry.votes:
            left = [each.decision for each in votes if not each.is_revoked]
            state = "approved" if entry.terms.ballot(entry.original, left).decision else "pending"
            _transitions.update(tx, entry, state=state, votes=pack([each.dump() for each in votes]))


def _stop(tx: Tx, entry: Entry) -> None:
    scope = entry.row.scope
    tx.change("INSERT INTO hitlguard_stops VALUES (?, ?) ON CONFLICT DO NOTHING", scope, entry.id)
    session = indexed(entry.original.session_id)
    _transitions.withdraw_all(tx, STOPPED, "session_id = ? AND scope = ?", session, scope)


def _what_happened(entry: Entry) -> str:
    if entry.state == "expired":
        return "the request has expired"
    if entry.state == "withdrawn":
        return f"the request was withdrawn: {entry.note}"
    if entry.state == "abandoned":
        return GONE
    if entry.state == "unanswered":
        return "the call ran without an answer"
    verb = "rejected" if entry.state == "rejected" else "approved"
    names = ", ".join(entry.decision.names) if entry.decision is not None else ""
    return f"the request was already {verb}" + (f" by {names}" if names else "")
