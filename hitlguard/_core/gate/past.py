"""What earlier answers mean for a call, and how a no comes to hold."""

from ..arguments.audit_copy import AuditCopy
from ..base.errors import Refusal
from ..base.records import Decision
from ..sessions.history import History
from ..sessions.state import Rejected
from ..waiting.waiter import Waiter
from .call import BoundCall


async def history_of(call: BoundCall, waiter: Waiter) -> History:
    settings = call.settings
    return await settings.sessions.history(call, settings.scopes, waiter, settings.store_timeout)


async def require_askable(call: BoundCall, history: History, waiter: Waiter) -> None:
    """Refuse a call that is not fit to be put to a person."""
    if flaw := call.view.flaw:
        raise Refusal(*flaw)
    if history.is_stopped:
        raise Refusal("stopped")
    alike = history.rejected_alike(call)
    if alike and (identity := await call.identify(waiter)) in alike:
        raise Refusal("repeat", alike[identity])


def rejections_of(call: BoundCall, request_id: str) -> list[tuple[BoundCall, Rejected]]:
    """What a no would be held against: the call, and each of its steps if it is a plan."""

    def rejected(each: BoundCall, id: str) -> tuple[BoundCall, Rejected]:
        arguments = AuditCopy(each.view, each.tool.treatments).short
        return each, Rejected(id, each.tool.name, arguments, list(each.settings.scopes))

    steps = [rejected(step, f"{request_id}.{n}") for n, step in enumerate(call.steps, 1)]
    return [rejected(call, request_id), *steps]


def apply_no(call: BoundCall, request_id: str, no: Decision) -> None:
    """Make a no hold in this process, without waiting. It is safe to repeat."""
    reason = call.redact(no.reason)
    for each, rejected in rejections_of(call, request_id):
        each.settings.sessions.reject(each.session, rejected, no, reason)
