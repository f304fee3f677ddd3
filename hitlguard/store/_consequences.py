"""What the end of a request does to its session, in the transaction that ends it.

Otherwise an agent that never repeats a rejected 5,000 could send six calls of 900 unasked.
"""

from contextlib import suppress

from .._core.arguments.audit_copy import AuditCopy
from .._core.arguments.views import Treatments, View
from .._core.base.records import Decision
from .._core.base.scopes import Session
from .._core.gate.call import BoundCall
from .._core.gate.past import rejections_of
from .._core.sessions.state import Rejected
from .._core.sessions.store import Data
from .._core.sessions.tracker import SessionTracker, rejection, withdrawal
from ._db.driver import StoreError, Tx
from ._entries import Entry, session_of
from ._sessions import MALFORMED, apply, load

RejectionTarget = tuple[SessionTracker, Session | None, Rejected]
"""A call that a no would be held against, and who would hold it."""


def rejections_for(call: BoundCall, request_id: str, identity: str | None) -> list[RejectionTarget]:
    """With the call's `identity`, a no also makes the same call a repeat."""
    calls = rejections_of(call, request_id)
    if identity:
        calls[0] = call, calls[0][1]._replace(key=call.digest(), identity=identity)
    return [(each.settings.sessions, each.session, rejected) for each, rejected in calls]


def remember_no(tx: Tx, entry: Entry, no: Decision) -> None:
    """Even for a call that is waiting, because its process may die before it hears the no."""
    # Here a `StoreError` is a damaged request. The database's own errors are of its driver's kind.
    with suppress(StoreError, *MALFORMED):
        calls, recipe = _calls_of(entry), entry.recipe
        # Only the tool's process could take a secret out of the reason.
        may_have_secret = recipe.get("is_masked", not entry.deferred) or "secrets" in recipe
        reason = None if may_have_secret else no.reason
        steps = [rejection(session, call, no, reason) for session, call in calls]

        def change(states: Data) -> Data:
            for _, step in steps:
                states = {**states, **step(states)}
            return states

        apply(tx, [key for keys, _ in steps for key in keys], change, entry.owner)


def stop_counting(tx: Tx, entry: Entry) -> None:
    """Take the amounts of a request that will not run out of its totals."""
    if not entry.deferred:
        return
    with suppress(StoreError, *MALFORMED):
        keys, change = withdrawal(session_of(entry.original), entry.id)
        states = load(tx, keys)
        # Most have no amounts, and those need not wait for the state that every user shares.
        if any(change(states)[key] != state for key, state in states.items()):
            apply(tx, keys, change)


def _calls_of(entry: Entry) -> list[tuple[Session | None, Rejected]]:
    if calls := entry.recipe.get("if_rejected"):
        return [(session and Session(*session), Rejected(**call)) for session, call in calls]
    # Submitted, or stored under version 1, so its groups are not known until a call hears the no.
    request = entry.original
    shown = Treatments.shown(request.arguments)
    arguments = AuditCopy(View(request.arguments, shown), shown).short
    rejected = Rejected(entry.id, request.tool, arguments, [f"tool:{request.tool}"])
    return [(session_of(request), rejected)]
