"""Hands an event to everyone who should get it."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from copy import copy as shallow_copy
from functools import partial
from types import CoroutineType
from typing import Any, TextIO

from ..arguments.audit_copy import AuditCopy
from ..base.clock import Deadline, now
from ..base.records import AuditEvent
from ..waiting.threads import WorkerQueue, failed
from .line import line, line_under_prompt, short_line
from .notify_queue import Notifier, NotifyQueue
from .telemetry import CallTelemetry, wants_logs

log = logging.getLogger("hitlguard.audit")


class DurableListener(ABC):
    """A listener that writes on its own thread. A call waits for it, but no event loop does."""

    @abstractmethod
    def submit(self, event: AuditEvent) -> Future[Any]:
        """Start writing, without blocking. The future is done once the event is safe."""

    def __call__(self, event: AuditEvent) -> None:
        self.submit(event).result()


class _OwnCall(WorkerQueue[Callable[[], None]], DurableListener):
    """Runs a subclass's own `__call__`, which may filter or redact, in place of its `submit`."""

    def __init__(self, listener: DurableListener) -> None:
        self._listener = listener
        super().__init__(lambda calls: [call() for call in calls])

    def submit(self, event: AuditEvent) -> Future[Any]:
        return self.put(partial(copy_context().run, _call, self._listener, event))

    def before_exit(self, deadline: Deadline) -> None:
        self.drain(deadline)


class Listeners:
    """A guard's listeners and notifier, with OpenTelemetry and the log."""

    def __init__(
        self,
        listeners: Sequence[Callable[[AuditEvent], object]],
        notify: Callable[[AuditEvent], object] | None,
    ) -> None:
        self.any = bool(listeners)
        self._listeners = [each for each in listeners if not isinstance(each, DurableListener)]
        self._durable = [
            each if type(each).__call__ is DurableListener.__call__ else _OwnCall(each)
            for each in listeners
            if isinstance(each, DurableListener)
        ]
        self._notices = notify and NotifyQueue(notify, self._report_undelivered)
        self.announces_requests = isinstance(notify, Notifier) and notify.waiting
        self._prompt_stream: Callable[[], TextIO | None] = lambda: None

    def beside(self, prompt_stream: Callable[[], TextIO | None]) -> Listeners:
        """The same listeners, for the calls whose prompts are written to that stream."""
        listeners = shallow_copy(self)
        listeners._prompt_stream = prompt_stream
        return listeners

    def emit(
        self,
        event: AuditEvent,
        telemetry: CallTelemetry | None,
        notice: bool,
        copy: AuditCopy | None = None,
        before: AuditCopy | None = None,
        is_shown: bool = False,
    ) -> tuple[Future[Any], ...]:
        """Deliver an event, and return the writes that are unfinished or have failed.

        `copy` and `before` are where its `arguments` and `arguments_before` came from. From them,
        a durable listener gets a call above tier 1 whole, and the notifier gets it short.
        `is_shown` says that the call's prompt has been written.
        """
        writes: tuple[Future[Any], ...] = ()
        for listener in self._listeners:
            try:
                _call(listener, event)
            except Exception as error:
                writes += (failed(error),)
        whole = event
        if self._durable and copy and event.tier > 1:
            earlier = before.whole if before else None
            whole = event._replace(arguments=copy.whole, arguments_before=earlier)
        for durable in self._durable:
            try:
                writes += (durable.submit(whole),)
            except Exception as error:
                writes += (failed(error),)
        if telemetry and telemetry.is_heard:
            try:
                telemetry.emit(event)
            except Exception as error:
                writes += (failed(error),)
        for write in writes:
            write.add_done_callback(partial(_log_if_lost, event))
        if notice and self._notices:
            self._notices.post(event._replace(arguments=copy.short) if copy else event)
        important = notice or event.tier > 1 or event.type == "alert"
        is_kept = telemetry and (telemetry.keeps_record if important else telemetry.is_heard)
        if not (self.any or is_kept):
            self._log(event, important, is_shown)
        elif notice and not self._notices:
            log.warning("%s", short_line(event))
        return writes

    def alert(self, outcome: str, reason: str, *, notice: bool = True) -> None:
        """Raise an alert that belongs to no call."""
        event = AuditEvent("alert", now(), "", "", 0, {}, outcome=outcome, reason=reason)
        self.emit(event, CallTelemetry(wants_logs()), notice)

    def _log(self, event: AuditEvent, important: bool, is_shown: bool) -> None:
        """The log is the only record, so it is short only where the prompt has said the rest."""
        is_prompted = event.type == "requested" or (is_shown and event.type != "alert")
        if is_prompted and _logs_only_to(self._prompt_stream()):
            is_news = event.summary or event.type not in ("requested", "succeeded")
            log.log(logging.WARNING if is_news else logging.INFO, "%s", line_under_prompt(event))
        else:
            log.log(logging.WARNING if important else logging.INFO, "%s", line(event))

    def _report_undelivered(self, reason: str) -> None:
        self.alert("undelivered", reason, notice=False)


def _logs_only_to(terminal: TextIO | None) -> bool:
    if (device := _terminal_device(terminal)) is None:
        return False
    handlers: list[logging.Handler | None] = []
    logger: logging.Logger | None = log
    while logger:
        handlers += logger.handlers
        logger = logger.parent if logger.propagate else None
    streams = [getattr(handler, "stream", None) for handler in handlers or [logging.lastResort]]
    return all(_terminal_device(stream) == device for stream in streams)


def _terminal_device(stream: Any) -> int | None:
    try:
        return os.fstat(stream.fileno()).st_rdev if stream.isatty() else None
    except AttributeError, OSError, ValueError:
        return None


def _call(listener: Callable[[AuditEvent], object], event: AuditEvent) -> None:
    if type(result := listener(event)) is CoroutineType:
        result.close()
        raise TypeError("an audit listener is never awaited, so it recorded nothing")


def _log_if_lost(event: AuditEvent, write: Future[Any]) -> None:
    if error := write.exception():
        log.error("%s (an audit listener raised %s)", line(event), type(error).__name__)
