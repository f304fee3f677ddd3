"""Gives each keyboard to one dialogue at a time, whichever confirmer asks.

One thread works through the line. If each caller passed the turn on instead, a sync tool that is
called on an event loop would wait for async calls that it is itself holding up.
"""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextvars import Context, copy_context

from ..._core.ask import workers
from ..._core.errors import TimedOut
from ..._core.records import Decision
from .dialogue import Dialogue, Unanswered

_desks: dict[Hashable, _Desk] = {}
# Reentrant, because the collector may close an abandoned call while its thread holds the lock.
_lock = threading.RLock()


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _desks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def line_up(dialogue: Dialogue) -> tuple[Future[Decision], Callable[[], None]]:
    """Return the dialogue's result to come, and a function that gives up on it."""
    key = dialogue.keyboard.key
    result: Future[Decision] = Future()
    with _lock:
        desk = _desks.setdefault(key, _Desk(key))
        if not desk.staffed:
            workers.start(desk.serve, lambda: None)
            desk.staffed = True
        desk.line[dialogue] = result, copy_context()

    def give_up() -> None:
        dialogue.stop()
        with _lock:
            if desk.line.pop(dialogue, None):
                result.set_exception(TimedOut())

    return result, give_up


class _Desk:
    def __init__(self, key: Hashable) -> None:
        self.line: OrderedDict[Dialogue, tuple[Future[Decision], Context]] = OrderedDict()
        self.staffed = False
        self._key = key
        self._unanswered: Unanswered | None = None

    def serve(self) -> None:
        while True:
            with _lock:
                if not self.line:
                    self.staffed = False
                    if self._unanswered is None:
                        del _desks[self._key]
                    return
                dialogue, (result, context) = self.line.popitem(last=False)
            dialogue.unanswered = self._unanswered
            try:
                result.set_result(context.run(dialogue.run))
            except BaseException as error:
                result.set_exception(error)
            self._unanswered = dialogue.unanswered
