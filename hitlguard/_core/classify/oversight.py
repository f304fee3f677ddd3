"""What a call means for its session: limits, alerts, rejections, totals and dry runs."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from ..errors import Refusal
from ..record import telemetry, trail
from ..records import Decision, Rejection
from .rules import Sum
from .sessions import entered, open_plans, planning

if TYPE_CHECKING:
    from ..passage import Passage
    from ..plan import Plan


def watch(call: Passage) -> None:
    """Raise the alerts that a call causes in a guard that has seen a session."""
    ledger, history = call.settings.ledger, call.history
    if history is None:
        with ledger.lock:
            first, ledger.has_missed_session = not ledger.has_missed_session, True
        if first:
            trail.alert(
                call,
                "no_session",
                "a call came without a session, so no session limit applies to it; a thread pool "
                "may have lost the context, which the guard's session option can restore",
            )
        return
    limit = ledger.limits.calls_per_minute
    if history.starts_spike(call.tool.name, limit):
        trail.alert(call, "spike", f"more than {limit} calls to this tool in a minute")
    if ledger.forgotten:
        with suppress(IndexError):  # Another thread took it.
            user, id = ledger.forgotten.popleft()
            why = f"the rejections of session {id!r} of {user!r} were forgotten"
            trail.alert(call, "evicted", why)


def open_request(call: Passage, *, prompts: bool) -> None:
    """Count a request, or refuse it as a flood. A flood raises one alert."""
    ledger, history = call.settings.ledger, call.history
    limits = ledger.limits
    with ledger.lock:
        if ledger.pending >= limits.pending and not call.resumed:
            why = f"{limits.pending} requests are already open"
            known, ledger.flooded = ledger.flooded, True
        elif prompts and history and not history.take_prompt(limits):
            why = f"this session has used its {limits.prompts} prompts for now"
            known, history.flooded = history.flooded, True
        else:
            why = ""
            ledger.flooded = ledger.flooded and ledger.pending > limits.pending // 2
            ledger.pending += 1
    if why:
        if not known:
            trail.alert(call, "flood", why)
        raise Refusal("flood", why)
    telemetry.pending.add(1, call.tool.signals.identity)


def close_request(call: Passage) -> None:
    with call.settings.ledger.lock:
        call.settings.ledger.pending -= 1
    telemetry.pending.add(-1, call.tool.signals.identity)


def remember_rejection(call: Passage, decision: Decision) -> None:
    for step in (call, *call.steps):
        if step.history:
            rejection = Rejection(
                tool=step.tool.name,
                arguments=trail.brief_of(step),
                by=", ".join(decision.names) or None,
                reason=call.words(decision.reason),
            )
            settings = step.settings
            settings.ledger.reject(
                step.history, step.signature, settings.labels, rejection, decision.stop
            )


def release(call: Passage) -> None:
    """Give back the amounts that a call reserved in running totals."""
    if call.reservations:
        with call.settings.ledger.lock:
            for reservation in call.reservations:
                reservation.release()
        call.reservations = ()


def reserve_again(call: Passage) -> None:
    """After an edit, count the amount that will really be used."""
    with call.settings.ledger.lock:
        release(call)
        for rule in call.tool.rules:
            if isinstance(rule, Sum):
                rule.judge(call)


def plan_for(call: Passage) -> Plan | None:
    """The dry run that holds this call back, if any. Refuses a call that cannot join it."""
    plan = planning.get()
    if plan is None:
        if not open_plans or call.imposed:
            return None
        if call.session is None:
            raise Refusal(
                "dry_run", "a dry run is open, and this call has neither its context nor a session"
            )
        plan = next((p for p in reversed(open_plans[:]) if call.session.key in p.sessions), None)
        if plan is None:
            # A session found from the arguments does not show which block the call came from.
            if not entered.get() and not all(each.sessions for each in open_plans[:]):
                raise Refusal(
                    "dry_run", "a dry run without a session is open, and this call may be its own"
                )
            return None
    if call.imposed or call.tool.function is None:
        raise Refusal("dry_run")
    if call.session:
        plan.sessions.add(call.session.key)
    return plan
