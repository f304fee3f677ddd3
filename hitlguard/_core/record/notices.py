"""Delivers notifications off the caller's thread, so that they never delay or fail a tool."""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from inspect import isawaitable
from typing import Any
from weakref import WeakSet

from ..clock import steady
from ..records import AuditEvent

MAX_BACKLOG = 1000
DRAIN_SECONDS = 5

_couriers: WeakSet["Courier"] = WeakSet()
_exiting = threading.Event()
_unstarted: list[threading.Thread] = []


class Courier:
    """One notifier's backlog, and a daemon thread that lives while there is one.

    A notifier with `send_all(events)` gets whatever has piled up at once, and then `gap` seconds
    of rest in which the next burst gathers.
    """

    def __init__(self, notify: Callable[[AuditEvent], object], report: Callable[[str], None]):
        self._notify, self._report = notify, report
        self.reset()
        _couriers.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._backlog: list[AuditEvent] = []
        self._dropped = 0
        self._unsent = 0
        self._thread: threading.Thread | None = None

    def post(self, event: AuditEvent) -> None:
        with self._lock:
            full = self._unsent >= MAX_BACKLOG
            if full:
                self._dropped += 1
            else:
                self._backlog.append(event)
                self._unsent += 1
            first_drop = full and self._dropped == 1
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="hitlguard-notify", daemon=True)
                try:
                    thread.start()
                    self._thread = thread
                    _unstarted.pop().start()
                except (RuntimeError, IndexError):  # Out of threads, exiting, or none to start.
                    pass
        # Said at once, because a stuck notifier may never get to report the count.
        if first_drop:
            self._report(f"{MAX_BACKLOG} notifications are waiting, so new ones are dropped")

    def drain(self, seconds: float) -> None:
        if thread := self._thread:
            thread.join(max(seconds, 0))
        if lost := self._unsent + self._dropped:
            self._report(f"{lost} notification(s) were not sent before exit")

    def _work(self) -> None:
        send_all = getattr(self._notify, "send_all", None)
        with asyncio.Runner() as runner:
            while True:
                with self._lock:
                    events, self._backlog = self._backlog, []
                    dropped, self._dropped = self._dropped, 0
                    if not events:
                        self._thread = None
                if dropped:
                    self._report(f"{dropped} notification(s) were dropped")
                if not events:
                    return
                if send_all:
                    self._send(runner, send_all, events, events)
                    _exiting.wait(getattr(self._notify, "gap", 0))
                else:
                    for event in events:
                        self._send(runner, self._notify, event, [event])

    def _send(
        self,
        runner: asyncio.Runner,
        send: Callable[[Any], object],
        payload: object,
        events: Sequence[AuditEvent],
    ) -> None:
        try:
            if isawaitable(result := send(payload)):
                runner.run(_awaited(result))
        except BaseException as error:  # Nothing above this thread could handle it.
            kind = type(error).__name__
            self._report(f"{len(events)} notification(s) failed: the notifier raised {kind}")
        with self._lock:
            self._unsent -= len(events)


async def _awaited(awaitable: Awaitable[object]) -> None:
    await awaitable


@atexit.register
def _drain_all() -> None:
    _exiting.set()
    end = steady() + DRAIN_SECONDS
    for courier in list(_couriers):
        courier.drain(end - steady())


def _drain_after_main() -> None:
    threading.main_thread().join()
    _drain_all()


def _reset_all() -> None:
    # A forked `multiprocessing` worker skips `atexit`, but it does wait for its threads.
    _unstarted[:] = [
        threading.Thread(target=_drain_after_main, name="hitlguard-drain", daemon=False)
    ]
    for courier in _couriers:
        courier.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
