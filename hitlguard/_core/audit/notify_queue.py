"""Delivers notifications off the caller's thread, so that they never delay or fail a tool."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from inspect import isawaitable

from ..base.clock import Deadline
from ..base.records import AuditEvent
from ..waiting.threads import WorkerQueue, exiting
from ..waiting.waiter import awaited

MAX_BACKLOG = 1000


class Notifier(ABC):
    """A notifier that takes a burst of events at once. Any other callable gets them one by one."""

    waiting = False
    """Whether it is also told of each approval that is waiting."""
    gap: float = 0
    """Seconds of rest after each `send_all`, in which the next burst gathers."""

    @abstractmethod
    def send_all(self, events: Sequence[AuditEvent]) -> None:
        """Send the events, or raise."""

    def __call__(self, event: AuditEvent) -> None:
        self.send_all([event])


class NotifyQueue(WorkerQueue[AuditEvent]):
    """One notifier's backlog. `report` is told of whatever is not delivered."""

    def __init__(self, notify: Callable[[AuditEvent], object], report: Callable[[str], None]):
        self._notify, self._report = notify, report
        super().__init__(self._send_all, MAX_BACKLOG)

    def reset(self) -> None:
        super().reset()
        self._unsent = self._dropped = 0

    def post(self, event: AuditEvent) -> None:
        with self.lock:
            # While the lock is held no item can finish, so one that is done found no thread.
            if self._unsent < MAX_BACKLOG and not self.put(event).done():
                self._unsent += 1
                return
            self._dropped += 1
            is_first = self._dropped == 1
        # Reported at once, because a stuck notifier may never get to report the count.
        if is_first:
            self._report(f"{self._unsent} notifications are waiting, so new ones are dropped")

    def before_exit(self, deadline: Deadline) -> None:
        self.drain(deadline)
        if lost := self._unsent + self._dropped:
            self._report(f"{lost} notification(s) were not sent before exit")

    def _send_all(self, events: list[AuditEvent]) -> list[None]:
        notify = self._notify
        with asyncio.Runner() as runner:
            # A subclass's own `__call__` may filter or redact, so `send_all` must not bypass it.
            if isinstance(notify, Notifier) and type(notify).__call__ is Notifier.__call__:
                self._send(runner, partial(notify.send_all, events), len(events))
            else:
                for event in events:
                    self._send(runner, partial(notify, event), 1)
        with self.lock:
            dropped, self._dropped = self._dropped, 0
        if dropped:
            self._report(f"{dropped} notification(s) were dropped")
        if isinstance(notify, Notifier):
            exiting.wait(notify.gap)
        return [None] * len(events)

    def _send(self, runner: asyncio.Runner, send: Callable[[], object], count: int) -> None:
        try:
            if isawaitable(result := send()):
                runner.run(awaited(result))
        except BaseException as error:  # Nothing above this thread could handle it.
            kind = type(error).__name__
            self._report(f"{count} notification(s) failed: the notifier raised {kind}")
        with self.lock:
            self._unsent -= count
