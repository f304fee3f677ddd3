"""Hands an event to everyone who should get it."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from types import CoroutineType
from typing import Any

from opentelemetry.trace import Span

from ..bind.views import to_json
from ..clock import now
from ..records import AuditEvent
from ..text import visible
from . import telemetry
from .notices import Courier

log = logging.getLogger("hitlguard.audit")

_MAX_ARGUMENTS = 200


class DurableListener(ABC):
    """A listener that writes on its own thread. A call waits for it, but no event loop does."""

    @abstractmethod
    def submit(self, event: AuditEvent) -> Future[Any]:
        """Start writing, without blocking. The future is done once the event is safe."""

    def __call__(self, event: AuditEvent) -> None:
        self.submit(event).result()


class Audience:
    """A guard's listeners and notifier, with OpenTelemetry and the log."""

    def __init__(
        self,
        listeners: Sequence[Callable[[AuditEvent], object]],
        notify: Callable[[AuditEvent], object] | None,
    ) -> None:
        self.has_listeners = bool(listeners)
        self._listeners = [each for each in listeners if not isinstance(each, DurableListener)]
        self._durable = [each for each in listeners if isinstance(each, DurableListener)]
        self._listeners_only = self.has_listeners and not self._durable
        self._courier = notify and Courier(notify, self._report_undelivered)
        self.announces_requests = getattr(notify, "waiting", False) is True

    def tell(
        self, event: AuditEvent, span: Span | None, logs_events: bool, notice: bool
    ) -> tuple[Future[Any], ...]:
        """Deliver an event, and return the writes that are unfinished or have failed."""
        owed: tuple[Future[Any], ...] = ()
        for listener in self._listeners:
            try:
                if type(result := listener(event)) is CoroutineType:
                    result.close()
                    raise TypeError("an audit listener is never awaited, so it recorded nothing")
            except Exception as error:
                owed += (_failure(error),)
        if self._listeners_only and not (span or logs_events or notice or owed):
            return owed
        for durable in self._durable:
            try:
                owed += (durable.submit(event),)
            except Exception as error:
                owed += (_failure(error),)
        if span or logs_events:
            try:
                telemetry.emit(event, describe if logs_events else None, span)
            except Exception as error:
                owed += (_failure(error),)
        for write in owed:
            write.add_done_callback(partial(_log_if_lost, event))
        if notice and self._courier:
            self._courier.post(event)
        if notice and not self._courier:
            log.warning("%s", describe(event))
        elif not (self.has_listeners or logs_events or (span and span.is_recording())):
            important = event.tier > 1 or event.type == "alert"
            log.log(logging.WARNING if important else logging.INFO, "%s", describe(event))
        return owed

    def alert(self, outcome: str, reason: str, *, notice: bool = True) -> None:
        """Raise an alert that belongs to no call."""
        event = AuditEvent("alert", now(), "", "", 0, {}, outcome=outcome, reason=reason)
        self.tell(event, None, telemetry.wants_logs(), notice)

    def _report_undelivered(self, reason: str) -> None:
        self.alert("undelivered", reason, notice=False)


def _failure(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def _log_if_lost(event: AuditEvent, write: Future[Any]) -> None:
    if error := write.exception():
        log.error("%s (an audit listener raised %s)", describe(event), type(error).__name__)


def describe(event: AuditEvent) -> str:
    """One short line that is safe to print."""
    line = f"hitlguard {event.type}:"
    if event.tool:
        arguments = to_json(event.arguments)
        if len(arguments) > _MAX_ARGUMENTS:
            arguments = f"{arguments[:_MAX_ARGUMENTS]}... ({len(arguments)} characters)"
        line += f" {event.tool} {arguments} tier={event.tier}"
    if event.outcome and event.outcome != event.type:
        line += f" outcome={event.outcome}"
    for label, value in (
        ("by", event.by),
        ("promoted_by", event.promoted_by),
        ("agent_says" if event.type in ("requested", "planned") else "reason", event.reason),
        ("summary", event.summary),
        ("error", event.error),
    ):
        if value:
            line += f" {label}={to_json(value)}"
    return visible(line)
