"""Whether a dry run holds a call back."""

from typing import NamedTuple

from ..base.errors import Refusal
from ..base.records import Request
from ..base.scopes import DryRun, current_session, open_plans, planning
from ..sessions.reservation import Reservation
from ..tools.proposal import Proposal
from .call import BoundCall


class HeldCall(NamedTuple):
    call: BoundCall
    proposal: Proposal
    request: Request
    reservation: Reservation | None
    """Counted until the dry run ends, so that the plan shows where a total is passed."""


def plan_for(call: BoundCall, *, is_replay: bool) -> DryRun | None:
    """The dry run that the call belongs to, if any. Refuses a call that cannot join it."""
    plan = planning.get()
    if plan is None:
        # A thread may lack its block's context, so the call's session must show where it belongs.
        if not open_plans or is_replay or call.steps:
            return None
        if call.session is None:
            raise Refusal(
                "dry_run", "a dry run is open, and this call has neither its context nor a session"
            )
        plan = next((p for p in reversed(open_plans[:]) if call.session.key in p.sessions), None)
        if plan is None:
            # A session found from the arguments does not show which block the call came from.
            if not current_session() and not all(each.sessions for each in open_plans[:]):
                raise Refusal(
                    "dry_run", "a dry run without a session is open, and this call may be its own"
                )
            return None
    # A plan could not run a stored call or a declared tool later.
    if is_replay or call.tool.function is None:
        raise Refusal("dry_run")
    if call.session:
        plan.sessions.add(call.session.key)
    return plan
