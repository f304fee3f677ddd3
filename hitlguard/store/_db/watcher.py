"""One thread that listens to a database for all the waiters in this process."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ..._core.base.clock import steady
from ..._core.waiting.threads import Worker
from ..._core.waiting.waiter import Latch
from .driver import Driver

ANY = "*"
"""Stands for every id."""
RETRY_SECONDS = 0.25
# The watcher outlasts its last waiter, so that the next need not start a thread and connect.
_LINGER_SECONDS = 2
_SWEEP_SECONDS = 5

log = logging.getLogger("hitlguard.store")


class Subscription(Latch, ABC):
    """A latch that no caller waits for, so the watcher itself must know when to drop it."""

    @abstractmethod
    def is_over(self) -> bool: ...


class Watcher(Worker):
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        super().__init__()
        self._latches: dict[str, list[Latch]] = {}
        self._idle_since = self._swept_at = 0.0
        self.failures = 0
        """Grows whenever the database is found to be out of reach."""

    def add(self, id: str, latch: Latch) -> None:
        """Set the latch whenever the id may have changed. Read its state after this, not before."""
        with self.lock:
            self.wake()
            self._latches.setdefault(id, []).append(latch)

    def remove(self, id: str, latch: Latch) -> None:
        with self.lock:
            self._idle_since = steady()
            latches = self._latches.get(id, [])
            if latch in latches:
                latches.remove(latch)
                if not latches:
                    del self._latches[id]

    @contextmanager
    def watching(self, id: str) -> Iterator[Latch]:
        self.add(id, latch := Latch())
        try:
            yield latch
        finally:
            self.remove(id, latch)

    def _sweep(self) -> None:
        self._swept_at = steady()
        for id in self._watched():
            for latch in self._latches[id][:]:
                if isinstance(latch, Subscription) and latch.is_over():
                    self.remove(id, latch)

    def notify(self, ids: Iterable[str] | None) -> None:
        """Wake the waiters on these ids, or with `None` all of them."""
        with self.lock:
            keys = self._watched() if ids is None else [*ids, ANY]
            latches = [latch for id in keys for latch in self._latches.get(id, ())]
        for latch in latches:
            latch.set()

    def _watched(self) -> list[str]:
        with self.lock:
            return list(self._latches)

    def _is_wanted(self) -> bool:
        with self.lock:
            if steady() - self._swept_at > _SWEEP_SECONDS:
                self._sweep()
            return bool(self._latches) or steady() - self._idle_since < _LINGER_SECONDS

    def work(self) -> None:
        connected = False
        while self._is_wanted():
            try:
                for ids in self._driver.listen(self._is_wanted, self._watched):
                    connected = True
                    self.notify(ids)
            except Exception as error:
                if connected and self._latches:
                    log.warning("hitlguard: reconnecting to the queue (%s)", error)
                connected = False
                self.failures += 1
                time.sleep(RETRY_SECONDS)
