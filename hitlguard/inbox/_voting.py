"""The one way in which the pages and the API decide."""

import json

from starlette.exceptions import HTTPException

from .. import Decision
from ..store import ApprovalQueue, Entry
from ._html import digest

# The protocol limits a decision to 1 MiB, which must hold the edit, the reason and the names.
_MAX_EDIT_BYTES = 2**19
_STATUS = {"unknown": 404, "closed": 409, "stale": 409, "not_counted": 403, "invalid_edit": 422}


def cast_vote(queue: ApprovalQueue, id: str, decision: Decision, version: str | None) -> Entry:
    """Return the entry with the vote on it, or raise an `HTTPException` that says why not."""
    if decision.arguments and (entry := queue.get(id)):
        size = len(json.dumps({**entry.changes, **decision.arguments}))
        if size > _MAX_EDIT_BYTES:
            raise HTTPException(422, f"an edit may be at most {_MAX_EDIT_BYTES >> 10} KiB of JSON")
    try:
        receipt = queue.vote(id, decision, version=version)
    except ValueError as error:
        raise HTTPException(422, str(error)) from None
    if receipt.obstacle:
        raise HTTPException(_STATUS[receipt.obstacle], receipt.why)
    assert receipt.entry is not None
    return receipt.entry


def cast_once(queue: ApprovalQueue, id: str, decision: Decision, version: str) -> None:
    """Like `cast_vote`, for a form. A denial that a double click sent twice succeeds twice."""
    try:
        cast_vote(queue, id, decision, version)
    except HTTPException:
        entry = queue.get(id)
        if not (entry and entry.state == "rejected" and entry.decision == decision):
            raise


def objection(entry: Entry, decision: Decision) -> str | None:
    """Why this vote would not count on an open request, if it would not."""
    return entry.terms.ballot(entry.original, entry.counted).cast(decision).why


def revision(entry: Entry) -> str:
    """Differs whenever the entry's `version` does, and can be had from a summary."""
    return digest([entry.asked_at.isoformat(), entry.changes])[:16]
