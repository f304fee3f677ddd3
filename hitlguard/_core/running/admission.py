"""Takes a call to the gate, and ends it if it gets no permit. Nothing here can let a tool run."""

from contextlib import suppress
from functools import partial

from ..base.errors import Declined, Denied, Outdated, Refusal, Suspended, Suspension
from ..base.records import Decision
from ..gate import past
from ..gate.authorize import Gate
from ..gate.call import BoundCall
from ..gate.permit import Permit
from ..gate.question import EarlierRequest
from ..sessions.limits import Flood
from ..waiting.waiter import Waiter

# After one of these, a stored request stays as it was, and so do its amounts.
_LEAVES_REQUEST = ("error", "timeout", "dry_run")


async def admit(
    gate: Gate, replayed: EarlierRequest | None = None, *, reports_end: bool = True
) -> Permit | Denied | Suspension:
    """The one place where whatever the gate raises becomes a refusal. A cancellation is raised."""
    try:
        return await gate.authorize(replayed, reports_end=reports_end)
    except Suspended as suspended:
        return await _suspend(gate, suspended)
    except BaseException as error:
        return await refuse(gate, error, gate.waiter, is_replay=bool(replayed and replayed.durable))


async def _suspend(gate: Gate, suspended: Suspended) -> Denied | Suspension:
    try:
        if suspended.outcome == "planned":  # The plan keeps its amounts until its block ends.
            gate.recorder.requested("planned")
        elif gate.reservation and gate.caller:
            await gate.reservation.release(gate.waiter, gate.caller.stored)
    except BaseException as error:
        return await refuse(gate, error, gate.waiter)
    _close(gate, suspended.outcome)
    await gate.recorder.flush(gate.waiter, gate.call.settings.store_timeout)
    return suspended.suspension


async def refuse(
    gate: Gate, error: BaseException, waiter: Waiter, *, is_replay: bool = False
) -> Denied:
    """Record why the call will not run, and return what its caller should get."""
    if not isinstance(error, Exception):
        _cancel(gate)
        raise error
    call, caller, recorder = gate.call, gate.caller, gate.recorder
    # Only the type: the text of an exception may quote a secret.
    failure = Refusal("error", f"{type(error).__name__} was raised while approval was sought")
    cause = error if isinstance(error, Refusal) else failure
    outcome, no = cause.outcome, cause.decision if isinstance(cause, Declined) else None
    request, stored = recorder.request or gate.draft(), caller.stored if caller else None
    reason = call.redact(cause.reason)
    if outcome == "pending":
        reason = reason or f"request {request.id} is open"
    if isinstance(cause, Flood) and cause.is_new:
        recorder.alert("flood", str(cause))
    is_on_record = stored and stored.is_on_record and (no is not None or cause is stored.refusal)
    # The worker that won the race for a stored call records how that call ended.
    if not (is_on_record or (is_replay and outcome == "used")):
        recorder.refused(outcome, reason, () if no is None else no.names)
    # After a failure or a timeout the database may be what hangs.
    seconds = 1 if outcome in ("error", "timeout") else call.settings.store_timeout
    try:
        await _update_session(gate, request.id, outcome, no, waiter)
        if caller and caller.claims and not stored:
            # A waiting call's claim marks its ending as reported, so the record must be safe first.
            await recorder.flush(waiter, seconds)
    finally:
        _close(gate, outcome, "outdated" if isinstance(cause, Outdated) else None)
    await recorder.flush(waiter, seconds)
    denied = Refusal(outcome, reason).denial(request)
    denied.stopped = bool(call.session) and (outcome == "stopped" or (no is not None and no.stop))
    denied.__cause__ = error.__cause__ if cause is error else error
    return denied


def _cancel(gate: Gate) -> None:
    """A cancelled caller is not kept waiting. Its records are still written."""
    sessions, no = gate.call.settings.sessions, gate.caller.no if gate.caller else None
    if no is not None:
        gate.recorder.refused("rejected", gate.call.redact(no.reason), no.names)
        sessions.flush_soon()
    if held := gate.reservation:
        sessions.soon(partial(held.release, request=held.replaced))
    gate.recorder.cancelled()
    _close(gate, "cancelled")


def _close(gate: Gate, outcome: str, for_claims: str | None = None) -> None:
    if gate.caller:
        gate.caller.finish_claims(for_claims or outcome)
    gate.recorder.close(outcome)


async def _update_session(
    gate: Gate, request_id: str, outcome: str, no: Decision | None, waiter: Waiter
) -> None:
    call, caller = gate.call, gate.caller
    if no is not None:
        await _remember(call, request_id, no, waiter)
    elif outcome == "stopped" and call.session and caller and not gate.history.is_stopped:
        # A confirmer knew of the stop. It must also hold for calls that never reach that one.
        call.settings.sessions.stop(call.session)
        await _send(call, waiter)
    if held := gate.reservation:
        left_open = held.replaced if outcome in _LEAVES_REQUEST else None
        await held.release(waiter, caller.stored if caller and outcome == "pending" else left_open)


async def _remember(call: BoundCall, request_id: str, no: Decision, waiter: Waiter) -> None:
    """Make a no hold at once. Then make the same call a repeat, which takes longer."""
    past.apply_no(call, request_id, no)
    reason = call.redact(no.reason)
    for each, rejected in past.rejections_of(call, request_id):
        if each.session:
            same = rejected._replace(key=each.digest(), identity=await each.identify(waiter))
            each.settings.sessions.reject(each.session, same, no, reason)
        await _send(each, waiter)


async def _send(call: BoundCall, waiter: Waiter) -> None:
    with suppress(Refusal):  # The tracker keeps the change, and reads nothing until it is sent.
        await call.settings.sessions.flush(waiter, call.settings.store_timeout)
