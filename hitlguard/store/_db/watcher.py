"""One thread that listens to a database for all the waiters in this process."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable

from ..._core.ask.waiting import Latch
from ..._core.clock import steady
from .driver import Driver

RETRY_SECONDS = 0.25
# So that one call after another does not pay for a new thread and connection each.
_LINGER_SECONDS = 2
_SWEEP_SECONDS = 5

log = logging.getLogger("hitlguard.store")


class Lookout(Latch, ABC):
    """A latch that no caller waits for, so the watcher itself must know when to drop it."""

    @abstractmethod
    def is_over(self) -> bool: ...


class Watcher:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._lock = threading.RLock()
        self._latches: dict[str, list[Latch]] = {}
        self._running = False
        self._idle_since = self._swept_at = 0.0
        self._lookouts: dict[Lookout, str] = {}
        self.failures = 0
        """Grows whenever the database is found to be out of reach."""

    def add(self, id: str, latch: Latch) -> None:
        """Set the latch whenever the id may have changed. Read its state after this, not before."""
        with self._lock:
            if not self._running:
                threading.Thread(target=self._run, name="hitlguard-watcher", daemon=True).start()
                self._running = True
            self._latches.setdefault(id, []).append(latch)
            if isinstance(latch, Lookout):
                self._lookouts[latch] = id

    def remove(self, id: str, latch: Latch) -> None:
        with self._lock:
            self._idle_since = steady()
            if isinstance(latch, Lookout):
                self._lookouts.pop(latch, None)
            latches = self._latches.get(id, [])
            if latch in latches:
                latches.remove(latch)
                if not latches:
                    del self._latches[id]

    def _sweep(self) -> None:
        with self._lock:
            self._swept_at = steady()
            for lookout, id in list(self._lookouts.items()):
                if lookout.is_over():
                    self.remove(id, lookout)

    def ring(self, ids: Iterable[str] | None) -> None:
        """Wake the waiters on these ids, or with `None` all of them."""
        with self._lock:
            keys = list(self._latches) if ids is None else ids
            latches = [latch for id in keys for latch in self._latches.get(id, ())]
        for latch in latches:
            latch.set()

    def _is_wanted(self) -> bool:
        if self._lookouts and steady() - self._swept_at > _SWEEP_SECONDS:
            self._sweep()
        return bool(self._latches) or steady() - self._idle_since < _LINGER_SECONDS

    def _run(self) -> None:
        connected = False
        while True:
            with self._lock:
                if not self._is_wanted():
                    self._running = False
                    return
            try:
                for ids in self._driver.listen(self._is_wanted):
                    connected = True
                    self.ring(ids)
            except Exception as error:
                if connected and self._latches:
                    log.warning("hitlguard: reconnecting to the queue (%s)", error)
                connected = False
                self.failures += 1
                time.sleep(RETRY_SECONDS)
