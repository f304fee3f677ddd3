"""The records of one call: its span, its events, and the writes that are still under way."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Any

from opentelemetry.trace import INVALID_SPAN, Span

from ..arguments.audit_copy import AuditCopy, audit_text
from ..base.clock import Deadline, now
from ..base.errors import Outcome, Refusal
from ..base.records import AuditEvent, Decision, EventType, Request
from ..base.text import wellformed
from ..tools.inputs import CallInput
from ..waiting.waiter import Waiter
from . import telemetry
from .listeners import Listeners, log
from .telemetry import INTERNAL, CallTelemetry, ToolSignals

_MAX_NOTES = 100
_FREE_TEXT = frozenset(["by", "reason", "impact", "summary"])
_NO_SPAN = nullcontext()


class Recorder:
    def __init__(self, call: CallInput, listeners: Listeners, signals: ToolSignals) -> None:
        self.call, self._listeners, self._signals = call, listeners, signals
        self.tier = 3
        self.triggers: tuple[str, ...] = ()
        self.promoted_by: str | None = None
        self.request: Request | None = None
        self.is_shown = False
        """Whether the confirmer has written the request to its prompt stream."""
        self.span: Span | None = None
        self.scope: AbstractContextManager[object] = _NO_SPAN
        """Makes the call's span current."""
        self.pending_writes: tuple[Future[Any], ...] = ()
        self._id: str | None = None
        self._telemetry: CallTelemetry | None = None
        self._copy: AuditCopy | None = None
        self._allowed_copy: AuditCopy | None = None
        """The arguments that were let through, if the tool ran with others."""
        self._notes: tuple[str, ...] = ()
        span = telemetry.tracer.start_span(signals.span_name, None, INTERNAL, signals.identity)
        if span is not INVALID_SPAN:
            self.span = span
            self.scope = scope = telemetry.Current(span)
            self._telemetry = CallTelemetry(telemetry.wants_logs(), span, scope.context)
        elif telemetry.wants_logs():
            self._telemetry = CallTelemetry(logs=True)

    @property
    def id(self) -> str:
        """That of the call's request, if it has one."""
        self._id = self.request.id if self.request else self._id or os.urandom(16).hex()
        return self._id

    def use_id(self, id: str) -> None:
        self._id = id

    def copy_arguments(self) -> AuditCopy:
        if self._copy is None:
            self._copy = AuditCopy(self.call.view, self.call.tool.treatments)
        return self._copy

    def note(self, line: str) -> None:
        """Keep one of several answers, or a confirmer's failure, for the closing record."""
        self._notes = (*self._notes[1 - _MAX_NOTES :], audit_text(self.call.view.scrub(line)))

    def alert(self, outcome: str, reason: str) -> None:
        self._emit("alert", outcome, notice=True, reason=wellformed(reason))

    def assessed(self, tier: int, triggers: tuple[str, ...], promoted_by: str | None) -> None:
        self.tier, self.triggers, self.promoted_by = tier, triggers, promoted_by

    def allowed(self, *, is_last_record: bool) -> None:
        """The call is about to run with nobody asked."""
        if self.tier == 2:
            self._emit("allowed", notice=is_last_record, triggers=self.triggers)
        elif (
            self._listeners.any
            or (self._telemetry and self._telemetry.is_heard)
            or log.isEnabledFor(logging.INFO)
        ):
            self.copy_arguments()  # Now, because the body may change them.

    def requested(self, type: EventType = "requested") -> None:
        request = self.request
        assert request is not None
        self._emit(
            type,
            notice=self._listeners.announces_requests and type == "requested",
            time=request.created_at,
            reason=request.reason,
            triggers=self.triggers,
            preview_digest=request.preview_digest,
            # A format impact may quote an argument that holds a copy of a secret.
            impact=request.impact and self.call.view.scrub(request.impact),
        )

    def confirming(self) -> AbstractContextManager[object]:
        """A span for the wait."""
        if self.span is None or self._telemetry is None:
            return _NO_SPAN
        attributes = {**self._signals.identity, "hitlguard.request.id": self.id}
        return self._telemetry.child(f"confirm {self.call.tool.name}", attributes)

    def approved(self, decision: Decision | None, call: CallInput) -> None:
        """With no decision, the tool's own `on_timeout` did. `call` is the one that will run."""
        before = None
        if call is not self.call:
            before, self.call, self._copy = self.copy_arguments(), call, None
        if decision is None:
            self._answered("auto_approved", "approved", "nobody answered in time")
        else:
            reason = call.redact(decision.reason)
            self._answered("approved", "approved", reason, decision.names, before)

    def remembered(self, by: Sequence[str], request_id: str) -> None:
        """An earlier "allow for this session" covers the call."""
        reason = f"allowed for this session in request {request_id}"
        self._emit(
            "remembered",
            "approved",
            by=", ".join(by) or None,
            reason=reason,
            triggers=self.triggers,
        )

    def refused(self, outcome: Outcome, reason: str | None, by: Sequence[str]) -> None:
        if outcome == "rejected" or outcome == "timeout":
            self._answered(outcome, outcome, reason, by)
        elif outcome != "pending":
            self._emit("refused", outcome, reason=reason, votes=self._notes)

    def cancelled(self) -> None:
        self._emit("cancelled", "cancelled")

    def ran_as(self, call: CallInput) -> None:
        """Something outside the guard changed the call after it was let through."""
        before, self.call, self._copy = self._allowed_copy or self.copy_arguments(), call, None
        self._allowed_copy = before
        self.copy_arguments()
        if self.request:
            reason = "the tool ran with other arguments than were approved"
            self._emit("alert", "rewritten", notice=True, reason=reason, before=before)

    def finished(self, outcome: EventType, result: Any, error: str | None) -> None:
        """`error` is the type of the body's exception. Never raises, so it hides no result."""
        # Above tier 1, what let the call go ahead is the last record of one whose end is unknown.
        if self._copy is None or (outcome == "allowed" and self.tier > 1):
            return
        summary, summarize = None, self.call.tool.summary
        if summarize and outcome == "succeeded":
            try:
                summary = self.call.redact(summarize(result))
            except Exception as failure:
                summary = f"unknown: the summary failed ({type(failure).__qualname__})"
        notice = self.tier == 2 and outcome != "paused"
        self._emit(
            outcome, outcome, notice=notice, summary=summary, error=error, before=self._allowed_copy
        )

    def close(self, outcome: str, error: str | None = None) -> None:
        """Count the call, and end its span."""
        telemetry.calls.add(1, self._signals[self.tier, outcome])
        if self.span:
            session = self.call.session
            attributes = {
                "hitlguard.tier": self.tier,
                "hitlguard.outcome": outcome,
                "hitlguard.request.id": self._id,
                "gen_ai.tool.call.id": self.call.call_id,
                "gen_ai.conversation.id": session and session.id,
                "user.id": session and session.user,
            }
            # A refusal is the guard at work. Only a broken tool or confirmer is an error.
            kind = {"failed": error, "error": "approval_failed"}.get(outcome)
            telemetry.end(self.span, {k: v for k, v in attributes.items() if v}, kind)

    def count_waiting(self, change: int) -> None:
        telemetry.pending.add(change, self._signals.identity)

    async def flush(self, waiter: Waiter, seconds: float) -> Exception | None:
        """Wait for the unfinished writes, and return the error of any that fails or is late."""
        writes, self.pending_writes = self.pending_writes, ()
        if not writes:
            return None
        deadline, failure = Deadline(seconds), None
        for write in writes:
            try:
                await waiter.result(write, deadline)
            except Exception as error:
                failure = error
        return failure

    async def flush_or_refuse(self, waiter: Waiter, seconds: float) -> None:
        if self.pending_writes and (error := await self.flush(waiter, seconds)) is not None:
            kind = type(error).__qualname__
            raise Refusal("error", f"the audit record could not be written ({kind})") from error

    def _answered(
        self,
        type: EventType,
        outcome: str,
        reason: str | None,
        by: Sequence[str] = (),
        before: AuditCopy | None = None,
    ) -> None:
        assert self.request is not None
        time = now()
        seconds = max((time - self.request.created_at).total_seconds(), 0.0)
        self._emit(
            type,
            outcome,
            time=time,
            by=", ".join(by) or None,
            reason=reason,
            response_ms=seconds * 1000,
            before=before,
            votes=self._notes,
        )
        telemetry.response_time.record(seconds, self._signals[self.tier, type])

    def _emit(
        self,
        type: EventType,
        outcome: str | None = None,
        *,
        notice: bool = False,
        before: AuditCopy | None = None,
        time: datetime | None = None,
        **details: Any,
    ) -> None:
        """`details` are the fields of the event that only some types have."""
        call, session, copy = self.call, self.call.session, self.copy_arguments()
        for name, value in details.items():
            if value and name in _FREE_TEXT:
                details[name] = audit_text(value)
        if before:
            details["arguments_before"] = before.at_tier(self.tier)
        event = AuditEvent(
            type,
            time or now(),
            self.id,
            call.tool.name,
            self.tier,
            copy.at_tier(self.tier),
            session.id if session else None,
            session.user if session else None,
            call.tool.server,
            call.call_id,
            self.promoted_by,
            outcome,
            **details,
        )
        self.pending_writes += self._listeners.emit(
            event, self._telemetry, notice, copy, before, self.is_shown
        )
