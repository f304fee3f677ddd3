"""Gives each terminal to one prompt at a time, whichever confirmer asks."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from ..._core.ask.question import Question
from ..._core.ask.waiting import Latch
from ..._core.errors import TimedOut
from .keyboards import Keyboard

_desks: dict[Hashable, Desk] = {}
# Reentrant, because the collector may close an abandoned waiter while its thread holds the lock.
_lock = threading.RLock()


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    _desks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


class Desk:
    """The line of calls for one keyboard. It is kept while in use, or while `abandoned` is set."""

    def __init__(self) -> None:
        self._line: OrderedDict[Latch, None] = OrderedDict()
        self.in_use = threading.Lock()
        """Held by the dialogue's thread, which can outlive its caller's turn."""
        self.abandoned: tuple[Keyboard, float] | None = None
        """Where and when the last prompt closed unanswered. Its answer may still arrive."""

    @staticmethod
    @asynccontextmanager
    async def turn(keyboard: Keyboard, question: Question) -> AsyncIterator[Desk]:
        """Wait for the calls that came earlier. Raises `TimedOut` if the deadline comes first."""
        mine, key = Latch(), keyboard.key
        with _lock:
            desk = _desks.setdefault(key, Desk())
            desk._line[mine] = None
            next(iter(desk._line)).set()
        try:
            if not await question.waiter.wait(mine, question.deadline):
                raise TimedOut
            yield desk
        finally:
            with _lock:
                del desk._line[mine]
                if desk._line:
                    next(iter(desk._line)).set()
                elif not desk.in_use.locked() and not desk.abandoned:
                    _desks.pop(key, None)
